//! Who holds which GPU on a node, as the device plugin tells the agent.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use topo_topology::{Allocation, AllocationApi, DRA_DRIVER};

use crate::files::is_default;
use crate::{RuntimeReport, StateFile};

/// Who holds what, by all that the kubelet and the runtime say.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AllocationTable {
    /// Whether the kubelet has said who holds what. Until then the lists below mean nothing.
    pub answered: bool,
    /// Why the kubelet has not answered for a while.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Every container with a GPU, of the pods that the kubelet lists.
    pub allocations: Vec<Allocation>,
    /// The IDs of the pairs in prepared claims, whether or not a container has them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub claimed: BTreeSet<String>,
    /// By pair ID, the containers that still run although the kubelet has forgotten their pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub leftovers: BTreeMap<String, Leftover>,
    /// The other plugins' resources and DRA drivers that offer this node's GPUs now.
    pub other_allocators: BTreeSet<String>,
}

/// A running container of a pod that was deleted by force.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Leftover {
    /// The pod, as `NAMESPACE/NAME`.
    pub pod: String,
    /// When it was first found, in seconds since 1970.
    pub since: u64,
    /// It has run for so long that no new pod should wait for it.
    pub is_overdue: bool,
}

impl AllocationTable {
    /// The IDs of the pairs that are in use in any way.
    pub fn held_pairs(&self) -> Vec<String> {
        let pairs = self.allocations.iter().flat_map(|held| &held.pairs);
        pairs
            .chain(&self.claimed)
            .chain(self.leftovers.keys())
            .cloned()
            .collect()
    }

    /// The IDs of the pairs that pods hold through `api`.
    pub fn held_through(&self, api: AllocationApi) -> BTreeSet<String> {
        let is_dra = api == AllocationApi::Dra;
        let allocations = self.allocations.iter();
        let own = allocations.filter(|held| (held.resource == DRA_DRIVER) == is_dra);
        let claimed = self.claimed.iter().filter(|_| is_dra);
        own.flat_map(|held| &held.pairs)
            .chain(claimed)
            .cloned()
            .collect()
    }
}

/// The table, and how the plugin stands with the kubelet and the runtime.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AllocationReport {
    /// Whether the kubelet is listening to the plugin.
    pub registered: bool,
    /// Whether the kubelet has taken the plugin as a DRA driver.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dra_registered: bool,
    /// Who holds what.
    #[serde(flatten)]
    pub table: AllocationTable,
    /// None until the plugin has tried to reach the runtime.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<RuntimeReport>,
    /// Why the plugin has lately not known which pod it was choosing pairs for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan_failure: Option<String>,
}

impl AllocationReport {
    /// Whether the kubelet knows the plugin through `api`.
    pub fn is_registered(&self, api: AllocationApi) -> bool {
        match api {
            AllocationApi::DevicePlugin => self.registered,
            AllocationApi::Dra => self.dra_registered,
        }
    }
}

impl StateFile for AllocationReport {
    const NAME: &str = "allocations.json";
    const VERSION: u32 = 1;
}
