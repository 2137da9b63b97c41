//! Jobs from the webhook to their pairs, with the cluster's own scheduler.

mod require;
mod streams;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use topo_crds::{MemberPhase, PLACEMENT, PlacementState};
use topo_rig::Daemon;
use topo_testbed::{NAMESPACE, Node, await_placement};

use crate::cluster::{PAIR, TestCluster, eventually};
use crate::confinement::try_write;
use crate::dra::has_dra;
use crate::operator::{OPERATORS, own};
use crate::pod::{Pod, container, init_container};
use crate::scenarios::scenarios;
use crate::view::indexed_job;

/// On a busy machine, the default of 5 s can pass before a node has reported, and the job then gets a worse plan or none.
pub const PATIENT_PLANS: &str = "--set=placement.timeout=1m";

const NODES: [&str; 3] = ["a", "b", "c"];
const GATES: &str = "..schedulingGates[*].name";

#[test]
#[ignore = "needs root"]
fn jobs_get_common_rails_and_small_pods_are_packed() -> Result<()> {
    let cluster = &start(&[PATIENT_PLANS])?;
    let outcome = scenarios![
        single_pods_share_a_node_and_other_pods_are_untouched(cluster),
        streams::check(cluster, streams::Api::DevicePlugin),
        an_ordered_stateful_set_is_planned_with_its_first_pod(cluster),
        other_pods_keep_off_reserved_pairs_whatever_they_claim(cluster),
        the_operator_may_only_lift_its_gate(cluster),
        pods_start_without_the_operator(cluster),
        placement_can_be_switched_off(cluster),
    ];
    if has_dra()? {
        cluster.install(&["--set=allocation.api=dra,maxSurge=3", PATIENT_PLANS])?;
        scenarios![streams::check(cluster, streams::Api::Dra)]?;
    }
    outcome
}

fn start(values: &[&str]) -> Result<TestCluster> {
    let nodes: Result<Vec<_>> = NODES
        .iter()
        .map(|name| Node::simulated(name, "mi300x"))
        .collect();
    let cluster = TestCluster::start(&nodes?)?;
    cluster.install(values)?;
    await_placement(&cluster)?;
    Ok(cluster)
}

/// An indexed Job that says nothing of where its pods go.
fn job(name: &str, pods: usize, pairs: usize) -> Value {
    let mut job = indexed_job(name, pods, pairs);
    job["spec"]["template"]["spec"]["affinity"].take();
    job["spec"]["template"]["spec"]["hostNetwork"] = true.into();
    job
}

/// Waits until so many members run and have their pairs, and returns each one's node and rails.
fn running(cluster: &TestCluster, job: &str, pods: usize) -> Result<Vec<(String, Vec<u32>)>> {
    let look = || -> Result<Vec<_>> {
        let members = cluster.job_view(job)?.members.into_iter();
        let running = members.filter(|it| it.phase == MemberPhase::Running && !it.rails.is_empty());
        Ok(running
            .filter_map(|it| Some((it.node?, it.rails)))
            .collect())
    };
    eventually(|| Ok(look()?.len()), pods)
        .with_context(|| format!("{:?}", cluster.job_view(job)))?;
    look()
}

fn rails(cluster: &TestCluster, job: &str, pods: usize) -> Result<Vec<Vec<u32>>> {
    Ok(running(cluster, job, pods)?
        .into_iter()
        .map(|(_, rails)| rails)
        .collect())
}

fn state(cluster: &TestCluster, job: &str) -> Result<PlacementState> {
    Ok(cluster
        .job_view(job)?
        .placement
        .context("no placement")?
        .state)
}

fn create_pod<'a>(
    cluster: &'a TestCluster,
    name: &str,
    pairs: usize,
    metadata: Value,
    mut spec: Value,
) -> Result<Pod<'a>> {
    spec["containers"] = json!([container("main", json!({PAIR: pairs}))]);
    spec["terminationGracePeriodSeconds"] = 1.into();
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    pod["metadata"]["name"] = name.into();
    cluster.create("pods", &pod)?;
    Ok(Pod::named(cluster, name))
}

/// Waits until each node has so many free pairs, and the operator knows it.
fn expect_free(cluster: &TestCluster, free: [u32; 3]) -> Result<()> {
    let mut nodes = NODES.iter().zip(free);
    nodes.try_for_each(|(node, free)| cluster.expect(node, |status| status.summary.free, free))?;
    cluster.expect_plannable(free.iter().sum::<u32>() as usize)
}

