//! Jobs over two nodes, and the operator that judges them.

use anyhow::Result;
use serde_json::json;
use topo_crds::{JobPhase, MemberPhase};
use topo_testbed::Node;
use topo_topology::Severity;

use crate::cluster::{PAIR, TestCluster, eventually};
use crate::pod::Pod;
use crate::scenarios::scenarios;
use crate::view::{indexed_job, template};
use crate::{confinement, operator};

#[test]
#[ignore = "needs root"]
fn jobs_have_views_that_outlast_their_pods_and_the_operator() -> Result<()> {
    let nodes = [
        Node::simulated("a", "hgx-h100")?,
        Node::simulated("b", "hgx-h100")?,
    ];
    let cluster = &TestCluster::start(&nodes)?;
    cluster.install(&["--set=operator.replicas=2"])?;
    for node in &nodes {
        cluster.expect_allocatable(&node.name, PAIR, 8)?;
    }

    cluster.apply(&indexed_job("train", 2, 2).to_string())?;
    let train = cluster.expect_job("job-train", "Aligned")?;
    let members = train
        .members
        .iter()
        .map(|member| (member.rank, member.rails.clone()));
    assert_eq!(
        Vec::from_iter(members),
        [(Some(0), vec![0, 1]), (Some(1), vec![0, 1])]
    );
    assert_eq!((train.summary.nodes, train.summary.gpus), (2, Some(4)));

    scenarios![
        a_slow_nic_names_its_member(cluster, &nodes),
        confinement::check(cluster),
        operator::check(cluster, &nodes),
        a_finished_job_keeps_its_view_until_it_is_deleted(cluster),
        other_rails_are_a_fault_of_jobs_and_not_of_replicas(cluster),
        a_train_job_is_found_through_definitions_that_come_later(cluster),
    ]
}

/// Sets the rate of the NIC on rail 1.
pub fn set_rate(cluster: &TestCluster, node: &Node, gbps: f64) -> Result<()> {
    let mut node = node.clone();
    node.machine.nic_mut("2a:00.0")?.ports[0].gbps = gbps;
    node.plug_in(cluster)
}

pub const SLOW: &str = "Degraded NicSlow MixedRates WorseThanPeers";

fn a_slow_nic_names_its_member(cluster: &TestCluster, nodes: &[Node]) -> Result<()> {
    let member = cluster.job_view("job-train")?.members.remove(1);
    let node = nodes
        .iter()
        .find(|node| Some(&node.name) == member.node.as_ref())
        .unwrap();
    set_rate(cluster, node, 100.0)?;
    let train = cluster.expect_job("job-train", SLOW)?;
    assert!(
        train
            .findings
            .iter()
            .all(|finding| finding.subject == member.pod)
    );
    assert!(train.members[0].findings.is_empty());
    cluster.expect_pod(&member.pod, "Degraded NicSlow")?;
    assert!(cluster.topo(&["job", "train"])?.contains("100 Gb/s"));
    set_rate(cluster, node, 400.0)?;
    cluster.expect_job("job-train", "Aligned").map(drop)
}

fn a_finished_job_keeps_its_view_until_it_is_deleted(cluster: &TestCluster) -> Result<()> {
    let mut expected = cluster.job_view("job-train")?;
    let pods = Vec::from_iter(expected.members.iter().map(|member| member.pod.clone()));
    let before = cluster.pod_view(&pods[0])?;
    for pod in &pods {
        // The command can end with the container before it reports success.
        let _ = Pod::named(cluster, pod).shell("kill -USR1 1");
    }
    for node in ["a", "b"] {
        cluster.expect(node, |status| status.allocations.len(), 0)?;
    }
    expected.phase = JobPhase::Finished;
    for member in &mut expected.members {
        member.phase = MemberPhase::Succeeded;
    }
    eventually(|| cluster.job_view("job-train"), expected.clone())?;
    assert_eq!(cluster.pod_view(&pods[0])?, before);

    cluster.kubectl(["delete", "pods", "-lapp=train"])?;
    eventually(|| cluster.names("podtopologies"), [""; 0])?;
    assert_eq!(cluster.job_view("job-train")?, expected);
    delete(cluster, "job/train")
}

