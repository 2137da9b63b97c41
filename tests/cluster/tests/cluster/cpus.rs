//! CPU sets and the memlock limit, as the kernel and containerd show them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use topo_testbed::{Node, configure_nri};
use topo_topology::CpuSet;

use crate::cluster::{PAIR, TestCluster, cpu_reason, eventually};
use crate::pod::{Pod, container, init_container};
use crate::restarts::{await_registrations, registrations};
use crate::runtime::spec;
use crate::scenarios::scenarios;

/// Its first pair has the real CPU 0, and its second CPU 1.
const SMALL: &str = "small";
const LARGE: &str = "large";

#[test]
#[ignore = "needs root"]
fn containers_run_on_their_pairs_cpus() -> Result<()> {
    let cluster = &TestCluster::start(&[
        Node::simulated(SMALL, "two-cpus")?,
        Node::simulated(LARGE, "mi300x")?,
    ])?;
    let profiles = json!([
        {"nodeSelector": {"kubernetes.io/hostname": SMALL}, "cpu": {"reserved": "none"}},
        {"nodeSelector": {"mode": "exclusive"}, "cpu": {"mode": "exclusive"}},
        {"nodeSelector": {"mode": "advisory"}, "cpu": {"mode": "advisory"}},
        {"nodeSelector": {"reserved": "all"}, "cpu": {"reserved": "0-255"}},
    ]);
    cluster.install(&[
        "--set=rdma.memlock=60Ki",
        // The static policy will have one CPU to give, and a pod needs all of it.
        "--set-string=agent.resources.requests.cpu=0,devicePlugin.resources.requests.cpu=0",
        "--set-string=operator.resources.requests.cpu=0",
        &format!("--set-json=profiles={profiles}"),
    ])?;
    cluster.expect(SMALL, cpu_reason, "Pinned")?;

    scenarios![
        containerds_spec_has_a_large_machines_sets(cluster),
        without_a_slice_a_container_is_unconfined(cluster),
        memlock_is_no_concern_with_ipc_lock(cluster),
        a_mistyped_annotation_gets_an_event(cluster),
        every_container_with_a_pair_starts_on_its_slice(cluster),
        forgeries_gain_nothing(cluster),
        the_mode_decides_who_is_confined(cluster),
        a_container_that_started_without_nri_is_repinned(cluster),
        the_slice_holds_under_the_static_policy(cluster),
    ]
}

fn pod_with<'a>(
    cluster: &'a TestCluster,
    name: &str,
    node: &str,
    annotations: Value,
    container: Value,
) -> Result<Pod<'a>> {
    let pod =
        json!({"metadata": {"annotations": annotations}, "spec": {"containers": [container]}});
    Pod::apply(cluster, name, node, pod)?.running()
}

/// Waits until the NodeTopology shows these CPUs for the pod, and who chose them.
fn expect_reported(cluster: &TestCluster, node: &str, pod: &Pod, expected: &str) -> Result<()> {
    let path = format!(
        r#".status.allocations[?(@.pod=="{}")]['cpus','pinnedBy']"#,
        pod.name
    );
    eventually(
        || cluster.field(&format!("nodetopology/{node}"), &path),
        expected,
    )
}

fn set_mode(cluster: &TestCluster, mode: &str, reason: &str) -> Result<()> {
    cluster.kubectl([
        "label",
        "node",
        SMALL,
        "--overwrite",
        &format!("mode={mode}"),
    ])?;
    cluster.expect(SMALL, cpu_reason, reason)
}

/// The real machine may have more CPUs than the simulated one.
fn is_unconfined(pod: &Pod) -> Result<bool> {
    let cpus: CpuSet = pod.cpus()?.parse()?;
    Ok(cpus.contains(0) && cpus.contains(1))
}

fn containerds_spec_has_a_large_machines_sets(cluster: &TestCluster) -> Result<()> {
    let cpuset = |pod: &Pod| -> Result<_> {
        let cpu = &spec(cluster.node(LARGE)?, pod)?["linux"]["resources"]["cpu"];
        Ok(format!("{} {}", cpu["cpus"], cpu["mems"]).replace('"', ""))
    };
    let two = Pod::run(cluster, "two", LARGE, 2)?;
    assert_eq!(cpuset(&two)?, "1-30,129-158 null");
    expect_reported(cluster, LARGE, &two, "1-30,129-158 topo")?;

    let annotations = json!({"topo.io/cpus": "numa", "topo.io/memory": "local"});
    let numa = pod_with(
        cluster,
        "numa",
        LARGE,
        annotations,
        container("main", json!({PAIR: 4})),
    )?;
    assert_eq!(cpuset(&numa)?, "65-127,193-255 1");

    let mut hungry = container("main", json!({PAIR: 1, "cpu": 32}));
    hungry["resources"]["requests"] = json!({"cpu": "10m"});
    let wide = pod_with(cluster, "wide", LARGE, json!({}), hungry)?;
    assert_eq!(cpuset(&wide)?, "31-46,159-174 null");
    assert_eq!(wide.variables()?["TOPO_CPUS"], "31-46,159-174");
    assert!(wide.event("CpuSetWidened")?.contains("asks for 32 CPUs"));
    let shown = || {
        Ok(topo_topology::join(
            cluster.topo(&["show", LARGE])?.split_whitespace(),
            " ",
        ))
    };
    for part in [
        "main topo.io/gpu-nic-pair 31-46,159-174 topo",
        "CpuSetWidened (default/wide, container main)",
    ] {
        eventually(|| shown().map(|text| text.contains(part)), true).context(part)?;
    }

    let free = pod_with(
        cluster,
        "free",
        LARGE,
        json!({"topo.io/cpus": "none"}),
        container("main", json!({PAIR: 1})),
    )?;
    assert_eq!(cpuset(&free)?, "null null");
    expect_reported(cluster, LARGE, &free, "0-255 none")?;
    cluster.clear()
}

