//! Keeps the NodeTopology and the Node's labels true, writing only what differs.

use std::collections::BTreeMap;
use std::pin::pin;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::watch_object;
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{sleep, timeout};
use topo_crds::{Condition, NodeTopology, NodeTopologyStatus, node_labels};
use tracing::{debug, warn};

use super::node::{Nodes, OwnNode};
use super::{API_TIMEOUT, MANAGER, Reports, SHORTEST_PAUSE, back_off};

pub async fn publish(
    client: Client,
    name: &str,
    mut nodes: Nodes,
    mut reports: Reports,
) -> Result<()> {
    let publisher = Publisher {
        name,
        nodes: Api::all(client.clone()),
        // Untyped, so that an object that this version cannot parse is replaced and stops nothing.
        objects: Api::all_with(client, &ApiResource::erase::<NodeTopology>(&())),
    };
    let mut updates = pin!(watch_object(publisher.objects.clone(), name).default_backoff());
    // The outer None: the API server has not said yet whether there is an object.
    let mut stored: Option<Option<DynamicObject>> = None;
    let mut pause = SHORTEST_PAUSE;
    loop {
        let must_retry = pause > SHORTEST_PAUSE;
        tokio::select! {
            biased;
            update = updates.next() => match update.context("the watch has ended")? {
                Ok(Some(object)) if is_older(&object, stored.as_ref().and_then(Option::as_ref)) => {}
                Ok(object) => stored = Some(object),
                Err(error) => warn!(%error, "cannot watch the NodeTopology"),
            },
            changed = nodes.changed() => changed?,
            changed = reports.changed() => changed?,
            () = async {}, if must_retry => {}
        }
        let (node, status) = (
            nodes.borrow_and_update().clone(),
            reports.borrow_and_update().clone(),
        );
        let (Some(node), Some(status), Some(stored)) = (node, status, &mut stored) else {
            pause = SHORTEST_PAUSE;
            continue;
        };
        let round = timeout(
            API_TIMEOUT,
            publisher.bring_up_to_date(&node, status, stored),
        )
        .await;
        match round.context("the API server does not answer").flatten() {
            Ok(false) => pause = SHORTEST_PAUSE,
            Ok(true) => {
                pause = SHORTEST_PAUSE;
                sleep(pause).await;
            }
            Err(error) => {
                warn!("cannot publish: {error}");
                pause = back_off(pause).await;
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
        let labels = wrong_labels(node, &status);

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

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

fn owned_by(name: &str, node: &OwnNode) -> NodeTopology {
    let mut object = NodeTopology::new(name, None);
    object.metadata.owner_references = Some(vec![OwnerReference {
        api_version: "v1".to_owned(),
        kind: "Node".to_owned(),
        name: name.to_owned(),
        uid: node.uid.clone(),
        ..OwnerReference::default()
    }]);
    object
}

/// The labels to set, and with no value those to remove.
fn wrong_labels(
    node: &OwnNode,
    status: &NodeTopologyStatus,
) -> BTreeMap<&'static str, Option<String>> {
    let mut labels = node_labels(&status.topology);
    labels.retain(|key, value| node.facts.labels.get(*key) != value.as_ref());
    labels
}

/// Dates the conditions of `status`, and says whether it differs from the stored one. Conditions
/// of other writers do not count.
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
    fn time_and_other_writers_conditions_cause_no_write() {
        let mut stored = status(&[("Foreign", true), ("B", true), ("A", true)]);
        assert!(differs(&mut stored, None, "then"));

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
