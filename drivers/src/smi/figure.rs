//! The facts about a GPU that both Topo and a vendor's tool can give.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use topo_topology::health::RecoveryAction;
use topo_topology::samples::Throttle;

/// One fact about a GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Figure {
    /// Whether it is found and answers.
    Present,
    /// NVIDIA's name for the product.
    Product,
    /// Its PCI vendor and device number.
    PciId,
    /// NVIDIA's `GPU-…` identifier.
    Uuid,
    /// The N of `/dev/nvidiaN`.
    DeviceMinor,
    /// The size of its memory.
    MemoryBytes,
    /// Whether MIG mode is on.
    Mig,
    /// How many compute partitions an AMD GPU has.
    Partitions,
    /// Its NUMA node.
    NumaNode,
    /// The PCIe lanes in use.
    PcieLanes,
    /// How many NVLinks are up.
    Nvlinks,
    /// Its multi-node NVLink domain.
    NvlinkDomain,
    /// Whether it no longer waits for Fabric Manager. A GPU with a request has no such figure.
    FabricReady,
    /// What NVIDIA's driver asks for.
    DriverRequest,
    /// AMD's count of uncorrectable errors in its memory.
    UncorrectableErrors,
    /// The share of time in which it runs kernels.
    UtilizationPercent,
    /// Its memory in use.
    MemoryUsedBytes,
    /// What the board draws.
    PowerWatts,
    /// On NVIDIA the die's, and on AMD the hottest spot's.
    TemperatureCelsius,
    /// Why its clocks are lowered.
    Throttle,
    /// What an NVIDIA GPU sends over PCIe.
    PcieTxBytesPerSecond,
    /// What it receives.
    PcieRxBytesPerSecond,
    /// Both, on AMD.
    PcieBytesPerSecond,
    /// All that its NVLinks or xGMI links have sent.
    LinkTxBytes,
    /// All that they have received.
    LinkRxBytes,
}

/// What is known of one GPU.
pub type Figures = BTreeMap<Figure, Value>;

/// A figure's value.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Value {
    /// In the unit that the figure names, and whole.
    Number(u64),
    /// Anything else.
    Text(String),
}

impl Value {
    /// The nearest whole number.
    pub(super) fn rounded(number: f64) -> Self {
        Self::Number(number.round() as u64)
    }

    /// A [`Figure::NvlinkDomain`].
    pub fn domain(domain: Option<&str>) -> Self {
        domain.unwrap_or("none").into()
    }

    /// A [`Figure::DriverRequest`].
    pub fn request(remedy: Option<RecoveryAction>) -> Self {
        Self::from(match remedy {
            None | Some(RecoveryAction::FabricManager) => "none",
            Some(RecoveryAction::Drain) => "drain",
            Some(RecoveryAction::Reset) => "reset",
            Some(RecoveryAction::Reboot) => "reboot",
            Some(RecoveryAction::Replacement) => "replacement",
        })
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<bool> for Value {
    fn from(holds: bool) -> Self {
        if holds { "yes" } else { "no" }.into()
    }
}

impl From<Throttle> for Value {
    fn from(throttle: Throttle) -> Self {
        let mut reasons = Throttle::REASONS.into_iter();
        let name = reasons.find_map(|(reason, name)| (reason == throttle).then_some(name));
        name.unwrap_or("none").into()
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// As in JSON.
impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
