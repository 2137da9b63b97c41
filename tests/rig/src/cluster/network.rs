//! The cluster's network: a bridge in the hub and a veth pair to each node. No link leads to the
//! real machine, so these addresses clash with nothing, another cluster included.

use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::Result;

use super::Host;
use crate::{Run, files};

pub const HUB_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 200, 0, 1);
pub const API_SERVICE_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 1);
pub const SERVICE_RANGE: &str = "10.96.0.0/16";
pub const POD_RANGE: &str = "10.244.0.0/16";
pub const MAX_NODES: usize = 200;

/// Nodes are numbered from 1, and the hub is 0.
pub fn address(number: u8) -> Ipv4Addr {
    Ipv4Addr::from_bits(HUB_ADDRESS.to_bits() + u32::from(number))
}

pub fn pod_range(number: u8) -> String {
    format!("10.244.{number}.0/24")
}

pub fn set_up_hub(hub: &Host) -> Result<()> {
    configure(
        hub,
        &[
            "link set lo up",
            "link add bridge0 type bridge",
            &format!("address add {HUB_ADDRESS}/24 dev bridge0"),
            "link set bridge0 up",
        ],
    )
}

/// Not for two nodes at once: the kernel names the far end of each new pair `veth0`.
pub fn connect(node: &Host, hub: &Host) -> Result<()> {
    let (number, address) = (node.number, node.address());
    configure(
        hub,
        &[
            &format!("link add port{number} type veth"),
            &format!("link set veth0 netns {}", node.namespaces.init()),
            &format!("link set port{number} master bridge0"),
            &format!("link set port{number} up"),
            &format!("route add {} via {address}", pod_range(number)),
        ],
    )?;
    configure(
        node,
        &[
            "link set lo up",
            "link set veth0 name eth0",
            &format!("address add {address}/24 dev eth0"),
            "link set eth0 up",
            &format!("route add {POD_RANGE} via {HUB_ADDRESS}"),
            // kube-proxy can rewrite only a packet that has some route.
            &format!("route add {SERVICE_RANGE} via {HUB_ADDRESS}"),
        ],
    )
}

/// Makes the host a router and runs `ip` with each of `commands`. Only the network namespace is
/// entered, so that process numbers keep their meaning.
fn configure(host: &Host, commands: &[&str]) -> Result<()> {
    host.in_network(|| {
        files::write("/proc/sys/net/ipv4/ip_forward", "1")?;
        commands.iter().try_for_each(|command| {
            let mut busybox = Command::new(host.plan.tools.program("busybox"));
            busybox.arg("ip").args(command.split(' ')).run().map(drop)
        })
    })
}
