//! Traffic that takes a slower way than the hardware has.

use std::collections::{BTreeMap, BTreeSet};

use topo_topology::{Code, Finding, PciAddress, Severity, Topology, counted, ranges};

use crate::{Communicator, End, Link, Worker};

/// It follows the name of a network that has fallen back to TCP.
pub const OVER_TCP: &str = " (tcp)";
const NAMED_RANKS: usize = 32;

/// What is wrong with a way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WrongWay {
    /// It is TCP.
    Sockets,
    /// It leads through the host's memory.
    NoGpuDirect,
    /// Its NIC is farther from the GPU than the pair's.
    OtherNic,
}

/// One rank that takes such a way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Detour {
    /// What is wrong.
    pub way: WrongWay,
    /// Its rank in its largest communicator.
    pub rank: u32,
    /// Its GPU.
    pub gpu: Option<PciAddress>,
    /// The NIC or interface that it uses.
    pub nic: Option<String>,
}

impl WrongWay {
    pub(crate) const ALL: [Self; 3] = [Self::Sockets, Self::NoGpuDirect, Self::OtherNic];

    pub(crate) fn of(code: Code) -> Option<Self> {
        Self::ALL.into_iter().find(|way| way.code() == code)
    }

    pub(crate) fn code(self) -> Code {
        match self {
            Self::Sockets => Code::SocketFallback,
            Self::NoGpuDirect => Code::GpuDirectOff,
            Self::OtherNic => Code::OtherNic,
        }
    }

    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::Sockets => "goes over TCP sockets, and not by RDMA",
            Self::NoGpuDirect => "passes through host memory, without GPUDirect RDMA",
            Self::OtherNic => "takes a NIC that is farther from the GPU than its pair's",
        }
    }

    pub(crate) fn fix(self) -> &'static str {
        match self {
            Self::Sockets => {
                "Give the pods their RDMA or EFA devices and the verbs libraries, and check NCCL_IB_HCA and NCCL_IB_DISABLE."
            }
            Self::NoGpuDirect => {
                "Check that the NIC is next to the GPU, that the kernel has DMA-BUF or a peer memory module, and NCCL_NET_GDR_LEVEL."
            }
            Self::OtherNic => {
                "Check NCCL_IB_HCA, and that each rank uses the GPU that it is meant to."
            }
        }
    }
}

fn is_tcp(end: &End) -> bool {
    &*end.network == "Socket" || end.network.ends_with(OVER_TCP)
}

/// The ends of a link that the log alone shows to be wrong, each with its rank. On many sound
/// machines the library uses GPUDirect only to receive.
fn wrong_ends(link: &Link) -> impl Iterator<Item = (WrongWay, u32, &End)> {
    let ends = [
        (link.from, &link.sender, false),
        (link.to, &link.receiver, true),
    ];
    ends.into_iter().filter_map(|(rank, end, receives)| {
        let end = end.as_deref()?;
        match is_tcp(end) {
            true => Some((WrongWay::Sockets, rank, end)),
            false => (receives && end.gpu_direct == Some(false)).then_some((
                WrongWay::NoGpuDirect,
                rank,
                end,
            )),
        }
    })
}

pub fn findings(communicator: &Communicator) -> Vec<Finding> {
    let mut ranks = BTreeMap::<_, BTreeSet<_>>::new();
    for (way, rank, _) in communicator.links.iter().flat_map(wrong_ends) {
        ranks.entry(way).or_default().insert(rank);
    }
    let finding = |(way, ranks): (WrongWay, BTreeSet<u32>)| {
        let more = if ranks.len() > NAMED_RANKS {
            ",…"
        } else {
            ""
        };
        let list = ranges(ranks.iter().copied().take(NAMED_RANKS));
        let message = format!(
            "The traffic of {} ({list}{more}) {}.",
            counted(ranks.len(), "rank"),
            way.description()
        );
        Some(
            Severity::Warning
                .finding(way.code(), format!("rank {}", ranks.first()?), message)
                .fix(way.fix()),
        )
    };
    ranks.into_iter().filter_map(finding).collect()
}

/// At most one of each kind.
pub fn detours(worker: &Worker, topology: &Topology) -> Vec<Detour> {
    let Some(identity) = worker.main_identity() else {
        return Vec::new();
    };
    let links = || worker.connections.iter().map(|connection| &connection.link);
    // One that relays through another rank uses that one's NIC from that one's GPU.
    let direct = links()
        .flat_map(|link| link.sender.iter().chain(&link.receiver))
        .filter(|end| end.relay.is_none() && !is_tcp(end));
    let used = BTreeMap::from_iter(direct.filter_map(|end| Some((end.nic.as_deref()?, end))));
    // NICs that are used as one are as near as the nearest of them.
    let is_far = |end: &End| {
        let is_far =
            |name| identity.gpu.and_then(|gpu| is_farther(topology, gpu, name)) == Some(true);
        end.devices().into_iter().all(is_far)
    };
    let far = used
        .into_iter()
        .find_map(|(name, end)| is_far(end).then_some(name));
    let shown = links()
        .flat_map(wrong_ends)
        .map(|(way, _, end)| (way, end.nic.as_deref()));
    let ways = BTreeMap::from_iter(shown.chain(far.map(|name| (WrongWay::OtherNic, Some(name)))));
    Vec::from_iter(ways.into_iter().map(|(way, nic)| Detour {
        way,
        rank: identity.rank,
        gpu: identity.gpu,
        nic: nic.map(str::to_owned),
    }))
}

/// The library spreads its channels over NICs that are equally near.
fn is_farther(topology: &Topology, gpu: PciAddress, name: &str) -> Option<bool> {
    let machine = &topology.machine;
    let pair = topology.pair_of(gpu)?;
    let nic = machine
        .nics
        .iter()
        .find(|nic| nic.rdma_device.as_deref() == Some(name))?;
    let path = machine.route_to_nic(machine.gpu(gpu)?, nic).class;
    Some(!pair.nics.contains(&nic.address) && !path.is_adjacent() && path.exceeds(pair.path))
}
