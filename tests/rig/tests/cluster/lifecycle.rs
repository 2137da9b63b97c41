//! `down` removes every trace, wherever the start was cut off.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use topo_rig::{Cluster, wait_for};

use crate::Teardown;

const CLUSTER: &str = "rig-interrupted";
const CGROUPS: &str = "/sys/fs/cgroup";

/// Set for the copy of this program that starts the cluster and is killed for it.
const VICTIM: &str = "TOPO_RIG_VICTIM";

#[test]
#[ignore = "needs root"]
fn down_clears_an_interrupted_start() -> Result<()> {
    if env::var_os(VICTIM).is_some() {
        return Cluster::up(CLUSTER, &["a", "b"]).map(drop);
    }
    let _teardown = Teardown::of(CLUSTER);
    for step in [
        "creating the hosts",
        "starting containerd",
        "starting the controllers",
    ] {
        kill_start_at(step)?;
        assert!(Cluster::open(CLUSTER).is_err());
        assert!(Cluster::up(CLUSTER, &[]).is_err());

        assert!(Cluster::down(CLUSTER)?);
        assert_eq!(
            cgroups(Path::new(CGROUPS)),
            Vec::<PathBuf>::new(),
            "after {step}"
        );
        assert!(!Cluster::down(CLUSTER)?);
    }
    Ok(())
}

fn kill_start_at(step: &str) -> Result<()> {
    let mut victim = Command::new(env::current_exe()?)
        .args(["--ignored", "down_clears_an_interrupted_start"])
        .env(VICTIM, "1")
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut progress = BufReader::new(victim.stderr.take().unwrap()).lines();
    let reached = progress.any(|line| line.unwrap().contains(step));
    // The first step is announced a moment before it leaves any trace.
    let traced = wait_for("a trace", Duration::from_secs(10), || {
        cgroups(Path::new(CGROUPS)).pop().context("there is none")
    });
    victim.kill()?;
    victim.wait()?;
    assert!(reached, "the start never got to {step}");
    traced.map(drop)
}

/// The cluster's cgroups under `directory`. They tell of everything else: one cannot be removed
/// while it holds a process, and mounts and network devices end with their last process.
fn cgroups(directory: &Path) -> Vec<PathBuf> {
    if directory.to_string_lossy().contains(CLUSTER) {
        return vec![directory.to_owned()];
    }
    // Other clusters' groups come and go meanwhile.
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .flat_map(|entry| cgroups(&entry.path()))
        .collect()
}
