//! Lifts Topo's gate from a pod, and steers the pod to its planned node.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use topo_crds::PLACEMENT;
use topo_topology::placement::PodPlan;
use tracing::warn;

use super::claims;
use crate::model::Release;
use crate::records::Key;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub fn pods(client: &Client, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &ApiResource::erase::<Pod>(&()))
}

pub async fn release(client: &Client, key: &Key, release: &Release) -> kube::Result<()> {
    let (api, name, params) = (
        pods(client, &key.namespace),
        &*key.name,
        PatchParams::default(),
    );
    let is_due = |pod: &DynamicObject| {
        let mut gates = pod.data["spec"]["schedulingGates"]
            .as_array()
            .into_iter()
            .flatten();
        pod.uid().as_ref() == Some(&release.uid) && gates.any(|gate| gate["name"] == PLACEMENT)
    };
    let Some(pod) = api.get_opt(name).await?.filter(is_due) else {
        return Ok(());
    };
    let identity = json!({"uid": release.uid});
    if let Some(((claim, request), plan)) = release.claim.as_ref().zip(release.plan.as_ref()) {
        let narrowed = claims::narrow(client, &pod, claim, request, plan).await;
        if plan.required {
            narrowed?
        } else {
            do_without(key, "narrow the claim", narrowed)?
        }
    }
    // In a large cluster the scheduler looks at only some of the nodes, and would miss a preferred one.
    if let Some(node) = release
        .plan
        .as_ref()
        .and_then(|plan| plan.node.as_ref())
        .filter(|_| release.nominates)
    {
        let patch =
            Patch::Merge(json!({"metadata": identity, "status": {"nominatedNodeName": node}}));
        do_without(
            key,
            "nominate the node",
            api.patch_status(name, &params, &patch).await.map(drop),
        )?;
    }
    let send = async |release: &Release| {
        let patch = Patch::Strategic(patch(&pod.data["spec"], release));
        api.patch_metadata(name, &params, &patch).await.map(drop)
    };
    match (send(release).await, &release.plan) {
        (Err(error), Some(plan)) if !plan.required => {
            do_without(key, "add the plan", Err(error))?;
            send(&Release {
                uid: release.uid.clone(),
                ..Release::default()
            })
            .await
        }
        (outcome, _) => outcome,
    }
}

/// A quota or an admission policy may refuse a step, which must not keep the pod at the gate.
fn do_without(key: &Key, step: &str, outcome: kube::Result<()>) -> kube::Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if [400, 403, 404, 422].contains(&status.code) => {
            warn!("cannot {step} of the pod {key}: {}", status.message);
            Ok(())
        }
        outcome => outcome,
    }
}

fn patch(spec: &Value, release: &Release) -> Value {
    let plan = release.plan.as_ref();
    let mut patch = json!({
        "metadata": {"uid": release.uid, "annotations": {PodPlan::ANNOTATION: plan.map(|plan| json!(plan).to_string())}},
        "spec": {"schedulingGates": [{"name": PLACEMENT, "$patch": "delete"}]},
    });
    if let Some(node) = plan.and_then(|plan| plan.node.as_ref()) {
        let affinity = node_affinity(&spec["affinity"]["nodeAffinity"], node, release.pins());
        patch["spec"]["affinity"] = json!({"nodeAffinity": affinity});
    }
    patch
}

/// The part of a pod's node affinity that changes.
fn node_affinity(own: &Value, node: &str, pins: bool) -> Value {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let by_name = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    if !pins {
        // The least weight, so that the pod's own preferences count for more.
        let term = json!({"weight": 1, "preference": {"matchFields": [by_name]}});
        let terms = [list(&own[PREFERRED]), vec![term]].concat();
        return json!({PREFERRED: terms});
    }
    // A node must match any one term, so each gets the requirement.
    let mut terms = list(&own[REQUIRED]["nodeSelectorTerms"]);
    // An empty one matches no node, and must stay so.
    let is_open = terms.is_empty();
    terms.resize(terms.len().max(1), json!({}));
    for term in terms
        .iter_mut()
        .filter(|term| is_open || **term != json!({}))
    {
        term["matchFields"] = [list(&term["matchFields"]), vec![by_name.clone()]]
            .concat()
            .into();
    }
    json!({REQUIRED: {"nodeSelectorTerms": terms}})
}
