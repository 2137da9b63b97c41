//! Pods and pairs outlive the kubelet, the API server and Topo's own pod.

use std::io::{Write, stderr};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use topo_crds::NodeTopologyStatus;
use topo_rig::{Daemon, Host};
use topo_testbed::Node;
use topo_topology::PinnedBy;

use crate::cluster::{AGENTS, PAIR, TestCluster, eventually, offer_reason};
use crate::pod::Pod;
use crate::runtime::{kill_container, spec};
use crate::scenarios::scenarios;

const NODE: &str = "amd";

#[test]
#[ignore = "needs root"]
fn nothing_is_lost_in_a_restart() -> Result<()> {
    let cluster = &TestCluster::start(&[Node::simulated(NODE, "mi300x")?])?;
    // The operator's writes, such as its mark on a node whose agent restarts, would count as the node's.
    // Without an operator, only the label lets a new node allocate.
    cluster.label(NODE, "topo.io/allocate", Some("true"))?;
    cluster.install(&["--set=operator.replicas=0"])?;
    let holder = Pod::run(cluster, "holder", NODE, 2)?;
    let pinned_by = |status: NodeTopologyStatus| status.allocations.first()?.pinned_by;
    cluster.expect(NODE, pinned_by, Some(PinnedBy::Topo))?;

    scenarios![
        a_quiet_node_writes_nothing(cluster),
        a_deleted_object_and_label_come_back(cluster),
        the_plugin_registers_with_each_new_kubelet(cluster),
        the_plugin_registers_while_the_api_server_is_down(cluster),
        an_upgrade_leaves_no_gap(cluster),
        Pod::assert_undisturbed(&holder),
        a_restarted_container_gets_the_same_grant(&holder),
        the_object_returns_with_its_definition(cluster),
    ]
}

fn a_quiet_node_writes_nothing(cluster: &TestCluster) -> Result<()> {
    let before = cluster.await_quiet()?;
    assert!(
        !before.is_empty(),
        "the API server counts the agent's writes"
    );
    kill_container(cluster.node(NODE)?, "agent")?;
    let restarts = "..containerStatuses[0]['restartCount','ready']";
    eventually(|| cluster.field(AGENTS, restarts), "1 true")?;
    sleep(Duration::from_secs(6));
    assert_eq!(cluster.writes()?, before);
    Ok(())
}

fn a_deleted_object_and_label_come_back(cluster: &TestCluster) -> Result<()> {
    cluster.kubectl(["delete", "nodetopology", NODE, "--wait=false"])?;
    cluster.label(NODE, "topo.io/gpu-vendor", None)?;
    cluster.expect(NODE, |status| status.summary.free, 6)?;
    eventually(
        || cluster.field("node/amd", ".metadata.labels['topo.io/gpu-vendor']"),
        "amd",
    )
}

fn the_plugin_registers_with_each_new_kubelet(cluster: &TestCluster) -> Result<()> {
    let node = cluster.node(NODE)?;
    for _ in 0..3 {
        let before = registrations(node)?;
        node.restart(Daemon::Kubelet)?;
        await_registrations(cluster, NODE, before + 1)?;
    }
    let pod = Pod::run(cluster, "after-the-kubelet", NODE, 1)?;
    assert_eq!(pod.rails()?, [2], "the holder still has rails 0 and 1");
    pod.delete()
}

/// As after a reboot, the inventory is gone and both programs start from the agent's memory.
fn the_plugin_registers_while_the_api_server_is_down(cluster: &TestCluster) -> Result<()> {
    let node = cluster.node(NODE)?;
    cluster.hub().stop(Daemon::ApiServer)?;
    let before = registrations(node)?;
    kill_container(node, "agent")?;
    std::fs::remove_file(node.path("/var/lib/topo/inventory.json"))?;
    kill_container(node, "device-plugin")?;
    eventually(|| Ok(registrations(node)? > before), true)?;
    cluster.hub().start(Daemon::ApiServer)?;
    cluster.expect(NODE, offer_reason, "Registered")
}

