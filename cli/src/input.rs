//! The machine that a command is about.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use topo_crds::{NodeTopology, NodeTopologyStatus};
use topo_topology::read::{self, Overlay, Source};
use topo_topology::{Machine, Policy, Topology};

use crate::cluster::Cluster;
use crate::find;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("machine").args(["node", "from"]).required(true))]
pub struct Input {
    /// A node of the cluster.
    node: Option<String>,
    /// A folder that holds sys/ (/ for this host), a .tar.gz of one, hwloc XML, NCCL topology XML
    /// or a saved NodeTopology.
    #[arg(long, value_name = "PATH", conflicts_with_all = ["kubeconfig", "context"])]
    from: Option<PathBuf>,
    /// An NCCL topology file that gives the PCIe tree of a VM. The machine is then paired anew,
    /// with the default settings.
    #[arg(long, value_name = "FILE")]
    overlay: Option<PathBuf>,
    #[command(flatten)]
    cluster: Cluster,
}

impl Input {
    pub fn load(&self) -> Result<NodeTopology> {
        let mut object = match &self.from {
            Some(path) => from_path(path).with_context(|| path.display().to_string())?,
            None => find::node(&self.cluster, self.node.as_deref().unwrap_or_default())?,
        };
        if let Some(path) = &self.overlay
            && let Some(status) = object.status.take()
        {
            let name = path.display().to_string();
            let mut machine = status.topology.into_machine();
            Overlay::read(path, &name)
                .context(name)?
                .apply(&mut machine);
            object.status = Some(paired(machine));
        }
        Ok(object)
    }
}

fn from_path(path: &Path) -> Result<NodeTopology> {
    Ok(match read::source(path)? {
        Source::Saved(text) => NodeTopology::parse(&text)?,
        Source::Machine(machine) => NodeTopology::new(&name_of(path), Some(paired(machine))),
    })
}

fn paired(machine: Machine) -> NodeTopologyStatus {
    NodeTopologyStatus::new(Topology::of(machine, &Policy::default()), None, Vec::new())
}

fn name_of(path: &Path) -> String {
    let file = path
        .file_name()
        .unwrap_or("localhost".as_ref())
        .to_string_lossy();
    let endings = [".tar.gz", ".tgz", ".xml"];
    let stem = endings.iter().find_map(|ending| file.strip_suffix(ending));
    stem.unwrap_or(&file).to_owned()
}
