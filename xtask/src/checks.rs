//! Tests, linters and generated files.

use std::env;
use std::path::Path;
use std::process::Command;
use std::thread::available_parallelism;

use anyhow::Result;
use clap::Args;
use topo_rig::nccl::Release;
use topo_rig::{Tools, cargo, workspace};
use topo_testbed::{PreviousRelease, Programs};

use crate::run;

const THREADS: &str = "RUST_TEST_THREADS";
/// Each cluster takes up to 2 GiB of memory.
const MOST_CLUSTERS: usize = 6;

#[derive(Args)]
pub struct Test {
    /// Run only the tests whose names contain one of these
    filter: Vec<String>,
}

impl Test {
    pub fn run(self) -> Result<()> {
        crate::require_root()?;
        // Ahead of the tests, so that their progress shows and no test waits on them.
        crate::packages::install()?;
        Tools::fetch()?;
        Release::chosen()?.fetch()?;
        let programs = Programs::build()?;
        if self.filter.is_empty() {
            PreviousRelease::build(&programs)?;
        }
        let temporary = tempfile::tempdir()?;
        let mut test = with_tmpfs(&cargo(), temporary.path());
        test.args(["test", "--workspace", "--locked", "--no-fail-fast", "--"]);
        if env::var_os(THREADS).is_none() {
            // A test on a cluster waits for much of its time, but two for each CPU starve each other.
            test.env(
                THREADS,
                (3 * available_parallelism()?.get())
                    .div_ceil(2)
                    .min(MOST_CLUSTERS)
                    .to_string(),
            );
        }
        run(test.arg("--include-ignored").args(self.filter))
    }
}

/// The command with its temporary files in memory. A simulated machine is thousands of small files,
/// which a disk takes long to write.
fn with_tmpfs(command: &Command, folder: &Path) -> Command {
    let script = r#"mount -t tmpfs tmpfs "$TMPDIR"; exec "$@""#;
    let mut wrapped = Command::new("unshare");
    wrapped.args(["--mount", "sh", "-ec", script, "sh"]);
    wrapped.arg(command.get_program()).env("TMPDIR", folder);
    wrapped.current_dir(workspace());
    for (name, _) in command.get_envs().filter(|(_, value)| value.is_none()) {
        wrapped.env_remove(name);
    }
    wrapped
}

pub fn lint() -> Result<()> {
    run(cargo().args(["fmt", "--all", "--check"]))?;
    crate::licences::check()?;
    run(cargo().args([
        "clippy",
        "--workspace",
        "--all-targets",
        "--locked",
        "--",
        "-D",
        "warnings",
    ]))?;
    // Clippy has had the operator's build script install the page's packages.
    run(Command::new("npm")
        .args(["run", "lint"])
        .current_dir(topo_testbed::page()))?;
    let mut helm = Command::new(Tools::fetch()?.program("helm"));
    run(helm
        .args(["lint", "--strict", "--kube-version=1.34.0"])
        .arg(topo_testbed::chart()))
}

/// The tests that compare the generated files with their sources can also rewrite them.
pub fn codegen() -> Result<()> {
    let mut test = cargo();
    // Cargo runs them in the order of their packages' names, so the definitions precede their page.
    test.args(["test", "--workspace", "--tests", "generated_"]);
    run(test.env("UPDATE_EXPECT", "1"))
}
