//! Pairs through DRA, and nodes that change from one API to the other.

mod driver;
mod nvl72;
mod vendors;

use std::fs;
use std::io::{Write, stderr};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use topo_rig::{Daemon, Versions, workspace};
use topo_testbed::Node;
use topo_topology::{CpuSet, PathClass};

use crate::allocation::check_grant;
use crate::cluster::{PAIR, TestCluster, eventually, offer_reason};
use crate::confinement::{agents_token, try_write};
use crate::examples::manifests_in;
use crate::life_cycle::uninstall;
use crate::placement::PATIENT_PLANS;
use crate::pod::{Pod, container, init_container};
use crate::runtime::{kill_container, spec};
use crate::scenarios::scenarios;

/// It starts on the device plugin API.
const A: &str = "a";
const B: &str = "b";
const NVIDIA: &str = "nvidia";
const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";

#[test]
#[ignore = "needs root"]
fn claims_get_what_the_device_plugin_gives() -> Result<()> {
    if !has_dra()? {
        return Ok(());
    }
    let cluster = &TestCluster::start(&[
        Node::simulated(A, "mi300x")?,
        Node::simulated(B, "mi300x")?,
        Node::simulated(NVIDIA, "hgx-h100")?,
    ])?;
    enable_feature_gates(cluster)?;
    cluster.label(A, "api", Some("old"))?;
    let profiles = json!([
        {"nodeSelector": {"api": "old"}, "allocation": {"api": "devicePlugin"}},
        {"nodeSelector": {"first-nic": "gone"}, "nics": {"exclude": ["0000:09:00.0"]}},
    ]);
    let profiles = &format!("--set-json=profiles={profiles}");
    let values = [
        "--set=allocation.api=dra,maxSurge=3",
        PATIENT_PLANS,
        profiles,
    ];
    cluster.install(&values)?;
    expect_rails(cluster, B, 0..8)?;

    scenarios![
        a_node_changes_its_api_without_double_booking(cluster),
        the_examples_get_what_they_ask_for(cluster),
        containers_get_their_own_requests(cluster),
        the_extended_resource_works_unchanged(cluster),
        an_agent_writes_only_its_own_slice(cluster),
        a_pods_status_shows_its_pairs_health(cluster),
        claims_outlive_restarts(cluster),
        a_claim_outlives_an_upgrade_and_an_uninstall(cluster, &values),
    ]
}

#[test]
#[ignore = "needs root"]
fn topo_works_beside_the_vendors_dra_drivers() -> Result<()> {
    if !has_dra()? {
        return Ok(());
    }
    let cluster = &TestCluster::start(&[
        Node::simulated(B, "mi300x")?,
        Node::simulated(NVIDIA, "hgx-h100")?,
        nvl72::tray()?,
    ])?;
    enable_feature_gates(cluster)?;
    let profiles = json!([
        {"nodeSelector": {"api": "old"}, "allocation": {"api": "devicePlugin"}},
        {"nodeSelector": {"imex": "shared"}, "imex": {"channel": 1}},
    ]);
    cluster.install(&[
        "--set=allocation.api=dra",
        &format!("--set-json=profiles={profiles}"),
    ])?;
    let example = fs::read_to_string(workspace().join("examples/dra/compute-domain.yaml"))?;
    scenarios![
        nvl72::pods_get_the_driver_and_a_channel_or_an_event(cluster, &example),
        vendors::their_pods_get_full_views(cluster, NVIDIA, B),
        vendors::a_driver_is_active_while_it_listens(cluster, NVIDIA),
    ]
}

pub fn has_dra() -> Result<bool> {
    let has_dra = Versions::chosen()?.kubernetes >= "1.34";
    if !has_dra {
        writeln!(stderr(), "SKIPPED: DRA needs Kubernetes 1.34")?;
    }
    Ok(has_dra)
}

fn enable_feature_gates(cluster: &TestCluster) -> Result<()> {
    const GATE: &str = "--feature-gates=DRAExtendedResource=true,ResourceHealthStatus=true";
    for daemon in [
        Daemon::ApiServer,
        Daemon::ControllerManager,
        Daemon::Scheduler,
    ] {
        cluster.hub().restart_with(daemon, GATE)?;
    }
    cluster
        .nodes()
        .iter()
        .try_for_each(|node| node.restart_with(Daemon::Kubelet, GATE))
}

