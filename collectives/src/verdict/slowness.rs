//! Finds the link or the rank that the others keep waiting for.
//!
//! Nodes' clocks differ, so arrivals are not compared across them. The rank that comes last is the
//! one that spends the least time inside an operation.

use std::collections::{BTreeMap, HashMap};

use topo_topology::Code;

use super::index::{Membership, Process, RankIndex, Team};
use super::symptom::Symptom;
use crate::counters::{Flow, Progress};

/// What costs a job less than this share of its time is not reported.
const LEAST_COST: f32 = 0.2;
/// A link is slow at this fraction of its peers' rate.
const SLOW: f32 = 0.25;
/// Shares of time that are this close do not tell two ranks apart.
const NOISE: f32 = 0.1;
/// In microseconds. Less is the jitter of any CPU.
const LEAST_LATENESS: u64 = 100_000;

pub fn find(index: &RankIndex) -> Option<Symptom> {
    slow_link(index).or_else(|| late_rank(index))
}

/// Of two in the middle, the higher.
fn median(values: &mut [f32]) -> Option<f32> {
    let middle = values.len() / 2;
    (values.len() > 1).then(|| *values.select_nth_unstable_by(middle, f32::total_cmp).1)
}

/// A link's peers are those that carry steps of its size, in communicators of its size.
fn slow_link(index: &RankIndex) -> Option<Symptom> {
    let senders = || {
        let memberships = index.teams.iter().flat_map(|team| {
            team.memberships
                .iter()
                .map(move |membership| (team, *membership))
        });
        let flows = memberships.flat_map(|(team, membership)| {
            membership
                .progress
                .flows
                .iter()
                .map(move |flow| (team, membership, flow))
        });
        flows.filter(|(.., flow)| flow.is_send && flow.wire_rate > 0.0)
    };
    senders().find(|(.., flow)| flow.on_wire >= LEAST_COST)?;
    let class = |team: &Team, flow: &Flow| {
        (
            team.memberships.len(),
            flow.is_point_to_point,
            flow.step_bytes.checked_ilog2(),
        )
    };
    let mut rates = BTreeMap::<_, Vec<f32>>::new();
    senders().for_each(|(team, _, flow)| {
        rates
            .entry(class(team, flow))
            .or_default()
            .push(flow.wire_rate)
    });
    let usual = HashMap::<_, _>::from_iter(
        rates
            .into_iter()
            .filter_map(|(class, mut rates)| Some((class, median(&mut rates)?))),
    );
    let compared = senders().filter_map(|(team, membership, flow)| {
        Some((team, membership, flow, *usual.get(&class(team, flow))?))
    });
    let slow = compared
        .filter(|(.., flow, usual)| flow.on_wire >= LEAST_COST && flow.wire_rate <= usual * SLOW);
    let (team, sender, flow, usual) = slow.max_by(|a, b| a.2.on_wire.total_cmp(&b.2.on_wire))?;
    let megabytes = |rate: f32| format!("{:.0} MB/s", rate / 1e6);
    let evidence = format!(
        "carries {} where its peers carry {}, on channel {} of communicator {:#x}",
        megabytes(flow.wire_rate),
        megabytes(usual),
        flow.channel,
        team.hash
    );
    let ends = [sender, team.membership(flow.peer)?].map(|end| index.culprit(end));
    Some(Symptom {
        communicator: Some(team.hash),
        channel: Some(flow.channel),
        ..Symptom::new(Code::LinkSlow, ends, evidence)
    })
}

struct Late<'a> {
    hash: u64,
    membership: Membership<'a>,
    /// The seconds that it spends inside an operation, and that its peers do.
    own: f32,
    usual: f32,
    /// The share of its time that it spends inside any communicator.
    waiting: f32,
}

