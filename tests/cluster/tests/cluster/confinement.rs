//! Who may write and read what. It needs the nodes `a` and `b`, and the job `train`.

use anyhow::Result;
use kube::Client;
use kube::api::{Patch, PatchParams, PostParams};
use kube::config::AuthInfo;
use kube::core::Request;
use serde_json::{Value, json};
use topo_testbed::NAMESPACE;

use crate::cluster::{TestCluster, eventually};

pub const NODES: &str = "/api/v1/nodes";
const TOPOLOGIES: &str = "/apis/topo.io/v1alpha1/nodetopologies";
const EVENTS: &str = "/api/v1/namespaces/default/events";
const CREATE_TOKEN: [&str; 5] = ["-n", NAMESPACE, "create", "token", "topo-node"];

pub fn agents_token(cluster: &TestCluster, node: &str) -> Result<String> {
    let pod = format!("--bound-object-name={}", cluster.agent(node)?);
    cluster.kubectl(
        CREATE_TOKEN
            .into_iter()
            .chain(["--bound-object-kind=Pod", &pod]),
    )
}

pub fn check(cluster: &TestCluster) -> Result<()> {
    an_agent_writes_only_what_is_its_nodes(cluster)?;
    a_viewer_reads_only_the_views_of_its_namespace(cluster)
}

fn an_agent_writes_only_what_is_its_nodes(cluster: &TestCluster) -> Result<()> {
    let token = agents_token(cluster, "a")?;
    let label = |key: &str| json!({"metadata": {"labels": {key: "x"}}});
    let status = json!({"status": {"mode": "Observing"}});
    let topology = json!({"apiVersion": "topo.io/v1alpha1", "kind": "NodeTopology", "metadata": {"name": "c"}});
    let event = |host: &str, node: &str| json!({"metadata": {"name": "e"}, "source": {"host": host}, "involvedObject": {"kind": "Node", "name": node}});
    let conditions =
        |kind: &str| json!({"status": {"conditions": [{"type": kind, "status": "Unknown"}]}});
    let cases = [
        (TOPOLOGIES, "a/status", status.clone(), "done"),
        (
            TOPOLOGIES,
            "b/status",
            status.clone(),
            "only that node's objects",
        ),
        (TOPOLOGIES, "b", label("x"), "only that node's objects"),
        (TOPOLOGIES, "", topology, "only that node's objects"),
        (NODES, "a", label("topo.io/worst-path"), "done"),
        (
            NODES,
            "b",
            label("topo.io/worst-path"),
            "only that node's objects",
        ),
        (NODES, "a", label("topo.io/allocate"), "five labels"),
        (
            NODES,
            "a",
            json!({"metadata": {"labels": {"kubernetes.io/os": null}}}),
            "five labels",
        ),
        (
            NODES,
            "a",
            json!({"metadata": {"annotations": {"topo.io/withhold": "x"}}}),
            "five labels",
        ),
        (
            NODES,
            "a",
            json!({"spec": {"unschedulable": true}}),
            "five labels",
        ),
        (
            NODES,
            "a",
            json!({"spec": {"taints": [{"key": "x", "effect": "NoExecute"}]}}),
            "five labels",
        ),
        (NODES, "a/status", conditions("TopoRebootRequired"), "done"),
        (
            NODES,
            "b/status",
            conditions("TopoRebootRequired"),
            "only that node's objects",
        ),
        (NODES, "a/status", conditions("Ready"), "three conditions"),
        (
            NODES,
            "a/status",
            conditions("KernelDeadlock"),
            "three conditions",
        ),
        (
            NODES,
            "a/status",
            json!({"status": {"capacity": {"cpu": "999"}}}),
            "three conditions",
        ),
        (NODES, "a/status", label("topo.io/allocate"), "five labels"),
        (EVENTS, "", event("a", "a"), "done"),
        (EVENTS, "", event("a", "b"), "that Node or a pod"),
        (EVENTS, "", event("b", "b"), "that Node or a pod"),
    ];
    for (kind, name, body, expected) in cases {
        let answer = try_write(cluster, &token, kind, name, &body)?;
        assert!(answer.contains(expected), "{kind}/{name} {body}: {answer}");
    }
    let answer = try_write(
        cluster,
        &cluster.kubectl(CREATE_TOKEN)?,
        TOPOLOGIES,
        "a/status",
        &status,
    )?;
    assert!(answer.contains("pod on a node"), "{answer}");
    Ok(())
}

/// A dry run of a patch, or without a name of a creation. kubectl would read the object first,
/// which an agent may not.
pub fn try_write(
    cluster: &TestCluster,
    token: &str,
    kind: &str,
    name: &str,
    body: &Value,
) -> Result<String> {
    // Any other patch would replace the whole list.
    let patch = match body["status"]["conditions"].is_array() {
        true => Patch::Strategic(body),
        false => Patch::Merge(body),
    };
    let requests = Request::new(kind);
    let params = PatchParams::default().dry_run();
    let request = match name.split_once('/') {
        _ if name.is_empty() => requests.create(
            &PostParams {
                dry_run: true,
                field_manager: None,
            },
            body.to_string().into(),
        )?,
        Some((name, part)) => requests.patch_subresource(part, name, &params, &patch)?,
        None => requests.patch(name, &params, &patch)?,
    };
    cluster.session(async |mut config| {
        config.auth_info = AuthInfo {
            token: Some(token.trim().into()),
            ..AuthInfo::default()
        };
        match Client::try_from(config)?.request_text(request).await {
            Err(kube::Error::Api(status)) => Ok(status.message),
            answer => Ok(answer.map(|_| "done".to_owned())?),
        }
    })
}

fn a_viewer_reads_only_the_views_of_its_namespace(cluster: &TestCluster) -> Result<()> {
    cluster.kubectl([
        "create",
        "rolebinding",
        "viewer",
        "--clusterrole=view",
        "--user=viewer",
    ])?;
    cluster.kubectl([
        "create",
        "rolebinding",
        "owner",
        "--clusterrole=admin",
        "--user=owner",
    ])?;
    let run = |command: &str| cluster.kubectl(command.split(' '));
    eventually(
        || {
            Ok(run("--as=viewer get podtopologies,jobtopologies -o=name")?
                .lines()
                .count())
        },
        3,
    )?;
    for command in [
        "--as=viewer get jobtopologies --all-namespaces",
        "--as=viewer get nodetopologies",
        "--as=owner delete jobtopology job-train",
    ] {
        let refusal = run(command).unwrap_err().to_string();
        assert!(refusal.contains("Forbidden"), "{refusal}");
    }
    Ok(())
}
