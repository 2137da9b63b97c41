//! A pod's rank, from the indexes that its controllers give it.

use std::collections::BTreeMap;

use crate::metadata::Metadata;

/// The roles whose pods come before the workers.
const LEADING: [&str; 5] = ["master", "chief", "launcher", "head", "leader"];

/// Positions sort as their ranks do.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// Its replica of a LeaderWorkerSet, each of which has ranks of its own.
    pub group: Option<u32>,
    block: Block,
    index: Option<u32>,
    pub role: Option<String>,
}

/// Pods whose indexes count from 0 together.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Block {
    /// The workload that it is from, in a job of several.
    part: Box<str>,
    follows: bool,
    /// JobSet numbers its Jobs across all roles.
    order: u32,
    role: Box<str>,
    replica: u32,
}

impl Position {
    pub fn new(metadata: &Metadata) -> Self {
        let text = |key: &str| {
            let value = metadata.labels.get(key).or(metadata.annotations.get(key))?;
            Some(value.as_str()).filter(|value| (1..=63).contains(&value.len()))
        };
        let number = |key: &str| text(key)?.parse::<u32>().ok();
        let of_role = |role: &str, replica: Option<u32>, index| Self {
            group: None,
            block: Block {
                follows: !LEADING
                    .iter()
                    .any(|leading| role.eq_ignore_ascii_case(leading)),
                role: role.into(),
                replica: replica.unwrap_or(0),
                ..Block::default()
            },
            index,
            role: Some(role.to_owned()),
        };
        let completion = number("batch.kubernetes.io/job-completion-index");
        let replica = number("training.kubeflow.org/replica-index");

        if let Some(role) = text("jobset.sigs.k8s.io/replicatedjob-name") {
            let mut position = of_role(role, number("jobset.sigs.k8s.io/job-index"), completion);
            position.block.order = number("jobset.sigs.k8s.io/job-global-index").unwrap_or(0);
            position
        } else if let Some(index) = number("leaderworkerset.sigs.k8s.io/worker-index") {
            Self {
                group: number("leaderworkerset.sigs.k8s.io/group-index"),
                index: Some(index),
                role: Some(if index == 0 { "leader" } else { "worker" }.to_owned()),
                ..Self::default()
            }
        } else if let Some(role) = text("training.kubeflow.org/replica-type") {
            of_role(role, None, replica)
        } else if let Some(role) = text("training.kubeflow.org/job-role") {
            // An MPIJob's launcher, if it works too, shares its workers' numbers.
            Self {
                index: replica,
                role: Some(role.to_owned()),
                ..Self::default()
            }
        } else if let Some(role) = text("volcano.sh/task-spec") {
            of_role(role, None, number("volcano.sh/task-index"))
        } else if text("ray.io/node-type") == Some("head") {
            of_role("head", None, Some(0))
        } else if let Some(role) = text("ray.io/group") {
            let replica = number("ray.io/worker-group-replica-index");
            match number("ray.io/replica-host-index") {
                Some(host) => of_role(role, replica, Some(host)),
                None => of_role(role, None, replica),
            }
        } else {
            let kueue = || {
                let key = metadata
                    .annotations
                    .get("kueue.x-k8s.io/pod-group-pod-index-label");
                key.and_then(|key| number(key))
                    .or(number("kueue.x-k8s.io/pod-group-pod-index"))
            };
            let index = completion
                .or(number("apps.kubernetes.io/pod-index"))
                .or_else(kueue);
            Self {
                index,
                ..Self::default()
            }
        }
    }

    /// The position in a job that has the workload `part` among others, all working together.
    pub fn within(&self, part: &str) -> Self {
        let block = Block {
            part: part.into(),
            replica: self.group.unwrap_or(self.block.replica),
            ..self.block.clone()
        };
        Self {
            group: None,
            block,
            index: self.index,
            role: Some(part.to_owned()),
        }
    }

    pub fn index(&self) -> Option<u32> {
        self.index
    }

    pub fn is_indexed(&self) -> bool {
        self.index.is_some()
    }
}

/// Numbers each group's pods block after block.
pub fn ranks(positions: &[&Position]) -> Vec<Option<u32>> {
    let mut sizes: BTreeMap<(Option<u32>, &Block), u32> = BTreeMap::new();
    for position in positions {
        let size = sizes.entry((position.group, &position.block)).or_default();
        *size = position
            .index
            .map_or(0, |index| index.saturating_add(1))
            .max(*size);
    }
    let mut next = BTreeMap::new();
    let starts = BTreeMap::from_iter(sizes.into_iter().map(|((group, block), size)| {
        let next: &mut u32 = next.entry(group).or_default();
        let start = std::mem::replace(next, next.saturating_add(size));
        ((group, block), start)
    }));
    let rank = |position: &&Position| {
        starts[&(position.group, &position.block)].checked_add(position.index?)
    };
    positions.iter().map(rank).collect()
}
