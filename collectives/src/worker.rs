//! What one process has said about one of its GPUs, before it is joined with the others.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topo_topology::PciAddress;

use crate::{Link, Phase};

/// One GPU of one process, with its rank in each of its communicators.
///
/// Its fields and its memberships' have no defaults in JSON, where `{}` would take a hundred times its size.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Worker {
    pub(crate) host: Arc<str>,
    pub(crate) pid: u32,
    pub(crate) library: Option<Arc<str>>,
    /// In the order in which it joined them.
    #[serde(rename = "seats")]
    pub(crate) memberships: Vec<Membership>,
    pub(crate) connections: Vec<Connection>,
}

impl Worker {
    /// Only who it is in which communicator.
    #[must_use]
    pub fn outline(&self) -> Self {
        self.of_channel(crate::MAX_CHANNELS)
    }

    /// Its memberships in the communicators that have not ended.
    pub(crate) fn live_memberships(
        &self,
    ) -> impl Iterator<Item = (usize, &Membership, RankIdentity)> {
        let memberships = self.memberships.iter().enumerate();
        let live = memberships
            .filter(|(_, membership)| matches!(membership.phase, Phase::Starting | Phase::Ready));
        live.filter_map(|(position, membership)| Some((position, membership, membership.identity?)))
    }

    /// Like [`main_identity`](Self::main_identity), but also of communicators that have ended.
    pub(crate) fn first_identity(&self) -> Option<RankIdentity> {
        let identities = self
            .memberships
            .iter()
            .filter_map(|membership| membership.identity);
        identities.min_by_key(|identity| Reverse(identity.ranks))
    }

    /// Its identity in the first of the largest of those, which has the rank that its job knows it by.
    pub(crate) fn main_identity(&self) -> Option<RankIdentity> {
        self.live_memberships()
            .map(|(.., identity)| identity)
            .min_by_key(|identity| Reverse(identity.ranks))
    }
}

/// Its place in one communicator.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Membership {
    /// None until a line has named the communicator.
    #[serde(rename = "badge")]
    pub identity: Option<RankIdentity>,
    pub phase: Phase,
    pub nodes: Option<u32>,
    pub channels: Option<u32>,
    /// Only rank 0 prints these.
    pub orders: Vec<Order>,
    pub neighbours: Vec<Neighbours>,
    /// Each is a channel, a parent and a child.
    pub branches: Vec<[u32; 3]>,
}

impl Membership {
    /// How many channels it tells of.
    pub fn width(&self) -> u32 {
        let (orders, rows) = (
            self.orders.iter().map(|order| order.channel),
            self.neighbours.iter().map(|row| row.channel),
        );
        let named = orders
            .chain(rows)
            .chain(self.branches.iter().map(|branch| branch[0]));
        named
            .map(|channel| channel + 1)
            .chain(self.channels)
            .max()
            .unwrap_or(0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankIdentity {
    /// The communicator's address in the process, which may be used again once it has ended.
    pub pointer: u64,
    pub rank: u32,
    pub ranks: u32,
    pub gpu: Option<PciAddress>,
    pub id: Option<u64>,
    pub split: Option<Split>,
}

/// How a communicator was made from another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Split {
    pub parent: u64,
    /// How often the parent had been split, where the library says.
    pub count: Option<u32>,
    pub color: i64,
}

/// The start of a ring, or all of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Order {
    pub channel: u32,
    pub ranks: Vec<u32>,
    /// The line ends right after the last number, which so may have lost digits.
    pub may_be_cut: bool,
}

/// Three ranks in a row on a ring.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Neighbours {
    pub channel: u32,
    pub ranks: [u32; 3],
}

/// This worker's end of a link.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Connection {
    pub link: Link,
    pub owner: Owner,
}

/// The membership that a connection is for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Owner {
    #[serde(rename = "Seat")]
    Membership(usize),
    /// From NCCL 2.22 on a connection is made at its first use, and names no communicator.
    OneOf(Box<[usize]>),
}
