//! Topo comes to a node whose pods all use the vendor's plugin and others' NICs.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use topo_crds::Mode;
use topo_testbed::{Node, configure_nri};
use topo_topology::{PathClass, Policy, Topology, read};

use crate::cluster::{TestCluster, cpu_reason, eventually};
use crate::plugin::Plugin;
use crate::pod::{Pod, container};

const NODE: &str = "amd";
const GPU: &str = "amd.com/gpu";
const SHARED: &str = "rdma/shared";
const SRIOV: &str = "example.com/vf";

#[test]
#[ignore = "needs root"]
fn pods_of_other_plugins_have_views_at_once() -> Result<()> {
    let mut node = Node::simulated(NODE, "mi300x")?;
    let plain = tempfile::tempdir()?;
    node.machine.render(plain.path(), &Default::default())?;
    let plain = Topology::of(
        read::host(plain.path(), &read::Known::default())?,
        &Policy::default(),
    );
    let last_nic = plain.pairs[7].nics[0].to_string();
    node.machine.nic_mut(&last_nic)?.virtual_functions = 1;
    let cluster = &TestCluster::start(&[node])?;
    configure_nri(cluster.node(NODE)?, "disable = true")?;
    let _plugins = plugins(cluster)?;

    let far = run(cluster, "far", json!({GPU: 1, SRIOV: 1}), |_| {})?;
    run(cluster, "near", json!({GPU: 1, SHARED: 1}), |_| {})?;
    run(cluster, "alone", json!({GPU: 1}), |_| {})?;
    run(cluster, "split", json!({GPU: 2, SHARED: 1}), |pod| {
        pod["spec"]["hostNetwork"] = false.into()
    })?;
    run(cluster, "no-gpu", json!({SHARED: 1}), |_| {})?;
    cluster.install(&[])?;
    assert_eq!(cluster.status(NODE)?.mode, Some(Mode::Observing));

    let view = cluster.expect_pod("far", "Misaligned NicFar")?.view;
    let (gpu, nic) = (&view.containers[0].gpus[0], &view.containers[0].nics[0]);
    assert_eq!(
        (gpu.index, gpu.path, gpu.rail),
        (0, Some(PathClass::Sys), Some(7))
    );
    assert_eq!(
        (nic.address.to_string(), nic.resource.as_deref()),
        (last_nic, Some(SRIOV))
    );
    assert!(nic.virtual_function.is_some() && gpu.nearest_drive.is_some());
    assert!(
        far.event("Misaligned")?
            .contains("between NUMA nodes (SYS)")
    );
    assert!(cluster.topo(&["pod", "far"])?.contains("NicFar"));

    let near = cluster.expect_pod("near", "Aligned")?;
    assert_eq!(
        (
            near.view.containers[0].nics.len(),
            near.summary.rails.as_deref()
        ),
        (8, Some("1"))
    );
    assert_eq!(
        cluster.expect_pod("alone", "Aligned")?.summary.nics,
        Some(0)
    );
    cluster.expect_pod("split", "Misaligned RoceInterfaceMissing NumaSplit")?;
    let names = || {
        cluster.kubectl([
            "get",
            "podtopologies,jobtopologies",
            "-o=jsonpath={.items[*].metadata.name}",
        ])
    };
    eventually(names, "alone far near split pod-split")?;

    the_runtime_shows_what_the_spec_does_not(cluster)?;
    let events = || cluster.events("reason=Misaligned", ".involvedObject.name");
    eventually(events, "configured far split")?;
    far.delete()?;
    eventually(|| Ok(cluster.pod_view("far").is_err()), true)
}

fn the_runtime_shows_what_the_spec_does_not(cluster: &TestCluster) -> Result<()> {
    configure_nri(cluster.node(NODE)?, "disable = false")?;
    eventually(
        || Ok(cluster.status(NODE).map(cpu_reason)? == "NriUnavailable"),
        false,
    )?;
    let first_nic = cluster.pod_view("near")?.view.containers[0].nics[0].name();
    cluster.kubectl([
        "create",
        "configmap",
        "nccl",
        &format!("--from-literal=NCCL_IB_HCA={first_nic}"),
    ])?;
    run(cluster, "configured", json!({GPU: 1, SHARED: 1}), |pod| {
        pod["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "nccl"}}]);
    })?;
    let configured = cluster.expect_pod("configured", "Misaligned VariableConflict NicFar")?;
    assert!(configured.summary.cpus.is_some());

    run(cluster, "privileged", json!({GPU: 1}), |pod| {
        pod["spec"]["containers"][0]["securityContext"] = json!({"privileged": true});
    })?;
    assert_eq!(
        cluster
            .expect_pod("privileged", "Aligned")?
            .summary
            .rails
            .as_deref(),
        Some("6")
    );
    Ok(())
}

fn run<'a>(
    cluster: &'a TestCluster,
    name: &str,
    limits: Value,
    change: impl Fn(&mut Value),
) -> Result<Pod<'a>> {
    let mut pod = json!({"spec": {"hostNetwork": true, "containers": [container("main", limits)]}});
    change(&mut pod);
    Pod::apply(cluster, name, NODE, pod)?.running()
}

/// They answer as AMD's plugin, the RDMA shared plugin and the SR-IOV plugin do.
fn plugins(cluster: &TestCluster) -> Result<[Plugin; 3]> {
    let root = cluster.node(NODE)?.machine_root();
    let topology = Topology::of(
        read::host(&root, &read::Known::default())?,
        &Policy::default(),
    );
    let machine = &topology.machine;
    let gpus = machine.gpus.iter().map(|gpu| {
        (
            gpu.address.to_string(),
            gpu.partitions[0].device_nodes.clone(),
        )
    });
    let nics = topology
        .pairs
        .iter()
        .filter_map(|pair| machine.nic(&pair.nics[0]));
    let all_nics = Vec::from_iter(nics.flat_map(|nic| nic.device_nodes.clone()));
    let shares = (0..10).map(|id| (id.to_string(), all_nics.clone()));
    let function = read::virtual_functions(&read::Folder(&root), &machine.nics)
        .pop()
        .context("no VF")?;
    let file = format!(
        "/dev/infiniband/uverbs{}",
        function.uverbs.context("no RDMA")?
    );
    Ok([
        Plugin::start(cluster, NODE, GPU, gpus.collect())?,
        Plugin::start(cluster, NODE, SHARED, shares.collect())?,
        Plugin::start(
            cluster,
            NODE,
            SRIOV,
            BTreeMap::from([(function.address.to_string(), vec![file])]),
        )?,
    ])
}
