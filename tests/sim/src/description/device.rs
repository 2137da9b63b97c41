//! PCI functions, bridges and the links between them.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;

use super::{Address, Gpu, Nic, PciId, PciPath, parts};

/// A PCI function that is not a bridge.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Device {
    /// Where it sits.
    pub path: PciPath,
    /// The host bridge that the path starts at, such as `0000:00`, if the first address is not
    /// on its bus.
    pub host_bridge: Option<String>,
    /// Its NUMA node. Without one, sysfs says -1.
    pub numa: Option<u32>,
    /// Its vendor and device ID.
    pub id: PciId,
    /// Its class, subclass and programming interface.
    pub class: u32,
    /// The driver bound to it. Without one, or with `vfio-pci`, it shows as a bare PCI function.
    pub driver: Option<String>,
    /// Its link to the bridge above. Without one, the speed reads `Unknown`.
    pub link: Option<Link>,
    /// The IDs of the last bridges on its path, where its own board carries them.
    #[serde(default)]
    pub board_bridges: Vec<PciId>,
    /// The read-only keywords of its Vital Product Data.
    #[serde(default)]
    pub vpd: BTreeMap<String, String>,
    /// It has left the bus since boot, so the other devices keep the names that they had.
    #[serde(default)]
    pub vanished: bool,
    /// Set if it is a GPU.
    pub gpu: Option<Gpu>,
    /// Set if it is a NIC.
    pub nic: Option<Nic>,
    /// Set if it is an NVMe drive.
    pub drive: Option<Drive>,
}

impl Device {
    /// Reads one entry of a description's `devices`, such as
    /// `{part: connectx7-ib, numa: 0, path: 00:01.0/01:00.0}`.
    pub fn parse(text: &str) -> Result<Self> {
        let entry = parts::expand(serde_yaml::from_str(text)?)?;
        Ok(serde_yaml::from_value(entry)?)
    }

    /// Its PCI address.
    pub fn address(&self) -> Address {
        self.path.device
    }

    pub(crate) fn is_bound_to(&self, driver: &str) -> bool {
        self.driver.as_deref() == Some(driver)
    }

    /// The driver, if it is one that makes the device usable on the host.
    pub(crate) fn host_driver(&self) -> Option<&str> {
        self.driver
            .as_deref()
            .filter(|&driver| !driver.contains("vfio"))
    }

    pub(crate) fn is_nvswitch(&self) -> bool {
        self.id.vendor == 0x10de && self.class >> 8 == 0x0680
    }
}

/// One end of a PCIe link.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Link {
    /// The most GT/s that this end can do.
    pub speed: f32,
    /// The most lanes that this end can do.
    pub width: u8,
    /// The GT/s that the link runs at, if not the most that both ends can do.
    pub current_speed: Option<f32>,
    /// The lanes that the link runs on, if not the most that both ends can do.
    pub current_width: Option<u8>,
}

impl Link {
    /// The GT/s of each PCIe generation.
    pub const SPEEDS: [f32; 6] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0];

    /// An end that runs as fast as its partner allows.
    pub fn new(speed: f32, width: u8) -> Self {
        Self {
            speed,
            width,
            current_speed: None,
            current_width: None,
        }
    }

    pub(crate) fn running_speed(self) -> f32 {
        self.current_speed.unwrap_or(self.speed)
    }

    pub(crate) fn running_width(self) -> u8 {
        self.current_width.unwrap_or(self.width)
    }
}

/// How a bridge differs from the usual one, which is as fast as the devices below it.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Bridge {
    /// Its vendor and device ID.
    pub id: Option<PciId>,
    /// Its end of its link: downwards on a root or downstream port, upwards on an upstream port.
    pub link: Option<Link>,
    /// The ACS control register of a root or downstream port; `0x1d` redirects peer traffic.
    pub acs_control: u16,
}

/// An NVMe drive with one namespace.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Drive {
    /// The model that the controller reports.
    pub model: String,
    /// The namespace's size.
    pub gigabytes: u64,
}
