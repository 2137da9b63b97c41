//! Turns one snapshot after another into progress.

use std::collections::HashMap;
use std::time::Duration;

use super::{Flow, Operation, Progress, Snapshot, arrivals};
use crate::MAX_RANKS;
use crate::layout::{Key, flow, membership};

type SeatWords = [u64; membership::WORDS];
type FlowWords = [u64; flow::WORDS];

/// Remembers one container's last snapshot. Times are from any one monotonic clock.
#[derive(Debug, Default)]
pub struct Meter {
    last: Option<(Duration, Snapshot)>,
    /// By membership.
    memories: Vec<Memory>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Memory {
    changed: Duration,
    /// A count of operations that all the container's ranks had reached, and the sum of its arrivals at those.
    arrivals: Option<(u64, u64)>,
}

impl Meter {
    /// The ranks of the communicators that have not ended.
    pub fn measure(&mut self, snapshot: Snapshot, now: Duration) -> Vec<Progress> {
        let is_earlier = |(_, last): &(_, Snapshot)| {
            last.generation == snapshot.generation
                && last.memberships.len() <= snapshot.memberships.len()
        };
        let (then, last) = self
            .last
            .take()
            .filter(is_earlier)
            .unwrap_or((now, Snapshot::default()));
        self.memories.truncate(last.memberships.len());
        self.memories.resize(
            snapshot.memberships.len(),
            Memory {
                changed: now,
                arrivals: None,
            },
        );

        let mut memberships = Vec::from_iter(snapshot.memberships.iter().enumerate().map(
            |(position, words)| {
                let before = last.memberships.get(position);
                if before.is_none_or(|before| {
                    differ(before, words, &[membership::ENTERED, membership::EXCHANGES])
                }) {
                    self.memories[position].changed = now;
                }
                progress(words, before)
            },
        ));
        for (position, words) in snapshot.flows.iter().enumerate() {
            let key = Key::of(words[flow::KEY])
                .filter(|key| key.peer < MAX_RANKS && words[flow::OPENED] > 0);
            if let Some(key) = key
                && let Some(Some(membership)) = memberships.get_mut(usize::from(key.membership))
            {
                let before = last.flows.get(position);
                if before.is_none_or(|before| {
                    differ(
                        before,
                        words,
                        &[
                            flow::OPENED,
                            flow::CLOSED,
                            flow::READY,
                            flow::MOVED,
                            flow::DONE,
                        ],
                    )
                }) {
                    self.memories[usize::from(key.membership)].changed = now;
                }
                membership.flows.push(measure_flow(
                    key,
                    words,
                    before.unwrap_or(words),
                    now.saturating_sub(then),
                ));
            }
        }
        memberships
            .iter_mut()
            .flatten()
            .for_each(|membership| membership.flows.sort_unstable_by_key(Flow::key));
        self.compare_arrivals(&snapshot, &mut memberships);
        self.last = Some((now, snapshot));
        let with_time = |(membership, memory): (Option<Progress>, &Memory)| {
            let still_seconds = now.saturating_sub(memory.changed).as_secs_f32().round() as u32;
            Some(Progress {
                still_seconds,
                ..membership?
            })
        };
        memberships
            .into_iter()
            .zip(&self.memories)
            .filter_map(with_time)
            .collect()
    }

