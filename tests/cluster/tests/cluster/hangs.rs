//! Pods that do nothing for Topo's sake hang and fail, and Topo names the rank and keeps its verdict.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use topo_rig::wait_for;
use topo_sim::failure_log::{out_of_memory, timeouts};
use topo_testbed::nccl_job::{NcclJob, VIEW, verdicts_but_stragglers};
use topo_testbed::{Node, PATIENCE};
use topo_topology::join;

use crate::browser;
use crate::cluster::{PAIR, TestCluster, eventually};
use crate::collectives::{cause_and_ranks, expect_no_trouble, expect_recovery};
use crate::operator::OPERATORS;
use crate::pod::container;
use crate::scenarios::scenarios;

const HANG_AFTER: Duration = Duration::from_secs(30);

#[test]
#[ignore = "needs root"]
fn the_rank_behind_a_hang_or_a_failure_is_named_with_no_setup_and_kept() -> Result<()> {
    let cluster = &TestCluster::start(&[
        Node::simulated("a", "hgx-h100")?,
        Node::simulated("b", "hgx-h100")?,
    ])?;
    // The operator must outlast the node that is frozen.
    cluster.install(&[
        &format!("--set=collectives.hangAfter={}s", HANG_AFTER.as_secs()),
        r"--set=operator.nodeSelector.kubernetes\.io/hostname=a",
    ])?;
    let manifest = &NcclJob::prepare(cluster, &["a", "b"])?;
    let job = &NcclJob::submit(cluster, manifest)?;
    scenarios!(
        a_pause_is_named_and_is_no_alarm(cluster, job),
        a_stopped_process_is_named(cluster, job),
        a_frozen_node_is_named(cluster, job),
        a_killed_process_is_named(cluster, job),
        the_verdict_outlasts_the_job_and_the_operator(cluster),
        a_new_job_of_that_name_fails_by_itself(cluster),
        plain_pods_that_share_the_hosts_port_get_only_their_own_verdicts(cluster, manifest),
    )
}

#[test]
#[ignore = "needs root"]
fn a_hang_ends_when_a_rank_that_ras_has_declared_dead_goes_on() -> Result<()> {
    /// RAS gives a process up after a minute.
    const STOP: Duration = Duration::from_secs(75);
    let cluster = &TestCluster::start(&[Node::simulated("a", "hgx-h100")?])?;
    cluster.install(&["--set=collectives.hangAfter=30s"])?;
    let job = &NcclJob::submit(cluster, &NcclJob::prepare(cluster, &["a"])?)?;
    job.signal(cluster, 4, "STOP")?;
    std::thread::sleep(STOP);
    assert_eq!(expect(cluster, VIEW, "RankStopped 4")?["kind"], "Hung");
    job.signal(cluster, 4, "CONT")?;
    expect_recovery(cluster, VIEW).map(drop)
}

/// Waits for a verdict that holds, given as its cause and ranks, and returns it.
fn expect(cluster: &TestCluster, view: &str, wanted: &str) -> Result<Value> {
    let start = Instant::now();
    let verdict = wait_for(wanted, PATIENCE, || {
        let verdict = verdicts_but_stragglers(cluster, view)?
            .into_iter()
            .next()
            .unwrap_or_default();
        let found = cause_and_ranks(&verdict);
        ensure!(found == wanted && verdict["until"].is_null(), "{verdict}");
        Ok(verdict)
    })?;
    println!(
        "{wanted} after {:.1?}: {}",
        start.elapsed(),
        verdict["message"]
    );
    Ok(verdict)
}

fn a_pause_is_named_and_is_no_alarm(cluster: &TestCluster, job: &NcclJob) -> Result<()> {
    job.signal(cluster, 3, "USR2")?;
    let verdict = expect(cluster, VIEW, "RankAbsent 3");
    job.signal(cluster, 3, "USR2")?;
    let (verdict, pod) = (verdict?, &job.pods[1].name);
    let second_gpu =
        &cluster.object(&format!("podtopology/{pod}"))?["status"]["containers"][0]["gpus"][1];
    let culprit = &verdict["culprits"][0];
    assert_eq!(
        json!([
            verdict["kind"],
            culprit["pod"],
            culprit["gpu"],
            culprit["nics"][0].is_string()
        ]),
        json!(["Waiting", pod, second_gpu["address"], true])
    );
    expect_recovery(cluster, VIEW)?;
    assert_eq!(
        cluster
            .events("involvedObject.kind=Job,type=Warning", ".message")?
            .trim(),
        ""
    );
    Ok(())
}

fn a_stopped_process_is_named(cluster: &TestCluster, job: &NcclJob) -> Result<()> {
    job.signal(cluster, 0, "STOP")?;
    let verdict = expect(cluster, VIEW, "RankStopped 0");
    job.signal(cluster, 0, "CONT")?;
    verdict.and_then(|_| expect_recovery(cluster, VIEW).map(drop))
}

