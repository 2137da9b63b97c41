//! Which faults are lasting ones, and what mends each.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::record::Outage;
use super::{Fault, NicDown, RecoveryAction, Rules};

/// A GPU that is being reset is off the bus for a moment.
const LOSS_TIME: Duration = Duration::from_secs(4);
/// How long a device may take to work after a boot, or after work on its driver.
pub(super) const START_TIME: Duration = Duration::from_secs(600);
/// Errors that keep a device out for this long will not stop by themselves.
const ERROR_TIME: Duration = Duration::from_secs(600);
/// "The GPU has fallen off the bus", which no reset reaches.
const OFF_BUS_XID: u32 = 79;

/// What a lasting fault calls for. Each takes more than the one before.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Remedy {
    /// A reset of the GPU.
    GpuReset,
    /// A reboot of the node.
    Reboot,
    /// A look at the hardware, and perhaps another part.
    Inspection,
}

impl Remedy {
    /// Every one, the mildest first.
    pub const ALL: [Self; 3] = [Self::GpuReset, Self::Reboot, Self::Inspection];

    /// None while the outage may end by itself, and where software has to be mended.
    pub(super) fn of(outage: &Outage, rules: &Rules, now: Duration) -> Option<Self> {
        let of_state = outage.standing.as_ref().and_then(|fault| {
            let time = time_to_last(fault, outage.is_part_of_start(), rules)?;
            let stood = outage.standing_since.map(|since| now.saturating_sub(since));
            match stood.is_some_and(|stood| stood >= time) {
                true => Self::if_lasting(fault),
                // Nothing says that the device is any better.
                false => outage.remedy,
            }
        });
        let of_error = outage.awaits_reset.then_some(match outage.cause {
            Fault::Xid(OFF_BUS_XID) => Self::Reboot,
            _ => Self::GpuReset,
        });
        let keeps_failing = outage
            .errors
            .is_some_and(|(first, latest)| latest.saturating_sub(first) >= ERROR_TIME);
        // A GPU that waits for its reset goes on reporting errors.
        of_state
            .max(of_error)
            .or(keeps_failing.then_some(Self::Inspection))
    }

    /// What a fault calls for once it has stood for long enough.
    pub(super) fn if_lasting(fault: &Fault) -> Option<Self> {
        match fault {
            Fault::GpuNeeds(RecoveryAction::Reset) => Some(Self::GpuReset),
            Fault::GpuNeeds(RecoveryAction::Replacement) | Fault::NicDown => Some(Self::Inspection),
            Fault::GpuNeeds(RecoveryAction::Reboot)
            | Fault::GpuMissing
            | Fault::GpuOffBus
            | Fault::GpuLost
            | Fault::GpuResetting
            | Fault::GpuNoDriver
            | Fault::NvmlHung
            | Fault::SysfsHung
            | Fault::NicMissing
            | Fault::NicNoRdma => Some(Self::Reboot),
            _ => None,
        }
    }
}

/// How long a fault must stand to be a lasting one. None if it never is.
fn time_to_last(fault: &Fault, is_starting: bool, rules: &Rules) -> Option<Duration> {
    Remedy::if_lasting(fault)?;
    let time = match fault {
        Fault::GpuNeeds(_) => return Some(Duration::ZERO),
        // No reboot installs a driver that has never been there.
        Fault::GpuNoDriver | Fault::NicNoRdma if is_starting => return None,
        Fault::NicDown if rules.nic_down == NicDown::Warn => return None,
        Fault::GpuMissing | Fault::GpuOffBus | Fault::GpuLost => LOSS_TIME,
        _ => rules.lasting_after,
    };
    Some(if is_starting {
        time.max(START_TIME)
    } else {
        time
    })
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
