//! Gives each pod a node of its own.
//!
//! The plan for the job's hardest set of pods is exact. Each further set gets the best that is left,
//! and if one does not fit, the first set's next best rails are tried.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::domains::{Cost, Domains, Levels};
use super::job::NestedRails;
use super::rails::{RailSet, Rails};
use super::{Assignment, Cluster, Job, JobSize, Node, NodeKind, Placement, PodSet};
use crate::{counted, named_rails, ranges};

/// Each set of rails takes up to one step for each node of the cluster and of the job. Past this
/// many, only the sets that most nodes have free are tried.
const MAX_STEPS: usize = 50_000_000;

/// What the job has so far.
#[derive(Clone)]
struct Progress<'a> {
    rails: NestedRails,
    nodes: HashSet<usize>,
    kinds: BTreeSet<&'a NodeKind>,
    levels: Levels<'a>,
}

/// A place for one set of pods. Choices sort best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Choice {
    cost: Cost,
    rails: Vec<u32>,
    nodes: Vec<usize>,
}

/// The nodes of one kind that can take a pod of the set.
#[derive(Default)]
struct Pool<'a> {
    positions: Vec<usize>,
    nodes: Vec<&'a Node>,
}

struct Search<'a> {
    cluster: &'a Cluster<'a>,
    job: &'a Job,
}

pub fn place(cluster: &Cluster, job: &Job) -> Result<Placement, String> {
    let (search, order) = (Search { cluster, job }, job.order());
    let mut placement = vec![Vec::new(); job.sets.len()];
    let Some((&first, rest)) = order.split_first() else {
        return Ok(placement);
    };
    let mut start = Progress {
        rails: job.nested_rails(cluster.cross_rail),
        nodes: HashSet::new(),
        kinds: BTreeSet::new(),
        levels: cluster.levels.clone(),
    };
    for member in &job.members {
        start.occupy(cluster, member.node);
    }
    let mut obstacle = None;
    let found = search.first_choice(&job.sets[first], &start, |choice| {
        let mut progress = start.clone();
        placement[first] = progress.take(cluster, choice);
        for &at in rest {
            let Some(choice) = search.first_choice(&job.sets[at], &progress, Some) else {
                obstacle.get_or_insert_with(|| search.obstacle(&job.sets[at], &progress));
                return None;
            };
            placement[at] = progress.take(cluster, choice);
        }
        Some(())
    });
    match found {
        Some(()) => Ok(placement),
        None => Err(obstacle.unwrap_or_else(|| search.obstacle(&job.sets[first], &start))),
    }
}

impl<'a> Progress<'a> {
    fn occupy(&mut self, cluster: &Cluster<'a>, node: usize) {
        self.nodes.insert(node);
        self.kinds.insert(&cluster.nodes[node].kind);
        self.levels.enter(cluster.nodes[node]);
    }

    fn take(&mut self, cluster: &Cluster<'a>, choice: Choice) -> Vec<Assignment> {
        self.rails.add(choice.rails.iter().copied().collect());
        let assign = |&node: &usize| {
            self.occupy(cluster, node);
            Assignment {
                node,
                rails: choice.rails.clone(),
            }
        };
        choice.nodes.iter().map(assign).collect()
    }
}

