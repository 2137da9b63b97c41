//! A NIC's RoCE addresses and interrupts.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use crate::read::sysfs::pci::file;
use crate::read::tree::Tree;
use crate::{CpuSet, LinkLayer, Location, Machine, Nic, NumaNode, PciAddress};

/// The kernel fills a table of hundreds from its start, and leaves holes where addresses have gone.
const GID_SLOTS: u32 = 32;
/// More than any NIC spreads over the CPUs for itself.
const INTERRUPTS: usize = 256;

pub fn is_routable(gid: &str) -> bool {
    gid.parse::<Ipv6Addr>()
        .is_ok_and(|gid| !gid.is_unspecified() && !gid.is_unicast_link_local())
}

pub fn has_roce_address(tree: &dyn Tree, nic: &Nic, device: &str) -> Option<bool> {
    if nic.link_layer != Some(LinkLayer::Ethernet) {
        return None;
    }
    let port = nic.ports.iter().find(|port| port.up == Some(true))?;
    let folder = format!("{device}/ports/{}", port.number);
    let gid = |slot| tree.text(&format!("{folder}/gids/{slot}"));
    if (0..GID_SLOTS).filter_map(gid).any(|gid| is_routable(&gid)) {
        return Some(true);
    }
    // iWARP has no such table, and a capture may have only its first slot.
    tree.text(&format!("{folder}/gid_attrs/types/1"))
        .map(|_| false)
}

pub fn interrupt_node(
    tree: &dyn Tree,
    machine: &Machine,
    nic: PciAddress,
    location: &Location,
) -> Option<u32> {
    let own = machine.numa_node(machine.cpu_node_of(location)?)?;
    let is_near =
        |node: &&NumaNode| node.id == own.id || own.socket.is_some() && node.socket == own.socket;
    let near: CpuSet = machine
        .numa_nodes
        .iter()
        .filter(is_near)
        .map(|node| &node.cpus)
        .collect();
    let cpus_of = |interrupt| {
        let list = |name| tree.text(&format!("proc/irq/{interrupt}/{name}"));
        let list = list("effective_affinity_list").or_else(|| list("smp_affinity_list"))?;
        list.parse::<CpuSet>().ok()
    };
    let interrupts = tree.numbered(&file(nic, "msi_irqs"), "").into_iter();
    let served = Vec::from_iter(interrupts.take(INTERRUPTS).filter_map(cpus_of));
    let mut far = BTreeMap::<u32, usize>::new();
    for cpus in served.iter().filter(|cpus| !cpus.overlaps(&near)) {
        let node = machine
            .numa_nodes
            .iter()
            .find(|node| node.cpus.overlaps(cpus));
        node.into_iter()
            .for_each(|node| *far.entry(node.id).or_default() += 1);
    }
    // A driver with a queue for every CPU must put some on the other socket.
    let served_near = served.len() - far.values().sum::<usize>();
    match far.into_iter().max_by_key(|&(_, count)| count) {
        _ if served.is_empty() => None,
        Some((node, _)) if 2 * served_near < served.len().min(near.len()) => Some(node),
        _ => Some(own.id),
    }
}
