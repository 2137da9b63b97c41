//! The little that is kept of each watched object, and the fields that it is read from.

mod claim_template;
mod constraints;
mod node;
mod pod;
mod pod_fields;
mod pod_status;
mod remediation;
mod requests;
mod scheduling;
mod view;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use serde::Deserialize;

pub use claim_template::{ClaimTemplate, OpenRequest};
pub use constraints::{Constraints, HOSTNAME, Match, Spread};
pub use node::{NodeDomains, NodeFields, NodeRecord, NodeReport};
pub use pod::{Agent, Pod, PodRecord};
pub use pod_fields::PodFields;
pub use remediation::{Permit, RemediationState, declines_eviction};
pub use requests::{Amounts, Load};
pub use scheduling::{Gate, Needs, Scheduling};
pub use view::{Fingerprint, StoredJob, StoredPod, Trouble};

use self::pod_status::Condition;
use crate::metadata::Metadata;
use crate::workload::{OwnerKind, OwnerRecord};

/// An object's namespace, which is empty for a node's, and its name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// Another object of the same namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self {
            namespace: self.namespace.clone(),
            name: name.into(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// Where a change stands in its kind's history. None in a list, which overrules all before it.
pub type Version = Option<u64>;

/// What a watch has seen.
#[derive(Debug)]
pub enum Change<T> {
    Put(Key, Version, T),
    /// The object is deleted, or of no interest.
    Gone(Key, Version),
    Malformed(Key),
    /// A full list has ended, and had only these.
    Listed(HashSet<Key>),
}

impl<T> Change<T> {
    /// The same change to what `part` takes from the record.
    pub fn filter_map<U>(&self, part: impl FnOnce(&T) -> Option<U>) -> Change<U> {
        match self {
            Self::Put(key, version, record) => match part(record) {
                Some(part) => Change::Put(key.clone(), *version, part),
                None => Change::Gone(key.clone(), *version),
            },
            Self::Gone(key, version) => Change::Gone(key.clone(), *version),
            Self::Malformed(key) => Change::Malformed(key.clone()),
            Self::Listed(keys) => Change::Listed(keys.clone()),
        }
    }
}

/// A change from any of the watches.
#[derive(Debug)]
pub enum Update {
    Pod(Change<PodRecord>),
    NodeReport(Change<Box<NodeReport>>),
    Node(Change<NodeRecord>),
    ClaimTemplate(Change<ClaimTemplate>),
    OwnerRecord(OwnerKind, Change<OwnerRecord>),
    PodView(Change<StoredPod>),
    JobView(Change<StoredJob>),
    /// Only those that decline evictions.
    Namespace(Change<()>),
    RemediationState(Change<RemediationState>),
}

/// The fields of an object that its record is made from. All others are skipped as it is parsed.
pub trait Fields: serde::de::DeserializeOwned + Clone + Send + 'static {
    /// Whether the API server need send no more than the metadata.
    const METADATA_ONLY: bool = false;
}

#[derive(Clone, Deserialize)]
pub struct MetadataFields {
    pub metadata: Metadata,
}

impl Fields for MetadataFields {
    const METADATA_ONLY: bool = true;
}

/// Of a Job or a StatefulSet.
#[derive(Clone, Deserialize)]
pub struct WorkloadFields {
    pub metadata: Metadata,
    #[serde(default)]
    spec: Counts,
    #[serde(default)]
    status: Counts,
}

#[derive(Clone, Default, Deserialize)]
struct Counts {
    replicas: Option<u32>,
    parallelism: Option<u32>,
    completions: Option<u32>,
    succeeded: Option<u32>,
    #[serde(default)]
    suspend: bool,
    #[serde(default)]
    conditions: Vec<Condition>,
}

/// The conditions with which a Job starts no more pods.
const ENDS: [&str; 4] = ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"];

impl Fields for WorkloadFields {}

impl WorkloadFields {
    pub fn record(&self, kind: OwnerKind) -> Option<OwnerRecord> {
        let is_over = |it: &Condition| it.status == "True" && ENDS.contains(&it.kind.as_str());
        let mut record = OwnerRecord::new(kind, &self.metadata, self.size())?;
        record.retries = kind == OwnerKind::Job
            && !self.spec.suspend
            && self.metadata.deletion_timestamp.is_none()
            && !self.status.conditions.iter().any(is_over);
        Some(record)
    }

    /// How many pods it runs at once from now on.
    fn size(&self) -> Option<u32> {
        let done = self.status.succeeded.unwrap_or(0);
        // Without a number of completions, a Job starts no pod once one has succeeded.
        let left = match self.spec.completions {
            Some(all) => all.saturating_sub(done),
            None if done > 0 => 0,
            None => u32::MAX,
        };
        self.spec
            .replicas
            .or(self.spec.parallelism.map(|most| most.min(left)))
    }
}
