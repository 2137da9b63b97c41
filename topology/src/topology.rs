//! A machine with its pairs.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::health::Remedy;
use crate::text::is_false;
use crate::{
    Allocation, Code, CpuSet, Gpu, Layout, Machine, NicAddress, NotOffered, PathClass, PciAddress,
    Policy,
};

/// Why a pair is kept from new pods although nothing is wrong with it.
const NO_FAULTS: [Code; 4] = [
    Code::PairWithheld,
    Code::GpuHeldElsewhere,
    Code::DriverStarting,
    Code::DriverUpgrade,
];

/// A machine and what Topo makes of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Topology {
    /// The hardware.
    #[serde(flatten)]
    pub machine: Machine,
    /// What pods can ask for: each GPU or partition with its NICs and CPUs, in the GPUs' order.
    #[serde(default)]
    pub pairs: Vec<Pair>,
}

impl Topology {
    /// Pairs a machine that Topo has not seen before.
    pub fn of(machine: Machine, policy: &Policy) -> Self {
        Layout::plan(machine, policy).topology()
    }

    /// The machine without what pairing concluded, ready to be paired again.
    pub fn into_machine(self) -> Machine {
        let mut machine = self.machine;
        for gpu in &mut machine.gpus {
            gpu.not_offered
                .take_if(|why| matches!(why, NotOffered::NoNic | NotOffered::TooFar));
        }
        machine
            .nics
            .iter_mut()
            .for_each(|nic| nic.expected_rail = None);
        let from_reading = [
            Code::DeviceUnreadable,
            Code::DeviceFileMissing,
            Code::SocketFallback,
        ];
        machine
            .findings
            .retain(|finding| from_reading.iter().any(|code| code.matches(finding)));
        machine
    }

    /// The pair with this ID.
    pub fn pair(&self, id: &str) -> Option<&Pair> {
        self.pairs.iter().find(|pair| pair.id == id)
    }

    /// A GPU's pair; the first, if it has partitions.
    pub fn pair_of(&self, gpu: PciAddress) -> Option<&Pair> {
        self.pairs.iter().find(|pair| pair.gpu == gpu)
    }

    /// Why a GPU is out of service although nothing is wrong with it, if all its pairs are.
    pub fn hold_on(&self, gpu: PciAddress) -> Option<&str> {
        let mut holds = self
            .pairs
            .iter()
            .filter(|pair| pair.gpu == gpu)
            .map(Pair::hold);
        let first = holds.next()??;
        holds.all(|hold| hold.is_some()).then_some(first)
    }

    /// The healthy pairs that no container holds.
    pub fn free_pairs(&self, allocations: &[Allocation]) -> Vec<&Pair> {
        let is_held = |pair: &Pair| allocations.iter().any(|held| held.pairs.contains(&pair.id));
        let pairs = self.pairs.iter();
        pairs
            .filter(|pair| pair.healthy && !is_held(pair))
            .collect()
    }

    /// Marks the pairs unhealthy whose GPU a container has from another plugin. Where that
    /// plugin's IDs do not say which GPU it is, it may be any.
    pub fn withhold_taken(&mut self, allocations: &[Allocation]) {
        // A MIG instance is part of a GPU that has no pair.
        let is_other =
            |held: &&Allocation| held.pairs.is_empty() && !held.resource.contains("/mig-");
        for other in allocations.iter().filter(is_other) {
            let is_taken = |gpu| other.gpus.is_empty() || other.gpus.contains(&gpu);
            let taken = self.pairs.iter_mut().filter(|pair| is_taken(pair.gpu));
            for pair in taken.filter(|pair| pair.healthy) {
                // It names no pod, since other namespaces' pods are told this reason.
                let reason = format!("a pod holds its GPU as {}", other.resource);
                pair.withdraw(Code::GpuHeldElsewhere, reason);
            }
        }
    }

    /// Marks these pairs unhealthy, since containers that the scheduler does not count have them.
    pub fn withhold_held(&mut self, ids: &BTreeSet<String>, reason: &str) {
        let held = self.pairs.iter_mut().filter(|pair| ids.contains(&pair.id));
        for pair in held.filter(|pair| pair.healthy) {
            pair.withdraw(Code::GpuHeldElsewhere, reason.to_owned());
        }
    }

