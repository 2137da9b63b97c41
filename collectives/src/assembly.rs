//! Joins what the workers have said into communicators.

use std::collections::{HashMap, HashSet};

use crate::grouping::{RankRecord, groups};
use crate::worker::{Owner, Worker};
use crate::{Communicator, End, Link, Member, ring, wrong_path};

/// Up to 2.22, NCCL prints this many ranks of a ring, and no sign that there are more.
const PRINTED_RANKS: usize = 20;

/// Each takes memory, however little a log says of it. Communicators past that are left out.
const MAX_RINGS: u32 = 1 << 19;

/// The communicators of these workers, in the order in which they were made.
pub fn assemble(workers: &[Worker]) -> Vec<Communicator> {
    let (mut groups, mut room) = (groups(workers), Some(MAX_RINGS));
    groups.retain(|group| {
        room = room.and_then(|room| {
            room.checked_sub(group.iter().map(|record| record.membership.width()).max()?)
        });
        room.is_some()
    });
    let mut communicators = Vec::from_iter(groups.iter().filter_map(|group| outline(group)));
    let places = groups
        .iter()
        .enumerate()
        .flat_map(|(number, group)| group.iter().map(move |record| (record.place, number)));
    add_links(&mut communicators, workers, &places.collect());
    for communicator in &mut communicators {
        ring::complete(communicator);
        communicator.findings = wrong_path::findings(communicator);
    }
    communicators
}

fn outline(records: &[RankRecord]) -> Option<Communicator> {
    let identity = records.first()?.identity;
    let channels = records.iter().find_map(|record| record.membership.channels);
    let hosts = HashSet::<_>::from_iter(records.iter().map(|record| &record.worker.host));
    let counted = (records.len() == identity.ranks as usize).then_some(hosts.len() as u32);
    let member = |RankRecord {
                      worker,
                      membership,
                      identity,
                      ..
                  }: &RankRecord| Member {
        rank: identity.rank,
        host: worker.host.clone(),
        pid: worker.pid,
        gpu: identity.gpu,
        phase: membership.phase,
        stopped: false,
        node: None,
        operations: None,
    };
    let mut communicator = Communicator {
        id: identity.id.map(|id| format!("{id:#x}")),
        library: records
            .iter()
            .find_map(|record| record.worker.library.clone()),
        ranks: identity.ranks,
        nodes: records
            .iter()
            .find_map(|record| record.membership.nodes)
            .or(counted),
        channels,
        rings: rings(records, identity.ranks),
        trees: trees(records, identity.ranks),
        members: records.iter().map(member).collect(),
        ..Communicator::default()
    };
    if let Some(channels) = channels {
        communicator.rings.resize(channels as usize, Vec::new());
        communicator.trees.resize(channels as usize, Vec::new());
    }
    Some(communicator)
}

fn of_channel<T: Default>(all: &mut Vec<T>, channel: u32) -> &mut T {
    all.resize_with(all.len().max(channel as usize + 1), T::default);
    &mut all[channel as usize]
}

fn rings(records: &[RankRecord], ranks: u32) -> Vec<Vec<u32>> {
    let mut successors = Vec::<HashMap<u32, u32>>::new();
    let mut add = |channel, row: &[u32]| {
        of_channel(&mut successors, channel).extend(row.windows(2).map(|pair| (pair[0], pair[1])))
    };
    for order in records.iter().flat_map(|record| &record.membership.orders) {
        let length = order.ranks.len();
        let is_unsure = order.may_be_cut && length != PRINTED_RANKS && length != ranks as usize;
        add(
            order.channel,
            &order.ranks[..length.saturating_sub(is_unsure.into())],
        );
    }
    for neighbours in records
        .iter()
        .flat_map(|record| &record.membership.neighbours)
    {
        add(neighbours.channel, &neighbours.ranks);
    }
    let follow = |mut successors: HashMap<u32, u32>| {
        let (mut seen, is_known) = (HashSet::new(), !successors.is_empty() || ranks == 1);
        let ring = std::iter::successors(is_known.then_some(0), |rank| successors.remove(rank));
        ring.take_while(|&rank| rank < ranks && seen.insert(rank))
            .collect()
    };
    successors.into_iter().map(follow).collect()
}

