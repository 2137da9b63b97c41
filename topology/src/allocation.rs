//! Who holds which GPU.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CpuSet, Finding, NicAddress, Pair, PciAddress};

/// One container's GPUs, from Topo or from another plugin.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub struct Allocation {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub pod: String,
    /// The pod's UID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<String>,
    /// The container's name.
    pub container: String,
    /// The resource that the container asked for.
    pub resource: String,
    /// IDs of its pairs. Empty when another plugin gave it the GPUs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pairs: Vec<String>,
    /// PCI addresses of its GPUs. Empty when another plugin's device IDs do not name them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<PciAddress>,
    /// Addresses of its pairs' NICs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nics: Vec<NicAddress>,
    /// Every NIC whose RDMA device a plugin has given it, Topo or another. Absent when the node
    /// cannot tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub given_nics: Option<Vec<GivenNic>>,
    /// Its `NCCL_IB_HCA` and `UCX_NET_DEVICES` as the runtime has them, unless Topo gave it its NICs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
    /// The CPUs that it can run on now. Absent when neither the runtime nor the kubelet says.
    #[serde(default, skip_serializing_if = "CpuSet::is_empty")]
    pub cpus: CpuSet,
    /// Who chose those CPUs: `topo`, `kubelet` (its static policy), `other` (another NRI plugin)
    /// or `none` (it is not pinned).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned_by: Option<PinnedBy>,
    /// What keeps the container from the full use of its pairs, worst first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
}

impl Allocation {
    /// Whether the container has this pair, or its GPU from another plugin.
    pub fn holds(&self, pair: &Pair) -> bool {
        self.pairs.contains(&pair.id) || self.pairs.is_empty() && self.gpus.contains(&pair.gpu)
    }
}

/// The Kubernetes API through which a node offers its pairs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum AllocationApi {
    /// As an extended resource. Topo picks the pairs.
    #[default]
    DevicePlugin,
    /// Dynamic Resource Allocation. The scheduler picks the pairs.
    Dra,
}

impl fmt::Display for AllocationApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DevicePlugin => "the device plugin API",
            Self::Dra => "DRA",
        })
    }
}

/// A NIC that a container can open.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GivenNic {
    /// Its address among the node's NICs.
    pub address: NicAddress,
    /// The resource that it came with. Absent when only the runtime shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    /// PCI address of the SR-IOV virtual function, if the container has one and not the NIC itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub virtual_function: Option<PciAddress>,
}

/// Who chose a container's CPUs.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum PinnedBy {
    /// Topo.
    Topo,
    /// The kubelet's static policy.
    Kubelet,
    /// Another NRI plugin.
    Other,
    /// Nobody: it shares the node's CPUs.
    None,
}