    /// The vendor and model of the node's GPUs; the commonest, if they differ.
    pub fn main_gpu(&self) -> Option<&Gpu> {
        let gpus = self.machine.gpus.iter();
        let main = gpus.filter(|gpu| gpu.not_offered != Some(NotOffered::OtherVendor));
        let like = |gpu: &Gpu| {
            main.clone()
                .filter(|other| other.model == gpu.model)
                .count()
        };
        main.clone()
            .rev()
            .max_by_key(|gpu| (gpu.model.is_some(), like(gpu)))
    }

    /// What makes a path from a GPU to a NIC a fault. One through the CPU is how some machines are
    /// built, so it counts only when it leaves the NUMA node or other GPUs here do better.
    pub(crate) fn costly_crossing(&self, path: PathClass) -> Option<&'static str> {
        let others_do_better = || self.pairs.iter().any(|other| other.path.is_adjacent());
        match path {
            PathClass::Sys => Some("the link between NUMA nodes"),
            PathClass::Phb | PathClass::Node if others_do_better() => Some("the CPU"),
            _ => None,
        }
    }

    /// The worst path of any pair.
    pub fn worst_path(&self) -> Option<PathClass> {
        PathClass::worst(self.pairs.iter().map(|pair| pair.path))
    }
}

/// One GPU, or one partition of it, with its NICs and CPUs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pair {
    /// The device ID that the kubelet sees: the GPU's UUID on NVIDIA and its PCI address on AMD,
    /// followed by `-pN` for partition N.
    pub id: String,
    /// Its first NIC's position among the compute NICs. Equal machines have equal rails, unless cables are swapped.
    pub rail: u32,
    /// PCI address of the GPU.
    pub gpu: PciAddress,
    /// Which partition of the GPU. Absent for a whole GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<u32>,
    /// Addresses of its NICs.
    pub nics: Vec<NicAddress>,
    /// NICs that have never been up, and that would change its NICs if they came up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaited_nics: Vec<NicAddress>,
    /// Another GPU uses the same NIC.
    #[serde(default, skip_serializing_if = "is_false")]
    pub shared_nic: bool,
    /// What lies between GPU and NIC, best first: `PIX`, `PXB`, `PHB`, `NODE`, `SYS`; or `Unknown`.
    pub path: PathClass,
    /// The NUMA node whose CPUs are nearest to the GPU. Absent when the machine does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numa_node: Option<u32>,
    /// Its CPU slice, such as `1-15,129-143`. Absent when the GPU's CPUs are not known.
    #[serde(default, skip_serializing_if = "CpuSet::is_empty")]
    pub cpus: CpuSet,
    /// Whether new pods may have it.
    pub healthy: bool,
    /// Why it is unhealthy, as a stable name such as `GpuXid` or `PairWithheld`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// Why it is unhealthy, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What its fault calls for, if that is a lasting one: `GpuReset`, `Reboot` or `Inspection`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Remedy>,
}

impl Pair {
    /// Whether this is the address of its GPU or of one of its NICs.
    pub fn has(&self, device: &str) -> bool {
        self.gpu.to_string() == device || self.nics.iter().any(|nic| nic.to_string() == device)
    }

    /// Its `cause`, if something is wrong with it and it is not merely kept from new pods.
    pub fn fault(&self) -> Option<&str> {
        let cause = self.cause.as_deref()?;
        NO_FAULTS
            .iter()
            .all(|code| code.name() != cause)
            .then_some(cause)
    }

    /// Its `cause`, if an admin or work on a driver keeps it from new pods.
    fn hold(&self) -> Option<&str> {
        let cause = self.cause.as_deref().filter(|_| self.fault().is_none());
        cause.filter(|cause| *cause != Code::GpuHeldElsewhere.name())
    }

    pub(crate) fn withdraw(&mut self, cause: Code, reason: String) {
        self.healthy = false;
        self.cause = Some(cause.name());
        self.reason = Some(reason);
    }
}
