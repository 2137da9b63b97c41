//! The page in Chromium, while its tests cause the faults and run the jobs themselves.

use anyhow::Result;
use serde_json::{Map, Value, json};
use topo_testbed::Node;
use topo_testbed::nccl_job::NcclJob;

use crate::browser;
use crate::cluster::TestCluster;

const NODES: [(&str, &str); 4] = [
    ("a", "mi300x"),
    ("b", "mi300x"),
    ("partitioned", "mi300x-cpx"),
    ("grace", "gb200"),
];

#[test]
#[ignore = "needs root"]
fn the_page_says_what_the_cli_says() -> Result<()> {
    let nodes =
        Result::<Vec<_>>::from_iter(NODES.map(|(name, machine)| Node::simulated(name, machine)))?;
    let cluster = &TestCluster::start(&nodes)?;
    cluster.install(&[
        "--set=telemetry.intervalSeconds=2,health.nicDownGrace=1s,health.settleTime=40s",
        "--set=ui.users[0].kind=Group,ui.users[0].name=system:serviceaccounts:idle",
    ])?;
    topo_testbed::await_placement(cluster)?;
    let folders = cluster.nodes().iter().map(|node| {
        (
            node.name().to_owned(),
            json!(node.path("/var/lib/topo-machine")),
        )
    });
    browser::check(
        cluster,
        "--grep=@faults",
        &[(
            "TOPO_MACHINES",
            Value::from(Map::from_iter(folders)).to_string(),
        )],
    )
}

/// A browser can starve the ranks, so no verdict is checked here.
#[test]
#[ignore = "needs root"]
fn the_page_follows_the_ranks_of_nccl() -> Result<()> {
    let cluster = &TestCluster::start(&[
        Node::simulated("a", "hgx-h100")?,
        Node::simulated("b", "hgx-h100")?,
    ])?;
    cluster.install(&["--set=telemetry.intervalSeconds=2"])?;
    let job = NcclJob::start(cluster, &["a", "b"])?;
    browser::check(cluster, "--grep=@running", &[])?;
    job.signal(cluster, 4, "STOP")?;
    browser::check(cluster, "--grep=@stopped", &[])
}
