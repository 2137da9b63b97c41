//! What Topo adds to a container's start: the kubelet's two calls, and the runtime's through NRI.

use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use topo_formats::DEFAULT_RESOURCE;
use topo_proto::device_plugin::device_plugin_client::DevicePluginClient;
use topo_proto::device_plugin::{
    AllocateRequest, ContainerAllocateRequest, ContainerPreferredAllocationRequest,
    PreferredAllocationRequest,
};
use topo_rig::{BUSYBOX_IMAGE, Cluster, Daemon};

use super::logs::Log;
use super::{AMD, IDLE_NRI, NVIDIA, WITHOUT_NRI};
use crate::percentile;

const TARGET: Duration = Duration::from_millis(10);
const ROUNDS: usize = 15;
const CONTAINERS: usize = 8;

pub fn measure(cluster: &Cluster) -> Result<Vec<String>> {
    println!(
        "\nStarting a container with one pair, medians. Target: Topo adds under {TARGET:?}.\n"
    );
    run_pod(cluster, NVIDIA)?;
    for _ in 0..ROUNDS {
        for node in [AMD, IDLE_NRI, WITHOUT_NRI] {
            run_pod(cluster, node)?;
        }
    }
    let (with, without) = (
        runtimes_time(cluster, AMD)?,
        runtimes_time(cluster, IDLE_NRI)?,
    );
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let calls = runtime.block_on(kubelets_calls(cluster))?;
    let added = with.saturating_sub(without) + calls;
    for (name, time) in [
        ("containerd creates and starts it, with Topo", with),
        ("the same with NRI on and no plugin", without),
        (
            "the same with NRI off",
            runtimes_time(cluster, WITHOUT_NRI)?,
        ),
        ("GetPreferredAllocation and Allocate", calls),
        ("added to a runtime that has NRI on", added),
    ] {
        println!("{name:<48}{time:>10.1?}");
    }
    Ok(Vec::from_iter(
        (added >= TARGET).then(|| "a container's start".to_owned()),
    ))
}

/// The kubelet starts a pod's containers one after another.
fn run_pod(cluster: &Cluster, node: &str) -> Result<()> {
    let container = |number| {
        let resources = json!({"limits": {DEFAULT_RESOURCE: 1}});
        json!({"name": format!("timed-{number}"), "image": BUSYBOX_IMAGE, "resources": resources})
    };
    let containers = Vec::from_iter((0..CONTAINERS).map(container));
    let spec =
        json!({"nodeName": node, "terminationGracePeriodSeconds": 1, "containers": containers});
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "timed"}, "spec": spec})
            .to_string(),
    )?;
    cluster.kubectl(["wait", "pod/timed", "--for=condition=Ready", "--timeout=3m"])?;
    cluster.kubectl(["delete", "pod/timed"]).map(drop)
}

fn runtimes_time(cluster: &Cluster, node: &str) -> Result<Duration> {
    let begins = |line: &str| line.contains("for container &ContainerMetadata{Name:timed-");
    let ends =
        |line: &str| line.contains("StartContainer for") && line.contains("returns successfully");
    let mut times = Log::read(cluster.node(node)?, Daemon::Containerd)?.spans(begins, ends);
    ensure!(!times.is_empty(), "containerd has logged no start");
    Ok(percentile(&mut times, 50))
}

/// Each request is for other pairs, so that each answer has a new file to write.
async fn kubelets_calls(cluster: &Cluster) -> Result<Duration> {
    let folder = cluster
        .node(AMD)?
        .path("/")
        .join("var/lib/kubelet/device-plugins");
    let mut files = std::fs::read_dir(&folder)?.flatten();
    let socket = files
        .find(|file| file.file_name().to_string_lossy().starts_with("topo-"))
        .context("no socket")?;
    // A socket's path may have only 107 bytes.
    let folder = std::fs::File::open(folder)?;
    let address = format!(
        "unix:///proc/self/fd/{}/{}",
        folder.as_raw_fd(),
        socket.file_name().display()
    );
    let mut plugin = DevicePluginClient::connect(address).await?;
    let ids = cluster.kubectl([
        "get",
        "nodetopology",
        AMD,
        "-o=jsonpath={.status.pairs[*].id}",
    ])?;
    let ids: Vec<String> = ids.split_whitespace().map(str::to_owned).collect();

    let mut times = Vec::new();
    for subset in 1..1u32 << ids.len() {
        let chosen = ids
            .iter()
            .enumerate()
            .filter(|(bit, _)| subset >> bit & 1 == 1);
        let device_ids: Vec<String> = chosen.map(|(_, id)| id.clone()).collect();
        let request = ContainerPreferredAllocationRequest {
            available_device_ids: ids.clone(),
            must_include_device_ids: Vec::new(),
            allocation_size: device_ids.len().try_into()?,
        };
        let start = Instant::now();
        plugin
            .get_preferred_allocation(PreferredAllocationRequest {
                container_requests: vec![request],
            })
            .await?;
        plugin
            .allocate(AllocateRequest {
                container_requests: vec![ContainerAllocateRequest { device_ids }],
            })
            .await?;
        times.push(start.elapsed());
    }
    Ok(percentile(&mut times, 50))
}
