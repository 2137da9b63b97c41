//! The streams through a failover, a switch off and on, and new certificates.

use anyhow::Result;
use serde_json::json;
use topo_testbed::await_rollout;

use super::{STATES, VALUES, browse, states};
use crate::cluster::{TestCluster, eventually};
use crate::operator::{expect_metric, leader, own};

pub fn check(cluster: &TestCluster) -> Result<()> {
    let containers = || {
        cluster.kubectl([
            "get",
            "pods",
            "-o=jsonpath={..containerID} {..restartCount}",
        ])
    };
    let before = containers()?;
    own(cluster, &["delete", "pod", &leader(cluster)?])?;
    expect_metric(cluster, "topo_operator_streams 3")?;
    eventually(|| states(cluster), STATES)?;

    cluster.install(&[&VALUES[..], &["--set=telemetry.enabled=false"]].concat())?;
    eventually(|| states(cluster), "1 abnormal, 13 noData, 10 free")?;
    assert!(cluster.topo(&["top"])?.contains("Telemetry is off"));
    eventually(|| agent_has_metric(cluster, "topo_pair_healthy"), true)?;
    assert!(!agent_has_metric(cluster, "topo_gpu_utilization_ratio")?);
    browse(cluster, "--grep=@off")?;

    cluster.install(&VALUES)?;
    eventually(|| states(cluster), STATES)?;
    assert!(agent_has_metric(cluster, "topo_gpu_utilization_ratio")?);
    assert_eq!(containers()?, before);
    an_agent_trusts_a_renewed_certificate(cluster)
}

fn agent_has_metric(cluster: &TestCluster, name: &str) -> Result<bool> {
    Ok(cluster.agent_metrics("h100-1")?.contains(name))
}

fn an_agent_trusts_a_renewed_certificate(cluster: &TestCluster) -> Result<()> {
    let patch = json!([{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--certificate-renewal=8"}]);
    own(
        cluster,
        &[
            "patch",
            "deployment/topo-operator",
            "--type=json",
            "-p",
            &patch.to_string(),
        ],
    )?;
    await_rollout(cluster)?;
    expect_metric(cluster, "topo_operator_streams 3")?;
    let endpoint = || {
        cluster.field(
            "topo:lease/topo-operator",
            ".metadata.annotations['topo.io/leader']",
        )
    };
    let (first, holder) = (endpoint()?, leader(cluster)?);
    eventually(|| Ok(endpoint()? != first), true)?;
    own(cluster, &["delete", "pod", &cluster.agent("h100-1")?])?;
    eventually(
        || agent_has_metric(cluster, "topo_telemetry_connected 1"),
        true,
    )?;
    assert_eq!(leader(cluster)?, holder);
    Ok(())
}
