//! A bond of two virtual links, each to a switch of its own.

use std::fs;

use anyhow::Result;
use topo_network::{Loan, NeighborWatch};
use topo_rig::wait_for;
use topo_topology::fabric::lldp;
use topo_topology::{LinkLayer, Location, Nic, NicAddress};

use crate::pod::{Pod, store};
use crate::server::PATIENCE;
use crate::shell::sh;
use crate::{ipvlan, same};

pub fn a_bond_is_heard_and_shared() -> Result<()> {
    sh("ip link add rail type bond mode active-backup
        for side in a b; do
            ip link add member-$side master rail type veth peer name switch-$side
            ip link set switch-$side up
        done
        ip link set rail up")?;
    let address = NicAddress::Virtual("rail".into());
    let outcome = is_heard(&address).and_then(|()| is_shared(&address));
    sh("for link in rail switch-a switch-b; do ip link delete $link; done; rmmod bonding")?;
    outcome
}

fn is_heard(address: &NicAddress) -> Result<()> {
    let nics = [Nic {
        rdma: true,
        netdev: Some("rail".into()),
        link_layer: Some(LinkLayer::Ethernet),
        ..Nic::new(address.clone(), Location::default())
    }];
    let mut watch = NeighborWatch::new("/".into(), "/proc/1/ns/net".into(), store()?);
    wait_for("both members to hear", PATIENCE, || {
        [b'a', b'b'].into_iter().try_for_each(announce)?;
        let heard = watch.look(&nics, false).remove(address).unwrap_or_default();
        let heard = Vec::from_iter(
            heard
                .iter()
                .map(|it| format!("{it} on {}", it.link.as_deref().unwrap_or_default())),
        );
        same(
            "the neighbours",
            heard.join(", ").as_str(),
            "a port 1 on member-a, b port 1 on member-b",
        )
    })
}

#[allow(unsafe_code, reason = "the standard library has no packet sockets")]
fn announce(side: u8) -> Result<()> {
    let fields = [2, 2, 7, side, 4, 2, 7, b'1', 6, 2, 0, 120];
    let frame = [
        &lldp::NEAREST_BRIDGE[..],
        &[2; 6],
        &lldp::PROTOCOL.to_be_bytes(),
        &fields,
    ]
    .concat();
    let index = fs::read_to_string(format!(
        "/sys/class/net/switch-{}/ifindex",
        char::from(side)
    ))?
    .trim()
    .parse()?;
    // SAFETY: the frame and the address have the given sizes, and the socket is closed here.
    unsafe {
        let socket = libc::socket(libc::AF_PACKET, libc::SOCK_RAW, 0);
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_ifindex: index,
            ..std::mem::zeroed()
        };
        libc::sendto(
            socket,
            frame.as_ptr().cast(),
            frame.len(),
            0,
            (&raw const address).cast(),
            size_of_val(&address) as u32,
        );
        libc::close(socket);
    }
    Ok(())
}

fn is_shared(address: &NicAddress) -> Result<()> {
    let pods = [Pod::new("first")?, Pod::new("second")?];
    let loans = pods.each_ref().map(|pod| Loan {
        nic: address.clone(),
        interface: Some("rail".into()),
        rdma_device: None,
        pod_uid: pod.namespace().display().to_string(),
        namespace: pod.namespace(),
        is_ipvlan: true,
    });
    ipvlan::reconcile(&loans, 16)?;
    let reached = pods[0].sh(format!(
        "ping -c 1 -w 30 {}",
        ipvlan::address(&pods[1], "rail")?
    ));
    ipvlan::reconcile(&[], 16).and(reached.map(drop))
}
