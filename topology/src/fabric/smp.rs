//! The two subnet management packets that ask an InfiniBand port's neighbour who it is.
//!
//! They take a directed route of one hop, so they need no subnet manager and reach nothing further.

use super::Neighbor;

/// Every such packet has 256 bytes.
pub type Packet = [u8; 256];

/// The management class for directed routes.
pub const CLASS: u8 = 0x81;
/// Of that class.
pub const VERSION: u8 = 1;

const GET: u8 = 0x01;
const GET_RESPONSE: u8 = 0x81;
const NODE_DESCRIPTION: u8 = 0x10;
const NODE_INFO: u8 = 0x11;
const SWITCH: u8 = 2;

// Offsets in a packet. The kernel owns the upper half of the transaction's ID.
const METHOD: usize = 3;
const STATUS: usize = 4;
const HOP_COUNT: usize = 7;
const TRANSACTION: usize = 15;
const ATTRIBUTE: usize = 17;
const LIDS: usize = 32;
const DATA: usize = 64;
const PATH: usize = 128;
// In NodeInfo.
const NODE_TYPE: usize = 2;
const NODE_GUID: usize = 12;
const LOCAL_PORT: usize = 36;

/// The switch at one of a NIC's ports. `exchange` sends a packet, and gives its answer.
pub fn ask(port: u8, mut exchange: impl FnMut(&Packet) -> Option<Packet>) -> Option<Neighbor> {
    let mut get = |attribute| data(&exchange(&request(port, attribute))?, attribute);
    let info = get(NODE_INFO).filter(|info| info[NODE_TYPE] == SWITCH)?;
    let guid = u64::from_be_bytes(*info[NODE_GUID..].first_chunk()?);
    Some(Neighbor::infiniband(
        guid,
        &get(NODE_DESCRIPTION)?,
        info[LOCAL_PORT].into(),
    ))
}

fn request(port: u8, attribute: u8) -> Packet {
    let mut packet = [0; _];
    packet[..=METHOD].copy_from_slice(&[1, CLASS, VERSION, GET]);
    (packet[HOP_COUNT], packet[PATH + 1]) = (1, port);
    (packet[TRANSACTION], packet[ATTRIBUTE]) = (attribute, attribute);
    packet[LIDS..][..4].fill(0xff);
    packet
}

fn data(answer: &Packet, attribute: u8) -> Option<[u8; 64]> {
    // The status's first bit is the packet's direction.
    let is_good = answer[1..=METHOD] == [CLASS, VERSION, GET_RESPONSE]
        && [answer[STATUS] & 0x7f, answer[STATUS + 1]] == [0, 0]
        && answer[ATTRIBUTE - 1..=ATTRIBUTE] == [0, attribute];
    answer[DATA..].first_chunk().copied().filter(|_| is_good)
}
