//! A request, reduced to small numbers per physical GPU.

use std::collections::BTreeMap;

use crate::{Gpu, Machine, Pair, PciAddress, Topology};

pub struct Problem {
    /// The GPUs that have free pairs, in rail order.
    pub gpus: Vec<Candidate>,
    pub count: usize,
}

pub struct Candidate {
    /// Positions of its free pairs in the topology, the required ones first.
    pub pairs: Vec<usize>,
    pub required: usize,
    /// For each candidate, how far the link to it falls short of the best link.
    pub shortfalls: Vec<u64>,
    /// Its NUMA node, root port and switch. A group goes by the position of its first member.
    pub places: [usize; 3],
    /// The candidates in each of those places, as bits.
    pub neighbours: [u64; 3],
    pub island: usize,
    pub path_cost: u64,
    pub shares_nic: bool,
}

impl Problem {
    pub fn new(topology: &Topology, is_free: &[bool], is_required: &[bool], count: usize) -> Self {
        let machine = &topology.machine;
        let mut by_gpu: BTreeMap<(u32, PciAddress), Vec<usize>> = BTreeMap::new();
        for (position, pair) in topology
            .pairs
            .iter()
            .enumerate()
            .filter(|(at, _)| is_free[*at])
        {
            by_gpu
                .entry((pair.rail, pair.gpu))
                .or_default()
                .push(position);
        }
        let firsts: Vec<&Pair> = by_gpu
            .values()
            .map(|pairs| &topology.pairs[pairs[0]])
            .collect();
        let gpus: Vec<Option<&Gpu>> = firsts.iter().map(|pair| machine.gpu(pair.gpu)).collect();

        let links = link_strengths(&gpus);
        let best_link = links.iter().flatten().copied().max().unwrap_or(0);
        let islands = islands(&links);
        let numa_nodes = groups(firsts.iter().map(|pair| pair.numa_node));
        let root_ports = groups(gpus.iter().map(|gpu| root_port((*gpu)?)));
        let switches = groups(gpus.iter().map(|gpu| switch(machine, (*gpu)?)));

        let candidate = |(at, mut pairs): (usize, Vec<usize>)| {
            pairs.sort_by_key(|&pair| !is_required[pair]);
            Candidate {
                required: pairs.iter().filter(|&&pair| is_required[pair]).count(),
                pairs,
                shortfalls: links[at].iter().map(|link| best_link - link).collect(),
                places: [numa_nodes[at], root_ports[at], switches[at]],
                neighbours: [&numa_nodes, &root_ports, &switches].map(|groups| bits(groups, at)),
                island: islands[at],
                path_cost: firsts[at].path.cost().into(),
                shares_nic: firsts[at].shared_nic,
            }
        };
        Self {
            gpus: by_gpu.into_values().enumerate().map(candidate).collect(),
            count,
        }
    }

    /// Whether swapping two GPUs changes nothing but the rails.
    pub fn are_twins(&self, a: usize, b: usize) -> bool {
        let (first, second) = (&self.gpus[a], &self.gpus[b]);
        let others = || {
            self.gpus
                .iter()
                .enumerate()
                .filter(|&(at, _)| at != a && at != b)
        };
        let own = |gpu: &Candidate| (gpu.pairs.len(), gpu.required, gpu.path_cost, gpu.shares_nic);
        let relation = |gpu: &Candidate, at: usize, other: &Candidate| {
            let together = [0, 1, 2].map(|level| gpu.places[level] == other.places[level]);
            (gpu.shortfalls[at], together)
        };
        own(first) == own(second)
            && others().all(|(at, other)| relation(first, at, other) == relation(second, at, other))
    }
}

/// Where a GPU's traffic meets the CPU.
#[derive(PartialEq)]
pub enum Branch<'a> {
    Bridge(PciAddress),
    HostBridge(&'a str),
}

/// The top of the GPU's branch of the PCIe tree. A GPU that is not behind a switch belongs with
/// the others on its host bridge.
pub fn root_port(gpu: &Gpu) -> Option<Branch<'_>> {
    let location = &gpu.location;
    match (&location.pcie_path[..], &location.host_bridge) {
        ([] | [_], Some(host_bridge)) => Some(Branch::HostBridge(host_bridge)),
        (path, _) => path.first().copied().map(Branch::Bridge),
    }
}

/// The lowest bridge that the GPU has in common with another GPU.
fn switch(machine: &Machine, gpu: &Gpu) -> Option<PciAddress> {
    let path = &gpu.location.pcie_path;
    let others = machine
        .gpus
        .iter()
        .filter(|other| other.address != gpu.address);
    let common = |other: &Gpu| {
        let both = path.iter().zip(&other.location.pcie_path);
        both.take_while(|(own, theirs)| own == theirs).count()
    };
    path[..others.map(common).max()?].last().copied()
}

/// Numbers equal keys alike. Two unknowns are not the same place.
fn groups<K: PartialEq>(keys: impl Iterator<Item = Option<K>>) -> Vec<usize> {
    let keys: Vec<Option<K>> = keys.collect();
    let group = |(at, key): (usize, &Option<K>)| {
        let first = keys
            .iter()
            .position(|other| other.is_some() && other == key);
        first.unwrap_or(at)
    };
    keys.iter().enumerate().map(group).collect()
}

fn bits(groups: &[usize], member: usize) -> u64 {
    let together = (0..groups.len()).filter(|&at| groups[at] == groups[member]);
    together.fold(0, |bits, at| bits | 1 << at)
}

fn link_strengths(gpus: &[Option<&Gpu>]) -> Vec<Vec<u64>> {
    let mut links = vec![vec![0; gpus.len()]; gpus.len()];
    for (a, first) in gpus.iter().enumerate() {
        for (b, second) in gpus[..a].iter().enumerate() {
            let strength = first.zip(*second).map_or(0, |(a, b)| a.connection_to(b));
            (links[a][b], links[b][a]) = (strength.into(), strength.into());
        }
    }
    links
}

/// Groups the GPUs that links join, directly or through others.
fn islands(links: &[Vec<u64>]) -> Vec<usize> {
    let mut islands: Vec<usize> = (0..links.len()).collect();
    for (a, row) in links.iter().enumerate() {
        for b in (0..a).filter(|&b| row[b] > 0) {
            let (kept, merged) = (islands[a].min(islands[b]), islands[a].max(islands[b]));
            let members = islands.iter_mut().filter(|island| **island == merged);
            members.for_each(|island| *island = kept);
        }
    }
    islands
}

/// For each GPU, the position of the first that links join it with.
pub fn islands_of(gpus: &[Gpu]) -> Vec<usize> {
    islands(&link_strengths(&Vec::from_iter(gpus.iter().map(Some))))
}
