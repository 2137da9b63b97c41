//! The messages that tell of communicators. One that is torn gives what is sure of it, or nothing.

use topo_topology::PciAddress;

use super::cursor::{Cursor, decimal, hexadecimal};
use crate::worker::{Neighbours, Order, RankIdentity, Split};
use crate::{MAX_CHANNELS, MAX_RANKS, Phase, Transport};

/// NCCL cuts a line at 1,024 bytes, its header included.
const SURELY_UNCUT: usize = 700;
/// Of a NIC, or of several that are used as one. A journal repeats it for each connection.
const LONGEST_NAME: usize = 256;

pub enum Message<'a> {
    /// With the device that it names.
    Life(RankIdentity, u32, Phase),
    Nodes(u32),
    /// With the number of channels.
    Order(Order, u32),
    Neighbours(Neighbours),
    /// Each is a channel, a parent and a child. With the number of channels, if all are there.
    Trees(Vec<[u32; 3]>, Option<u32>),
    Connection(Connection<'a>),
    /// A list's name, and the names of its devices, each with its number.
    Nics(&'a [u8], Vec<(u32, String)>),
    /// The number of a device that stands for one or several. Such devices are then named in order.
    VirtualNic(u32),
    /// A device's name, without its number.
    NicName(String),
    /// The network that a process has chosen.
    Network(&'a [u8]),
    /// The address by which it meets the others.
    Address(&'a [u8]),
    /// Libfabric has found no RDMA device, and falls back to TCP.
    TcpProvider,
}

pub struct Connection<'a> {
    pub channel: u32,
    pub from: u32,
    pub to: u32,
    pub is_point_to_point: bool,
    pub is_incoming: bool,
    pub transport: Transport,
    pub end: Option<End<'a>>,
    /// Only RCCL names the communicator.
    pub pointer: Option<u64>,
}

pub struct End<'a> {
    pub network: &'a [u8],
    pub device: u32,
    pub relay: Option<u32>,
    pub gpu_direct: Option<bool>,
}

pub fn parse(text: &[u8]) -> Option<Message<'_>> {
    let mut rest = Cursor(text);
    match rest.word() {
        b"Channel" | b"Ring" => channel(rest),
        b"Trees" => trees(rest),
        b"comm" => life(rest),
        b"Using" => rest
            .eat(" network ")
            .filter(|()| rest.0.len() <= 64)
            .map(|()| Message::Network(rest.0)),
        b"Bootstrap" | b"Bootstrap:" => {
            rest.skip_past("Using ")?;
            rest.skip_past(":")?;
            let address = rest.take_while(|byte| byte.is_ascii_hexdigit() || b".:".contains(&byte));
            rest.eat("<")
                .filter(|()| address.len() <= 64)
                .map(|()| Message::Address(address))
        }
        b"NET/OFI" => {
            rest.eat(" Selected ")?;
            rest.skip_past("rovider is ")?;
            rest.eat("tcp")
                .or_else(|| rest.eat("sockets"))
                .map(|()| Message::TcpProvider)
        }
        [b'N', b'E', b'T', b'/', list @ ..] => nics(list, rest),
        b"TOPO/NET" => {
            rest.eat(" : Made vNic ")?;
            rest.number_below(MAX_CHANNELS, "").map(Message::VirtualNic)
        }
        b"ncclTopoPopulateNics" => {
            rest.eat(" : Filled ")?;
            let name = nic_name(&mut rest)?;
            rest.skip_past(" keep=1").map(|()| Message::NicName(name))
        }
        // From NCCL 2.29 on, `[Rank N]` comes before the call that starts a communicator.
        b"[Rank" => rest.skip_past("] ").and_then(|()| call(rest.word(), rest)),
        word => call(word, rest),
    }
}

/// Such as `ncclCommInitRank comm …`.
fn call(name: &[u8], mut rest: Cursor) -> Option<Message<'static>> {
    name.starts_with(b"ncclComm").then_some(())?;
    rest.eat(" comm").and_then(|()| life(rest))
}

/// Such as `NCCL 2.22.3`. Older releases print it with no header.
pub fn library(line: &[u8]) -> Option<String> {
    let start = memchr::memmem::find(line, b"CCL version ")?.checked_sub(1)?;
    let mut rest = Cursor(&line[start..]);
    let name = str::from_utf8(rest.word())
        .ok()
        .filter(|name| ["NCCL", "RCCL"].contains(name))?;
    rest.eat(" version")?;
    rest.take_while(|byte| b" :".contains(&byte));
    let version =
        str::from_utf8(rest.take_while(|byte| byte.is_ascii_digit() || byte == b'.')).ok()?;
    (version.len() <= 16 && version.split('.').count() == 3).then(|| format!("{name} {version}"))
}

