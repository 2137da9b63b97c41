//! Developer commands, run as `cargo xtask`.

mod bench;
mod checks;
mod demo;
mod demo_daemon;
mod dependencies;
mod dist;
mod exec;
mod fuzz;
mod guest;
mod image;
mod licences;
mod nccl;
mod packages;

use std::os::unix::fs::MetadataExt;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use clap::Parser;
use topo_image::Profile;

/// Builds Topo's image, and runs Topo on a cluster of simulated machines.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Start a real Kubernetes cluster on this machine and leave it running (needs root)
    Demo(demo::Demo),
    /// Run a command in the demo cluster, with kubectl, helm and kubectl-topo at hand
    Exec(exec::Exec),
    /// Remove the demo cluster, and any cluster that an interrupted start or test has left
    Down,
    /// Build Topo's container image, without a container engine
    Image(image::Image),
    /// Make the files of a release: image, chart, kubectl topo, bill of materials and checksums
    Dist(dist::Dist),
    /// Run every test, those on a real cluster included; installs the Debian packages that they lack (needs root)
    Test(checks::Test),
    /// Run the tests that use the real NCCL on one release of each minor version (needs root)
    Nccl(nccl::Nccl),
    /// Fuzz the parsers (needs a C++ compiler)
    Fuzz(fuzz::Fuzz),
    /// Check Topo against a real kernel, on an emulated server with soft RoCE
    Guest,
    /// Run the linters of Rust, the page and the chart, and check the dependencies' licences
    Lint,
    /// Renew the generated gRPC code, CustomResourceDefinitions and OpenAPI document
    Codegen,
    /// Measure speed and memory against their targets
    Bench(bench::Bench),
    #[command(hide = true, name = demo_daemon::COMMAND)]
    DemoDaemon(demo_daemon::DemoDaemon),
}

impl Task {
    fn run(self) -> Result<()> {
        match self {
            Self::Demo(demo) => demo.run(),
            Self::Exec(exec) => exec.run(),
            Self::Down => demo::down(),
            Self::Image(image) => image.run(),
            Self::Dist(dist) => dist.run(),
            Self::Test(test) => test.run(),
            Self::Nccl(nccl) => nccl.run(),
            Self::Fuzz(fuzz) => fuzz.run(),
            Self::Guest => guest::check(),
            Self::Lint => checks::lint(),
            Self::Codegen => checks::codegen(),
            Self::Bench(bench) => bench.run(),
            Self::DemoDaemon(demo_daemon) => demo_daemon.run(),
        }
    }
}

/// Says so before a long build, not after it.
fn require_root() -> Result<()> {
    let is_root = std::fs::metadata("/proc/self")?.uid() == 0;
    ensure!(
        is_root,
        "a kubelet and containerd need root; run this as root"
    );
    Ok(())
}

fn profile(is_debug: bool) -> Profile {
    if is_debug {
        Profile::Debug
    } else {
        Profile::Release
    }
}

/// Runs a command with its output on the terminal.
fn run(command: &mut Command) -> Result<()> {
    let status = command.status()?;
    let arguments: Vec<_> = command
        .get_args()
        .map(|word| word.to_string_lossy())
        .collect();
    ensure!(status.success(), "`{}` failed", arguments.join(" "));
    Ok(())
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
