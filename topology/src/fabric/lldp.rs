//! Reads LLDP frames, as IEEE 802.1AB defines them.

use std::time::Duration;

use super::Neighbor;
use super::neighbor::text;
use crate::join;

/// Its EtherType.
pub const PROTOCOL: u16 = 0x88cc;
/// No bridge forwards a frame to this group, so one that arrives is from the other end of the cable.
pub const NEAREST_BRIDGE: [u8; 6] = [0x01, 0x80, 0xc2, 0, 0, 0x0e];
/// No more of a frame is read.
pub const MAX_FRAME: usize = 1514;

const CHASSIS_ID: u8 = 1;
const PORT_ID: u8 = 2;
const TIME_TO_LIVE: u8 = 3;
const PORT_DESCRIPTION: u8 = 4;
const SYSTEM_NAME: u8 = 5;
const CAPABILITIES: u8 = 7;
/// The subtypes of IDs that are a MAC or a network address.
const BINARY_CHASSIS_IDS: [u8; 2] = [4, 5];
const BINARY_PORT_IDS: [u8; 2] = [3, 4];
const BRIDGE_OR_ROUTER: u16 = 0x14;
const MAX_BINARY_ID: usize = 20;

/// The sender of an Ethernet frame, and how long that holds. None for any frame but a switch's announcement.
pub fn parse(frame: &[u8]) -> Option<(Neighbor, Duration)> {
    let (header, body) = frame[..frame.len().min(MAX_FRAME)].split_first_chunk::<14>()?;
    if header[..6] != NEAREST_BRIDGE || header[12..] != PROTOCOL.to_be_bytes() {
        return None;
    }
    let mut all = fields(body);
    let ((CHASSIS_ID, chassis), (PORT_ID, port), (TIME_TO_LIVE, seconds)) =
        (all.next()?, all.next()?, all.next()?)
    else {
        return None;
    };
    let optional = |wanted| Some(fields(body).find(|(kind, _)| *kind == wanted)?.1);
    // A host or a NIC's firmware may speak LLDP too.
    let capabilities = optional(CAPABILITIES).and_then(|value| value.first_chunk());
    if capabilities.is_some_and(|&bits| u16::from_be_bytes(bits) & BRIDGE_OR_ROUTER == 0) {
        return None;
    }
    // A port with a MAC for its ID has its name in its description, where others have an admin's note.
    let description = optional(PORT_DESCRIPTION).filter(|_| {
        port.first()
            .is_some_and(|subtype| BINARY_PORT_IDS.contains(subtype))
    });
    let neighbor = Neighbor {
        switch: id(chassis, BINARY_CHASSIS_IDS)?,
        name: optional(SYSTEM_NAME).and_then(text),
        port: description
            .and_then(text)
            .or_else(|| id(port, BINARY_PORT_IDS))?,
        link: None,
        down: false,
    };
    // With no time to live it only says that its port is going down.
    let seconds = Some(u16::from_be_bytes(*seconds.first_chunk()?)).filter(|&it| it > 0)?;
    Some((neighbor, Duration::from_secs(seconds.into())))
}

/// Each begins with 7 bits of type and 9 of length. Type 0 ends them.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[high, low], after) = rest.split_first_chunk()?;
        let value;
        (value, rest) = after.split_at_checked(u16::from_be_bytes([high & 1, low]).into())?;
        (high >> 1 != 0).then_some((high >> 1, value))
    })
}

fn id(value: &[u8], binary: [u8; 2]) -> Option<String> {
    let (subtype, id) = value.split_first().filter(|(_, id)| !id.is_empty())?;
    match binary.contains(subtype) {
        true => Some(join(
            id.iter()
                .take(MAX_BINARY_ID)
                .map(|byte| format!("{byte:02x}")),
            ":",
        )),
        false => text(id),
    }
}
