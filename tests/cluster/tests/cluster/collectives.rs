//! Real processes exchange data around a ring of pods, and Topo names the one that is made to fail.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use topo_rig::wait_for;
use topo_testbed::ring::{Ring, VIEW};
use topo_testbed::{Node, PATIENCE};
use topo_topology::join;

use crate::bed::{AGENTS, Bed, PAIR, eventually};
use crate::browser;
use crate::operator::{OPERATORS, expect_metric, leader, own};
use crate::pod::container;

#[test]
#[ignore = "needs root"]
fn the_rank_or_link_that_holds_up_a_ring_is_named() -> Result<()> {
    let bed = &Bed::start(&[
        Node::simulated("a", "mi300x")?,
        Node::simulated("b", "mi300x")?,
    ])?;
    bed.install(&["--set=collectives.hangAfter=20s,collectives.namespaces={profiled}"])?;
    let ring = &Ring::start(bed, false)?;
    let whole = json!([1, "NCCL 2.27.7", 6, [[0, 1, 2, 3, 4, 5]], 6]);
    eventually(|| picture(bed), whole.clone())?;
    assert_eq!(Ring::verdicts(bed)?, Vec::<Value>::new());

    let route = |change| {
        ring.shell(
            bed,
            0,
            &format!("ip route {change} blackhole {}", ring.0[1].1),
        )
        .map(drop)
    };
    let signal = |rank, name| move || ring.signal(bed, rank, name);
    cause(bed, "RankStopped 4", signal(4, "STOP"), signal(4, "CONT"))?;
    cause(bed, "LinkBlocked 1 2", || route("add"), || route("del"))?;
    cause(bed, "RankLate 2", signal(2, "USR1"), signal(2, "USR1"))?;

    ring.hang(bed)?;
    assert_eq!(open(bed)?, "RankAbsent 3");
    it_is_told_everywhere(bed, ring)?;
    browser::check(bed, "--grep=@hung", &[])?;

    let verdicts = Ring::verdicts(bed)?;
    own(bed, &["delete", "pods", OPERATORS])?;
    own(bed, &["delete", "pods", AGENTS])?;
    eventually(|| picture(bed), whole)?;
    only_those_who_want_it_get_the_profiler(bed)?;
    assert_eq!(Ring::verdicts(bed)?, verdicts);

    bed.kubectl([
        "patch",
        "job/pretrain",
        "-p",
        r#"{"spec": {"suspend": true}}"#,
    ])?;
    eventually(|| bed.field(VIEW, ".status.phase"), "Finished")?;
    assert_eq!(Ring::verdicts(bed)?[0]["message"], verdicts[0]["message"]);
    let files = |node| {
        fs::read_dir(bed.node(node).unwrap().path("/run/topo/counters")).map(Iterator::count)
    };
    eventually(|| Ok(files("a")? + files("b")?), 0)
}

/// How many communicators there are, and of the first: its library, ranks and rings, and its links that both ends count.
fn picture(bed: &Bed) -> Result<Value> {
    let found: Value = serde_json::from_str(&bed.topo(&["collectives", "pretrain", "-o=json"])?)?;
    let first = &found["communicators"][0];
    let links = first["links"].as_array().into_iter().flatten();
    let counted = links.filter(|link| {
        link["sent"]["bytes"]
            .as_u64()
            .min(link["received"]["bytes"].as_u64())
            > Some(0)
    });
    Ok(json!([
        found["communicators"].as_array().map(Vec::len),
        first["library"],
        first["ranks"],
        first["rings"],
        counted.count()
    ]))
}

/// The verdicts that hold, as their causes and ranks.
fn open(bed: &Bed) -> Result<String> {
    let describe = |verdict: &Value| {
        let ranks = verdict["culprits"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|culprit| &culprit["rank"]);
        format!(
            "{} {}",
            verdict["cause"].as_str().unwrap_or_default(),
            join(ranks, " ")
        )
    };
    Ok(join(
        Ring::verdicts(bed)?
            .iter()
            .filter(|verdict| verdict["until"].is_null())
            .map(describe),
        ", ",
    ))
}

/// The first verdict must be the right one, and end with the fault.
fn cause(
    bed: &Bed,
    expected: &str,
    start: impl Fn() -> Result<()>,
    end: impl Fn() -> Result<()>,
) -> Result<()> {
    start()?;
    let since = Instant::now();
    let first = wait_for("a verdict", PATIENCE, || {
        let found = open(bed)?;
        ensure!(!found.is_empty(), "there is none");
        Ok(found)
    })?;
    println!("{first} after {:.1?}", since.elapsed());
    assert_eq!(first, expected);
    end()?;
    eventually(|| open(bed), "")?;
    // The long wait is in the next samples.
    std::thread::sleep(Duration::from_secs(8));
    Ok(())
}

fn it_is_told_everywhere(bed: &Bed, ring: &Ring) -> Result<()> {
    let (pod, verdict) = (&ring.0[1].0, &Ring::verdicts(bed)?[0]);
    let node = bed.field(&format!("pod/{pod}"), ".spec.nodeName")?;
    let second = |list| {
        ring.shell(bed, 1, &format!("echo -n ${list} | cut -d, -f2"))
            .map(|name| name.trim().to_owned())
    };
    let place = format!(
        "Rank 3 (pod {pod} on {node}, GPU {}, NIC {}) has not entered",
        second("TOPO_GPUS")?,
        second("TOPO_NICS")?
    );
    let events = bed.kubectl([
        "get",
        "events",
        "--field-selector=involvedObject.kind=Job,reason=Hung",
        "-o=jsonpath={.items[*].message}",
    ])?;
    assert!(events.contains(&place), "{events}");
    let text = bed.topo(&["collectives", "pretrain"])?;
    println!("{text}");
    assert!(
        text.contains("Hung (RankAbsent)") && text.contains("0 -> 1 -> 2 -> 3 -> 4 -> 5 -> 0"),
        "{text}"
    );
    let labels = format!(
        r#"verdict="Hung",cause="RankAbsent",rank="3",culprit_pod="{pod}",culprit_node="{node}""#
    );
    expect_metric(
        bed,
        &format!(
            r#"topo_job_verdict{{namespace="default",jobtopology="job-pretrain",{labels}}} 1"#
        ),
    )?;
    let log = own(bed, &["logs", &leader(bed)?])?;
    assert!(
        log.lines()
            .flat_map(serde_json::from_str::<Value>)
            .any(|line| line["verdict"] == *verdict),
        "{log}"
    );

    let report: Value = serde_json::from_str(&bed.topo(&["report", "pretrain", "-f", "-"])?)?;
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

fn only_those_who_want_it_get_the_profiler(bed: &Bed) -> Result<()> {
    bed.kubectl(["create", "namespace", "profiled"])?;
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
            bed.apply(&pod.to_string())
        })?;
    }
    cases
        .into_iter()
        .try_for_each(|(namespace, name, .., plugin)| {
            eventually(
                || {
                    bed.kubectl(["-n", namespace, "logs", name])
                        .map(|log| log.trim().to_owned())
                },
                format!("<{plugin}>"),
            )
        })
}
