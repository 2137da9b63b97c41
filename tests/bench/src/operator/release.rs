//! The chart, installed on a cluster that runs no pods.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use topo_rig::{Cluster, Daemon, Run, wait_for};
use topo_testbed::{NAMESPACE, PATIENCE, chart};

use super::fleet::{NAMESPACES, namespace};

pub struct Release {
    pub daemon_set: Value,
    /// What the operator's pod would have.
    pub arguments: Vec<String>,
    pub kubeconfig: PathBuf,
}

impl Release {
    /// Leaves the API server alone on the hub: without kubelets, the controllers would evict every pod.
    pub fn install(cluster: &Cluster) -> Result<Self> {
        let hub = cluster.hub();
        hub.stop(Daemon::Scheduler)?;
        let mut helm = hub.command("helm");
        helm.args(["install", "topo"]).arg(chart());
        helm.args(["--namespace", NAMESPACE, "--create-namespace"])
            .run()?;
        let timeout = format!("--timeout={}s", PATIENCE.as_secs());
        cluster.kubectl([
            "wait",
            "--for=condition=Established",
            "crd",
            "--all",
            &timeout,
        ])?;
        create_namespaces(cluster)?;
        hub.stop(Daemon::ControllerManager)?;

        let get = |object| -> Result<Value> {
            let json = cluster.kubectl(["-n", NAMESPACE, "get", object, "-o=json"])?;
            Ok(serde_json::from_str(&json)?)
        };
        let deployment = get("deployment/topo-operator")?;
        let pod = &deployment["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        let account = pod["serviceAccountName"].as_str();
        Ok(Self {
            daemon_set: get("daemonset/topo-node")?,
            arguments: Vec::deserialize(&container["args"])?,

            kubeconfig: kubeconfig_of(cluster, account.context("the operator has no account")?)?,
        })
    }
}

/// Returns when they can take pods.
fn create_namespaces(cluster: &Cluster) -> Result<()> {
    let names = Vec::from_iter((0..NAMESPACES).map(namespace));
    let object =
        |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let items = Vec::from_iter(names.iter().map(object));
    cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())?;
    names.iter().try_for_each(|name| {
        wait_for(&format!("the account of {name}"), PATIENCE, || {
            cluster.kubectl(["-n", name, "get", "serviceaccount/default"])
        })
        .map(drop)
    })
}

fn kubeconfig_of(cluster: &Cluster, account: &str) -> Result<PathBuf> {
    let token = cluster.kubectl([
        "-n",
        NAMESPACE,
        "create",
        "token",
        account,
        "--duration=24h",
    ])?;
    let mut config: Value = serde_json::from_slice(&fs::read(cluster.kubeconfig())?)?;
    config["users"][0]["user"] = json!({"token": token.trim()});
    let path = cluster.directory().join("operator.kubeconfig");
    fs::write(&path, config.to_string())?;
    Ok(path)
}
