//! Turns each GPU's binding into its pairs, and judges their health.

use super::{Binding, slices};
use crate::{Gpu, Machine, Nic, NotOffered, Pair, PathClass, join};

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
        let paths = nics
            .iter()
            .map(|nic| machine.route(&gpu.location, &nic.location).class);
        let shares = |other: &Binding| {
            other.gpu != binding.gpu && other.nics.iter().any(|nic| binding.nics.contains(nic))
        };
        let reason = fault(gpu, &nics);
        let whole = Pair {
            id: gpu.uuid.clone().unwrap_or_else(|| gpu.address.to_string()),
            rail: binding.rail,
            gpu: gpu.address,
            partition: None,
            nics: binding.nics.clone(),
            shared_nic: bindings.iter().any(shares),
            path: PathClass::worst(paths).unwrap_or(PathClass::Unknown),
            numa_node: machine.cpu_node_of(&gpu.location),
            cpus: binding.cpus.clone(),
            healthy: reason.is_none(),
            reason,
        };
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

fn fault(gpu: &Gpu, nics: &[&Nic]) -> Option<String> {
    let names = || join(nics.iter().map(|nic| nic.name()), ", ");
    match gpu.not_offered {
        Some(NotOffered::Missing) => Some("the GPU has left the bus".to_owned()),
        Some(NotOffered::NoDriver) => Some("the GPU has lost its driver".to_owned()),
        Some(_) => Some("the GPU cannot be opened".to_owned()),
        None if nics.iter().all(|nic| !nic.rdma) => Some(format!("no RDMA on {}", names())),
        None if nics.iter().all(|nic| nic.is_down()) => Some(format!("NIC down: {}", names())),
        None => None,
    }
}
