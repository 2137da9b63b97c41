//! Faults that are told to other tools, remembered, and with `evict` acted on.

use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use topo_crds::{MemberPhase, PAIR_FAULTY};
use topo_rig::workspace;
use topo_testbed::{NAMESPACE, Node, await_placement};

use crate::cluster::{PAIR, TestCluster, eventually};
use crate::life_cycle::uninstall;
use crate::operator::{expect_metric, leader, leader_metrics, own};
use crate::pod::Pod;
use crate::runtime::signal_container;
use crate::scenarios::scenarios;
use crate::view::{indexed_job, template};

const NODES: [&str; 3] = ["a", "b", "c"];
const STATE: &str = "topo:configmap/topo-remediation";
/// Longer than the operator waits before it evicts.
const HESITATION: Duration = Duration::from_secs(8);

fn start(nodes: &[&str], values: &str) -> Result<TestCluster> {
    let nodes: Result<Vec<_>> = nodes
        .iter()
        .map(|name| Node::simulated(name, "mi300x"))
        .collect();
    let cluster = TestCluster::start(&nodes?)?;
    cluster.install(&["--set=health.settleTime=1s", values])?;
    await_placement(&cluster)?;
    Ok(cluster)
}

#[test]
#[ignore = "needs root"]
fn by_default_a_fault_is_told_and_remembered_and_only_an_upgrade_evicts() -> Result<()> {
    let cluster = &start(&NODES[..1], "--set=health.quietPeriod=10m")?;
    scenarios![
        conditions_come_and_go_and_the_pod_stays_marked(cluster),
        a_flapping_link_goes_last_and_then_out_until_it_is_released(cluster),
        an_admin_withholds_with_a_reason(cluster),
        an_upgrade_evicts_pods_with_pairs(cluster),
        uninstall(cluster),
    ]
}

#[test]
#[ignore = "needs root"]
fn with_evict_a_job_leaves_a_failed_gpu_within_the_limits() -> Result<()> {
    let values = "--set=remediation.pods=evict,remediation.maxPerCluster=4,health.repeatLimit=0,operator.replicas=2";
    let cluster = &start(&NODES, values)?;
    a_job_runs_again_on_its_rails(cluster)?;
    a_disruption_budget_holds(cluster)?;
    a_fault_on_every_node_opens_the_breaker_and_then_meets_the_limit(cluster)
}

/// The types of those of Topo's Node conditions that hold.
pub fn remedies(cluster: &TestCluster, node: &str) -> Result<String> {
    let kinds = cluster.field(
        &format!("node/{node}"),
        ".status.conditions[?@.status=='True'].type",
    )?;
    Ok(Vec::from_iter(kinds.split(' ').filter(|kind| kind.starts_with("Topo"))).join(" "))
}

fn pair_faulty(pod: &Pod) -> Result<String> {
    pod.field(&format!(
        ".status.conditions[?@.type=='{PAIR_FAULTY}'].status"
    ))
}

/// A GPU that has fallen off the bus.
struct Loss(PathBuf, Vec<u8>);

impl Loss {
    fn of(cluster: &TestCluster, pod: &Pod) -> Result<Self> {
        Self::at(Self::config_file(cluster, pod)?)
    }

    fn config_file(cluster: &TestCluster, pod: &Pod) -> Result<PathBuf> {
        let root = cluster.node(&pod.field(".spec.nodeName")?)?.machine_root();
        let gpu = pod.manifest()?.pairs[0].gpu;
        Ok(root.join(format!("sys/bus/pci/devices/{gpu}/config")))
    }

    fn at(file: PathBuf) -> Result<Self> {
        let config = fs::read(&file)?;
        fs::write(&file, [0xff; 256])?;
        Ok(Self(file, config))
    }

    fn mend(self) -> Result<()> {
        Ok(fs::write(self.0, self.1)?)
    }
}

