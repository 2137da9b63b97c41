//! What a plan needs to know of a job.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::alignment::CrossRail;

/// Pods that are to have the same rails.
#[derive(Debug, Clone, Default)]
pub struct Job {
    /// The pods that need a place.
    pub sets: Vec<PodSet>,
    /// Those that have one.
    pub members: Vec<Member>,
    /// Whether a node may have several of its pods.
    pub may_share_nodes: bool,
}

/// Pods that can take each other's place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodSet {
    /// How many there are.
    pub pods: usize,
    /// The pairs of one.
    pub pairs: usize,
    /// The positions of the nodes that they may use, each with how many fit by all but their pairs.
    pub nodes: Vec<(usize, usize)>,
}

/// A pod that holds pairs, or has been promised some.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    /// Its node's position.
    pub node: usize,
    /// Its pairs' rails.
    pub rails: Vec<u32>,
}

/// One pod's place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Assignment {
    /// Its node's position.
    pub node: usize,
    /// Empty where rails do not matter.
    pub rails: Vec<u32>,
}

/// Sets of rails, of which each contains all smaller ones.
#[derive(Clone, Default)]
pub(super) struct NestedRails(BTreeSet<BTreeSet<u32>>);

impl Job {
    pub(super) fn pods(&self) -> usize {
        let counts = self.sets.iter().map(|set| set.pods);
        counts.fold(0, usize::saturating_add)
    }

    pub(super) fn is_single_pod(&self) -> bool {
        self.pods() == 1 && self.members.is_empty()
    }

    pub(super) fn first(&self, mut count: usize) -> Self {
        let mut part = self.clone();
        for set in &mut part.sets {
            set.pods = set.pods.min(count);
            count -= set.pods;
        }
        part
    }

    /// The positions of the sets that have pods, the hardest to place first.
    pub(super) fn order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter((0..self.sets.len()).filter(|&at| self.sets[at].pods > 0));
        order.sort_by_key(|&at| {
            let set = &self.sets[at];
            (Reverse(set.pairs), set.nodes.len().saturating_sub(set.pods))
        });
        order
    }

    pub(super) fn rails_by_node(&self) -> BTreeMap<usize, BTreeSet<u32>> {
        let mut by_node = BTreeMap::<_, BTreeSet<_>>::new();
        for member in &self.members {
            by_node
                .entry(member.node)
                .or_default()
                .extend(&member.rails);
        }
        by_node
    }

    pub(super) fn shares_nodes(&self) -> bool {
        self.rails_by_node().len() < self.members.len()
    }

    /// Where the members differ already, the commonest sets count.
    pub(super) fn nested_rails(&self, cross_rail: CrossRail) -> NestedRails {
        let of_pod = |member: &Member| member.rails.iter().copied().collect();
        let sets = match cross_rail {
            CrossRail::Isolated => self.members.iter().map(of_pod).collect(),
            _ => Vec::from_iter(self.rails_by_node().into_values()),
        };
        let mut counts = BTreeMap::<_, usize>::new();
        for set in sets {
            *counts.entry(set).or_default() += 1;
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(_, count)| Reverse(*count));
        let mut nested = NestedRails::default();
        for (set, _) in counts {
            if nested.admits(&set) {
                nested.add(set);
            }
        }
        nested
    }
}

impl NestedRails {
    pub fn admits(&self, set: &BTreeSet<u32>) -> bool {
        let mut others = self.0.iter();
        others.all(|other| set.is_subset(other) || set.is_superset(other))
    }

    pub fn add(&mut self, set: BTreeSet<u32>) {
        self.0.insert(set);
    }

    /// The set within which a new one of this size must lie.
    pub fn bound(&self, size: usize) -> Option<&BTreeSet<u32>> {
        let larger = self.0.iter().filter(|set| set.len() >= size);
        larger.min_by_key(|set| set.len())
    }
}
