//! A group of ranks, and the ways between them. What is not known is absent.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topo_topology::samples::Traffic;
use topo_topology::{Code, Finding, PciAddress, is_false, ranges};

/// The ranks that take part in the same operations.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Communicator {
    /// Its `commId`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Such as `NCCL 2.22.3`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub library: Option<Arc<str>>,
    /// How many ranks it has, also those that have not reported.
    pub ranks: u32,
    /// How many hosts they are on, as the library counts them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    /// How many rings it has, and as many trees.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channels: Option<u32>,
    /// By channel, the ranks in order from 0, as far as they are known without a gap.
    pub rings: Vec<Vec<u32>>,
    /// By channel, each known parent with a child.
    pub trees: Vec<Vec<[u32; 2]>>,
    /// The ranks that have reported, in order.
    pub members: Vec<Member>,
    /// The connections that they have made, by channel and ranks.
    pub links: Vec<Link>,
    /// What is wrong with it.
    pub findings: Vec<Finding>,
}

/// One rank.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    /// Its number.
    pub rank: u32,
    /// Its pod, or in a saved log its host's name.
    pub host: Arc<str>,
    /// Its pod's node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Arc<str>>,
    /// Its process there.
    pub pid: u32,
    /// Its GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<PciAddress>,
    /// The last that it has said of itself.
    pub phase: Phase,
    /// Its process is stopped or has ended, whatever it last said.
    #[serde(default, skip_serializing_if = "is_false")]
    pub stopped: bool,
    /// How many collective operations it has entered, by the profiler.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operations: Option<u64>,
}

/// How far a rank has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    /// It has begun to join.
    #[default]
    Starting,
    /// It has joined.
    Ready,
    /// It has left in order.
    Destroyed,
    /// It has aborted. That follows an error, but some frameworks also end that way.
    Aborted,
}

/// A connection from one rank to another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    /// Its channel.
    pub channel: u32,
    /// The rank that sends.
    pub from: u32,
    /// The rank that receives.
    pub to: u32,
    /// It is for sends and receives, and not for collectives.
    #[serde(default, skip_serializing_if = "is_false")]
    pub point_to_point: bool,
    /// What carries it.
    pub transport: Transport,
    /// For the network: the sender's end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sender: Option<Box<End>>,
    /// And the receiver's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receiver: Option<Box<End>>,
    /// What the sender has handed to the network, by the profiler.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent: Option<Tally>,
    /// What has come to the receiver. The two ends are not read at the same moment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub received: Option<Tally>,
}

/// What has passed one end of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    /// Transfers over the network.
    pub steps: u64,
    /// Their bytes.
    pub bytes: u64,
}

/// A way in which a channel joins the ranks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Each sends to the next.
    Ring,
    /// Each has a parent.
    Tree,
    /// Sends and receives, and connections that no known ring or tree has.
    Mesh,
}

/// What carries a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Transport {
    /// NVLink, xGMI or PCIe, from GPU to GPU.
    P2p,
    /// The host's memory.
    Shm,
    /// A NIC.
    Net,
}

/// One end of a connection over the network.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct End {
    /// The library's name for it, such as `IB` or `Socket`.
    pub network: Arc<str>,
    /// The NIC's number in its process.
    pub device: u32,
    /// The NIC's name. Those that are used as one are joined by `+`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nic: Option<Arc<str>>,
    /// Whether the NIC reaches the GPU's memory itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_direct: Option<bool>,
    /// The rank on the same node whose NIC it borrows (PXN).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relay: Option<u32>,
    /// All that the NIC carries now, for this connection and others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nic_traffic: Option<Traffic>,
}

impl End {
    /// The names of the devices that it uses, each once. NCCL adds `_dma` to the name of a NIC that it
    /// reaches through a Data Direct function, and names a device once for each of its ports.
    pub(crate) fn devices(&self) -> BTreeSet<&str> {
        let parts = self.nic.iter().flat_map(|names| names.split('+'));
        parts
            .map(|name| name.strip_suffix("_dma").unwrap_or(name))
            .collect()
    }
}

