//! The operator under faults. It needs two replicas, and the aligned job `train` on both nodes.

use std::io::Read;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;
use topo_testbed::{NAMESPACE, Node};

use crate::cluster::{TestCluster, eventually};
use crate::jobs::{SLOW, set_rate};
use crate::runtime::signal_container;

pub const OPERATORS: &str = "topo:pods?labelSelector=app.kubernetes.io/component=operator";

pub fn check(cluster: &TestCluster, nodes: &[Node]) -> Result<()> {
    a_leader_that_stops_hands_over_at_once_and_nothing_is_written(cluster)?;
    a_leader_that_dies_loses_nothing(cluster, &nodes[0])?;
    a_view_that_is_changed_or_deleted_comes_back(cluster)?;
    a_node_is_stale_while_its_agent_is_away(cluster, &nodes[0])
}

pub fn own(cluster: &TestCluster, arguments: &[&str]) -> Result<String> {
    cluster.kubectl(["-n", NAMESPACE].iter().chain(arguments))
}

pub fn leader(cluster: &TestCluster) -> Result<String> {
    cluster.field("topo:lease/topo-operator", ".spec.holderIdentity")
}

pub fn leader_metrics(cluster: &TestCluster) -> Result<String> {
    cluster.metrics(|| leader(cluster), 8081)
}

/// Waits for the leader's metrics to have this line.
pub fn expect_metric(cluster: &TestCluster, sample: &str) -> Result<()> {
    let look = || {
        let metrics = leader_metrics(cluster)?;
        Ok(metrics
            .lines()
            .find(|line| *line == sample)
            .unwrap_or(&metrics)
            .to_owned())
    };
    eventually(look, sample)
}

fn a_leader_that_stops_hands_over_at_once_and_nothing_is_written(
    cluster: &TestCluster,
) -> Result<()> {
    expect_metric(cluster, r#"topo_pods{alignment="Aligned"} 2"#)?;
    expect_metric(cluster, "topo_operator_queued_objects 0")?;
    let (old, writes) = (leader(cluster)?, cluster.await_quiet()?);
    let mut logs = cluster.hub().command("kubectl");
    let logs = logs.args(["-n", NAMESPACE, "logs", "--follow", &old]);
    let mut logs = logs.stdout(std::process::Stdio::piped()).spawn()?;
    // It follows the log once it has printed some of it.
    logs.stdout
        .as_mut()
        .context("no output")?
        .read_exact(&mut [0])?;
    own(cluster, &["delete", "pod", &old])?;
    let logs = String::from_utf8(logs.wait_with_output()?.stdout)?;
    assert!(logs.contains("the Lease is given up"), "{logs}");

    expect_metric(
        cluster,
        r#"topo_job_alignment{namespace="default",jobtopology="job-train",alignment="Aligned"} 1"#,
    )?;
    expect_metric(cluster, "topo_operator_queued_objects 0")?;
    assert_ne!(leader(cluster)?, old);
    assert_eq!(cluster.writes()?, writes);
    own(cluster, &["rollout", "status", "deployment/topo-operator"]).map(drop)
}

/// It is frozen first, as on a node that is lost. Killed outright it would be back too soon to be missed.
fn a_leader_that_dies_loses_nothing(cluster: &TestCluster, node: &Node) -> Result<()> {
    let old = leader(cluster)?;
    let field = |path| cluster.field(&format!("topo:pod/{old}"), path);
    let (host, container) = (
        cluster.node(&field(".spec.nodeName")?)?,
        field(".status.containerStatuses[0].containerID")?,
    );
    signal_container(host, &container, "SIGSTOP")?;
    let start = Instant::now();
    set_rate(cluster, node, 100.0)?;
    cluster.expect_job("job-train", SLOW)?;
    println!(
        "another replica wrote the change after {:?}",
        start.elapsed()
    );
    assert_ne!(leader(cluster)?, old);

    signal_container(host, &container, "SIGKILL")?;
    set_rate(cluster, node, 400.0)?;
    cluster.expect_job("job-train", "Aligned")?;
    let ready = ".items[*].status.conditions[?@.type=='Ready'].status";
    eventually(|| cluster.field(OPERATORS, ready), "True True")
}

fn a_view_that_is_changed_or_deleted_comes_back(cluster: &TestCluster) -> Result<()> {
    let job = cluster.job_view("job-train")?;
    let name = &job.members[0].pod;
    let pod = cluster.pod_view(name)?;
    let nonsense = r#"-p={"status": {"alignment": "Sideways"}}"#;
    cluster.kubectl(["patch", "podtopology", name, "--type=merge", nonsense])?;
    cluster.kubectl(["delete", "jobtopology", "job-train"])?;
    eventually(|| cluster.pod_view(name), pod)?;
    eventually(|| cluster.job_view("job-train"), job)
}

fn a_node_is_stale_while_its_agent_is_away(cluster: &TestCluster, node: &Node) -> Result<()> {
    let summary = json!({"gpus": 1, "nics": 0, "pairs": 0, "free": 0, "findings": 0});
    let status =
        json!({"status": {"gpus": [{"address": "nowhere", "vendor": "acme"}], "summary": summary}});
    cluster.apply(r#"{"apiVersion": "topo.io/v1alpha1", "kind": "NodeTopology", "metadata": {"name": "odd"}}"#)?;
    cluster.kubectl([
        "patch",
        "nodetopology",
        "odd",
        "--subresource=status",
        "--type=merge",
        "-p",
        &status.to_string(),
    ])?;
    expect_metric(
        cluster,
        r#"topo_operator_malformed_objects_total{kind="NodeTopology"} 1"#,
    )?;

    let set_role = |role: &str| {
        cluster.kubectl([
            "label",
            "node",
            &node.name,
            "--overwrite",
            &format!("role={role}"),
        ])
    };
    let selector = json!({"spec": {"template": {"spec": {"affinity": {"nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
            {"matchExpressions": [{"key": "role", "operator": "NotIn", "values": ["left-out"]}]},
        ]},
    }}}}}});
    let before = cluster.writes()?;
    own(
        cluster,
        &[
            "patch",
            "daemonset",
            "topo-node",
            "-p",
            &selector.to_string(),
        ],
    )?;
    own(cluster, &["rollout", "status", "daemonset/topo-node"])?;
    let counted = |line: &&String| line.contains("podtopologies");
    let of_views = |writes: Vec<String>| Vec::from_iter(writes.iter().filter(counted).cloned());
    assert_eq!(
        of_views(cluster.writes()?),
        of_views(before),
        "agents that roll change no view"
    );

    set_role("left-out")?;
    let conditions = |status: topo_crds::NodeTopologyStatus| status.conditions.len();
    cluster.expect(&node.name, conditions, 4)?;
    let row = cluster.kubectl(["get", "nodetopology", &node.name, "--no-headers"])?;
    assert_eq!(row.split_whitespace().last(), Some("True"));
    assert!(cluster.topo(&["show", &node.name])?.contains("Stale since"));
    let job = cluster.expect_job("job-train", "Unknown")?;
    assert_eq!(job.summary.reason.context("no reason")?, "NodeStale");
    expect_metric(cluster, "topo_stale_nodes 1")?;

    set_role("back")?;
    cluster.expect(&node.name, conditions, 3)?;
    cluster.expect_job("job-train", "Aligned")?;
    cluster.kubectl(["delete", "nodetopology", "odd"]).map(drop)
}
