//! A choice in words.

use std::collections::BTreeSet;

use super::problem::root_port;
use crate::{Gpu, Pair, PathClass, Topology, counted, join};

/// What is true of `chosen`, one line for each criterion that applies, in their order.
/// `free` is what it was chosen from.
pub fn explain(topology: &Topology, chosen: &[&Pair], free: &[&Pair]) -> Vec<String> {
    let addresses: BTreeSet<_> = chosen.iter().map(|pair| pair.gpu).collect();
    let gpus: Vec<&Gpu> = addresses
        .iter()
        .filter_map(|&gpu| topology.machine.gpu(gpu))
        .collect();
    let rails: BTreeSet<u32> = chosen.iter().map(|pair| pair.rail).collect();
    let shared = chosen.iter().filter(|pair| pair.shared_nic).count();
    let is_partitioned = chosen.iter().any(|pair| pair.partition.is_some());
    let lines = [
        degraded(topology, chosen, free),
        connection(topology, &gpus),
        numa_nodes(chosen),
        branches(&gpus).filter(|_| chosen.iter().all(|pair| pair.path != PathClass::Unknown)),
        PathClass::worst(chosen.iter().map(|pair| pair.path)).map(|worst| match worst {
            PathClass::Unknown => "The paths to the NICs are unknown.".to_owned(),
            worst => format!("No path to a NIC is worse than {worst}."),
        }),
        (shared > 0).then(|| format!("Pairs whose NIC also serves another GPU: {shared}.")),
        is_partitioned.then(|| format!("The partitions are on {}.", counted(gpus.len(), "GPU"))),
        Some(leftovers(chosen, free)),
        Some(format!(
            "Of equal choices, this has the lowest rails: {}.",
            join(rails, ", ")
        )),
    ];
    lines.into_iter().flatten().collect()
}

fn degraded(topology: &Topology, chosen: &[&Pair], free: &[&Pair]) -> Option<String> {
    let all = topology.degradations().into_iter();
    let degraded = all.filter(|(pair, it)| it.is_some() && free.contains(pair));
    match (
        degraded.clone().count(),
        degraded.filter(|(pair, _)| chosen.contains(pair)).count(),
    ) {
        (0, _) => None,
        (all, 0) => Some(format!("It passes over {}.", counted(all, "degraded pair"))),
        (_, taken) => Some(format!(
            "No other pairs are free, so it takes {}.",
            counted(taken, "degraded pair")
        )),
    }
}

fn connection(topology: &Topology, gpus: &[&Gpu]) -> Option<String> {
    let has_links = topology
        .machine
        .gpus
        .iter()
        .any(|gpu| !gpu.interconnects.is_empty());
    let name = gpus
        .get(1)
        .filter(|_| has_links)?
        .vendor
        .interconnect_name();
    let couples = (0..gpus.len()).flat_map(|a| (0..a).map(move |b| (gpus[a], gpus[b])));
    let linked = couples
        .clone()
        .filter(|(a, b)| a.connection_to(b) > 0)
        .count();
    Some(match couples.count() {
        all if all == linked => format!("{name} joins every GPU to every other."),
        all => format!("{name} joins {linked} of the {all} couples of GPUs."),
    })
}

fn numa_nodes(chosen: &[&Pair]) -> Option<String> {
    let nodes: Option<BTreeSet<u32>> = chosen.iter().map(|pair| pair.numa_node).collect();
    let nodes = nodes?;
    Some(match nodes.len() {
        1 => format!("Everything is on NUMA node {}.", join(nodes, "")),
        _ => format!("The pairs span NUMA nodes {}.", join(nodes, ", ")),
    })
}

fn branches(gpus: &[&Gpu]) -> Option<String> {
    let ports: Vec<_> = gpus
        .iter()
        .map(|gpu| root_port(gpu))
        .collect::<Option<_>>()?;
    let distinct = (0..ports.len()).filter(|&at| !ports[..at].contains(&ports[at]));
    let branches = counted(distinct.count(), "branch");
    (gpus.len() > 1).then(|| format!("The GPUs are on {branches} of the PCIe tree."))
}

fn leftovers(chosen: &[&Pair], free: &[&Pair]) -> String {
    let left: Vec<_> = free.iter().filter(|pair| !chosen.contains(pair)).collect();
    let on_node = |node| {
        left.iter()
            .filter(|pair| pair.numa_node == Some(node))
            .count()
    };
    let nodes: BTreeSet<u32> = left.iter().filter_map(|pair| pair.numa_node).collect();
    let places = nodes
        .iter()
        .map(|&node| format!("{} on NUMA node {node}", on_node(node)));
    match join(places, ", ") {
        places if places.is_empty() => format!("It leaves {} free.", counted(left.len(), "pair")),
        places => format!("It leaves {} free: {places}.", counted(left.len(), "pair")),
    }
}
