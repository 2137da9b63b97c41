//! What a node says of one container.

use std::collections::BTreeSet;
use std::sync::Arc;

use topo_topology::{PciAddress, Topology};

use crate::counters::Progress;
use crate::evidence::Notes;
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
    /// Its name, or nothing for a run that has ended, of which only the notes are left.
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
    /// What the log says of failures, timeouts and the network.
    pub notes: Option<Arc<Notes>>,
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
        for membership in &mut progress {
            let of_process = workers.iter().filter(|worker| worker.pid == membership.pid);
            let identities = of_process
                .flat_map(Worker::live_memberships)
                .map(|(.., identity)| identity);
            let fitting = identities.filter(|identity| {
                identity.rank == membership.rank
                    && membership.ranks.is_none_or(|ranks| ranks == identity.ranks)
            });
            let logged = Vec::from_iter(BTreeSet::from_iter(
                fitting.filter_map(|identity| identity.gpu),
            ));
            if let ([only], _) | (_, [only]) = (gpus, &logged[..]) {
                membership.gpu = Some(*only);
            }
        }
        self.progress = progress;
    }
}

fn contacts(worker: &Worker) -> impl Iterator<Item = Contact> {
    let mut over_network = vec![Vec::new(); worker.memberships.len()];
    for Connection { link, owner } in &worker.connections {
        if let (Transport::Net, Owner::Membership(membership)) = (link.transport, owner) {
            over_network[*membership].push([link.from, link.to]);
        }
    }
    worker
        .live_memberships()
        .filter_map(move |(position, membership, identity)| {
            let connected = std::mem::take(&mut over_network[position]);
            (membership.nodes > Some(1) || !connected.is_empty()).then_some(())?;
            // A connection that names no communicator is known here only as a step of a ring or tree.
            let rings = membership
                .neighbours
                .iter()
                .map(|row| [row.ranks[1], row.ranks[2]]);
            let trees = membership
                .branches
                .iter()
                .map(|&[_, parent, child]| [child, parent]);
            let steps = connected.into_iter().chain(rings).chain(trees);
            let peers = BTreeSet::from_iter(
                steps
                    .filter(|[from, _]| *from == identity.rank)
                    .map(|[_, to]| to),
            );
            Some(Contact {
                communicator: identity.id.unwrap_or(0),
                rank: identity.rank,
                gpu: identity.gpu?,
                peers: peers.into_iter().take(Report::MAX_PEERS).collect(),
            })
        })
}
