//! What only their Vital Product Data tells about NICs.
//!
//! A card can take a second to give it. So it is read only where it can matter, and what an earlier
//! scan has learnt is not asked again.

use std::collections::{BTreeMap, BTreeSet};

use super::Scan;
use super::pci::{self, Bus, Function};
use crate::read::identify::{DATA_DIRECT, MELLANOX, NVIDIA, is_bluefield};
use crate::read::tree::Tree;
use crate::read::vpd::Vpd;
use crate::{Code, DataDirect, Nic, PciAddress, Severity};

pub(super) fn add(scan: &Scan, bus: &Bus, known: &[Nic], nics: &mut [Nic]) {
    let management_slots = nvlink_management_slots(scan.tree, bus, known);
    let data_direct = data_direct_functions(scan, bus, known);
    for nic in nics {
        let Some(address) = nic.address.pci() else {
            continue;
        };
        nic.manages_nvlink = management_slots.contains(&address.slot());
        nic.data_direct = data_direct.get(&address).map(|function| DataDirect {
            address: function.address,
            location: function.location.clone(),
        });
        if nic.location.pci_id.is_some_and(is_bluefield) {
            let before = known_at(known, address).and_then(|nic| nic.part_number.clone());
            nic.part_number = before.or_else(|| read(scan.tree, address).part_number);
        }
    }
}

fn read(tree: &dyn Tree, address: PciAddress) -> Vpd {
    Vpd::parse(&tree.read(&pci::file(address, "vpd")).unwrap_or_default())
}

fn known_at(known: &[Nic], address: PciAddress) -> Option<&Nic> {
    known.iter().find(|nic| nic.address.pci() == Some(address))
}

fn made_by(bus: &Bus, vendor: u16) -> impl Iterator<Item = &Function> {
    let is_theirs =
        move |found: &&Function| found.location.pci_id.is_some_and(|id| id.vendor == vendor);
    bus.functions.iter().filter(is_theirs)
}

/// On HGX B200 and later a ConnectX with several functions manages the NVSwitches, and only the
/// product data of some of them tells it from a real NIC.
fn nvlink_management_slots(tree: &dyn Tree, bus: &Bus, known: &[Nic]) -> BTreeSet<PciAddress> {
    if made_by(bus, NVIDIA).next().is_none() {
        return BTreeSet::new();
    }
    let later_functions = made_by(bus, MELLANOX).filter(|found| found.address.function > 0);
    let shared: BTreeSet<_> = later_functions.map(|found| found.address.slot()).collect();
    let is_marked = |function: &&Function| match known_at(known, function.address) {
        Some(nic) => nic.manages_nvlink,
        None => read(tree, function.address).manages_nvlink,
    };
    made_by(bus, MELLANOX)
        .filter(|function| shared.contains(&function.address.slot()))
        .filter(is_marked)
        .map(|function| function.address.slot())
        .collect()
}

/// By the address of each NIC that has one, its Data Direct function.
fn data_direct_functions<'a>(
    scan: &Scan,
    bus: &'a Bus,
    known: &[Nic],
) -> BTreeMap<PciAddress, &'a Function> {
    let is_data_direct = |found: &&Function| found.location.pci_id == Some(DATA_DIRECT);
    let functions = Vec::from_iter(bus.functions.iter().filter(is_data_direct));
    if functions.is_empty() {
        return BTreeMap::new();
    }
    let chip_of = |function: &Function| read(scan.tree, function.address).chip_id;
    let by_chip = std::cell::LazyCell::new(|| {
        BTreeMap::from_iter(
            functions
                .iter()
                .filter_map(|&found| Some((chip_of(found)?, found))),
        )
    });
    // The ports of one slot are one chip's, so one of them answers for all.
    let mut by_slot = BTreeMap::new();
    let mut by_nic = BTreeMap::new();
    for nic in made_by(bus, MELLANOX).filter(|found| found.class.is_network()) {
        let as_before = || {
            let before = known_at(known, nic.address)?.data_direct.as_ref()?;
            functions
                .iter()
                .copied()
                .find(|found| found.address == before.address)
        };
        let as_read = || {
            nic.location.pci_id.filter(|&id| !is_bluefield(id))?;
            let chip = chip_of(nic)?;
            by_chip.get(&chip).copied()
        };
        let own = by_slot.entry(nic.address.slot()).or_insert(None);
        *own = own.or_else(as_before).or_else(as_read);
        by_nic.extend(own.map(|function| (nic.address, function)));
    }
    let claimed = BTreeSet::from_iter(by_nic.values().map(|function| function.address));
    for orphan in functions
        .iter()
        .filter(|found| !claimed.contains(&found.address))
    {
        let message = "No NIC's product data matches that of this Data Direct function, so the GPU \
            beside it may be paired with the wrong NIC.";
        let fix = "Read the machine as root, because only root may read the vpd files in sysfs. \
            As root, run rdma-core's `rdma_topo topo` to see whether the NIC is there.";
        let finding = Severity::Warning.finding(Code::DeviceUnreadable, orphan.address, message);
        scan.findings.borrow_mut().push(finding.fix(fix));
    }
    by_nic
}
