//! How GPUs and NICs are used. A driver gives readings, in which traffic is an ever growing count;
//! a [`Meter`] makes [`Sample`]s of them, in which it is a rate. What is not known is absent.

mod counter;
mod judge;
mod meter;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use judge::{GpuState, Pace, throttled};
pub use meter::{Count, GpuReading, LinkReading, Meter, PortReading, Residency, Totals};

use crate::{NicAddress, PciAddress};

/// A node's devices at one time.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sample {
    /// Every GPU, also one of which nothing is known.
    pub gpus: Vec<GpuSample>,
    /// Every RDMA port, likewise.
    pub ports: Vec<PortSample>,
}

/// One physical GPU at one time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GpuSample {
    /// PCI address.
    pub address: PciAddress,
    /// The share of time in which it ran kernels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub utilization_percent: Option<u8>,
    /// On-board memory in use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_used_bytes: Option<u64>,
    /// What the board draws.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power_watts: Option<u32>,
    /// On NVIDIA the die's, and on AMD the hottest spot's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub temperature_celsius: Option<u32>,
    /// Why its clocks are lowered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub throttle: Option<Throttle>,
    /// NVIDIA: Xids since the agent started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xids: Option<u64>,
    /// AMD: uncorrectable RAS errors since the driver was loaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uncorrectable_errors: Option<u64>,
    /// AMD: correctable ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correctable_errors: Option<u64>,
    /// All its NVLinks or xGMI links together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub links: Option<Traffic>,
    /// Those that lead straight to another GPU, by that GPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<PeerTraffic>,
    /// NVIDIA: its PCIe link, over 20 ms.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pcie: Option<Traffic>,
    /// AMD: its PCIe link, whose two directions the driver does not tell apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pcie_bytes_per_second: Option<u64>,
}

impl GpuSample {
    /// A GPU of which nothing is known.
    pub fn new(address: PciAddress) -> Self {
        Self {
            address,
            ..Self::default()
        }
    }
}

/// Why a GPU's clocks are lowered, the most serious last.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Throttle {
    /// They are not.
    None,
    /// It is at its power limit, as a busy GPU often is.
    Power,
    /// It is too hot.
    Thermal,
    /// Its board or power supply has pulled the brake.
    Hardware,
}

impl Throttle {
    /// Every reason, with its name.
    pub const REASONS: [(Self, &str); 3] = [
        (Self::Power, "power"),
        (Self::Thermal, "thermal"),
        (Self::Hardware, "hardware"),
    ];

    /// The most serious of the reasons that hold.
    pub fn worst(reasons: impl IntoIterator<Item = (Self, bool)>) -> Self {
        let holding = reasons.into_iter().filter(|(_, holds)| *holds);
        holding
            .map(|(reason, _)| reason)
            .max()
            .unwrap_or(Self::None)
    }
}

/// Bytes a second, as seen from the device.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    /// Sent.
    pub tx: u64,
    /// Received.
    pub rx: u64,
}

impl Traffic {
    /// The sum, unless there is no part or one is unknown.
    pub fn total(parts: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let add = |sum: Option<Self>, part: Option<Self>| {
            Some(Self {
                tx: sum?.tx.saturating_add(part?.tx),
                rx: sum?.rx.saturating_add(part?.rx),
            })
        };
        parts.into_iter().reduce(add)?
    }
}

/// The traffic between two GPUs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PeerTraffic {
    /// PCI address of the other GPU.
    pub peer: PciAddress,
    /// To it and from it.
    pub traffic: Traffic,
}

/// One RDMA port, since the sample before.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PortSample {
    /// Its NIC's address.
    pub nic: NicAddress,
    /// Its number, from 1.
    pub port: u32,
    /// RDMA traffic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
    /// Damaged or dropped packets, and lost links.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errors_per_second: Option<f32>,
    /// Packets sent again, or the timeouts and NAKs that cause that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retransmits_per_second: Option<f32>,
    /// Congestion notifications that have told it to slow down.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub congestion_per_second: Option<f32>,
    /// Ticks in which it had data and no credit to send it, which is how InfiniBand shows congestion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_per_second: Option<f32>,
}