impl<'a> Search<'a> {
    /// Offers `accept` the choices from the best on, until it takes one.
    fn first_choice<T>(
        &self,
        set: &PodSet,
        progress: &Progress<'a>,
        mut accept: impl FnMut(Choice) -> Option<T>,
    ) -> Option<T> {
        let mut pools = self.pools(set, progress);
        pools.retain(|pool| pool.nodes.len() >= set.pods);
        let rails = Vec::from_iter(pools.iter().map(|pool| pool.rails(set, progress)));
        let domains = pools
            .iter()
            .map(|pool| Domains::new(&progress.levels, &pool.nodes));
        let domains = Vec::from_iter(domains);
        let mut candidates = Vec::new();
        for (at, pool) in pools.iter().enumerate() {
            let is_nested = |it: &RailSet| {
                progress
                    .rails
                    .admits(&rails[at].numbers(it).into_iter().collect())
            };
            // A single pod's rails decide which node it packs best.
            let sets = match pool.nodes[0].kind.has_rails(self.cluster.cross_rail)
                || self.job.is_single_pod()
            {
                true => rails[at]
                    .sets(size(set))
                    .into_iter()
                    .filter(is_nested)
                    .collect(),
                false => vec![rails[at].any_set()],
            };
            candidates.extend(sets.into_iter().map(|set| (at, set)));
        }
        candidates.sort_by_key(|(_, it)| (it.spread, usize::MAX - it.nodes.len()));
        candidates.truncate((MAX_STEPS / set.nodes.len().saturating_mul(set.pods).max(1)).max(1));

        let solve = |(at, rail_set): &(usize, RailSet)| {
            let (pool, rails) = (&pools[*at], &rails[*at]);
            let mut costs = vec![None; pool.nodes.len()];
            for &node in &rail_set.nodes {
                costs[node] = Some(Cost::of_node(rails.cost(node, rail_set, set.pairs)));
            }
            let (cost, chosen) = domains[*at].cheapest(&costs, set.pods)?;
            Some(Choice {
                cost,
                rails: rails.numbers(rail_set),
                nodes: chosen.iter().map(|&node| pool.positions[node]).collect(),
            })
        };
        // Degraded pairs are worse than a further NUMA node, but not than a further domain.
        let mut put_off = Vec::new();
        let mut tiers = candidates.chunk_by(|(_, a), (_, b)| a.spread == b.spread);
        let sound = tiers.find_map(|tier| {
            let mut choices = Vec::from_iter(BTreeSet::from_iter(tier.iter().filter_map(solve)));
            let first = choices.iter().position(|it| it.cost.has_degraded_pairs());
            put_off.extend(choices.drain(first.unwrap_or(choices.len())..));
            choices.into_iter().find_map(&mut accept)
        });
        sound.or_else(|| put_off.into_iter().find_map(accept))
    }

    /// A job on several kinds of node is misaligned, so a set keeps to the job's kinds if it may use one.
    fn pools(&self, set: &PodSet, progress: &Progress<'a>) -> Vec<Pool<'a>> {
        let allowed = set
            .nodes
            .iter()
            .map(|&(at, fit)| (at, fit, self.cluster.nodes[at]));
        let is_known = |node: &Node| progress.kinds.contains(&node.kind);
        let keeps_kind = allowed.clone().any(|(.., node)| is_known(node));
        let (mut pools, mut seen) = (BTreeMap::<_, Pool>::new(), HashSet::new());
        let is_single_pod = self.job.is_single_pod();
        for (at, fit, node) in allowed {
            let is_open = fit > 0 && node.room >= set.pairs && !progress.nodes.contains(&at);
            // For a single pod, one node stands for all that are in the same state.
            if is_open
                && (!keeps_kind || is_known(node))
                && (!is_single_pod || seen.insert((&node.kind, &node.slots, node.room)))
            {
                let pool = pools.entry(&node.kind).or_default();
                pool.positions.push(at);
                pool.nodes.push(node);
            }
        }
        pools.into_values().collect()
    }

    fn obstacle(&self, set: &PodSet, progress: &Progress<'a>) -> String {
        let pools = self.pools(set, progress).into_iter();
        let pool = pools
            .max_by_key(|pool| pool.nodes.len())
            .unwrap_or_default();
        let (able, pairs) = (pool.nodes.len(), counted(set.pairs, "pair"));
        if able < set.pods {
            let others = set
                .nodes
                .iter()
                .filter(|(at, _)| !progress.nodes.contains(at));
            let noun = if progress.nodes.is_empty() {
                "node"
            } else {
                "other node"
            };
            return format!(
                "Only {able} of {} can take {pairs} now.",
                counted(others.count(), noun)
            );
        }
        let rails = pool.rails(set, progress);
        let (most, common) = rails.commonest(set.pairs);
        let size = set.pairs.div_ceil(pool.nodes[0].kind.pairs_per_rail.max(1));
        let best = match (progress.rails.bound(size), most) {
            (Some(own), _) => format!(
                "too few of them have the job's {} free",
                named_rails(&Vec::from_iter(own.iter().copied()))
            ),
            (None, 0) => "none of them has enough whole rails free".to_owned(),
            (None, _) if most >= set.pods => "too few of them have the job's rails free".to_owned(),
            (None, _) => format!(
                "at most {most} of them have the same rails free ({})",
                ranges(common)
            ),
        };
        format!("{} can take {pairs}, but {best}.", counted(able, "node"))
    }
}

impl Pool<'_> {
    fn rails(&self, set: &PodSet, progress: &Progress) -> Rails<'_> {
        let per_rail = self
            .nodes
            .first()
            .map_or(1, |node| node.kind.pairs_per_rail.max(1));
        let bound = progress.rails.bound(set.pairs.div_ceil(per_rail));
        Rails::new(&self.nodes, per_rail, bound)
    }
}

fn size(set: &PodSet) -> JobSize {
    JobSize {
        nodes: set.pods,
        pairs: set.pairs,
    }
}
