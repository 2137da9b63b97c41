//! The NodeTopology.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topo_topology::fabric::NodeWiring;
use topo_topology::health::DeviceHealth;
use topo_topology::placement::Reservation;
use topo_topology::{Allocation, AllocationApi, NicRole, PathClass, Topology};

use crate::object::{count, object};
use crate::{Condition, ConditionStatus};

/// The condition that the operator adds while a node's agent is not ready.
pub const STALE: &str = "Stale";

object! {
    /// One node's GPUs, RDMA NICs and CPUs, the pairs that Topo makes of them, and who holds those.
    /// It is named after its Node and owned by it. The node's agent writes all but `fabric`, the reservations and one condition.
    NodeTopology("nodetopologies", ClusterResourceScope) {
        /// What the node's agent has found. A value that the machine does not give is absent.
        status: NodeTopologyStatus
    }
}

/// What a node's agent has found.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeTopologyStatus {
    /// `Allocating` if pods can ask this node for pairs, `Observing` if Topo only looks on. The
    /// condition `PairsOffered` says why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// The resource that pods ask for on this node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource_name: Option<String>,
    /// How the node offers its pairs: `devicePlugin` or `dra`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocation_api: Option<AllocationApi>,
    /// How Topo gives pods their RoCE interfaces here: `move` or `ipvlan`. Absent if it does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network_mode: Option<String>,
    /// The Node's provider ID, or without one its machine's UUID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<String>,
    /// The Node is cordoned, so no pair is free.
    #[serde(default, skip_serializing_if = "topo_topology::is_false")]
    pub cordoned: bool,
    /// The IDs of the pairs on which a deleted pod's container still runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leftover_pairs: Vec<String>,
    /// The hardware and its pairs.
    #[serde(flatten)]
    pub topology: Topology,
    /// The node's place in the fabric, from the operator. Absent while no NIC knows its neighbour.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fabric: Option<NodeWiring>,
    /// The GPUs and paired NICs that have had faults.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub device_health: Vec<DeviceHealth>,
    /// Every container on the node that has a GPU, from Topo or from another plugin.
    #[serde(default)]
    pub allocations: Vec<Allocation>,
    /// The pairs that the operator has planned for pods which do not hold them yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reservations: Vec<Reservation>,
    /// `Ready`: the agent has read the machine. `PairsOffered`: the kubelet has the pairs.
    /// `CpuSetEnforced`: containers are confined to their CPU slices. `Stale`, from the operator
    /// and only while it holds: the agent is not ready, and the rest may be out of date.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    // Last here, as it is when kubectl sorts the fields, so that a file cut short lacks it.
    /// The figures that `kubectl get` shows.
    pub summary: Summary,
}

impl NodeTopologyStatus {
    /// A status with its summary. A machine that is not a node has no mode.
    pub fn new(topology: Topology, mode: Option<Mode>, allocations: Vec<Allocation>) -> Self {
        let machine = &topology.machine;

        let compute_nics = machine
            .nics
            .iter()
            .filter(|nic| nic.role == NicRole::Compute);
        let summary = Summary {
            model: topology.main_gpu().and_then(|gpu| gpu.model.clone()),
            gpus: count(machine.gpus.len()),
            nics: count(compute_nics.count()),
            pairs: count(topology.pairs.len()),
            free: match mode {
                Some(Mode::Observing) => 0,
                _ => count(topology.free_pairs(&allocations).len()),
            },
            worst_path: topology.worst_path(),
            findings: count(machine.findings.len()),
        };
        Self {
            mode,
            summary,
            topology,
            allocations,
            ..Self::default()
        }
    }

    /// Whether the agent is there, and well.
    pub fn is_current(&self) -> bool {
        let has = |kind: &str, status| {
            self.conditions
                .iter()
                .any(|it| it.kind == kind && it.status == status)
        };
        !has(STALE, ConditionStatus::True) && !has("Ready", ConditionStatus::False)
    }

    /// Whether the agent is well and the kubelet has the pairs.
    pub fn offers_pairs(&self) -> bool {
        ["Ready", "PairsOffered"].into_iter().all(|kind| {
            let mut conditions = self.conditions.iter();
            conditions.any(|found| found.kind == kind && found.status == ConditionStatus::True)
        })
    }
}

/// Whether a node hands out pairs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    /// Pods can ask for pairs.
    Allocating,
    /// Topo reports on the node and offers nothing.
    Observing,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A node in a few figures.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The model of most of its GPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// How many physical GPUs it has, offered or not.
    pub gpus: u32,
    /// How many compute NICs it has.
    pub nics: u32,
    /// How many pairs it has.
    pub pairs: u32,
    /// How many pairs a new pod can get. The scheduler counts a pair that is both held and unhealthy
    /// twice, so this can be fewer than are healthy and not held.
    pub free: u32,
    /// The worst known path of any pair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worst_path: Option<PathClass>,
    /// How many findings it has.
    pub findings: u32,
}
