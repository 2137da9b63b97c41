//! Follows this agent's own Node.

use std::pin::pin;

use anyhow::{Result, bail};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::watch_object;
use kube::{Api, Client};
use tokio::sync::watch;
use topo_formats::NodeFacts;
use topo_topology::health::WITHHOLD_ANNOTATION;
use tracing::warn;

use super::taint::Startup;

/// Azure's, the longest, have some 250 characters.
const MAX_ID: usize = 1024;

/// The little of a Node that matters here; most of its updates change none of it.
#[derive(Debug, Clone, PartialEq)]
pub struct OwnNode {
    pub uid: String,
    pub facts: NodeFacts,
    /// Only while it has the start-up taint.
    pub startup: Option<Startup>,
}

/// None before the API server has answered, and while there is no such Node.
pub type Nodes = watch::Receiver<Option<OwnNode>>;

pub async fn watch_node(
    client: Client,
    name: &str,
    startup_taint: Option<&str>,
    nodes: watch::Sender<Option<OwnNode>>,
) -> Result<()> {
    let mut updates = pin!(watch_object(Api::<Node>::all(client), name).default_backoff());
    while let Some(update) = updates.next().await {
        match update.map(|node| node.map(|node| essentials(node, startup_taint))) {
            Ok(node) if node == *nodes.borrow() => {}
            Ok(node) => drop(nodes.send_replace(node)),
            Err(error) => warn!(%error, "cannot watch the Node"),
        }
    }
    bail!("the watch on the Node has ended")
}

fn essentials(node: Node, startup_taint: Option<&str>) -> OwnNode {
    let startup = startup_taint.and_then(|key| Startup::of(&node, key));
    let (spec, status) = (
        node.spec.unwrap_or_default(),
        node.status.unwrap_or_default(),
    );
    let ids = [
        spec.provider_id,
        status.node_info.map(|info| info.system_uuid),
    ];
    let capacity = status.capacity.unwrap_or_default();
    let extended = capacity.into_iter().filter(|(name, _)| name.contains('/'));
    let taints = spec.taints.unwrap_or_default();
    let mut annotations = node.metadata.annotations.unwrap_or_default();
    OwnNode {
        uid: node.metadata.uid.unwrap_or_default(),
        startup,
        facts: NodeFacts {
            labels: node.metadata.labels.unwrap_or_default(),
            resources: extended
                .map(|(name, quantity)| (name, quantity.0 != "0"))
                .collect(),
            taints: taints.into_iter().map(|taint| taint.key).collect(),
            withhold: annotations.remove(WITHHOLD_ANNOTATION).unwrap_or_default(),
            instance_id: ids
                .into_iter()
                .flatten()
                .find(|id| (1..=MAX_ID).contains(&id.len())),
        },
    }
}