fn without_a_slice_a_container_is_unconfined(cluster: &TestCluster) -> Result<()> {
    cluster.clear()?;
    cluster.label(LARGE, "reserved", Some("all"))?;
    let check = || {
        cluster.expect(LARGE, cpu_reason, "NoCpuSlices")?;
        let pod = Pod::run(cluster, "no-slice", LARGE, 1)?;
        pod.event("NoCpuSlice")?;
        spec(cluster.node(LARGE)?, &pod)
    };
    let spec = check();
    cluster.label(LARGE, "reserved", None)?;
    assert_eq!(spec?["linux"]["resources"]["cpu"]["cpus"], Value::Null);
    cluster.expect(LARGE, cpu_reason, "Pinned")
}

fn memlock_is_no_concern_with_ipc_lock(cluster: &TestCluster) -> Result<()> {
    cluster.clear()?;
    let warns = || {
        Ok(cluster
            .topo(&["show", LARGE])?
            .contains("warning MemlockLow (default/"))
    };
    let mut main = container("main", json!({PAIR: 1}));
    main["securityContext"] = json!({"capabilities": {"add": ["IPC_LOCK"]}});
    let capable = pod_with(cluster, "capable", LARGE, json!({}), main)?;
    let cpus = &capable.variables()?["TOPO_CPUS"];
    expect_reported(cluster, LARGE, &capable, &format!("{cpus} topo"))?;
    eventually(warns, false)?;
    Pod::run(cluster, "limited", LARGE, 1)?;
    eventually(warns, true)
}

fn a_mistyped_annotation_gets_an_event(cluster: &TestCluster) -> Result<()> {
    cluster.clear()?;
    let annotations = json!({"topo.io/collectives": "yes"});
    let main = container("main", json!({PAIR: 1}));
    let event =
        pod_with(cluster, "mistyped", LARGE, annotations, main)?.event("AnnotationInvalid")?;
    assert!(event.contains("topo.io/collectives"), "{event}");
    cluster.clear()
}

fn every_container_with_a_pair_starts_on_its_slice(cluster: &TestCluster) -> Result<()> {
    let mut sidecar = container("sidecar", json!({PAIR: 1}));
    sidecar["restartPolicy"] = "Always".into();
    let spec = json!({
        "initContainers": [sidecar, init_container("check", json!({PAIR: 1}))],
        "containers": [container("main", json!({PAIR: 1})), container("logger", json!({}))],
    });
    let pod = Pod::apply(cluster, "several", SMALL, json!({"spec": spec}))?.running()?;
    for (name, cpus) in [("sidecar", "0"), ("check", "1"), ("main", "1")] {
        eventually(|| pod.first_cpus(name), cpus).context(name)?;
    }
    eventually(|| Ok(pod.first_cpus("logger")?.starts_with("0-")), true)?;
    assert_eq!(pod.shell("ulimit -l; echo $TOPO_CPUS")?, "60\n1\n");
    assert!(pod.event("MemlockLow")?.contains("only 60Ki"));
    pod.delete()?;

    let both = Pod::run(cluster, "both", SMALL, 2)?;
    let rank = "LOCAL_WORLD_SIZE=2 LOCAL_RANK=1 /opt/topo/bin/topo-exec grep Cpus_allowed_list /proc/self/status";
    let own = both.manifest()?.pairs.remove(1).cpus;
    assert_eq!(both.shell(rank)?, format!("Cpus_allowed_list:\t{own}\n"));
    both.delete()
}

/// It copies all that shows on a pair's container, and even mounts that container's manifest.
fn forgeries_gain_nothing(cluster: &TestCluster) -> Result<()> {
    let job = &Pod::run(cluster, "job", SMALL, 1)?;
    let real = spec(cluster.node(SMALL)?, job)?;
    let mut mounts = real["mounts"].as_array().into_iter().flatten();
    let manifest = mounts.find(|mount| mount["destination"] == "/opt/topo/allocation.json");
    let mut forger = container("main", json!({}));
    let variables = job
        .variables()?
        .into_iter()
        .filter(|(name, _)| name.starts_with("TOPO_"));
    forger["env"] = variables
        .map(|(name, value)| json!({"name": name, "value": value}))
        .collect();
    forger["volumeMounts"] = json!([{"name": "grant", "mountPath": "/opt/topo/allocation.json"}]);
    let pod = json!({
        "metadata": {"annotations": {"topo.io/cpus": "slice", "topo.io/adjusted": real["annotations"]["topo.io/adjusted"]}},
        "spec": {
            "containers": [forger],
            "volumes": [{"name": "grant", "hostPath": {"path": manifest.context("no manifest")?["source"]}}],
        },
    });
    let forger = Pod::apply(cluster, "forger", SMALL, pod)?.running()?;
    assert!(is_unconfined(&forger)?);
    assert_ne!(forger.shell("ulimit -l")?, "60\n");
    assert!(forger.device_files()?.is_empty());
    forger.delete()
}

