//! Developer commands, run as `cargo xtask`.

mod demo;
mod exec;
mod image;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Builds Topo's image, and runs Topo on a cluster of simulated machines.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Start a real Kubernetes cluster on this machine and leave it running (needs root)
    Demo,
    /// Run a command in the demo cluster, with kubectl, helm and kubectl-topo at hand
    Exec(exec::Exec),
    /// Remove the demo cluster, also after an interrupted start
    Down,
    /// Build Topo's container image, without a container engine
    Image(image::Image),
}

impl Task {
    fn run(self) -> Result<()> {
        match self {
            Self::Demo => demo::up(),
            Self::Exec(exec) => exec.run(),
            Self::Down => demo::down(),
            Self::Image(image) => image.run(),
        }
    }
}

fn main() -> ExitCode {
    match Task::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
