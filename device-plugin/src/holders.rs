//! Asks the kubelet who holds what, and reports it to the agent. The kubelet has no watch for it.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::{sleep, timeout};
use tonic::transport::{Channel, Endpoint};
use topo_formats::{Holdings, Inventory};
use topo_proto::pod_resources::pod_resources_lister_client::PodResourcesListerClient;
use topo_proto::pod_resources::{AllocatableResourcesRequest, ListPodResourcesRequest};
use tracing::warn;

use crate::state::Shared;
use crate::{checkpoint, grants, holdings};

const INTERVAL: Duration = Duration::from_secs(2);
/// The kubelet records a grant just after Allocate returns, and limits the rate of these calls.
const SETTLE: Duration = Duration::from_millis(200);
const KUBELET_TIMEOUT: Duration = Duration::from_secs(10);
/// A kubelet that is silent for longer than this is not just restarting.
const RESTART_TIME: Duration = Duration::from_secs(30);

type Kubelet = PodResourcesListerClient<Channel>;

pub async fn follow(shared: &Shared, pod_resources: &Path, device_plugins: &Path) -> Result<()> {
    let socket = format!("unix://{}", pod_resources.join("kubelet.sock").display());
    let mut kubelet = Kubelet::new(Endpoint::from_shared(socket)?.connect_lazy());
    let mut lock = None;
    let (mut last_answer, mut last_trouble) = (Instant::now(), None);
    loop {
        let _ = timeout(INTERVAL, shared.holders_changed.notified()).await;
        sleep(SETTLE).await;
        let Some(inventory) = shared
            .inventory()
            .filter(|known| !known.topology.machine.gpus.is_empty())
        else {
            continue;
        };
        let asked = timeout(
            KUBELET_TIMEOUT,
            ask(shared, &inventory, &mut kubelet, device_plugins),
        )
        .await;
        let asked = asked.context("the kubelet does not answer").flatten();
        let failure = match asked {
            Ok(()) => {
                last_answer = Instant::now();
                None
            }
            Err(error) => {
                (last_answer.elapsed() > RESTART_TIME).then(|| error.root_cause().to_string())
            }
        };
        shared.update(|state| state.holdings.failure.clone_from(&failure));
        let trouble = report(shared, &mut lock)
            .err()
            .map(|error| error.to_string())
            .or(failure);
        if let Some(trouble) = trouble.as_ref().filter(|_| trouble != last_trouble) {
            warn!("cannot report who holds the GPUs: {trouble}");
        }
        last_trouble = trouble;
    }
}

async fn ask(
    shared: &Shared,
    inventory: &Inventory,
    kubelet: &mut Kubelet,
    device_plugins: &Path,
) -> Result<()> {
    let pods = kubelet
        .list(ListPodResourcesRequest {})
        .await?
        .into_inner()
        .pod_resources;
    // This plugin's own pod is among them once a restarted kubelet has caught up.
    ensure!(!pods.is_empty(), "the kubelet does not know its pods yet");
    let allocatable = kubelet
        .get_allocatable_resources(AllocatableResourcesRequest {})
        .await?;
    let checkpoint = checkpoint::read(device_plugins);

    let folder = shared.store.folder();
    let entries = checkpoint.as_deref().unwrap_or_default();
    let allocations = holdings::allocations(inventory, &pods, entries, |ids| {
        grants::was_issued(folder, ids)
    });
    shared.update(|state| {
        let others = holdings::other_allocators(inventory, &allocatable.get_ref().devices);
        state.holdings.answered = true;
        state.holdings.other_allocators = others;
        state.holdings.allocations.clone_from(&allocations);
    });
    // Without the checkpoint there is no telling what an init container still needs.
    if checkpoint.is_some() {
        let recorded = entries.iter().map(|entry| &entry.device_ids);
        grants::sweep(
            folder,
            recorded.chain(allocations.iter().map(|held| &held.pairs)),
        )?;
    }
    Ok(())
}

fn report(shared: &Shared, lock: &mut Option<File>) -> Result<()> {
    if lock.is_none() {
        *lock = shared.store.try_lock::<Holdings>()?;
    }
    if lock.is_some() {
        shared.store.write(&shared.state.borrow().holdings)?;
    }
    Ok(())
}