fn a_frozen_node_is_named(cluster: &TestCluster, job: &NcclJob) -> Result<()> {
    let is_on_b = |pod: &usize| {
        cluster
            .field(&format!("pod/{}", job.pods[*pod].name), ".spec.nodeName")
            .is_ok_and(|node| node == "b")
    };
    let ranks = join(
        (0..job.pods.len())
            .filter(is_on_b)
            .flat_map(|pod| [2 * pod, 2 * pod + 1]),
        " ",
    );
    cluster.node("b")?.freeze(true);
    let verdict = expect(cluster, VIEW, &format!("NodeSilent {ranks}"));
    cluster.node("b")?.freeze(false);
    assert_eq!(verdict?["culprits"][0]["node"], "b");
    expect_recovery(cluster, VIEW).map(drop)
}

fn a_killed_process_is_named(cluster: &TestCluster, job: &NcclJob) -> Result<()> {
    job.signal(cluster, 4, "USR2")?;
    job.signal(cluster, 4, "KILL")?;
    let start = Instant::now();
    expect(cluster, VIEW, "RankStopped 4")?;
    eventually(|| cluster.field(VIEW, ".status.summary.verdict"), "Hung")?;
    println!(
        "Hung {:.1?} after hangAfter",
        start.elapsed().saturating_sub(HANG_AFTER)
    );
    Ok(())
}

fn the_verdict_outlasts_the_job_and_the_operator(cluster: &TestCluster) -> Result<()> {
    cluster.kubectl(["delete", "job/pretrain", "--cascade=foreground"])?;
    eventually(|| cluster.field(VIEW, ".status.phase"), "Finished")?;
    cluster.delete(OPERATORS)?;
    for command in ["job", "collectives"] {
        let text = wait_for("an answer", PATIENCE, || {
            cluster.topo(&[command, "pretrain"])
        })?;
        println!("{text}");
        assert!(
            text.contains("Hung (RankStopped)")
                && text.contains("until its pods ended")
                && text.contains("Rank 4 (pod pretrain-2"),
            "{text}"
        );
    }
    let report: Value = serde_json::from_str(&cluster.topo(&["report", "pretrain", "-f", "-"])?)?;
    assert_eq!(
        json!([
            report["live"]["total"],
            report["collectives"]["verdicts"][0]["ended"],
            report["missing"]
        ]),
        json!([3, true, {}])
    );
    assert!(report["events"].to_string().contains("Rank 4"));
    browser::check(cluster, "--grep=@ended", &[])
}

/// Its second pod runs out of memory while the first waits, and the Job would try again.
fn a_new_job_of_that_name_fails_by_itself(cluster: &TestCluster) -> Result<()> {
    let mut main = container("main", json!({PAIR: 1}));
    let script = r#"sleep 12; [ $JOB_COMPLETION_INDEX = 0 ] && echo "$0" || echo "$1"; exit 1"#;
    main["command"] = json!(["sh", "-c", script, timeouts([0]), out_of_memory(1)]);
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [main]}});
    let spec =
        json!({"completionMode": "Indexed", "completions": 2, "parallelism": 2, "template": pod});
    cluster.apply(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "pretrain"}, "spec": spec}).to_string())?;
    eventually(|| cluster.field(VIEW, ".status.phase"), "Running")?;
    assert_eq!(verdicts_but_stragglers(cluster, VIEW)?, Vec::<Value>::new());
    let names = cluster.names("jobtopologies")?;
    assert!(
        names.len() == 2
            && cluster
                .topo(&["job", &names[1]])?
                .contains("Hung (RankStopped)"),
        "{names:?}"
    );

    let outline = || {
        let status = cluster.object(VIEW)?["status"].take();
        let verdict = &status["verdicts"][0];
        Ok(json!([
            status["phase"],
            verdict["cause"],
            verdict["culprits"][0]["rank"],
            verdict["ended"],
            verdict["quotes"][0]
        ]))
    };
    eventually(
        outline,
        json!(["Pending", "OutOfMemory", 1, true, out_of_memory(1).trim()]),
    )?;
    cluster.kubectl(["delete", "job/pretrain"]).map(drop)
}

fn plain_pods_that_share_the_hosts_port_get_only_their_own_verdicts(
    cluster: &TestCluster,
    job: &Value,
) -> Result<()> {
    for (name, first) in [("hung", "leave"), ("well", "")] {
        let mut spec = job["spec"]["template"]["spec"].clone();
        let start = spec["containers"][0]["command"][2]
            .as_str()
            .and_then(|script| script.lines().nth(1))
            .unwrap_or_default();
        let rank = "nccl-rank /nccl/libnccl.so.2 /tmp/id";
        let script = format!(
            "{start}\n{rank} 0 2 0 all-gather compute repeat & {rank} 1 2 1 all-gather compute {first} repeat"
        );
        spec["containers"][0]["command"][2] = script.into();
        (spec["hostNetwork"], spec["nodeSelector"]) =
            (true.into(), json!({"kubernetes.io/hostname": "a"}));
        spec["topologySpreadConstraints"].take();
        cluster.apply(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
                .to_string(),
        )?;
    }
    assert_eq!(
        expect(cluster, "jobtopology/pod-hung", "RankAbsent 1")?["culprits"][0]["pod"],
        "hung"
    );
    eventually(
        || cluster.field("jobtopology/pod-hung", ".status.summary.verdict"),
        "Hung",
    )?;
    assert!(
        cluster
            .topo(&["collectives", "pod/hung"])?
            .contains("Hung (RankAbsent)")
    );
    expect_no_trouble(cluster, "jobtopology/pod-well")
}
