//! The examples, on new nodes of a cluster that a GitOps tool has installed Topo on.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use topo_rig::{Run, workspace};
use topo_testbed::{NAMESPACE, Node, await_rollout, chart, helm};

use crate::cluster::{PAIR, TestCluster, eventually};
use crate::confinement::{NODES, agents_token, try_write};

const STARTING: &str = "startup-taint.cluster-autoscaler.kubernetes.io/topo";

#[test]
#[ignore = "needs root"]
fn every_example_runs_after_helm_template_and_kubectl_apply() -> Result<()> {
    let cluster = &TestCluster::start(&[
        Node::simulated("a", "mi300x")?,
        Node::simulated("b", "mi300x")?,
        Node::simulated("nvidia", "hgx-h100")?,
    ])?;
    cluster.kubectl([
        "taint",
        "nodes",
        "--all",
        &format!("{STARTING}=yes:NoSchedule"),
    ])?;
    cluster.kubectl(["taint", "node", "a", "other:PreferNoSchedule"])?;
    cluster.label("b", "topo.io/allocate", Some("false"))?;
    let mut template = helm(cluster, &["template"], &chart());
    let manifests = template
        .arg(format!("--set=startupTaint={STARTING}"))
        .arg("--set=tolerations=null")
        .run()?;
    cluster.kubectl(["create", "namespace", NAMESPACE])?;
    cluster.apply(&manifests)?;
    await_rollout(cluster)?;
    let mut diff = cluster.hub().command("kubectl");
    diff.args(["diff", "--filename=-"])
        .run_with_input(&manifests)
        .context("it drifts")?;

    the_taint_goes_once_pairs_are_offered(cluster)?;
    // Those of DRA have a test of their own, and NVSentinel's is no manifest but a chart's values.
    for file in manifests_in(&workspace().join("examples"))?
        .iter()
        .filter(|file| {
            !file.with_file_name("").ends_with("dra") && !file.ends_with("nvsentinel.yaml")
        })
    {
        let text = fs::read_to_string(file)?;
        define_foreign_kinds(cluster, &text)?;
        cluster
            .apply(&text)
            .with_context(|| file.display().to_string())?;
    }
    let phases = || cluster.field("pods", ".items[*].status.phase");
    eventually(phases, ["Running"; 5].join(" "))
}

fn the_taint_goes_once_pairs_are_offered(cluster: &TestCluster) -> Result<()> {
    let taints = |node| cluster.field(&format!("node/{node}"), ".spec.taints[*].key");
    eventually(|| taints("a"), "other")?;
    assert_eq!(cluster.allocatable("a", PAIR)?, "8");
    let refusal = try_write(
        cluster,
        &agents_token(cluster, "a")?,
        NODES,
        "a",
        &json!({"spec": {"taints": null}}),
    )?;
    assert!(refusal.contains("start-up taint"), "{refusal}");

    assert_eq!(taints("b")?, STARTING);
    cluster.label("b", "topo.io/allocate", None)?;
    eventually(|| taints("b"), "")
}

pub fn manifests_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        match entry?.path() {
            path if path.is_dir() => files.extend(manifests_in(&path)?),
            path => files.push(path),
        }
    }
    files.sort();
    Ok(files)
}

/// Other projects' kinds, with no schema and no controller.
pub fn define_foreign_kinds(cluster: &TestCluster, manifests: &str) -> Result<()> {
    for document in serde_yaml::Deserializer::from_str(manifests) {
        let object = Value::deserialize(document)?;
        let (api, kind) = object["apiVersion"]
            .as_str()
            .zip(object["kind"].as_str())
            .context("no kind")?;
        let Some((group, version)) = api.split_once('/').filter(|(group, _)| group.contains('.'))
        else {
            continue;
        };
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let name = format!("{plural}.{group}");
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": name},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            },
        });
        cluster.apply(&definition.to_string())?;
        eventually(|| cluster.kubectl(["get", &name]).map(drop), ())?;
    }
    Ok(())
}