fn delete(cluster: &TestCluster, workloads: &str) -> Result<()> {
    cluster.kubectl(["delete"].into_iter().chain(workloads.split(' ')))?;
    eventually(
        || cluster.kubectl(["get", "podtopologies,jobtopologies", "-o=name"]),
        "",
    )
}

fn other_rails_are_a_fault_of_jobs_and_not_of_replicas(cluster: &TestCluster) -> Result<()> {
    cluster.kubectl([
        "annotate",
        "node",
        "b",
        "topo.io/withhold=18:00.0,29:00.0,3a:00.0,5c:00.0",
    ])?;
    cluster.expect_allocatable("b", PAIR, 4)?;
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "train"},
        "spec": {"replicas": 3, "selector": {"matchLabels": {"app": "serve"}}, "template": template("serve", 1)},
    });
    let mut unplanned = indexed_job("train", 2, 2);
    unplanned["spec"]["template"]["metadata"]["annotations"] = json!({"topo.io/placement": "off"});
    cluster.apply(&unplanned.to_string())?;
    let train = cluster.expect_job("job-train", "Misaligned RailsDiffer")?;
    let (odd, finding) = (&train.members[1], &train.findings[0]);
    assert_eq!(
        (&finding.subject, finding.severity),
        (&odd.pod, Severity::Warning)
    );
    assert_eq!(odd.findings, ["RailsDiffer"]);
    let fix = finding.fix.as_deref().unwrap_or_default();
    assert!(
        fix.starts_with("All its nodes could give it rails 4-5."),
        "{fix}"
    );

    cluster.apply(&deployment.to_string())?;
    let replicas = || {
        cluster
            .job_view("deployment-train")
            .map(|view| (view.summary.gpus, view.summary.pending))
    };
    eventually(replicas, (Some(2), 1))?;
    let serve = cluster.expect_job("deployment-train", "Aligned")?;
    let mut rails = Vec::from_iter(serve.members.iter().flat_map(|member| &member.rails));
    rails.dedup();
    assert!(serve.independent && rails.len() == 2, "{serve:?}");
    let refusal = cluster.topo(&["job", "train"]).unwrap_err().to_string();
    assert!(refusal.to_lowercase().contains("deployment"), "{refusal}");

    cluster.install(&["--set=fabric.crossRail=isolated"])?;
    eventually(
        || Ok(cluster.job_view("job-train")?.findings[0].severity),
        Severity::Error,
    )?;
    delete(cluster, "job/train deployment/train")
}

/// No controller of theirs runs here, so the test makes the objects that they would.
fn a_train_job_is_found_through_definitions_that_come_later(cluster: &TestCluster) -> Result<()> {
    let mut owners = json!([]);
    for (group, version, kind) in [
        ("trainer.kubeflow.org", "v1alpha1", "TrainJob"),
        ("jobset.x-k8s.io", "v1alpha2", "JobSet"),
    ] {
        let plural = kind.to_lowercase() + "s";
        let name = format!("{plural}.{group}");
        let served = json!({"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
        let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [served]});
        cluster.apply(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name}, "spec": spec}).to_string())?;
        cluster.kubectl(["wait", "--for=condition=Established", "crd", &name])?;
        let api_version = format!("{group}/{version}");
        cluster.apply(&json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "tune", "ownerReferences": owners}}).to_string())?;
        let uid = cluster.field(&format!("{plural}/tune"), ".metadata.uid")?;
        owners = json!([{"apiVersion": api_version, "kind": kind, "name": "tune", "uid": uid, "controller": true}]);
    }
    let mut job = indexed_job("tune-node-0", 2, 1);
    job["metadata"]["ownerReferences"] = owners;
    cluster.apply(&job.to_string())?;
    eventually(
        || cluster.kubectl(["get", "jobtopologies", "-o=name"]),
        "jobtopology.topo.io/trainjob-tune\n",
    )?;
    eventually(
        || Ok(cluster.job_view("trainjob-tune")?.summary.gpus),
        Some(2),
    )?;
    delete(cluster, "trainjob/tune")
}