/// Waits until a Deployment has so many pods that run, each on a node of its own.
fn deploy<'a>(cluster: &'a TestCluster, name: &str, pods: usize) -> Result<Vec<Pod<'a>>> {
    let spec = json!({"replicas": pods, "selector": {"matchLabels": {"app": name}}, "template": template(name, 1)});
    cluster.apply(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}).to_string())?;
    let names = || {
        cluster.names(&format!(
            "pods?labelSelector=app={name}&fieldSelector=status.phase=Running"
        ))
    };
    eventually(|| Ok(names()?.len()), pods)?;
    Ok(names()?
        .iter()
        .map(|name| Pod::named(cluster, name))
        .collect())
}

fn evicted(cluster: &TestCluster) -> Result<Vec<String>> {
    let names = cluster.events("reason=Evicting", ".involvedObject.name")?;
    Ok(names.split_whitespace().map(str::to_owned).collect())
}

fn conditions_come_and_go_and_the_pod_stays_marked(cluster: &TestCluster) -> Result<()> {
    let pod = deploy(cluster, "serve", 1)?.remove(0);
    let (loss, start) = (Loss::of(cluster, &pod)?, Instant::now());
    eventually(|| pair_faulty(&pod), "True")?;
    println!("The pod had its condition after {:.1?}.", start.elapsed());
    eventually(|| remedies(cluster, "a"), "TopoRebootRequired")?;
    println!("The Node had its condition after {:.1?}.", start.elapsed());
    eventually(
        || cluster.field("nodetopology/a", ".status.pairs[*].remedy"),
        "Reboot",
    )?;
    the_remediators_manifests_name_conditions_that_the_node_has(cluster)?;

    let writes = cluster.await_quiet()?;
    let versions = || {
        let conditions = cluster.field(
            "node/a",
            ".status.conditions[?@.reason=='NoFault' || @.reason=='GpuMissing']",
        )?;
        anyhow::Ok((
            conditions,
            pod.field(".metadata.resourceVersion")?,
            cluster.field(STATE, ".metadata.resourceVersion")?,
        ))
    };
    let before = versions()?;
    sleep(HESITATION);
    assert_eq!(cluster.writes()?, writes);
    own(cluster, &["delete", "pod", &cluster.agent("a")?])?;
    own(cluster, &["rollout", "status", "daemonset/topo-node"])?;
    sleep(Duration::from_secs(2));
    assert_eq!(versions()?, before);

    loss.mend()?;
    eventually(|| remedies(cluster, "a"), "")?;
    eventually(|| pair_faulty(&pod), "False")?;
    assert!(pod.event("PairFaulted")?.contains("has left the bus"));
    cluster.expect_job(
        "deployment-serve",
        "Degraded RoceInterfaceMissing PairFaulted",
    )?;
    for command in ["show", "doctor"] {
        let text = cluster.topo(&[command, "a"])?;
        let (_, history) = text.split_once("Fault history:").context(text.clone())?;
        assert!(
            history.contains("GPU 0") && history.contains("Reboot"),
            "{text}"
        );
    }
    pod.assert_undisturbed()?;
    cluster.clear()
}

fn the_remediators_manifests_name_conditions_that_the_node_has(
    cluster: &TestCluster,
) -> Result<()> {
    let kinds = cluster.field("node/a", ".status.conditions[*].type")?;
    for file in fs::read_dir(workspace().join("examples/remediation"))? {
        let text = fs::read_to_string(file?.path())?;
        serde_yaml::from_str::<Value>(&text)?;
        let words = text.split(|c: char| !c.is_ascii_alphabetic());
        let named =
            Vec::from_iter(words.filter(|word| word.starts_with("Topo") && *word != "Topo"));
        assert!(named.contains(&&*remedies(cluster, "a")?), "{text}");
        assert!(
            named
                .iter()
                .all(|name| kinds.split(' ').any(|kind| kind == *name)),
            "{text}"
        );
    }
    Ok(())
}

