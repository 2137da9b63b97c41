//! Jobs that must not run on differing rails, whatever happens between their plan and their start.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use topo_crds::PlacementState;
use topo_rig::Daemon;
use topo_testbed::await_placement;

use super::{
    NODES, create_pod, expect_free, job, occupy, rails, running, start, state,
    with_scheduler_stopped,
};
use crate::cluster::{TestCluster, eventually, offer_reason};
use crate::operator::{OPERATORS, leader};
use crate::runtime::{kill_container, signal_container, signal_own_container};
use crate::scenarios::scenarios;
use crate::view::template;

#[test]
#[ignore = "needs root"]
fn a_job_that_requires_common_rails_runs_on_no_others() -> Result<()> {
    let cluster = &start(&["--set=placement.mode=require,operator.replicas=2"])?;
    scenarios![
        a_burst_of_jobs_takes_turns(cluster),
        an_ungated_pod_takes_the_room(cluster),
        a_node_that_cannot_follow_the_plan_starts_nothing(cluster),
        a_plan_outlives_the_plugin_the_kubelet_and_the_leader(cluster),
    ]
}

/// Each container logs its rails as it starts.
fn logging_job(name: &str, pods: usize, pairs: usize) -> Value {
    let mut job = job(name, pods, pairs);
    let spec = &mut job["spec"]["template"]["spec"];
    spec["volumes"] = json!([{"name": "log", "hostPath": {"path": "/var/lib/rails", "type": "DirectoryOrCreate"}}]);
    spec["containers"][0]["volumeMounts"] = json!([{"name": "log", "mountPath": "/log"}]);
    let log = format!(
        r#"echo $(grep '"rail"' /opt/topo/allocation.json | tr -dc '0-9\n' | sort) >>/log/{name}"#
    );
    spec["containers"][0]["command"][2] =
        format!("{log}; trap exit TERM; sleep 100000 & wait").into();
    job
}

/// Waits for the job to run, and fails if any of its containers has ever had other rails.
fn expect_aligned(cluster: &TestCluster, name: &str, pods: usize) -> Result<()> {
    running(cluster, &format!("job-{name}"), pods)?;
    let logged = || {
        let files = cluster
            .nodes()
            .iter()
            .map(|node| node.path("/var/lib/rails").join(name));
        String::from_iter(files.flat_map(std::fs::read_to_string))
    };
    eventually(|| Ok(logged().lines().count() >= pods), true)?;
    let log = logged();
    ensure!(
        log.lines().all(|line| Some(line) == log.lines().next()),
        "{name} has run on {log:?}"
    );
    Ok(())
}

fn a_burst_of_jobs_takes_turns(cluster: &TestCluster) -> Result<()> {
    occupy(cluster, [1, 0, 2])?;
    let shapes = [(2, 2), (3, 2), (2, 4), (3, 1), (2, 2), (2, 4)]
        .into_iter()
        .enumerate();
    let mut left = Vec::from_iter(shapes.map(|(number, shape)| (format!("burst-{number}"), shape)));
    let jobs = left.iter().map(|(name, (pods, pairs))| {
        let mut job = logging_job(name, *pods, *pairs);
        // Without the anti-affinity, pods share a node when too few have room, and so differ in their rails.
        job["spec"]["template"]["spec"]["affinity"] =
            template(name, *pairs)["spec"]["affinity"].take();
        job
    });
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(jobs)}).to_string(),
    )?;
    let is =
        |name: &str, wanted| state(cluster, &format!("job-{name}")).is_ok_and(|it| it == wanted);
    let mut turns = 0;
    while !left.is_empty() {
        let has_settled = || {
            let kept = left
                .iter()
                .filter(|(name, _)| is(name, PlacementState::Kept))
                .count();
            let waiting = left
                .iter()
                .filter(|(name, _)| is(name, PlacementState::Waiting));
            Ok(kept > 0 && kept + waiting.count() == left.len())
        };
        eventually(has_settled, true)?;
        let started =
            Vec::from_iter(left.extract_if(.., |(name, _)| is(name, PlacementState::Kept)));
        if let Some((name, _)) = left.first().filter(|_| turns == 0) {
            let pod = cluster
                .names(&format!("pods?labelSelector=app={name}"))?
                .pop()
                .context("no pod")?;
            let says_why = || {
                Ok(cluster
                    .topo(&["pod", &pod])
                    .err()
                    .is_some_and(|it| it.to_string().contains("can take")))
            };
            eventually(says_why, true)?;
        }
        for (name, (pods, _)) in started {
            expect_aligned(cluster, &name, pods)?;
            cluster.delete(&format!("job/{name}"))?;
        }
        turns += 1;
    }
    ensure!(turns > 1, "no job had to wait");
    Ok(())
}

