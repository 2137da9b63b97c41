//! Clears up on the node when the agent ends because Topo is being uninstalled.
//!
//! The chart has no hook for this. It keeps the agent's account and rights, so that they outlast the pod.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::time::{sleep, timeout};
use topo_crds::{Condition, LEAF_GROUP_LABEL, Mode, NodeTopology, node_labels};
use topo_formats::{CpuMode, Inventory, IpvlanHolders, MovedNics, Store};
use topo_topology::Topology;
use tracing::{info, warn};

use crate::api_server::{if_found, persist, release_address_blocks, remove_conditions};
use crate::network::NicMover;
use crate::reconcile::TICK;

/// Half of the pod's grace period. The rest is for clearing up.
const ASKING_TIME: Duration = Duration::from_secs(15);

/// Does nothing while the DaemonSet exists, or may: taking NICs from running jobs is no thing to guess at.
pub async fn leave(
    client: Client,
    node: &str,
    daemon_set: &str,
    store: &Store,
    mover: &NicMover,
) -> Result<()> {
    let daemon_sets = Api::<DaemonSet>::default_namespaced(client.clone());
    let ask = async || if_found(daemon_sets.get_metadata(daemon_set).await);
    let found = timeout(ASKING_TIME, persist("get the DaemonSet", ask)).await;
    let found = found.context("the API server does not answer")?;
    if found.is_some_and(|found| found.metadata.deletion_timestamp.is_none()) {
        return Ok(());
    }
    // An agent of another DaemonSet may be standing by to take over.
    sleep(TICK * 2).await;
    let lock = store.try_lock::<Inventory>();
    if matches!(lock, Ok(None)) {
        return Ok(());
    }
    info!("Topo is being uninstalled");
    if let Err(error) = tell_the_plugin(store) {
        warn!("cannot tell the device plugin that Topo is being uninstalled: {error:#}");
    }
    if !MovedNics::addresses(store).is_empty() || !IpvlanHolders::pods(store).is_empty() {
        mover.arrange(&[]);
    }
    let (nodes, objects) = (
        Api::<Node>::all(client.clone()),
        Api::<NodeTopology>::all(client.clone()),
    );
    let mut labels = node_labels(&Topology::default());
    labels.insert(LEAF_GROUP_LABEL, None);
    let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
    let unlabel = async || {
        if_found(
            nodes
                .patch_metadata(node, &PatchParams::default(), &patch)
                .await,
        )
    };
    // The kubelet ends this at the pod's grace period.
    persist("remove the conditions", async || {
        remove_conditions(&nodes, node).await
    })
    .await;
    if let Some(uid) = persist("remove the labels", unlabel)
        .await
        .and_then(|node| node.metadata.uid)
    {
        persist("release the address blocks", async || {
            release_address_blocks(client.clone(), &uid).await
        })
        .await;
    }
    // The object stays, and nobody will be left to mark it as stale.
    let gone = Condition {
        last_transition_time: Some(format!("{:.0}", Timestamp::now())),
        ..Condition::new(
            "Ready",
            false,
            "Uninstalled",
            "Topo has been uninstalled, and the rest of this report is out of date.",
        )
    };
    let status = json!({"mode": Mode::Observing, "summary": {"free": 0}, "conditions": [gone]});
    let patch = Patch::Merge(json!({"status": status}));
    let mark = async || {
        if_found(
            objects
                .patch_status(node, &PatchParams::default(), &patch)
                .await,
        )
    };
    persist("mark the NodeTopology", mark).await;
    Ok(())
}

fn tell_the_plugin(store: &Store) -> Result<()> {
    let Some(mut inventory) = store.read::<Inventory>()? else {
        return Ok(());
    };
    (inventory.allocating, inventory.removed) = (false, true);
    if let Some(enforcement) = &mut inventory.enforcement {
        enforcement.cpu_mode = enforcement.cpu_mode.min(CpuMode::Pinned);
    }
    Ok(store.write(&inventory)?)
}
