//! What goes on in the demo, and in the tests of the page: a job that is placed, the same job
//! unplaced and with a rank that lags, a pod that does nothing, and a sick GPU.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use topo_formats::{AllocationReport, StateFile};
use topo_rig::{Cluster, wait_for, workspace};
use topo_sim::{Activity, Work};
use topo_topology::Allocation;

use crate::{Node, PATIENCE, await_placement};

/// Each node's name and machine.
pub const NODES: [(&str, &str); 3] = [
    ("mi300x-1", "mi300x"),
    ("mi300x-2", "mi300x"),
    ("h100-1", "hgx-h100"),
];
/// NCCL is NVIDIA's, and its job needs a second server beside the one that the examples use.
pub const NCCL_NODES: [&str; 2] = ["h100-1", "h100-2"];
const POOL_LABEL: &str = "example.com/pool";
const STEP: Duration = Duration::from_millis(100);

/// The [`NODES`] and the [`NCCL_NODES`].
pub fn all_nodes() -> Result<Vec<Node>> {
    let all = NODES.into_iter().chain([(NCCL_NODES[1], "hgx-h100")]);
    all.map(|(name, machine)| Node::simulated(name, machine))
        .collect()
}

/// Runs the pods in `examples/`, and makes a GPU sick. The cluster must have the [`NODES`].
pub fn tell(cluster: &Cluster, nodes: &[Node]) -> Result<()> {
    // The examples ask for any node of a vendor. Here they must keep off the cluster's other nodes.
    for (node, machine) in NODES {
        cluster.kubectl(["label", "node", node, &format!("{POOL_LABEL}={machine}")])?;
    }
    let example = |name| {
        let manifest = fs::read_to_string(workspace().join("examples").join(name))?;
        let manifest = manifest
            .replace("topo.io/gpu-vendor: amd", &format!("{POOL_LABEL}: mi300x"))
            .replace(
                "topo.io/gpu-vendor: nvidia",
                &format!("{POOL_LABEL}: hgx-h100"),
            );
        anyhow::Ok(manifest)
    };
    let job = example("two-node-job.yaml")?;
    // Topo lifts the memlock limit, but a sandbox does not let it.
    let pod = |name| {
        let main = "    - name: main\n";
        let may_lock =
            format!("{main}      securityContext: {{capabilities: {{add: [IPC_LOCK]}}}}\n");
        example(name).map(|pod| pod.replace(main, &may_lock))
    };
    // One pair is taken on one node. The same job then runs twice, first with placement off.
    let unplanned = job.replace("train", "tune").replace(
        "  template:\n",
        "  template:\n    metadata: {annotations: {topo.io/placement: \"off\"}}\n",
    );
    let on_first_node = pod("one-pair.yaml")?.replace(
        &format!("{POOL_LABEL}: mi300x"),
        "kubernetes.io/hostname: mi300x-1",
    );
    await_placement(cluster)?;
    let manifests = [
        (on_first_node, 1),
        (unplanned, 3),
        (job, 5),
        (pod("four-pairs.yaml")?, 6),
    ];
    for (manifest, pods) in manifests {
        cluster.apply(&manifest)?;
        wait_for(&format!("{pods} pods to run"), PATIENCE, || {
            let running = cluster.names("pods?fieldSelector=status.phase=Running")?;
            ensure!(running.len() == pods, "these do: {running:?}");
            Ok(())
        })?;
    }
    let expect = |object: &str, wanted: &str| {
        wait_for(&format!("{object} to be {wanted}"), PATIENCE, || {
            let found = cluster.field(object, ".status.alignment")?;
            ensure!(found == wanted, "it is {found}");
            Ok(())
        })
    };
    expect("podtopology/four-pairs", "Aligned")?;
    let field = |path| cluster.field("podtopology/four-pairs", &format!(".status{path}"));
    let (name, gpu) = (field(".node")?, field(".containers[0].gpus[2].address")?);
    let mut node = nodes
        .iter()
        .find(|node| node.name == name)
        .context("no such node")?
        .clone();
    let trouble = &mut node.machine.gpu_mut(&gpu)?.trouble;
    // A double-bit error, after which the driver asks for a reset.
    (trouble.events, trouble.recovery_action) = (vec![topo_sim::Event::Xid(48)], 1);
    node.plug_in(cluster)?;
    expect("podtopology/four-pairs", "Degraded")?;
    expect("jobtopology/job-train", "Aligned")?;
    expect("jobtopology/job-tune", "Misaligned")
}

/// The folder that holds each node's hardware and Topo's state there.
pub fn folders(cluster: &Cluster) -> Vec<PathBuf> {
    cluster
        .nodes()
        .iter()
        .map(|node| node.path("/var/lib"))
        .collect()
}

/// Keeps the devices that pods hold busy, for as long as `goes_on`.
pub fn animate(folders: &[PathBuf], goes_on: impl Fn() -> bool) {
    let mut machines = Vec::from_iter(
        folders
            .iter()
            .map(|folder| Activity::new(folder.join("topo-machine"))),
    );
    let (start, mut last) = (Instant::now(), Instant::now());
    while goes_on() {
        let time = std::mem::replace(&mut last, Instant::now()).elapsed();
        for (folder, machine) in folders.iter().zip(&mut machines) {
            let file =
                fs::read(folder.join("topo").join(AllocationReport::NAME)).unwrap_or_default();
            let mut file: serde_json::Value = serde_json::from_slice(&file).unwrap_or_default();
            let held: Vec<Allocation> =
                serde_json::from_value(file["allocations"].take()).unwrap_or_default();
            // The hardware may be changing under it.
            let _ = machine.advance(time, |address| work(&held, address, start.elapsed()));
        }
        thread::sleep(STEP);
    }
}

fn work(allocations: &[Allocation], address: &str, age: Duration) -> Work {
    let place = |held: &Allocation| {
        let gpu = held.gpus.iter().position(|gpu| gpu.to_string() == address);
        gpu.map(|gpu| (gpu, true)).or(held
            .nics
            .iter()
            .position(|nic| nic.to_string() == address)
            .map(|nic| (nic, false)))
    };
    let Some((pod, (position, is_gpu))) = allocations
        .iter()
        .find_map(|held| Some((&held.pod, place(held)?)))
    else {
        return Work::default();
    };
    let wave = (age.as_secs_f64() / 7.0).sin();
    let percent = match (pod.as_str(), position) {
        ("one-pair", _) | ("four-pairs", 2) => 0,
        // A GPU that waits in an operation spins.
        (pod, _) if pod.starts_with("pretrain") => {
            return Work {
                percent: 100,
                ..Work::default()
            };
        }
        (pod, 1) if pod.starts_with("tune-1") => 14 + fastrand::u8(..8),
        (pod, _) if pod.starts_with("tune") => (72.0 + 9.0 * wave) as u8 + fastrand::u8(..5),
        _ => (93.0 + 2.0 * wave) as u8 + fastrand::u8(..4),
    };
    let at_full_use = if is_gpu { 18e9 } else { 42e9 };
    Work {
        percent,
        bytes_per_second: (at_full_use * f64::from(percent) / 100.0) as u64,
        is_hot: false,
    }
}
