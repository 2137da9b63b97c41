//! Puts several pods on a node.
//!
//! The rails are put in one order, and every node gives the job its rails in that order, so the
//! nodes' sets are nested. One order is tried for each rail that it can start with.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{Assignment, Cluster, Job, Node, Placement};

type Held = BTreeMap<usize, BTreeSet<u32>>;

/// What one node can still give.
struct Supply {
    /// The rail of each pair, in the order in which they are given.
    pairs: VecDeque<u32>,
    /// The part of its CPUs and the like that is left.
    share: f64,
    is_used: bool,
}

pub fn place(cluster: &Cluster, job: &Job) -> Option<Placement> {
    let held = job.rails_by_node();
    let allowed = job.sets.iter().flat_map(|set| &set.nodes);
    let mut pools = BTreeMap::<_, BTreeSet<_>>::new();
    for &(at, _) in allowed.filter(|&&(at, fit)| fit > 0 && cluster.nodes[at].room > 0) {
        pools.entry(&cluster.nodes[at].kind).or_default().insert(at);
    }
    pools.retain(|kind, _| {
        held.is_empty() || held.keys().any(|&at| cluster.nodes[at].kind == **kind)
    });
    let placements = pools.values().flat_map(|pool| {
        let slots = pool.iter().flat_map(|&at| &cluster.nodes[at].slots);
        let rails = BTreeSet::from_iter(slots.map(|slot| slot.rail));
        let orders = rails
            .iter()
            .map(|&start| order(cluster, pool, &held, &rails, start));
        let orders = BTreeSet::from_iter(orders).into_iter();
        orders.filter_map(|order| fill(cluster, job, pool, &held, &order))
    });
    placements.min_by_key(|placement| extent(cluster, placement))
}

/// The job's own rails come first, then `start`, and then always the one that most nodes can go on with.
fn order(
    cluster: &Cluster,
    pool: &BTreeSet<usize>,
    held: &Held,
    rails: &BTreeSet<u32>,
    start: u32,
) -> Vec<u32> {
    let has = |at: usize, rail| free(cluster.nodes[at], rail) > 0 || holds(held, at, rail);
    let (mut left, mut nodes, mut order) = (rails.clone(), pool.clone(), Vec::new());
    while let Some(&next) = left.iter().max_by_key(|&&rail| {
        let users = held.values().filter(|own| own.contains(&rail)).count();
        let able = nodes.iter().filter(|&&at| has(at, rail)).count();
        // The rails of an aligned block differ in their low bits.
        (users, rail == start, able, Reverse(rail ^ start))
    }) {
        left.remove(&next);
        nodes.retain(|&at| has(at, next));
        order.push(next);
    }
    order
}

fn fill(
    cluster: &Cluster,
    job: &Job,
    pool: &BTreeSet<usize>,
    held: &Held,
    order: &[u32],
) -> Option<Placement> {
    let supply = |&at: &usize| {
        let node = cluster.nodes[at];
        let goes_on = |&&rail: &&u32| {
            free(node, rail) > 0
                || holds(held, at, rail)
                || !node.kind.has_rails(cluster.cross_rail)
        };
        let pairs = order.iter().take_while(goes_on);
        let pairs = pairs.flat_map(|&rail| std::iter::repeat_n(rail, free(node, rail)));
        let supply = Supply {
            pairs: pairs.take(node.room).collect(),
            share: 1.0,
            is_used: held.contains_key(&at),
        };
        (at, supply)
    };
    let mut supplies = BTreeMap::from_iter(pool.iter().map(supply));
    let mut placement = vec![Vec::new(); job.sets.len()];
    for at in job.order() {
        let (set, assigned) = (&job.sets[at], &mut placement[at]);
        let mut nodes = Vec::from_iter(set.nodes.iter().filter_map(|&(node, fit)| {
            Some((node, fit, supplies.get(&node)?.pods(set.pairs, fit)))
        }));
        nodes.retain(|&(.., pods)| pods > 0);
        // Gaps on the job's own nodes come first. Then the fewest nodes, and of those that hold all the pods, the tightest.
        nodes.sort_by_cached_key(|&(at, _, pods)| {
            let node = cluster.nodes[at];
            let size = (
                Reverse(pods.min(set.pods)),
                node.has_warning(&[]),
                node.room,
            );
            let supply = &supplies[&at];
            let next = supply.pairs.front().filter(|_| supply.is_used);
            let gap = order.iter().position(|rail| Some(rail) == next);
            (!supply.is_used, gap, size, cluster.levels.path(node))
        });
        for (node, fit, pods) in nodes {
            let supply = supplies.get_mut(&node)?;
            for _ in 0..pods.min(set.pods - assigned.len()) {
                let rails = BTreeSet::from_iter(supply.pairs.drain(..set.pairs));
                let has_rails = cluster.nodes[node].kind.has_rails(cluster.cross_rail);
                (supply.share, supply.is_used) = (supply.share - 1.0 / fit as f64, true);
                assigned.push(Assignment {
                    node,
                    rails: rails.into_iter().filter(|_| has_rails).collect(),
                });
            }
        }
        if assigned.len() < set.pods {
            return None;
        }
    }
    Some(placement)
}

impl Supply {
    /// How many pods of this size it can take, if `fit` of them would use up its CPUs and the like.
    fn pods(&self, pairs: usize, fit: usize) -> usize {
        const ROUNDING: f64 = 1e-6;
        (self.pairs.len() / pairs.max(1)).min((self.share * fit as f64 + ROUNDING) as usize)
    }
}

/// How many degraded pairs the pods get, over how many NUMA nodes they are split in all, and how many nodes they use.
fn extent(cluster: &Cluster, placement: &Placement) -> (usize, usize, usize) {
    let numa_nodes = |pod: &Assignment| {
        let slots = cluster.nodes[pod.node].slots.iter();
        let own = slots.filter(|slot| pod.rails.contains(&slot.rail));
        BTreeSet::from_iter(own.map(|slot| slot.numa_node)).len()
    };
    let pods = placement.iter().flatten();
    let nodes = BTreeSet::from_iter(pods.clone().map(|pod| pod.node));
    let degraded = pods
        .clone()
        .map(|pod| cluster.nodes[pod.node].degraded(&pod.rails));
    (degraded.sum(), pods.map(numa_nodes).sum(), nodes.len())
}

fn free(node: &Node, rail: u32) -> usize {
    let slots = node.slots.iter();
    slots
        .filter(|slot| slot.is_free && slot.rail == rail)
        .count()
}

fn holds(held: &Held, node: usize, rail: u32) -> bool {
    held.get(&node).is_some_and(|rails| rails.contains(&rail))
}
