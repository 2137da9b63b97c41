//! RDMA NICs and their ports.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fabric::Neighbor;
use crate::pci::{Location, PciAddress};
use crate::text::{ParseError, is_false, serialize_as_text};

/// A NIC that has, or could have, an RDMA device.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Nic {
    /// PCI address; `virtual/INTERFACE` for soft RDMA on an interface that has none of its own; or
    /// `rdma/NAME` where the source gives only the RDMA device's name.
    pub address: NicAddress,
    /// Whether it has an RDMA device. Assumed where the source says nothing about drivers.
    #[serde(default)]
    pub rdma: bool,
    /// RDMA device name, such as `mlx5_0`. It can change at boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rdma_device: Option<String>,
    /// Network interface name; for bonded functions, the bond's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub netdev: Option<String>,
    /// The kernel driver bound to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    /// Where it sits.
    #[serde(flatten)]
    pub location: Location,
    /// The second PCI function through which it reaches GPU memory, as a ConnectX-8 does on Grace
    /// Blackwell. Its paths to GPUs are that function's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data_direct: Option<DataDirect>,
    /// A BlueField's part number, which tells a DPU from a SuperNIC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_number: Option<String>,
    /// The kind of fabric: `infiniband`, `ethernet` (RoCE) or `efa`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link_layer: Option<LinkLayer>,
    /// The rate of its fastest port in Gb/s, when last seen up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate_gbps: Option<f64>,
    /// The highest rate that Topo has seen it run at, in Gb/s. Absent when that is its rate now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub best_rate_gbps: Option<f64>,
    /// Its RDMA ports. Empty when the source does not list them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
    /// The device files that give access to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub device_nodes: Vec<String>,
    /// Other PCI functions that a bond joins into this RDMA device.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bonded_with: Vec<PciAddress>,
    /// The functions on the card's other PCIe links that are the same port, as with Socket Direct.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub same_port_as: Vec<PciAddress>,
    /// How many SR-IOV virtual functions it has. They are not NICs of their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub virtual_functions: Option<u32>,
    /// It carries the node's IPv4 default route.
    #[serde(default, skip_serializing_if = "is_false")]
    pub default_route: bool,
    /// Its slot manages the NVSwitches.
    #[serde(default, skip_serializing_if = "is_false")]
    pub manages_nvlink: bool,
    /// A port has been up at some time since Topo first saw the NIC.
    #[serde(default, skip_serializing_if = "is_false")]
    pub seen_up: bool,
    /// It was here and has left the bus.
    #[serde(default, skip_serializing_if = "is_false")]
    pub missing: bool,
    /// It has been moved into a pod's network namespace.
    #[serde(default, skip_serializing_if = "is_false")]
    pub in_pod: bool,
    /// What it is for: `compute`, `frontend`, `storage`, `management`, `excluded` or `noRdma`.
    /// Only compute NICs are paired.
    #[serde(default)]
    pub role: NicRole,
    /// Why it is in no pair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Position among the node's compute NICs in PCI order. A GPU's own NIC counts even while it
    /// has no RDMA device. NICs whose cables are swapped have the rails that they reach.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rail: Option<u32>,
    /// Its position, if a swapped cable has put it on another rail.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_rail: Option<u32>,
    /// The switch port that each of a compute NIC's cables ends on. Absent while that is not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub neighbors: Vec<Neighbor>,
}

impl Nic {
    /// A NIC of which only the place is known.
    pub fn new(address: NicAddress, location: Location) -> Self {
        Self {
            address,
            rdma: false,
            rdma_device: None,
            netdev: None,
            driver: None,
            location,
            data_direct: None,
            part_number: None,
            link_layer: None,
            rate_gbps: None,
            best_rate_gbps: None,
            ports: Vec::new(),
            device_nodes: Vec::new(),
            bonded_with: Vec::new(),
            same_port_as: Vec::new(),
            virtual_functions: None,
            default_route: false,
            manages_nvlink: false,
            seen_up: false,
            missing: false,
            in_pod: false,
            role: NicRole::default(),
            reason: None,
            rail: None,
            expected_rail: None,
            neighbors: Vec::new(),
        }
    }

    /// Its RDMA name, or else its address.
    pub fn name(&self) -> String {
        let name = self.rdma_device.clone();
        name.unwrap_or_else(|| self.address.to_string())
    }

    /// The PCI function that reads and writes GPU memory.
    pub fn dma_function(&self) -> Option<PciAddress> {
        let data_direct = self.data_direct.as_ref().map(|function| function.address);
        data_direct.or(self.address.pci())
    }

    /// Where that function sits, which decides how near the NIC is to a GPU.
    pub fn dma_location(&self) -> &Location {
        let data_direct = self.data_direct.as_ref();
        data_direct.map_or(&self.location, |function| &function.location)
    }