fn an_upgrade_leaves_no_gap(cluster: &TestCluster) -> Result<()> {
    let node = cluster.node(NODE)?;
    let before = registrations(node)?;
    std::thread::scope(|scope| -> Result<()> {
        let upgrade = scope.spawn(|| cluster.install(&["--set=nics.inject=false"]));
        let stream = |lane: usize| -> Result<()> {
            let mut was_refused = false;
            for number in (0..).take_while(|_| !upgrade.is_finished()) {
                let pod = Pod::create(cluster, &format!("during-{lane}-{number}"), NODE, PAIR, 1)?;
                eventually(|| Ok(pod.field(".status.phase")? == "Pending"), false)?;
                // As the old plugin ends, the kubelet drops the new one too, for some milliseconds.
                if pod.field(".status.reason")? == "UnexpectedAdmissionError" {
                    assert!(!std::mem::replace(&mut was_refused, true), "refused twice");
                    await_registrations(cluster, NODE, before + 2)?;
                    continue;
                }
                let spec = spec(node, &pod)?;
                assert!(
                    spec["annotations"]["topo.io/adjusted"].is_string(),
                    "it was created without NRI"
                );
                pod.delete()?;
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            for lane in 0..3 {
                scope.spawn(move || stream(lane).unwrap());
            }
        });
        upgrade.join().unwrap()
    })?;
    let inventory = || {
        Ok(std::fs::read_to_string(
            node.path("/var/lib/topo/inventory.json"),
        )?)
    };
    eventually(
        || inventory().map(|text| text.contains(r#""injectNics":false"#)),
        true,
    )?;
    let sockets = || {
        let files = std::fs::read_dir(node.path("/var/lib/kubelet/device-plugins"))?.flatten();
        Ok(files
            .filter(|file| file.file_name().to_string_lossy().starts_with("topo-"))
            .count())
    };
    eventually(sockets, 1)?;
    cluster.expect_allocatable(NODE, PAIR, 8)?;

    let pod = Pod::run(cluster, "without-nics", NODE, 1)?;
    assert!(!pod.variables()?.contains_key("NCCL_IB_HCA"));
    assert!(
        pod.device_files()?
            .keys()
            .all(|file| !file.contains("infiniband"))
    );
    Ok(())
}

fn a_restarted_container_gets_the_same_grant(pod: &Pod) -> Result<()> {
    let before = (pod.manifest()?, pod.device_files()?);
    pod.restart()?;
    eventually(|| Ok((pod.manifest()?, pod.device_files()?)), before)
}

/// As when a cluster is restored from a backup.
fn the_object_returns_with_its_definition(cluster: &TestCluster) -> Result<()> {
    const DEFINITION: &str = "crd/nodetopologies.topo.io";
    let mut definition = cluster.object(DEFINITION)?;
    definition["metadata"]["resourceVersion"].take();
    cluster.delete(DEFINITION)?;
    cluster.hub().restart(Daemon::ApiServer)?;
    cluster.create("customresourcedefinitions", &definition)?;
    let restored = Instant::now();
    cluster.expect(NODE, offer_reason, "Registered")?;
    // Past the harness's capture, so that it shows.
    let time = restored.elapsed();
    Ok(writeln!(
        stderr(),
        "  the NodeTopology was back after {time:.1?}"
    )?)
}

/// How often the node's kubelets have opened a plugin's stream.
pub fn registrations(node: &Host) -> Result<usize> {
    let log = std::fs::read_to_string(node.log(Daemon::Kubelet))?;
    Ok(log
        .matches("Got registration request from device plugin")
        .count())
}

/// Waits until the plugin has registered so often, and the kubelet has had the time to take its devices.
pub fn await_registrations(cluster: &TestCluster, node: &str, count: usize) -> Result<()> {
    eventually(|| Ok(registrations(cluster.node(node)?)? >= count), true)?;
    // Several threads may wait at once.
    let name = format!("without-pairs-{}", fastrand::u32(..));
    Pod::run(cluster, &name, node, 0)?.delete()
}
