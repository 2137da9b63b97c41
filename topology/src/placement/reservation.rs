//! What a node and a pod are told of a plan.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Pairs that the operator has promised to a pod which does not hold them yet.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name. Absent until its workload has created it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// The pod's UID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<String>,
    /// The name of its JobTopology, if it has peers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// Its replica of a LeaderWorkerSet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<u32>,
    /// Where it stands in its job's plan, in which neighbours follow each other.
    pub position: u32,
    /// The pairs' IDs.
    pub pairs: Vec<String>,
    /// Until when other pods are kept off them, in seconds since 1970.
    pub expires: i64,
}

/// The annotation with which the operator releases a pod, as JSON. The pod's owner can change it,
/// so it decides nothing about other pods' pairs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodPlan {
    /// Absent if the pod is released without a plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Empty where rails do not matter.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rails: Vec<u32>,
    /// The pod must not run on other rails.
    #[serde(skip_serializing_if = "crate::is_false")]
    pub required: bool,
    /// Why there is no plan, in a sentence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

impl PodPlan {
    /// The annotation's key.
    pub const ANNOTATION: &str = "topo.io/plan";
    /// No plan is longer, in bytes.
    pub const MAX_LENGTH: usize = 1024;

    /// Whether a pod on these rails is as planned.
    pub fn allows(&self, rails: impl IntoIterator<Item = u32>) -> bool {
        self.rails.is_empty() || rails.into_iter().all(|rail| self.rails.contains(&rail))
    }
}
