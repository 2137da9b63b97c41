//! The cheapest k nodes, where each domain that is used has a cost too.
//!
//! The domains form a tree, with the largest kind at the top. For each subtree, a table has the
//! least cost of taking any number of its nodes, and a parent merges its children's tables.

use std::collections::{BTreeSet, HashSet};
use std::ops::Add;

use super::node::{Domain, Node};

/// Only this many kinds of domain count, those with the most values.
const LEVELS: usize = 4;

/// The domains used on each level, the smallest kind first, and then the nodes' own costs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost([u32; LEVELS + 5]);

impl Cost {
    pub fn of_node(own: [usize; 5]) -> Self {
        let mut cost = Self::default();
        cost.0[LEVELS..].copy_from_slice(&own.map(|part| part as u32));
        cost
    }

    pub fn has_degraded_pairs(self) -> bool {
        self.0[LEVELS] > 0
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] + other.0[at]))
    }
}

/// The kinds of domain that count, and the domains that a job is in already.
#[derive(Clone)]
pub struct Levels<'a> {
    /// The labels' positions, the smallest kind of domain first.
    labels: Vec<usize>,
    entered: HashSet<(usize, Domain<'a>)>,
}

pub struct Domains<'a> {
    levels: &'a Levels<'a>,
    nodes: &'a [&'a Node],
    /// The nodes' positions, in the tree's order.
    order: Vec<usize>,
}

/// One subtree.
struct Table {
    /// By how many nodes are taken.
    costs: Vec<Cost>,
    parts: Parts,
}

enum Parts {
    /// The cheapest first.
    Nodes(Vec<usize>),
    /// With each child, how many nodes it gives for each number taken from it and those before it.
    Children(Vec<(Table, Vec<u32>)>),
}

impl<'a> Levels<'a> {
    pub fn new(nodes: &[&Node]) -> Self {
        let values = |label| {
            let mut values =
                Vec::from_iter(nodes.iter().filter_map(|node| node.domain(label).ok()));
            // Each node without it is a domain. At the top of the tree, many of those would tear their racks apart.
            let lacking = if values.is_empty() {
                0
            } else {
                nodes.len() - values.len()
            };
            values.dedup();
            HashSet::<_>::from_iter(values).len() + lacking
        };
        let count = nodes.iter().map(|node| node.domains.len()).max();
        let mut labels =
            Vec::from_iter((0..count.unwrap_or(0)).map(|label| (values(label), label)));
        labels.retain(|&(values, _)| values > 0);
        labels.sort_by_key(|&(values, _)| usize::MAX - values);
        Self {
            labels: labels
                .iter()
                .take(LEVELS)
                .map(|&(_, label)| label)
                .collect(),
            entered: HashSet::new(),
        }
    }

    pub fn labels(&self) -> &[usize] {
        &self.labels
    }

    /// Makes the node's domains free of cost.
    pub fn enter(&mut self, node: &'a Node) {
        let domains = self.labels.iter().map(|&label| (label, node.domain(label)));
        self.entered.extend(domains);
    }

    /// The node's domains from the largest down, by which neighbours sort next to each other.
    pub fn path<'b>(&self, node: &'b Node) -> Vec<Domain<'b>> {
        self.labels
            .iter()
            .rev()
            .map(|&label| node.domain(label))
            .collect()
    }
}

impl<'a> Domains<'a> {
    pub fn new(levels: &'a Levels, nodes: &'a [&'a Node]) -> Self {
        let mut order = Vec::from_iter(0..nodes.len());
        order.sort_by_cached_key(|&at| levels.path(nodes[at]));
        Self {
            levels,
            nodes,
            order,
        }
    }

    /// `costs` is by position, with None for a node that cannot be taken.
    pub fn cheapest(&self, costs: &[Option<Cost>], count: usize) -> Option<(Cost, Vec<usize>)> {
        let usable = self.order.iter().filter_map(|&at| Some((costs[at]?, at)));
        let table = self.table(&Vec::from_iter(usable), self.levels.labels.len(), count);
        let (cost, mut chosen) = (*table.costs.get(count)?, Vec::new());
        table.take(count, &mut chosen);
        Some((cost, chosen))
    }

    /// `depth` levels lie below the subtree that has these nodes.
    fn table(&self, nodes: &[(Cost, usize)], depth: usize, most: usize) -> Table {
        let Some(level) = depth.checked_sub(1) else {
            return Table::of_nodes(nodes.to_vec(), most);
        };
        let label = self.levels.labels[level];
        let of = |&(_, at): &(Cost, usize)| self.nodes[at].domain(label);
        let (mut costs, mut children) = (vec![Cost::default()], Vec::new());
        for members in nodes.chunk_by(|a, b| of(a) == of(b)) {
            let mut child = self.table(members, level, most);
            if !self.levels.entered.contains(&(label, of(&members[0]))) {
                child.costs[1..]
                    .iter_mut()
                    .for_each(|cost| cost.0[level] += 1);
            }
            let shares;
            (costs, shares) = merge(&costs, &child.costs, most);
            children.push((child, shares));
        }
        Table {
            costs,
            parts: Parts::Children(children),
        }
    }
}

/// Returns the least cost of each number of nodes from both, and how many of those `new` gives.
fn merge(old: &[Cost], new: &[Cost], most: usize) -> (Vec<Cost>, Vec<u32>) {
    let best = |total: usize| {
        let shares = total.saturating_sub(old.len() - 1)..=total.min(new.len() - 1);
        shares
            .map(|share| (old[total - share] + new[share], share as u32))
            .min()
    };
    (0..=most).map_while(best).unzip()
}

impl Table {
    fn of_nodes(mut nodes: Vec<(Cost, usize)>, most: usize) -> Self {
        nodes.sort_unstable();
        let mut costs = vec![Cost::default()];
        for (taken, &(cost, _)) in nodes.iter().take(most).enumerate() {
            costs.push(costs[taken] + cost);
        }
        Self {
            costs,
            parts: Parts::Nodes(nodes.into_iter().map(|(_, at)| at).collect()),
        }
    }

    fn take(&self, mut count: usize, chosen: &mut Vec<usize>) {
        match &self.parts {
            Parts::Nodes(nodes) => chosen.extend(BTreeSet::from_iter(&nodes[..count])),
            Parts::Children(children) => {
                let share = |(_, shares): &(Table, Vec<u32>)| {
                    let share = shares[count] as usize;
                    count -= share;
                    share
                };
                let shares = Vec::from_iter(children.iter().rev().map(share));
                for ((child, _), share) in children.iter().zip(shares.into_iter().rev()) {
                    child.take(share, chosen);
                }
            }
        }
    }
}
