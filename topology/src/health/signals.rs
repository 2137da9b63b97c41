//! What the drivers say about the devices' health.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{NicAddress, PciAddress};

/// What one scan saw besides the machine.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HealthSignals {
    /// By GPU.
    pub gpus: BTreeMap<PciAddress, Vitals>,
    /// The devices for which a read of sysfs or procfs does not return.
    pub hung: BTreeSet<PciAddress>,
    /// The NICs that Topo has moved into pods and cannot put back.
    pub not_returned: BTreeSet<NicAddress>,
    /// By NIC, those of its link's counters that it has.
    pub links: BTreeMap<NicAddress, BTreeMap<LinkCounter, u64>>,
    /// By a device's address, what tells it from its replacement.
    pub serials: BTreeMap<String, String>,
}

/// A count of trouble on a link. None can be raised by a program or by a distant peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LinkCounter {
    /// InfiniBand: the link has gone down.
    LinkDowned,
    /// Ethernet: the same.
    CarrierDown,
    /// The link has had to train again.
    Recoveries,
    /// A lane has carried a bad symbol.
    SymbolErrors,
    /// A packet was damaged.
    ReceiveErrors,
    /// Physical errors have passed the port's own limit.
    IntegrityErrors,
    /// The receive buffer has overrun again and again.
    BufferOverruns,
}

impl LinkCounter {
    /// Its file's name in sysfs.
    pub fn name(self) -> &'static str {
        match self {
            Self::LinkDowned => "link_downed",
            Self::CarrierDown => "carrier_down_count",
            Self::Recoveries => "link_error_recovery",
            Self::SymbolErrors => "symbol_error",
            Self::ReceiveErrors => "port_rcv_errors",
            Self::IntegrityErrors => "local_link_integrity_errors",
            Self::BufferOverruns => "excessive_buffer_overrun_errors",
        }
    }
}

/// One GPU's signs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Vitals {
    /// sysfs lists it, but it does not answer on the bus.
    pub off_bus: bool,
    /// What a container needs from the vendor's software is not known yet.
    pub starting: bool,
    /// AMD: the driver hides its error counters, as it does while it resets the GPU.
    pub resetting: bool,
    /// AMD: by hardware block, the errors since the driver was loaded.
    pub ras: BTreeMap<String, RasCounts>,
    /// NVIDIA: what NVML says now.
    pub nvml: Option<Nvml>,
    /// NVIDIA: how often each Xid has come since this process started.
    pub xids: BTreeMap<u32, u64>,
    /// NVIDIA: the same for double-bit ECC errors.
    pub double_bit_errors: u64,
    /// NVIDIA: NVML will not report those two.
    pub refuses_listeners: bool,
}

/// The errors of one hardware block of an AMD GPU.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RasCounts {
    /// Those that corrupted data in use.
    pub uncorrectable: u64,
    /// Those that the hardware mended.
    pub correctable: u64,
    /// Those in data that nothing has used, whose pages the driver retires.
    pub deferred: Option<u64>,
}

/// What NVML says about a GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Nvml {
    /// The driver says that it needs nothing.
    Well,
    /// It answers, under a driver too old to say whether it needs anything.
    Answers,
    /// The driver asks for this.
    Needs(RecoveryAction),
    /// Every query fails.
    Lost,
    /// A query does not return.
    Hung,
    /// An admin has withheld it, so Topo does not query it.
    Closed,
    /// NVML does not run, or has not answered yet.
    Unknown,
}

/// What NVIDIA's driver asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecoveryAction {
    /// That the GPU's work ends.
    Drain,
    /// A reset of the GPU.
    Reset,
    /// A reboot of the node.
    Reboot,
    /// Another GPU: this one has no spare memory rows left.
    Replacement,
    /// That Fabric Manager adds the GPU to its NVLink fabric.
    FabricManager,
}
