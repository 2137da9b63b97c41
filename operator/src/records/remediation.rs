//! What remediation must remember over a change of leader, and who declines it.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use topo_crds::REMEDIATION;

use super::{Fields, Metadata};

#[derive(Clone, Deserialize)]
pub struct StateFields {
    metadata: Identity,
    #[serde(default)]
    data: BTreeMap<String, String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    uid: String,
    resource_version: String,
}

impl Fields for StateFields {}

/// The content of a ConfigMap. People change its key `breaker`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RemediationState {
    pub uid: String,
    pub version: u64,
    pub is_open: bool,
    /// Why the operator opened the breaker. It stays until the operator has seen it closed.
    pub cause: Option<String>,
    /// A person knows of the faults that began until then.
    pub closed_at: Option<Timestamp>,
    pub permits: Vec<Permit>,
}

/// One eviction's share of the limits.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Permit {
    pub time: Timestamp,
    pub node: String,
    pub pod_uid: String,
}

impl RemediationState {
    pub fn new(StateFields { metadata, mut data }: StateFields) -> Option<Self> {
        Some(Self {
            uid: metadata.uid,
            version: metadata.resource_version.parse().ok()?,
            // A slip of the pen must not start evictions.
            is_open: data
                .get("breaker")
                .is_some_and(|it| !it.trim().eq_ignore_ascii_case("closed")),
            cause: data.remove("cause"),
            closed_at: data.get("closedAt").and_then(|time| time.parse().ok()),
            permits: data
                .get("evictions")
                .and_then(|all| serde_json::from_str(all).ok())
                .unwrap_or_default(),
        })
    }

    /// It names the version that it was made from, so that no two leaders spend the same limit.
    pub fn patch(&self) -> Value {
        json!({
            "metadata": {"resourceVersion": self.version.to_string()},
            "data": {
                "breaker": if self.is_open { "open" } else { "closed" },
                "cause": self.cause,
                "closedAt": self.closed_at,
                "evictions": json!(self.permits).to_string(),
            },
        })
    }
}

/// Of a pod or a namespace. Any word but `evict` declines, since that loses nothing.
pub fn declines_eviction(metadata: &Metadata) -> bool {
    let mut words = [&metadata.labels, &metadata.annotations]
        .into_iter()
        .filter_map(|all| all.get(REMEDIATION));
    words.any(|word| !word.trim().eq_ignore_ascii_case("evict"))
}
