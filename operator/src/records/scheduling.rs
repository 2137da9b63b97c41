//! What is kept of a pod in order to place it.

use internment::ArcIntern;
use topo_topology::placement::PodPlan;

use super::{Amounts, Constraints};
use crate::settings::PlacementMode;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Scheduling {
    pub gate: Gate,
    /// From its annotation.
    pub mode: Option<PlacementMode>,
    /// As Topo released it.
    pub plan: Option<Box<PodPlan>>,
    /// None once it has a node.
    pub needs: Option<ArcIntern<Needs>>,
    /// How many pods it says that its job has.
    pub declared_size: Option<u32>,
    pub priority: i32,
    /// The scheduler has found no node for it.
    pub is_unschedulable: bool,
    /// Kubernetes has made its claims from their templates.
    pub has_claims: bool,
}

/// Whether a pod has Topo's scheduling gate.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Gate {
    #[default]
    None,
    /// It has others too, which go first.
    WithOthers,
    Last,
}

/// What a pod needs of a node. Replicas share one.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Needs {
    pub requests: Amounts,
    pub constraints: Constraints,
    /// The name of each of its claims that has a template, and that template's.
    pub templates: Vec<(String, String)>,
    pub has_default_scheduler: bool,
}
