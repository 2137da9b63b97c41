//! `kubectl topo verify --all`, with a stand-in for perftest that connects its two ends over TCP.

use std::process::{Child, Stdio};

use anyhow::Result;
use serde_json::Value;
use topo_rig::{Tools, image_with_a_shell};

use super::NODES;
use crate::cluster::{PROGRAMS, TestCluster, eventually};

const IMAGE: &str = "localhost/perftest:demo";
/// The node `b` is slow on its second rail.
const PERFTEST: &str = r#"#!/bin/sh
for last; do :; done
port=${3#--port=} rate=999
[ "$(hostname) $port" = "b 18516" ] && rate=11
case $last in --*) echo $rate | nc -l -p "$port"; exit ;; esac
theirs=$(nc "$last" "$port" </dev/null) || { echo "Unable to init the socket connection"; exit 1; }
echo " $((theirs < rate ? theirs : rate)).00"
"#;

fn start(cluster: &TestCluster, selection: &str) -> Result<Child> {
    let mut command = cluster.hub().command(PROGRAMS.cli());
    command.args(["verify", selection, "--image", IMAGE, "-o", "json"]);
    Ok(command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?)
}

fn expect_idle(cluster: &TestCluster) -> Result<()> {
    NODES.iter().try_for_each(|node| {
        cluster.expect(
            node,
            |status| (status.summary.free, status.reservations.len()),
            (2, 0),
        )
    })
}

fn leftovers(cluster: &TestCluster) -> Result<String> {
    cluster.kubectl(["get", "jobs,pods,configmaps", "-ltopo.io/verify", "-oname"])
}

pub fn a_bad_nic_is_told_from_its_partners(cluster: &TestCluster) -> Result<()> {
    let (mut image, archive) = (
        image_with_a_shell(IMAGE, &Tools::fetch()?)?,
        cluster.directory().join("perftest.tar"),
    );
    image.add_file("/bin/ib_write_bw", PERFTEST.into());
    image.write(&archive)?;
    cluster.load_image(&archive)?;
    expect_idle(cluster)?;

    let output = start(cluster, "--all")?.wait_with_output()?;
    let progress = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && progress.contains("Round 2 of"),
        "{progress}"
    );
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let summary = |node: &Value| {
        let rail = |at: usize| {
            node["rails"][at]
                .get("fault")
                .unwrap_or(&node["rails"][at]["gbps"])
                .to_string()
        };
        format!("{} {} {}", node["node"], rail(0), rail(1)).replace('"', "")
    };
    let nodes = report["nodes"].as_array().into_iter().flatten();
    assert_eq!(
        Vec::from_iter(nodes.map(summary)),
        ["a 999 999", "c 999 999", "b 999 Nic"],
        "{report:#}"
    );
    assert!(
        report
            .to_string()
            .contains("its cable to right port right-b: only 11 Gb/s")
    );
    assert_eq!(leftovers(cluster)?, "");
    eventually(|| cluster.names("jobtopologies"), [""; 0])
}

pub fn two_runs_keep_apart_and_an_interrupted_one_clears_up(cluster: &TestCluster) -> Result<()> {
    expect_idle(cluster)?;
    let mut first = start(cluster, "--selector=kubernetes.io/hostname in (a,c)")?;
    eventually(
        || {
            Ok(cluster
                .field("pods", ".items[*].spec.priority")?
                .contains("-1000"))
        },
        true,
    )?;
    let second = start(cluster, "--all")?.wait_with_output()?;
    let said = String::from_utf8_lossy(&second.stderr);
    assert!(
        said.contains("no node could be measured")
            && said.contains("c (another run of verify has reserved it)"),
        "{said}"
    );
    assert!(first.wait()?.success());

    expect_idle(cluster)?;
    // The hub's shell ends it as Ctrl-C does, once it has a Job.
    let script = format!(
        "\"$0\" verify --all --image {IMAGE} & until kubectl get jobs -oname | grep -q .; do sleep 0.1; done; kill $!; wait $!"
    );
    let ended = cluster
        .hub()
        .command("sh")
        .args(["-c", &script])
        .arg(PROGRAMS.cli())
        .output()?;
    assert!(String::from_utf8_lossy(&ended.stderr).contains("interrupted"));
    // The Job's controller may yet create a pod, which the garbage collector then removes.
    let left = leftovers(cluster)?;
    assert!(left.lines().all(|it| it.starts_with("pod/")), "{left}");
    eventually(|| leftovers(cluster), "")
}
