//! Containers' reports as messages, and back. What is in them began in tenants' files.

use std::borrow::Cow;
use std::sync::Arc;

use topo_collectives::counters::{Flow, Operation, Progress};
use topo_collectives::evidence::Notes;
use topo_collectives::{Contact, Detour, Journal, MAX_CHANNELS, MAX_RANKS, Report, WrongWay};
use topo_common::fair;
use topo_proto::telemetry as message;
use topo_topology::printable;

/// A node's namespaces share these evenly, so that none can crowd out another.
pub const MAX_CONTAINERS: usize = 64;
const MAX_MEMBERSHIPS: usize = 1024;
const MAX_FLOWS: usize = 4096;
const MAX_NOTES: usize = 512;
/// In bytes.
const MAX_LOG_NOTES: usize = 128 << 10;
const WAYS: [(WrongWay, message::Way); 3] = [
    (WrongWay::Sockets, message::Way::Sockets),
    (WrongWay::NoGpuDirect, message::Way::NoGpuDirect),
    (WrongWay::OtherNic, message::Way::OtherNic),
];

/// Leaves a stream's reports only the journals that it has not carried yet.
#[derive(Default)]
pub struct Sent {
    journals: Vec<Journal>,
    /// The position of the first report whose journal had to wait.
    first_waiting: usize,
}

impl Sent {
    /// Those that would make the message too large wait, and go first in the next.
    pub fn spare(&mut self, reports: &mut [Report]) {
        let (before, mut bytes) = (std::mem::take(&mut self.journals), 0);
        let (start, mut waiting) = (self.first_waiting.min(reports.len()), None);
        for position in (start..reports.len()).chain(0..start) {
            let report = &mut reports[position];
            let Some(journal) = report.journal.take() else {
                continue;
            };
            let is_known =
                !report.is_new && before.iter().any(|sent| Arc::ptr_eq(&sent.0, &journal.0));
            if !is_known {
                if bytes >= Journal::MAX_BYTES {
                    waiting.get_or_insert(position);
                    continue;
                }
                bytes += journal.0.len();
                report.journal = Some(journal.clone());
            }
            self.journals.push(journal);
        }
        self.first_waiting = waiting.unwrap_or(0);
    }
}

/// A container's part of a limit.
fn share(limit: usize, divisor: usize) -> usize {
    (limit / divisor).max(1)
}

pub(crate) fn encode(reports: &[Report]) -> Vec<message::Container> {
    let turns = fair::in_turns(reports.iter().enumerate(), |&(_, report)| &report.namespace);
    let mut kept = Vec::from_iter(turns.take(MAX_CONTAINERS));
    kept.sort_by_key(|(position, _)| *position);
    let divisors = fair::divisors(
        kept.iter()
            .map(|(_, report)| (&*report.namespace, &*report.pod)),
    );
    let shares = kept.into_iter().zip(divisors);
    shares
        .map(|((_, report), divisor)| encode_report(report, divisor))
        .collect()
}

fn encode_report(report: &Report, divisor: usize) -> message::Container {
    let memberships =
        &report.progress[..report.progress.len().min(share(MAX_MEMBERSHIPS, divisor))];
    let kept = chosen_flows(memberships, share(MAX_FLOWS, divisor));
    let progress = |membership: &Progress| message::Progress {
        pid: membership.pid,
        communicator: membership.communicator,
        rank: membership.rank,
        ranks: membership.ranks,
        gpu: membership.gpu.map(|gpu| gpu.to_string()),
        entered: membership.entered,
        counts_calls: membership.counts_calls,
        operation: membership.operation.map_or(0, |operation| operation as u32),
        is_running: membership.is_running,
        still_seconds: membership.still_seconds,
        lateness_microseconds: membership.lateness_microseconds,
        is_late_again: membership.is_late_again,
        flows: membership
            .flows
            .iter()
            .filter(|flow| Some(priority(flow)) <= kept)
            .map(encode_flow)
            .collect(),
    };
    let contact = |contact: &Contact| message::Contact {
        communicator: contact.communicator,
        rank: contact.rank,
        gpu: contact.gpu.to_string(),
        peers: contact.peers.clone(),
    };
    let detour = |detour: &Detour| message::Detour {
        way: WAYS
            .into_iter()
            .find(|(own, _)| *own == detour.way)
            .map_or(0, |(_, sent)| sent.into()),
        rank: detour.rank,
        gpu: detour.gpu.map(|gpu| gpu.to_string()),
        nic: detour.nic.as_deref().map(nic_name),
    };
    message::Container {
        namespace: report.namespace.clone(),
        pod: report.pod.clone(),
        pod_uid: report.pod_uid.clone(),
        name: report.container.clone(),
        is_new: report.is_new,
        progress: memberships.iter().map(progress).collect(),
        contacts: report
            .contacts
            .iter()
            .take(share(MAX_NOTES, divisor))
            .map(contact)
            .collect(),
        detours: report
            .detours
            .iter()
            .take(share(MAX_NOTES, divisor))
            .map(detour)
            .collect(),
        journal: report.journal.as_ref().map(|journal| journal.0.to_vec()),
        notes: report
            .notes
            .as_deref()
            .and_then(|notes| encode_notes(notes, share(MAX_LOG_NOTES, divisor))),
    }
}