impl Communicator {
    /// None for a rank that has not reported.
    pub fn member(&self, rank: u32) -> Option<&Member> {
        let position = self
            .members
            .binary_search_by_key(&rank, |member| member.rank);
        self.members.get(position.ok()?)
    }

    /// The ranks that do not take part, as a lead such as `Ranks that have given up: ` and a list.
    pub fn absences(&self, has_verdict: bool) -> Vec<(String, String)> {
        let is_folded = self.findings.iter().any(|it| Code::LogFolded.matches(it));
        let has_left = |member: &Member| matches!(member.phase, Phase::Aborted | Phase::Destroyed);
        // Some frameworks end a job that went well by aborting its communicators.
        let has_ended = !has_verdict && self.members.iter().all(has_left);
        let note = |what: &str, applies: &dyn Fn(Option<&Member>) -> bool| {
            let ranks = ranges((0..self.ranks).filter(|&rank| applies(self.member(rank))));
            (!ranks.is_empty()).then(|| (format!("Ranks that {what}: "), ranks))
        };
        let is_in =
            |phase| move |member: Option<&Member>| member.is_some_and(|it| it.phase == phase);
        let notes = [
            note("have not reported", &|member| member.is_none()).filter(|_| !is_folded),
            note("are not seen to finish joining", &is_in(Phase::Starting)).filter(|_| !is_folded),
            note(
                if has_ended {
                    "have ended"
                } else {
                    "have given up"
                },
                &is_in(Phase::Aborted),
            ),
            note("no longer run", &|member| {
                member.is_some_and(|it| it.stopped && !has_left(it))
            }),
        ];
        notes.into_iter().flatten().collect()
    }

    /// The connection that collectives take.
    pub fn link(&self, channel: u32, from: u32, to: u32) -> Option<&Link> {
        let position = self
            .links
            .binary_search_by_key(&(channel, from, to, false), Link::key);
        self.links.get(position.ok()?)
    }

    /// A channel's arrows, each from one rank to another and with its connection if that is known.
    /// Those of a tree lead to the parent.
    pub fn arrows(&self, channel: u32, shape: Shape) -> Vec<([u32; 2], Option<&Link>)> {
        let with_link = |[from, to]: [u32; 2]| ([from, to], self.link(channel, from, to));
        let (ring, tree) = (
            self.ring_steps(channel),
            self.trees.get(channel as usize).into_iter().flatten(),
        );
        match shape {
            Shape::Ring => ring.into_iter().map(with_link).collect(),
            Shape::Tree => tree
                .map(|&[parent, child]| with_link([child, parent]))
                .collect(),
            Shape::Mesh => {
                let known =
                    HashSet::<_>::from_iter(tree.flat_map(|&[a, b]| [[a, b], [b, a]]).chain(ring));
                let own = self.links.iter().filter(|link| link.channel == channel);
                let others = own
                    .filter(|link| link.point_to_point || !known.contains(&[link.from, link.to]));
                others
                    .map(|link| ([link.from, link.to], Some(link)))
                    .collect()
            }
        }
    }

    /// The known steps of a channel's ring, in order.
    pub fn ring_steps(&self, channel: u32) -> Vec<[u32; 2]> {
        let ring = self
            .rings
            .get(channel as usize)
            .map_or(&[][..], Vec::as_slice);
        let back = ring
            .first()
            .filter(|_| ring.len() > 1 && ring.len() == self.ranks as usize);
        let next = ring.iter().skip(1).chain(back);
        ring.iter()
            .zip(next)
            .map(|(&from, &to)| [from, to])
            .collect()
    }
}

impl Link {
    pub(crate) fn new(
        channel: u32,
        [from, to]: [u32; 2],
        point_to_point: bool,
        transport: Transport,
    ) -> Self {
        Self {
            channel,
            from,
            to,
            point_to_point,
            transport,
            sender: None,
            receiver: None,
            sent: None,
            received: None,
        }
    }

    pub(crate) fn key(&self) -> (u32, u32, u32, bool) {
        (self.channel, self.from, self.to, self.point_to_point)
    }
}
