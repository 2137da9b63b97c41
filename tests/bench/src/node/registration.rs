//! How soon a new kubelet has the pairs.

use std::time::Duration;

use anyhow::{Result, ensure};
use topo_rig::{Cluster, Daemon, wait_for};
use topo_testbed::PATIENCE;

use super::AMD;
use super::logs::Log;
use crate::percentile;

const TARGET: Duration = Duration::from_millis(50);
const RESTARTS: usize = 20;

pub fn measure(cluster: &Cluster) -> Result<Vec<String>> {
    println!(
        "\nFrom a new kubelet's socket to its list of pairs. Target: under {TARGET:?} every time.\n"
    );
    let node = cluster.node(AMD)?;
    let spans = || -> Result<_> {
        let begins = |line: &str| line.contains("Starting device plugin registration server");
        Ok(Log::read(node, Daemon::Kubelet)?.spans(begins, |line| line.contains("healthyCount=8")))
    };
    let earlier = spans()?.len();
    for restart in 1..=RESTARTS {
        node.restart(Daemon::Kubelet)?;
        wait_for("the list", PATIENCE, || {
            ensure!(
                spans()?.len() == earlier + restart,
                "the kubelet has not logged it"
            );
            Ok(())
        })?;
    }
    let times = &mut spans()?[earlier..];
    let (median, slowest) = (percentile(times, 50), percentile(times, 100));
    println!("{RESTARTS} restarts: median {median:.1?}, slowest {slowest:.1?}");
    Ok(Vec::from_iter(
        (slowest >= TARGET).then(|| "registration".to_owned()),
    ))
}