/// Waits until the node's slice has the pairs of these rails.
fn expect_rails(
    cluster: &TestCluster,
    node: &str,
    rails: impl IntoIterator<Item = u32>,
) -> Result<()> {
    let slices = format!("resourceslices?fieldSelector=spec.nodeName={node}");
    let look = || cluster.field(&slices, "..rail.int");
    eventually(look, topo_topology::join(rails, " "))
}

/// Each request is a name, a count and a condition on the attributes `pair`.
fn claiming<'a>(
    cluster: &'a TestCluster,
    name: &str,
    node: &str,
    requests: &[(&str, usize, &str)],
    mut spec: Value,
) -> Result<Pod<'a>> {
    let request = |(name, count, condition): &(&str, usize, &str)| {
        let expression = format!(r#"cel.bind(pair, device.attributes["topo.io"], {condition})"#);
        let selectors = json!([{"cel": {"expression": expression}}]);
        json!({"name": name, "exactly": {"deviceClassName": "gpu-nic-pair.topo.io", "count": count, "selectors": selectors}})
    };
    let template = json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": name},
        "spec": {"spec": {"devices": {"requests": Vec::from_iter(requests.iter().map(request))}}},
    });
    cluster.apply(&template.to_string())?;
    spec["resourceClaims"] = json!([{"name": "pairs", "resourceClaimTemplateName": name}]);
    Pod::apply(cluster, name, node, json!({"spec": spec}))
}

fn with_claim(mut container: Value, request: Option<&str>) -> Value {
    container["resources"] = json!({"claims": [{"name": "pairs", "request": request}]});
    container
}

fn on_rails<'a>(
    cluster: &'a TestCluster,
    name: &str,
    node: &str,
    rails: &[u32],
) -> Result<Pod<'a>> {
    let spec = json!({"containers": [with_claim(container("main", json!({})), None)]});
    claiming(
        cluster,
        name,
        node,
        &[("all", rails.len(), &format!("pair.rail in {rails:?}"))],
        spec,
    )
}

fn a_node_changes_its_api_without_double_booking(cluster: &TestCluster) -> Result<()> {
    cluster.expect_allocatable(A, PAIR, 8)?;
    let old = Pod::run(cluster, "old", A, 2)?;
    expect_rails(cluster, A, [])?;

    cluster.label(A, "api", None)?;
    expect_rails(cluster, A, 2..8)?;
    cluster.expect_allocatable(A, PAIR, 2)?;
    let waiting = on_rails(cluster, "waiting", A, &[0, 1, 2])?;
    waiting.event("FailedScheduling")?;
    old.assert_undisturbed()?;
    old.delete()?;
    let claimed = waiting.running()?;
    check_grant(cluster, A, &claimed, 3)?;

    cluster.label(A, "api", Some("old"))?;
    expect_rails(cluster, A, [])?;
    cluster.expect_allocatable(A, PAIR, 5)?;
    let new = Pod::run(cluster, "new", A, 5)?;
    assert_eq!(new.rails()?, [3, 4, 5, 6, 7]);
    // The driver must come back for the claim, although the node has left DRA.
    kill_container(cluster.node(A)?, "device-plugin")?;
    claimed.assert_undisturbed()?;
    claimed.delete()?;
    cluster.expect_allocatable(A, PAIR, 8)?;

    new.delete()?;
    cluster.label(A, "api", None)?;
    expect_rails(cluster, A, 0..8)
}

