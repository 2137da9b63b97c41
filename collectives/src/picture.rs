//! A running job's communicators, from its logs and its counters together.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use topo_topology::Code;
use topo_topology::samples::Traffic;

use crate::counters::Progress;
use crate::log::TooMuch;
use crate::verdict::Verdict;
use crate::{Communicator, Link, Member, Phase, Report, Tally, Transport, assemble, layout};

/// In bytes of the journals' text.
const ROOM: usize = 96 << 20;

/// One container, and where it runs.
pub struct Source {
    /// What its node says of it.
    pub report: Arc<Report>,
    /// That node.
    pub node: Arc<str>,
    /// What the node's NICs carry, by their names.
    pub nics: Vec<(String, Traffic)>,
}

type Counted<'a> = (&'a Source, &'a Progress);

/// With one channel, or all. The communicators and their order are the same for each.
pub fn picture(sources: &[Source], channel: Option<u32>) -> Result<Vec<Communicator>, TooMuch> {
    let (mut workers, mut room) = (Vec::new(), ROOM);
    for Source { report, .. } in sources {
        for mut worker in report
            .journal
            .as_ref()
            .map_or(Ok(Vec::new()), |journal| journal.unpack(channel, &mut room))?
        {
            worker.host = report.pod.as_str().into();
            workers.push(worker);
        }
    }
    let mut communicators = assemble(&workers);
    add_counters(&mut communicators, sources, channel);
    let by_pod = HashMap::from_iter(sources.iter().map(|source| (&*source.report.pod, source)));
    communicators
        .iter_mut()
        .for_each(|communicator| locate(communicator, &by_pod));
    Ok(communicators)
}

/// Marks the ranks that an open verdict has found stopped. Without the profiler, nothing else shows that.
pub fn mark_stopped(communicators: &mut [Communicator], verdicts: &[Verdict]) {
    let stops = verdicts
        .iter()
        .filter(|it| it.is_open() && !it.suspected && it.cause == Code::RankStopped.name());
    let culprits = Vec::from_iter(stops.flat_map(|it| &it.culprits));
    for member in communicators.iter_mut().flat_map(|it| &mut it.members) {
        member.stopped |= culprits
            .iter()
            .any(|it| it.pod.as_deref() == Some(&member.host) && it.pid == Some(member.pid));
    }
}

fn add_counters(communicators: &mut Vec<Communicator>, sources: &[Source], channel: Option<u32>) {
    let mut counted = BTreeMap::<u64, Vec<Counted>>::new();
    for source in sources {
        for progress in &source.report.progress {
            counted
                .entry(progress.communicator)
                .or_default()
                .push((source, progress));
        }
    }
    let mut logged = HashMap::<_, Vec<usize>>::new();
    for (position, communicator) in communicators.iter().enumerate() {
        for member in communicator
            .members
            .iter()
            .filter(|member| matches!(member.phase, Phase::Starting | Phase::Ready))
        {
            let positions = logged
                .entry((member.host.clone(), member.pid, member.rank))
                .or_default();
            // The profiler counts no later ones, and each of its memberships is compared with all of these.
            if positions.len() < layout::MEMBERSHIPS {
                positions.push(position);
            }
        }
    }
    for (hash, memberships) in counted {
        let id = Some(format!("{hash:#x}"));
        let holders = Vec::from_iter(memberships.iter().map(|(source, membership)| {
            logged.get(&(
                source.report.pod.as_str().into(),
                membership.pid,
                membership.rank,
            ))
        }));
        let mut fitting = holders
            .iter()
            .find_map(|all| all.cloned())
            .unwrap_or_default();
        // Before NCCL 2.26 the hash is not the log's ID, and only the members tell.
        let named = fitting
            .iter()
            .copied()
            .find(|&position| communicators[position].id == id);
        fitting.retain(|&position| {
            let Communicator { ranks, members, .. } = &communicators[position];
            let fits = |((_, membership), holders): (&Counted, &Option<&Vec<usize>>)| {
                membership.ranks.is_none_or(|own| own == *ranks)
                    && holders.is_none_or(|all| all.binary_search(&position).is_ok())
            };
            memberships.iter().zip(&holders).all(fits)
                && members.len() <= memberships.len()
                && members.iter().all(|member| member.operations.is_none())
        });
        let position = named
            .or(fitting.first().copied().filter(|_| fitting.len() == 1))
            .unwrap_or_else(|| {
                let ranks = memberships
                    .iter()
                    .map(|(_, membership)| membership.ranks.unwrap_or(membership.rank + 1))
                    .max()
                    .unwrap_or(0);
                communicators.push(Communicator {
                    id,
                    ranks,
                    ..Communicator::default()
                });
                communicators.len() - 1
            });
        count(&mut communicators[position], &memberships, channel);
    }
}

fn count(communicator: &mut Communicator, memberships: &[Counted], channel: Option<u32>) {
    let mut members = BTreeMap::from_iter(
        communicator
            .members
            .drain(..)
            .map(|member| (member.rank, member)),
    );
    let mut links =
        BTreeMap::from_iter(communicator.links.drain(..).map(|link| (link.key(), link)));
    let ranks = communicator.ranks;
    for (source, membership) in memberships
        .iter()
        .filter(|(_, membership)| membership.rank < ranks)
    {
        let unlogged = || Member {
            rank: membership.rank,
            host: source.report.pod.as_str().into(),
            node: None,
            pid: membership.pid,
            gpu: membership.gpu,
            phase: Phase::Ready,
            stopped: false,
            operations: None,
        };
        let member = members.entry(membership.rank).or_insert_with(unlogged);
        (member.operations, member.stopped) = (membership.entered, !membership.is_running);
        let highest = membership.flows.iter().map(|flow| flow.channel + 1).max();
        if communicator.rings.is_empty() {
            communicator.channels = communicator.channels.max(highest);
        }
        for flow in membership
            .flows
            .iter()
            .filter(|flow| channel.is_none_or(|wanted| wanted == flow.channel))
        {
            let ends = if flow.is_send {
                [membership.rank, flow.peer]
            } else {
                [flow.peer, membership.rank]
            };
            let unlogged = Link::new(flow.channel, ends, flow.is_point_to_point, Transport::Net);
            let link = links.entry(unlogged.key()).or_insert(unlogged);
            let end = if flow.is_send {
                &mut link.sent
            } else {
                &mut link.received
            };
            *end = Some(Tally {
                steps: flow.moved,
                bytes: flow.bytes,
            });
        }
    }
    (communicator.members, communicator.links) = (
        members.into_values().collect(),
        links.into_values().collect(),
    );
}

fn locate(communicator: &mut Communicator, by_pod: &HashMap<&str, &Source>) {
    let mut by_rank = HashMap::new();
    for member in &mut communicator.members {
        if let Some(source) = by_pod.get(&*member.host) {
            member.node = Some(source.node.clone());
            by_rank.insert(member.rank, source);
        }
    }
    for link in &mut communicator.links {
        for (rank, end) in [(link.from, &mut link.sender), (link.to, &mut link.receiver)] {
            if let Some((end, source)) = end.as_mut().zip(by_rank.get(&rank)) {
                let traffic = |name: &str| {
                    source
                        .nics
                        .iter()
                        .find(|(own, _)| own == name)
                        .map(|(_, traffic)| *traffic)
                };
                end.nic_traffic = end
                    .nic
                    .as_ref()
                    .and_then(|_| Traffic::total(end.devices().into_iter().map(traffic)));
            }
        }
    }
}
