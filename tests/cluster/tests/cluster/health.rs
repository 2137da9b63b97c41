//! Faults, an admin's word and driver upgrades reach the kubelet, the object, Events and metrics.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::Value;
use topo_rig::{Daemon, Run};
use topo_sim::{Event, Trouble};
use topo_testbed::{NAMESPACE, Node};

use crate::cluster::{PAIR, TestCluster, eventually, finding_codes};
use crate::pod::Pod;
use crate::remediation::remedies;
use crate::scenarios::scenarios;

const NVIDIA_GPUS: [&str; 4] = [
    "0000:17:00.0",
    "0000:18:00.0",
    "0000:97:00.0",
    "0000:98:00.0",
];
const NONE: [&str; 0] = [];

#[test]
#[ignore = "needs root"]
fn pairs_leave_with_a_reason_and_return_by_themselves() -> Result<()> {
    let nvidia = Node::simulated("nvidia", "pcie-4gpu-2nic")?;
    let amd = Node::simulated("amd", "mi300x")?;
    let cluster = &TestCluster::start(&[nvidia.clone(), amd.clone()])?;
    let times = "health.nicDownGrace=3s,health.settleTime=1s,health.quietPeriod=15s,health.driverTimeout=5s";
    cluster.install(&["--set", times])?;
    let (nvidia, amd) = (
        &mut Patient {
            cluster,
            node: nvidia,
        },
        &mut Patient { cluster, node: amd },
    );
    nvidia.expect_out("the start", &[])?;
    cluster.expect_allocatable("nvidia", PAIR, 4)?;

    let holder = Pod::run(cluster, "holder", "nvidia", 1)?;
    assert_eq!(holder.manifest()?.pairs[0].gpu.to_string(), NVIDIA_GPUS[0]);
    scenarios![
        a_fatal_xid_is_told_once_and_outlives_the_agent(nvidia, &holder),
        a_gpu_that_hangs_hides_no_other_fault(nvidia),
        an_admin_withholds_a_pair_and_then_has_the_gpus_closed(nvidia),
        an_upgrade_closes_every_gpu_and_brings_the_new_libraries(nvidia),
        Pod::assert_undisturbed(&holder),
        a_ras_error_counts_while_the_api_server_is_down(amd),
        reads_that_hang_hide_no_other_fault(amd),
        amds_operator_marks_its_upgrade_with_a_taint(amd),
    ]
}