fn the_examples_get_what_they_ask_for(cluster: &TestCluster) -> Result<()> {
    for file in manifests_in(&workspace().join("examples/dra"))? {
        let name = &*file.file_stem().context("no name")?.to_string_lossy();
        let apply = || cluster.apply(&fs::read_to_string(&file)?);
        match name {
            // It needs other hardware, and runs in the test of the vendors' drivers.
            "compute-domain" => {}
            "job" => {
                on_rails(cluster, "blocker", A, &[0])?.running()?;
                cluster.expect_plannable(3 * 8 - 1)?;
                // The webhook waits only briefly for a template that it has yet to hear of.
                let text = fs::read_to_string(&file)?;
                let (template, job) = text.split_once("\n---\n").context("no Job")?;
                cluster.apply(template)?;
                let job: Value = serde_yaml::from_str(job)?;
                topo_testbed::await_gate(cluster, &job["spec"]["template"]["spec"])?;
                apply()?;
                let rails =
                    || cluster.field("jobtopology/job-two-pairs", ".status.members[*].rails");
                eventually(rails, "[2,3] [2,3]")?;
            }
            "near-nic" => {
                // The first pair that the scheduler finds is a far one.
                cluster.kubectl(["cordon", B, NVIDIA])?;
                cluster.label(A, "first-nic", Some("gone"))?;
                eventually(
                    || {
                        cluster.field(
                            "resourceslice/a-topo.io",
                            ".spec.devices[0].attributes.path.string",
                        )
                    },
                    "NODE",
                )?;
                apply()?;
                let pair = &Pod::named(cluster, name).running()?.manifest()?.pairs[0];
                assert_eq!(pair.path, PathClass::Pxb);
                cluster.clear()?;
                cluster.kubectl(["uncordon", B, NVIDIA])?;
                cluster.label(A, "first-nic", None)?;
                expect_rails(cluster, A, 0..8)?;
            }
            "one-numa-node" => {
                // The first four pairs that are left would be on two.
                let blockers =
                    [A, B, NVIDIA].map(|node| on_rails(cluster, &format!("on-{node}"), node, &[0]));
                blockers
                    .into_iter()
                    .try_for_each(|pod| pod?.running().map(drop))?;
                apply()?;
                assert_eq!(Pod::named(cluster, name).running()?.rails()?, [4, 5, 6, 7]);
            }
            "same-rails" => {
                apply()?;

                eventually(
                    || cluster.field("jobtopology/job-same-rails", ".status.members[*].rails"),
                    "[0,1,2,3] [0,1,2,3]",
                )?;
                cluster.expect_job("job-same-rails", "Aligned")?;
            }
            _ => panic!("{name} has no test"),
        }
        cluster.clear()?;
    }
    Ok(())
}

fn containers_get_their_own_requests(cluster: &TestCluster) -> Result<()> {
    let mut part = with_claim(container("part", json!({})), Some("second"));
    part["env"] = json!([{"name": "NCCL_IB_HCA", "value": "mlx5"}]);
    part["volumeMounts"] =
        json!([{"name": "own", "mountPath": "/etc/cufile.json", "subPath": "name"}]);
    let name = json!({"path": "name", "fieldRef": {"fieldPath": "metadata.name"}});
    let containers = json!({
        "volumes": [{"name": "own", "downwardAPI": {"items": [name]}}],
        "initContainers": [with_claim(init_container("check", json!({})), Some("first"))],
        "containers": [with_claim(container("main", json!({})), None), part],
    });
    let requests = [
        ("first", 2, "pair.rail in [1, 2]"),
        ("second", 1, "pair.rail == 6"),
    ];
    let pod = claiming(cluster, "shared", NVIDIA, &requests, containers)?.running()?;
    check_grant(cluster, NVIDIA, &pod, 3)?;
    let slices: CpuSet = pod
        .manifest()?
        .pairs
        .iter()
        .map(|pair| &pair.cpus)
        .collect();
    assert_eq!(
        spec(cluster.node(NVIDIA)?, &pod)?["linux"]["resources"]["cpu"]["cpus"],
        slices.to_string()
    );
    assert_eq!(pod.variables()?["TOPO_CPUS"], slices.to_string());

    let script = "echo $NCCL_IB_HCA $(ls /dev/infiniband | grep -c uverbs) $(grep '\"rail\"' /opt/topo/allocation.json) $(cat /etc/cufile.json)";
    let seen = cluster.kubectl(["exec", "shared", "-c", "part", "--", "sh", "-c", script])?;
    assert_eq!(seen.trim(), r#"mlx5 1 "rail": 6, shared"#);
    let rails = |name| {
        cluster.field(
            "podtopology/shared",
            &format!(r#".status.containers[?(@.name=="{name}")].nics[*].rail"#),
        )
    };
    eventually(|| Ok([rails("main")?, rails("part")?]), ["1 2 6", "6"])?;
    pod.delete()
}

fn the_extended_resource_works_unchanged(cluster: &TestCluster) -> Result<()> {
    let pod = Pod::run(cluster, "extended", B, 2)?;
    check_grant(cluster, B, &pod, 2)?;
    assert!(!pod.field(".status.extendedResourceClaimStatus")?.is_empty());
    cluster.expect(B, |status| status.summary.free, 6)?;
    pod.delete()
}

fn an_agent_writes_only_its_own_slice(cluster: &TestCluster) -> Result<()> {
    let (token, patch) = (agents_token(cluster, A)?, json!({"spec": {"devices": []}}));
    assert_eq!(
        try_write(cluster, &token, SLICES, "a-topo.io", &patch)?,
        "done"
    );
    let refusal = try_write(cluster, &token, SLICES, "b-topo.io", &patch)?;
    assert!(refusal.contains("of its own node"), "{refusal}");
    Ok(())
}

fn a_pods_status_shows_its_pairs_health(cluster: &TestCluster) -> Result<()> {
    cluster.clear()?;
    // The kubelet of 1.34 finds a claim's health only if the pod calls the claim by its own name.
    let request = json!({"name": "one", "exactly": {"deviceClassName": "gpu-nic-pair.topo.io"}});
    let claim = json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": "pairs"},
        "spec": {"devices": {"requests": [request]}},
    });
    cluster.apply(&claim.to_string())?;
    let spec = json!({
        "containers": [with_claim(container("main", json!({})), None)],
        "resourceClaims": [{"name": "pairs", "resourceClaimName": "pairs"}],
    });
    let pod = Pod::apply(cluster, "watching", NVIDIA, json!({"spec": spec}))?.running()?;
    let health = || pod.field(".status.containerStatuses[0].allocatedResourcesStatus..health");
    eventually(health, "Healthy")?;
    let withhold = format!("topo.io/withhold={}", pod.manifest()?.pairs[0].gpu);
    cluster.kubectl(["annotate", "node", NVIDIA, &withhold])?;
    let outcome = eventually(health, "Unhealthy");
    cluster.kubectl(["annotate", "node", NVIDIA, "topo.io/withhold-"])?;
    outcome?;
    pod.delete()
}

