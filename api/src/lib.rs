//! What the operator's HTTP API takes and gives. An unknown value is absent.

mod collectives;
mod detail;
mod fabric;
mod listing;
mod openapi;
mod overview;
mod placement;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topo_topology::Finding;

pub use collectives::{Collectives, Selection};
pub use detail::{
    GpuList, History, JobDetail, JobEvent, JobMember, LiveGpu, LiveNic, NodeDetail, PodShare,
};
pub use fabric::{Cable, CabledNode, FabricView, GroupChoice, LeafGroup};
pub use listing::{Column, Listing, Order, Row};
pub use openapi::document;
pub use overview::{GpuOutline, GpuStatus, NodeOutline, Overview, Rail, Wiring};
pub use placement::{ClusterCapacity, OwnNamespace, Proposals};

/// Carries the bearer token through the API server's proxy, which removes `Authorization`.
pub const TOKEN_HEADER: &str = "x-topo-authorization";

/// A part of the cluster. With nothing set it is all that the viewer may see.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    /// Only the GPUs of this namespace's pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Only those of the job with this JobTopology. It needs a namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// Only those of this pod. It needs a namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// Only those of this node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

/// A part of a list.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    /// How many entries to pass over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<usize>,
    /// How many to give at most.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
    /// Whether those with a fault or a finding come first, as they do by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worst_first: Option<bool>,
}

/// What to look for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Search {
    /// Words in any letter case, which must all match. In a list they match any column. In a search they match a
    /// name, its namespace or a node's instance ID, and `job/`, `node/` or `pod/` in front keeps to that kind.
    #[serde(default)]
    pub q: String,
}

/// Up to 20 matches of each kind, the shortest names first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Matches {
    /// JobTopologies.
    pub jobs: Vec<Name>,
    /// Nodes.
    pub nodes: Vec<String>,
    /// Pods that hold GPUs.
    pub pods: Vec<Name>,
    /// How many more match.
    #[serde(default)]
    pub more: usize,
}

/// An object in a namespace.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Name {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

/// A pod that holds a GPU.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodName {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its JobTopology.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
}

/// A finding, and where it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    /// What is wrong.
    #[serde(flatten)]
    pub finding: Finding,
    /// The node, job or pod.
    #[serde(flatten)]
    pub place: Scope,
    /// The GPU or NIC that it is on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<Device>,
}

/// A GPU or a NIC.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Device {
    /// Such as `GPU 2` or `mlx5_2`.
    pub name: String,
    /// Its address.
    pub address: String,
}

/// Why a request has failed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    /// In a sentence.
    pub message: String,
    /// Present where the status alone would mislead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<FailureCause>,
}

/// What is behind a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FailureCause {
    /// No namespace that the user may read has a GPU pod.
    NoGpuPods,
    /// The cluster no longer accepts the kubeconfig of `kubectl topo ui`.
    KubeconfigRefused,
}
