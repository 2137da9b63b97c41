//! What is kept of a NodeTopology and of a Node.

use internment::ArcIntern;
use serde::Deserialize;
use topo_crds::{
    ConditionStatus, LEAF_GROUP_LABEL, MODEL_LABEL, Mode, NodeTopologyStatus, STALE, VENDOR_LABEL,
};
use topo_formats::is_vendor_resource;
use topo_topology::fabric::NodeWiring;
use topo_topology::health::DeviceHealth;
use topo_topology::placement::Reservation;
use topo_topology::{Allocation, AllocationApi, PciAddress, Topology};

use super::constraints::Taint;
use super::{Amounts, Fields, Metadata};

#[derive(Clone, Deserialize)]
pub struct ReportFields {
    status: Option<NodeTopologyStatus>,
}

impl Fields for ReportFields {}

/// What a node's agent last said.
#[derive(Debug, PartialEq)]
pub struct NodeReport {
    pub topology: Topology,
    /// As the operator has written it.
    pub wiring: Option<NodeWiring>,
    pub device_health: Vec<DeviceHealth>,
    pub allocations: Vec<Allocation>,
    pub instance_id: Option<String>,
    pub is_allocating: bool,
    /// The resource that pods ask for here. None where they claim their pairs.
    pub resource_name: Option<String>,
    /// The kubelet has the pairs, and the node is not cordoned.
    pub takes_pods: bool,
    pub leftover_pairs: Vec<String>,
    pub reservations: Vec<Reservation>,
    /// As many free pairs' GPUs as new pods can get. None where another allocator decides that.
    pub offered_gpus: Option<Vec<PciAddress>>,
    /// The object has the operator's condition.
    pub is_marked_stale: bool,
    /// It has not, the agent says that it is well, and the latest version could be read.
    pub is_current: bool,
}

impl NodeReport {
    pub fn new(fields: ReportFields) -> Option<Box<Self>> {
        let status = fields.status?;
        let has = |kind: &str, holds| {
            let mut conditions = status.conditions.iter();
            conditions.any(|condition| condition.kind == kind && condition.status == holds)
        };
        let is_marked_stale = has(STALE, ConditionStatus::True);
        let offered_gpus = match status.mode {
            _ if status.cordoned => Some(Vec::new()),
            Some(Mode::Allocating) => {
                let free = status.topology.free_pairs(&status.allocations);
                let offered = free.iter().take(status.summary.free as usize);
                Some(offered.map(|pair| pair.gpu).collect())
            }
            _ => None,
        };
        Some(Box::new(Self {
            offered_gpus,
            leftover_pairs: status.leftover_pairs.clone(),
            takes_pods: status.offers_pairs() && !status.cordoned,
            is_allocating: status.mode == Some(Mode::Allocating),
            is_current: status.is_current(),
            is_marked_stale,
            topology: status.topology.outline(),
            wiring: status.fabric,
            device_health: status.device_health,
            // A copy has no spare capacity in any of its lists.
            allocations: status.allocations.clone(),
            instance_id: status.instance_id,
            resource_name: status
                .resource_name
                .filter(|_| status.allocation_api != Some(AllocationApi::Dra)),
            reservations: status.reservations,
        }))
    }
}

#[derive(Clone, Deserialize)]
pub struct NodeFields {
    metadata: Metadata,
    #[serde(default)]
    spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    taints: Vec<Taint>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    capacity: Amounts,
    allocatable: Amounts,
}

impl Fields for NodeFields {}

impl NodeFields {
    /// A plugin that has gone leaves its resource behind, with a capacity of 0.
    pub fn vendor_resource(&self) -> Option<&str> {
        self.status
            .capacity
            .names()
            .find(|name| is_vendor_resource(name))
    }
}

/// What the scheduler goes by. Most nodes share their labels and amounts with others.
#[derive(Debug, PartialEq, Eq)]
pub struct NodeRecord {
    /// Sorted.
    labels: Box<[ArcIntern<(String, String)>]>,
    pub taints: Vec<Taint>,
    pub allocatable: ArcIntern<Amounts>,
}

impl NodeRecord {
    pub fn new(fields: &NodeFields) -> Self {
        let labels = fields.metadata.labels.clone();
        Self {
            labels: labels.into_iter().map(ArcIntern::new).collect(),
            taints: fields.spec.taints.clone(),
            allocatable: fields.status.allocatable.clone().into(),
        }
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        let at = self
            .labels
            .binary_search_by(|label| label.0.as_str().cmp(key));
        Some(&self.labels[at.ok()?].1)
    }
}

/// Where a node stands in the fabric.
#[derive(Debug, PartialEq, Eq)]
pub struct NodeDomains {
    /// Nodes of one kind can take each other's pods.
    pub kind: String,
    /// The labels that it has, by their position in the settings, with their values.
    pub domains: Vec<(usize, String)>,
}

impl NodeDomains {
    /// None for a node that has none of the labels.
    pub fn new(node: &NodeRecord, domain_labels: &[String]) -> Option<Self> {
        let label = |key: &str| {
            node.label(key)
                .filter(|value| !value.is_empty())
                .map(str::to_owned)
        };
        // Where discovery is silent, the leaf group is a copy of a cloud's label.
        let is_copy = |key: &String| {
            key == LEAF_GROUP_LABEL
                && domain_labels
                    .iter()
                    .any(|other| other != key && node.label(other) == node.label(key))
        };
        let values = domain_labels
            .iter()
            .enumerate()
            .filter(|(_, key)| !is_copy(key));
        let domains = Vec::from_iter(values.filter_map(|(level, key)| Some((level, label(key)?))));
        let kind = [VENDOR_LABEL, MODEL_LABEL].map(|key| label(key).unwrap_or_default());
        (!domains.is_empty()).then(|| Self {
            kind: kind.join("/"),
            domains,
        })
    }
}
