//! How a machine is set up: the facts that the checks judge, and that pairing does not need.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::is_false;
use crate::{Machine, PciAddress};

/// A machine's firmware, kernel and device settings.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Platform {
    /// It comes from a topology file, which has few of these facts.
    #[serde(skip_serializing_if = "is_false")]
    pub partial: bool,
    /// The server's product name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub product: Option<String>,
    /// The BIOS version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bios: Option<String>,
    /// The kernel's release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// It runs under a hypervisor.
    #[serde(skip_serializing_if = "is_false")]
    pub virtual_machine: bool,
    /// The processor, and how the kernel runs it.
    pub processor: Processor,
    /// How many memory modules are fitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_modules: Option<u32>,
    /// The memory of each NUMA node that has CPUs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub memory: Vec<NodeMemory>,
    /// Whether the kernel encrypts memory (SME).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_encrypted: Option<bool>,
    /// Whether the kernel moves pages between NUMA nodes by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub numa_balancing: Option<bool>,
    /// The version of each GPU, NIC and GPUDirect module that states one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub drivers: BTreeMap<String, String>,
    /// Whether the GPUs' driver is registered with the RDMA stack as a peer-memory client.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_memory: Option<bool>,
    /// Whether the kernel and the GPUs' driver have what dma-buf needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dma_buf: Option<bool>,
    /// The devices and bridges of which anything is known, in PCI order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<FunctionState>,
}

impl Platform {
    /// Takes over the speeds of links that have gone idle since, so that jobs do not change it.
    pub fn remember(&mut self, earlier: &Self) {
        let speeds = earlier
            .functions
            .iter()
            .map(|function| (function.address, function.speed_under_load));
        let speeds = BTreeMap::from_iter(speeds);
        for function in &mut self.functions {
            let last = speeds.get(&function.address).copied().flatten();
            function.speed_under_load = function.speed_under_load.or(last);
        }
    }
}

impl Machine {
    /// What is known of a device's or bridge's settings.
    pub fn function(&self, address: PciAddress) -> Option<&FunctionState> {
        let functions = &self.platform.as_ref()?.functions;
        let position = functions.binary_search_by_key(&address, |function| function.address);
        position.ok().map(|position| &functions[position])
    }
}

/// A machine's processor.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Processor {
    /// `AuthenticAMD`, `GenuineIntel`, `Arm` and so on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vendor: Option<String>,
    /// Its name, such as `AMD EPYC 9554 64-Core Processor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The x86 family number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub family: Option<u32>,
    /// The x86 model number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<u32>,
    /// Whether the firmware offers x2APIC.
    #[serde(rename = "x2apic", skip_serializing_if = "Option::is_none")]
    pub x2apic: Option<bool>,
    /// The frequency governor; if the cores differ, one that is not `performance`. `none` where
    /// the kernel does not scale frequencies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub governor: Option<String>,
    /// How long a core takes to wake from the deepest idle state that is enabled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wake_microseconds: Option<u32>,
}

impl Processor {
    pub(crate) const AMD: &str = "AuthenticAMD";
    pub(crate) const INTEL: &str = "GenuineIntel";
    pub(crate) const ARM: &str = "Arm";
}

/// A NUMA node's memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeMemory {
    /// The NUMA node.
    pub numa_node: u32,
    /// What the kernel can use of it, in whole GiB.
    pub gibibytes: u64,
}

/// The settings and errors of one device or bridge.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FunctionState {
    /// PCI address.
    pub address: PciAddress,
    /// A port's ACS control register; 0 if it has no ACS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acs_control: Option<u16>,
    /// Whether a NIC's PCIe bit for relaxed ordering is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relaxed_ordering: Option<bool>,
    /// Whether the IOMMU translates a GPU's or NIC's addresses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub translated: Option<bool>,
    /// Its PCIe errors since boot, where the kernel counts them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errors: Option<PcieErrors>,
    /// The GT/s of a GPU's link when it was last seen at full speed or under load.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speed_under_load: Option<f64>,
    /// How many of an AMD GPU's xGMI links are up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub links_up: Option<u32>,
    /// A NIC's firmware version, or a GPU's VBIOS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firmware: Option<String>,
    /// Whether a RoCE NIC has an address that can be routed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub roce_address: Option<bool>,
    /// A NIC's own NUMA node, unless another socket serves most of its interrupts without need;
    /// then the node that serves most.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interrupt_node: Option<u32>,
}

/// Counts of PCIe errors, each rounded down to a power of ten so that it seldom changes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PcieErrors {
    /// Those that a replay mended. Absent for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correctable: Option<u64>,
    /// Those that lost a transaction. Absent for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nonfatal: Option<u64>,
    /// Those that took a reset of the link. Absent for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fatal: Option<u64>,
}
