//! RDMA NICs of any vendor, hardware or soft.

use std::collections::{BTreeMap, BTreeSet};

use super::pci::{self, Bus, Function};
use super::{Known, Scan, netdevs, product_data};
use crate::read::identify::{self, quantity};
use crate::read::tree::Tree;
use crate::read::{ReadError, limits};
use crate::{LinkLayer, Location, Nic, NicAddress, PciAddress, Port};

pub const DEVICES: &str = "sys/class/infiniband";
const VERBS: &str = "sys/class/infiniband_verbs";

pub(super) fn nics(
    scan: &Scan,
    bus: &Bus,
    known: &Known,
    is_exclusive: bool,
) -> Result<Vec<Nic>, ReadError> {
    let tree = scan.tree;
    ReadError::check(
        tree.entries(DEVICES).len(),
        limits::PCI_FUNCTIONS,
        "RDMA devices",
    )?;
    let network = || {
        bus.functions
            .iter()
            .filter(|found| found.class.is_network())
    };
    let shows_rdma = bus.shows_drivers || tree.exists(DEVICES);
    let mut nics: Vec<Nic> = network()
        .map(|function| hardware_nic(scan, function, shows_rdma))
        .collect();
    add_soft_devices(scan, &mut nics);
    join_bonds(tree, &mut nics);
    let bonded: BTreeSet<_> = nics
        .iter()
        .flat_map(|nic| nic.bonded_with.clone())
        .collect();
    let is_capable =
        |found: &&Function| identify::presumed_rdma(found.class, found.location.pci_id);
    let capable = network()
        .filter(is_capable)
        .filter(|found| !bonded.contains(&found.address));
    let capable: BTreeSet<_> = capable
        .map(|found| NicAddress::Pci(found.address))
        .collect();
    for nic in &mut nics {
        let is_hidden = is_exclusive && !nic.rdma && nic.driver.is_some();
        nic.in_pod =
            known.moved.contains(&nic.address) || is_hidden && known.held.contains(&nic.address);
    }
    nics.retain(|nic| nic.rdma || nic.in_pod || capable.contains(&nic.address));

    let verbs_files = verbs_files(tree);
    let default_route = netdevs::default_route(tree);
    for nic in &mut nics {
        let verbs = nic
            .rdma_device
            .as_ref()
            .and_then(|name| verbs_files.get(name));
        nic.device_nodes.extend(verbs.cloned());
        if let (Some(netdev), Some(routed)) = (&nic.netdev, &default_route) {
            nic.default_route = netdevs::carries(tree, netdev, routed);
        }
    }
    product_data::add(scan, bus, &known.nics, &mut nics);
    let cards = Vec::from_iter(nics.iter().filter_map(|nic| card_of(tree, nic)));
    identify::join_ports(&mut nics, &cards);
    Ok(nics)
}

/// That of its RDMA device.
pub(super) fn folder_of(nic: &Nic) -> Option<String> {
    let name = nic.rdma_device.as_ref()?;
    Some(match nic.address.pci() {
        Some(address) => pci::file(address, &format!("infiniband/{name}")),
        None => format!("{DEVICES}/{name}"),
    })
}

fn card_of(tree: &dyn Tree, nic: &Nic) -> Option<(PciAddress, String)> {
    let (address, name) = (nic.address.pci()?, nic.rdma_device.as_ref()?);
    let guid = tree.text(&pci::file(
        address,
        &format!("infiniband/{name}/sys_image_guid"),
    ))?;
    Some((address, guid))
}

fn hardware_nic(scan: &Scan, function: &Function, shows_rdma: bool) -> Nic {
    let tree = scan.tree;
    let (class, pci_id) = (function.class, function.location.pci_id);
    let mut nic = Nic::new(NicAddress::Pci(function.address), function.location.clone());
    nic.driver.clone_from(&function.driver);
    nic.netdev = netdevs::of_function(tree, function);
    nic.link_layer = identify::link_layer(class, pci_id);
    nic.rdma = !shows_rdma && identify::presumed_rdma(class, pci_id);

    let folder = function.file("infiniband");
    if let Some(name) = tree.list(&folder).into_iter().next() {
        let count = tree.text(&function.file("sriov_numvfs"));
        nic.virtual_functions = count.and_then(|text| text.parse().ok()).filter(|&n| n > 0);
        attach_device(scan, &mut nic, &folder, name);
    }
    nic
}

