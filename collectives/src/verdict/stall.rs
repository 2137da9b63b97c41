//! Finds what ranks that stand still are waiting for.
//!
//! A blocked rank also blocks its other communicators. That chain leads to the culprit, which is
//! the rank that waits for nobody.

use std::collections::{BTreeMap, HashMap, HashSet};

use topo_topology::{Code, counted};

use super::Culprit;
use super::index::{Membership, Process, RankIndex, Team};
use super::symptom::Symptom;
use crate::counters::{Flow, Operation, Progress};

/// A process stands still once none of its counts has changed for this many seconds.
pub const STILL_SECONDS: u32 = 4;

/// A communicator in which ranks wait.
struct Stall<'r, 'a> {
    team: &'r Team<'a>,
    waiters: Vec<Membership<'a>>,
    seconds: u32,
}

/// How well it is shown that a rank waits for others itself.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Excuse {
    None,
    /// It has queued something that another has not, and its GPU may never have come to that.
    Queued,
    /// Its GPU is inside an operation.
    Inside,
}

pub fn find(index: &RankIndex, serves: bool) -> Option<Symptom> {
    let stalls = Vec::from_iter(index.teams.iter().filter_map(|team| Stall::of(index, team)));
    let is_listening = |membership: &Membership| {
        matches!(
            membership.progress.operation,
            Some(Operation::Broadcast | Operation::Recv)
        )
    };
    let is_idle = serves
        && stalls
            .iter()
            .flat_map(|stall| &stall.waiters)
            .all(is_listening);
    if let Some(sure) = stopped(index, &stalls).or_else(|| blocked(index, &stalls)) {
        return Some(sure);
    }
    let absent = absentees(index, &stalls);
    let with = |excuse: Excuse| {
        named(
            index,
            absent
                .iter()
                .filter(|one| one.excuse == excuse && one.is_still),
        )
    };
    if is_idle {
        None
    } else if let Some(symptom) = with(Excuse::None).or_else(|| missing(&stalls)) {
        Some(symptom)
    } else if absent.iter().any(|one| !one.is_still) {
        // They wait for one that still works with others.
        None
    } else {
        let guess = with(Excuse::Queued)
            .or_else(|| with(Excuse::Inside))
            .or_else(|| least_progress(index, &stalls));
        guess.map(|symptom| Symptom {
            is_guess: true,
            ..symptom
        })
    }
}

impl<'r, 'a> Stall<'r, 'a> {
    fn of(index: &RankIndex<'a>, team: &'r Team<'a>) -> Option<Self> {
        let waits = |membership: &Membership| {
            let process = index.process(*membership);
            process.is_running
                && is_still(process)
                && (open_flows(membership.progress).next().is_some()
                    || is_ahead(team, process, membership.progress))
        };
        let waiters = Vec::from_iter(team.memberships.iter().copied().filter(waits));
        let seconds = waiters
            .iter()
            .map(|membership| index.process(*membership).still_seconds)
            .max()?;
        Some(Self {
            team,
            waiters,
            seconds,
        })
    }

    /// `evidence` is continued by the communicator.
    fn symptom(
        &self,
        cause: Code,
        culprits: impl IntoIterator<Item = Culprit>,
        evidence: &str,
    ) -> Symptom {
        let (hash, waiters) = (self.team.hash, self.waiters.len());
        let evidence = format!(
            "{evidence} communicator {hash:#x}, in which {} {}",
            counted(waiters, "rank"),
            if waiters == 1 { "waits" } else { "wait" }
        );
        Symptom {
            communicator: Some(hash),
            seconds: self.seconds,
            ..Symptom::new(cause, culprits, evidence)
        }
    }
}

pub fn is_still(process: &Process) -> bool {
    process.still_seconds >= STILL_SECONDS
}

fn open_flows(progress: &Progress) -> impl Iterator<Item = &Flow> + Clone {
    progress
        .flows
        .iter()
        .filter(|flow| flow.in_operation.is_some())
}

fn has_begun(flow: &Flow) -> bool {
    flow.is_send && flow.in_operation > Some(0)
}

fn awaits_peer(flow: &Flow) -> bool {
    flow.is_point_to_point && flow.ready > flow.moved
}

/// Within a node nothing is counted but the entry, so only a busy GPU shows that it is not over.
fn is_ahead(team: &Team, process: &Process, progress: &Progress) -> bool {
    process.evidence.is_busy
        && team
            .entered
            .is_some_and(|(least, _)| progress.entered > Some(least))
}

