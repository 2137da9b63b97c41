//! What admins and vendors' operators say on the Node.

use std::collections::{BTreeMap, BTreeSet};

use super::{Releases, Withholding};
use crate::{Gpu, Nic, Topology};

/// With these, NVIDIA's driver manager and MIG manager stop the GPUs' other clients.
const NVIDIA_PAUSES: [&str; 2] = ["paused-for-driver-upgrade", "paused-for-mig-change"];
/// While it is `false`, the GPUs' clients that are not NVIDIA's own should leave, as for a reset.
const NVIDIA_CLIENT_LABEL: &str = "nvidia.com/gpu.deploy.client";
/// AMD's operator sets the first for an upgrade, and an admin the second for partitioning.
const AMD_TAINTS: [&str; 2] = [AMD_UPGRADE_TAINT, "amd-dcm"];
const AMD_UPGRADE_TAINT: &str = "amd-gpu-driver-upgrade";
const NVIDIA_UPGRADE_LABEL: &str = "nvidia.com/gpu-driver-upgrade-state";

/// Why pairs that may be sound are not for new pods.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MaintenanceHolds {
    pub(super) upgrade: Option<Upgrade>,
    pub(super) withheld: Withholding,
    pub(super) releases: Releases,
}

/// A vendor's operator at work on the driver. Of several, the greatest counts.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Upgrade {
    pub stage: Stage,
    /// The label or taint that shows it.
    pub mark: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// Jobs still run, and the operator takes further steps before it touches the driver.
    AwaitsJobs,
    /// On a new node, the kernel's own NIC driver is about to be replaced.
    AwaitsNicDriver,
    UnderWay,
    Failed,
}

impl MaintenanceHolds {
    /// From a Node's labels, the keys of its taints, and its annotations.
    pub fn new(
        labels: &BTreeMap<String, String>,
        taints: &BTreeSet<String>,
        withheld: Withholding,
        releases: Releases,
    ) -> Self {
        let by_labels = labels.iter().filter_map(|(key, value)| {
            Some(Upgrade {
                stage: upgrade_stage(key, value)?,
                mark: format!("label {key}={value}"),
            })
        });
        let by_taint = AMD_TAINTS
            .iter()
            .find(|&&key| taints.contains(key))
            .map(|key| Upgrade {
                stage: Stage::UnderWay,
                mark: format!("taint {key}"),
            });
        Self {
            upgrade: by_labels.chain(by_taint).max(),
            withheld,
            releases,
        }
    }

    /// All that either of two sets of orders keeps from new pods.
    #[must_use]
    pub fn and(mut self, other: &Self) -> Self {
        self.upgrade = self.upgrade.max(other.upgrade.clone());
        self.withheld.extend(&other.withheld);
        self
    }

    /// Whether a driver may be unloaded at any moment, so that nothing may be open or read.
    pub fn forbid_watching(&self) -> bool {
        self.upgrade
            .as_ref()
            .is_some_and(|upgrade| upgrade.stage >= Stage::UnderWay)
    }

    /// The same, or the NICs' alone may be.
    pub fn drivers_may_go(&self) -> bool {
        self.forbid_watching() || self.awaits_nic_driver()
    }

    pub(super) fn awaits_nic_driver(&self) -> bool {
        self.upgrade
            .as_ref()
            .is_some_and(|upgrade| upgrade.stage == Stage::AwaitsNicDriver)
    }

    /// Whether every pair with this NIC is withheld.
    pub(super) fn withholds_nic(&self, nic: &Nic, topology: &Topology) -> bool {
        let mut own = topology
            .pairs
            .iter()
            .filter(|pair| pair.nics.contains(&nic.address))
            .peekable();
        own.peek().is_some()
            && own.all(|pair| self.withheld.has_pair(pair, topology.machine.gpu(pair.gpu)))
    }

    /// Whether the whole GPU is withheld.
    pub fn withholds_gpu(&self, gpu: &Gpu) -> bool {
        self.withheld.has_gpu(gpu)
    }
}

/// Which of a Node's GPU pods a vendor's operator evicts for a driver upgrade.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum UpgradeEviction {
    /// None.
    #[default]
    None,
    /// None so far, but the upgrade is one that unloads the driver.
    Ahead,
    /// Those that have a controller, as NVIDIA's does.
    Controlled,
    /// All, as AMD's does.
    All,
}

impl UpgradeEviction {
    /// What follows on this, once the Node has these labels and taints.
    #[must_use]
    pub fn next<'a>(
        self,
        label: impl Fn(&str) -> Option<&'a str>,
        has_taint: impl Fn(&str) -> bool,
    ) -> Self {
        match label(NVIDIA_UPGRADE_LABEL) {
            _ if has_taint(AMD_UPGRADE_TAINT) => Self::All,
            Some("cordon-required" | "wait-for-jobs-required") => Self::Ahead,
            Some("pod-deletion-required" | "drain-required") => Self::Controlled,
            // Where the operator finds no pod of its own, it is here within a second. It also comes here,
            // past the other states, to restart the driver's pod under jobs that go on.
            Some("pod-restart-required") if self != Self::None => Self::Controlled,
            _ => Self::None,
        }
    }
}

/// What a label of NVIDIA's GPU or Network Operator says.
fn upgrade_stage(key: &str, value: &str) -> Option<Stage> {
    if key == "network.nvidia.com/operator.mofed.wait" {
        return (value == "true").then_some(Stage::AwaitsNicDriver);
    }
    if key == NVIDIA_CLIENT_LABEL && value == "false" {
        return Some(Stage::UnderWay);
    }
    let name = key.strip_prefix("nvidia.com/")?;
    if !name.ends_with("-driver-upgrade-state") {
        let is_paused = NVIDIA_PAUSES.iter().any(|pause| value.contains(pause));
        return (name.starts_with("gpu.deploy.") && is_paused).then_some(Stage::UnderWay);
    }
    match value {
        "cordon-required" | "wait-for-jobs-required" => Some(Stage::AwaitsJobs),
        "pod-deletion-required"
        | "drain-required"
        | "node-maintenance-required"
        | "post-maintenance-required"
        | "pod-restart-required"
        | "validation-required" => Some(Stage::UnderWay),
        "upgrade-failed" => Some(Stage::Failed),
        // A node in `upgrade-required` only waits for its turn, perhaps for days.
        _ => None,
    }
}
