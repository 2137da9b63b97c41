//! An upgrade, a rollback and an uninstall under running pods.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use topo_rig::{Run, TOPO_IMAGE};
use topo_testbed::{NAMESPACE, Node, PreviousRelease, await_rollout, helm, install_chart};

use crate::cluster::{PAIR, PROGRAMS, TestCluster, eventually, reason};
use crate::network::{DUMP, add_interfaces, shell};
use crate::placement::no_pod_stays_gated_after;
use crate::pod::Pod;
use crate::runtime::ctr;
use crate::storage;

/// It moves NICs, and keeps other pods off the slices.
const STRICT: &str = "strict";
const PLAIN: &str = "plain";
const NEXT: &str = "localhost/topo:next";
/// The new image, under a name that no pod has.
const SHELVED: &str = "localhost/topo:shelved";
/// A field that the previous release's definition lacks.
const CORDONED: &str =
    ".spec.versions[0].schema.openAPIV3Schema.properties.status.properties.cordoned.type";

#[test]
#[ignore = "needs root"]
fn pods_outlive_an_upgrade_a_rollback_a_bad_disk_and_an_uninstall() -> Result<()> {
    let previous = PreviousRelease::build(&PROGRAMS)?;
    let cluster = &TestCluster::start(&[
        Node::simulated(STRICT, "two-cpus")?,
        Node::simulated(PLAIN, "mi300x")?,
    ])?;
    add_interfaces(cluster.node(STRICT)?)?;
    let interface = shell(cluster.node(STRICT)?, DUMP)?;
    storage::give_small_disk(cluster.node(PLAIN)?)?;
    let profile = json!({
        "nodeSelector": {"kubernetes.io/hostname": STRICT},
        "network": {"mode": "move"},
        "cpu": {"mode": "exclusive", "reserved": "none"},
    });
    let profiles = &format!("--set-json=profiles=[{profile}]");
    load_previous_image(cluster, &previous)?;
    install_chart(cluster, &previous.chart, &[profiles])?;
    cluster.expect_allocatable(STRICT, PAIR, 2)?;
    let pods = [
        Pod::run(cluster, "mover", STRICT, 1)?,
        Pod::run(cluster, "bystander", STRICT, 0)?,
        Pod::run(cluster, "holder", PLAIN, 2)?,
    ];
    let [mover, bystander, holder] = &pods;
    eventually(|| bystander.cpus(), "1")?;
    let assert_undisturbed = || -> Result<()> {
        pods.iter().try_for_each(Pod::assert_undisturbed)?;
        assert_eq!(
            [mover.shell(DUMP)?, mover.cpus()?, bystander.cpus()?],
            [&interface, "0", "1"]
        );
        cluster.expect(PLAIN, |status| status.summary.free, 6)
    };
    let definition = || cluster.field("crd/nodetopologies.topo.io", CORDONED);
    assert_eq!(definition()?, "");

    old_agents_work_with_the_new_operator(cluster, profiles)?;
    assert_eq!(definition()?, "boolean");
    assert_undisturbed()?;
    storage::check(cluster, PLAIN, holder)?;

    no_pod_stays_gated_after(cluster, || {
        let mut helm = cluster.hub().command("helm");
        helm.args(["rollback", "topo", "1", "-n", NAMESPACE])
            .run()?;
        await_rollout(cluster)
    })?;
    assert_eq!(definition()?, "");
    a_new_pod_gets_its_view(cluster)?;
    assert_undisturbed()?;

    cluster.install(&[profiles, "--set=image.tag=next"])?;
    no_pod_stays_gated_after(cluster, || uninstall(cluster))?;
    cluster.expect_allocatable(PLAIN, PAIR, 0)?;
    assert_eq!(shell(cluster.node(STRICT)?, DUMP)?, interface);
    assert_eq!(bystander.cpus()?, "0-1");
    pods.iter().try_for_each(Pod::assert_undisturbed)?;
    let grant = (holder.manifest()?, holder.device_files()?);
    holder.restart()?;
    eventually(|| Ok((holder.manifest()?, holder.device_files()?)), grant)?;

    // What Helm has kept is no obstacle, and the pods are taken on again.
    cluster.install(&[profiles, "--set=image.tag=next"])?;
    cluster.expect(PLAIN, |status| status.summary.free, 6)?;
    eventually(|| mover.shell(DUMP), interface)
}

