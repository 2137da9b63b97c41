//! A PCI function's two binary files: `config` and `vpd`.

use std::collections::BTreeMap;

use super::pci_tree::{Node, Role};
use crate::Link;

const EXPRESS: usize = 0x40;
const EXTENDED: usize = 0x100;

/// The header, the PCI Express capability and, on ports that lead down, the ACS capability.
pub fn config(node: &Node) -> Vec<u8> {
    let mut space = vec![0; if node.link.is_some() { 4096 } else { 256 }];
    let mut put = |offset: usize, bytes: &[u8]| {
        space[offset..offset + bytes.len()].copy_from_slice(bytes);
    };
    put(0x00, &node.id.vendor.to_le_bytes());
    put(0x02, &node.id.device.to_le_bytes());
    put(0x04, &[0x06]); // Memory space and bus mastering are on.
    put(0x08, &(node.class << 8).to_le_bytes());
    if let Some((secondary, subordinate)) = node.buses_below {
        put(0x0e, &[1]);
        put(0x18, &[node.address.bus, secondary, subordinate]);
    }
    let Some(link) = node.link else { return space };

    let port_type = match node.role {
        Role::Endpoint => 0,
        Role::RootPort => 4,
        Role::Upstream => 5,
        Role::Downstream => 6,
    };
    let speed_and_width = |speed: f32, width: u8| {
        let generation = Link::SPEEDS.iter().filter(|&&step| step <= speed).count() as u16;
        (generation | u16::from(width) << 4).to_le_bytes()
    };
    put(0x06, &[0x10]); // There is a capability list.
    put(0x34, &[EXPRESS as u8]);
    put(EXPRESS, &[0x10, 0, port_type << 4 | 2]);
    // Relaxed ordering, payloads of 256 bytes, read requests of 4096.
    put(EXPRESS + 0x08, &0x5030u16.to_le_bytes());
    put(EXPRESS + 0x0c, &speed_and_width(link.speed, link.width));
    put(
        EXPRESS + 0x12,
        &speed_and_width(link.running_speed(), link.running_width()),
    );
    if node.role.leads_down() {
        put(EXTENDED, &0x0001_000du32.to_le_bytes());
        put(EXTENDED + 4, &[0x5f]);
        put(EXTENDED + 6, &node.acs_control.to_le_bytes());
    }
    space
}

/// Vital Product Data: a name, the read-only keywords with their checksum, and the end tag.
pub fn vpd(keywords: &BTreeMap<String, String>) -> Vec<u8> {
    let mut read_only = Vec::new();
    for (keyword, value) in keywords {
        read_only.extend(
            keyword
                .bytes()
                .chain([value.len() as u8])
                .chain(value.bytes()),
        );
    }
    read_only.extend(b"RV\x01\x00");

    let mut data = Vec::new();
    for (tag, content) in [(0x82, b"Network adapter".as_slice()), (0x90, &read_only)] {
        data.push(tag);
        data.extend((content.len() as u16).to_le_bytes());
        data.extend(content);
    }
    data.pop();
    data.push(
        data.iter()
            .fold(0u8, |checksum, &byte| checksum.wrapping_sub(byte)),
    );
    data.push(0x78);
    data
}
