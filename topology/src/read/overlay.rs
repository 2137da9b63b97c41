//! An NCCL topology file laid over a VM that hides its PCIe tree.

use std::path::Path;

use super::{ReadError, checked, file, nccl, text, xml};
use crate::{Code, Finding, Location, Machine, NicAddress, Severity, join};

/// The places that a topology file gives to devices.
#[derive(Debug, Clone)]
pub struct Overlay {
    name: String,
    described: Machine,
}

impl Overlay {
    /// Reads the file at `path`. Findings call it `name`.
    pub fn read(path: &Path, name: &str) -> Result<Self, ReadError> {
        let system = xml::parse(&text(&file(path)?)?, &["system"])?;
        Ok(Self {
            name: name.to_owned(),
            described: checked(nccl::read(&system.ok_or(ReadError::NotNccl)?)?)?,
        })
    }

    /// Moves the machine's GPUs and NICs to where the file says they are, and reports what it did.
    /// Returns whether the file fits any device.
    pub fn apply(&self, machine: &mut Machine) -> bool {
        let numa_nodes: Vec<u32> = machine.numa_nodes.iter().map(|node| node.id).collect();
        let (mut placed, mut absent) = (0, Vec::new());
        let mut place = |address: String, actual: Option<&mut Location>, stated: &Location| {
            let Some(actual) = actual else {
                return absent.push(address);
            };
            placed += 1;
            actual.host_bridge = None;
            actual.pcie_path.clone_from(&stated.pcie_path);
            // The kubelet can act only on NUMA nodes that the guest has.
            let stated_node = stated.numa_node.filter(|id| numa_nodes.contains(id));
            actual.numa_node = stated_node.or(actual.numa_node);
        };
        for stated in &self.described.gpus {
            let actual = machine
                .gpus
                .iter_mut()
                .find(|gpu| gpu.address == stated.address);
            let actual = actual.map(|gpu| &mut gpu.location);
            place(stated.address.to_string(), actual, &stated.location);
        }
        for stated in &self.described.nics {
            let actual = machine
                .nics
                .iter_mut()
                .find(|nic| nic.address == stated.address);
            let actual = actual.map(|nic| &mut nic.location);
            place(
                NicAddress::to_string(&stated.address),
                actual,
                &stated.location,
            );
        }

        // Where both name a bridge, the first one stays.
        machine
            .bridges
            .splice(..0, self.described.bridges.iter().cloned());
        machine.findings.extend(self.findings(placed, &absent));
        machine.normalize();
        placed > 0
    }

    fn findings(&self, placed: usize, absent: &[String]) -> Vec<Finding> {
        let mut findings = Vec::new();
        if placed > 0 {
            let message = format!("This topology file gives the places of {placed} devices.");
            findings.push(Severity::Info.finding(Code::OverlayApplied, &self.name, message));
        }
        if !absent.is_empty() {
            let message = format!(
                "It names devices that the node lacks: {}.",
                join(absent, ", ")
            );
            let finding = Severity::Warning.finding(Code::OverlayMismatch, &self.name, message);
            findings.push(finding.fix("Use the file that the cloud ships for this instance type."));
        }
        findings
    }
}
