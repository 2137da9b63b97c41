//! Judges how a machine is set up, as the vendors' tuning guides would.
//!
//! A finding's first sentence is its evidence, and the rest is the cost to a job.

mod epyc;
pub mod fleet;
mod gpu_links;
mod host;
mod nics;
mod pcie;
mod peer_to_peer;

use serde::Serialize;

pub use epyc::{BiosChecklist, BiosSetting};

use crate::finding::NODE;
use crate::{
    Code, Finding, Gpu, Machine, Nic, NicRole, NotOffered, Pair, PciAddress, Platform, Processor,
    Topology,
};

/// The checks, which an admin may tell the agent to ignore.
pub const CODES: [Code; 22] = [
    Code::AcsRedirect,
    Code::IommuTranslating,
    Code::GpuDirectUnsupported,
    Code::DriveFar,
    Code::PcieLinkSlow,
    Code::PcieTooNarrow,
    Code::PcieErrors,
    Code::RoceNoAddress,
    Code::GpuLinksMissing,
    Code::RelaxedOrderingOff,
    Code::NpsTooHigh,
    Code::L3AsNuma,
    Code::SmtOn,
    Code::X2apicOff,
    Code::MemoryChannelsUneven,
    Code::MemoryUneven,
    Code::MemoryEncrypted,
    Code::GovernorSlow,
    Code::DeepCStates,
    Code::NumaBalancingOn,
    Code::NicInterruptsFar,
    Code::GpusTooFew,
];

/// What the checks make of a machine.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Checkup {
    /// What is wrong.
    pub findings: Vec<Finding>,
    /// The checks that could not be made, or not for every device.
    pub unknown: Vec<Unknown>,
    /// The settings that Linux cannot see.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bios: Option<BiosChecklist>,
}

/// A check that has neither passed nor failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Unknown {
    /// The code of the finding that it would give.
    pub code: String,
    /// Why it could not be made.
    pub reason: String,
}

/// Whether the machine has anything that the checks are for.
pub fn apply_to(machine: &Machine) -> bool {
    !machine.gpus.is_empty() || machine.nics.iter().any(|nic| nic.role == NicRole::Compute)
}

/// Runs every check that applies.
pub fn examine(topology: &Topology) -> Checkup {
    let machine = &topology.machine;
    if !apply_to(machine) {
        return Checkup::default();
    }
    let nothing = Platform {
        partial: true,
        ..Platform::default()
    };
    let mut exam = Exam {
        topology,
        machine,
        platform: machine.platform.as_deref().unwrap_or(&nothing),
        checkup: Checkup::default(),
    };
    peer_to_peer::check(&mut exam);
    pcie::check(&mut exam);
    gpu_links::check(&mut exam);
    nics::check(&mut exam);
    epyc::check(&mut exam);
    host::check(&mut exam);
    exam.checkup.findings.sort();
    exam.checkup
}

struct Exam<'a> {
    topology: &'a Topology,
    machine: &'a Machine,
    platform: &'a Platform,
    checkup: Checkup,
}

impl<'a> Exam<'a> {
    fn report(&mut self, finding: Finding) {
        self.checkup.findings.push(finding);
    }

    /// Passes a fact on, or notes that the check lacks it.
    fn needs<T>(&mut self, code: Code, fact: Option<T>, reason: &str) -> Option<T> {
        if fact.is_none() {
            let reason = if self.platform.partial {
                "The source does not record what this check needs."
            } else {
                reason
            };
            self.skip(code, reason);
        }
        fact
    }

    /// Whether the check can be made, which in a virtual machine it cannot.
    fn on_bare_metal(&mut self, code: Code) -> bool {
        if self.platform.virtual_machine {
            self.skip(
                code,
                "This is a virtual machine, so only its host can tell.",
            );
        }
        !self.platform.virtual_machine
    }

    /// Notes the check as unknown if a GPU's place in the PCIe tree is not shown.
    fn needs_bridges(&mut self, code: Code) {
        let are_shown = self.gpus().all(|gpu| !gpu.location.pcie_path.is_empty());
        if !are_shown && self.on_bare_metal(code) {
            self.needs(code, None::<()>, "The bridges above a GPU are not shown.");
        }
    }

    fn is_arm(&self) -> bool {
        self.platform.processor.vendor.as_deref() == Some(Processor::ARM)
    }

    fn skip(&mut self, code: Code, reason: &str) {
        let (code, unknown) = (code.name(), &mut self.checkup.unknown);
        if unknown.iter().all(|noted| noted.code != code) {
            unknown.push(Unknown {
                code,
                reason: reason.to_owned(),
            });
        }
    }

    /// The GPUs that jobs on this host can use, or could with a driver or a NIC.
    fn gpus(&self) -> impl Iterator<Item = &'a Gpu> + Clone + use<'a> {
        use NotOffered::{Missing, OtherVendor, Vfio};
        let gpus = self.machine.gpus.iter();
        gpus.filter(|gpu| !matches!(gpu.not_offered, Some(Missing | OtherVendor | Vfio)))
    }

    /// The compute NICs that are on the PCI bus.
    fn nics(&self) -> impl Iterator<Item = (PciAddress, &'a Nic)> + Clone + use<'a> {
        let nics = self.machine.nics.iter();
        let compute = nics.filter(|nic| nic.role == NicRole::Compute && !nic.missing);
        compute.filter_map(|nic| Some((nic.address.pci()?, nic)))
    }

    fn pair_of(&self, gpu: &Gpu) -> Option<&'a Pair> {
        self.topology.pair_of(gpu.address)
    }
}

/// What people call a GPU, NIC or drive.
pub fn device_name(machine: &Machine, address: PciAddress) -> String {
    let gpu = machine.gpu(address).map(|gpu| format!("GPU {}", gpu.index));
    let nic = || {
        machine
            .nic(&crate::NicAddress::Pci(address))?
            .rdma_device
            .clone()
    };
    let data_direct = || {
        let is_its = |nic: &&Nic| nic.data_direct.iter().any(|it| it.address == address);
        let nic = machine.nics.iter().find(is_its)?;
        Some(format!("the Data Direct function of {}", nic.name()))
    };
    let drive = || {
        machine
            .drives
            .iter()
            .find(|drive| drive.address == address)?
            .name
            .clone()
    };
    gpu.or_else(nic)
        .or_else(data_direct)
        .or_else(drive)
        .unwrap_or_else(|| address.to_string())
}
