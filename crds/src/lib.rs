//! Topo's Kubernetes API types, in the group `topo.io`.

mod condition;
mod definition;
mod labels;
mod node_topology;
mod saved;

pub use condition::{Condition, ConditionStatus};
pub use labels::{ALLOCATE_LABEL, node_labels};
pub use node_topology::{Mode, NodeTopology, NodeTopologyStatus, Summary};
pub use saved::SavedError;
