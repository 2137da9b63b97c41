//! A RoCE NIC's interface goes into its pod and comes back. Virtual links stand in for the NICs'.

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::json;
use topo_rig::{Daemon, Host, Run, wait_for};
use topo_testbed::{NAMESPACE, Node, PATIENCE};

use crate::cluster::{AGENTS, PAIR, TestCluster, eventually, finding_codes};
use crate::pod::{Pod, container};
use crate::runtime::spec;
use crate::scenarios::scenarios;

const NODE: &str = "roce";
/// All that is set on the first pair's interface.
pub const DUMP: &str = "ip link show rail0 | grep -o 'mtu [0-9]*'; ip -4 address show rail0 | grep inet; \
    ip route show table 100; ip route | grep rail0; ip rule | grep 100";

#[test]
#[ignore = "needs root"]
fn a_roce_pod_gets_its_interface_or_is_told_why_not() -> Result<()> {
    let cluster = &TestCluster::start(&[Node::simulated(NODE, "two-cpus")?])?;
    let node = cluster.node(NODE)?;
    add_interfaces(node)?;
    let profiles =
        r#"profiles=[{"nodeSelector": {"network": "move"}, "network": {"mode": "move"}}]"#;
    cluster.install(&["--set=cpu.reserved=none", "--set-json", profiles])?;

    let before = &shell(node, DUMP)?;
    scenarios![
        a_pod_without_an_interface_gets_an_event(cluster),
        the_interface_moves_in_and_back(cluster, before),
        it_comes_back_although_topo_was_away(cluster, before),
        it_comes_back_after_the_node_has_left_the_mode(cluster, before),
        it_comes_back_after_an_upgrade_without_the_mode(cluster, before),
    ]
}

/// Waits until the plugin has been told.
fn set_moving(cluster: &TestCluster, moves: bool) -> Result<()> {
    cluster.label(NODE, "network", moves.then_some("move"))?;
    expect_moving(cluster, moves)
}

fn expect_moving(cluster: &TestCluster, moves: bool) -> Result<()> {
    let inventory = cluster.node(NODE)?.path("/var/lib/topo/inventory.json");
    let says_so = || Ok(fs::read_to_string(&inventory)?.contains(r#""networkMode":"move""#));
    eventually(says_so, moves)
}

/// For the machine `two-cpus`. Only the first can be moved.
pub fn add_interfaces(node: &Host) -> Result<()> {
    shell( node, "ip link add rail0 type veth; ip link set veth0 name switch0; ip link set switch0 up
         ip link set rail0 mtu 4200 up; ip address add 192.0.2.10/24 dev rail0
         ip route add 198.51.100.0/24 via 192.0.2.1; ip route add default via 192.0.2.1 table 100
         ip rule add from 192.0.2.10 table 100 priority 900
         ip link add rail1 type veth; ip link add bridge1 type bridge; ip link set rail1 master bridge1",
    ).map(drop)
}

pub fn shell(node: &Host, script: &str) -> Result<String> {
    let script = format!("ip() {{ busybox ip \"$@\"; }}\n{script}");
    node.command("sh").args(["-ec", &script]).run()
}

/// Its log shows what it found as it started.
fn job<'a>(cluster: &'a TestCluster, name: &str) -> Result<Pod<'a>> {
    let mut main = container("main", json!({PAIR: 1}));
    main["command"][2] = format!("{DUMP}; trap exit TERM; sleep 100000 & wait").into();
    Pod::apply(cluster, name, NODE, json!({"spec": {"containers": [main]}}))?.running()
}

/// A pair whose interface came back late is unhealthy for a while, and a pod would get the other.
fn job_on_first_pair<'a>(cluster: &'a TestCluster, name: &str) -> Result<Pod<'a>> {
    wait_for("a pod on the first pair", PATIENCE, || {
        cluster.expect(NODE, |status| status.summary.free, 2)?;
        let pod = job(cluster, name)?;
        if pod.rails()? == [0] {
            return Ok(pod);
        }
        pod.delete()?;
        bail!("it got the second")
    })
}

fn a_pod_without_an_interface_gets_an_event(cluster: &TestCluster) -> Result<()> {
    let event = job(cluster, "cut-off")?.event("RoceInterfaceMissing")?;
    assert!(
        event.contains("hostNetwork") && event.contains("network.mode"),
        "{event}"
    );
    cluster.clear()
}

