//! A binding in the words of each launcher.

use serde::Serialize;

use super::cores::Level;
use super::{Binding, loads};
use crate::{CpuSet, join, ranges};

/// The name under which the command expects the rankfile.
const RANKFILE: &str = "topo.rankfile";

/// A program that starts ranks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Launcher {
    /// Open MPI 4's `mpirun`.
    OpenMpi4,
    /// Open MPI 5's `mpirun`.
    OpenMpi5,
    /// Intel MPI's `mpirun`.
    IntelMpi,
    /// Slurm's `srun`.
    Slurm,
}

/// How to start the ranks of one node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Launch {
    /// The command, to which the program is appended.
    pub command: String,
    /// What the file `topo.rankfile` must hold, where no flags can say it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rankfile: Option<String>,
}

impl Launch {
    /// For a shell. It writes the rankfile, and ends where the program goes.
    pub fn script(&self) -> String {
        let write = |lines| format!("cat > {RANKFILE} <<'END'\n{lines}END\n");
        self.rankfile.as_ref().map(write).unwrap_or_default() + &self.command
    }
}

impl Binding {
    /// The command that makes `launcher` bind like this.
    pub fn launch(&self, launcher: Launcher) -> Launch {
        let (ranks, threads) = (self.places.len(), self.threads);
        let cpus = Vec::from_iter(self.ranks().into_iter().map(|rank| rank.cpus));
        let masks = || join(cpus.iter().map(mask), ",");
        let mut rankfile = None;
        let command = match launcher {
            Launcher::OpenMpi4 | Launcher::OpenMpi5 => {
                let flags = self.open_mpi_flags(launcher).unwrap_or_else(|| {
                    rankfile = Some(self.rankfile());
                    match (launcher, self.cores.by_thread) {
                        (Launcher::OpenMpi4, false) => format!("--rankfile {RANKFILE}"),
                        (Launcher::OpenMpi4, true) => {
                            format!("--use-hwthread-cpus --rankfile {RANKFILE}")
                        }
                        (_, false) => format!("--map-by rankfile:file={RANKFILE}"),
                        (_, true) => format!("--map-by rankfile:file={RANKFILE}:hwtcpus"),
                    }
                });
                format!("mpirun -np {ranks} {flags} -x OMP_NUM_THREADS={threads}")
            }
            Launcher::IntelMpi => {
                let pinning = match threads {
                    1 => format!("I_MPI_PIN_PROCESSOR_LIST={}", join(&cpus, ",")),
                    _ if self.is_consecutive() => self.intel_domains(&cpus),
                    _ => format!("I_MPI_PIN_DOMAIN='[{}]'", masks()),
                };
                format!("{pinning} OMP_NUM_THREADS={threads} mpirun -np {ranks} -ppn {ranks}")
            }
            Launcher::Slurm => {
                let binding = match threads {
                    1 => format!("map_cpu:{}", join(&cpus, ",")),
                    _ => format!("mask_cpu:{}", masks()),
                };
                // With --cpus-per-task, the step would get only that many CPUs, and not these.
                format!(
                    "OMP_NUM_THREADS={threads} srun --whole --ntasks-per-node={ranks} --cpu-bind={binding}"
                )
            }
        };
        Launch { command, rankfile }
    }

    fn open_mpi_flags(&self, launcher: Launcher) -> Option<String> {
        let (cores, threads) = (&self.cores, self.threads);
        let groups = loads(cores, &self.places, Level::Group);
        let is_regular = !cores.is_restricted
            && groups.len() == cores.count(Level::Group)
            && groups.iter().all(|&load| load == groups[0])
            && groups.iter().sum::<usize>() == self.places.len();
        let domain = match cores.count(Level::Group) {
            _ if !is_regular => None,
            groups if groups == cores.count(Level::Node) => Some("numa"),
            // For single cores, a list also holds where a hypervisor misreports the caches.
            groups if groups == cores.count(Level::Cache) && threads > 1 => Some("l3cache"),
            _ => None,
        };
        let used = || {
            self.places
                .iter()
                .flatten()
                .map(|&position| &cores.list[position])
        };
        let list = join(used().map(|core| core.logical), ",");
        // Open MPI 4 deals out a list's hardware threads, in the order of the kernel's numbers.
        let suits_version_4 =
            used().is_sorted_by_key(|core| core.cpu) && used().all(|core| !core.has_sibling);
        Some(match (domain, launcher, threads) {
            _ if cores.by_thread => return None,
            (Some(domain), _, 1) => format!("--bind-to core --map-by ppr:{}:{domain}", groups[0]),
            (Some(domain), ..) => format!(
                "--bind-to core --map-by ppr:{}:{domain}:pe={threads}",
                groups[0]
            ),
            (None, Launcher::OpenMpi4, 1) if suits_version_4 => {
                format!("--bind-to cpulist:ordered --cpu-set {list}")
            }
            (None, Launcher::OpenMpi5, 1) => format!("--map-by pe-list={list}:ordered"),
            (None, ..) => return None,
        })
    }

    fn rankfile(&self) -> String {
        let line = |(rank, place): (usize, &Vec<usize>)| {
            let slots = place
                .iter()
                .map(|&position| self.cores.list[position].logical as u32);
            format!("rank {rank}=localhost slot={}\n", ranges(slots))
        };
        self.places.iter().enumerate().map(line).collect()
    }

    /// Whether cutting the cores in use into equal runs gives the ranks.
    fn is_consecutive(&self) -> bool {
        self.places.iter().flatten().is_sorted()
    }

    fn intel_domains(&self, cpus: &[CpuSet]) -> String {
        let domains = format!("I_MPI_PIN_DOMAIN={}:compact", self.threads);
        match self.cores.all.without(&cpus.iter().collect()) {
            unused if unused.is_empty() => domains,
            unused => format!("{domains} I_MPI_PIN_PROCESSOR_EXCLUDE_LIST={unused}"),
        }
    }
}

/// One hexadecimal number, however long.
fn mask(cpus: &CpuSet) -> String {
    let mut digits = vec![0u8; cpus.iter().last().map_or(1, |last| last as usize / 4 + 1)];
    for cpu in cpus.iter() {
        digits[cpu as usize / 4] |= 1 << (cpu % 4);
    }
    format!(
        "0x{}",
        join(digits.iter().rev().map(|digit| format!("{digit:x}")), "")
    )
}
