//! `kubectl topo pin`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use topo_topology::pin::{Binding, Launch, Launcher, Rank, Request};
use topo_topology::{CpuSet, field, ranges};

use crate::cluster::Cluster;
use crate::input::Input;
use crate::output::{Format, Row, sections, table};
use crate::terminal::warn;

const THIS_HOST: &str = "/";

#[derive(clap::Args)]
#[command(mut_arg("node", |arg| arg.help("A node of the cluster. Without one or --from, the CPUs that this command may run on")))]
pub struct Options {
    #[command(flatten)]
    input: Input,
    /// How many ranks run on the node.
    #[arg(long, value_name = "N")]
    ranks: usize,
    /// How many threads each rank has.
    #[arg(long, value_name = "T", default_value_t = 1)]
    threads: usize,
    /// Print only this launcher's command, to which the program is appended.
    #[arg(long = "for", value_name = "LAUNCHER", ignore_case = true)]
    launcher: Option<Choice>,
    /// The CPUs of the container or cgroup that the launcher will run in, such as 8-63.
    #[arg(long, value_name = "LIST")]
    cpus: Option<CpuSet>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Choice {
    Openmpi4,
    Openmpi5,
    Intelmpi,
    Slurm,
}

impl Choice {
    fn launcher(self) -> (Launcher, &'static str) {
        match self {
            Self::Openmpi4 => (Launcher::OpenMpi4, "Open MPI 4"),
            Self::Openmpi5 => (Launcher::OpenMpi5, "Open MPI 5"),
            Self::Intelmpi => (Launcher::IntelMpi, "Intel MPI"),
            Self::Slurm => (Launcher::Slurm, "Slurm"),
        }
    }
}

#[derive(Serialize)]
struct Pinning<'a> {
    ranks: Vec<Cpus>,
    launchers: BTreeMap<Choice, Launch>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Cpus {
    cpus: CpuSet,
}

impl Options {
    pub fn run(mut self, cluster: &Cluster, format: Option<Format>) -> Result<String> {
        if self.input.node.is_none() {
            self.input.from.get_or_insert(THIS_HOST.into());
        }
        let is_here = self.input.from.as_ref().is_some_and(|path| {
            path.canonicalize()
                .is_ok_and(|path| path == Path::new(THIS_HOST))
        });
        let (allowed, cgroup) = match self.cpus {
            None if is_here => (own_affinity(), own_cgroup()),
            given => (None, given),
        };
        let request = Request {
            ranks: self.ranks,
            threads: self.threads,
            allowed,
            cgroup,
        };
        let machine = self.input.topology(cluster)?.machine;
        let binding = Binding::new(&machine, &request)?;
        let absent = request.cgroup.unwrap_or_default().without(&machine.cpus());
        if !absent.is_empty() {
            warn(&format!("The machine has no CPUs {absent}."));
        }
        binding.warnings.iter().for_each(|warning| warn(warning));

        let wanted = Choice::value_variants()
            .iter()
            .filter(|&&choice| self.launcher.is_none_or(|only| only == choice));
        let launchers = BTreeMap::from_iter(
            wanted.map(|&choice| (choice, binding.launch(choice.launcher().0))),
        );
        if let Some(format) = format {
            let ranks = binding
                .ranks()
                .into_iter()
                .map(|rank| Cpus { cpus: rank.cpus })
                .collect();
            return format.write(&Pinning {
                ranks,
                launchers,
                warnings: &binding.warnings,
            });
        }
        if self.launcher.is_some() {
            return Ok(launchers
                .values()
                .map(|launch| launch.script() + "\n")
                .collect());
        }
        let rows = Vec::from_iter(binding.ranks().into_iter().enumerate().map(row));
        let titled = |(choice, launch): (&Choice, &Launch)| {
            format!("{}:\n{} PROGRAM\n", choice.launcher().1, launch.script())
        };
        Ok(sections(
            [table(&rows)?]
                .into_iter()
                .chain(launchers.iter().map(titled)),
        ))
    }
}

fn row((number, rank): (usize, Rank)) -> Row {
    vec![
        ("RANK", number.to_string()),
        ("CPUS", rank.cpus.to_string()),
        ("L3", ranges(rank.l3_groups)),
        ("NUMA", ranges(rank.numa_nodes)),
    ]
}

/// What the container's CPU set and `taskset` together leave.
fn own_affinity() -> Option<CpuSet> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    field(&status, "Cpus_allowed_list")?.parse().ok()
}

/// Found as hwloc finds it. In a container the cgroup may be the top of its own mount.
fn own_cgroup() -> Option<CpuSet> {
    let own = fs::read_to_string("/proc/self/cpuset").unwrap_or_default();
    let files = [own.trim(), ""].into_iter().flat_map(|group| {
        [
            format!("/sys/fs/cgroup{group}/cpuset.cpus.effective"),
            format!("/sys/fs/cgroup/cpuset{group}/cpuset.cpus"),
        ]
    });
    files
        .flat_map(fs::read_to_string)
        .next()?
        .parse()
        .ok()
        .filter(|cpus: &CpuSet| !cpus.is_empty())
}
