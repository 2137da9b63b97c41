//! Gives a gated pod a claim for its planned rails.
//!
//! A claim cannot be changed, and neither can the templates that a pod names. But which claim stands for
//! a template is in the pod's status, so a narrower one can take its place. A pod that is released
//! without that has the claim that it asked for.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ObjectMeta, Patch, PatchParams,
    PostParams,
};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use topo_formats::DRA_DRIVER;
use topo_topology::placement::PodPlan;

use crate::records::OpenRequest;

pub fn dra_kind(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", "v1", kind))
}

/// `name` is the claim's in the pod.
pub async fn narrow(
    client: &Client,
    pod: &DynamicObject,
    name: &str,
    request: &OpenRequest,
    plan: &PodPlan,
) -> kube::Result<()> {
    let mut statuses = pod.data["status"]["resourceClaimStatuses"]
        .as_array()
        .into_iter()
        .flatten();
    let Some(old_name) = statuses
        .find(|it| it["name"] == name)
        .and_then(|it| it["resourceClaimName"].as_str())
    else {
        return Ok(());
    };
    let namespace = pod.namespace().unwrap_or_default();
    let claims = Api::<DynamicObject>::namespaced_with(
        client.clone(),
        &namespace,
        &dra_kind("ResourceClaim"),
    );
    let old = claims.get(old_name).await?;
    if old
        .owner_references()
        .iter()
        .all(|owner| Some(&owner.uid) != pod.metadata.uid.as_ref())
    {
        return Ok(());
    }
    let mut spec = old.data["spec"].clone();
    let requests = spec["devices"]["requests"]
        .as_array_mut()
        .into_iter()
        .flatten();
    requests
        .filter(|it| it["name"] == request.name)
        .for_each(|it| *it = narrowed(request, plan));
    // By its owner and its annotation, Kubernetes takes it for the one that it has made.
    let ObjectMeta {
        generate_name,
        labels,
        annotations,
        owner_references,
        ..
    } = old.metadata;
    let new = DynamicObject {
        types: old.types,
        metadata: ObjectMeta {
            generate_name,
            labels,
            annotations,
            owner_references,
            ..ObjectMeta::default()
        },
        data: json!({"spec": spec}),
    };
    let new = claims.create(&PostParams::default(), &new).await?;
    let status =
        json!({"resourceClaimStatuses": [{"name": name, "resourceClaimName": new.name_any()}]});
    let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid()}, "status": status}));
    let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
    pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch)
        .await?;
    claims
        .delete(old_name, &DeleteParams::default())
        .await
        .map(drop)
}

fn narrowed(request: &OpenRequest, plan: &PodPlan) -> Value {
    let any = json!({"deviceClassName": request.class, "allocationMode": "ExactCount", "count": request.count});
    let mut planned = any.clone();
    let expression = format!(
        r#"device.attributes["{DRA_DRIVER}"].rail in {:?}"#,
        plan.rails
    );
    planned["selectors"] = json!([{"cel": {"expression": expression}}]);
    if plan.required {
        return json!({"name": request.name, "exactly": planned});
    }
    let alternatives = [("planned", planned), ("any", any)].map(|(name, mut alternative)| {
        alternative["name"] = name.into();
        alternative
    });
    json!({"name": request.name, "firstAvailable": alternatives})
}
