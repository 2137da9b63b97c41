//! The agent follows the hardware and the settings.

use std::fs;

use anyhow::Result;
use topo_crds::NodeTopologyStatus;
use topo_sim::Description;
use topo_testbed::{NAMESPACE, Node};

use crate::cluster::{PAIR, TestCluster, finding_codes, offer_reason};
use crate::pod::Pod;
use crate::scenarios::scenarios;

#[test]
#[ignore = "needs root"]
fn hardware_changes_reach_the_object_and_the_kubelet() -> Result<()> {
    let mut nvidia = Node::simulated("nvidia", "flat-vm")?;
    nvidia.machine.gpu_mut("000c:00:00.0")?.mig = Some(true);
    let amd = Node::simulated("amd", "mi300x")?;
    let cluster = &TestCluster::start(&[with_ports_up(&amd, 0)?, nvidia])?;

    let overlay = fs::read_to_string(Description::directory().join("flat-vm.nccl.xml"))?;
    fs::write(
        cluster
            .node("nvidia")?
            .machine_root()
            .join("etc/topology.xml"),
        &overlay,
    )?;
    let profiles = r#"profiles=[
        {"nodeSelector": {"pool": "vm"}, "pairing": {"topologyFile": "/etc/topology.xml"}},
        {"nodeSelector": {"pool": "hypervisor"}, "checks": {"ignore": ["AcsRedirect"]}}
    ]"#;
    cluster.install(&[
        "--set-json",
        profiles,
        "--set",
        "health.nicDownGrace=0s,health.settleTime=0s",
    ])?;

    scenarios![
        a_waiting_pod_gets_every_nic_of_a_node_whose_ports_come_up_in_turn(cluster, &amd),
        a_fault_takes_out_one_pair_and_moves_no_other(cluster, amd.clone()),
        crate::doctor::the_jobs_of_verify_get_every_pair(cluster),
        a_profile_lays_a_topology_file_over_a_vm(cluster, &overlay),
        crate::doctor::a_mistuned_node_is_reported_unless_that_is_ignored(cluster, amd),
        a_dra_driver_counts_as_another_allocator(cluster),
    ]
}

/// The node with only this many of its compute ports up.
fn with_ports_up(node: &Node, count: usize) -> Result<Node> {
    let mut node = node.clone();
    for bus in &["09", "23", "53", "69", "8f", "9c", "cd", "f1"][count..] {
        node.machine.nic_mut(&format!("{bus}:00.0"))?.ports[0].down = true;
    }
    Ok(node)
}

fn a_waiting_pod_gets_every_nic_of_a_node_whose_ports_come_up_in_turn(
    cluster: &TestCluster,
    amd: &Node,
) -> Result<()> {
    let pod = Pod::create(cluster, "early", "amd", PAIR, 8)?;
    with_ports_up(amd, 1)?.plug_in(cluster)?;
    let waiting = |status: NodeTopologyStatus| {
        let pairs = status.topology.pairs.into_iter();
        pairs
            .filter(|pair| pair.cause.as_deref() == Some("NicTraining"))
            .count()
    };
    cluster.expect("amd", waiting, 7)?;
    cluster.expect_allocatable("amd", PAIR, 1)?;
    amd.plug_in(cluster)?;
    let pod = pod.running()?;
    assert_eq!(pod.rails()?, [0, 1, 2, 3, 4, 5, 6, 7]);
    pod.delete()
}

fn a_dra_driver_counts_as_another_allocator(cluster: &TestCluster) -> Result<()> {
    let folder = cluster
        .node("amd")?
        .machine_root()
        .join("var/lib/kubelet/plugins/gpu.amd.com");
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("dra.sock"), "")?;
    cluster.expect("amd", offer_reason, "AwaitingLabel")
}

fn a_fault_takes_out_one_pair_and_moves_no_other(
    cluster: &TestCluster,
    healthy: Node,
) -> Result<()> {
    let wiring = |status: NodeTopologyStatus| -> Vec<_> {
        let pairs = status.topology.pairs.into_iter();
        pairs
            .map(|pair| (pair.id, pair.rail, pair.nics, pair.cpus))
            .collect()
    };
    let before = wiring(cluster.status("amd")?);

    let mut faulty = healthy.clone();
    faulty.machine.device_mut("05:00.0")?.vanished = true;
    faulty.machine.nic_mut("23:00.0")?.ports[0].down = true;
    faulty.plug_in(cluster)?;
    let class = cluster
        .node("amd")?
        .machine_root()
        .join("sys/bus/pci/devices/0000:0a:00.0/class");
    fs::write(&class, "garbage")?;
    cluster.expect(
        "amd",
        finding_codes,
        ["GpuMissing", "NicDown", "DeviceUnreadable"],
    )?;
    cluster.expect_allocatable("amd", PAIR, 6)?;
    // The other node has a GPU in MIG mode.
    cluster.expect_plannable(6 + 7)?;
    assert_eq!(wiring(cluster.status("amd")?), before);
    assert_eq!(
        Pod::run(cluster, "beside-the-faults", "amd", 2)?.rails()?,
        [2, 3]
    );

    let log = ["-n", NAMESPACE, "logs", &cluster.agent("amd")?];
    assert!(cluster.kubectl(log)?.contains("GpuMissing 0000:05:00.0"));

    healthy.plug_in(cluster)?;
    cluster.expect("amd", finding_codes, [""; 0])?;
    cluster.expect_allocatable("amd", PAIR, 8)?;
    assert_eq!(wiring(cluster.status("amd")?), before);
    Ok(())
}

fn a_profile_lays_a_topology_file_over_a_vm(cluster: &TestCluster, overlay: &str) -> Result<()> {
    let worst_path =
        |status: NodeTopologyStatus| status.summary.worst_path.map(|path| path.to_string());
    assert_eq!(
        finding_codes(cluster.status("nvidia")?),
        ["GpuMig", "TopologyHidden"]
    );
    assert_eq!(worst_path(cluster.status("nvidia")?).unwrap(), "NODE");
    cluster.expect_allocatable("nvidia", PAIR, 7)?;

    cluster.label("nvidia", "pool", Some("vm"))?;
    cluster.expect("nvidia", finding_codes, ["GpuMig", "OverlayApplied"])?;
    assert_eq!(worst_path(cluster.status("nvidia")?).unwrap(), "PIX");
    let pod = Pod::run(cluster, "in-the-vm", "nvidia", 1)?;
    assert_eq!(pod.shell("cat $NCCL_TOPO_FILE")?, overlay);
    Ok(())
}