/// `POINTER`, pairs of a key and a value, and perhaps `- WHAT HAPPENED`.
fn life(mut rest: Cursor) -> Option<Message<'static>> {
    let pointer = hexadecimal(rest.word())?;
    let [mut rank, mut ranks, mut device, mut count] = [None; 4];
    let (mut gpu, mut id, mut parent, mut color) = (None, None, None, None);
    loop {
        let (key, value) = match (rest.word(), rest.word()) {
            // Up to NCCL 2.30, a split's first line has no space before the dash.
            (b"key", value) if value.ends_with(b"-") => (&b"-"[..], rest.word()),
            pair => pair,
        };
        match key {
            b"rank" => rank = decimal(value),
            b"nranks" | b"nRanks" => ranks = decimal(value).filter(|&ranks| ranks <= MAX_RANKS),
            b"nNodes" => {
                return decimal(value)
                    .filter(|_| !rest.is_empty())
                    .map(Message::Nodes);
            }
            b"cudaDev" => device = decimal(value),
            b"busId" => gpu = hexadecimal(value).and_then(address),
            b"commId" => id = hexadecimal(value),
            b"parent" => parent = hexadecimal(value),
            b"splitCount" | b"childCount" => count = decimal(value),
            b"color" => color = str::from_utf8(value).ok()?.parse().ok(),
            b"" => return None,
            b"-" => {
                let phase = match (value, rest.word()) {
                    (b"Init", b"START") => Phase::Starting,
                    (b"Init", b"COMPLETE") => Phase::Ready,
                    (b"Destroy", b"COMPLETE") => Phase::Destroyed,
                    // An abort can hang, and the communicator is of no use from its start.
                    (b"Abort", b"START" | b"COMPLETE") => Phase::Aborted,
                    _ => return None,
                };
                let split = parent.zip(color).map(|(parent, color)| Split {
                    parent,
                    count,
                    color,
                });
                let identity = RankIdentity {
                    pointer,
                    rank: rank.filter(|_| rank < ranks)?,
                    ranks: ranks?,
                    gpu,
                    id,
                    split,
                };
                return Some(Message::Life(identity, device?, phase));
            }
            _ => {}
        }
    }
}

/// It is the address's hexadecimal digits, without punctuation.
fn address(bus_id: u64) -> Option<PciAddress> {
    let (domain, bus, device, function) = (
        bus_id >> 20,
        bus_id >> 12 & 0xff,
        bus_id >> 4 & 0xff,
        bus_id & 0xf,
    );
    format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
        .parse()
        .ok()
}

/// `CHANNEL[/NUMBER] :` starts a ring's order, a rank's neighbours and a connection alike.
fn channel(mut rest: Cursor) -> Option<Message> {
    rest.eat(" ")?;
    let channel = rest.number_below(MAX_CHANNELS, "")?;
    let second = rest.eat("/").and_then(|()| rest.number());
    rest.eat(" :")?;
    let all = rest;
    rest.take_while(|byte| byte == b' ');
    let from = rest.number_below(MAX_RANKS, "")?;
    if rest.eat("[").is_some() {
        connection(rest, channel, from, second == Some(1)).map(Message::Connection)
    } else if rest.eat(" -> ").is_some() {
        let ranks = [
            from,
            rest.number_below(MAX_RANKS, " -> ")?,
            rest.number_below(MAX_RANKS, "")?,
        ];
        let is_whole = rest.is_empty() || rest.eat(" comm ").is_some();
        is_whole.then_some(Message::Neighbours(Neighbours { channel, ranks }))
    } else {
        let channels = second.filter(|&channels| channel < channels && channels <= MAX_CHANNELS)?;
        Some(Message::Order(order(all, channel), channels))
    }
}

fn order(mut rest: Cursor, channel: u32) -> Order {
    let mut ranks = Vec::new();
    loop {
        let word = rest.word();
        match decimal(word) {
            Some(rank) => ranks.push(rank),
            None => {
                return Order {
                    channel,
                    ranks,
                    may_be_cut: word.is_empty(),
                };
            }
        }
    }
}

/// From within the sender's brackets: `…] -> TO[…] [send] via HOW`.
fn connection(
    mut rest: Cursor,
    channel: u32,
    from: u32,
    is_point_to_point: bool,
) -> Option<Connection> {
    let is_id = |byte: u8| byte.is_ascii_hexdigit();
    rest.take_while(is_id);
    rest.eat("] -> ")?;
    let to = rest.number_below(MAX_RANKS, "[")?;
    rest.take_while(is_id);
    rest.eat("]")?;
    let is_incoming = rest.eat(" [receive]").is_some();
    rest.eat(" [send]");
    rest.eat(" via ")?;
    let (transport, end) = if rest.eat("NET/").is_some() {
        (Transport::Net, end(&mut rest))
    } else if rest.eat("P2P/").is_some() {
        (Transport::P2p, None)
    } else {
        rest.eat("SHM/")
            .or_else(|| rest.eat("direct shared memory"))?;
        (Transport::Shm, None)
    };
    while !rest.is_empty() && rest.word() != b"comm" {}
    let pointer = hexadecimal(rest.word()).filter(|_| !rest.is_empty());
    Some(Connection {
        channel,
        from,
        to,
        is_point_to_point,
        is_incoming,
        transport,
        end,
        pointer,
    })
}

