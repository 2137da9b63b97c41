//! NUMA nodes with their cores and L3 caches.

use crate::read::tree::Tree;
use crate::read::{ReadError, limits};
use crate::{CpuSet, NumaNode};

const NODES: &str = "sys/devices/system/node";
const CPUS: &str = "sys/devices/system/cpu";

pub fn numa_nodes(tree: &dyn Tree) -> Result<Vec<NumaNode>, ReadError> {
    let online = cpu_list(tree, &format!("{CPUS}/online"));
    let ids = tree.numbered(NODES, "node");
    ReadError::check(ids.len(), limits::NUMA_NODES, "NUMA nodes")?;
    if ids.is_empty() {
        // A kernel built without NUMA has all its CPUs in one place.
        return Ok(Vec::from_iter(online.map(|cpus| node(tree, 0, cpus))));
    }
    let list = |id| cpu_list(tree, &format!("{NODES}/node{id}/cpulist")).unwrap_or_default();
    let lists: Vec<CpuSet> = ids.iter().map(list).collect();
    ReadError::check(lists.iter().map(CpuSet::len).sum(), limits::CPUS, "CPUs")?;
    let with_memory = cpu_list(tree, &format!("{NODES}/has_memory"));
    let read_node = |(&id, listed): (&u32, CpuSet)| {
        let cpus = match &online {
            Some(online) => listed.intersection(online),
            None => listed,
        };
        let distances = distances(tree, id).filter(|row| row.len() == ids.len());
        NumaNode {
            distances: distances.unwrap_or_default(),
            memoryless: with_memory
                .as_ref()
                .is_some_and(|nodes| !nodes.contains(id)),
            ..node(tree, id, cpus)
        }
    };
    Ok(ids.iter().zip(lists).map(read_node).collect())
}

fn node(tree: &dyn Tree, id: u32, cpus: CpuSet) -> NumaNode {
    let socket = |cpu| {
        let package = tree.text(&format!("{CPUS}/cpu{cpu}/topology/physical_package_id"));
        package?.parse().ok()
    };
    let core = |cpu| {
        let path = format!("{CPUS}/cpu{cpu}/topology/thread_siblings_list");
        Some(cpu_list(tree, &path)?.intersection(&cpus))
    };
    NumaNode {
        id,
        socket: cpus.first().and_then(socket),
        cores: groups(&cpus, core),
        l3_groups: groups(&cpus, |cpu| l3_group(tree, cpu)),
        cpus,
        ..NumaNode::default()
    }
}

/// Asks only the first CPU of each group, which saves most of the reads on a large machine.
/// A CPU that several groups claim stays in the first.
fn groups(cpus: &CpuSet, group_of: impl Fn(u32) -> Option<CpuSet>) -> Vec<CpuSet> {
    let mut grouped = CpuSet::default();
    let mut groups = Vec::new();
    for cpu in cpus.iter() {
        if grouped.contains(cpu) {
            continue;
        }
        if let Some(group) = group_of(cpu).filter(|group| group.contains(cpu)) {
            groups.push(group.without(&grouped));
            grouped = grouped.union(&group);
        }
    }
    groups
}

fn l3_group(tree: &dyn Tree, cpu: u32) -> Option<CpuSet> {
    let caches = format!("{CPUS}/cpu{cpu}/cache");
    let is_l3 = |index: &u32| {
        let level = tree.text(&format!("{caches}/index{index}/level"));
        level.as_deref() == Some("3")
    };
    let usual = Some(3).filter(is_l3);
    let index = usual.or_else(|| tree.numbered(&caches, "index").into_iter().find(is_l3))?;
    // Older POWER kernels give only the mask.
    let mask = || tree.text(&format!("{caches}/index{index}/shared_cpu_map"));
    cpu_list(tree, &format!("{caches}/index{index}/shared_cpu_list"))
        .or_else(|| CpuSet::from_mask(&mask()?).ok())
}

fn distances(tree: &dyn Tree, id: u32) -> Option<Vec<u32>> {
    let row = tree.text(&format!("{NODES}/node{id}/distance"))?;
    row.split_whitespace().map(|n| n.parse().ok()).collect()
}

fn cpu_list(tree: &dyn Tree, path: &str) -> Option<CpuSet> {
    tree.text(path)?.parse().ok()
}
