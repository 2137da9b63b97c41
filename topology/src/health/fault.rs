//! What can be wrong with a GPU or a NIC.

use serde::{Deserialize, Serialize};

use super::{LinkCounter, RecoveryAction};
use crate::{Code, Gpu, Nic, NotOffered, join};

/// After these, NVIDIA's catalogue calls for a reset or a reboot.
const RESET_XIDS: [u32; 18] = [
    46, 48, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 143, 151, 155, 156, 158,
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    GpuMissing,
    GpuNoDriver,
    GpuUnreadable,
    GpuOffBus,
    GpuLost,
    GpuResetting,
    GpuNeeds(RecoveryAction),
    Xid(u32),
    DoubleBitEcc,
    /// In this hardware block.
    Ras(String),
    NvmlHung,
    SysfsHung,
    NicDown,
    NicMissing,
    NicNoRdma,
    NicNotReturned,
    NicFlapping,
    NicErrors(LinkCounter),
    Repeated,
}

impl Fault {
    pub fn of_gpu(gpu: &Gpu) -> Option<Self> {
        Some(match gpu.not_offered? {
            NotOffered::Missing => Self::GpuMissing,
            NotOffered::NoDriver => Self::GpuNoDriver,
            NotOffered::Unreadable => Self::GpuUnreadable,
            // Such a GPU has no pairs.
            _ => return None,
        })
    }

    pub fn of_nic(nic: &Nic) -> Option<Self> {
        match nic {
            Nic { missing: true, .. } => Some(Self::NicMissing),
            Nic { rdma: false, .. } => Some(Self::NicNoRdma),
            _ => nic.is_down().then_some(Self::NicDown),
        }
    }

    /// A pair carries on while one of its NICs is well. Otherwise the mildest fault is the pair's.
    pub fn of_all(nics: &[&Nic], fault: impl Fn(&Nic) -> Option<Self>) -> Option<Self> {
        let faults: Option<Vec<Self>> = nics.iter().map(|nic| fault(nic)).collect();
        let mildest = faults?
            .into_iter()
            .min_by_key(|fault| *fault != Self::NicDown);
        Some(mildest.unwrap_or(Self::NicMissing))
    }

    /// Whether it happens at one moment, where the other faults last.
    pub fn is_error(&self) -> bool {
        matches!(
            self,
            Self::Xid(_)
                | Self::DoubleBitEcc
                | Self::Ras(_)
                | Self::NicFlapping
                | Self::NicErrors(_)
        )
    }

    /// The others come of how the node's software is run.
    pub fn is_of_hardware(&self) -> bool {
        !matches!(
            self,
            Self::GpuNoDriver
                | Self::GpuUnreadable
                | Self::GpuNeeds(RecoveryAction::FabricManager)
                | Self::NicNoRdma
                | Self::NicNotReturned
        )
    }

    /// amdgpu resets a GPU by itself; NVIDIA's driver does not.
    pub fn calls_for_reset(&self) -> bool {
        match self {
            Self::Xid(number) => RESET_XIDS.contains(number),
            fault => *fault == Self::DoubleBitEcc,
        }
    }

    pub fn code(&self) -> Code {
        match self {
            Self::GpuMissing | Self::GpuOffBus => Code::GpuMissing,
            Self::GpuNoDriver => Code::GpuNoDriver,
            Self::GpuUnreadable => Code::DeviceUnreadable,
            Self::GpuLost => Code::GpuLost,
            Self::GpuResetting => Code::GpuResetting,
            Self::GpuNeeds(RecoveryAction::FabricManager) => Code::FabricNotReady,
            Self::GpuNeeds(_) => Code::GpuNeedsRecovery,
            Self::Xid(_) => Code::GpuXid,
            Self::DoubleBitEcc | Self::Ras(_) => Code::GpuUncorrectableError,
            Self::NvmlHung | Self::SysfsHung => Code::DriverHung,
            Self::NicDown => Code::NicDown,
            Self::NicMissing => Code::NicMissing,
            Self::NicNoRdma => Code::NicNoRdma,
            Self::NicNotReturned => Code::NicNotReturned,
            Self::NicFlapping => Code::NicFlapping,
            Self::NicErrors(_) => Code::NicErrors,
            Self::Repeated => Code::RepeatedFaults,
        }
    }

    /// As a pair's reason. `nics` are those at fault, and none if the GPU is.
    pub fn reason(&self, nics: &[&Nic]) -> String {
        let names = join(nics.iter().map(|nic| nic.name()), ", ");
        match self {
            Self::GpuMissing | Self::GpuOffBus => "the GPU has left the bus".into(),
            Self::GpuNoDriver => "the GPU has lost its driver".into(),
            Self::GpuUnreadable => "the GPU cannot be opened".into(),
            Self::GpuLost => "the driver has lost the GPU".into(),
            Self::GpuResetting => "the driver is resetting the GPU".into(),
            Self::GpuNeeds(RecoveryAction::Drain) => {
                "the driver asks for the GPU to be drained".into()
            }
            Self::GpuNeeds(RecoveryAction::Reset) => {
                "the driver asks for a reset of the GPU".into()
            }
            Self::GpuNeeds(RecoveryAction::Reboot) => "the driver asks for a reboot".into(),
            Self::GpuNeeds(RecoveryAction::Replacement) => {
                "the GPU has failed to remap its memory".into()
            }
            Self::GpuNeeds(RecoveryAction::FabricManager) => {
                "the GPU has not joined its NVLink fabric".into()
            }
            Self::Xid(number) => format!("the GPU reported Xid {number}"),
            Self::DoubleBitEcc => "the GPU reported a double-bit ECC error".into(),
            Self::Ras(block) => format!("the GPU reported an uncorrectable RAS error in {block}"),
            Self::NvmlHung => "NVML does not answer for the GPU".into(),
            Self::SysfsHung if nics.is_empty() => "the GPU's driver does not answer".into(),
            Self::SysfsHung => format!("the driver of {names} does not answer"),
            Self::NicDown => format!("NIC down: {names}"),
            Self::NicMissing => format!("NIC missing: {names}"),
            Self::NicNoRdma => format!("no RDMA on {names}"),
            Self::NicNotReturned => format!("not back from a pod: {names}"),
            Self::NicFlapping => format!("the link of {names} keeps going down"),
            Self::NicErrors(counter) => format!(
                "the link of {names} has too many errors ({})",
                counter.name()
            ),
            Self::Repeated if nics.is_empty() => "the GPU has had too many faults in a day".into(),
            Self::Repeated => format!("the NIC {names} has had too many faults in a day"),
        }
    }
}
