//! Topo installed on a real cluster of simulated machines, for the demo and the cluster tests.

pub mod demo_scenario;
pub mod nccl_job;
pub mod nccl_picture;
mod previous_release;
mod programs;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use topo_rig::{Cluster, Daemon, Host, MACHINE_ROOT, Run, wait_for, workspace};
use topo_sim::{Description, Options, install_nvidia_stand_ins};

pub use previous_release::PreviousRelease;
pub use programs::Programs;

/// The namespace that Topo is installed in.
pub const NAMESPACE: &str = "topo";
/// How long anything may take on a slow, busy machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// A pod that the webhook misses gets no plan.
pub const PATIENT_WEBHOOK: &str = "--set=placement.webhookTimeoutSeconds=10";

/// A node and its hardware.
#[derive(Clone)]
pub struct Node {
    /// Its name in Kubernetes.
    pub name: String,
    /// Its hardware.
    pub machine: Description,
    /// How often it has been restarted. Device names and UUIDs follow from it.
    pub boots: u64,
}

impl Node {
    /// A node with one of the machines in `tests/machines`.
    pub fn simulated(name: &str, machine: &str) -> Result<Self> {
        Ok(Self {
            name: name.to_owned(),
            machine: Description::named(machine)?,
            boots: 0,
        })
    }

    /// A node with any machine that `kubectl topo show --from` reads.
    pub fn replica(name: &str, path: &Path, programs: &Programs) -> Result<Self> {
        let mut show = Command::new(programs.cli());
        let json = show
            .args(["show", "-o", "json", "--from"])
            .arg(path)
            .run()?;
        let mut object: serde_json::Value = serde_json::from_str(&json)?;
        let topology: topo_topology::Topology = serde_json::from_value(object["status"].take())?;
        Ok(Self {
            name: name.to_owned(),
            machine: Description::from_machine(&topology.into_machine())?,
            boots: 0,
        })
    }

    /// Writes the hardware into the running node. Done again, it changes only what differs.
    pub fn plug_in(&self, cluster: &Cluster) -> Result<()> {
        let root = cluster.node(&self.name)?.machine_root();
        // Each node gets device names and UUIDs of its own, as real ones do.
        let position = cluster
            .nodes()
            .iter()
            .position(|node| node.name() == self.name);
        let options = Options {
            device_nodes: true,
            seed: position.unwrap_or(0) as u64 + 1 + (self.boots << 8),
        };
        self.machine.render(&root, &options)?;
        install_nvidia_stand_ins(&root, MACHINE_ROOT)
    }
}

/// Starts a cluster of these nodes, with Topo's image loaded and Topo not yet installed.
pub fn start(name: &str, nodes: &[Node], programs: &Programs) -> Result<Cluster> {
    let names: Vec<&str> = nodes.iter().map(|node| node.name.as_str()).collect();
    let cluster = Cluster::up(name, &names).context("the cluster did not start")?;
    eprintln!("Simulating the nodes' hardware and loading Topo's image.");
    for node in nodes {
        node.plug_in(&cluster)?;
    }
    cluster.load_image(&programs.image)?;
    Ok(cluster)
}

/// Restarts a node's containerd with these lines as its NRI settings.
pub fn configure_nri(node: &Host, settings: &str) -> Result<()> {
    const HEADING: &str = r#"[plugins."io.containerd.nri.v1.nri"]"#;
    let file = node.path("/etc/containerd/config.toml");
    let config = fs::read_to_string(&file)?;
    let (rest, _) = config.split_once(HEADING).context("no NRI settings")?;
    fs::write(&file, format!("{rest}{HEADING}\n{settings}\n"))?;
    node.restart(Daemon::Containerd)
}

/// The chart's folder.
pub fn chart() -> PathBuf {
    workspace().join("charts/topo")
}

/// The folder of the page's source.
pub fn page() -> PathBuf {
    workspace().join("operator/ui")
}