fn a_fatal_xid_is_told_once_and_outlives_the_agent(
    nvidia: &mut Patient,
    holder: &Pod,
) -> Result<()> {
    let cluster = nvidia.cluster;
    nvidia.trouble(1, |gpu| gpu.events.extend([13, 31, 43, 94].map(Event::Xid)))?;
    nvidia.expect_metric(r#"topo_gpu_xid_errors_total{gpu="0000:18:00.0",xid="94"} 1"#)?;
    nvidia.trouble(0, |gpu| gpu.events.push(Event::Xid(48)))?;
    nvidia.expect_out("an Xid", &[("17", "GpuXid")])?;
    nvidia.trouble(0, |gpu| gpu.recovery_action = 1)?;
    eventually(|| remedies(cluster, "nvidia"), "TopoGpuResetRequired")?;

    let id = cluster.status("nvidia")?.topology.pairs.remove(0).id;
    nvidia.expect_metric(&format!(
        r#"topo_pair_healthy{{pair="{id}",gpu="0000:17:00.0",reason="GpuXid"}} 0"#
    ))?;
    nvidia.expect_metric(&format!(
        r#"pod="holder",container="main",resource="{PAIR}",gpu="0000:17:00.0",uuid="{id}""#
    ))?;
    let told = |object: &str| {
        let description = cluster.kubectl(["describe", object])?;
        Ok(description
            .matches(&format!("Pair {id} is unhealthy: the GPU reported Xid 48."))
            .count())
    };
    let objects = ["node/nvidia", &format!("pod/{}", holder.name)];
    objects
        .iter()
        .try_for_each(|object| eventually(|| told(object), 1))?;

    cluster.kubectl([
        "-n",
        NAMESPACE,
        "delete",
        "pod",
        &nvidia.cluster.agent(&nvidia.node.name)?,
    ])?;
    nvidia.expect_metric(r#"reason="GpuXid"} 0"#)?;
    nvidia.trouble(0, |gpu| gpu.recovery_action = 0)?;
    nvidia.expect_out("the reset", &[])?;
    eventually(|| remedies(cluster, "nvidia"), "")?;
    eventually(|| nvidia.event_reasons(), ["GpuXid", "PairHealthy"])?;
    objects
        .iter()
        .try_for_each(|object| eventually(|| told(object), 1))
}

fn a_gpu_that_hangs_hides_no_other_fault(nvidia: &mut Patient) -> Result<()> {
    nvidia.trouble(1, |gpu| gpu.hangs = true)?;
    nvidia.expect_out("a hang in NVML", &[("18", "DriverHung")])?;
    nvidia.trouble(2, |gpu| gpu.lost = true)?;
    nvidia.expect_out("a lost GPU", &[("18", "DriverHung"), ("97", "GpuLost")])?;
    let pod = Pod::run(nvidia.cluster, "beside-the-faults", "nvidia", 1)?;
    assert_eq!(pod.manifest()?.pairs[0].gpu.to_string(), NVIDIA_GPUS[3]);
    assert!(pod.shell("ls /usr/lib/*")?.contains("libcuda.so.1"));
    pod.delete()?;

    nvidia.trouble(2, |gpu| gpu.lost = false)?;
    nvidia.expect_out("its return", &[("18", "DriverHung")])?;
    nvidia.trouble(2, |gpu| gpu.events.push(Event::DoubleBitEcc))?;
    nvidia.expect_out(
        "an ECC error",
        &[("18", "DriverHung"), ("97", "GpuUncorrectableError")],
    )?;
    nvidia.trouble(1, |gpu| gpu.hangs = false)?;
    nvidia.expect_out("the quiet period", &[])
}

fn an_admin_withholds_a_pair_and_then_has_the_gpus_closed(nvidia: &Patient) -> Result<()> {
    let annotate = |change| {
        nvidia
            .cluster
            .kubectl(["annotate", "--overwrite", "node", "nvidia", change])
    };
    annotate("topo.io/withhold=98:00.0, nonsense")?;
    nvidia.expect_out("the annotation", &[("98", "PairWithheld")])?;
    nvidia.expect_finding("WithholdUnmatched")?;
    // NVML opens every GPU or none, so a reset takes this step.
    annotate("topo.io/withhold=all")?;
    eventually(|| nvidia.open_gpus(), NONE)?;
    annotate("topo.io/withhold-")?;
    nvidia.expect_out("its removal", &[])?;
    eventually(|| nvidia.open_gpus(), NVIDIA_GPUS)
}

fn an_upgrade_closes_every_gpu_and_brings_the_new_libraries(nvidia: &mut Patient) -> Result<()> {
    let cluster = nvidia.cluster;
    let label = |state| {
        let label = format!("nvidia.com/gpu-driver-upgrade-state={state}");
        cluster.kubectl(["label", "--overwrite", "node", "nvidia", &label])
    };
    label("pod-restart-required")?;
    nvidia.expect_out(
        "the label",
        &["17", "18", "97", "98"].map(|bus| (bus, "DriverUpgrade")),
    )?;
    eventually(|| nvidia.open_gpus(), NONE)?;

    nvidia.node.machine.nvidia_driver = Some("590.44.01".into());
    nvidia.node.plug_in(cluster)?;
    label("upgrade-done")?;
    nvidia.expect_out("the upgrade's end", &[])?;
    let pod = Pod::run(cluster, "after-the-upgrade", "nvidia", 1)?;
    assert_eq!(
        pod.shell("cat /usr/lib/*/libnvidia-ptx*")?.trim(),
        "590.44.01"
    );
    Ok(())
}

fn a_ras_error_counts_while_the_api_server_is_down(amd: &Patient) -> Result<()> {
    let cluster = amd.cluster;
    let at_kubelet = || Ok(amd.healthy_at_kubelet()?.len());
    eventually(at_kubelet, 8)?;
    cluster.hub().stop(Daemon::ApiServer)?;
    fs::write(amd.file("05", "ras/aca_umc")?, "ue: 1\nce: 0\nde: 0\n")?;
    eventually(at_kubelet, 7)?;
    eventually(at_kubelet, 8)?;
    cluster.hub().start(Daemon::ApiServer)?;
    eventually(
        || amd.event_reasons(),
        ["GpuUncorrectableError", "PairHealthy"],
    )?;
    amd.expect_metric(r#"{gpu="0000:05:00.0",block="umc",kind="uncorrectable"} 1"#)
}

fn reads_that_hang_hide_no_other_fault(amd: &Patient) -> Result<()> {
    // Opening a named pipe blocks until it has a writer.
    let (counter, pipe) = (amd.file("2b", "ras/aca_gfx")?, amd.file("2b", "pipe")?);
    let content = fs::read(&counter)?;
    Command::new("mkfifo").arg(&pipe).run()?;
    fs::rename(&pipe, &counter)?;
    let hung = ("2b", "DriverHung");
    amd.expect_out("a hang in sysfs", &[hung])?;

    let config = fs::read(amd.file("5b", "config")?)?;
    fs::write(amd.file("5b", "config")?, [0xff; 256])?;
    amd.expect_out("a fall from the bus", &[hung, ("5b", "GpuMissing")])?;
    let port = fs::read_dir(amd.file("69", "infiniband")?)?
        .next()
        .context("no RDMA device")??;
    let state = port.path().join("ports/1/state");
    fs::write(&state, "1: DOWN")?;
    amd.expect_out(
        "a port's grace",
        &[hung, ("5b", "GpuMissing"), ("65", "NicDown")],
    )?;
    fs::write(amd.file("7d", "ras/aca_umc")?, "ue: 1\nce: 0\nde: 0\n")?;
    let all = [
        hung,
        ("5b", "GpuMissing"),
        ("65", "NicDown"),
        ("7d", "GpuUncorrectableError"),
    ];
    amd.expect_out("a RAS error", &all)?;

    fs::write(amd.file("5b", "config")?, config)?;
    fs::write(state, "4: ACTIVE")?;
    fs::rename(&counter, &pipe)?;
    fs::write(counter, &content)?;
    fs::write(pipe, content)?;
    amd.expect_out("the repairs", &[])?;
    amd.cluster.expect("amd", finding_codes, NONE)
}

fn amds_operator_marks_its_upgrade_with_a_taint(amd: &Patient) -> Result<()> {
    let cluster = amd.cluster;
    cluster.kubectl([
        "taint",
        "node",
        "amd",
        "amd-gpu-driver-upgrade=true:NoSchedule",
    ])?;
    cluster.expect("amd", finding_codes, ["DriverUpgrade"])?;
    cluster.expect_allocatable("amd", PAIR, 0)?;
    cluster.kubectl(["taint", "node", "amd", "amd-gpu-driver-upgrade-"])?;
    amd.expect_out("the taint's removal", &[])
}

/// A node under watch.
struct Patient<'a> {
    cluster: &'a TestCluster,
    node: Node,
}

impl Patient<'_> {
    fn trouble(&mut self, gpu: usize, change: impl FnOnce(&mut Trouble)) -> Result<()> {
        change(&mut self.node.machine.gpu_mut(NVIDIA_GPUS[gpu])?.trouble);
        self.node.plug_in(self.cluster)
    }

    /// A file of the PCI device on this bus.
    fn file(&self, bus: &str, name: &str) -> Result<PathBuf> {
        let root = self.cluster.node(&self.node.name)?.machine_root();
        Ok(root.join(format!("sys/bus/pci/devices/0000:{bus}:00.0/{name}")))
    }

    /// Waits until just the pairs of the GPUs on these buses are unhealthy, with these causes, and
    /// prints how long after `what` the kubelet knew.
    fn expect_out(&self, what: &str, expected: &[(&str, &str)]) -> Result<()> {
        let start = Instant::now();
        let is_gpu = |device: &&topo_sim::Device| device.gpu.is_some();
        let pairs = self.node.machine.devices.iter().filter(is_gpu).count();
        eventually(
            || Ok(self.healthy_at_kubelet()?.len()),
            pairs - expected.len(),
        )?;
        println!("The kubelet knew {:.1?} after {what}.", start.elapsed());

        let expected = expected
            .iter()
            .map(|(bus, cause)| format!("0000:{bus}:00.0 {cause}"));
        let look = || {
            let (pairs, at_kubelet) = (
                self.cluster.status(&self.node.name)?.topology.pairs,
                self.healthy_at_kubelet()?,
            );
            let out = pairs
                .into_iter()
                .filter(|pair| !pair.healthy || !at_kubelet.contains(&pair.id));
            Ok(Vec::from_iter(out.map(|pair| {
                format!("{} {}", pair.gpu, pair.cause.unwrap_or_default())
            })))
        };
        eventually(look, Vec::from_iter(expected))
    }

    /// The Node lags the kubelet's own record by up to 10 s.
    fn healthy_at_kubelet(&self) -> Result<BTreeSet<String>> {
        let node = self.cluster.node(&self.node.name)?;
        let record =
            fs::read(node.path("/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"))?;
        let mut record: Value = serde_json::from_slice(&record)?;
        let ids: Option<_> =
            serde_json::from_value(record["Data"]["RegisteredDevices"][PAIR].take())?;
        Ok(ids.unwrap_or_default())
    }

    fn expect_finding(&self, code: &str) -> Result<()> {
        let has_it = |status| finding_codes(status).contains(&code.to_owned());
        self.cluster.expect(&self.node.name, has_it, true)
    }

    fn expect_metric(&self, sample: &str) -> Result<()> {
        let look = || {
            let metrics = self.cluster.agent_metrics(&self.node.name)?;
            Ok(if metrics.contains(sample) {
                sample.to_owned()
            } else {
                metrics
            })
        };
        eventually(look, sample)
    }

    /// Of the agent's Events on the Node, in alphabetical order.
    fn event_reasons(&self) -> Result<Vec<String>> {
        let own = format!(
            "source=topo-node-agent,involvedObject.name={}",
            self.node.name
        );
        let reasons = self.cluster.events(&own, ".reason")?;
        let mut reasons = Vec::from_iter(reasons.split_whitespace().map(str::to_owned));
        reasons.sort();
        Ok(reasons)
    }

    /// The GPUs in the arguments of the node's NVML processes.
    fn open_gpus(&self) -> Result<Vec<String>> {
        let script = r"cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' '\n'";
        let mut shell = self.cluster.node(&self.node.name)?.command("sh");
        let words = shell.args(["-c", script]).run()?;
        Ok(words
            .lines()
            .filter(|word| NVIDIA_GPUS.contains(word))
            .map(str::to_owned)
            .collect())
    }
}
