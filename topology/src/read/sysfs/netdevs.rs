//! Network interfaces: whose they are, what is stacked on them, and which has the default route.

use std::collections::BTreeSet;

use super::pci::Function;
use crate::PciAddress;
use crate::read::tree::Tree;

const INTERFACES: &str = "sys/class/net";

/// The function's main interface.
pub fn of_function(tree: &dyn Tree, function: &Function) -> Option<String> {
    let folder = function.file("net");
    let mut names = tree.list(&folder);
    if names.len() > 1 {
        // In switchdev mode the representors of virtual functions are listed too.
        names.retain(|name| {
            let port = tree.text(&format!("{folder}/{name}/phys_port_name"));
            !port.is_some_and(|port| port.contains("vf") || port.contains("sf"))
        });
    }
    names.into_iter().next()
}

/// The PCI function that an interface belongs to.
pub fn function_of(tree: &dyn Tree, interface: &str) -> Option<PciAddress> {
    let path = tree.link(&format!("{INTERFACES}/{interface}"))?;
    path.rsplit('/').find_map(|name| name.parse().ok())
}

/// The bond that an interface is a member of.
pub fn bond_of(tree: &dyn Tree, interface: &str) -> Option<String> {
    let master = tree.link_name(&format!("{INTERFACES}/{interface}/master"))?;
    let is_bond = tree.exists(&format!("{INTERFACES}/{master}/bonding"));
    is_bond.then_some(master)
}

/// Whether `upper` is the interface itself, or a bond, VLAN or bridge stacked on it.
pub fn carries(tree: &dyn Tree, interface: &str, upper: &str) -> bool {
    let mut seen = BTreeSet::new();
    let mut pending = vec![interface.to_owned()];
    while let Some(name) = pending.pop() {
        if name == upper {
            return true;
        }
        let folder = format!("{INTERFACES}/{name}");
        if seen.insert(name) {
            pending.extend(tree.link_name(&format!("{folder}/master")));
            let entries = tree.entries(&folder);
            let uppers = entries
                .iter()
                .filter_map(|name| name.strip_prefix("upper_"));
            pending.extend(uppers.map(str::to_owned));
        }
    }
    false
}

/// The interface of the host's IPv4 default route. Process 1 is on the host's network even when
/// the reader is not.
pub fn default_route(tree: &dyn Tree) -> Option<String> {
    let table = tree.text("proc/1/net/route");
    best_default_route(&table.or_else(|| tree.text("proc/net/route"))?)
}

/// RoCE NICs often have default routes of their own, with higher metrics.
fn best_default_route(table: &str) -> Option<String> {
    let route = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [interface, "00000000", _, _, _, _, metric, "00000000", ..] => {
            Some((metric.parse::<u32>().ok()?, interface.to_owned()))
        }
        _ => None,
    };
    let best = table.lines().filter_map(route).min_by_key(|route| route.0);
    best.map(|(_, interface)| interface)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_route_with_the_lowest_metric_counts() {
        let table = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\n\
            rail0\t00000000\t0100000A\t0003\t0\t0\t1001\t00000000\t0\t0\t0\n\
            half\t00000000\t0100000A\t0003\t0\t0\t0\t00000080\t0\t0\t0\n\
            eth0\t00000000\t0101A8C0\t0003\t0\t0\t100\t00000000\t0\t0\t0\n";
        assert_eq!(best_default_route(table).as_deref(), Some("eth0"));
    }
}
