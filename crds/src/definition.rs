//! The CustomResourceDefinition, made from the Rust types.

use kube::Resource;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::NodeTopology;

impl NodeTopology {
    /// The definition that the chart installs.
    pub fn definition() -> Value {
        let (group, plural) = (Self::group(&()), Self::plural(&()));
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": format!("{plural}.{group}"),
                "annotations": {"helm.sh/resource-policy": "keep"},
            },
            "spec": {
                "group": group,
                "scope": "Cluster",
                "names": {
                    "kind": Self::kind(&()),
                    "plural": plural,
                    "singular": "nodetopology",
                    "shortNames": ["ntopo"],
                    "categories": ["topo"],
                },
                "versions": [{
                    "name": Self::version(&()),
                    "served": true,
                    "storage": true,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": [
                        column("Mode", "string", ".status.mode"),
                        column("Model", "string", ".status.summary.model"),
                        column("GPUs", "integer", ".status.summary.gpus"),
                        column("NICs", "integer", ".status.summary.nics"),
                        column("Pairs", "integer", ".status.summary.pairs"),
                        column("Free", "integer", ".status.summary.free"),
                        column("Worst-Path", "string", ".status.summary.worstPath"),
                        column("Findings", "integer", ".status.summary.findings"),
                        column("Age", "date", ".metadata.creationTimestamp"),
                    ],
                    "schema": {"openAPIV3Schema": structural_schema::<Self>()},
                }],
            },
        })
    }
}

fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path})
}

fn structural_schema<T: JsonSchema>() -> Schema {
    let mut settings = SchemaSettings::draft07();
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let generator = settings
        .with_transform(RecursiveTransform(for_kubernetes))
        .into_generator();
    generator.into_root_schema_for::<T>()
}

/// Kubernetes takes one plain type per field.
fn for_kubernetes(schema: &mut Schema) {
    // Absent values are left out, never null.
    if let Some(Value::Array(mut choices)) = schema.remove("anyOf")
        && let Some(Value::Object(present)) = choices.first_mut().map(Value::take)
    {
        for (key, value) in present {
            schema.ensure_object().entry(key).or_insert(value);
        }
    }
    if let Some(Value::Array(types)) = schema.get("type").cloned() {
        schema.insert("type".into(), types.into_iter().next().into());
    }
    // The description lists an enumeration's values. Leaving them open lets a newer agent write
    // a new one while an update is under way.
    if schema.remove("oneOf").is_some() {
        schema.insert("type".into(), "string".into());
    }
    if schema.get("type").is_some_and(|kind| kind == "integer") {
        schema.insert("format".into(), "int64".into());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    // Defaults would make the server write fields that the agent left out.
    for key in ["default", "title"] {
        schema.remove(key);
    }
}
