//! `kubectl topo verify`.
//!
//! `pair` prints the Jobs for two nodes. `fleet` measures many: `campaign` chooses the partners and finds
//! what is at fault, `runner` runs their Jobs, and `reservation` keeps two runs apart.

mod campaign;
mod fleet;
mod job;
mod outcome;
mod pair;
mod rails;
mod report;
mod reservation;
mod runner;

use std::path::PathBuf;

use anyhow::Result;

use crate::cluster::Namespace;
use crate::output::Format;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("fleet").multiple(true).conflicts_with_all(["node", "from", "overlay"]).requires("image"))]
pub struct Options {
    /// The node that receives.
    #[arg(required_unless_present_any = ["from", "all", "selector"], requires = "peer")]
    node: Option<String>,
    /// The node that sends, and prints the result.
    peer: Option<String>,
    /// Run the Jobs on every idle node, print one table, and exit with 1 if a rail fails.
    #[arg(long, group = "fleet")]
    all: bool,
    /// The same for the Nodes that this label selector picks.
    #[arg(short = 'l', long, value_name = "SELECTOR", group = "fleet")]
    selector: Option<String>,
    /// A file or folder that describes both nodes, as `show` takes it. Without their names, any two will do.
    #[arg(long, value_name = "PATH")]
    from: Option<PathBuf>,
    /// An NCCL topology file that gives the PCIe tree of a VM.
    #[arg(long, value_name = "FILE")]
    overlay: Option<PathBuf>,
    /// An image with sh and perftest, built with CUDA or ROCm.
    #[arg(long)]
    image: Option<String>,
}

impl Options {
    /// With whether no rail has failed.
    pub fn run(self, namespace: &Namespace, format: Option<Format>) -> Result<(String, bool)> {
        match self
            .image
            .as_deref()
            .filter(|_| self.all || self.selector.is_some())
        {
            Some(image) => {
                let report = fleet::measure(namespace, self.selector.as_deref(), image)?;
                Ok((report.write(format)?, report.passed))
            }
            None => Ok((pair::manifests(&self, namespace, format)?, true)),
        }
    }
}