/// Has pods that pass the scheduler by take the first pairs of each node.
fn occupy(cluster: &TestCluster, pairs: [u32; 3]) -> Result<()> {
    cluster.clear()?;
    expect_free(cluster, [8; 3])?;
    for (node, pairs) in NODES.iter().zip(pairs).filter(|(_, pairs)| *pairs > 0) {
        create_pod(
            cluster,
            &format!("on-{node}"),
            pairs as usize,
            Value::Null,
            json!({"nodeName": node}),
        )?;
    }
    expect_free(cluster, pairs.map(|pairs| 8 - pairs))
}

/// Does `work` while released pods wait for the scheduler.
fn with_scheduler_stopped(cluster: &TestCluster, work: impl FnOnce() -> Result<()>) -> Result<()> {
    cluster.hub().stop(Daemon::Scheduler)?;
    let outcome = work();
    cluster.hub().start(Daemon::Scheduler)?;
    outcome
}

fn single_pods_share_a_node_and_other_pods_are_untouched(cluster: &TestCluster) -> Result<()> {
    expect_free(cluster, [8; 3])?;
    let pods = [
        ("one", 1),
        ("two", 1),
        ("three", 1),
        ("whole", 8),
        ("also-whole", 8),
        ("none", 0),
    ];
    for (name, pairs) in pods {
        create_pod(cluster, name, pairs, Value::Null, Value::Null)?;
    }
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for (name, _) in &pods[..5] {
        let pod = Pod::named(cluster, name).running()?;
        nodes
            .entry(pod.field(".spec.nodeName")?)
            .or_default()
            .push(*name);
    }
    assert_eq!(nodes["a"], ["one", "two", "three"]);
    let none = Pod::named(cluster, "none");
    assert_eq!(
        none.field(".spec.affinity")? + &none.field(".metadata.annotations")?,
        ""
    );
    cluster.clear()
}

/// Its pods have several containers, of which the kubelet admits one after another.
fn an_ordered_stateful_set_is_planned_with_its_first_pod(cluster: &TestCluster) -> Result<()> {
    occupy(cluster, [1, 0, 4])?;
    let spec = json!({
        "initContainers": [init_container("check", json!({PAIR: 1}))],
        "containers": [container("main", json!({PAIR: 1})), container("second", json!({PAIR: 1}))],
        "terminationGracePeriodSeconds": 1,
    });
    let labels = json!({"app": "ordered"});
    let set = json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "ordered"},
        "spec": {"replicas": 3, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
    });
    cluster.apply(&set.to_string())?;
    assert_eq!(rails(cluster, "statefulset-ordered", 3)?, [[4, 5]; 3]);
    Pod::named(cluster, "ordered-1").delete()?;
    assert_eq!(
        Pod::named(cluster, "ordered-1").running()?.rails()?.len(),
        1
    );
    eventually(
        || state(cluster, "statefulset-ordered"),
        PlacementState::Kept,
    )?;
    assert_eq!(rails(cluster, "statefulset-ordered", 3)?, [[4, 5]; 3]);
    let shown = cluster.topo(&["job", "ordered"])?;
    assert!(
        shown.contains("Topo's plan for rails 4-5 was kept."),
        "{shown}"
    );
    cluster
        .kubectl(["delete", "statefulset", "ordered"])
        .map(drop)
}

fn other_pods_keep_off_reserved_pairs_whatever_they_claim(cluster: &TestCluster) -> Result<()> {
    occupy(cluster, [0; 3])?;
    with_scheduler_stopped(cluster, || {
        cluster.apply(&job("train", 2, 2).to_string())?;
        eventually(|| state(cluster, "job-train"), PlacementState::Planned)?;
        let plan = json!({"node": "a", "rails": [0, 1]}).to_string();
        let metadata = json!({"annotations": {"topo.io/plan": plan}});
        let intruder = create_pod(cluster, "intruder", 2, metadata, json!({"nodeName": "a"}))?;
        assert_eq!(intruder.running()?.rails()?, [2, 3]);
        Ok(())
    })?;
    assert_eq!(rails(cluster, "job-train", 2)?, [[0, 1]; 2]);
    eventually(|| cluster.field("nodetopologies", "..reservations"), "")?;
    cluster.clear()
}