fn encode_notes(notes: &Notes, room: usize) -> Option<Vec<u8>> {
    let mut notes = Cow::Borrowed(notes);
    loop {
        let json = serde_json::to_vec(&notes).ok()?;
        if json.len() <= room {
            return Some(json);
        }
        notes.to_mut().halve().then_some(())?;
    }
}

/// The lowest is sent first: those that are in an operation, and then by channel.
fn priority(flow: &Flow) -> (bool, u32, bool, u32) {
    (
        flow.in_operation.is_none(),
        flow.channel,
        flow.is_point_to_point,
        flow.peer,
    )
}

/// The last priority of which all flows fit.
fn chosen_flows(memberships: &[Progress], room: usize) -> Option<(bool, u32, bool, u32)> {
    let mut all = Vec::from_iter(
        memberships
            .iter()
            .flat_map(|membership| &membership.flows)
            .map(priority),
    );
    all.sort_unstable();
    let first_without = all.get(room).copied();
    all.into_iter()
        .take(room)
        .rfind(|&own| Some(own) != first_without)
}

macro_rules! convert_flow {
    ($from:expr, $to:path, $rate:expr) => {{
        let (from, rate) = ($from, $rate);
        $to {
            channel: from.channel,
            peer: from.peer,
            is_send: from.is_send,
            is_point_to_point: from.is_point_to_point,
            in_operation: from.in_operation,
            ready: from.ready,
            moved: from.moved,
            bytes: from.bytes,
            operations_per_second: rate(from.operations_per_second),
            inside: rate(from.inside),
            on_wire: rate(from.on_wire),
            wire_rate: rate(from.wire_rate),
            step_bytes: from.step_bytes,
        }
    }};
}

fn encode_flow(flow: &Flow) -> message::Flow {
    convert_flow!(flow, message::Flow, std::convert::identity::<f32>)
}

fn nic_name(name: &str) -> String {
    printable(&name[..name.floor_char_boundary(64)])
}

/// What cannot be, or is past a limit, is left out.
pub fn decode(mut containers: Vec<message::Container>) -> Vec<Report> {
    containers.truncate(MAX_CONTAINERS);
    let divisors = fair::divisors(
        containers
            .iter()
            .map(|container| (&*container.namespace, &*container.pod)),
    );
    let shares = containers.into_iter().zip(divisors);
    shares
        .map(|(container, divisor)| decode_report(container, divisor))
        .collect()
}

