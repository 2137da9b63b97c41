//! From what PyTorch's watchdog says of each rank to who waits for whom.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Absence, Absentee, Wait, is_uneven, odd_calls, rank};
use crate::MAX_RANKS;

/// No more ranks are named for having said nothing.
const MAX_SILENT: usize = 8;

/// How far one rank has come in one process group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    pub rank: u32,
    /// None until a line names it, which older releases never do.
    pub group: Option<String>,
    /// The numbers of its last operation that is queued, and of the last that is over.
    pub counts: Option<(i64, i64)>,
    pub timeout: Option<Timeout>,
    /// When it was told of, in seconds since 1970.
    pub time: Option<i64>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeout {
    pub number: i64,
    pub operation: String,
    pub elements: u64,
    pub seconds: u32,
    pub quote: String,
}

/// With the ranks that have timed out. `size` is the job's, or 0 if that is not known.
pub fn waits(positions: &[&Position], size: u32) -> (Vec<Wait>, BTreeSet<u32>) {
    let timed_out = BTreeSet::from_iter(
        positions
            .iter()
            .filter(|it| it.timeout.is_some())
            .map(|it| it.rank),
    );
    let highest = positions.iter().map(|it| it.rank.saturating_add(1)).max();
    let known_size = size.max(highest.unwrap_or(0)).min(MAX_RANKS);
    let others = Vec::from_iter(
        (0..known_size)
            .filter(|it| !timed_out.contains(it))
            .take(MAX_SILENT + 1),
    );
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for &position in positions {
        groups
            .entry(position.group.as_deref())
            .or_default()
            .push(position);
    }
    let wait = |(group, members): (Option<&str>, Vec<&Position>)| {
        let waiters = Vec::from_iter(
            members
                .iter()
                .filter_map(|it| Some((*it, it.timeout.as_ref()?))),
        );
        let &(first, timeout) = waiters.iter().rev().max_by_key(|(_, it)| it.number)?;
        let mut absent = absentees(&members, &waiters, timeout.number);
        if absent.is_empty() && others.len() <= MAX_SILENT {
            let absence = if size > 0 {
                Absence::NotWaiting
            } else {
                Absence::Unheard
            };
            absent.extend(others.iter().map(|&rank| (rank, absence.clone())));
        }
        let absentee = |(own, absence)| Absentee {
            who: rank(own),
            device: None,
            is_waiting: absence == Absence::NotEntered && timed_out.contains(&own),
            absence,
        };
        let group = group.map(|name| format!(" of process group {name}"));
        Some(Wait {
            operation: format!(
                "operation {} ({}){}",
                timeout.number,
                timeout.operation,
                group.unwrap_or_default()
            ),
            waiters: waiters
                .iter()
                .filter(|(_, it)| it.number == timeout.number)
                .count() as u32,
            absentees: absent.into_iter().map(absentee).collect(),
            since: first
                .time
                .map(|time| time.saturating_sub(timeout.seconds.into())),
            quote: Some(timeout.quote.clone()),
            ..Wait::default()
        })
    };
    (
        groups.into_iter().filter_map(wait).collect(),
        timed_out.clone(),
    )
}

fn absentees(
    members: &[&Position],
    waiters: &[(&Position, &Timeout)],
    number: i64,
) -> Vec<(u32, Absence)> {
    // Without the group's name, equal numbers may be those of different groups.
    let is_one_group = members.iter().all(|it| it.group.is_some());
    let call = |timeout: &Timeout| match is_uneven(&timeout.operation) {
        true => None,
        false => Some(format!(
            "{} of {} elements",
            timeout.operation, timeout.elements
        )),
    };
    let is_exchange =
        |timeout: &Timeout| ["SEND", "RECV", "COALESCED"].contains(&timeout.operation.as_str());
    let compared = waiters
        .iter()
        .filter(|(_, it)| is_one_group && !is_exchange(it));
    let there = compared.clone().filter(|(_, it)| it.number == number);
    let calls =
        Vec::from_iter(there.map(|(own, it)| (own.rank, call(it).unwrap_or(it.operation.clone()))));
    let calls = Vec::from_iter(calls.iter().map(|(rank, call)| (*rank, call.as_str())));
    let different = odd_calls(&calls)
        .into_iter()
        .map(|(rank, call)| (rank, Absence::Different(call.to_owned())));
    let unfinished = compared.filter(|(_, it)| it.number < number && !is_uneven(&it.operation));
    let behind = members
        .iter()
        .filter(|it| it.timeout.is_none() && it.counts.is_some_and(|(queued, _)| queued < number));
    different
        .chain(unfinished.map(|(own, _)| (own.rank, Absence::Unfinished)))
        .chain(behind.map(|it| (it.rank, Absence::NotEntered)))
        .collect()
}
