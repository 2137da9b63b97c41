//! What one log says besides its communicators.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Evidence, Failure, Position, watchdog};
use crate::verdict::Culprit;

/// What one log says of failures, timeouts and the network.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// One of each kind for each rank.
    pub(crate) failures: Vec<Failure>,
    pub(crate) positions: Vec<Position>,
    /// By host.
    pub(crate) setups: BTreeMap<String, Setup>,
    /// The ranks that have named themselves, with their hosts as `node`.
    pub(crate) ranks: Vec<Culprit>,
    /// The size of the largest communicator.
    pub(crate) size: u32,
    /// Ray has folded lines.
    pub is_folded: bool,
}

/// How one host has set up the network.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    /// The library's name for it.
    pub network: Option<String>,
    /// How many RDMA devices its processes list at most.
    pub devices: Option<u32>,
    /// The address by which other hosts know it.
    pub address: Option<String>,
    /// How many ranks it has.
    pub ranks: u32,
}

impl Notes {
    /// The time of its latest failure or timeout, in seconds since 1970.
    pub fn latest_trouble(&self) -> Option<i64> {
        let failures = self.failures.iter().map(|it| it.time);
        failures
            .chain(self.positions.iter().map(|it| it.time))
            .max()?
    }

    /// Leaves out half of each list, and of the failures those that explain the least. Returns whether it had more than one of any.
    pub fn halve(&mut self) -> bool {
        let longest = [
            self.failures.len(),
            self.positions.len(),
            self.ranks.len(),
            self.setups.len(),
        ]
        .into_iter()
        .max();
        self.failures
            .sort_by_key(|it| (!it.is_fatal, it.kind, it.time));
        self.failures.truncate(self.failures.len().div_ceil(2));
        self.positions.truncate(self.positions.len().div_ceil(2));
        self.ranks.truncate(self.ranks.len().div_ceil(2));
        let hosts = self.setups.len().div_ceil(2);
        self.setups = std::mem::take(&mut self.setups)
            .into_iter()
            .take(hosts)
            .collect();
        longest > Some(1)
    }

    /// The ranks that have named themselves.
    pub fn ranks(&self) -> &[Culprit] {
        &self.ranks
    }

    /// Joins the logs of one job. Each comes with its pod, if it is a container's.
    pub fn evidence<'a>(
        logs: impl IntoIterator<Item = (Option<&'a str>, &'a Self)>,
        is_timely: impl Fn(Option<i64>) -> bool,
    ) -> Evidence {
        let (mut evidence, mut places, mut size) = (Evidence::default(), BTreeMap::new(), 0);
        let mut positions = Vec::new();
        for (pod, notes) in logs {
            // A log may name any host, and speaks only for its own pod.
            let own = |who: &Culprit| Culprit {
                pod: pod.map(str::to_owned),
                node: who.node.clone().filter(|_| pod.is_none()),
                findings: Vec::new(),
                ..who.clone()
            };
            for position in &notes.positions {
                places
                    .entry(position.rank)
                    .or_insert_with(|| own(&super::rank(position.rank)));
            }
            places.extend(
                notes
                    .ranks
                    .iter()
                    .filter_map(|who| Some((who.rank?, own(who)))),
            );
            positions.extend(notes.positions.iter().filter(|it| is_timely(it.time)));
            size = size.max(notes.size);
            let setups = notes
                .setups
                .iter()
                .take(if pod.is_some() { 1 } else { usize::MAX });
            evidence
                .failures
                .extend(
                    notes
                        .failures
                        .iter()
                        .filter(|it| is_timely(it.time))
                        .map(|it| Failure {
                            who: own(&it.who),
                            ..it.clone()
                        }),
                );
            evidence.setups.extend(setups.map(|(host, setup)| {
                (
                    own(&Culprit {
                        node: Some(host.clone()),
                        ..Culprit::default()
                    }),
                    setup.clone(),
                )
            }));
        }
        (evidence.waits, evidence.timed_out) = watchdog::waits(&positions, size);
        let absentees = evidence
            .waits
            .iter_mut()
            .flat_map(|wait| &mut wait.absentees);
        let failed = evidence.failures.iter_mut().map(|failure| &mut failure.who);
        for who in absentees.map(|it| &mut it.who).chain(failed) {
            let place = who.rank.and_then(|rank| places.get(&rank));
            if let Some(place) = place.filter(|place| who.pod.is_none() || who.pod == place.pod) {
                *who = Culprit {
                    node: place.node.clone().or(who.node.take()),
                    nics: std::mem::take(&mut who.nics),
                    ..place.clone()
                };
            }
        }
        evidence
    }
}