fn decode_report(container: message::Container, divisor: usize) -> Report {
    let mut room = share(MAX_FLOWS, divisor);
    let rate = |rate: f32| {
        if (0.0..1e15).contains(&rate) {
            rate
        } else {
            0.0
        }
    };
    let progress = |membership: &message::Progress| {
        let possible = membership
            .flows
            .iter()
            .filter(|flow| flow.peer < MAX_RANKS && flow.channel < MAX_CHANNELS);
        let flows = Vec::from_iter(
            possible
                .take(room)
                .map(|flow| convert_flow!(flow, Flow, rate)),
        );
        room -= flows.len();
        (membership.rank < membership.ranks.unwrap_or(MAX_RANKS)
            && membership.ranks <= Some(MAX_RANKS))
        .then(|| Progress {
            pid: membership.pid,
            communicator: membership.communicator,
            rank: membership.rank,
            ranks: membership.ranks,
            gpu: membership.gpu.as_ref().and_then(|gpu| gpu.parse().ok()),
            entered: membership.entered,
            counts_calls: membership.counts_calls,
            operation: Operation::of(membership.operation.into()),
            is_running: membership.is_running,
            still_seconds: membership.still_seconds,
            lateness_microseconds: membership.lateness_microseconds,
            is_late_again: membership.is_late_again,
            flows,
        })
    };
    let contact = |contact: &message::Contact| {
        Some(Contact {
            communicator: contact.communicator,
            rank: contact.rank,
            gpu: contact.gpu.parse().ok()?,
            peers: contact
                .peers
                .iter()
                .copied()
                .take(Report::MAX_PEERS)
                .collect(),
        })
    };
    let detour = |detour: &message::Detour| {
        Some(Detour {
            way: WAYS.into_iter().find(|(_, sent)| *sent == detour.way())?.0,
            rank: detour.rank,
            gpu: detour.gpu.as_ref().and_then(|gpu| gpu.parse().ok()),
            nic: detour.nic.as_deref().map(nic_name),
        })
    };
    Report {
        progress: container
            .progress
            .iter()
            .take(share(MAX_MEMBERSHIPS, divisor))
            .filter_map(progress)
            .collect(),
        contacts: container
            .contacts
            .iter()
            .take(share(MAX_NOTES, divisor))
            .filter_map(contact)
            .collect(),
        detours: container
            .detours
            .iter()
            .take(share(MAX_NOTES, divisor))
            .filter_map(detour)
            .collect(),
        journal: container
            .journal
            .filter(|bytes| bytes.len() <= Journal::MAX_BYTES)
            .map(|bytes| Journal(bytes.into())),
        notes: container
            .notes
            .filter(|json| json.len() <= share(MAX_LOG_NOTES, divisor))
            .and_then(|json| serde_json::from_slice(&json).ok())
            .map(Arc::new),
        namespace: container.namespace,
        pod: container.pod,
        pod_uid: container.pod_uid,
        container: container.name,
        is_new: container.is_new,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(flows: u32) -> Report {
        let gpu = "0000:05:00.0".parse().unwrap();
        let flow = |peer| Flow {
            peer,
            in_operation: (peer % 100 == 99).then_some(3),
            ready: 9,
            moved: 8,
            inside: 0.5,
            ..Flow::default()
        };
        let membership = Progress {
            rank: 3,
            gpu: Some(gpu),
            counts_calls: true,
            operation: Some(Operation::Recv),
            flows: (0..flows).map(flow).collect(),
            ..Progress::default()
        };
        Report {
            pod: "train-0".into(),
            progress: vec![membership],
            contacts: vec![Contact {
                communicator: 7,
                rank: 3,
                gpu,
                peers: vec![4],
            }],
            detours: vec![Detour {
                way: WrongWay::OtherNic,
                rank: 3,
                gpu: None,
                nic: Some("mlx5_1".into()),
            }],
            journal: Some(Journal(vec![1; Journal::MAX_BYTES].into())),
            ..Report::default()
        }
    }

    #[test]
    fn a_report_arrives_as_it_was_sent() {
        assert_eq!(decode(encode(&[report(200)])), [report(200)]);
    }

    #[test]
    fn a_container_keeps_to_its_share_and_sends_its_open_flows_first() {
        let arrived = decode(encode(&[report(8000), report(5)]));
        let flows = |position: usize| &arrived[position].progress[0].flows;
        assert_eq!((flows(0).len(), flows(1).len()), (MAX_FLOWS / 2, 5));
        assert_eq!(
            flows(0)
                .iter()
                .filter(|flow| flow.in_operation.is_some())
                .count(),
            80
        );
    }

    #[test]
    fn each_journal_is_sent_once_and_large_ones_in_turn() {
        let (reports, mut sent) = ([report(0), report(0)], Sent::default());
        let rounds = [(); 3].map(|()| {
            let mut reports = reports.clone();
            sent.spare(&mut reports);
            reports.map(|report| report.journal.is_some())
        });
        assert_eq!(rounds, [[true, false], [false, true], [false, false]]);
    }

    #[test]
    fn a_namespace_keeps_half_however_many_containers_another_has() {
        let mut reports = vec![report(1); 100];
        reports.push(Report {
            namespace: "quiet".into(),
            ..report(8000)
        });
        let arrived = decode(encode(&reports));
        assert_eq!(arrived.len(), MAX_CONTAINERS);
        assert_eq!(
            arrived[MAX_CONTAINERS - 1].progress[0].flows.len(),
            MAX_FLOWS / 2
        );
    }

    #[test]
    fn a_journal_that_keeps_changing_does_not_starve_another() {
        let (steady, mut sent) = (report(0), Sent::default());
        let rounds = [(); 3].map(|()| {
            let mut reports = [report(0), steady.clone()];
            sent.spare(&mut reports);
            reports.map(|report| report.journal.is_some())
        });
        assert_eq!(rounds, [[true, false], [false, true], [true, false]]);
    }
}
