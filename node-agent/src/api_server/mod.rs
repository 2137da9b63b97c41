//! The agent's dealings with the API server. None holds up the rest when it is down.

mod address_blocks;
mod claims;
mod conditions;
mod events;
mod follow;
mod node;
mod operator;
mod publisher;
mod reservations;
mod slice;
mod taint;
mod vendor_claims;

use std::time::Duration;

pub use address_blocks::{BlockDemand, claim_address_blocks, release_address_blocks};
pub use claims::claimed_pairs;
pub use conditions::{publish_conditions, remove_conditions};
pub use events::{Outbox, send_events};
use kube::api::{ApiResource, GroupVersionKind};
pub use node::{Nodes, watch_node};
pub use operator::Destination;
pub use publisher::publish;
pub use reservations::reservations;
pub use slice::publish_slice;
pub use taint::remove_startup_taint;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use topo_common::Backoff;
use topo_crds::NodeTopologyStatus;
use tracing::warn;
pub use vendor_claims::claimed_gpus;

const MANAGER: &str = "topo-node-agent";
pub const API_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause after each write, which also caps the rate of writes from a flapping node.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// Short enough that a node's objects are back within 15 s of an outage's end.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const RETRIES: Backoff = Backoff::new(Duration::from_secs(1), LONGEST_PAUSE);

/// None until this agent has made its first.
pub type Reports = watch::Receiver<Option<NodeTopologyStatus>>;

/// Tries until the API server has done it.
pub async fn persist<T>(what: &str, attempt: impl AsyncFn() -> kube::Result<T>) -> T {
    let mut backoff = RETRIES;
    loop {
        match timeout(API_TIMEOUT, attempt()).await {
            Ok(Ok(done)) => return done,
            Ok(Err(error)) => warn!("cannot {what}: {error}"),
            Err(_) => warn!("cannot {what}: the API server does not answer"),
        }
        sleep(backoff.fail_with_jitter()).await;
    }
}

/// None also where the cluster does not have the object's kind.
pub fn if_found<T>(answer: kube::Result<T>) -> kube::Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        answer => answer.map(Some),
    }
}

fn dra_kind(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", "v1", kind))
}
