//! Keeps the Node's conditions for lasting faults true, writing only on a change.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use topo_crds::{Condition, node_conditions, remedy_condition};
use topo_topology::health::Remedy;

use super::node::Nodes;
use super::{Reports, SHORTEST_PAUSE, if_found, persist};

pub async fn publish_conditions(
    client: Client,
    name: &str,
    mut nodes: Nodes,
    mut reports: Reports,
) -> Result<()> {
    let api = Api::<Node>::all(client);
    loop {
        tokio::select! {
            changed = nodes.changed() => changed?,
            changed = reports.changed() => changed?,
        }
        let due = || {
            let (node, status) = (nodes.borrow(), reports.borrow());
            // An agent that has failed before its first scan knows of no device.
            let wanted = node_conditions(status.as_ref().filter(|it| it.mode.is_some())?);
            Some(changes(
                &node.as_ref()?.conditions,
                wanted,
                Timestamp::now(),
            ))
            .filter(|all| !all.is_empty())
        };
        if due().is_some() {
            persist("set the Node's conditions", async || {
                write(&api, name, due().unwrap_or_default()).await
            })
            .await;
            tokio::time::sleep(SHORTEST_PAUSE).await;
        }
    }
}

pub async fn remove_conditions(api: &Api<Node>, name: &str) -> kube::Result<()> {
    write(
        api,
        name,
        Remedy::ALL
            .map(|remedy| removal(&remedy_condition(remedy)))
            .into(),
    )
    .await
}

/// The agent's among a Node's conditions.
pub(super) fn own(all: Vec<NodeCondition>) -> Vec<Condition> {
    let kinds = Remedy::ALL.map(remedy_condition);
    let read = |it: NodeCondition| Condition {
        last_transition_time: it.last_transition_time.map(|time| time.0.to_string()),
        ..Condition::new(
            &it.type_,
            it.status == "True",
            &it.reason.unwrap_or_default(),
            it.message.unwrap_or_default(),
        )
    };
    all.into_iter()
        .filter(|it| kinds.contains(&it.type_))
        .map(read)
        .collect()
}

/// A strategic merge goes by each condition's type, and so leaves those of others alone.
async fn write(api: &Api<Node>, name: &str, conditions: Vec<Value>) -> kube::Result<()> {
    let patch = Patch::Strategic(json!({"status": {"conditions": conditions}}));
    if_found(
        api.patch_status(name, &PatchParams::default(), &patch)
            .await,
    )
    .map(drop)
}

fn changes(stored: &[Condition], wanted: Vec<Condition>, now: Timestamp) -> Vec<Value> {
    let now = format!("{now:.0}");
    let unwanted = stored
        .iter()
        .filter(|old| wanted.iter().all(|new| new.kind != old.kind));
    let mut changes = Vec::from_iter(unwanted.map(|old| removal(&old.kind)));
    for mut new in wanted {
        let old = stored
            .iter()
            .find(|old| (&old.kind, old.status) == (&new.kind, new.status));
        new.last_transition_time = old
            .and_then(|old| old.last_transition_time.clone())
            .or(Some(now.clone()));
        if old != Some(&new) {
            let mut change = json!(new);
            change["lastHeartbeatTime"] = json!(now);
            changes.push(change);
        }
    }
    changes
}

fn removal(kind: &str) -> Value {
    json!({"type": kind, "$patch": "delete"})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_differs_is_written_and_a_new_message_keeps_the_time() {
        let wanted = |kind: &str, holds, message| Condition::new(kind, holds, "Reason", message);
        let stored = ["Same", "Worded", "Turned", "Gone"].map(|kind| Condition {
            last_transition_time: Some("then".into()),
            ..wanted(kind, true, "")
        });
        let all = vec![
            wanted("Same", true, ""),
            wanted("Worded", true, "new"),
            wanted("Turned", false, ""),
        ];
        let changes = changes(&stored, all, Timestamp::UNIX_EPOCH);
        let brief = changes.iter().map(|it| {
            (
                it["type"].as_str().unwrap(),
                it["lastTransitionTime"].as_str(),
            )
        });
        assert_eq!(
            Vec::from_iter(brief),
            [
                ("Gone", None),
                ("Worded", Some("then")),
                ("Turned", Some("1970-01-01T00:00:00Z"))
            ]
        );
    }
}
