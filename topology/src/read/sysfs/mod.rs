//! Reads sysfs and procfs. What cannot be read becomes a finding, never an error.

mod amd;
mod amd_use;
mod cpus;
pub(super) mod gpu_metrics;
mod gpus;
mod kfd;
mod netdevs;
pub(super) mod nvidia;
pub(super) mod pci;
mod port_counters;
mod product_data;
mod rdma;
mod virtual_functions;
mod vitals;

use std::cell::RefCell;
use std::io::ErrorKind;

pub use amd_use::amd_readings;
pub use nvidia::{NvidiaInformation, NvmlGpu};
pub use port_counters::port_reading;
pub use virtual_functions::{VirtualFunction, virtual_functions};
pub use vitals::{health_signals, vitals};

use super::tree::{Tree, trimmed};
use super::{ReadError, identify, limits};
use crate::{Code, Drive, Finding, Machine, Nic, NicAddress, NumaNode, Severity};

/// What the caller knows about a host besides its files.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Known {
    /// What NVML says about the GPUs.
    pub nvml: Vec<NvmlGpu>,
    /// What has been read of them in procfs already.
    pub information: NvidiaInformation,
    /// The NICs of an earlier scan. Their product data is slow to read and does not change.
    pub nics: Vec<Nic>,
    /// The NICs that are in pods, where their RDMA devices may be out of sight.
    pub moved: Vec<NicAddress>,
    /// The NICs of the pairs that pods hold. In the kernel's exclusive RDMA mode, a CNI may have
    /// moved their RDMA devices out of sight.
    pub held: Vec<NicAddress>,
}

pub fn read(tree: &dyn Tree, known: &Known) -> Result<Machine, ReadError> {
    let scan = Scan {
        tree,
        findings: RefCell::default(),
    };
    let kfd = kfd::read(tree)?;
    let mut numa_nodes = cpus::numa_nodes(tree)?;
    if numa_nodes.is_empty() {
        let node = |&id| NumaNode {
            id,
            ..NumaNode::default()
        };
        numa_nodes = kfd.cpu_nodes.iter().map(node).collect();
    }
    let bus = pci::Bus::read(&scan, &numa_nodes);
    if numa_nodes.is_empty() && !tree.exists(pci::DEVICES) && kfd.gpu_nodes.is_empty() {
        return Err(ReadError::NoSysfs);
    }
    ReadError::check(bus.functions.len(), limits::PCI_FUNCTIONS, "PCI devices")?;

    let netns_mode = tree.text("sys/module/ib_core/parameters/netns_mode");
    let exclusive_rdma = netns_mode.as_deref() == Some("N");
    let mut machine = Machine {
        gpus: gpus::read(&scan, &bus, &kfd, known)?,
        nics: rdma::nics(&scan, &bus, known, exclusive_rdma)?,
        drives: drives(tree, &bus),
        exclusive_rdma,
        numa_nodes,
        ..Machine::default()
    };
    identify::drop_plain_ethernet(&mut machine);
    pci::add_bridges(tree, &mut machine);
    machine.findings = scan.findings.into_inner();
    Ok(machine)
}

fn drives(tree: &dyn Tree, bus: &pci::Bus) -> Vec<Drive> {
    let drive = |function: &pci::Function| Drive {
        address: function.address,
        name: tree.list(&function.file("nvme")).into_iter().next(),
        location: function.location.clone(),
    };
    let drives = bus.functions.iter().filter(|found| found.class.is_nvme());
    drives.map(drive).collect()
}

/// One pass over a tree, and the trouble that it meets.
struct Scan<'a> {
    tree: &'a dyn Tree,
    findings: RefCell<Vec<Finding>>,
}

impl Scan<'_> {
    /// A value that pairing depends on. A file that is there but unusable gives a finding.
    fn value<T>(
        &self,
        subject: impl ToString,
        path: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let cause = match self.tree.read(path) {
            Ok(content) => match parse(&trimmed(&content)) {
                Some(value) => return Some(value),
                None => "its content cannot be parsed".to_owned(),
            },
            Err(error) if error.kind() == ErrorKind::NotFound => return None,
            Err(error) => error.to_string(),
        };
        self.unreadable(subject, format!("/{path} cannot be read: {cause}"));
        None
    }

    fn unreadable(&self, subject: impl ToString, message: String) {
        let finding = Severity::Warning.finding(Code::DeviceUnreadable, subject, message);
        let finding = finding.fix("Look for this device's errors in the kernel log (dmesg).");
        self.findings.borrow_mut().push(finding);
    }
}