/// Soft RoCE and soft iWARP name the interface that they run on.
fn add_soft_devices(scan: &Scan, nics: &mut Vec<Nic>) {
    for name in scan.tree.list(DEVICES) {
        let Some(interface) = scan.tree.text(&format!("{DEVICES}/{name}/parent")) else {
            continue;
        };
        if nics
            .iter()
            .any(|nic| nic.rdma_device.as_ref() == Some(&name))
        {
            continue;
        }
        let function = netdevs::function_of(scan.tree, &interface).map(NicAddress::Pci);
        let is_host = |nic: &Nic| Some(&nic.address) == function.as_ref();
        let position = nics.iter().position(is_host).unwrap_or_else(|| {
            let address = NicAddress::Virtual(interface.clone());
            nics.push(Nic::new(address, Location::default()));
            nics.len() - 1
        });
        let nic = &mut nics[position];
        if nic.rdma_device.is_none() {
            nic.netdev = Some(interface);
            attach_device(scan, nic, DEVICES, name);
        }
    }
}

fn attach_device(scan: &Scan, nic: &mut Nic, folder: &str, name: String) {
    let ports = format!("{folder}/{name}/ports");
    for number in scan.tree.numbered(&ports, "") {
        let file = |name| format!("{ports}/{number}/{name}");
        let port = Port::new(number, scan.value(&nic.address, &file("state"), state));
        let up = port.up;
        nic.ports.push(port);
        match scan.tree.text(&file("link_layer")).as_deref() {
            _ if nic.ports.len() > 1 && up != Some(true) => {}
            Some("InfiniBand") => nic.link_layer = Some(LinkLayer::Infiniband),
            Some("Ethernet") => nic.link_layer = Some(LinkLayer::Ethernet),
            _ => {}
        }
        // A port that is down reports some default rate.
        let rate = scan.tree.text(&file("rate")).filter(|_| up != Some(false));
        let rates = rate.as_deref().and_then(quantity).into_iter();
        nic.rate_gbps = rates.chain(nic.rate_gbps).reduce(f64::max);
    }
    nic.rdma = true;
    nic.rdma_device = Some(name);
}

/// Parses `4: ACTIVE`.
fn state(text: &str) -> Option<u8> {
    text.split_once(':')?.0.parse().ok()
}

/// The members of a hardware bond have one RDMA device between them.
fn join_bonds(tree: &dyn Tree, nics: &mut [Nic]) {
    let bond_of = |nic: &Nic| netdevs::bond_of(tree, nic.netdev.as_ref()?);
    let bonds: Vec<Option<String>> = nics.iter().map(bond_of).collect();
    let mut without_device: BTreeMap<&String, Vec<PciAddress>> = BTreeMap::new();
    for (nic, bond) in nics.iter().zip(&bonds) {
        if let (NicAddress::Pci(address), Some(bond), false) = (&nic.address, bond, nic.rdma) {
            without_device.entry(bond).or_default().push(*address);
        }
    }
    for (nic, bond) in nics.iter_mut().zip(&bonds) {
        if let (Some(bond), true) = (bond, nic.rdma) {
            nic.bonded_with = without_device.remove(bond).unwrap_or_default();
            nic.netdev = Some(bond.clone());
        }
    }
}

/// Each RDMA device's file. Its number has nothing to do with the one in the device's name.
fn verbs_files(tree: &dyn Tree) -> BTreeMap<String, String> {
    let file = |number| {
        let device = tree.text(&format!("{VERBS}/uverbs{number}/ibdev"))?;
        Some((device, format!("/dev/infiniband/uverbs{number}")))
    };
    let numbers = tree.numbered(VERBS, "uverbs");
    numbers.into_iter().filter_map(file).collect()
}
