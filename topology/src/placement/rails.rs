//! The sets of rails that a job could use on nodes of one kind.

use std::collections::{BTreeMap, BTreeSet};

use super::{JobSize, Node, Slot};

/// No search looks at more partial sets. Machines of up to 16 rails have fewer.
const MAX_VISITS: usize = 1 << 17;

pub struct Rails<'a> {
    /// A pair of each rail that any of the nodes has. Elsewhere in this file, a rail is its position here.
    rails: Vec<Slot>,
    /// The numbers of the only rails that may be used.
    bound: Option<BTreeSet<u32>>,
    pairs_per_rail: usize,
    nodes: &'a [&'a Node],
    /// By node and rail, how many pairs are free.
    free: Vec<Vec<usize>>,
}

#[derive(Clone, Default)]
pub struct RailSet {
    rails: Vec<usize>,
    /// How many islands and NUMA nodes it is on.
    pub spread: (usize, usize),
    /// The positions of the nodes that have it free.
    pub nodes: Vec<usize>,
}

impl<'a> Rails<'a> {
    pub fn new(
        nodes: &'a [&'a Node],
        pairs_per_rail: usize,
        bound: Option<&BTreeSet<u32>>,
    ) -> Self {
        let mut rails = BTreeMap::new();
        for slot in nodes.iter().flat_map(|node| &node.slots) {
            rails.entry(slot.rail).or_insert(*slot);
        }
        let free_on = |node: &&Node| {
            let free = node.slots.iter().filter(|slot| slot.is_free);
            Vec::from_iter(
                rails
                    .keys()
                    .map(|&rail| free.clone().filter(|it| it.rail == rail).count()),
            )
        };
        Self {
            free: nodes.iter().map(free_on).collect(),
            rails: rails.into_values().collect(),
            bound: bound.cloned(),
            pairs_per_rail,
            nodes,
        }
    }

    /// The set that asks for no rail, for a fabric in which they do not matter.
    pub fn any_set(&self) -> RailSet {
        RailSet {
            nodes: (0..self.nodes.len()).collect(),
            ..RailSet::default()
        }
    }

    /// The sets that enough nodes have free for this job, lowest rails first.
    pub fn sets(&self, job: JobSize) -> Vec<RailSet> {
        let mut found = Vec::new();
        self.search(job, |set| {
            found.push(set);
            job.nodes
        });
        found
    }

    /// How many nodes have the same rails free at most, and which rails.
    pub fn commonest(&self, pairs: usize) -> (usize, Vec<u32>) {
        let mut best = RailSet::default();
        self.search(JobSize { nodes: 1, pairs }, |set| {
            best = set;
            best.nodes.len() + 1
        });
        (best.nodes.len(), self.numbers(&best))
    }

    /// `report` takes each set, and says how many nodes the next one must have.
    /// A pod fills each of its rails but the last, which keeps a GPU's partitions together.
    fn search(&self, job: JobSize, mut report: impl FnMut(RailSet) -> usize) {
        let size = job.pairs.div_ceil(self.pairs_per_rail);
        let (mut open, mut needed) = (vec![self.any_set()], job.nodes);
        for _ in 0..MAX_VISITS {
            let Some(mut set) = open.pop() else { return };
            if set.nodes.len() < needed {
                continue;
            }
            if set.rails.len() == size {
                let slots = set.rails.iter().map(|&at| self.rails[at]);
                set.spread = (
                    BTreeSet::from_iter(slots.clone().map(|slot| slot.island)).len(),
                    BTreeSet::from_iter(slots.map(|slot| slot.numa_node)).len(),
                );
                needed = report(set);
                continue;
            }
            let wanted = self.pairs_on(set.rails.len(), job.pairs);
            let first = set.rails.last().map_or(0, |last| last + 1);
            let end = (self.rails.len() + set.rails.len() + 1).saturating_sub(size);
            let is_allowed = |&rail: &usize| {
                self.bound
                    .as_ref()
                    .is_none_or(|bound| bound.contains(&self.rails[rail].rail))
            };
            open.extend((first..end).rev().filter(is_allowed).map(|rail| {
                RailSet {
                    rails: [&set.rails[..], &[rail]].concat(),
                    spread: (0, 0),
                    nodes: set
                        .nodes
                        .iter()
                        .copied()
                        .filter(|&at| self.free[at][rail] >= wanted)
                        .collect(),
                }
            }));
        }
    }

    /// How many of a pod's pairs are on its `nth` rail.
    fn pairs_on(&self, nth: usize, pairs: usize) -> usize {
        (pairs - nth * self.pairs_per_rail).min(self.pairs_per_rail)
    }

    pub fn numbers(&self, set: &RailSet) -> Vec<u32> {
        set.rails.iter().map(|&at| self.rails[at].rail).collect()
    }

    /// What speaks against using this set on the node at a position, the most important first.
    pub fn cost(&self, at: usize, set: &RailSet, pairs: usize) -> [usize; 5] {
        let (node, before) = (self.nodes[at], &self.free[at]);
        let mut after = before.clone();
        for (nth, &rail) in set.rails.iter().enumerate() {
            after[rail] -= self.pairs_on(nth, pairs);
        }
        let sizes = (0..)
            .map(|power| 1 << power)
            .take_while(|&size| size < before.len());
        let blocks = sizes.flat_map(|size| before.chunks_exact(size).zip(after.chunks_exact(size)));
        let is_whole = |block: &[usize]| block.iter().all(|&free| free == self.pairs_per_rail);
        let is_broken = |(before, after): &(&[usize], &[usize])| {
            is_whole(before) && !is_whole(after) && after.iter().any(|&free| free > 0)
        };
        let (left, rails) = (node.room - pairs, self.numbers(set));
        [
            node.degraded(&rails),
            node.has_warning(&rails).into(),
            (node.is_wholly_free() && left > 0).into(),
            blocks.filter(is_broken).count(),
            left,
        ]
    }
}
