//! Topo's Kubernetes API types, in the group `topo.io`.

mod bounded;
mod condition;
mod definition;
mod event;
mod fault_conditions;
mod job_topology;
mod labels;
mod node_topology;
mod object;
mod pod_topology;
mod saved;

pub use bounded::Bounded;
pub use condition::{Condition, ConditionStatus};
pub use event::Announcement;
pub use fault_conditions::{PAIR_FAULTY, node_conditions, remedy_condition};
pub use job_topology::{
    Eviction, JobPhase, JobPlacement, JobSummary, JobTopology, JobTopologyStatus, Member,
    MemberPhase, Owner, PlacementState, Retention, Workload,
};
pub use labels::{
    ALLOCATE_LABEL, INDEPENDENT_ANNOTATION, JOB_LABEL, JOB_TOPOLOGY_LABEL, LEAF_GROUP_LABEL,
    MODEL_LABEL, PLACEMENT, REMEDIATION, VENDOR_LABEL, leaf_group, node_labels,
};
pub use node_topology::{Mode, NodeTopology, NodeTopologyStatus, STALE, Summary};
pub use pod_topology::{PodSummary, PodTopology, PodTopologyStatus};
pub use saved::SavedError;
