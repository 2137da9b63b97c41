//! Runs the benchmarks in `tests/bench` as a release build.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use topo_rig::cargo;

use crate::run;

#[derive(Args)]
pub struct Bench {
    /// Captures to read besides the simulated machines: folders that hold sys/, or .tar.gz files
    captures: Vec<PathBuf>,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        crate::require_root()?;
        let captures: Result<Vec<_>, _> = self.captures.iter().map(std::path::absolute).collect();
        run(cargo().args([
            "build",
            "--release",
            "--package=kubectl-topo",
            "--package=topo-bench",
        ]))?;
        run(cargo()
            .args(["run", "--quiet", "--release", "--package=topo-bench", "--"])
            .args(captures?))
    }
}
