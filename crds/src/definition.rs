//! The CustomResourceDefinitions, made from the Rust types.

use kube::Resource;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::{JobTopology, NodeTopology, PodTopology, STALE};

impl NodeTopology {
    /// The definition that the chart installs.
    pub fn definition() -> Value {
        let stale = format!(r#".status.conditions[?(@.type=="{STALE}")].status"#);
        let columns = vec![
            column("Mode", "string", ".status.mode"),
            column("Model", "string", ".status.summary.model"),
            column("GPUs", "integer", ".status.summary.gpus"),
            column("NICs", "integer", ".status.summary.nics"),
            column("Pairs", "integer", ".status.summary.pairs"),
            column("Free", "integer", ".status.summary.free"),
            column("Worst-Path", "string", ".status.summary.worstPath"),
            column("Findings", "integer", ".status.summary.findings"),
            column("Age", "date", ".metadata.creationTimestamp"),
            column("Stale", "string", &stale),
        ];
        let mut definition = definition::<Self>("Cluster", "ntopo", columns);
        definition["spec"]["versions"][0]["subresources"] = json!({"status": {}});
        definition
    }
}

// The views have no status subresource: they have one writer, and creating one is then one write.

impl PodTopology {
    /// The definition that the chart installs.
    pub fn definition() -> Value {
        let columns = vec![
            column("Alignment", "string", ".status.alignment"),
            column("Node", "string", ".status.node"),
            column("GPUs", "integer", ".status.summary.gpus"),
            column("NICs", "integer", ".status.summary.nics"),
            column("Rails", "string", ".status.summary.rails"),
            column("NUMA", "string", ".status.summary.numaNodes"),
            column("Worst-Path", "string", ".status.summary.worstPath"),
            wide(column("CPUs", "string", ".status.summary.cpus")),
            wide(column("Job", "string", ".status.job")),
            column("Age", "date", ".metadata.creationTimestamp"),
            column("Reason", "string", ".status.summary.reason"),
        ];
        definition::<Self>("Namespaced", "ptopo", columns)
    }
}

impl JobTopology {
    /// The definition that the chart installs.
    pub fn definition() -> Value {
        let columns = vec![
            column("Alignment", "string", ".status.alignment"),
            column("Kind", "string", ".status.workload.kind"),
            column("Phase", "string", ".status.phase"),
            column("Members", "integer", ".status.summary.members"),
            column("Pending", "integer", ".status.summary.pending"),
            column("Nodes", "integer", ".status.summary.nodes"),
            column("GPUs", "integer", ".status.summary.gpus"),
            column("Rails", "string", ".status.summary.rails"),
            wide(column("Worst-Path", "string", ".status.summary.worstPath")),
            column("Age", "date", ".metadata.creationTimestamp"),
            column("Reason", "string", ".status.summary.reason"),
            column("Verdict", "string", ".status.summary.verdict"),
        ];
        definition::<Self>("Namespaced", "jtopo", columns)
    }
}

fn definition<T>(scope: &str, short_name: &str, columns: Vec<Value>) -> Value
where
    T: Resource<DynamicType = ()> + JsonSchema,
{
    let (group, plural, kind) = (T::group(&()), T::plural(&()), T::kind(&()));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.{group}"),
            "annotations": {"helm.sh/resource-policy": "keep"},
        },
        "spec": {
            "group": group,
            "scope": scope,
            "names": {
                "kind": kind,
                "plural": plural,
                "singular": kind.to_lowercase(),
                "shortNames": [short_name],
                "categories": ["topo"],
            },
            "versions": [{
                "name": T::version(&()),
                "served": true,
                "storage": true,
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": structural_schema::<T>()},
            }],
        },
    })
}

fn wide(mut column: Value) -> Value {
    column["priority"] = 1.into();
    column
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