fn an_ungated_pod_takes_the_room(cluster: &TestCluster) -> Result<()> {
    occupy(cluster, [4, 0, 0])?;
    with_scheduler_stopped(cluster, || {
        cluster.apply(&logging_job("crowded", 2, 2).to_string())?;
        eventually(|| state(cluster, "job-crowded"), PlacementState::Planned)?;
        create_pod(
            cluster,
            "intruder",
            8,
            Value::Null,
            json!({"nodeName": "b"}),
        )?
        .running()
        .map(drop)
    })?;
    expect_aligned(cluster, "crowded", 2)?;
    let members = running(cluster, "job-crowded", 2)?.into_iter();
    assert_eq!(Vec::from_iter(members.map(|(node, _)| node)), ["a", "c"]);
    Ok(())
}

/// Without its agent the plugin knows no plan, and would give the pod the rails 0 and 1.
fn a_node_that_cannot_follow_the_plan_starts_nothing(cluster: &TestCluster) -> Result<()> {
    occupy(cluster, [4, 0, 8])?;
    let node = cluster.node("b")?;
    signal_own_container(node, "agent", "SIGSTOP")?;
    cluster.apply(&logging_job("blind", 2, 2).to_string())?;
    let refusal =
        "Topo does not start the container on rails 0-1, since its job requires rails 4-5";
    let refused = eventually(
        || {
            Ok(cluster
                .events("reason=Failed", ".message")?
                .contains(refusal))
        },
        true,
    );
    signal_own_container(node, "agent", "SIGCONT")?;
    refused?;
    expect_aligned(cluster, "blind", 2)
}

fn a_plan_outlives_the_plugin_the_kubelet_and_the_leader(cluster: &TestCluster) -> Result<()> {
    let node = cluster.node("b")?;
    let kill_leader = || {
        let field = |path| cluster.field(&format!("topo:pod/{}", leader(cluster)?), path);
        let container = field(".status.containerStatuses[0].containerID")?;
        signal_container(
            cluster.node(&field(".spec.nodeName")?)?,
            &container,
            "SIGKILL",
        )
    };
    let kills: [(&str, &dyn Fn() -> Result<()>); 3] = [
        ("plugin", &|| kill_container(node, "device-plugin")),
        ("kubelet", &|| {
            node.kill(Daemon::Kubelet)
                .and_then(|()| node.start(Daemon::Kubelet))
        }),
        ("leader", &kill_leader),
    ];
    occupy(cluster, [4, 0, 8])?;
    for (victim, kill) in kills {
        await_placement(cluster)?;
        with_scheduler_stopped(cluster, || {
            cluster.apply(&logging_job(victim, 2, 2).to_string())?;
            eventually(
                || state(cluster, &format!("job-{victim}")),
                PlacementState::Planned,
            )?;
            kill()
        })?;
        expect_aligned(cluster, victim, 2)?;
        assert_eq!(rails(cluster, &format!("job-{victim}"), 2)?, [[4, 5]; 2]);
        cluster.delete(&format!("job/{victim}"))?;
        NODES
            .iter()
            .try_for_each(|node| cluster.expect(node, offer_reason, "Registered"))?;
        expect_free(cluster, [4, 8, 0])?;
    }
    let ready = ".items[*].status.conditions[?@.type=='Ready'].status";
    eventually(|| cluster.field(OPERATORS, ready), "True True")
}