/// `NETWORK/DEVICE[(RELAY)][/GDRDMA][/Shared]`.
fn end<'a>(rest: &mut Cursor<'a>) -> Option<End<'a>> {
    let network = rest.take_while(|byte| byte.is_ascii_alphanumeric() || b" _-.".contains(&byte));
    rest.eat("/").filter(|()| network.len() <= 64)?;
    let device = rest.number()?;
    if rest.0.first().is_some_and(|byte| !b"(/ ".contains(byte)) {
        return None;
    }
    let relay = rest
        .eat("(")
        .and_then(|()| rest.number_below(MAX_RANKS, ")"));
    let is_direct = rest.eat("/GDRDMA").is_some();
    rest.eat("/Shared");
    let is_whole = rest.is_empty() || rest.0.starts_with(b" comm ");
    Some(End {
        network,
        device,
        relay,
        gpu_direct: (is_direct || is_whole).then_some(is_direct),
    })
}

/// For each channel, `[CHANNEL] CHILD/CHILD/CHILD->OWN->PARENT`, where -1 is none.
fn trees(mut rest: Cursor) -> Option<Message<'static>> {
    let is_short = rest.0.len() < SURELY_UNCUT;
    let rank = |rest: &mut Cursor, next: &str| match rest.eat("-1") {
        Some(()) => rest.eat(next).map(|()| None),
        None => rest.number_below(MAX_RANKS, next).map(Some),
    };
    let mut branches = Vec::new();
    let mut entry = |channel| {
        rest.eat(" [")?;
        rest.number_below(MAX_CHANNELS, "] ")
            .filter(|&own| own == channel)?;
        let children = [
            rank(&mut rest, "/")?,
            rank(&mut rest, "/")?,
            rank(&mut rest, "->")?,
        ];
        let own = rank(&mut rest, "->")??;
        branches.extend(
            children
                .into_iter()
                .flatten()
                .map(|child| [channel, own, child]),
        );
        let parent = rank(&mut rest, "")?;
        rest.0
            .first()
            .map_or(is_short, |byte| b" |".contains(byte))
            .then_some(())?;
        branches.extend(parent.map(|parent| [channel, parent, own]));
        // Up to 2.7 the same follows the other way round.
        rest.take_while(|byte| byte != b' ');
        Some(rest.is_empty() && is_short || rest.0.starts_with(b" comm "))
    };
    let last = (0..)
        .map_while(|channel| Some((channel, entry(channel)?)))
        .find(|(_, is_last)| *is_last);
    Some(Message::Trees(
        branches,
        last.map(|(channel, _)| channel + 1),
    ))
}

/// The `NET/LIST` under which a network names its devices. Plugins that are built from NCCL's own
/// `net_ib` keep its name there. For any other, the `NET/IB` list may have other numbers.
pub fn list_of(network: &str) -> &str {
    let is_like_ib = ["IB", "NCCL RDMA Plugin", "ROCM-IB", "RCCL-ANP"]
        .iter()
        .any(|start| network.starts_with(start));
    if is_like_ib { "IB" } else { network }
}

/// `[0]NAME:… [1]={[1] NAME:…, [2] NAME:…}`, or from 2.24 on also one device that stands for several.
fn nics<'a>(list: &'a [u8], mut rest: Cursor) -> Option<Message<'a>> {
    if rest.eat(" : Made virtual device [").is_some() {
        let number = rest.number_below(MAX_CHANNELS, "] name=")?;
        return Some(Message::Nics(list, vec![(number, nic_name(&mut rest)?)]));
    }
    rest.eat(" : Using")?;
    let device = || {
        rest.eat(" [")?;
        let number = rest.number_below(MAX_CHANNELS, "]")?;
        if rest.eat("={").is_none() {
            let own = nic_name(&mut rest)?;
            rest.take_while(|byte| byte != b' ');
            return Some((number, own));
        }
        let mut parts = Cursor(rest.take_while(|byte| byte != b'}'));
        rest.eat("}")?;
        let names =
            std::iter::from_fn(|| parts.skip_past("] ").and_then(|()| nic_name(&mut parts)));
        let joined = Vec::from_iter(names).join("+");
        (joined.len() <= LONGEST_NAME).then_some((number, joined))
    };
    Some(Message::Nics(list, std::iter::from_fn(device).collect()))
}

fn nic_name(rest: &mut Cursor) -> Option<String> {
    let name = rest.take_while(|byte| byte.is_ascii_alphanumeric() || b"_-.+".contains(&byte));
    let is_whole = rest.0.first().is_some_and(|byte| b": ".contains(byte));
    (is_whole && name.len() <= LONGEST_NAME).then(|| String::from_utf8_lossy(name).into_owned())
}
