//! What an admin can change about pairing.

use wildmatch::WildMatch;

use crate::{CpuSet, Machine, Nic, NicAddress, NumaNode, PathClass};

/// The settings that pairs depend on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Policy {
    /// NICs that are compute NICs whatever else speaks against it. An entry is a PCI address, a
    /// PCI ID, an RDMA name or an interface name; `*` and `?` are wildcards.
    pub include_nics: Vec<String>,
    /// NICs that are never paired, in the same form. This list wins.
    pub exclude_nics: Vec<String>,
    /// The worst path that a pair may have.
    pub max_path: PathClass,
    /// CPUs that are in no slice. None keeps each socket's first core.
    pub reserved_cpus: Option<CpuSet>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            include_nics: Vec::new(),
            exclude_nics: Vec::new(),
            max_path: PathClass::Sys,
            reserved_cpus: None,
        }
    }
}

impl Policy {
    /// The cores that are in no slice.
    pub fn reserved(&self, machine: &Machine) -> CpuSet {
        let nodes = || machine.numa_nodes.iter();
        let first_of_socket = |node: &NumaNode| {
            let is_beside =
                |other: &&NumaNode| node.socket.is_some() && other.socket == node.socket;
            let socket = nodes().filter(is_beside).chain([node]);
            socket.filter_map(|node| node.cpus.first()).min()
        };
        let named = self.reserved_cpus.clone();
        let named = named.unwrap_or_else(|| nodes().filter_map(first_of_socket).collect());
        let cores: Vec<CpuSet> = nodes().flat_map(NumaNode::whole_cores).collect();
        cores.iter().filter(|core| core.overlaps(&named)).collect()
    }

    pub(crate) fn includes(&self, nic: &Nic) -> bool {
        self.include_nics.iter().any(|entry| names(entry, nic))
    }

    pub(crate) fn excludes(&self, nic: &Nic) -> bool {
        self.exclude_nics.iter().any(|entry| names(entry, nic))
    }
}

fn names(entry: &str, nic: &Nic) -> bool {
    if let Ok(address) = entry.parse() {
        return nic.address == NicAddress::Pci(address) || nic.bonded_with.contains(&address);
    }
    let pattern = WildMatch::new_case_insensitive(entry.trim());
    let names = [
        Some(nic.address.to_string()),
        nic.location.pci_id.map(|id| id.to_string()),
        nic.rdma_device.clone(),
        nic.netdev.clone(),
    ];
    names.iter().flatten().any(|name| pattern.matches(name))
}