/// Installs or upgrades the chart with these further arguments, and waits until every node runs it.
pub fn install(cluster: &Cluster, helm_arguments: &[&str]) -> Result<()> {
    install_chart(cluster, &chart(), helm_arguments)
}

/// Like [`install`], with the chart in this folder or archive.
pub fn install_chart(cluster: &Cluster, chart: &Path, helm_arguments: &[&str]) -> Result<()> {
    let mut upgrade = helm(
        cluster,
        &["upgrade", "--install", "--create-namespace"],
        chart,
    );
    upgrade.args(helm_arguments).run()?;
    await_rollout(cluster)
}

/// A Helm command on Topo's release, with the values that simulated nodes need.
pub fn helm(cluster: &Cluster, verb: &[&str], chart: &Path) -> Command {
    let mut helm = cluster.hub().command("helm");
    helm.args(verb)
        .arg("topo")
        .arg(chart)
        .args(["--namespace", NAMESPACE]);
    helm.args(["--set", &format!("hostRoot={MACHINE_ROOT}")]);
    // Root in a sandbox may not raise the limit, which every node would report.
    helm.args(["--set", "rdma.memlock=inherit"]);
    // Every rollout waits for a probe, and a busy machine delays the webhook. A released chart may not know the values.
    if chart == self::chart() {
        helm.args(["--set=readinessPeriodSeconds=1", PATIENT_WEBHOOK]);
    }
    helm
}

/// Waits until only the current pods are left, and every node has reported.
pub fn await_rollout(cluster: &Cluster) -> Result<()> {
    let timeout = format!("--timeout={}s", PATIENCE.as_secs());
    for workload in ["daemonset/topo-node", "deployment/topo-operator"] {
        cluster.kubectl(["-n", NAMESPACE, "rollout", "status", workload, &timeout])?;
    }
    // A rollout counts as done while the old pods are still listed.
    wait_for("the old pods to go", PATIENCE, || {
        let ending = cluster.field(
            &format!("{NAMESPACE}:pods?labelSelector=app.kubernetes.io/name=topo"),
            ".items[?@.metadata.deletionTimestamp].metadata.name",
        )?;
        ensure!(ending.is_empty(), "there are still {ending}");
        Ok(())
    })?;
    wait_for("every node to report", PATIENCE, || {
        let reasons = ".items[*].status.conditions[?@.type=='PairsOffered'].reason";
        let reasons = cluster.field("nodetopologies", reasons)?;
        let settled = reasons
            .split_whitespace()
            .filter(|reason| !["NotRegistered", "AwaitingOperator"].contains(reason));
        ensure!(
            settled.count() == cluster.nodes().len(),
            "so far: {reasons}"
        );
        Ok(())
    })
}

/// Waits until new pods get Topo's gate, and the scheduler knows the pairs of every node that offers them.
pub fn await_placement(cluster: &Cluster) -> Result<()> {
    const PAIR: &str = topo_formats::DEFAULT_RESOURCE;
    let container =
        serde_json::json!({"name": "main", "image": "none", "resources": {"limits": {PAIR: 1}}});
    wait_for("placement", PATIENCE, || {
        let offered = cluster.field(
            "nodetopologies",
            ".items[?@.status.mode=='Allocating'].status.summary.pairs",
        )?;
        let known = cluster.field("nodes", &format!(".items[*].status.capacity['{PAIR}']"))?;
        ensure!(known == offered, "the scheduler knows {known} of {offered}");
        Ok(())
    })?;
    await_gate(cluster, &serde_json::json!({"containers": [container]}))
}

/// Waits until a new pod with this spec would get Topo's gate.
pub fn await_gate(cluster: &Cluster, spec: &serde_json::Value) -> Result<()> {
    let overrides = format!("--overrides={}", serde_json::json!({"spec": spec}));
    wait_for("the webhook", PATIENCE, || {
        let pod = cluster.kubectl([
            "run",
            "trial",
            "--image=none",
            "--dry-run=server",
            "-o=json",
            &overrides,
        ])?;
        ensure!(pod.contains("topo.io/placement"), "a new pod gets no gate");
        Ok(())
    })
}
