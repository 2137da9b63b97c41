//! NUMA nodes with their cores and L3 caches.

use std::collections::{HashMap, HashSet};

use super::of_type;
use crate::read::xml::Element;
use crate::read::{ReadError, limits};
use crate::{CpuSet, NumaNode};

pub fn numa_nodes(objects: &[&Element]) -> Result<Vec<NumaNode>, ReadError> {
    let mut nodes = Vec::new();
    for object in of_type(objects, "NUMANode") {
        ReadError::check(nodes.len() + 1, limits::NUMA_NODES, "NUMA nodes")?;
        nodes.push(node(object.parsed("os_index").unwrap_or(0), cpus(object)?));
    }
    if let ([], Some(whole_machine)) = (&nodes[..], objects.first()) {
        // Version 1 leaves out a machine's only node.
        nodes.push(node(0, cpus(whole_machine)?));
    }
    nodes.sort_by_key(|node| node.id);
    nodes.dedup_by_key(|node| node.id);

    // Memory without CPUs (HBM, CXL, a GPU's) lists the CPUs near it, and has the higher number.
    let mut home = HashMap::new();
    for (position, node) in nodes.iter_mut().enumerate() {
        let is_own = |cpu: &u32| *home.entry(*cpu).or_insert(position) == position;
        node.cpus = node.cpus.iter().filter(is_own).collect();
    }
    let nodes_of = |group: &CpuSet| {
        let positions = group.iter().filter_map(|cpu| home.get(&cpu).copied());
        positions.collect::<std::collections::BTreeSet<usize>>()
    };
    let mut claimed = HashSet::new();
    for object in objects {
        let is = |kind| object.has("type", kind);
        let is_l3 = is("L3Cache") || is("Cache") && object.has("depth", "3");
        let (is_core, is_socket) = (is("Core"), is("Package") || is("Socket"));
        if !(is_l3 || is_core || is_socket) {
            continue;
        }
        let (group, index) = (cpus(object)?, object.parsed("os_index"));
        if !is_socket && !group.iter().all(|cpu| claimed.insert((is_core, cpu))) {
            return Err(ReadError::Invalid("cores or caches overlap".into()));
        }
        for position in nodes_of(&group) {
            let node = &mut nodes[position];
            if is_l3 {
                node.l3_groups.push(group.clone());
            } else if is_core {
                node.cores.push(group.intersection(&node.cpus));
            } else {
                node.socket = node.socket.or(index);
            }
        }
    }
    for node in &mut nodes {
        node.cores.sort();
        node.l3_groups.sort();
    }
    Ok(nodes)
}

fn node(id: u32, cpus: CpuSet) -> NumaNode {
    NumaNode {
        id,
        cpus,
        ..NumaNode::default()
    }
}

fn cpus(object: &Element) -> Result<CpuSet, ReadError> {
    let mask = |name| object.attribute(name).map(CpuSet::from_mask).transpose();
    let cpus = mask("cpuset")?.unwrap_or_default();
    // Only version 1 keeps offline CPUs in `cpuset`.
    Ok(mask("online_cpuset")?.map_or(cpus.clone(), |online| cpus.intersection(&online)))
}
