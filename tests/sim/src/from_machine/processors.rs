//! A machine's CPUs and NUMA nodes.

use std::collections::BTreeMap;

use topo_topology::{CpuSet, Machine};

use super::pci;
use crate::{Cpu, NumaNode, Processors};

/// What each node gets when the source lists no CPUs at all.
const MADE_UP_CPUS: u32 = 32;

pub fn describe(machine: &Machine) -> Processors {
    let mut nodes: BTreeMap<u32, _> = machine
        .numa_nodes
        .iter()
        .map(|it| (it.id, it.clone()))
        .collect();
    let of_devices = pci::locations(machine).filter_map(|location| location.numa_node);
    for id in of_devices.chain(nodes.is_empty().then_some(0)) {
        nodes.entry(id).or_insert(topo_topology::NumaNode {
            id,
            ..Default::default()
        });
    }
    if nodes.values().all(|node| node.cpus.is_empty()) {
        for (index, node) in (0..).zip(nodes.values_mut()) {
            node.cpus = (index * MADE_UP_CPUS..(index + 1) * MADE_UP_CPUS).collect();
        }
    }

    let mut cpus = BTreeMap::new();
    for (index, node) in (0..).zip(nodes.values()) {
        for id in node.cpus.iter() {
            // A group's lowest CPU serves as its number.
            let group = |groups: &[CpuSet]| groups.iter().find(|it| it.contains(id))?.first();
            cpus.entry(id).or_insert(Cpu {
                id,
                socket: node.socket.unwrap_or(index),
                core: group(&node.cores).unwrap_or(id),
                l3: group(&node.l3_groups),
                numa: node.id,
                online: true,
            });
        }
    }
    let distance = |from, to| {
        machine
            .numa_distance(from, to)
            .unwrap_or(if from == to { 10 } else { 20 })
    };
    let numa_nodes = nodes.keys().map(|&id| NumaNode {
        id,
        memory_mib: match machine.numa_node(id) {
            Some(node) if node.memoryless => 0,
            _ => 64 << 10,
        },
        distances: nodes.keys().map(|&other| distance(id, other)).collect(),
    });
    Processors {
        model: "Generic processor".into(),
        cpus: cpus.into_values().collect(),
        numa_nodes: numa_nodes.collect(),
    }
}