fn claims_outlive_restarts(cluster: &TestCluster) -> Result<()> {
    let (node, pod) = (
        cluster.node(B)?,
        on_rails(cluster, "lasting", B, &[4, 5])?.running()?,
    );
    let grant = || Ok((pod.manifest()?, pod.device_files()?));
    let before = grant()?;
    // Each new kubelet deletes the slice.
    let slice = || cluster.field("resourceslice/b-topo.io", ".metadata.uid");
    let first_slice = slice()?;
    node.restart(Daemon::Kubelet)?;
    eventually(|| Ok(slice()? == first_slice), false)?;
    kill_container(node, "agent")?;
    kill_container(node, "device-plugin")?;
    cluster.kubectl(["annotate", "node", B, "topo.io/withhold=0000:05:00.0"])?;
    expect_rails(cluster, B, 1..8)?;
    pod.assert_undisturbed()?;

    // The specs are in memory, so the kubelet has the claim prepared again.
    node.power_off()?;
    let specs = node.machine_root().join("var/run/cdi");
    assert_eq!(fs::read_dir(&specs)?.count(), 1);
    fs::read_dir(&specs)?.try_for_each(|spec| fs::remove_file(spec?.path()))?;
    node.power_on()?;
    eventually(grant, before)?;
    cluster.expect(
        B,
        |status| (status.summary.free, offer_reason(status)),
        (5, "Registered".to_owned()),
    )?;

    pod.delete()?;
    assert_eq!(fs::read_dir(&specs)?.count(), 0);
    cluster.expect(B, |status| status.summary.free, 7)
}

fn a_claim_outlives_an_upgrade_and_an_uninstall(
    cluster: &TestCluster,
    values: &[&str],
) -> Result<()> {
    let pod = on_rails(cluster, "staying", A, &[0, 1])?.running()?;
    let first_agent = cluster.agent(A)?;
    cluster.install(&[values, &["--set=podAnnotations.rolled=once"]].concat())?;
    assert_ne!(cluster.agent(A)?, first_agent);
    on_rails(cluster, "later", A, &[2])?.running()?.delete()?;
    pod.assert_undisturbed()?;

    uninstall(cluster)?;
    // The kubelet deletes those of a driver that has been gone for 30 s.
    eventually(|| cluster.names("resourceslices"), [""; 0])?;
    pod.assert_undisturbed()?;
    cluster.install(values)?;
    cluster.expect(A, |status| status.summary.free, 6)?;
    pod.delete()
}
