//! Which hosts share their leaves, and what each such group is called.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::Host;
use super::host::{Cables, distinct};
use crate::label_value;

/// A host's leaves are compared pair by pair, and no more than these.
const MAX_LEAVES: usize = 32;
/// Leaves a label's value room for a number.
const MAX_NAME: usize = 56;

#[derive(Debug, Clone, Copy)]
pub struct Member {
    /// A position among the hosts.
    pub host: usize,
    /// No other group has as many of its leaves.
    pub is_sure: bool,
}

/// Two leaves belong together if most hosts of each are on the other. A host goes with most of its leaves.
pub fn find(cables: &Cables) -> Vec<Vec<Member>> {
    let leaves_of = |host: usize| distinct(&cables.of_host[host], |it| it.leaf);
    let mut shared = HashMap::<(usize, usize), usize>::new();
    for mut leaves in (0..cables.of_host.len()).map(leaves_of) {
        leaves.truncate(MAX_LEAVES);
        for (at, &first) in leaves.iter().enumerate() {
            leaves[at + 1..]
                .iter()
                .for_each(|&second| *shared.entry((first, second)).or_default() += 1);
        }
    }
    let mut parents = Vec::from_iter(0..cables.leaves.len());
    for ((first, second), both) in shared {
        if 2 * both > cables.hosts_on[first].max(cables.hosts_on[second]) {
            let (first, second) = (root(&mut parents, first), root(&mut parents, second));
            parents[first.max(second)] = first.min(second);
        }
    }

    let mut groups = BTreeMap::<usize, Vec<Member>>::new();
    for host in 0..cables.of_host.len() {
        let mut votes = BTreeMap::<usize, usize>::new();
        leaves_of(host)
            .into_iter()
            .for_each(|leaf| *votes.entry(root(&mut parents, leaf)).or_default() += 1);
        let size = |leaf: usize| (cables.hosts_on[leaf], &cables.leaves[leaf].switch);
        if let Some((&group, &most)) = votes
            .iter()
            .max_by_key(|&(&group, &count)| (count, size(group)))
        {
            let is_sure = votes.values().filter(|&&count| count == most).count() == 1;
            groups
                .entry(group)
                .or_default()
                .push(Member { host, is_sure });
        }
    }
    groups.into_values().collect()
}

fn root(parents: &mut [usize], mut leaf: usize) -> usize {
    while parents[leaf] != leaf {
        parents[leaf] = parents[parents[leaf]];
        leaf = parents[leaf];
    }
    leaf
}

/// A group keeps the name that most of its hosts have had. A new one is named after `first_leaf`.
pub fn names<'a>(
    groups: &[Vec<Member>],
    hosts: &[Host],
    first_leaf: impl Fn(usize) -> &'a str,
) -> Vec<String> {
    let mut votes = BTreeMap::<(&str, usize), usize>::new();
    for (group, members) in groups.iter().enumerate() {
        for name in members.iter().filter_map(|it| hosts[it.host].group) {
            *votes.entry((name, group)).or_default() += 1;
        }
    }
    let mut votes = Vec::from_iter(votes);
    votes.sort_by_key(|(_, count)| Reverse(*count));
    let (mut names, mut taken) = (vec![None; groups.len()], HashSet::new());
    for ((name, group), _) in votes {
        if names[group].is_none()
            && label_value(name).as_deref() == Some(name)
            && taken.insert(name.to_owned())
        {
            names[group] = Some(name.to_owned());
        }
    }
    let mut repeats = HashMap::<String, usize>::new();
    let name = |(group, kept): (usize, Option<String>)| {
        kept.unwrap_or_else(|| {
            let stem = label_value(&String::from_iter(first_leaf(group).chars().take(MAX_NAME)));
            let stem = stem.unwrap_or_else(|| "leaf".to_owned());
            let (mut name, number) = (stem.clone(), repeats.entry(stem.clone()).or_insert(1));
            while !taken.insert(name.clone()) {
                *number += 1;
                name = format!("{stem}-{number}");
            }
            name
        })
    };
    names.into_iter().enumerate().map(name).collect()
}