fn stopped(index: &RankIndex, stalls: &[Stall]) -> Option<Symptom> {
    let is_stopped = |membership: &&Membership| !index.process(**membership).is_running;
    let stall = stalls.iter().max_by_key(|stall| {
        (
            stall
                .team
                .memberships
                .iter()
                .any(|membership| is_stopped(&membership)),
            stall.waiters.len(),
        )
    })?;
    let memberships = Vec::from_iter(stall.team.memberships.iter().filter(is_stopped).copied());
    // The others may have been ended for its sake.
    let first = memberships
        .iter()
        .copied()
        .max_by_key(|membership| index.process(*membership).still_seconds)?;
    let others = match memberships.len() - 1 {
        0 => String::new(),
        count => format!(", like {}", counted(count, "other")),
    };
    let symptom = stall.symptom(
        Code::RankStopped,
        [index.culprit(first)],
        &format!("is stopped or has ended{others}, and is missing from"),
    );
    Some(Symptom {
        seconds: stall.seconds.min(index.process(first).still_seconds),
        ..symptom
    })
}

fn blocked<'a>(index: &RankIndex<'a>, stalls: &[Stall<'_, 'a>]) -> Option<Symptom> {
    let (mut links, mut by_process) = (Vec::new(), HashMap::<usize, usize>::new());
    for stall in stalls {
        // The library posts a channel's receives together, and none arrives until all their senders are ready.
        let mut known = HashMap::new();
        // NCCL 2.27 tells the profiler of only one receive of a group, so the senders are asked too.
        let idle = stall
            .team
            .memberships
            .iter()
            .filter(|membership| open_flows(membership.progress).next().is_none());
        let messages = idle
            .flat_map(|membership| &membership.progress.flows)
            .filter(|flow| flow.is_send && flow.is_point_to_point);
        let with_idle_sender =
            HashSet::<_>::from_iter(messages.map(|flow| (flow.peer, flow.channel)));
        let mut awaits_group = |receiver: Membership<'a>, channel| {
            let is_unmatched = |flow: &Flow| {
                let sender = stall
                    .team
                    .other_end(receiver, flow)
                    .and_then(|(_, sender)| sender);
                sender.is_none_or(|sender| sender.ready <= flow.moved)
            };
            let mut receives = open_flows(receiver.progress)
                .filter(|flow| flow.channel == channel && !flow.is_send && awaits_peer(flow));
            let place = (receiver.progress.rank, channel);
            with_idle_sender.contains(&place)
                || *known
                    .entry(place)
                    .or_insert_with(|| receives.any(is_unmatched))
        };
        for &sender in &stall.waiters {
            for out in sender.progress.flows.iter().filter(|flow| flow.is_send) {
                if let Some((receiver, Some(into))) = stall.team.other_end(sender, out)
                    && is_still(index.process(receiver))
                    && out.ready.min(into.ready) > into.moved
                    && !(into.is_point_to_point && awaits_group(receiver, into.channel))
                {
                    links.push((stall, [sender, receiver], out, into));
                    [sender, receiver]
                        .iter()
                        .for_each(|end| *by_process.entry(end.process).or_default() += 1);
                }
            }
        }
    }
    // A dead NIC blocks all its links.
    let (stall, ends, out, into) = links
        .iter()
        .rev()
        .max_by_key(|(_, ends, ..)| by_process[&ends[0].process] + by_process[&ends[1].process])?;
    let others = match links.len() - 1 {
        0 => String::new(),
        count => format!(", like {}", counted(count, "other link")),
    };
    let evidence = format!(
        "is blocked{others}: the sender has had {} steps ready and {} have arrived, on channel {} of",
        out.ready, into.moved, out.channel
    );
    Some(Symptom {
        channel: Some(out.channel),
        ..stall.symptom(
            Code::LinkBlocked,
            ends.map(|end| index.culprit(end)),
            &evidence,
        )
    })
}

struct Absentee<'s, 'r, 'a> {
    stall: &'s Stall<'r, 'a>,
    membership: Membership<'a>,
    absence: Absence,
    excuse: Excuse,
    is_still: bool,
}

/// The surest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Absence {
    NotEntered,
    NoMatchingCall,
    NotBegun,
}

fn absentees<'s, 'r, 'a>(
    index: &RankIndex<'a>,
    stalls: &'s [Stall<'r, 'a>],
) -> Vec<Absentee<'s, 'r, 'a>> {
    let mut all = Vec::new();
    for stall in stalls {
        let team = stall.team;
        let mut seen = HashSet::new();
        let mut add = |membership: Membership<'a>, absence| {
            if seen.insert((membership.progress.rank, absence)) {
                let process = index.process(membership);
                all.push(Absentee {
                    stall,
                    membership,
                    absence,
                    excuse: excuse(index, process),
                    is_still: is_still(process),
                });
            }
        };
        let collective = |membership: &Membership<'a>| {
            open_flows(membership.progress).filter(|flow| !flow.is_point_to_point)
        };
        let one_has_begun = team.memberships.iter().flat_map(collective).any(has_begun);
        for membership in &team.memberships {
            let is_behind = team.entered.is_some_and(|(least, most)| {
                least < most && membership.progress.entered == Some(least)
            });
            let mut flows = collective(membership);
            if is_behind && flows.clone().next().is_none() {
                add(*membership, Absence::NotEntered);
            } else if one_has_begun
                && flows.clone().any(|flow| flow.is_send)
                && !flows.any(has_begun)
            {
                add(*membership, Absence::NotBegun);
            }
        }
        for &membership in &stall.waiters {
            for flow in open_flows(membership.progress).filter(|flow| awaits_peer(flow)) {
                match team.other_end(membership, flow) {
                    Some((peer, Some(other))) if other.in_operation.is_some() => {
                        add(peer, Absence::NotBegun)
                    }
                    Some((peer, _)) => add(peer, Absence::NoMatchingCall),
                    None => {}
                }
            }
        }
    }
    all
}

