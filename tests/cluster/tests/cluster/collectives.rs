//! The real NCCL runs in pods. Topo draws the job, and names the rank or link that is made to fail.

use std::fs;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use topo_collectives::Communicator;
use topo_collectives::counters::{Meter, Snapshot};
use topo_rig::nccl::Release;
use topo_rig::wait_for;
use topo_testbed::nccl_job::{CHANNELS, NcclJob, VIEW, verdicts_but_stragglers};
use topo_testbed::nccl_picture::{self, Pair};
use topo_testbed::{Node, PATIENCE};
use topo_topology::{Manifest, join};

use crate::browser;
use crate::cluster::{AGENTS, PAIR, TestCluster, eventually};
use crate::operator::{OPERATORS, expect_metric, leader, own};
use crate::pod::container;

#[test]
#[ignore = "needs root"]
fn the_rank_or_link_that_holds_up_nccl_is_named() -> Result<()> {
    let cluster = &TestCluster::start(&[
        Node::simulated("a", "hgx-h100")?,
        Node::simulated("b", "hgx-h100")?,
    ])?;
    cluster.install(&["--set=collectives.hangAfter=20s,collectives.namespaces={profiled}"])?;
    let job = &NcclJob::start(cluster, &["a", "b"])?;
    let pairs = &granted_pairs(cluster, job)?;
    expect_picture(cluster, pairs)?;
    expect_no_trouble(cluster, VIEW)?;

    let route = |change| {
        let command = format!("ip route {change} blackhole {}", job.pods[1].address);
        job.shell(cluster, 0, &command).map(drop)
    };
    // Which of the links between the two pods is named depends on where the job stands.
    let links = [0, 1].map(|a| [2, 3].map(|b| [(a, b), (b, a)]));
    let links = links.as_flattened().as_flattened().iter();
    let links = Vec::from_iter(links.map(|(from, to)| format!("LinkBlocked {from} {to}")));
    let signal = |rank, name| move || job.signal(cluster, rank, name);
    cause(
        cluster,
        &["RankStopped 4"],
        signal(4, "STOP"),
        signal(4, "CONT"),
    )?;
    cause(cluster, &links, || route("add"), || route("del"))?;

    job.hang(cluster)?;
    assert_eq!(
        open(cluster)?,
        "RankAbsent 3",
        "{}",
        open_operations(cluster)?
    );
    it_is_told_everywhere(cluster, job, &pairs[1][1])?;
    browser::check(cluster, "--grep=@hung", &[])?;

    let verdicts = verdicts_but_stragglers(cluster, VIEW)?;
    cluster.delete(AGENTS)?;
    cluster.delete(OPERATORS)?;
    topo_testbed::await_rollout(cluster)?;
    topo_testbed::await_placement(cluster)?;
    expect_picture(cluster, pairs)?;
    only_those_who_want_it_get_the_profiler(cluster)?;
    assert_eq!(verdicts_but_stragglers(cluster, VIEW)?, verdicts);

    cluster.kubectl([
        "patch",
        "job/pretrain",
        "-p",
        r#"{"spec": {"suspend": true}}"#,
    ])?;
    eventually(|| cluster.field(VIEW, ".status.phase"), "Finished")?;
    assert_eq!(
        verdicts_but_stragglers(cluster, VIEW)?[0]["message"],
        verdicts[0]["message"]
    );
    let files = |node| {
        fs::read_dir(cluster.node(node).unwrap().path("/run/topo/counters")).map(Iterator::count)
    };
    eventually(|| Ok(files("a")? + files("b")?), 0)
}

/// Each pod's pairs, from the file that Topo has put into it.
fn granted_pairs(cluster: &TestCluster, job: &NcclJob) -> Result<Vec<Vec<Pair>>> {
    let of_pod = |pod| {
        let file = job.shell(cluster, pod, "cat /opt/topo/allocation.json")?;
        let pairs = serde_json::from_str::<Manifest>(&file)?.pairs.into_iter();
        Result::from_iter(pairs.map(|pair| {
            let nic = pair.nics[0].rdma_device.clone().context("no RDMA device")?;
            Ok(Pair { gpu: pair.gpu, nic })
        }))
    };
    (0..job.pods.len()).map(of_pod).collect()
}

