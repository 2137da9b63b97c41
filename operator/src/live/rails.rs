//! The lines between a job's nodes: the connections that its library has made, or else its rails.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use topo_api::{Name, Rail, Scope};

use super::node::Node;
use crate::records::Key;

/// With more, a job's rails are drawn.
const MAX_CONNECTIONS: usize = 512;

/// A position among the nodes, and one among that node's GPUs.
type Place = [usize; 2];

pub fn rails(scope: &Scope, nodes: &[Node]) -> Vec<Rail> {
    let line = |job: &Key, rail, observed, gpus| Rail {
        job: Name {
            namespace: job.namespace.to_string(),
            name: job.name.to_string(),
        },
        rail,
        observed,
        gpus,
    };
    let (mut lines, mut rail_at) = (Vec::new(), HashMap::new());
    let mut rails: BTreeMap<_, BTreeMap<usize, usize>> = BTreeMap::new();
    for (position, node) in nodes.iter().enumerate() {
        for (index, gpu) in node
            .gpus()
            .enumerate()
            .filter(|(_, gpu)| node.is_in(scope, gpu))
        {
            if let Some(team) = node.users_of(gpu).find_map(|holder| holder.team)
                && let Some(rail) = node.route(gpu).rail
            {
                rail_at.insert([position, index], rail);
                rails
                    .entry((team, rail))
                    .or_default()
                    .entry(position)
                    .or_insert(index);
            }
        }
    }
    let mut observed = HashSet::new();
    for (job, pairs) in connections(nodes)
        .into_iter()
        .filter(|(_, pairs)| pairs.len() <= MAX_CONNECTIONS)
    {
        observed.insert(job);
        lines.extend(
            pairs
                .into_iter()
                .filter_map(|pair| Some(line(job, *rail_at.get(&pair[0])?, true, pair.into()))),
        );
    }
    let spanning = rails
        .into_iter()
        .filter(|(((job, _), _), gpus)| gpus.len() > 1 && !observed.contains(job));
    lines.extend(spanning.map(|(((job, _), rail), gpus)| {
        line(
            job,
            rail,
            false,
            gpus.into_iter().map(Place::from).collect(),
        )
    }));
    lines
}

/// By job, the pairs of GPUs on different nodes of which one sends to the other.
fn connections<'a>(nodes: &[Node<'_, 'a>]) -> BTreeMap<&'a Key, BTreeSet<[Place; 2]>> {
    let (mut places, mut senders) = (HashMap::new(), Vec::new());
    for (position, node) in nodes.iter().enumerate() {
        for holder in node.holders() {
            let Some((job, _)) = holder.job else { continue };
            let mut add =
                |communicator: u64, rank: u32, gpu, peers: &mut dyn Iterator<Item = u32>| {
                    let own = node.gpus().position(|own| {
                        Some(own.address) == gpu
                            && node.gpus_of(holder).any(|held| held.address == own.address)
                    });
                    if let Some(index) = own.filter(|_| communicator != 0) {
                        places.insert((job, communicator, rank), [position, index]);
                        senders.extend(
                            peers.map(|peer| ([position, index], (job, communicator, peer))),
                        );
                    }
                };
            for report in node.reports_of(holder) {
                for membership in &report.progress {
                    add(
                        membership.communicator,
                        membership.rank,
                        membership.gpu,
                        &mut membership
                            .flows
                            .iter()
                            .filter(|flow| flow.is_send)
                            .map(|flow| flow.peer),
                    );
                }
                for contact in report
                    .contacts
                    .iter()
                    .filter(|_| report.progress.is_empty())
                {
                    add(
                        contact.communicator,
                        contact.rank,
                        Some(contact.gpu),
                        &mut contact.peers.iter().copied(),
                    );
                }
            }
        }
    }
    let mut connections = BTreeMap::<_, BTreeSet<_>>::new();
    for (from, peer) in senders {
        if let Some(&to) = places.get(&peer).filter(|to| to[0] != from[0]) {
            connections
                .entry(peer.0)
                .or_default()
                .insert([from.min(to), from.max(to)]);
        }
    }
    connections
}