    /// Its own PCI function, and its Data Direct function.
    pub fn functions(&self) -> impl Iterator<Item = (PciAddress, &Location)> + Clone {
        let own = self.address.pci().map(|address| (address, &self.location));
        let data_direct = self.data_direct.iter();
        (own.into_iter()).chain(data_direct.map(|function| (function.address, &function.location)))
    }

    /// The Gb/s of `nics` together. A port that several of them show counts once.
    pub fn total_rate_gbps(nics: &[&Self]) -> f64 {
        let share = |nic: &&Self| {
            let twins = nics.iter().filter(|other| nic.is_same_port_as(other));
            Some(nic.rate_gbps? / (1 + twins.count()) as f64)
        };
        nics.iter().filter_map(share).sum()
    }

    pub(crate) fn is_same_port_as(&self, other: &Self) -> bool {
        let address = other.address.pci();
        address.is_some_and(|address| self.same_port_as.contains(&address))
    }

    /// Whether it has never been up, as far as Topo knows.
    pub(crate) fn is_dark(&self) -> bool {
        self.is_down() && !self.seen_up
    }

    /// Whether it is known to carry no traffic now. A port in an unknown state is not down.
    pub fn is_down(&self) -> bool {
        let every_port_down =
            !self.ports.is_empty() && self.ports.iter().all(|port| port.up == Some(false));
        self.missing || !self.rdma || every_port_down
    }
}

/// A NIC's DMA function on a GPU's PCIe switch. The ports of one card share it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DataDirect {
    /// PCI address.
    pub address: PciAddress,
    /// Where it sits.
    #[serde(flatten)]
    pub location: Location,
}

/// One RDMA port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    /// Port number, from 1.
    pub number: u32,
    /// Whether the port is active.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub up: Option<bool>,
    /// It has a link, and waits for the subnet manager to make it active.
    #[serde(default, skip_serializing_if = "is_false")]
    pub awaits_subnet_manager: bool,
}

impl Port {
    /// A port in one of the verbs' states: 1 is down, 2 initializing, 3 armed, 4 active, and 5
    /// active with deferred errors.
    pub fn new(number: u32, state: Option<u8>) -> Self {
        Self {
            number,
            up: state.map(|state| matches!(state, 4 | 5)),
            awaits_subnet_manager: matches!(state, Some(2 | 3)),
        }
    }
}

/// What identifies a NIC across boots.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum NicAddress {
    /// Its PCI function.
    Pci(PciAddress),
    /// The interface that a soft RDMA device runs on.
    Virtual(String),
    /// The name of its RDMA device, from a source that does not give its PCI function.
    Named(String),
}

serialize_as_text!(NicAddress);

impl NicAddress {
    /// Its PCI function, if it has one.
    pub fn pci(&self) -> Option<PciAddress> {
        match self {
            Self::Pci(address) => Some(*address),
            Self::Virtual(_) | Self::Named(_) => None,
        }
    }

    /// Drivers number their devices in PCI order, so `mlx5_9` must come before `mlx5_10`.
    fn sort_key(&self) -> (u8, Option<PciAddress>, usize, &str) {
        match self {
            Self::Pci(address) => (0, Some(*address), 0, ""),
            Self::Virtual(interface) => (1, None, 0, interface),
            Self::Named(name) => (2, None, name.len(), name),
        }
    }
}

impl Ord for NicAddress {
    fn cmp(&self, other: &Self) -> Ordering {
        self.sort_key().cmp(&other.sort_key())
    }
}

impl PartialOrd for NicAddress {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl FromStr for NicAddress {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.split_once('/') {
            Some(("virtual", interface)) => Ok(Self::Virtual(interface.to_owned())),
            Some(("rdma", name)) => Ok(Self::Named(name.to_owned())),
            _ => text.parse().map(Self::Pci),
        }
    }
}

impl fmt::Display for NicAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pci(address) => address.fmt(f),
            Self::Virtual(interface) => write!(f, "virtual/{interface}"),
            Self::Named(name) => write!(f, "rdma/{name}"),
        }
    }
}

/// A kind of RDMA fabric.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum LinkLayer {
    /// RoCE or iWARP.
    Ethernet,
    /// Amazon's Elastic Fabric Adapter.
    Efa,
    /// InfiniBand.
    Infiniband,
}

impl fmt::Display for LinkLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ethernet => "ethernet",
            Self::Efa => "efa",
            Self::Infiniband => "infiniband",
        })
    }
}

/// What a NIC is for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum NicRole {
    /// GPU-to-GPU traffic.
    #[default]
    Compute,
    /// It carries the node's default route.
    Frontend,
    /// It is a DPU beside the compute NICs, slower than they are, or on another fabric.
    Storage,
    /// It manages the NVSwitches.
    Management,
    /// `nics.exclude` names it.
    Excluded,
    /// It has no RDMA device.
    NoRdma,
}

impl fmt::Display for NicRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Compute => "compute",
            Self::Frontend => "frontend",
            Self::Storage => "storage",
            Self::Management => "management",
            Self::Excluded => "excluded",
            Self::NoRdma => "noRdma",
        })
    }
}
