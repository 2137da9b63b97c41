//! Runs the benchmarks in `tests/bench` as a release build.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use topo_image::{Profile, TOPO_IMAGE, build_topo_image, cargo};

use crate::run;

const PARTS: [&str; 9] = [
    "choosing",
    "planning",
    "fabric",
    "replay",
    "reading",
    "collectives",
    "node",
    "operator",
    "soak",
];

#[derive(Args)]
pub struct Bench {
    /// The parts to run; node, operator and the half-hour soak need root
    #[arg(long, value_name = "PART,…", value_delimiter = ',', value_parser = PARTS, default_values = PARTS)]
    only: Vec<String>,
    /// The sizes of the operator's clusters; pods and jobs grow with the nodes
    #[arg(long, value_name = "COUNT,…", value_delimiter = ',', default_values_t = [500, 5000])]
    nodes: Vec<usize>,
    /// Captures to read besides the simulated machines: folders that hold sys/, or .tar.gz files
    captures: Vec<PathBuf>,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        let runs = |part: &str| self.only.iter().any(|chosen| chosen == part);
        if runs("node") || runs("operator") || runs("soak") {
            crate::require_root()?;
        }
        let captures: Result<Vec<_>, _> = self.captures.iter().map(std::path::absolute).collect();
        if runs("reading") || runs("soak") {
            run(cargo().args(["build", "--release", "--package=kubectl-topo"]))?;
        }
        if runs("operator") {
            build_topo_image(Profile::Release, TOPO_IMAGE, None)?;
        }
        run(cargo()
            .args(["run", "--release", "--package=topo-bench", "--"])
            .args(self.only.iter().map(|part| format!("--part={part}")))
            .args(self.nodes.iter().map(|count| format!("--nodes={count}")))
            .args(captures?))
    }
}