fn expect_picture(cluster: &TestCluster, pairs: &[Vec<Pair>]) -> Result<()> {
    let library = format!("NCCL {}", Release::chosen()?);
    wait_for("the right picture", PATIENCE, || {
        let mut found: Value =
            serde_json::from_str(&cluster.topo(&["collectives", "pretrain", "-o=json"])?)?;
        let [communicator]: [Communicator; 1] =
            serde_json::from_value(found["communicators"].take())?;
        ensure!(
            communicator.library.as_deref() == Some(&library),
            "{:?}",
            communicator.library
        );
        nccl_picture::check(&communicator, pairs, CHANNELS)
    })
}

pub fn cause_and_ranks(verdict: &Value) -> String {
    let culprits = verdict["culprits"].as_array().into_iter().flatten();
    let cause = verdict["cause"].as_str().unwrap_or_default();
    format!("{cause} {}", join(culprits.map(|it| &it["rank"]), " "))
}

/// Waits until every verdict has ended, and gives them.
pub fn expect_recovery(cluster: &TestCluster, view: &str) -> Result<Vec<Value>> {
    wait_for("every verdict to end", PATIENCE, || {
        let verdicts = verdicts_but_stragglers(cluster, view)?;
        ensure!(
            verdicts.iter().all(|it| it["until"].is_string()),
            "{verdicts:?}"
        );
        Ok(verdicts)
    })
}

/// A busy machine makes ranks wait for real, but such a wait ends, and raises no alarm.
pub fn expect_no_trouble(cluster: &TestCluster, view: &str) -> Result<()> {
    let verdicts = expect_recovery(cluster, view)?;
    assert!(
        verdicts.iter().all(|it| it["kind"] == "Waiting"),
        "{verdicts:?}"
    );
    Ok(())
}

/// The verdicts that hold, as their causes and ranks.
fn open(cluster: &TestCluster) -> Result<String> {
    Ok(join(
        verdicts_but_stragglers(cluster, VIEW)?
            .iter()
            .filter(|verdict| verdict["until"].is_null())
            .map(cause_and_ranks),
        ", ",
    ))
}

/// What the profiler's files show of each rank, to explain a wrong verdict.
fn open_operations(cluster: &TestCluster) -> Result<String> {
    let mut lines = Vec::new();
    for node in cluster.nodes() {
        for file in fs::read_dir(node.path("/run/topo/counters"))? {
            let file = fs::File::open(file?.path())?;
            let snapshot = Snapshot::read(|bytes, at| file.read_exact_at(bytes, at).is_ok());
            for mut rank in Meter::default().measure(snapshot.unwrap_or_default(), Duration::ZERO) {
                rank.flows.retain(|flow| flow.in_operation.is_some());
                lines.push(format!("{rank:?}"));
            }
        }
    }
    Ok(lines.join("\n"))
}

/// The first verdict that is not marked as suspected must be a right one, and end with the fault.
fn cause(
    cluster: &TestCluster,
    acceptable: &[impl AsRef<str>],
    start: impl Fn() -> Result<()>,
    end: impl Fn() -> Result<()>,
) -> Result<()> {
    start()?;
    let since = Instant::now();
    let first = wait_for("a verdict", PATIENCE, || {
        let verdicts = verdicts_but_stragglers(cluster, VIEW)?;
        let is_sure = |it: &&Value| it["until"].is_null() && it["suspected"] != true;
        verdicts
            .iter()
            .find(is_sure)
            .map(cause_and_ranks)
            .with_context(|| format!("{verdicts:?}"))
    })?;
    println!("{first} after {:.1?}", since.elapsed());
    assert!(
        acceptable.iter().any(|one| one.as_ref() == first),
        "{:?}",
        verdicts_but_stragglers(cluster, VIEW)?
    );
    end()?;
    eventually(|| open(cluster), "")?;
    // The long wait is in the next samples.
    std::thread::sleep(Duration::from_secs(8));
    Ok(())
}

