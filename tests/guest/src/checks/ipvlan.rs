//! Pods with ipvlan interfaces on PCI NICs that stay on the host.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use topo_formats::AddressPool;
use topo_network::{Lender, Loan};
use topo_rig::wait_for;

use crate::container::Container;
use crate::moves::{describe, settled_configuration};
use crate::pod::{Pod, store};
use crate::server::{PATIENCE, SWITCHES, Switch};
use crate::shell::sh;
use crate::{node, perftest, same};

/// One range for all NICs, with so many addresses. Each call has a new lender, as after a crash.
pub fn reconcile(wanted: &[Loan], addresses: u8) -> Result<()> {
    let pool = AddressPool {
        addresses: (0..addresses)
            .map(|number| Ipv4Addr::new(10, 1, 0, 16 + number))
            .collect(),
        prefix_length: 24,
        gateway: Some(Ipv4Addr::new(10, 1, 0, 1)),
    };
    let pools = wanted
        .iter()
        .map(|loan| (loan.nic.clone(), pool.clone()))
        .collect();
    let failures =
        Lender::open(store()?, Path::new("/proc/1/ns/net"))?.reconcile_ipvlans(wanted, &pools)?;
    ensure!(failures.is_empty(), "{failures:?}");
    Ok(())
}

pub fn address(pod: &Pod, interface: &str) -> Result<String> {
    pod.sh(format!(
        "ip -4 -brief address show {interface} | awk '{{print $3}}' | cut -d/ -f1"
    ))
}

fn wants(pod: &Pod, switch: &Switch) -> Result<Loan> {
    Ok(Loan {
        is_ipvlan: true,
        ..pod.wants(switch)?
    })
}

pub fn pods_talk() -> Result<()> {
    let before = settled_configuration(&SWITCHES[1])?;
    let (both, other) = (Pod::new("both")?, Pod::new("other")?);
    let loans = [
        wants(&both, &SWITCHES[0])?,
        wants(&both, &SWITCHES[1])?,
        wants(&other, &SWITCHES[2])?,
    ];
    reconcile(&loans, 16)?;
    let inside = || both.sh("ip -4 address; ip rule; ip -4 route show table all");
    let first = inside()?;
    reconcile(&loans, 16)?;
    same("after a second round", inside()?, first)?;

    for switch in &SWITCHES[..2] {
        let (netdev, own) = (switch.netdev(), address(&both, &switch.netdev())?);
        // It is answered by its own NIC, although the pod's other one is on the same subnet and hub.
        other.sh(format!("ping -c 1 -w 30 -s 4000 {own}"))?;
        let mac = sh(format!("cat /sys/class/net/{netdev}/address"))?;
        ensure!(
            other.sh(format!("ip neighbour show {own}"))?.contains(&mac),
            "another NIC has answered for {netdev}"
        );
        for (to, way) in [
            ("10.1.0.99", "10.1.0.99 from"),
            ("10.2.0.99", "via 10.1.0.1"),
        ] {
            let route = both.sh(format!("ip route get {to} from {own}"))?;
            ensure!(
                route.contains(way) && route.contains(&format!("dev {netdev} ")),
                route
            );
        }
    }
    same("on the host", sh(describe(&SWITCHES[1]))?, before)?;
    reconcile(&[], 16)?;
    same(
        "left in the pod",
        both.sh("ls /sys/class/net; ip rule | wc -l")?.as_str(),
        "lo\n3",
    )
}

pub fn addresses_come_back() -> Result<()> {
    let (dying, next) = (Pod::new("dying")?, Pod::new("next")?);
    let loans = [wants(&dying, &SWITCHES[0])?, wants(&next, &SWITCHES[1])?];
    reconcile(&loans[..1], 1)?;
    ensure!(reconcile(&loans, 1).is_err(), "two pods have one address");
    drop(dying);
    reconcile(&loans[1..], 1)?;
    same("its address", address(&next, "nic1")?.as_str(), "10.1.0.16")?;
    // As when the NIC's driver is loaded again.
    next.sh("ip link delete nic1")?;
    reconcile(&loans[1..], 1)?;
    same(
        "its address and rules",
        (
            address(&next, "nic1")?.as_str(),
            next.sh("ip rule | wc -l")?.as_str(),
        ),
        ("10.1.0.16", "4"),
    )?;
    reconcile(&[], 1)
}

pub fn perftest_passes() -> Result<()> {
    let (pods, switches) = (
        [Pod::new("server")?, Pod::new("client")?],
        [&SWITCHES[0], &SWITCHES[2]],
    );
    reconcile(
        &[wants(&pods[0], switches[0])?, wants(&pods[1], switches[1])?],
        16,
    )?;
    let end = |at: usize| {
        let ip = address(&pods[at], &switches[at].netdev())?;
        let gid = wait_for("the address to have a GID", PATIENCE, || {
            gid_of(switches[at], ip.parse()?)
        })?;
        anyhow::Ok((
            Container::start(
                &node::share(&[switches[at]], None)?,
                Some(&pods[at].namespace()),
            )?,
            gid,
            ip,
        ))
    };
    let said = end(0).and_then(|(server, gid, ip)| {
        let (client, client_gid, _) = end(1)?;
        perftest::measure([(&server, gid), (&client, client_gid)], &ip, 0)
    });
    reconcile(&[], 16)?;
    same("the result", said?.as_str(), "rail 0: ok, 0 Gb/s")
}

/// Its index at the NIC's RDMA device.
fn gid_of(switch: &Switch, ip: Ipv4Addr) -> Result<usize> {
    let gid = |index| {
        fs::read_to_string(format!(
            "/sys/class/infiniband/{}/ports/1/gids/{index}",
            switch.rdma_device()
        ))
    };
    (0..16)
        .find(|index| gid(*index).is_ok_and(|gid| gid.trim().parse() == Ok(ip.to_ipv6_mapped())))
        .context("it has none")
}
