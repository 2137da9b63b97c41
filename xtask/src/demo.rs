//! The demo cluster.

use anyhow::{Context, Result, anyhow};
use topo_rig::Cluster;

const CLUSTER: &str = "demo";
const NODES: [&str; 3] = ["mi300x-1", "mi300x-2", "h100-1"];

/// Starts the demo afresh.
pub fn up() -> Result<()> {
    if Cluster::down(CLUSTER)? {
        eprintln!("Removed the previous demo cluster.");
    }
    let cluster = Cluster::up(CLUSTER, &NODES).context("the demo cluster did not start")?;
    println!("{}", cluster.kubectl(["get", "nodes"])?);
    println!("Use the cluster:  cargo xtask exec -- kubectl get pods --all-namespaces");
    println!("Remove it:        cargo xtask down");
    Ok(())
}

/// Finds the running demo.
pub fn open() -> Result<Cluster> {
    Cluster::open(CLUSTER).map_err(|error| anyhow!("{error:#} (`cargo xtask demo` starts it)"))
}

/// Removes the demo, if there is one.
pub fn down() -> Result<()> {
    if Cluster::down(CLUSTER)? {
        eprintln!("Removed the demo cluster.");
    } else {
        eprintln!("There is no demo cluster.");
    }
    Ok(())
}
