//! Files one worker's messages under its communicators.
//!
//! NCCL's lines on rings and trees name no communicator. They belong to the one that their thread
//! is starting, whose name may come only in the last line.

use foldhash::HashMap;

use super::message::{self, Message};
use crate::worker::{Connection, Membership, Owner, RankIdentity, Worker};
use crate::{End, Link, Phase};

/// A connection that names no communicator is looked for among this many of the latest.
const RECENT_MEMBERSHIPS: usize = 256;

pub struct LogParser {
    pub worker: Worker,
    /// By thread, the membership that it is starting.
    starting: HashMap<u32, usize>,
    by_pointer: HashMap<u64, usize>,
}

impl LogParser {
    pub fn new(worker: Worker) -> Self {
        Self {
            worker,
            starting: HashMap::default(),
            by_pointer: HashMap::default(),
        }
    }

    /// Returns how many facts it has kept.
    pub fn note(&mut self, thread: u32, message: Message) -> usize {
        match message {
            Message::Life(identity, _, phase) => return self.live(thread, identity, phase).into(),
            Message::Nodes(nodes) => self.membership(thread, |_| true).1.nodes = Some(nodes),
            Message::Order(order, channels) => {
                let facts = 1 + order.ranks.len() / 8;
                let (_, membership) = self.membership(thread, |membership| {
                    membership
                        .orders
                        .last()
                        .is_none_or(|last| last.channel < order.channel)
                });
                membership.channels = Some(channels);
                membership.orders.push(order);
                return facts;
            }
            Message::Neighbours(neighbours) => {
                self.membership(thread, |_| true)
                    .1
                    .neighbours
                    .push(neighbours);
                return 1;
            }
            Message::Trees(branches, channels) => {
                let (_, membership) =
                    self.membership(thread, |membership| membership.branches.is_empty());
                (membership.branches, membership.channels) =
                    (branches, membership.channels.or(channels));
                return membership.branches.len().div_ceil(8);
            }
            Message::Connection(_)
            | Message::Nics(..)
            | Message::VirtualNic(_)
            | Message::NicName(_)
            | Message::Network(_)
            | Message::Address(_)
            | Message::TcpProvider => {}
        }
        0
    }

    /// The membership that the thread is starting. If that cannot take the message, its last line was lost.
    fn membership(
        &mut self,
        thread: u32,
        takes: impl Fn(&Membership) -> bool,
    ) -> (usize, &mut Membership) {
        let memberships = &mut self.worker.memberships;
        let open = self
            .starting
            .get(&thread)
            .copied()
            .filter(|&open| takes(&memberships[open]));
        let position = open.unwrap_or_else(|| {
            self.starting.insert(thread, memberships.len());
            memberships.push(Membership::default());
            memberships.len() - 1
        });
        (position, &mut memberships[position])
    }

    /// Returns whether it is news.
    fn live(&mut self, thread: u32, identity: RankIdentity, phase: Phase) -> bool {
        if let Phase::Destroyed | Phase::Aborted = phase {
            let position = self.by_pointer.remove(&identity.pointer);
            return position
                .inspect(|&position| self.worker.memberships[position].phase = phase)
                .is_some();
        }
        let is_same = |own: RankIdentity| {
            own.pointer == identity.pointer && identity.id.is_none_or(|id| own.id == Some(id))
        };
        let (position, membership) = self.membership(thread, |membership| {
            phase == Phase::Ready && membership.identity.is_none_or(is_same)
        });
        // When a communicator grows, only the first line is alike for its old and its new ranks.
        (membership.identity, membership.phase) = (membership.identity.or(Some(identity)), phase);
        // An address is used again only after its communicator has ended.
        if let Some(earlier) = self.by_pointer.insert(identity.pointer, position)
            && earlier != position
            && self.worker.memberships[earlier].phase == Phase::Ready
        {
            self.worker.memberships[earlier].phase = Phase::Destroyed;
        }
        if phase == Phase::Ready {
            self.starting.remove(&thread);
        }
        true
    }

    /// Returns how many facts it has kept.
    pub fn connect(
        &mut self,
        thread: u32,
        said: &message::Connection,
        end: Option<Box<End>>,
    ) -> usize {
        let (own, peer, [sender, receiver]) = match said.is_incoming {
            true => (said.to, said.from, [None, end]),
            false => (said.from, said.to, [end, None]),
        };
        let named = said
            .pointer
            .and_then(|pointer| self.by_pointer.get(&pointer));
        let (owner, facts) = match named.or(self.starting.get(&thread)) {
            Some(&membership) => (Owner::Membership(membership), 1),
            None => {
                let fits = |membership: &Membership| {
                    matches!(membership.phase, Phase::Starting | Phase::Ready)
                        && membership
                            .identity
                            .is_some_and(|identity| identity.rank == own && peer < identity.ranks)
                };
                let recent = self
                    .worker
                    .memberships
                    .iter()
                    .enumerate()
                    .rev()
                    .take(RECENT_MEMBERSHIPS);
                let mut fitting = recent
                    .filter(|(_, membership)| fits(membership))
                    .map(|(position, _)| position);
                match (fitting.next(), fitting.next()) {
                    (None, _) => return 0,
                    (Some(membership), None) => (Owner::Membership(membership), 1),
                    (Some(first), Some(second)) => {
                        let memberships =
                            Box::from_iter([first, second].into_iter().chain(fitting));
                        let facts = 1 + memberships.len() / 8;
                        (Owner::OneOf(memberships), facts)
                    }
                }
            }
        };
        let link = Link {
            sender,
            receiver,
            ..Link::new(
                said.channel,
                [said.from, said.to],
                said.is_point_to_point,
                said.transport,
            )
        };
        self.worker.connections.push(Connection { link, owner });
        facts
    }
}
