//! Keeps the NodeTopology and the Node's labels true, writing only what differs.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use topo_crds::{
    Condition, LEAF_GROUP_LABEL, NodeTopology, NodeTopologyStatus, leaf_group, node_labels,
};
use topo_topology::fabric::NodeWiring;
use tracing::{debug, warn};

use super::follow::follow;
use super::node::{Nodes, OwnNode};
use super::{API_TIMEOUT, MANAGER, RETRIES, Reports, SHORTEST_PAUSE};

/// It passes on what the operator says of the fabric.
pub async fn publish(
    client: Client,
    name: &str,
    mut nodes: Nodes,
    mut reports: Reports,
    wiring: watch::Sender<Option<Option<NodeWiring>>>,
) -> Result<()> {
    let publisher = Publisher {
        name,
        nodes: Api::all(client.clone()),
        // Untyped, so that an object that this version cannot parse is replaced and stops nothing.
        objects: Api::all_with(client, &ApiResource::erase::<NodeTopology>(&())),
    };
    let mut updates = follow(publisher.objects.clone(), name);
    // The outer None: the API server has not said yet whether there is an object.
    let mut stored: Option<Option<DynamicObject>> = None;
    let mut backoff = RETRIES;
    loop {
        tokio::select! {
            biased;
            Some(seen) = updates.next() => {
                let known = stored.iter().flatten().next();
                if seen.is_listed || !seen.object.as_ref().is_some_and(|object| is_older(object, known)) {
                    stored = Some(seen.object);
                }
            }
            changed = nodes.changed() => changed?,
            changed = reports.changed() => changed?,
            () = async {}, if backoff.failures() > 0 => {}
        }
        let said = stored.as_ref().map(|object| wiring_in(object.as_ref()));
        wiring.send_if_modified(|known| std::mem::replace(known, said) != *known);
        let (node, status) = (
            nodes.borrow_and_update().clone(),
            reports.borrow_and_update().clone(),
        );
        let (Some(node), Some(status), Some(stored)) = (node, status, &mut stored) else {
            backoff.reset();
            continue;
        };
        let round = timeout(
            API_TIMEOUT,
            publisher.bring_up_to_date(&node, status, stored),
        )
        .await;
        match round.context("the API server does not answer").flatten() {
            Ok(has_written) => {
                backoff.reset();
                sleep(SHORTEST_PAUSE * has_written.into()).await;
            }
            Err(error) => {
                warn!("cannot publish: {error}");
                sleep(backoff.fail_with_jitter()).await;
            }
        }
    }
}

struct Publisher<'a> {
    name: &'a str,
    nodes: Api<Node>,
    objects: Api<DynamicObject>,
}

impl Publisher<'_> {
    /// Returns whether anything was written.
    async fn bring_up_to_date(
        &self,
        node: &OwnNode,
        mut status: NodeTopologyStatus,
        stored: &mut Option<DynamicObject>,
    ) -> Result<bool> {
        let apply = PatchParams::apply(MANAGER).force();
        let labels = wrong_labels(node, &status, wiring_in(stored.as_ref()).as_ref());

        let is_owned = |object: &DynamicObject| {
            object
                .owner_references()
                .iter()
                .any(|owner| owner.uid == node.uid)
        };
        let needs_owner = !stored.as_ref().is_some_and(is_owned);
        if needs_owner {
            let object = Patch::Apply(owned_by(self.name, node));
            *stored = Some(self.objects.patch(self.name, &apply, &object).await?);
        }

        let parse = |object: &DynamicObject| {
            NodeTopologyStatus::deserialize(object.data.get("status")?).ok()
        };
        let needs_status = differs(&mut status, stored.as_ref().and_then(parse), &now());
        if needs_status {
            debug!("writing the NodeTopology");
            let object = Patch::Apply(NodeTopology::new(self.name, Some(status)));
            *stored = Some(
                self.objects
                    .patch_status(self.name, &apply, &object)
                    .await?,
            );
        }

        if !labels.is_empty() {
            let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
            self.nodes
                .patch_metadata(self.name, &PatchParams::default(), &patch)
                .await?;
        }
        Ok(needs_owner || needs_status || !labels.is_empty())
    }
}

/// The watch can still be delivering versions from before the agent's last write.
fn is_older(object: &DynamicObject, stored: Option<&DynamicObject>) -> bool {
    let version = |object: &DynamicObject| object.resource_version()?.parse::<u64>().ok();
    let versions = version(object).zip(stored.and_then(version));
    versions.is_some_and(|(delivered, stored)| delivered < stored)
}

fn wiring_in(object: Option<&DynamicObject>) -> Option<NodeWiring> {
    NodeWiring::deserialize(object?.data.pointer("/status/fabric")?).ok()
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

fn owned_by(name: &str, node: &OwnNode) -> NodeTopology {
    let mut object = NodeTopology::new(name, None);
    object.metadata.owner_references = Some(vec![node.as_owner(name)]);
    object
}

/// The labels to set, and with no value those to remove.
fn wrong_labels(
    node: &OwnNode,
    status: &NodeTopologyStatus,
    wiring: Option<&NodeWiring>,
) -> BTreeMap<&'static str, Option<String>> {
    let mut labels = node_labels(&status.topology);
    let has_gpus = !status.topology.machine.gpus.is_empty();
    labels.insert(
        LEAF_GROUP_LABEL,
        leaf_group(wiring, &node.facts.labels).filter(|_| has_gpus),
    );
    labels.retain(|key, value| node.facts.labels.get(*key) != value.as_ref());
    labels
}

/// Dates the conditions of `status`, and says whether it differs from the stored one. What
/// other writers have added does not count.
fn differs(
    status: &mut NodeTopologyStatus,
    mut stored: Option<NodeTopologyStatus>,
    now: &str,
) -> bool {
    let before = stored
        .as_mut()
        .map(|stored| std::mem::take(&mut stored.conditions))
        .unwrap_or_default();
    for condition in &mut status.conditions {
        let is_same =
            |old: &&Condition| old.kind == condition.kind && old.status == condition.status;
        let since = before
            .iter()
            .find(is_same)
            .and_then(|old| old.last_transition_time.clone());
        condition.last_transition_time = since.or(Some(now.to_owned()));
    }
    let own = status
        .conditions
        .iter()
        .filter(|condition| before.contains(condition));
    let stored = stored.map(|stored| NodeTopologyStatus {
        conditions: own.cloned().collect(),
        reservations: Vec::new(),
        fabric: None,
        ..stored
    });
    stored.as_ref() != Some(status)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(conditions: &[(&str, bool)]) -> NodeTopologyStatus {
        let condition = |&(kind, holds)| Condition::new(kind, holds, "Reason", "message");
        NodeTopologyStatus {
            conditions: conditions.iter().map(condition).collect(),
            ..NodeTopologyStatus::default()
        }
    }

    #[test]
    fn time_and_other_writers_fields_cause_no_write() {
        let mut stored = status(&[("Foreign", true), ("B", true), ("A", true)]);
        assert!(differs(&mut stored, None, "then"));
        stored.reservations.push(Default::default());
        stored.fabric = Some(NodeWiring::default());

        assert!(!differs(
            &mut status(&[("A", true), ("B", true)]),
            Some(stored.clone()),
            "now"
        ));

        let mut changed = status(&[("A", true), ("B", false)]);
        assert!(differs(&mut changed, Some(stored), "now"));
        let times = changed
            .conditions
            .into_iter()
            .flat_map(|condition| condition.last_transition_time);
        assert_eq!(Vec::from_iter(times), ["then", "now"]);
    }
}