fn the_mode_decides_who_is_confined(cluster: &TestCluster) -> Result<()> {
    let job = Pod::named(cluster, "job");
    let bystander = |name| {
        pod_with(
            cluster,
            name,
            SMALL,
            json!({}),
            container("main", json!({})),
        )
    };
    let early = bystander("early")?;
    assert_eq!((job.cpus()?.as_str(), is_unconfined(&early)?), ("0", true));

    set_mode(cluster, "advisory", "Advisory")?;
    eventually(|| job.cpus(), "0-1")?;
    expect_reported(cluster, SMALL, &job, "0-1 none")?;

    set_mode(cluster, "exclusive", "Exclusive")?;
    eventually(|| Ok([job.cpus()?, early.cpus()?]), ["0", "1"])?;
    let late = bystander("late")?;
    eventually(|| late.first_cpus("main"), "1")?;
    job.delete()?;
    eventually(|| Ok([early.cpus()?, late.cpus()?]), ["0-1", "0-1"])?;

    let job = Pod::run(cluster, "job", SMALL, 1)?;
    assert_eq!([job.cpus()?, early.cpus()?], ["0", "1"]);
    set_mode(cluster, "pinned", "Pinned")?;
    eventually(|| Ok([job.cpus()?, early.cpus()?]), ["0", "0-1"])?;
    early.assert_undisturbed()?;
    cluster.clear()
}

fn a_container_that_started_without_nri_is_repinned(cluster: &TestCluster) -> Result<()> {
    let node = cluster.node(SMALL)?;
    configure_nri(node, "disable = true")?;
    cluster.expect(SMALL, cpu_reason, "NriUnavailable")?;
    let missed = Pod::run(cluster, "missed", SMALL, 1)?;
    assert!(is_unconfined(&missed)?);

    configure_nri(node, "disable = false")?;
    eventually(|| missed.cpus(), "0")?;
    missed.event("StartedWithoutNri")?;
    expect_reported(cluster, SMALL, &missed, "0 topo")?;
    missed.assert_undisturbed()?;
    missed.delete()
}

fn the_slice_holds_under_the_static_policy(cluster: &TestCluster) -> Result<()> {
    let real: CpuSet = std::fs::read_to_string("/sys/devices/system/cpu/online")?.parse()?;
    let reserved = real.without(&CpuSet::from_iter([1]));
    let settings = json!({"cpuManagerPolicy": "static", "reservedSystemCPUs": reserved, "cpuManagerReconcilePeriod": "2s"});
    let before = registrations(cluster.node(SMALL)?)?;
    cluster.configure_kubelet(SMALL, settings)?;
    await_registrations(cluster, SMALL, before + 1)?;
    let mut jobs = [
        Pod::run(cluster, "first", SMALL, 1)?,
        Pod::run(cluster, "second", SMALL, 1)?,
    ];
    jobs.sort_by_cached_key(|job| job.rails().unwrap());
    let since = Instant::now();
    let cpus = || Ok([jobs[0].cpus()?, jobs[1].cpus()?]);
    eventually(
        || Ok([jobs[0].first_cpus("main")?, jobs[1].first_cpus("main")?]),
        ["0", "1"],
    )?;

    // The kubelet now shrinks its pool, tells every container, and later grows it again.
    let whole_cpu = container("main", json!({"cpu": 1, "memory": "32Mi"}));
    let guaranteed = pod_with(cluster, "guaranteed", SMALL, json!({}), whole_cpu)?;
    assert_eq!(
        (guaranteed.cpus()?, cpus()?),
        ("1".into(), ["0".into(), "0".into()])
    );
    jobs[1].event("CpuSliceTaken")?;
    guaranteed.delete()?;
    eventually(cpus, ["0", "1"])?;
    sleep(Duration::from_secs(60).saturating_sub(since.elapsed()));
    assert_eq!(cpus()?, ["0", "1"]);
    assert_eq!(cpu_reason(cluster.status(SMALL)?), "Pinned");

    let [first, second] = jobs;
    second.delete()?;
    let own_cpu = container("main", json!({PAIR: 1, "cpu": 1, "memory": "32Mi"}));
    let own = pod_with(cluster, "own", SMALL, json!({}), own_cpu)?;
    expect_reported(cluster, SMALL, &own, "1 kubelet")?;
    first.assert_undisturbed()
}
