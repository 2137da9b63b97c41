//! The live view, with the demo's pods at work and a tenant of one namespace beside them.

mod access;
mod lasting;
mod placement;
mod prometheus;
mod top;

use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use topo_testbed::{Node, demo_scenario};

use crate::cluster::{PAIR, TestCluster, eventually};
use crate::operator::{OPERATORS, leader};
use crate::pod::container;
use crate::scenarios::scenarios;

const MARKUP: &str = "<img/src=x/onerror=alert(1)>";
const VALUES: [&str; 4] = [
    "--set=monitoring.dashboard=true,monitoring.scrapers[0].ipBlock.cidr=10.0.0.0/8",
    "--set=operator.replicas=2",
    "--set=telemetry.intervalSeconds=2",
    "--set=ui.users[0].kind=Group,ui.users[0].name=system:serviceaccounts:tenant",
];

#[test]
#[ignore = "needs root"]
fn samples_reach_the_api_the_page_and_prometheus() -> Result<()> {
    let nodes = demo_scenario::NODES.map(|(name, machine)| Node::simulated(name, machine).unwrap());
    let cluster = &TestCluster::start(&nodes)?;
    let id = json!({"spec": {"providerID": format!("cloud:///i-0abc{MARKUP}")}});
    cluster.kubectl(["patch", "node", "mi300x-1", "-p", &id.to_string()])?;
    cluster.install(&VALUES)?;

    // The pods work until this is dropped, also by a failed assertion.
    let running = Arc::new(());
    let (folders, watched) = (demo_scenario::folders(cluster), Arc::downgrade(&running));
    thread::spawn(move || demo_scenario::animate(&folders, || watched.strong_count() > 0));
    demo_scenario::tell(cluster, &nodes)?;
    add_tenant(cluster)?;
    eventually(|| states(cluster), STATES)?;

    scenarios![
        top::check(cluster),
        placement::check(cluster),
        access::check(cluster),
        prometheus::check(cluster),
        browse(cluster, "--grep-invert=@"),
        lasting::check(cluster),
    ]
}

fn browse(cluster: &TestCluster, selection: &str) -> Result<()> {
    let variables = [
        ("TOPO_DIRECT", standby(cluster)?),
        ("TOPO_TENANT_TOKEN", token(cluster, "tenant", "viewer")?),
    ];
    crate::browser::check(cluster, selection, &variables)
}

/// Its pod sets a variable that a finding quotes.
fn add_tenant(cluster: &TestCluster) -> Result<()> {
    for command in [
        "create namespace tenant",
        "-n tenant create serviceaccount viewer",
        "-n tenant create rolebinding viewer --clusterrole=view --serviceaccount=tenant:viewer",
    ] {
        cluster.kubectl(command.split(' '))?;
    }
    let mut main = container("main", json!({PAIR: 1}));
    main["env"] = json!([{"name": "NCCL_IB_HCA", "value": MARKUP}]);
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "tenant", "name": "guest"},
        "spec": {"nodeName": "mi300x-1", "serviceAccountName": "viewer", "containers": [main]},
    });
    cluster.apply(&pod.to_string()).map(drop)
}

const STATES: &str = "1 abnormal, 11 high, 2 low, 10 free";

/// How many GPUs are in each state, as the administrator is told.
fn states(cluster: &TestCluster) -> Result<String> {
    let list: Value = serde_json::from_str(&cluster.topo(&["top", "-o=json"])?)?;
    let gpus = list["gpus"].as_array().context("no GPUs")?;
    let count = |state| {
        let count = gpus.iter().filter(|gpu| gpu["state"] == state).count();
        (count > 0).then(|| format!("{count} {state}"))
    };
    let counts = ["abnormal", "high", "low", "noData", "free"]
        .into_iter()
        .filter_map(count);
    Ok(topo_topology::join(counts, ", "))
}

fn token(cluster: &TestCluster, namespace: &str, account: &str) -> Result<String> {
    Ok(cluster
        .kubectl(["-n", namespace, "create", "token", account])?
        .trim()
        .to_owned())
}

/// The plain address of the replica that does not lead.
fn standby(cluster: &TestCluster) -> Result<String> {
    let others = format!(
        "{OPERATORS}&fieldSelector=metadata.name!={}",
        leader(cluster)?
    );
    let address = cluster.field(&others, ".items[0].status.podIP")?;
    Ok(format!("http://{address}:8080"))
}