    /// One container's ranks have one clock.
    fn compare_arrivals(&mut self, snapshot: &Snapshot, memberships: &mut [Option<Progress>]) {
        let mut together = HashMap::<u64, Vec<usize>>::new();
        for (position, membership) in memberships.iter().enumerate() {
            if let Some(membership) = membership
                .as_ref()
                .filter(|membership| membership.entered.is_some())
            {
                together
                    .entry(membership.communicator)
                    .or_default()
                    .push(position);
            }
        }
        for positions in together
            .into_values()
            .filter(|positions| positions.len() > 1)
        {
            let counts = || {
                positions
                    .iter()
                    .map(|&position| snapshot.memberships[position][membership::ENTERED])
            };
            let reached = counts().min().unwrap_or(0);
            if counts().any(|count| count - reached >= membership::LAST_ARRIVALS as u64 - 1) {
                continue;
            }
            let ranks = Vec::from_iter(
                positions
                    .iter()
                    .map(|&position| &snapshot.memberships[position]),
            );
            for (&position, is_late_again) in positions
                .iter()
                .zip(arrivals::are_late_again(&ranks, reached))
            {
                memberships[position]
                    .iter_mut()
                    .for_each(|it| it.is_late_again = is_late_again);
            }
            let mut advance = |position: usize| {
                let sum = snapshot.memberships[position]
                    [membership::ARRIVALS + reached as usize % membership::LAST_ARRIVALS];
                let (count, before) = self.memories[position].arrivals.replace((reached, sum))?;
                Some((
                    reached
                        .checked_sub(count)
                        .filter(|&operations| operations > 0)?,
                    sum.wrapping_sub(before),
                ))
            };
            let sums = Vec::from_iter(positions.iter().map(|&position| advance(position)));
            let Some(&Some((operations, one))) = sums.first() else {
                continue;
            };
            // The sums wrap, and their differences are small.
            let offset = |sum: &Option<(u64, u64)>| {
                sum.filter(|(own, _)| *own == operations)
                    .map(|(_, sum)| sum.wrapping_sub(one) as i64)
            };
            let earliest = sums.iter().filter_map(offset).min().unwrap_or(0);
            for (&position, sum) in positions.iter().zip(&sums) {
                if let Some((membership, own)) = memberships[position].as_mut().zip(offset(sum)) {
                    membership.lateness_microseconds = (own.abs_diff(earliest) / 1000)
                        .try_into()
                        .unwrap_or(u32::MAX);
                }
            }
        }
    }
}

fn differ(before: &[u64], now: &[u64], words: &[usize]) -> bool {
    words.iter().any(|&word| before[word] != now[word])
}

/// None for a membership that has no name yet, has been left, or cannot be.
fn progress(words: &SeatWords, before: Option<&SeatWords>) -> Option<Progress> {
    let within = |number: u64| {
        u32::try_from(number)
            .ok()
            .filter(|number| (1..=MAX_RANKS).contains(number))
    };
    let (rank, ranks) = (
        within(words[membership::RANK])? - 1,
        within(words[membership::RANKS]),
    );
    (words[membership::OWNER] != 0 && ranks.is_none_or(|ranks| rank < ranks)).then(|| Progress {
        pid: words[membership::OWNER] as u32,
        communicator: words[membership::HASH],
        rank,
        ranks,
        entered: (words[membership::REPLAYS] == 0).then_some(words[membership::ENTERED]),
        counts_calls: words[membership::COUNTS_CALLS] != 0,
        operation: Operation::of(words[membership::OPERATION]),
        is_running: before
            .is_none_or(|before| before[membership::BEATS] != words[membership::BEATS]),
        ..Progress::default()
    })
}

fn measure_flow(key: Key, words: &FlowWords, before: &FlowWords, time: Duration) -> Flow {
    let growth = |word: usize| words[word].saturating_sub(before[word]) as f32;
    let ratio = |amount: f32, whole: f32| if whole > 0.0 { amount / whole } else { 0.0 };
    let nanoseconds = time.as_nanos() as f32;
    let steps = words[flow::READY]
        .saturating_sub(words[flow::BASE])
        .try_into()
        .unwrap_or(u32::MAX);
    Flow {
        channel: key.channel.into(),
        peer: key.peer,
        is_send: key.is_send,
        is_point_to_point: key.is_point_to_point,
        in_operation: (words[flow::OPENED] != words[flow::CLOSED]).then_some(steps),
        ready: words[flow::READY],
        moved: words[flow::MOVED],
        bytes: words[flow::BYTES],
        operations_per_second: ratio(growth(flow::CLOSED), time.as_secs_f32()),
        inside: ratio(growth(flow::INSIDE), nanoseconds),
        on_wire: ratio(growth(flow::ON_WIRE), nanoseconds),
        wire_rate: ratio(growth(flow::BYTES), growth(flow::ON_WIRE) / 1e9),
        step_bytes: ratio(growth(flow::BYTES), growth(flow::MOVED)) as u32,
    }
}