/// No look finds the port down.
fn a_flapping_link_goes_last_and_then_out_until_it_is_released(
    cluster: &TestCluster,
) -> Result<()> {
    let topology = cluster.status("a")?.topology;
    let nic = topology
        .machine
        .nic(&topology.pairs[0].nics[0])
        .context("no NIC")?;
    let file = format!(
        "sys/class/net/{}/carrier_down_count",
        nic.netdev.as_ref().context("no interface")?
    );
    let file = cluster.node("a")?.machine_root().join(file);
    fs::write(&file, "2")?;
    let on_node = || cluster.events("involvedObject.name=a,reason=NicFlapping", ".message");
    eventually(|| Ok(on_node()?.contains("A pair is degraded.")), true)?;
    cluster.expect("a", |status| status.summary.free, 8)?;
    // The operator may not know of the flaps yet, and then the node overrules its plan.
    assert!(!Pod::run(cluster, "first", "a", 7)?.rails()?.contains(&0));
    let last = Pod::run(cluster, "last", "a", 1)?;
    assert!(
        last.event("NicFlapping")?
            .starts_with("The pod has a degraded pair.")
    );

    fs::write(&file, "3")?;
    eventually(|| pair_faulty(&last), "True")?;
    assert_eq!(
        cluster.topo(&["release", "a", &nic.name()])?,
        "Released 1 pair.\n"
    );
    eventually(|| pair_faulty(&last), "False")?;
    cluster.clear()
}

fn an_admin_withholds_with_a_reason(cluster: &TestCluster) -> Result<()> {
    cluster.topo(&["withhold", "a", "2B:00.0", "--reason", "ticket 7"])?;
    cluster.expect_allocatable("a", PAIR, 7)?;
    let says_why = || {
        Ok(cluster
            .topo(&["show", "a"])?
            .contains("an admin has withheld it: ticket 7"))
    };
    eventually(says_why, true)?;
    cluster.topo(&["release", "a", "2b:00.0"])?;
    cluster.expect_allocatable("a", PAIR, 8)?;
    assert!(
        !cluster
            .field("node/a", ".metadata.annotations")?
            .contains("withhold")
    );
    Ok(())
}

fn an_upgrade_evicts_pods_with_pairs(cluster: &TestCluster) -> Result<()> {
    let (served, bare) = (
        deploy(cluster, "serve", 1)?.remove(0),
        Pod::run(cluster, "bare", "a", 1)?,
    );
    let without = Pod::run(cluster, "without", "a", 0)?;
    for state in [
        "cordon-required",
        "pod-deletion-required",
        "pod-restart-required",
    ] {
        cluster.label("a", "nvidia.com/gpu-driver-upgrade-state", Some(state))?;
        // Otherwise an evicted pod's replacement may get a pair, and be evicted too.
        cluster.expect_allocatable("a", PAIR, 0)?;
    }
    assert!(bare.event("EvictionBlocked")?.contains("no controller"));
    eventually(|| Ok(cluster.names("pods")?.contains(&served.name)), false)?;
    assert_eq!(evicted(cluster)?, [served.name]);
    cluster.kubectl([
        "taint",
        "node",
        "a",
        "amd-gpu-driver-upgrade=true:NoSchedule",
    ])?;
    eventually(|| Ok(cluster.names("pods")?.contains(&bare.name)), false)?;
    expect_metric(cluster, r#"topo_evictions_total{reason="DriverUpgrade"} 2"#)?;
    without.assert_undisturbed()?;
    cluster.clear()
}

/// With a `backoffLimit` of 0, the Job goes on only if it can tell the eviction from a failure of its own.
fn a_job_runs_again_on_its_rails(cluster: &TestCluster) -> Result<()> {
    let mut job = indexed_job("train", 2, 1);
    job["spec"]["backoffLimit"] = 0.into();
    job["spec"]["podFailurePolicy"] =
        json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]});
    job["spec"]["template"]["spec"]["hostNetwork"] = true.into();
    cluster.apply(&job.to_string())?;
    let before = cluster.expect_job("job-train", "Aligned")?.members;
    let (victim, node) = (
        Pod::named(cluster, &before[1].pod).running()?,
        before[1].node.clone().context("no node")?,
    );
    let (loss, start) = (Loss::of(cluster, &victim)?, Instant::now());
    let runs_again = || {
        let members = cluster.job_view("job-train")?.members;
        let is_well = |it: &&topo_crds::Member| {
            it.phase == MemberPhase::Running && it.pod != victim.name && it.rails == before[0].rails
        };
        Ok(members.iter().filter(is_well).count())
    };
    eventually(runs_again, 2)?;
    println!("The job ran again {:.1?} after the fault.", start.elapsed());
    let view = cluster.expect_job("job-train", "Aligned")?;
    assert_eq!(
        (&view.members[0].pod, &*view.evictions[0].cause),
        (&before[0].pod, "GpuMissing")
    );
    assert_ne!(view.members[1].node, Some(node.clone()));
    let shown = cluster.topo(&["job", "train"])?;
    println!("{shown}");
    assert!(
        shown.contains(&format!("Evictions:\n{} on {node}", victim.name))
            && shown.contains("has left the bus")
    );
    let told = cluster.events(
        &format!("source=topo-node-agent,involvedObject.name={node}"),
        ".message",
    )?;
    assert_eq!(
        told.matches("0000:").count(),
        1,
        "no other pair has changed: {told}"
    );
    expect_metric(cluster, r#"topo_evictions_total{reason="Fault"} 1"#)?;
    loss.mend()?;
    cluster.clear()?;
    cluster.expect(&node, |status| status.summary.free, 8)
}

