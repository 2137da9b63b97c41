//! A machine's cores in hwloc's order, each with the domains that it belongs to.

use std::collections::{BTreeSet, HashMap};

use super::Request;
use crate::{CpuSet, Machine};

/// The kinds of domain, finest first.
#[derive(Debug, Clone, Copy)]
pub enum Level {
    /// The part of an L3 cache that is in one NUMA node; mostly all of it.
    Group,
    Cache,
    Node,
    Socket,
    Machine,
}

/// A place for one thread.
#[derive(Debug)]
pub struct Core {
    pub cpu: u32,
    /// Open MPI's number for it.
    pub logical: usize,
    /// Open MPI sees another hardware thread of it.
    pub has_sibling: bool,
    pub numa_node: u32,
    /// By level, its domain's number, from 0.
    domains: [usize; 5],
}

impl Core {
    pub fn within(&self, level: Level) -> usize {
        self.domains[level as usize]
    }
}

#[derive(Debug)]
pub struct Cores {
    /// Those that are allowed.
    pub list: Vec<Core>,
    /// Each hardware thread is listed, and not only each core's first.
    pub by_thread: bool,
    pub knows_caches: bool,
    /// The whole machine's CPUs.
    pub all: CpuSet,
    /// Some core that Open MPI sees is not allowed.
    pub is_restricted: bool,
}

impl Cores {
    pub fn of(machine: &Machine, request: &Request, by_thread: bool) -> Self {
        let all = machine.cpus();
        let visible = request.cgroup.as_ref().unwrap_or(&all);
        let allowed = request
            .allowed
            .as_ref()
            .unwrap_or(&all)
            .intersection(visible);
        let (mut list, mut logical, mut is_restricted) = (Vec::new(), 0, false);
        let mut numbers: [HashMap<_, usize>; 5] = Default::default();
        for Site {
            core,
            numa_node,
            keys,
            ..
        } in sites(machine)
        {
            let seen = core.intersection(visible);
            let places = match by_thread {
                true => Vec::from_iter(
                    seen.iter()
                        .map(|cpu| Some(cpu).filter(|&cpu| allowed.contains(cpu))),
                ),
                false => Vec::from_iter(seen.first().map(|_| core.intersection(&allowed).first())),
            };
            for place in places {
                is_restricted |= place.is_none();
                if let Some(cpu) = place {
                    let domains = std::array::from_fn(|level| {
                        let next = numbers[level].len();
                        *numbers[level].entry(keys[level]).or_insert(next)
                    });
                    list.push(Core {
                        cpu,
                        logical,
                        has_sibling: seen.len() > 1,
                        numa_node,
                        domains,
                    });
                }
                logical += 1;
            }
        }
        let knows_caches = machine
            .numa_nodes
            .iter()
            .any(|node| !node.l3_groups.is_empty());
        Self {
            list,
            by_thread,
            knows_caches,
            all,
            is_restricted,
        }
    }

    /// How many domains of this level there are.
    pub fn count(&self, level: Level) -> usize {
        self.list
            .iter()
            .map(|core| core.within(level) + 1)
            .max()
            .unwrap_or(0)
    }

    /// The domains that the cores at these positions are in.
    pub fn domains(&self, positions: &[usize], level: Level) -> BTreeSet<usize> {
        positions
            .iter()
            .map(|&position| self.list[position].within(level))
            .collect()
    }
}

struct Site {
    /// hwloc sorts each level of its tree by the lowest CPU.
    order: [Option<u32>; 4],
    core: CpuSet,
    numa_node: u32,
    /// By level, what tells its domain from the others.
    keys: [[Option<u32>; 2]; 5],
}

fn sites(machine: &Machine) -> Vec<Site> {
    let mut sites = Vec::new();
    for node in &machine.numa_nodes {
        let siblings = machine
            .numa_nodes
            .iter()
            .filter(|other| other.socket == node.socket);
        let socket = siblings.filter_map(|other| other.cpus.first()).min();
        for core in node.whole_cores() {
            let cache = node
                .l3_groups
                .iter()
                .find(|group| group.overlaps(&core))
                .unwrap_or(&node.cpus);
            let (outer, inner) = if cache.len() > node.cpus.len() {
                (cache, &node.cpus)
            } else {
                (&node.cpus, cache)
            };
            let id = Some(node.id);
            sites.push(Site {
                order: [socket, outer.first(), inner.first(), core.first()],
                numa_node: node.id,
                keys: [
                    [id, cache.first()],
                    [None, cache.first()],
                    [id, None],
                    [socket, None],
                    [None, None],
                ],
                core,
            });
        }
    }
    sites.sort_by_key(|site| site.order);
    sites
}
