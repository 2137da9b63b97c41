//! `network.mode: ipvlan`. It ends with an uninstall.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Command;

use anyhow::Result;
use topo_rig::Run;
use topo_testbed::NAMESPACE;

use super::NODES;
use crate::cluster::{TestCluster, eventually, finding_codes};
use crate::network::shell;
use crate::pod::Pod;
use crate::runtime::kill_container;

/// They have two blocks for nodes, and then six.
const RANGES: [&str; 2] = [
    "network.ranges[0].cidr=10.1.0.0/26,network.ranges[1].cidr=10.2.0.0/26",
    "network.ranges[0].cidr=10.1.0.0/25,network.ranges[1].cidr=10.2.0.0/25",
];

/// The nodes that hold a block, each once for each.
fn holders(cluster: &TestCluster) -> Result<Vec<String>> {
    let names = cluster.field(
        "topo:leases?labelSelector=topo.io/node-uid",
        ".items[*].spec.holderIdentity",
    )?;
    let mut names = Vec::from_iter(names.split_whitespace().map(str::to_owned));
    names.sort();
    Ok(names)
}

fn nodes_without_addresses(cluster: &TestCluster) -> Result<usize> {
    let codes: Result<Vec<_>> = NODES
        .iter()
        .map(|node| cluster.status(node).map(finding_codes))
        .collect();
    Ok(codes?
        .concat()
        .iter()
        .filter(|code| *code == "NoRailAddresses")
        .count())
}

fn address(pod: &Pod, rail: usize) -> Result<String> {
    let line = pod.shell(&format!("ip -4 -o address show rail{rail}"))?;
    Ok(line
        .split([' ', '/'])
        .find(|word| word.starts_with("10."))
        .unwrap_or_default()
        .to_owned())
}

fn expect_traffic([from, to]: &[Pod; 2]) -> Result<()> {
    for rail in 0..2 {
        let serve = format!("echo rail{rail} | timeout 60 nc -l -p 700{rail} >/dev/null 2>&1 &");
        to.shell(&serve)?;
        eventually(
            || {
                Ok(from
                    .shell(&format!(
                        "nc -w 5 {} 700{rail} </dev/null",
                        address(to, rail)?
                    ))?
                    .trim()
                    .to_owned())
            },
            format!("rail{rail}"),
        )?;
        // Also to the other rail, what comes from an address leaves through its NIC.
        let route = from.shell(&format!(
            "ip route get {} from {}",
            address(to, 1 - rail)?,
            address(from, rail)?
        ))?;
        assert!(route.contains(&format!("dev rail{rail}")), "{route}");
    }
    Ok(())
}

pub fn pods_talk_over_each_rail(cluster: &TestCluster) -> Result<()> {
    let host = || {
        shell(
            cluster.node("a")?,
            "ip -4 address show rail0; ip -4 address show rail1; ip rule; ip route | grep rail || true",
        )
    };
    shell(cluster.node("a")?, "ip address add 192.0.2.10/24 dev rail0")?;
    let (before, install) = (host()?, |ranges: &str| {
        cluster.install(&[&format!(
            "--set=cpu.reserved=none,network.mode=ipvlan,{ranges}"
        )])
    });
    install(RANGES[0])?;
    eventually(
        || Ok((holders(cluster)?.len(), nodes_without_addresses(cluster)?)),
        (2, 1),
    )?;
    install(RANGES[1])?;
    eventually(|| holders(cluster), NODES)?;
    eventually(|| nodes_without_addresses(cluster), 0)?;
    assert!(!cluster.topo(&["doctor", "--all"])?.contains("RoceNotSetUp"));

    let pods = [
        Pod::run(cluster, "near", "a", 2)?,
        Pod::run(cluster, "far", "c", 2)?,
    ];
    let probe = "link add link left name probe type ipvlan";
    let has_ipvlan = cluster
        .hub()
        .in_network(|| Ok(Command::new("ip").args(probe.split(' ')).run().is_ok()))?;
    if has_ipvlan {
        expect_traffic(&pods)?;
        let addresses = || {
            pods.iter()
                .flat_map(|pod| (0..2).map(|rail| address(pod, rail)))
                .collect::<Result<BTreeSet<_>>>()
        };
        let given = addresses()?;
        for container in ["device-plugin", "agent"] {
            kill_container(cluster.node("a")?, container)?;
        }
        let restarts = format!("topo:pod/{}", cluster.agent("a")?);
        eventually(
            || {
                cluster.field(
                    &restarts,
                    ".status.containerStatuses[?@.ready==true].restartCount",
                )
            },
            "1 1",
        )?;
        expect_traffic(&pods)?;
        assert_eq!((given.len(), addresses()?), (4, given));
    } else {
        let _ = std::io::stderr().write_all(b"This kernel has no ipvlan, so the pods must be told that, and their TRAFFIC IS NOT TESTED.\n");
        assert!(
            pods[0]
                .event("IpvlanFailed")?
                .contains("kernel has no ipvlan")
        );
    }
    assert_eq!(host()?, before);

    cluster
        .hub()
        .command("helm")
        .args(["uninstall", "topo", "-n", NAMESPACE])
        .run()?;
    eventually(|| cluster.names("topo:pods"), [""; 0])?;
    assert_eq!(
        pods[0]
            .shell("(ip link; ip rule) | grep 'rail\\|7000' || true")?
            .trim(),
        ""
    );
    assert_eq!((holders(cluster)?, host()?), (Vec::new(), before));
    assert!(!cluster.field("nodes", "..labels")?.contains("topo.io/"));
    Ok(())
}
