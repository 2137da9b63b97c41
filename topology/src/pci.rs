//! PCI addresses, links and positions in the PCIe tree.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{ParseError, is_false, serialize_as_text};

/// A PCI function, written `0000:05:00.0`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    /// Wider than 16 bits behind Intel VMD.
    pub domain: u32,
    /// The bus.
    pub bus: u8,
    /// The device on the bus.
    pub device: u8,
    /// The function of the device.
    pub function: u8,
}

serialize_as_text!(PciAddress);

impl PciAddress {
    /// Function 0 of the same device.
    pub fn slot(self) -> Self {
        Self {
            function: 0,
            ..self
        }
    }
}

impl FromStr for PciAddress {
    type Err = ParseError;

    /// Takes either letter case, and lspci's short form without a domain.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let (rest, function) = text.trim().rsplit_once('.')?;
            let (rest, device) = rest.rsplit_once(':')?;
            let (domain, bus) = rest.rsplit_once(':').unwrap_or(("0", rest));
            Some(Self {
                domain: u32::from_str_radix(domain, 16).ok()?,
                bus: u8::from_str_radix(bus, 16).ok()?,
                device: u8::from_str_radix(device, 16).ok()?,
                function: u8::from_str_radix(function, 16).ok()?,
            })
        };
        parse().ok_or_else(|| ParseError::new(text, "a PCI address such as 0000:05:00.0"))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            domain,
            bus,
            device,
            function,
        } = self;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

/// A vendor and a device number, written `10de:2330`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciId {
    /// The vendor.
    pub vendor: u16,
    /// The vendor's number for the model.
    pub device: u16,
}

serialize_as_text!(PciId);

impl PciId {
    /// The ID, if both numbers are known.
    pub(crate) fn if_known(vendor: Option<u16>, device: Option<u16>) -> Option<Self> {
        Some(Self {
            vendor: vendor?,
            device: device?,
        })
    }
}

impl FromStr for PciId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let (vendor, device) = text.split_once(':')?;
            Some(Self {
                vendor: u16::from_str_radix(vendor, 16).ok()?,
                device: u16::from_str_radix(device, 16).ok()?,
            })
        };
        parse().ok_or_else(|| ParseError::new(text, "a PCI ID such as 10de:2330"))
    }
}

impl fmt::Display for PciId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:04x}", self.vendor, self.device)
    }
}

/// A PCIe link.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PcieLink {
    /// Transfer rate per lane in GT/s (32 is Gen5). Absent on a GPU's own links, which it
    /// slows when idle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speed: Option<f64>,
    /// Lanes in use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub width: Option<u32>,
    /// The highest transfer rate that this end supports, in GT/s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_speed: Option<f64>,
    /// The most lanes that this end supports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_width: Option<u32>,
    /// Bandwidth each way in GB/s, where the source gives that in place of speed and width.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gigabytes_per_second: Option<f64>,
}

impl PcieLink {
    /// The link, unless nothing is known about it.
    pub(crate) fn if_known(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }
}

/// Where a device sits, and what it is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Location {
    /// PCI vendor and device number, such as `10de:2330`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pci_id: Option<PciId>,
    /// The device's NUMA node. Absent when the machine does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numa_node: Option<u32>,
    /// Domain and root bus of the host bridge above the device, such as `0000:00`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_bridge: Option<String>,
    /// Addresses of the bridges above the device, from the root port down.
    #[serde(default)]
    pub pcie_path: Vec<PciAddress>,
    /// The PCIe link into the device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<PcieLink>,
}

/// A root port or a switch's port.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bridge {
    /// PCI address.
    pub address: PciAddress,
    /// PCI vendor and device number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pci_id: Option<PciId>,
    /// The port's PCIe link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<PcieLink>,
    /// The entry stands for a switch with all its ports, as in NCCL topology files.
    #[serde(default, skip_serializing_if = "is_false")]
    pub whole_switch: bool,
}
