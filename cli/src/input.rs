//! The machine that a command is about.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use topo_crds::{NodeTopology, NodeTopologyStatus};
use topo_topology::read::{self, Overlay, Source};
use topo_topology::{Machine, Policy, Topology};

use crate::cluster::Cluster;
use crate::find;

#[derive(Clone, clap::Args)]
pub struct Input {
    /// A node of the cluster.
    #[arg(conflicts_with = "from")]
    pub node: Option<String>,
    /// A folder that holds sys/ (/ for this host), a .tar.gz of one, a snapshot, hwloc XML, NCCL
    /// topology XML or a saved NodeTopology; - is standard input.
    #[arg(long, value_name = "PATH")]
    pub from: Option<PathBuf>,
    /// An NCCL topology file that gives the PCIe tree of a VM. The machine is then paired anew,
    /// with the default settings.
    #[arg(long, value_name = "FILE")]
    pub overlay: Option<PathBuf>,
}

impl Input {
    pub fn load(&self, cluster: &Cluster) -> Result<NodeTopology> {
        let object = match (&self.from, &self.node) {
            (Some(path), _) => object_in(&open(path)?, path)?,
            (_, Some(node)) => find::node(cluster, node)?,
            _ => bail!("name a node, or a file or folder after --from (--from / is this host)"),
        };
        self.overlaid(object)
    }

    pub fn topology(&self, cluster: &Cluster) -> Result<Topology> {
        Ok(status_of(self.load(cluster)?)?.topology)
    }

    fn overlaid(&self, mut object: NodeTopology) -> Result<NodeTopology> {
        if let Some(path) = &self.overlay
            && let Some(status) = object.status.take()
        {
            let name = label(path);
            let mut machine = status.topology.into_machine();
            Overlay::read(path, &name)
                .context(name)?
                .apply(&mut machine);
            object.status = Some(paired(machine));
        }
        Ok(object)
    }
}

pub fn status_of(object: NodeTopology) -> Result<NodeTopologyStatus> {
    object.status.context("the NodeTopology has no status")
}

pub fn open(path: &Path) -> Result<read::Input<'_>> {
    read::Input::open(path).with_context(|| label(path))
}

/// The one machine in what was opened at `path`.
pub fn object_in(input: &read::Input, path: &Path) -> Result<NodeTopology> {
    let object = || match input.read()? {
        Source::Saved(text) => anyhow::Ok(NodeTopology::parse(&text)?),
        Source::Machine(machine) => Ok(NodeTopology::new(&name_of(path), Some(paired(machine)))),
    };
    object().with_context(|| label(path))
}

/// The machines at `path`, which may be a saved list.
pub fn objects_at(path: &Path) -> Result<Vec<NodeTopology>> {
    let objects = || match read::source(path)? {
        Source::Saved(text) => anyhow::Ok(NodeTopology::parse_all(&text)?),
        Source::Machine(machine) => Ok(vec![NodeTopology::new(
            &name_of(path),
            Some(paired(machine)),
        )]),
    };
    objects().with_context(|| label(path))
}

fn paired(machine: Machine) -> NodeTopologyStatus {
    NodeTopologyStatus::new(Topology::of(machine, &Policy::default()), None, Vec::new())
}

pub fn label(path: &Path) -> String {
    match path == "-" {
        true => "standard input".to_owned(),
        false => path.display().to_string(),
    }
}

fn name_of(path: &Path) -> String {
    let file = path
        .file_name()
        .unwrap_or("localhost".as_ref())
        .to_string_lossy();
    let endings = [".tar.gz", ".tgz", ".xml"];
    match endings
        .iter()
        .find_map(|ending| file.strip_suffix(ending))
        .unwrap_or(&file)
    {
        "-" => "stdin".to_owned(),
        stem => stem.to_owned(),
    }
}
