//! Network interfaces, how they are stacked, and the routing table.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::boot::Boot;
use super::functions::Function;
use super::hyper_v;
use super::tree::Tree;
use crate::{Description, LinkLayer, UpperKind};

/// The name of the interface on a function's port, counted from 0, if it has one.
pub fn name(functions: &[Function], function: &Function, index: usize) -> Option<String> {
    let driver = function.device.host_driver()?;
    let port = function.device.nic.as_ref()?.ports.get(index)?;
    let mut name = match port.link_layer {
        _ if port.netdev.is_some() => return port.netdev.clone(),
        LinkLayer::Efa => return None,
        LinkLayer::InfiniBand => "ib".to_owned(),
        LinkLayer::Ethernet => "en".to_owned(),
    };
    // udev's names by path, which call a virtual function after its physical one.
    let address = function
        .virtual_of
        .map_or(function.address(), |(physical, _)| physical);
    if address.domain != 0 {
        name += &format!("P{}", address.domain);
    }
    name += &format!("p{}s{}", address.bus, address.slot);
    let mut physical = functions.iter().filter(|other| other.virtual_of.is_none());
    if physical.any(|other| other.address() != address && other.address().shares_slot(address)) {
        name += &format!("f{}", address.function);
    }
    let names_its_ports = matches!(driver, "mlx5_core" | "ionic" | "bnxt_en");
    match function.virtual_of {
        Some((_, number)) => name += &format!("v{number}"),
        None if index > 0 => name += &format!("d{index}"),
        None if names_its_ports && port.link_layer == LinkLayer::Ethernet => {
            name += &format!("np{}", address.function);
        }
        None => {}
    }
    Some(name)
}

pub fn render(
    tree: &mut Tree,
    description: &Description,
    functions: &[Function],
    boot: Boot,
) -> Result<()> {
    let mut interfaces = Interfaces {
        tree,
        boot,
        directories: BTreeMap::new(),
    };
    interfaces.add(None, "lo", ARPHRD_LOOPBACK, true)?;
    for function in functions
        .iter()
        .filter(|function| !function.device.vanished)
    {
        for (index, port) in function
            .device
            .nic
            .iter()
            .flat_map(|nic| &nic.ports)
            .enumerate()
        {
            let Some(name) = name(functions, function, index) else {
                continue;
            };
            let on_infiniband = port.link_layer == LinkLayer::InfiniBand;
            let kind = if on_infiniband {
                ARPHRD_INFINIBAND
            } else {
                ARPHRD_ETHER
            };
            let directory = interfaces.add(Some(&function.directory), &name, kind, !port.down)?;
            let speed = if port.down {
                -1
            } else {
                (port.gbps * 1000.0) as i64
            };
            interfaces.tree.attribute(&directory, "speed", speed);
            interfaces.tree.attribute(&directory, "dev_port", index);
        }
    }
    interfaces.stack(description)?;
    for name in description
        .soft_roce
        .iter()
        .chain(&description.default_route)
    {
        interfaces.directory(name)?;
    }
    routes(tree, description.default_route.as_deref());
    Ok(())
}

const ARPHRD_ETHER: u16 = 1;
const ARPHRD_INFINIBAND: u16 = 32;
const ARPHRD_LOOPBACK: u16 = 772;

struct Interfaces<'a> {
    tree: &'a mut Tree,
    boot: Boot,
    directories: BTreeMap<String, String>,
}

impl Interfaces<'_> {
    fn add(&mut self, parent: Option<&str>, name: &str, kind: u16, up: bool) -> Result<String> {
        let tree = &mut *self.tree;
        let directory = tree.class_device(parent, "net", name);
        let earlier = self.directories.insert(name.to_owned(), directory.clone());
        ensure!(earlier.is_none(), "two interfaces are named {name}");
        let index = self.directories.len();
        let octets = self
            .boot
            .serial(name)
            .to_be_bytes()
            .map(|octet| format!("{octet:02x}"));
        let address = match kind {
            ARPHRD_INFINIBAND => {
                format!("00:00:10:49:fe:80:00:00:00:00:00:00:{}", octets.join(":"))
            }
            _ => format!("02:{}", octets[3..].join(":")),
        };
        tree.attribute(&directory, "address", address);
        tree.attribute(&directory, "type", kind);
        tree.attribute(&directory, "ifindex", index);
        tree.attribute(
            &directory,
            "uevent",
            format!("INTERFACE={name}\nIFINDEX={index}"),
        );
        tree.attribute(&directory, "mtu", 1500);
        tree.attribute(&directory, "operstate", if up { "up" } else { "down" });
        tree.attribute(&directory, "carrier", u8::from(up));
        tree.attribute(&directory, "carrier_down_count", 0);
        Ok(directory)
    }

    fn directory(&self, name: &str) -> Result<String> {
        self.directories.get(name).cloned().with_context(|| {
            let known = topo_topology::join(self.directories.keys(), ", ");
            format!("no interface is named {name}; there are {known}")
        })
    }

    fn stack(&mut self, description: &Description) -> Result<()> {
        for (index, upper) in description.upper_interfaces.iter().enumerate() {
            let parent =
                (upper.kind == UpperKind::Netvsc).then(|| hyper_v::netvsc_directory(index));
            if let Some(parent) = &parent {
                self.tree.bus_device(parent, "vmbus", Some("hv_netvsc"));
            }
            let directory = self.add(parent.as_deref(), &upper.name, ARPHRD_ETHER, true)?;
            if upper.kind == UpperKind::Bond {
                self.tree.attribute(&directory, "bonding/mode", "802.3ad 4");
                self.tree
                    .attribute(&directory, "bonding/slaves", upper.over.join(" "));
            }
            for name in &upper.over {
                let lower = self.directory(name)?;
                self.tree.link(&directory, &format!("lower_{name}"), &lower);
                self.tree
                    .link(&lower, &format!("upper_{}", upper.name), &directory);
                if upper.kind != UpperKind::Vlan {
                    self.tree.link(&lower, "master", &directory);
                }
            }
        }
        Ok(())
    }
}

/// The table is under process 1 because `/proc/net` shows the reader's own namespace.
fn routes(tree: &mut Tree, default_route: Option<&str>) {
    let header =
        "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT";
    let mut lines = vec![header.to_owned()];
    if let Some(name) = default_route {
        lines.push(format!(
            "{name}\t00000000\t010200C0\t0003\t0\t0\t100\t00000000\t0\t0\t0"
        ));
        lines.push(format!(
            "{name}\t000200C0\t00000000\t0001\t0\t0\t100\t00FFFFFF\t0\t0\t0"
        ));
    }
    let table: String = lines.iter().map(|line| format!("{line:127}\n")).collect();
    tree.bytes("proc/1/net/route", table);
}