fn it_is_told_everywhere(cluster: &TestCluster, job: &NcclJob, pair: &Pair) -> Result<()> {
    let (pod, verdict) = (
        &job.pods[1].name,
        &verdicts_but_stragglers(cluster, VIEW)?[0],
    );
    let node = cluster.field(&format!("pod/{pod}"), ".spec.nodeName")?;
    let place = format!(
        "Rank 3 (pod {pod} on {node}, GPU {}, NIC {}) has not entered",
        pair.gpu, pair.nic
    );
    wait_for("the Event", PATIENCE, || {
        let events = cluster.events("involvedObject.kind=Job,reason=Hung", ".message")?;
        ensure!(events.contains(&place), "{events}");
        Ok(())
    })?;
    let text = cluster.topo(&["collectives", "pretrain"])?;
    println!("{text}");
    assert!(
        text.contains("Hung (RankAbsent)") && text.contains("0 -> 1 -> 2 -> 3 -> 4 -> 5 -> 0"),
        "{text}"
    );
    let labels = format!(
        r#"verdict="Hung",cause="RankAbsent",rank="3",culprit_pod="{pod}",culprit_node="{node}""#
    );
    expect_metric(
        cluster,
        &format!(
            r#"topo_job_verdict{{namespace="default",jobtopology="job-pretrain",{labels}}} 1"#
        ),
    )?;
    let log = own(cluster, &["logs", &leader(cluster)?])?;
    assert!(
        log.lines()
            .flat_map(serde_json::from_str::<Value>)
            .any(|line| line["verdict"] == *verdict),
        "{log}"
    );

    let report: Value = serde_json::from_str(&cluster.topo(&["report", "pretrain", "-f", "-"])?)?;
    let parts = [
        &report["podTopologies"],
        &report["live"]["members"],
        &report["collectives"]["communicators"][0]["members"],
    ];
    assert_eq!(
        (
            parts.map(|list| list.as_array().map(Vec::len)),
            &report["missing"]
        ),
        ([Some(3), Some(3), Some(6)], &json!({}))
    );
    assert!(
        report["events"].to_string().contains(&place)
            && report["nodeTopologies"][0]["status"].is_object()
    );
    Ok(())
}

fn only_those_who_want_it_get_the_profiler(cluster: &TestCluster) -> Result<()> {
    cluster.kubectl(["create", "namespace", "profiled"])?;
    let cases = [
        (
            "profiled",
            "listed",
            1,
            None,
            "/opt/topo/lib/libtopo_profiler.so",
        ),
        ("profiled", "own", 1, Some("inspector"), "inspector"),
        ("profiled", "no-gpu", 0, None, ""),
        ("default", "unlisted", 1, None, ""),
    ];
    for (namespace, name, pairs, own, _) in cases {
        let mut main = container("main", json!({PAIR: pairs}));
        main["command"] = json!(["sh", "-c", "echo \"<$NCCL_PROFILER_PLUGIN>\""]);
        main["env"] = json!(Vec::from_iter(
            own.map(|value| json!({"name": "NCCL_PROFILER_PLUGIN", "value": value}))
        ));
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name}, "spec": {"restartPolicy": "Never", "containers": [main]}});
        wait_for("the namespace's account", PATIENCE, || {
            cluster.apply(&pod.to_string())
        })?;
    }
    cases
        .into_iter()
        .try_for_each(|(namespace, name, .., plugin)| {
            eventually(
                || {
                    cluster
                        .kubectl(["-n", namespace, "logs", name])
                        .map(|log| log.trim().to_owned())
                },
                format!("<{plugin}>"),
            )
        })
}
