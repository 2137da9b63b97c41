//! Works out the bridges that the devices' paths imply, and what each link trains to.

use std::collections::BTreeMap;

use super::functions::{self, Function};
use crate::{Address, Description, Link, PciId};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    RootPort,
    Upstream,
    Downstream,
    Endpoint,
}

impl Role {
    /// Whether the link that the function reports is the one below it.
    pub fn leads_down(self) -> bool {
        matches!(self, Self::RootPort | Self::Downstream)
    }
}

/// Any PCI function, bridges included.
pub struct Node {
    pub address: Address,
    pub parent: Option<Address>,
    pub directory: String,
    pub role: Role,
    pub id: PciId,
    pub class: u32,
    pub driver: Option<String>,
    pub numa: Option<u32>,
    pub link: Option<Link>,
    /// A bridge's secondary and subordinate bus.
    pub buses_below: Option<(u8, u8)>,
    pub acs_control: u16,
}

pub fn build(description: &Description, functions: &[Function]) -> BTreeMap<Address, Node> {
    let mut nodes = BTreeMap::new();
    for function in functions {
        add_bridges(&mut nodes, description, function);
        let device = &function.device;
        if !device.vanished {
            let node = Node {
                address: device.address(),
                parent: device.path.bridges.last().copied(),
                directory: function.directory.clone(),
                role: Role::Endpoint,
                id: device.id,
                class: device.class,
                driver: device.driver.clone(),
                numa: device.numa,
                link: device.link,
                buses_below: None,
                acs_control: 0,
            };
            nodes.insert(node.address, node);
        }
    }
    for (address, bridge) in &description.bridges {
        if let Some(node) = nodes.get_mut(address) {
            node.id = bridge.id.unwrap_or(node.id);
            node.link = bridge.link.or(node.link);
            node.acs_control = bridge.acs_control;
        }
    }
    train_links(&mut nodes);
    nodes
}

fn add_bridges(nodes: &mut BTreeMap<Address, Node>, description: &Description, to: &Function) {
    let device = &to.device;
    let bridges = &device.path.bridges;
    for (depth, &address) in bridges.iter().enumerate() {
        let role = match depth {
            0 => Role::RootPort,
            _ if depth % 2 == 1 => Role::Upstream,
            _ => Role::Downstream,
        };
        let on_board = device
            .board_bridges
            .iter()
            .rev()
            .nth(bridges.len() - 1 - depth);
        let node = nodes.entry(address).or_insert_with(|| Node {
            address,
            parent: bridges[..depth].last().copied(),
            directory: functions::directory(description, device, depth + 1),
            role,
            id: on_board
                .copied()
                .unwrap_or_else(|| usual_id(description, role)),
            class: 0x06_0400,
            driver: Some("pcieport".into()),
            numa: device.numa,
            link: None,
            buses_below: None,
            acs_control: 0,
        });
        for Address { bus, .. } in device.path.hops().skip(depth + 1) {
            let (first, last) = node.buses_below.unwrap_or((bus, bus));
            node.buses_below = Some((first.min(bus), last.max(bus)));
        }
        if let Some(below) = device.link {
            let so_far = node.link.unwrap_or(below);
            node.link = Some(Link::new(
                so_far.speed.max(below.speed),
                so_far.width.max(below.width),
            ));
        }
    }
}

fn usual_id(description: &Description, role: Role) -> PciId {
    let (vendor, device) = match description.processors.model.split(' ').next() {
        _ if role != Role::RootPort => (0x1000, 0xc030), // Broadcom PEX890xx
        Some("AMD") => (0x1022, 0x14ab),
        Some("NVIDIA") => (0x10de, 0x22b2),
        _ => (0x8086, 0x352a),
    };
    PciId { vendor, device }
}

/// An end that is not told what it runs at reports what the slower of the two does.
fn train_links(nodes: &mut BTreeMap<Address, Node>) {
    let links: Vec<[Address; 2]> = nodes
        .values()
        .filter_map(|node| Some([node.parent?, node.address]))
        .filter(|[parent, _]| nodes[parent].role.leads_down())
        .collect();
    for ends in links {
        let [Some(upper), Some(lower)] = ends.map(|end| nodes[&end].link) else {
            continue;
        };
        for end in ends {
            if let Some(link) = nodes.get_mut(&end).and_then(|node| node.link.as_mut()) {
                link.current_speed
                    .get_or_insert(upper.running_speed().min(lower.running_speed()));
                link.current_width
                    .get_or_insert(upper.running_width().min(lower.running_width()));
            }
        }
    }
}
