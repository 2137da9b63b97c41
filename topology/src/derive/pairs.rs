//! Turns each GPU's binding into its pairs, and marks those that show a fault now.

use super::{Binding, slices};
use crate::health::Fault;
use crate::{Machine, Nic, Pair, PathClass};

pub(super) fn list(machine: &Machine, bindings: &[Binding]) -> Vec<Pair> {
    let mut pairs = Vec::new();
    for binding in bindings.iter().filter(|binding| binding.listed) {
        let Some(gpu) = machine.gpu(binding.gpu) else {
            continue;
        };
        let nics: Vec<&Nic> = binding
            .nics
            .iter()
            .filter_map(|nic| machine.nic(nic))
            .collect();
        let paths = nics.iter().map(|nic| machine.route_to_nic(gpu, nic).class);
        let shares = |other: &Binding| {
            other.gpu != binding.gpu && other.nics.iter().any(|nic| binding.nics.contains(nic))
        };
        let mut whole = Pair {
            id: gpu.uuid.clone().unwrap_or_else(|| gpu.address.to_string()),
            rail: binding.rail,
            gpu: gpu.address,
            partition: None,
            nics: binding.nics.clone(),
            awaited_nics: binding.awaited.clone(),
            shared_nic: bindings.iter().any(shares),
            path: PathClass::worst(paths).unwrap_or(PathClass::Unknown),
            numa_node: machine.cpu_node_of(&gpu.location),
            cpus: binding.cpus.clone(),
            healthy: true,
            cause: None,
            reason: None,
            remedy: None,
        };
        if let Some(fault) = Fault::of_gpu(gpu) {
            whole.withdraw(fault.code(), fault.reason(&[]));
        } else if let Some(fault) = Fault::of_all(&nics, Fault::of_nic) {
            whole.withdraw(fault.code(), fault.reason(&nics));
        }
        let indexes = || gpu.partitions.iter().map(|partition| partition.index);
        match indexes().max() {
            None | Some(0) => pairs.push(whole),
            Some(last) => pairs.extend(indexes().map(|index| Pair {
                id: format!("{}-p{index}", whole.id),
                partition: Some(index),
                cpus: slices::split(machine, &whole.cpus, index, last.saturating_add(1)),
                ..whole.clone()
            })),
        }
    }
    pairs
}
