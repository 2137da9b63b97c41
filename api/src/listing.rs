//! Lists of jobs, nodes and pods.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topo_topology::alignment::Alignment;

/// Some of the rows that match.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    /// How many match.
    pub total: usize,
    /// Those that were asked for: 200 unless a lower limit is given.
    pub rows: Vec<Row>,
}

/// A job, a node or a pod. What does not apply to its kind is absent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    /// Its namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Its name; a job's is that of its JobTopology.
    pub name: String,
    /// A pod's JobTopology.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// A pod's node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The model of a node's GPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// A node's leaf group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaf_group: Option<String>,
    /// As in the JobTopology.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    /// The verdict on its devices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alignment: Option<Alignment>,
    /// The kind of the worst verdict on a job, or of the worst that names a pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<String>,
    /// How many pods a job has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods: Option<u32>,
    /// How many GPUs it has.
    pub gpus: u32,
    /// How many of a node's GPUs a new pod can get.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub free_gpus: Option<u32>,
    /// How many of a node's GPUs are abnormal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abnormal_gpus: Option<u32>,
    /// The share of the last minute in which its held GPUs ran no kernel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_percent: Option<u8>,
    /// The codes of its faults and warnings.
    pub findings: Vec<String>,
}

/// How a list is sorted. By default the worst come first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    /// `name`, `phase`, `alignment`, `verdict`, `model`, `leafGroup`, `job`, `node`, `pods`, `gpus`, `freeGpus`, `abnormalGpus` or `idlePercent`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub sort: Option<Column>,
    /// Whether the greatest comes first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub descending: Option<bool>,
}

/// A field of a [`Row`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs)]
pub enum Column {
    Name,
    Phase,
    Alignment,
    Verdict,
    Model,
    LeafGroup,
    Job,
    Node,
    Pods,
    Gpus,
    FreeGpus,
    AbnormalGpus,
    IdlePercent,
}