/// Gives the previous release's image the name that the working tree's had.
fn load_previous_image(cluster: &TestCluster, previous: &PreviousRelease) -> Result<()> {
    for node in cluster.nodes() {
        ctr(node, &["images", "tag", TOPO_IMAGE, SHELVED])?;
    }
    cluster.load_image(&previous.image)
}

/// One node gets the new image late, so its old pod stays.
fn old_agents_work_with_the_new_operator(cluster: &TestCluster, profiles: &str) -> Result<()> {
    let release = |node| ctr(cluster.node(node)?, &["images", "tag", SHELVED, NEXT]);
    release(STRICT)?;
    let operators_node =
        format!(r#"--set-json=operator.nodeSelector={{"kubernetes.io/hostname": "{STRICT}"}}"#);
    let next = "--set=image.tag=next,image.pullPolicy=Never,maxSurge=2";
    helm(cluster, &["upgrade"], &topo_testbed::chart())
        .args([profiles, next, &operators_node])
        .run()?;
    let images = || -> Result<Vec<String>> {
        let pods = cluster.object("topo:pods?fieldSelector=status.phase=Running")?;
        let specs = pods["items"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|pod| &pod["spec"]);
        let image = |spec: &Value| {
            format!("{}={}", spec["nodeName"], spec["containers"][0]["image"]).replace('"', "")
        };
        let mut images = Vec::from_iter(specs.map(image));
        images.sort();
        Ok(images)
    };
    let new = format!("{STRICT}={NEXT}");
    eventually(images, [format!("{PLAIN}={TOPO_IMAGE}"), new.clone(), new])?;

    a_new_pod_gets_its_view(cluster)?;
    let nodes_of_unsampled_gpus = || -> Result<Vec<Value>> {
        let list: Value = serde_json::from_str(&cluster.topo(&["top", "-o=json"])?)?;
        let gpus = list["gpus"].as_array().context("no GPUs")?;
        ensure!(gpus.len() == 10, "{} GPUs are listed", gpus.len());
        let unsampled = gpus.iter().filter(|gpu| gpu["state"] == "noData");
        Ok(unsampled.map(|gpu| gpu["node"].clone()).collect())
    };
    // The old agent streams in another protocol, so the two GPUs in use on its node have no samples.
    eventually(nodes_of_unsampled_gpus, [PLAIN; 2])?;

    release(PLAIN)?;
    await_rollout(cluster)?;
    eventually(|| Ok(images()?.len()), 3)?;
    eventually(nodes_of_unsampled_gpus, [""; 0])
}

fn a_new_pod_gets_its_view(cluster: &TestCluster) -> Result<()> {
    // The kubelet drops every plugin for a moment as an old one ends.
    cluster.expect_allocatable(PLAIN, PAIR, 8)?;
    let pod = Pod::run(cluster, "newcomer", PLAIN, 1)?;
    eventually(
        || cluster.field("podtopology/newcomer", ".status.containers[0].pinnedBy"),
        "topo",
    )?;
    pod.delete()
}

/// It must leave no label, condition or socket.
pub fn uninstall(cluster: &TestCluster) -> Result<()> {
    let labelled = || {
        anyhow::Ok(
            cluster
                .field("nodes", "..labels")?
                .matches("topo.io/")
                .count(),
        )
    };
    let sockets = || -> Result<usize> {
        let count = |node| shell(node, "find /var/lib/kubelet -type s -name 'topo*' | wc -l");
        cluster
            .nodes()
            .iter()
            .map(|node| Ok(count(node)?.trim().parse::<usize>()?))
            .sum()
    };
    let nodes = cluster.nodes().len();
    eventually(|| Ok((labelled()?, sockets()?)), (4 * nodes, nodes))?;
    cluster
        .hub()
        .command("helm")
        .args(["uninstall", "topo", "-n", NAMESPACE])
        .run()?;
    eventually(|| cluster.names("topo:pods"), [""; 0])?;
    assert_eq!((labelled()?, sockets()?), (0, 0));
    assert!(
        !cluster
            .field("nodes", "..conditions[*].type")?
            .contains("Topo")
    );
    for node in cluster.nodes() {
        let ready = |status| reason(status, "Ready");
        cluster.expect(node.name(), ready, "Uninstalled")?;
    }
    assert!(cluster.topo(&["doctor", "--all"]).is_err());
    Ok(())
}
