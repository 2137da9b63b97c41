//! What an admin can change about health.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::Deserialize;

/// Those that NVIDIA's device plugin ignores, a contained memory error, and those for which
/// NVIDIA's catalogue says to restart and check the application.
const APPLICATION_XIDS: [u32; 12] = [11, 13, 25, 31, 32, 43, 45, 68, 69, 80, 94, 109];
/// Those that the catalogue says to ignore, and the notices of a new recovery action (154) and of
/// power smoothing (162 to 165).
const NOTICE_XIDS: [u32; 25] = [
    14, 37, 38, 44, 63, 66, 67, 92, 93, 106, 107, 108, 121, 137, 141, 152, 153, 154, 157, 160, 161,
    162, 163, 164, 165,
];
/// Blackwell's NVLink errors. Whether one is fatal depends on a subcode that NVML does not give, and
/// after a fatal one the driver sets the GPU's recovery action.
const NVLINK_XIDS: RangeInclusive<u32> = 144..=150;

/// The settings that health depends on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rules {
    /// The Xids that leave a pair healthy.
    pub ignored_xids: BTreeSet<u32>,
    /// What becomes of a pair whose ports are all down.
    pub nic_down: NicDown,
    /// How long a NIC may be down before that counts.
    pub nic_down_grace: Duration,
    /// How long a new node's pairs wait for a further port to come up.
    pub port_wait: Duration,
    /// How long a device must be well again before its pairs return.
    pub settle_time: Duration,
    /// The same after an Xid, ECC or RAS error, whose end cannot be seen.
    pub quiet_period: Duration,
    /// How long a driver may take to answer for a device.
    pub driver_timeout: Duration,
    /// How long a fault that may pass by itself must stand before it calls for a remedy.
    pub lasting_after: Duration,
    /// How many faults in a day keep a device out until an admin releases it. 0: no number does.
    pub repeat_limit: u32,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            ignored_xids: APPLICATION_XIDS
                .into_iter()
                .chain(NOTICE_XIDS)
                .chain(NVLINK_XIDS)
                .collect(),
            nic_down: NicDown::default(),
            nic_down_grace: Duration::from_secs(30),
            port_wait: Duration::from_secs(120),
            settle_time: Duration::from_secs(10),
            quiet_period: Duration::from_secs(120),
            driver_timeout: Duration::from_secs(15),
            lasting_after: Duration::from_secs(60),
            repeat_limit: 3,
        }
    }
}

/// What becomes of a pair whose ports are all down.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NicDown {
    /// It is unhealthy.
    #[default]
    Unhealthy,
    /// It is reported, and still offered.
    Warn,
}
