//! Follows this agent's own Node.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::watch;
use topo_crds::Condition;
use topo_formats::NodeFacts;
use topo_topology::health::{REASON_ANNOTATION, RELEASE_ANNOTATION, WITHHOLD_ANNOTATION};

use super::conditions;
use super::follow::follow;

/// Azure's, the longest, have some 250 characters.
const MAX_ID: usize = 1024;

/// The little of a Node that matters here; most of its updates change none of it.
#[derive(Debug, Clone, PartialEq)]
pub struct OwnNode {
    pub uid: String,
    pub facts: NodeFacts,
    /// Only while it has the start-up taint.
    pub startup: Option<Startup>,
    /// Those that the agent keeps.
    pub conditions: Vec<Condition>,
}

impl OwnNode {
    pub fn as_owner(&self, name: &str) -> OwnerReference {
        OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Node".to_owned(),
            name: name.to_owned(),
            uid: self.uid.clone(),
            ..OwnerReference::default()
        }
    }
}

/// None before the API server has answered, and while there is no such Node.
pub type Nodes = watch::Receiver<Option<OwnNode>>;

pub async fn watch_node(
    client: Client,
    name: &str,
    startup_taint: Option<&str>,
    nodes: watch::Sender<Option<OwnNode>>,
) -> Result<()> {
    let mut updates = follow(Api::<Node>::all(client), name);
    while let Some(seen) = updates.next().await {
        let node = seen.object.map(|node| essentials(node, startup_taint));
        nodes.send_if_modified(|known| std::mem::replace(known, node) != *known);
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
        conditions: conditions::own(status.conditions.unwrap_or_default()),
        facts: NodeFacts {
            labels: node.metadata.labels.unwrap_or_default(),
            resources: extended
                .map(|(name, quantity)| (name, quantity.0 != "0"))
                .collect(),
            taints: taints.into_iter().map(|taint| taint.key).collect(),
            withhold: annotations.remove(WITHHOLD_ANNOTATION).unwrap_or_default(),
            withhold_reason: annotations.remove(REASON_ANNOTATION).unwrap_or_default(),
            release: annotations.remove(RELEASE_ANNOTATION).unwrap_or_default(),
            instance_id: ids
                .into_iter()
                .flatten()
                .find(|id| (1..=MAX_ID).contains(&id.len())),
        },
    }
}

/// A Node that has the taint.
#[derive(Debug, Clone, PartialEq)]
pub struct Startup {
    /// The resources of which the scheduler may hand out some.
    pub allocatable: BTreeSet<String>,
    /// Taints are replaced as one list, so this names the version that it was made from.
    pub removal: Value,
}

impl Startup {
    pub fn of(node: &Node, key: &str) -> Option<Self> {
        let taints = node.spec.as_ref()?.taints.as_ref()?;
        let others = Vec::from_iter(taints.iter().filter(|taint| taint.key != key));
        let allocatable = node
            .status
            .iter()
            .flat_map(|status| &status.allocatable)
            .flatten();
        (others.len() < taints.len()).then(|| Self {
            allocatable: allocatable
                .filter(|(_, quantity)| quantity.0 != "0")
                .map(|(name, _)| name.clone())
                .collect(),
            removal: json!({
                "metadata": {"resourceVersion": node.metadata.resource_version},
                "spec": {"taints": others},
            }),
        })
    }
}
