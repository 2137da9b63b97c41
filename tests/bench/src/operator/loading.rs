//! Puts the fleet into the API server.

use anyhow::Result;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::api::{Api, controlled_by};
use super::fleet::{Fleet, Kind, Node, Workload};
use super::release::Release;
use super::reports::Hardware;
use super::{Progress, objects};

/// Enough to keep the API server busy.
const CONCURRENT_WRITES: usize = 16;

pub async fn load(
    api: &Api,
    fleet: &mut Fleet,
    release: &Release,
    progress: &Progress,
) -> Result<()> {
    progress.step(format!("loading {} workloads", fleet.workloads.len()));
    let workloads = fleet.workloads.iter_mut();
    concurrently(workloads.map(|workload| load_workload(api, workload)))
        .try_collect::<()>()
        .await?;

    progress.step("loading the nodes, with their pods and reports");
    load_nodes(
        api,
        &mut fleet.nodes,
        &fleet.workloads,
        &fleet.hardware,
        release,
        progress,
    )
    .await
}

pub async fn load_nodes(
    api: &Api,
    nodes: &mut [Node],
    workloads: &[Workload],
    hardware: &Hardware,
    release: &Release,
    progress: &Progress,
) -> Result<()> {
    let (total, mut done) = (nodes.len(), 0_usize);
    let mut loads = concurrently(
        nodes
            .iter_mut()
            .map(|node| load_node(api, node, workloads, hardware, release)),
    );
    while loads.try_next().await?.is_some() {
        done += 1;
        if done.is_multiple_of(total.div_ceil(10)) {
            progress.step(format!("{done} are loaded"));
        }
    }
    Ok(())
}

fn concurrently<F: Future>(work: impl Iterator<Item = F>) -> impl Stream<Item = F::Output> {
    stream::iter(work).buffer_unordered(CONCURRENT_WRITES)
}

async fn load_workload(api: &Api, workload: &mut Workload) -> Result<()> {
    let mut owner = api.create(&objects::workload(workload)).await?;
    if workload.kind == Kind::Deployment {
        owner = api.create(&objects::replica_set(workload, &owner)).await?;
    }
    workload.owners = controlled_by(&owner);
    Ok(())
}

async fn load_node(
    api: &Api,
    node: &mut Node,
    workloads: &[Workload],
    hardware: &Hardware,
    release: &Release,
) -> Result<()> {
    let stored = api
        .create(&objects::node(node, &hardware.topology(node)))
        .await?;
    let start = async |node: &Node, pod| {
        let pod = api.create(&pod).await?;
        let uid = pod["metadata"]["uid"].as_str().map(str::to_owned);
        let status = objects::running(&pod, node);
        api.set_status(pod, status).await.map(|()| uid)
    };
    start(node, objects::agent(node, &release.daemon_set)).await?;
    for position in 0..node.pods.len() {
        let pod = &node.pods[position];
        let object = objects::pod(node, pod, &workloads[pod.workload]);
        node.pods[position].uid = start(node, object).await?;
    }
    api.create(&objects::node_topology(&stored)).await?;
    api.report(&hardware.report(node, workloads)).await
}