fn the_interface_moves_in_and_back(cluster: &TestCluster, before: &str) -> Result<()> {
    let node = cluster.node(NODE)?;
    cluster.clear()?;
    set_moving(cluster, true)?;
    let pod = job(cluster, "first")?;
    eventually(|| cluster.log("first", "main"), before)?;
    assert!(shell(node, "ip link show rail0").is_err());
    assert!(pod.shell("ip route | grep default")?.contains("eth0"));

    // As in the kernel's exclusive mode, the RDMA device leaves the host's sysfs too.
    let function = node.machine_root().join("sys/bus/pci/devices/0000:04:00.0");
    let rename = |from: &str, to: &str| {
        let mut folders = ["net", "infiniband"].into_iter();
        folders.try_for_each(|name| {
            fs::rename(
                function.join(format!("{from}{name}")),
                function.join(format!("{to}{name}")),
            )
        })
    };
    rename("", "away-")?;
    let bonded = job(cluster, "second")?;
    assert!(
        bonded
            .event("NicNotMoved")?
            .contains("rail1 is a member of bridge1")
    );
    bonded.delete()?;
    sleep(Duration::from_secs(5));
    let status = cluster.status(NODE)?;
    let nic = &status.topology.machine.nics[0];
    assert!(nic.in_pod && !nic.is_down() && status.topology.pairs[0].healthy);
    assert_eq!(finding_codes(status), [""; 0]);
    rename("away-", "")?;

    pod.restart()?;
    // From here on containerd no longer announces this pod's end.
    node.restart(Daemon::Containerd)?;
    eventually(|| pod.shell(DUMP), before)?;
    let kernel = Kernel::hold(node, &pod)?;
    // As with CRI-O, the namespace has gone before Topo hears of the end, and the kernel takes its time.
    cluster.kubectl(["delete", "pod", &pod.name, "--wait=false"])?;
    eventually(|| Ok(kernel.namespace.exists()), false)?;
    sleep(Duration::from_secs(1));
    kernel.hand_back()?;
    eventually(|| shell(node, DUMP), before)?;
    cluster.expect(NODE, |status| status.summary.free, 2)?;
    assert_eq!(cluster.events("reason=NicNotReturned", ".message")?, "");

    let pod = job_on_first_pair(cluster, "again")?;
    eventually(|| cluster.log("again", "main"), before)?;
    pod.delete()?;
    eventually(|| shell(node, DUMP), before)
}

fn it_comes_back_although_topo_was_away(cluster: &TestCluster, before: &str) -> Result<()> {
    let node = cluster.node(NODE)?;
    let pod = job_with_the_interface(cluster, "orphan", before)?;
    let kernel = Kernel::hold(node, &pod)?;
    let select = |value: &str| {
        let patch =
            json!({"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/os": value}}}}});
        cluster.kubectl([
            "-n",
            NAMESPACE,
            "patch",
            "daemonset/topo-node",
            "-p",
            &patch.to_string(),
        ])
    };
    select("windows")?;
    eventually(|| cluster.names(AGENTS), [""; 0])?;
    pod.delete()?;
    kernel.hand_back()?;
    assert!(!shell(node, "ip address show rail0")?.contains("192.0.2.10"));

    select("linux")?;
    eventually(|| shell(node, DUMP), before)
}

fn job_with_the_interface<'a>(
    cluster: &'a TestCluster,
    name: &str,
    before: &str,
) -> Result<Pod<'a>> {
    cluster.clear()?;
    set_moving(cluster, true)?;
    let pod = job_on_first_pair(cluster, name)?;
    eventually(|| pod.shell(DUMP), before)?;
    Ok(pod)
}

fn expect_return(cluster: &TestCluster, pod: Pod, before: &str) -> Result<()> {
    let node = cluster.node(NODE)?;
    assert_eq!(pod.shell(DUMP)?, before, "the running pod keeps it");
    let kernel = Kernel::hold(node, &pod)?;
    pod.delete()?;
    kernel.hand_back()?;
    eventually(|| shell(node, DUMP), before)
}

fn it_comes_back_after_the_node_has_left_the_mode(
    cluster: &TestCluster,
    before: &str,
) -> Result<()> {
    let pod = job_with_the_interface(cluster, "switched", before)?;
    set_moving(cluster, false)?;
    expect_return(cluster, pod, before)
}

fn it_comes_back_after_an_upgrade_without_the_mode(
    cluster: &TestCluster,
    before: &str,
) -> Result<()> {
    let pod = job_with_the_interface(cluster, "upgraded", before)?;
    cluster.install(&["--set=cpu.reserved=none"])?;
    expect_moving(cluster, false)?;
    expect_return(cluster, pod, before)
}

/// A virtual link dies with its namespace, where the kernel hands a real one back, stripped. So this
/// process keeps the namespace, and does the kernel's part.
struct Kernel {
    holder: Child,
    /// The runtime's file for the namespace.
    namespace: PathBuf,
}

impl Kernel {
    fn hold(node: &Host, pod: &Pod) -> Result<Self> {
        let spec = spec(node, pod)?;
        let mut namespaces = spec["linux"]["namespaces"].as_array().into_iter().flatten();
        let network = namespaces.find(|namespace| namespace["type"] == "network");
        let network = network
            .and_then(|namespace| namespace["path"].as_str())
            .context("no namespace")?;
        let script = "echo; cat; busybox ip link set rail0 netns 1 2>/dev/null";
        let mut holder = node.command("nsenter");
        holder.args([&format!("--net={network}"), "sh", "-c", script]);
        let mut holder = holder
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        // The line shows that it is in the namespace.
        holder
            .stdout
            .as_mut()
            .context("no output")?
            .read_exact(&mut [0])?;
        Ok(Self {
            holder,
            namespace: node.path(network),
        })
    }

    /// Does nothing if Topo has taken the link back already.
    fn hand_back(mut self) -> Result<()> {
        Ok(self.holder.wait().map(drop)?)
    }
}