fn the_operator_may_only_lift_its_gate(cluster: &TestCluster) -> Result<()> {
    const PODS: &str = "/api/v1/namespaces/default/pods";
    const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
    let gates = json!({"schedulingGates": [{"name": "example.com/quota"}]});
    create_pod(cluster, "queued", 1, Value::Null, gates)?;
    create_pod(cluster, "plain", 0, Value::Null, Value::Null)?;
    let token = cluster.kubectl(["-n", NAMESPACE, "create", "token", "topo-operator"])?;
    let mut hooks: Value =
        serde_json::from_str(&cluster.raw(&format!("{WEBHOOKS}/topo-operator"))?)?;
    hooks["webhooks"][0]["matchConditions"].take();
    let condition =
        |kind: &str| json!({"status": {"conditions": [{"type": kind, "status": "True"}]}});
    for (list, name, patch, expected) in [
        (
            PODS,
            "queued",
            json!({"spec": {"schedulingGates": [{"name": "example.com/quota"}]}}),
            "done",
        ),
        (
            PODS,
            "queued",
            json!({"spec": {"schedulingGates": null}}),
            "its own gate",
        ),
        (
            PODS,
            "queued",
            json!({"spec": {"activeDeadlineSeconds": 1}}),
            "its own gate",
        ),
        (
            PODS,
            "queued",
            json!({"metadata": {"labels": {"a": "b"}}}),
            "its own gate",
        ),
        (
            PODS,
            "plain",
            json!({"metadata": {"annotations": {"a": "b"}}}),
            "its own gate",
        ),
        (
            PODS,
            "plain/status",
            condition(topo_crds::PAIR_FAULTY),
            "done",
        ),
        (
            PODS,
            "plain/status",
            condition("DisruptionTarget"),
            "its own condition",
        ),
        (
            PODS,
            "plain/status",
            json!({"status": {"message": "x"}}),
            "its own condition",
        ),
        (
            WEBHOOKS,
            "topo-operator",
            json!({"webhooks": hooks["webhooks"]}),
            "only the certificate",
        ),
    ] {
        let answer = try_write(cluster, &token, list, name, &patch)?;
        assert!(answer.contains(expected), "{name} {patch}: {answer}");
    }
    cluster.clear()
}

fn pods_start_without_the_operator(cluster: &TestCluster) -> Result<()> {
    cluster.install(&["--set=placement.timeout=10m"])?;
    await_placement(cluster)?;
    let lonely = create_pod(
        cluster,
        "lonely",
        1,
        json!({"labels": {"topo.io/job": "two"}}),
        Value::Null,
    )?;
    eventually(|| state(cluster, "label-two"), PlacementState::Waiting)?;
    own(
        cluster,
        &["scale", "deployment/topo-operator", "--replicas=0"],
    )?;
    lonely.running()?;
    eventually(|| cluster.names(OPERATORS), [""; 0])?;
    let unplanned = create_pod(cluster, "unplanned", 1, Value::Null, Value::Null)?.running()?;
    assert_eq!(unplanned.field(".metadata.annotations")?, "");
    own(
        cluster,
        &["scale", "deployment/topo-operator", "--replicas=1"],
    )?;
    cluster.clear()
}

fn placement_can_be_switched_off(cluster: &TestCluster) -> Result<()> {
    no_pod_stays_gated_after(cluster, || cluster.install(&["--set=placement.mode=off"]))?;
    let pod = create_pod(
        cluster,
        "late",
        1,
        json!({"annotations": {PLACEMENT: "require"}}),
        Value::Null,
    )?;
    assert_eq!(pod.running()?.field(".spec.affinity")?, "");
    cluster.clear()
}

/// One job requires more than there is, and one pod waits at another gate too.
pub fn no_pod_stays_gated_after(
    cluster: &TestCluster,
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    await_placement(cluster)?;
    let mut greedy = job("greedy", 2, 1);
    let template = &mut greedy["spec"]["template"];
    template["metadata"]["annotations"] = json!({PLACEMENT: "require"});
    template["spec"]["containers"][0]["resources"]["limits"]["cpu"] = 1000.into();
    cluster.apply(&greedy.to_string())?;
    let gates = json!({"schedulingGates": [{"name": "example.com/quota"}]});
    let queued = create_pod(cluster, "queued", 1, Value::Null, gates)?;
    let says_why = || Ok(cluster.topo(&["job", "greedy"])?.contains("Only 0 of"));
    eventually(says_why, true)?;
    eventually(
        || Ok(cluster.field("pods", GATES)?.matches(PLACEMENT).count()),
        3,
    )?;

    change()?;
    eventually(|| cluster.field("pods", GATES), "example.com/quota")?;
    cluster.delete("job/greedy")?;
    queued.delete()
}