fn a_disruption_budget_holds(cluster: &TestCluster) -> Result<()> {
    let pod = deploy(cluster, "guarded", 1)?.remove(0);
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}});
    cluster.apply(&json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "guarded"}, "spec": spec}).to_string())?;
    let (loss, node) = (Loss::of(cluster, &pod)?, pod.field(".spec.nodeName")?);
    assert!(
        pod.event("EvictionBlocked")?
            .contains("PodDisruptionBudget")
    );
    sleep(HESITATION);
    pod.assert_undisturbed()?;
    assert!(
        !leader_metrics(cluster)?.contains("unavailable\""),
        "a refusal holds up no other write"
    );
    cluster.kubectl(["delete", "poddisruptionbudget", "guarded"])?;
    eventually(|| Ok(cluster.names("pods")?.contains(&pod.name)), false)?;
    loss.mend()?;
    cluster.clear()?;
    cluster.expect(&node, |status| status.summary.free, 8)
}

/// Two of the hour's four evictions are spent.
fn a_fault_on_every_node_opens_the_breaker_and_then_meets_the_limit(
    cluster: &TestCluster,
) -> Result<()> {
    let pods = deploy(cluster, "fleet", 3)?;
    // The faults must come at once, or the first pod is evicted before the breaker opens.
    let files = pods.iter().map(|pod| Loss::config_file(cluster, pod));
    for file in Result::<Vec<_>>::from_iter(files)? {
        Loss::at(file)?;
    }
    for pod in &pods {
        assert!(pod.event("EvictionBlocked")?.contains("breaker is open"));
    }
    own(cluster, &["rollout", "restart", "deployment/topo-operator"])?;
    cluster.install(&["--reuse-values"])?;
    expect_metric(cluster, "topo_remediation_breaker_open 1")?;
    assert_eq!(evicted(cluster)?.len(), 2);
    assert!(
        own(
            cluster,
            &["get", "events", "--field-selector=reason=BreakerOpen"]
        )?
        .contains("configmap/topo-remediation")
    );

    let field = |path| cluster.field(&format!("{NAMESPACE}:pod/{}", leader(cluster)?), path);
    let (host, container) = (
        cluster.node(&field(".spec.nodeName")?)?,
        field(".status.containerStatuses[0].containerID")?,
    );
    cluster.patch(STATE, &json!({"data": {"breaker": "closed"}}))?;
    eventually(
        || {
            Ok(cluster
                .field(STATE, ".data.evictions")?
                .matches("podUid")
                .count()
                > 2)
        },
        true,
    )?;
    signal_container(host, &container, "SIGKILL")?;
    eventually(|| Ok(evicted(cluster)?.len()), 4)?;
    let waits = || {
        Ok(leader_metrics(cluster)?
            .matches(r#"reason="Limit"} 1"#)
            .count())
    };
    eventually(waits, 1)?;
    let left = || {
        let all = cluster.names("pods")?;
        Ok(pods.iter().filter(|pod| all.contains(&pod.name)).count())
    };
    eventually(left, 1)?;
    assert_eq!(
        (
            evicted(cluster)?.len(),
            cluster.field(STATE, ".data.breaker")?
        ),
        (4, "closed".to_owned())
    );
    Ok(())
}
