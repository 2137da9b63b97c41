//! The files that the agent writes into a node's state folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use topo_topology::fabric::{Neighbors, NodeWiring};
use topo_topology::health::{Ledger, MaintenanceHolds, Releases, Withholding};
use topo_topology::read::{NvmlGpu, VirtualFunction};
use topo_topology::{AllocationApi, Layout, Topology};

use crate::{AllocationTable, Enforcement, StateFile};

/// A container's file for the profiler, which the plugin makes and the agent reads.
pub fn counter_file(folder: &Path, pod_uid: &str, container: &str) -> PathBuf {
    folder.join(format!("{pod_uid}_{container}"))
}

/// From the agent to the device plugin: all that it needs to serve the kubelet.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    /// What pods ask for.
    pub resource_name: String,
    /// Whether new pods may have pairs.
    pub allocating: bool,
    /// Through which API.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api: AllocationApi,
    /// Topo is being uninstalled, and should leave nothing of the host's in a pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removed: bool,
    /// Whether containers get NIC devices and variables.
    pub inject_nics: bool,
    /// Where the container runtime finds the root that the paths in this file start from.
    pub host_root: String,
    /// The NCCL topology file that gave the PCIe tree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topology_file: Option<String>,
    /// By pair ID, the CDI device that brings NVIDIA's libraries.
    #[serde(default)]
    pub cdi_devices: BTreeMap<String, String>,
    /// By their path in a container, the host's files and folders that come with every pair.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mounts: BTreeMap<String, String>,
    /// What is done to containers through the runtime. None: nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enforcement: Option<Enforcement>,
    /// Those of the machine's NICs, which other plugins may hand out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub virtual_functions: Vec<VirtualFunction>,
    /// The machine and its pairs.
    pub topology: Topology,
}

impl Inventory {
    /// Whether new pods may have pairs through `api`.
    pub fn offers(&self, api: AllocationApi) -> bool {
        self.allocating && self.api == api
    }

    /// The topology in which a pair is healthy only if `api` may hand it out, or has.
    pub fn available(&self, api: AllocationApi, table: &AllocationTable) -> Topology {
        let other = match api {
            AllocationApi::DevicePlugin => AllocationApi::Dra,
            AllocationApi::Dra => AllocationApi::DevicePlugin,
        };
        let overdue = table
            .leftovers
            .iter()
            .filter(|(_, leftover)| leftover.is_overdue);
        let overdue = overdue.map(|(id, _)| id.clone()).collect();
        let mut topology = self.topology.clone();
        topology.withhold_taken(&table.allocations);
        topology.withhold_held(
            &table.held_through(other),
            &format!("a pod holds it through {other}"),
        );
        topology.withhold_held(&overdue, "a container of a deleted pod still runs on it");
        topology
    }

    /// How many pairs the scheduler would give a new pod that then starts at once.
    pub fn schedulable(&self, table: &AllocationTable) -> usize {
        let (topology, held) = (self.available(self.api, table), table.held_pairs());
        let healthy = topology.pairs.iter().filter(|pair| pair.healthy);
        let free = healthy
            .clone()
            .filter(|pair| !held.contains(&pair.id))
            .count();
        match self.api {
            AllocationApi::Dra => free,
            // The scheduler takes all that pods have asked for from the number of healthy pairs.
            api => free.min(
                healthy
                    .count()
                    .saturating_sub(table.held_through(api).len()),
            ),
        }
    }
}

impl StateFile for Inventory {
    const NAME: &str = "inventory.json";
    const VERSION: u32 = 1;
}

/// The agent's own file: what the hardware cannot tell it, and the API server cannot while down.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentState {
    /// The known layout.
    pub layout: Option<Layout>,
    /// The Node as last seen.
    pub node: Option<NodeFacts>,
    /// Every resource under which another plugin has ever offered GPUs here.
    pub other_allocators: BTreeSet<String>,
    /// Whether the node was handing out pairs.
    pub allocating: bool,
    /// The devices' faults, and their history.
    #[serde(default, skip_serializing_if = "Ledger::is_empty")]
    pub health: Ledger,
    /// The switch ports that the NICs were last known to reach.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub neighbors: Neighbors,
    /// What the operator last said of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wiring: Option<NodeWiring>,
    /// What NVIDIA's software has said. It holds for one boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nvidia: Option<NvidiaFacts>,
}

impl AgentState {
    /// What still holds after the machine has booted again.
    #[must_use]
    pub fn after_boot(self) -> Self {
        Self {
            health: self.health.after_boot(),
            nvidia: None,
            ..self
        }
    }
}

impl StateFile for AgentState {
    const NAME: &str = "layout.json";
    const VERSION: u32 = 1;
}

/// What takes NVIDIA's software seconds to say. With it, an agent that restarts withdraws no pair.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NvidiaFacts {
    /// The banner of the driver for which the rest is true.
    pub driver: String,
    /// The GPUs that NVML has described.
    pub gpus: Vec<NvmlGpu>,
    /// By UUID, the GPUs whose CDI device has been looked for, each with the one that was found.
    pub cdi_devices: BTreeMap<String, Option<String>>,
}

/// The parts of a Node that decide its settings, its mode and which pairs are withheld, and its ID.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeFacts {
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its extended resources, and whether the capacity of each is above zero.
    pub resources: BTreeMap<String, bool>,
    /// The keys of its taints.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub taints: BTreeSet<String>,
    /// Its annotation `topo.io/withhold`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub withhold: String,
    /// Its annotation `topo.io/withhold-reason`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub withhold_reason: String,
    /// Its annotation `topo.io/release`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub release: String,
    /// What its cloud or its firmware calls the machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<String>,
}

impl NodeFacts {
    /// What admins and vendors' operators say in them.
    pub fn holds(&self) -> MaintenanceHolds {
        let withheld = Withholding::new(&self.withhold, &self.withhold_reason);
        MaintenanceHolds::new(
            &self.labels,
            &self.taints,
            withheld,
            Releases::new(&self.release),
        )
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
