//! What admins and vendors' operators say on the Node.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Gpu, Pair, PciAddress, Topology};

/// The Node annotation that lists the pairs and GPUs that new pods may not have.
pub const WITHHOLD_ANNOTATION: &str = "topo.io/withhold";
const EVERYTHING: &str = "all";

/// The states in which NVIDIA's GPU or Network Operator is at work on a node. A node in
/// `upgrade-required` only waits for its turn, perhaps for days.
const NVIDIA_UPGRADE_STATES: [&str; 9] = [
    "cordon-required",
    "wait-for-jobs-required",
    "pod-deletion-required",
    "drain-required",
    "node-maintenance-required",
    "post-maintenance-required",
    "pod-restart-required",
    "validation-required",
    "upgrade-failed",
];
/// With these, NVIDIA's driver manager and MIG manager stop the GPUs' other clients.
const NVIDIA_PAUSES: [&str; 2] = ["paused-for-driver-upgrade", "paused-for-mig-change"];
/// AMD's operator sets no label.
const AMD_UPGRADE_TAINT: &str = "amd-gpu-driver-upgrade";

/// Why pairs that may be sound are not for new pods.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Orders {
    /// The label or taint that shows a vendor's operator at work on the driver.
    pub upgrade: Option<String>,
    /// The entries of the annotation, in lower case.
    withheld: BTreeSet<String>,
}

impl Orders {
    /// From a Node's labels, the keys of its taints, and its [`WITHHOLD_ANNOTATION`].
    pub fn new(
        labels: &BTreeMap<String, String>,
        taints: &BTreeSet<String>,
        withhold: &str,
    ) -> Self {
        let label = labels.iter().find(|(key, value)| marks_upgrade(key, value));
        let label = label.map(|(key, value)| format!("label {key}={value}"));
        let taint = taints
            .get(AMD_UPGRADE_TAINT)
            .map(|key| format!("taint {key}"));
        let entries = withhold.split(|c: char| c == ',' || c.is_whitespace());
        Self {
            upgrade: label.or(taint),
            withheld: entries
                .filter(|entry| !entry.is_empty())
                .map(canonical)
                .collect(),
        }
    }

    /// All that either of two sets of orders keeps from new pods.
    #[must_use]
    pub fn and(mut self, other: &Self) -> Self {
        self.upgrade = self.upgrade.or(other.upgrade.clone());
        self.withheld.extend(other.withheld.iter().cloned());
        self
    }

    /// Whether the whole GPU is withheld.
    pub fn withholds_gpu(&self, gpu: &Gpu) -> bool {
        names_of(gpu).any(|name| self.withheld.contains(&name))
    }

    pub(super) fn withholds_pair(&self, pair: &Pair) -> bool {
        self.withheld.contains(&canonical(&pair.id))
    }

    /// The entries that name nothing.
    pub(super) fn strays(&self, topology: &Topology) -> Vec<&str> {
        let pairs = topology.pairs.iter().map(|pair| canonical(&pair.id));
        let gpus = topology.machine.gpus.iter().flat_map(names_of);
        let known: BTreeSet<String> = pairs.chain(gpus).chain([EVERYTHING.into()]).collect();
        let strays = self.withheld.iter().filter(|entry| !known.contains(*entry));
        strays.map(String::as_str).collect()
    }
}

fn marks_upgrade(key: &str, value: &str) -> bool {
    match key.strip_prefix("nvidia.com/") {
        Some(name) if name.ends_with("-driver-upgrade-state") => {
            NVIDIA_UPGRADE_STATES.contains(&value)
        }
        Some(name) if name.starts_with("gpu.deploy.") => {
            NVIDIA_PAUSES.iter().any(|pause| value.contains(pause))
        }
        _ => false,
    }
}

fn names_of(gpu: &Gpu) -> impl Iterator<Item = String> {
    let uuid = gpu.uuid.as_deref().map(canonical);
    [EVERYTHING.to_owned(), gpu.address.to_string()]
        .into_iter()
        .chain(uuid)
}

/// lspci, nvidia-smi and sysfs each write an address in their own way.
fn canonical(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let (device, partition) = name.split_at(name.find("-p").unwrap_or(name.len()));
    match device.parse::<PciAddress>() {
        Ok(address) => format!("{address}{partition}"),
        Err(_) => name,
    }
}
