//! What a node says of one container.

use std::collections::BTreeSet;

use topo_topology::{PciAddress, Topology};

use crate::counters::Progress;
use crate::worker::{Connection, Owner};
use crate::{Detour, Journal, Transport, Worker, wrong_path};

/// One container's part in its job's communicators.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Report {
    /// Its pod's namespace.
    pub namespace: String,
    /// Its pod's name.
    pub pod: String,
    /// Its pod's UID.
    pub pod_uid: String,
    /// Its name.
    pub container: String,
    /// Its node has only just begun to look, so that what is absent here proves nothing.
    pub is_new: bool,
    /// From the profiler.
    pub progress: Vec<Progress>,
    /// From its log, as the next two are.
    pub contacts: Vec<Contact>,
    /// Its ranks' wrong ways.
    pub detours: Vec<Detour>,
    /// All that the log has told.
    pub journal: Option<Journal>,
}

/// One rank of a communicator that spans nodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Contact {
    /// The communicator's ID, or 0 where the log has none.
    pub communicator: u64,
    /// The rank.
    pub rank: u32,
    /// Its GPU.
    pub gpu: PciAddress,
    /// Those that it sends to, on any node.
    pub peers: Vec<u32>,
}

impl Report {
    /// The most contacts, and the most detours.
    pub const MAX_NOTES: usize = 64;
    /// The most peers of a contact.
    pub const MAX_PEERS: usize = 16;

    /// Takes in what the log has told.
    pub fn hear(&mut self, workers: &[Worker], topology: &Topology) {
        self.contacts = workers
            .iter()
            .flat_map(contacts)
            .take(Self::MAX_NOTES)
            .collect();
        self.detours = workers
            .iter()
            .flat_map(|worker| wrong_path::detours(worker, topology))
            .take(Self::MAX_NOTES)
            .collect();
        self.journal = Journal::pack(workers).filter(|_| !workers.is_empty());
    }

    /// The profiler does not know a rank's GPU. The log does, and so does a container that has only one.
    pub fn count(&mut self, mut progress: Vec<Progress>, workers: &[Worker], gpus: &[PciAddress]) {
        for seat in &mut progress {
            let of_process = workers.iter().filter(|worker| worker.pid == seat.pid);
            let badges = of_process
                .flat_map(Worker::live_seats)
                .map(|(.., badge)| badge);
            let fitting = badges.filter(|badge| {
                badge.rank == seat.rank && seat.ranks.is_none_or(|ranks| ranks == badge.ranks)
            });
            let logged = Vec::from_iter(BTreeSet::from_iter(fitting.filter_map(|badge| badge.gpu)));
            if let ([only], _) | (_, [only]) = (gpus, &logged[..]) {
                seat.gpu = Some(*only);
            }
        }
        self.progress = progress;
    }
}

fn contacts(worker: &Worker) -> impl Iterator<Item = Contact> {
    let mut over_network = vec![Vec::new(); worker.seats.len()];
    for Connection { link, owner } in &worker.connections {
        if let (Transport::Net, Owner::Seat(seat)) = (link.transport, owner) {
            over_network[*seat].push([link.from, link.to]);
        }
    }
    worker
        .live_seats()
        .filter_map(move |(position, seat, badge)| {
            let connected = std::mem::take(&mut over_network[position]);
            (seat.nodes > Some(1) || !connected.is_empty()).then_some(())?;
            // A connection that names no communicator is known here only as a step of a ring or tree.
            let rings = seat
                .neighbours
                .iter()
                .map(|row| [row.ranks[1], row.ranks[2]]);
            let trees = seat
                .branches
                .iter()
                .map(|&[_, parent, child]| [child, parent]);
            let steps = connected.into_iter().chain(rings).chain(trees);
            let peers = BTreeSet::from_iter(
                steps
                    .filter(|[from, _]| *from == badge.rank)
                    .map(|[_, to]| to),
            );
            Some(Contact {
                communicator: badge.id.unwrap_or(0),
                rank: badge.rank,
                gpu: badge.gpu?,
                peers: peers.into_iter().take(Report::MAX_PEERS).collect(),
            })
        })
}