fn excuse(index: &RankIndex, process: &Process) -> Excuse {
    let of_membership = |&(team, progress): &(usize, &Progress)| {
        if open_flows(progress).any(has_begun) {
            Excuse::Inside
        } else if is_ahead(&index.teams[team], process, progress)
            || open_flows(progress).any(awaits_peer)
        {
            Excuse::Queued
        } else {
            Excuse::None
        }
    };
    process
        .memberships
        .iter()
        .map(of_membership)
        .max()
        .unwrap_or(Excuse::None)
}

fn named<'s, 'r: 's, 'a: 'r>(
    index: &RankIndex,
    absentees: impl Iterator<Item = &'s Absentee<'s, 'r, 'a>> + Clone,
) -> Option<Symptom> {
    let first = absentees
        .clone()
        .min_by_key(|one| (one.absence, usize::MAX - one.stall.waiters.len()))?;
    let alike = absentees
        .filter(|one| one.absence == first.absence)
        .map(|one| index.culprit(one.membership));
    let culprits =
        BTreeMap::from_iter(alike.map(|culprit| ((culprit.rank, culprit.pod.clone()), culprit)));
    let (cause, evidence) = match first.absence {
        Absence::NotEntered => {
            let number = first
                .membership
                .progress
                .entered
                .unwrap_or(0)
                .saturating_add(1);
            let there = first
                .stall
                .waiters
                .iter()
                .find(|membership| membership.progress.entered == Some(number));
            let kind = there
                .and_then(|membership| membership.progress.operation)
                .map(|operation| format!(" ({operation:?})"));
            (
                Code::RankAbsent,
                format!(
                    "has not entered operation {number}{} of",
                    kind.unwrap_or_default()
                ),
            )
        }
        Absence::NoMatchingCall => (
            Code::RankAbsent,
            "has not made the send or receive that its peer waits for in".to_owned(),
        ),
        Absence::NotBegun => (
            Code::GpuStalled,
            "has queued an operation, and its GPU has sent nothing for that in".to_owned(),
        ),
    };
    let seconds = first
        .stall
        .seconds
        .min(index.process(first.membership).still_seconds);
    Some(Symptom {
        seconds,
        ..first
            .stall
            .symptom(cause, culprits.into_values(), &evidence)
    })
}

fn missing(stalls: &[Stall]) -> Option<Symptom> {
    let gap = |Stall { team, .. }: &Stall| {
        let known = team
            .memberships
            .iter()
            .map(|membership| membership.progress);
        let size = known
            .flat_map(|membership| {
                membership
                    .flows
                    .iter()
                    .map(|flow| flow.peer + 1)
                    .chain(membership.ranks)
                    .chain([membership.rank + 1])
            })
            .max()?;
        Some((
            (0..size).find(|&rank| team.membership(rank).is_none())?,
            size,
        ))
    };
    let (stall, (rank, size)) = stalls
        .iter()
        .filter_map(|stall| Some((stall, gap(stall)?)))
        .max_by_key(|(_, (_, size))| *size)?;
    let evidence = format!("does not report, and is missing from the {size} of");
    let culprit = Culprit {
        rank: Some(rank),
        ..Culprit::default()
    };
    Some(Symptom {
        is_guess: true,
        ..stall.symptom(Code::RankMissing, [culprit], &evidence)
    })
}

/// All have begun. Those behind the one that stopped first have come a little further.
fn least_progress(index: &RankIndex, stalls: &[Stall]) -> Option<Symptom> {
    let memberships = stalls.iter().flat_map(|stall| {
        stall
            .waiters
            .iter()
            .map(move |membership| (stall, *membership))
    });
    let sent = |membership: Membership| {
        open_flows(membership.progress)
            .filter(|flow| flow.is_send)
            .filter_map(|flow| flow.in_operation)
            .min()
    };
    let (steps, stall, membership) = memberships
        .filter_map(|(stall, membership)| Some((sent(membership)?, stall, membership)))
        .min_by_key(|(steps, ..)| *steps)?;
    let evidence = format!(
        "has sent the least of an operation, {}, in",
        counted(steps as usize, "step")
    );
    Some(stall.symptom(Code::GpuStalled, [index.culprit(membership)], &evidence))
}
