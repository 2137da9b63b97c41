//! A machine with its pairs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::is_false;
use crate::{CpuSet, Layout, Machine, NicAddress, PathClass, PciAddress, Policy};

/// A machine and what Topo makes of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Topology {
    /// The hardware.
    #[serde(flatten)]
    pub machine: Machine,
    /// What pods can ask for: each GPU or partition with its NICs and CPUs, in the GPUs' order.
    #[serde(default)]
    pub pairs: Vec<Pair>,
}

impl Topology {
    /// Pairs a machine that Topo has not seen before.
    pub fn of(machine: Machine, policy: &Policy) -> Self {
        Layout::plan(machine, policy).topology()
    }

    /// The pair with this ID.
    pub fn pair(&self, id: &str) -> Option<&Pair> {
        self.pairs.iter().find(|pair| pair.id == id)
    }

    /// The worst path of any pair.
    pub fn worst_path(&self) -> Option<PathClass> {
        PathClass::worst(self.pairs.iter().map(|pair| pair.path))
    }
}

/// One GPU, or one partition of it, with its NICs and CPUs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pair {
    /// The device ID that the kubelet sees: the GPU's UUID on NVIDIA and its PCI address on AMD,
    /// followed by `-pN` for partition N.
    pub id: String,
    /// Its first NIC's position among the compute NICs. Equal machines have equal rails.
    pub rail: u32,
    /// PCI address of the GPU.
    pub gpu: PciAddress,
    /// Which partition of the GPU. Absent for a whole GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<u32>,
    /// Addresses of its NICs.
    pub nics: Vec<NicAddress>,
    /// Another GPU uses the same NIC.
    #[serde(default, skip_serializing_if = "is_false")]
    pub shared_nic: bool,
    /// What lies between GPU and NIC, best first: `PIX`, `PXB`, `PHB`, `NODE`, `SYS`; or `Unknown`.
    pub path: PathClass,
    /// The NUMA node whose CPUs are nearest to the GPU. Absent when the machine does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numa_node: Option<u32>,
    /// Its CPU slice, such as `1-15,129-143`. Absent when the GPU's CPUs are not known.
    #[serde(default, skip_serializing_if = "CpuSet::is_empty")]
    pub cpus: CpuSet,
    /// Whether new pods may have it.
    pub healthy: bool,
    /// Why it is unhealthy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}