fn trees(records: &[RankRecord], ranks: u32) -> Vec<Vec<[u32; 2]>> {
    let mut trees = Vec::<Vec<[u32; 2]>>::new();
    for &[channel, parent, child] in records
        .iter()
        .flat_map(|record| &record.membership.branches)
    {
        if parent.max(child) < ranks {
            of_channel(&mut trees, channel).push([parent, child]);
        }
    }
    for tree in &mut trees {
        tree.sort_unstable();
        tree.dedup();
    }
    trees
}

/// `numbers` has each membership's communicator.
fn add_links(
    communicators: &mut [Communicator],
    workers: &[Worker],
    numbers: &HashMap<(usize, usize), usize>,
) {
    let mut links = vec![Vec::new(); communicators.len()];
    let mut steps = HashMap::new();
    for (position, worker) in workers.iter().enumerate() {
        let own = Vec::from_iter(
            (0..worker.memberships.len())
                .map(|membership| numbers.get(&(position, membership)).copied()),
        );
        for connection in &worker.connections {
            let link = &connection.link;
            match &connection.owner {
                Owner::Membership(membership) => own[*membership]
                    .into_iter()
                    .for_each(|number| links[number].push(link)),
                Owner::OneOf(memberships) => {
                    let step = [link.channel, link.from, link.to];
                    let needs_it = |&number: &usize| {
                        steps
                            .entry(number)
                            .or_insert_with(|| steps_of(&communicators[number]))
                            .contains(&step)
                    };
                    let users = Vec::from_iter(
                        memberships
                            .iter()
                            .filter_map(|&membership| own[membership])
                            .filter(needs_it),
                    );
                    // Communicators that have the same two GPUs at these ranks join them in the same way.
                    let ends = |number: usize| {
                        [link.from, link.to].map(|rank| {
                            communicators[number]
                                .member(rank)
                                .map(|member| (&member.host, member.pid, member.gpu))
                        })
                    };
                    let is_sure = users
                        .windows(2)
                        .all(|two| ends(two[0]) == ends(two[1]) && !ends(two[0]).contains(&None));
                    if is_sure && !link.point_to_point {
                        users
                            .into_iter()
                            .for_each(|number| links[number].push(link));
                    }
                }
            }
        }
    }
    for (communicator, mut halves) in communicators.iter_mut().zip(links) {
        halves.retain(|link| link.from.max(link.to) < communicator.ranks);
        halves.sort_unstable_by_key(|link| link.key());
        communicator.links = halves
            .chunk_by(|a, b| a.key() == b.key())
            .filter_map(merge)
            .collect();
    }
}

/// Each is a channel, a sender and a receiver. A tree is used both ways.
fn steps_of(communicator: &Communicator) -> HashSet<[u32; 3]> {
    let of_rings = (0..communicator.rings.len() as u32).flat_map(|channel| {
        communicator
            .ring_steps(channel)
            .into_iter()
            .map(move |[from, to]| [channel, from, to])
    });
    let of_trees = (0..).zip(&communicator.trees).flat_map(|(channel, tree)| {
        tree.iter()
            .flat_map(move |&[a, b]| [[channel, a, b], [channel, b, a]])
    });
    of_rings.chain(of_trees).collect()
}

/// One link from all that is said of it. What is said in two ways is not known.
fn merge(halves: &[&Link]) -> Option<Link> {
    let first = *halves.first()?;
    let end = |of: fn(&Link) -> &Option<Box<End>>| {
        let mut ends = halves.iter().filter_map(|link| of(link).as_ref());
        ends.next()
            .filter(|first| ends.all(|other| other == *first))
            .cloned()
    };
    let link = Link {
        sender: end(|link| &link.sender),
        receiver: end(|link| &link.receiver),
        ..*first
    };
    halves
        .iter()
        .all(|other| other.transport == link.transport)
        .then_some(link)
}
