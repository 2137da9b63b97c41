//! Each GPU's share of the CPUs: whole cores, equal in number, within few L3 groups.

use std::collections::BTreeMap;

use super::claimants;
use crate::{CpuSet, Gpu, Machine, NumaNode, Policy};

/// The slice of each of the machine's GPUs; empty where there is none.
pub fn of(machine: &Machine, policy: &Policy) -> Vec<CpuSet> {
    let mut sockets = sockets(machine, policy);
    let sizes = sockets.iter().map(Socket::largest_slice);
    let size = sizes.filter(|&size| size > 0).min().unwrap_or(0);
    let mut slices = vec![CpuSet::default(); machine.gpus.len()];
    for socket in sockets
        .iter_mut()
        .filter(|socket| socket.largest_slice() > 0)
    {
        for home in &mut socket.homes {
            let by_nearness = |lender: &Pool| {
                let distance = machine.numa_distance(home.node, lender.node);
                (distance, lender.node.abs_diff(home.node), lender.node)
            };
            socket.lenders.sort_by_key(by_nearness);
            let local = size.min(home.local_share());
            let mut own: Vec<Vec<CpuSet>> =
                (0..home.gpus.len()).map(|_| home.take(local)).collect();
            own.sort_by_key(|cores| cores.iter().min().cloned());
            for (&gpu, mut cores) in home.gpus.iter().zip(own) {
                for lender in &mut socket.lenders {
                    cores.extend(lender.take(size - cores.len()));
                }
                slices[gpu] = cores.iter().collect();
            }
        }
    }
    slices
}

/// Partition `index`'s share of its GPU's slice. With too few cores, partitions share them.
pub fn split(machine: &Machine, slice: &CpuSet, index: u32, partitions: u32) -> CpuSet {
    let nodes = machine
        .numa_nodes
        .iter()
        .filter(|node| node.cpus.overlaps(slice));
    let cores: Vec<CpuSet> = nodes
        .flat_map(NumaNode::whole_cores)
        .filter(|core| core.overlaps(slice))
        .collect();
    let share = (cores.len() / partitions as usize).max(1);
    let first = (index as usize * share)
        .checked_rem(cores.len())
        .unwrap_or(0);
    cores.iter().skip(first).take(share).collect()
}

/// The NUMA node that a GPU's slice comes from.
pub fn home_of<'a>(machine: &'a Machine, gpu: &Gpu) -> Option<&'a NumaNode> {
    let mut with_cpus = machine.cpu_nodes();
    match machine.cpu_node_of(&gpu.location) {
        Some(id) => with_cpus.find(|node| node.id == id),
        None => with_cpus.next().filter(|_| with_cpus.next().is_none()),
    }
}

struct Socket {
    /// The NUMA nodes that have GPUs.
    homes: Vec<Pool>,
    /// The others, which fill up slices that their home is too small for.
    lenders: Vec<Pool>,
}

fn sockets(machine: &Machine, policy: &Policy) -> Vec<Socket> {
    let reserved = policy.reserved(machine);
    let homes: Vec<(usize, u32)> = claimants(machine)
        .filter_map(|(position, gpu)| Some((position, home_of(machine, gpu)?.id)))
        .collect();
    let mut nodes_by_socket: BTreeMap<_, Vec<&NumaNode>> = BTreeMap::new();
    for node in machine.cpu_nodes() {
        // A node of unknown socket stands alone.
        nodes_by_socket
            .entry(node.socket.ok_or(node.id))
            .or_default()
            .push(node);
    }
    let socket = |nodes: Vec<&NumaNode>| {
        let pools = nodes.iter().map(|node| {
            let gpus = homes.iter().filter(|(_, home)| *home == node.id);
            Pool::new(node, &reserved, gpus.map(|&(gpu, _)| gpu).collect())
        });
        let (lenders, homes) = pools.partition(|pool| pool.gpus.is_empty());
        Socket { homes, lenders }
    };
    nodes_by_socket.into_values().map(socket).collect()
}

impl Socket {
    /// The most cores that every GPU of the socket can have.
    fn largest_slice(&self) -> usize {
        let spare: usize = self.lenders.iter().map(Pool::len).sum();
        let shares: Vec<_> = self
            .homes
            .iter()
            .map(|home| (home.local_share(), home.gpus.len()))
            .collect();
        let fits = |&size: &usize| {
            let lacking = shares
                .iter()
                .map(|&(local, gpus)| size.saturating_sub(local) * gpus);
            !shares.is_empty() && lacking.sum::<usize>() <= spare
        };
        (1..).take_while(fits).last().unwrap_or(0)
    }
}

/// The cores of one NUMA node that are still to be had, by L3 group.
struct Pool {
    node: u32,
    gpus: Vec<usize>,
    groups: Vec<Vec<CpuSet>>,
}

impl Pool {
    fn new(node: &NumaNode, reserved: &CpuSet, gpus: Vec<usize>) -> Self {
        let mut groups = vec![Vec::new(); node.l3_groups.len() + 1];
        for core in node
            .whole_cores()
            .into_iter()
            .filter(|core| !core.overlaps(reserved))
        {
            let group = node.l3_groups.iter().position(|group| core.overlaps(group));
            groups[group.unwrap_or(node.l3_groups.len())].push(core);
        }
        Self {
            node: node.id,
            gpus,
            groups,
        }
    }

    fn len(&self) -> usize {
        self.groups.iter().map(Vec::len).sum()
    }

    fn local_share(&self) -> usize {
        self.len() / self.gpus.len()
    }

    /// Takes the largest groups whole, then the rest from the smallest group that holds it.
    fn take(&mut self, count: usize) -> Vec<CpuSet> {
        let mut taken = Vec::new();
        while taken.len() < count {
            let needed = count - taken.len();
            let fit =
                |group: &&mut Vec<CpuSet>| (group.len() < needed, group.len().abs_diff(needed));
            let groups = self.groups.iter_mut().filter(|group| !group.is_empty());
            let Some(group) = groups.min_by_key(fit) else {
                break;
            };
            taken.extend(group.drain(..needed.min(group.len())));
        }
        taken
    }
}
