//! Three RoCE nodes on two switches. Virtual links stand in for the cables, and lldpd for the switches.

mod ipvlan;
mod verify;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use topo_crds::{LEAF_GROUP_LABEL, NodeTopologyStatus};
use topo_rig::{Host, Run};
use topo_testbed::Node;

use crate::cluster::{TestCluster, eventually, finding_codes};
use crate::network::shell;
use crate::operator::own;
use crate::pod::Pod;
use crate::scenarios::scenarios;

const NODES: [&str; 3] = ["a", "b", "c"];
/// By rail. A port's name is its switch's and its node's.
const LEAVES: [&str; 2] = ["left", "right"];

#[test]
#[ignore = "needs root"]
fn cables_are_found_checked_and_used() -> Result<()> {
    let nodes: Result<Vec<_>> = NODES
        .iter()
        .map(|name| Node::simulated(name, "two-cpus"))
        .collect();
    let cluster = &TestCluster::start(&nodes?)?;
    plug_in(cluster)?;
    let switches = LEAVES.map(|leaf| cluster.hub().start_lldpd(leaf));
    cluster.install(&["--set=cpu.reserved=none"])?;
    let outcome = scenarios![
        the_nodes_form_a_group_and_then_write_nothing(cluster),
        a_swap_is_found_and_goes_when_it_is_undone(cluster),
        verify::a_bad_nic_is_told_from_its_partners(cluster),
        verify::two_runs_keep_apart_and_an_interrupted_one_clears_up(cluster),
        ipvlan::pods_talk_over_each_rail(cluster),
    ];
    for switch in switches {
        switch?.kill()?;
    }
    outcome
}

fn plug_in(cluster: &TestCluster) -> Result<()> {
    let namespace = |host: &Host| host.in_network(|| Ok(File::open("/proc/thread-self/ns/net")?));
    let hub = namespace(cluster.hub())?;
    let hub_path = format!("/proc/{}/fd/{}", std::process::id(), hub.as_raw_fd());
    for (rail, leaf) in LEAVES.into_iter().enumerate() {
        shell(
            cluster.hub(),
            &format!("ip link add {leaf} type bridge; ip link set {leaf} up"),
        )?;
        for node in cluster.nodes() {
            let port = format!("{leaf}-{}", node.name());
            let add = format!(
                "link add rail{rail} mtu 4200 up type veth peer name {port} mtu 4200 netns {hub_path}"
            );
            node.in_network(|| Command::new("ip").args(add.split(' ')).run())?;
            shell(
                cluster.hub(),
                &format!("ip link set {port} master {leaf}; ip link set {port} up"),
            )?;
        }
    }
    Ok(())
}

/// The switches' ends change places.
fn swap_cables(cluster: &TestCluster, node: &str) -> Result<()> {
    let [left, right] = LEAVES.map(|leaf| format!("{leaf}-{node}"));
    let mut steps = vec![format!("{left} down"), format!("{right} down")];
    steps.extend([
        format!("{left} name spare"),
        format!("{right} name {left}"),
        format!("spare name {right}"),
    ]);
    steps.extend(LEAVES.map(|leaf| format!("{leaf}-{node} master {leaf} up")));
    steps
        .iter()
        .try_for_each(|step| shell(cluster.hub(), &format!("ip link set {step}")).map(drop))
}

/// Each pair's rail, and where its NIC is cabled.
fn cables(status: NodeTopologyStatus) -> Vec<String> {
    let topology = &status.topology;
    let nics = topology
        .pairs
        .iter()
        .filter_map(|pair| Some((pair.rail, topology.machine.nic(&pair.nics[0])?)));
    nics.flat_map(|(rail, nic)| nic.neighbors.iter().map(move |to| format!("{rail} {to}")))
        .collect()
}

fn groups(cluster: &TestCluster) -> Result<Vec<String>> {
    let labels = cluster.field(
        "nodes",
        &format!(".items[*].metadata.labels['{LEAF_GROUP_LABEL}']"),
    )?;
    Ok(labels.split(' ').map(str::to_owned).collect())
}

fn the_nodes_form_a_group_and_then_write_nothing(cluster: &TestCluster) -> Result<()> {
    for node in NODES {
        cluster.expect(
            node,
            cables,
            [
                format!("0 left port left-{node}"),
                format!("1 right port right-{node}"),
            ],
        )?;
    }
    eventually(
        || cluster.field("nodetopologies", ".items[*].status.fabric.cabling"),
        "RailOptimized RailOptimized RailOptimized",
    )?;
    eventually(|| Ok(groups(cluster)?.len()), 3)?;
    assert!(
        cluster
            .topo(&["fabric"])?
            .starts_with("3 nodes in 1 leaf group, and no fault found")
    );
    assert!(
        cluster
            .topo(&["doctor", "--all"])?
            .contains("network.mode=ipvlan")
    );
    let (writes, before) = (cluster.await_quiet()?, groups(cluster)?);
    sleep(Duration::from_secs(6));
    assert_eq!(cluster.writes()?, writes);
    assert!(before.iter().all(|group| *group == before[0]), "{before:?}");
    Ok(())
}

fn a_swap_is_found_and_goes_when_it_is_undone(cluster: &TestCluster) -> Result<()> {
    let (before, start) = (groups(cluster)?, Instant::now());
    swap_cables(cluster, "b")?;
    cluster.expect("b", finding_codes, ["NicMiscabled"; 2])?;
    println!("The swap was found after {:.1?}.", start.elapsed());
    let swapped = ["1 right port right-b", "0 left port left-b"];
    assert_eq!(cables(cluster.status("b")?), swapped);
    assert!(cluster.topo(&["fabric"])?.contains("NicMiscabled (b/"));
    crate::browser::check(cluster, "--grep=@miscabled", &[])?;
    let pod = Pod::run(cluster, "told", "b", 1)?;
    assert!(pod.event("NicMiscabled")?.contains("Swap two cables"));
    cluster.clear()?;

    own(cluster, &["delete", "pod", &cluster.agent("b")?])?;
    own(cluster, &["rollout", "status", "daemonset/topo-node"])?;
    assert_eq!(cables(cluster.status("b")?), swapped);
    swap_cables(cluster, "b")?;
    cluster.expect("b", finding_codes, [""; 0])?;
    cluster.expect("b", cables, ["0 left port left-b", "1 right port right-b"])?;
    for node in ["a", "c"] {
        assert_eq!(finding_codes(cluster.status(node)?), [""; 0]);
    }
    assert_eq!(groups(cluster)?, before);
    Ok(())
}
