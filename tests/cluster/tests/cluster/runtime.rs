//! A node's container runtime, through its own client.

use anyhow::{Context, Result};
use serde_json::Value;
use topo_rig::{Host, Run};

use crate::pod::Pod;

pub fn ctr(node: &Host, arguments: &[&str]) -> Result<String> {
    node.command("ctr").args(arguments).run()
}

/// Kills one of Topo's containers, so that the kubelet restarts it.
pub fn kill_container(node: &Host, name: &str) -> Result<()> {
    signal_own_container(node, name, "SIGKILL")
}

pub fn signal_own_container(node: &Host, name: &str, signal: &str) -> Result<()> {
    let filter = format!(r#"labels."io.kubernetes.container.name"=={name}"#);
    let (containers, tasks) = (
        ctr(node, &["containers", "list", "-q", &filter])?,
        ctr(node, &["tasks", "list", "-q"])?,
    );
    let running = containers
        .lines()
        .find(|id| tasks.contains(id))
        .context("it is not running")?;
    signal_container(node, running, signal)
}

pub fn signal_container(node: &Host, id: &str, signal: &str) -> Result<()> {
    let id = id.trim_start_matches("containerd://");
    ctr(node, &["tasks", "kill", "--signal", signal, id]).map(drop)
}

/// The OCI spec of a pod's first container.
pub fn spec(node: &Host, pod: &Pod) -> Result<Value> {
    let id = pod.field(".status.containerStatuses[0].containerID")?;
    let id = id.trim_start_matches("containerd://");
    Ok(serde_json::from_str(&ctr(
        node,
        &["containers", "info", "--spec", id],
    )?)?)
}