fn late_rank(index: &RankIndex) -> Option<Symptom> {
    let mut late = Vec::from_iter(index.teams.iter().flat_map(|team| late_in(index, team)));
    // The others are late because they have waited for it elsewhere.
    let least = late.iter().map(|one| one.waiting).min_by(f32::total_cmp)?;
    late.retain(|one| one.waiting <= least + NOISE);
    // Within a node nothing is counted but the time of entry.
    let lateness = |one: &Late| -> u64 {
        index
            .process(one.membership)
            .memberships
            .iter()
            .map(|(_, membership)| u64::from(membership.lateness_microseconds))
            .sum()
    };
    let latest = late.iter().map(lateness).max()?;
    late.retain(|one| latest < LEAST_LATENESS || lateness(one) > latest * 3 / 4);
    let culprits = BTreeMap::from_iter(
        late.iter()
            .map(|one| index.culprit(one.membership))
            .map(|culprit| ((culprit.rank, culprit.pod.clone()), culprit)),
    );
    let Late {
        hash,
        own,
        usual,
        membership,
        ..
    } = late.first()?;
    let evidence = format!(
        "keeps arriving late: its peers spend {:.0} ms inside each operation of communicator {hash:#x}, and it spends {:.0} ms",
        usual * 1e3,
        own * 1e3
    );
    Some(Symptom {
        communicator: Some(*hash),
        is_repeated: culprits.len() == 1 && is_late_by_itself(index, index.process(*membership)),
        ..Symptom::new(Code::RankLate, culprits.into_values(), evidence)
    })
}

/// Whether its own container's counters settle it, while other nodes have yet to report. A rank
/// that is late because it waits for another stage spends longer on its messages than a neighbour.
fn is_late_by_itself(index: &RankIndex, process: &Process) -> bool {
    let on_messages = |process: &Process| {
        let flows = process.memberships.iter().flat_map(|(_, it)| &it.flows);
        flows
            .filter(|flow| flow.is_point_to_point)
            .map(|flow| flow.inside)
            .sum::<f32>()
    };
    let mut neighbours = index
        .processes
        .iter()
        .filter(|it| std::ptr::eq(it.evidence.report, process.evidence.report));
    process.memberships.iter().any(|(_, it)| it.is_late_again)
        && neighbours.all(|it| on_messages(process) <= on_messages(it) + NOISE)
}

fn late_in<'a>(index: &RankIndex<'a>, team: &Team<'a>) -> Vec<Late<'a>> {
    let mut by_role = HashMap::<_, Vec<_>>::new();
    for &membership in &team.memberships {
        // A message waits for one peer, and says nothing of when the others came.
        let flows = membership
            .progress
            .flows
            .iter()
            .filter(|flow| !flow.is_point_to_point);
        let senders = flows.filter(|flow| flow.is_send && flow.operations_per_second > 0.0);
        if let Some(longest) = senders.max_by(|a, b| a.inside.total_cmp(&b.inside)) {
            let pace = longest.operations_per_second;
            by_role
                .entry(role(index.process(membership)))
                .or_default()
                .push((membership, longest.inside / pace, pace));
        }
    }
    let mut late = Vec::new();
    for peers in by_role.into_values() {
        let usual =
            median(&mut Vec::from_iter(peers.iter().map(|(_, own, _)| *own))).unwrap_or(0.0);
        let is_late = |(_, own, pace): &(_, f32, f32)| {
            (usual - own) * pace >= LEAST_COST && *own <= usual * (1.0 - LEAST_COST)
        };
        late.extend(
            peers
                .into_iter()
                .filter(is_late)
                .map(|(membership, own, _)| Late {
                    hash: team.hash,
                    membership,
                    own,
                    usual,
                    waiting: waiting(index.process(membership)),
                }),
        );
    }
    late
}

/// The stages of a pipeline arrive at different times by design. A stage is a rank in a communicator
/// in which it exchanges messages with one or two others.
fn role(process: &Process) -> Option<u32> {
    let is_pipeline = |membership: &&Progress| {
        let peers = membership
            .flows
            .iter()
            .filter(|flow| flow.is_point_to_point)
            .map(|flow| flow.peer);
        let (low, high) = (peers.clone().min(), peers.clone().max());
        low.is_some() && peers.map(Some).all(|peer| peer == low || peer == high)
    };
    let memberships = process
        .memberships
        .iter()
        .map(|(_, membership)| *membership);
    memberships
        .filter(is_pipeline)
        .map(|membership| membership.rank)
        .reduce(|a, b| a.wrapping_mul(31).wrapping_add(b))
}

fn waiting(process: &Process) -> f32 {
    let inside = |membership: &Progress| {
        membership
            .flows
            .iter()
            .map(|flow| flow.inside)
            .fold(0.0, f32::max)
    };
    process
        .memberships
        .iter()
        .map(|(_, membership)| inside(membership))
        .sum()
}
