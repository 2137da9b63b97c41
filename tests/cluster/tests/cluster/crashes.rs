//! Every part of a node is killed under running pods, and at last the node itself.

use std::collections::BTreeSet;
use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use topo_proto::pod_resources::ListPodResourcesRequest;
use topo_proto::pod_resources::pod_resources_lister_client::PodResourcesListerClient;
use topo_rig::{Daemon, Host, Versions};
use topo_testbed::{Node, await_placement};

use crate::allocation::check_grant;
use crate::cluster::{AGENTS, PAIR, TestCluster, cpu_reason, eventually, offer_reason};
use crate::pod::{Pod, container, init_container, slow_to_stop};
use crate::runtime::{kill_container, spec};

const NODE: &str = "amd";
const LOCKS: &str = "/var/lib/pair-locks";
const CHURN: usize = 200;

#[derive(Debug, Clone, Copy)]
enum Victim {
    Container(&'static str),
    OnNode(Daemon),
    ApiServer,
}

const VICTIMS: [Victim; 5] = [
    Victim::Container("device-plugin"),
    Victim::Container("agent"),
    Victim::OnNode(Daemon::Kubelet),
    Victim::OnNode(Daemon::Containerd),
    Victim::ApiServer,
];

#[test]
#[ignore = "needs root"]
fn crashes_disturb_no_pod_and_double_book_no_pair() -> Result<()> {
    let machine = Node::simulated(NODE, "mi300x")?;
    let cluster = &TestCluster::start(std::slice::from_ref(&machine))?;
    // Otherwise each kill of Topo's containers would double the wait for the next.
    let quick_restarts = json!({
        "featureGates": {"KubeletCrashLoopBackOffMax": true},
        "crashLoopBackOff": {"maxContainerRestartPeriod": "2s"},
    });
    if Versions::chosen()?.kubernetes >= "1.32" {
        cluster.configure_kubelet(NODE, quick_restarts)?;
    }
    cluster.install(&[])?;
    await_placement(cluster)?;

    let residents = residents(cluster)?;
    the_locks_tell_a_living_holder_from_a_dead_one(cluster, &residents[0])?;
    let look = |pod: &Pod| -> Result<_> {
        let container = pod.field(".status.containerStatuses[0].containerID")?;
        let cpus = spec(cluster.node(NODE)?, pod)?["linux"]["resources"]["cpu"]["cpus"].clone();
        Ok((pod.field(".status.phase")?, container, cpus))
    };
    let before: Vec<_> = residents.iter().map(look).collect::<Result<_>>()?;
    let assert_undisturbed = |after: &str| -> Result<()> {
        eventually(
            || Ok(reported(cluster)? == kubelets_record(cluster.node(NODE)?)?),
            true,
        )?;
        let now: Vec<_> = residents.iter().map(look).collect::<Result<_>>()?;
        assert_eq!(now, before, "after {after}");
        Ok(())
    };
    for victim in VICTIMS {
        kill(cluster, victim)?;
        // A new kubelet counts the devices of deleted pods as taken until it has synced its first pods.
        Pod::run(cluster, "without-pairs", NODE, 0)?.delete()?;
        Pod::run(cluster, "newcomer", NODE, 5)?.delete()?;
        assert_undisturbed(&format!("{victim:?}"))?;
    }
    churn(cluster)?;
    assert_undisturbed("the churn")?;
    let clashes = fs::read_to_string(cluster.node(NODE)?.path(LOCKS).join("twice"));
    assert!(clashes.is_err(), "held twice: {clashes:?}");

    cluster.clear()?;
    a_job_gets_the_right_devices_after_a_reboot(cluster, machine)
}

/// The kinds of pod that a restarting kubelet kills if their devices are not listed in time.
fn residents(cluster: &TestCluster) -> Result<[Pod<'_>; 3]> {
    let run = |name, pod| Pod::apply(cluster, name, NODE, pod)?.running();
    let mut with_init = locking_pod(1, 100_000);
    with_init["spec"]["initContainers"] = json!([init_container("check", json!({PAIR: 1}))]);
    let pods = [
        run("plain", locking_pod(1, 100_000))?,
        run("restarted", locking_pod(1, 100_000))?,
        run("with-init", with_init)?,
    ];
    pods[1].restart()?;
    Ok(pods)
}

/// Takes a lock on the node for each of `$ids`: a link to a FIFO that the holder keeps open. A
/// restarting containerd kills a container that it was starting, whose FIFO then has no reader.
const LOCK: &str = r#"mkfifo $HOSTNAME; exec 3<>$HOSTNAME
    for id in $ids; do
        ln -s $HOSTNAME $id && continue
        timeout 3 sh -c ": >$id" && echo $(readlink $id) $HOSTNAME $id >>twice
        ln -sf $HOSTNAME $id
    done"#;

/// While it runs, it holds the locks of its pairs.
fn locking_pod(pairs: usize, seconds: u32) -> Value {
    let script = format!(
        "cd /locks; ids=$(echo $TOPO_GPUS | tr , ' '); trap 'rm $ids' EXIT; trap exit TERM
         {LOCK}
         sleep {seconds} & wait; echo $HOSTNAME >>ran"
    );
    let mut main = container("main", json!({PAIR: pairs}));
    main["command"][2] = script.into();
    main["volumeMounts"] = json!([{"name": "locks", "mountPath": "/locks"}]);
    let locks = json!({"name": "locks", "hostPath": {"path": LOCKS, "type": "DirectoryOrCreate"}});
    json!({"spec": {"containers": [main], "volumes": [locks], "automountServiceAccountToken": false}})
}

fn the_locks_tell_a_living_holder_from_a_dead_one(cluster: &TestCluster, pod: &Pod) -> Result<()> {
    let take = |holder: &str, stay: &str| format!("(HOSTNAME={holder}; {LOCK}; {stay}; true)");
    let (dead, second) = (take("dead", ":"), take("second", ":"));
    let living = take("living", &second);
    pod.shell(&format!(
        "mkdir /locks/trial; cd /locks/trial; ids=pair; {dead}; {living}"
    ))?;
    let clashes = fs::read_to_string(cluster.node(NODE)?.path(LOCKS).join("trial/twice"))?;
    assert_eq!(clashes, "living second pair\n");
    Ok(())
}

/// Returns when all is back.
fn kill(cluster: &TestCluster, victim: Victim) -> Result<()> {
    let node = cluster.node(NODE)?;
    match victim {
        Victim::Container(name) => {
            let path = format!("..containerStatuses[?@.name=='{name}'].state.running.startedAt");
            let start = || cluster.field(AGENTS, &path);
            let before = start()?;
            kill_container(node, name)?;
            eventually(|| start().map(|now| now > before), true)?;
        }
        Victim::OnNode(daemon) => node.kill(daemon).and_then(|()| node.start(daemon))?,
        Victim::ApiServer => cluster.hub().restart(Daemon::ApiServer)?,
    }
    cluster.expect(NODE, offer_reason, "Registered")?;
    cluster.expect_allocatable(NODE, PAIR, 8)?;
    cluster.expect(NODE, cpu_reason, "Pinned")
}

/// Short pods of random shapes run beside the residents, and the last ones stay.
fn churn(cluster: &TestCluster) -> Result<()> {
    const BATCH: usize = 20;
    let mut random = Rng::with_seed(3);
    let mut victims = VICTIMS.repeat(CHURN / BATCH / VICTIMS.len());
    random.shuffle(&mut victims);
    let phases = |phase: &str| -> Result<usize> {
        let listing = cluster.field("pods?labelSelector=churn", ".items[*].status.phase")?;
        Ok(listing.matches(phase).count())
    };
    let mut forced = 0;
    for (batch, victim) in victims.into_iter().enumerate() {
        let doomed = match batch % 3 {
            0 => slow_holder(cluster, &format!("doomed-{batch}"))?,
            _ => None,
        };
        for number in 0..BATCH {
            let mut pod = locking_pod([1, 1, 1, 2][random.usize(..4)], random.u32(..2));
            if random.u8(..8) == 0 {
                pod["spec"]["initContainers"] =
                    json!([init_container("check", json!({PAIR: random.usize(1..3)}))]);
            }
            pod["metadata"]["labels"] = json!({"churn": ""});
            pod["spec"]["restartPolicy"] = "Never".into();
            Pod::apply(cluster, &format!("churn-{batch}-{number}"), NODE, pod)?;
        }
        if let Some(pod) = doomed {
            pod.force_delete()?;
            forced += 1;
        }
        sleep(Duration::from_millis(random.u64(..2000)));
        kill(cluster, victim)?;
        eventually(|| phases("Pending").map(|pending| pending <= 4), true)?;
    }
    ensure!(forced > 0, "no pod was deleted by force");
    eventually(|| Ok(phases("Pending")? + phases("Running")?), 0)?;
    // The kubelet refuses the few that are bound while no plugin answers.
    let ran = fs::read_to_string(cluster.node(NODE)?.path(LOCKS).join("ran"))?;
    let (ran, succeeded) = (BTreeSet::from_iter(ran.lines()).len(), phases("Succeeded")?);
    println!("{ran} of {CHURN} pods ran, and {succeeded} stand as Succeeded");
    ensure!(ran > CHURN / 2, "only {ran} pods ran");
    let plans = cluster.field("pods?labelSelector=churn", "..annotations['topo.io/plan']")?;
    ensure!(plans.contains(NODE), "no pod was placed");
    // An old kubelet that restarts admits finished pods again, and fails them.
    if Versions::chosen()?.kubernetes >= "1.32" {
        ensure!(succeeded > CHURN / 2, "only {succeeded} pods succeeded");
    }
    for (name, pairs) in [("last-1", 2), ("last-2", 3)] {
        Pod::apply(cluster, name, NODE, locking_pod(pairs, 100_000))?.running()?;
    }
    cluster.expect(NODE, |status| status.summary.free, 0)
}

/// A pod that keeps its locks for some seconds after SIGTERM. None if the kubelet has refused it.
fn slow_holder<'a>(cluster: &'a TestCluster, name: &str) -> Result<Option<Pod<'a>>> {
    let mut pod = locking_pod(2, 100_000);
    let script = &mut pod["spec"]["containers"][0]["command"][2];
    let quick = script.as_str().unwrap_or_default();
    *script = quick.replace("trap exit TERM", &slow_to_stop(8)).into();
    pod["spec"]["terminationGracePeriodSeconds"] = 10.into();
    let pod = Pod::apply(cluster, name, NODE, pod)?;
    eventually(|| Ok(pod.field(".status.phase")? == "Pending"), false)?;
    Ok((pod.field(".status.phase")? == "Running").then_some(pod))
}

/// Each held pair with its pod. The kubelet does not list init containers.
type Record = BTreeSet<(String, String)>;

fn reported(cluster: &TestCluster) -> Result<Record> {
    let allocations = cluster.status(NODE)?.allocations.into_iter();
    let pairs = allocations.flat_map(|held| {
        held.pairs
            .into_iter()
            .map(move |pair| (pair, held.pod.clone()))
    });
    Ok(pairs.collect())
}

fn kubelets_record(node: &Host) -> Result<Record> {
    let socket = node
        .path("/")
        .join("var/lib/kubelet/pod-resources/kubelet.sock");
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let listed = runtime.block_on(async {
        let mut kubelet =
            PodResourcesListerClient::connect(format!("unix://{}", socket.display())).await?;
        anyhow::Ok(kubelet.list(ListPodResourcesRequest {}).await?)
    })?;
    let mut record = Record::new();
    for pod in listed.into_inner().pod_resources {
        let devices = pod
            .containers
            .into_iter()
            .flat_map(|container| container.devices);
        record.extend(
            devices
                .flat_map(|devices| devices.device_ids)
                .map(|id| (id, pod.name.clone())),
        );
    }
    Ok(record)
}

fn a_job_gets_the_right_devices_after_a_reboot(
    cluster: &TestCluster,
    mut machine: Node,
) -> Result<()> {
    let node = cluster.node(NODE)?;
    let pod =
        json!({"restartPolicy": "Never", "containers": [container("main", json!({PAIR: 2}))]});
    let spec = json!({"parallelism": 2, "template": {"spec": pod}});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": spec});
    cluster.apply(&job.to_string())?;
    let running = || cluster.names("pods?fieldSelector=status.phase=Running");
    eventually(|| Ok(running()?.len()), 2)?;
    let (old_pods, before) = (running()?, cluster.status(NODE)?.topology);

    node.power_off()?;
    machine.boots += 1;
    machine.plug_in(cluster)?;
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    for name in ["inventory.json", "allocations.json", "layout.json"] {
        let file = node.path("/var/lib/topo").join(name);
        fs::write(
            &file,
            fs::read_to_string(&file)?.replace(boot_id.trim(), "the-last-boot"),
        )?;
    }
    node.power_on()?;

    let new_pods = || {
        Ok(running()?
            .iter()
            .filter(|name| !old_pods.contains(name))
            .count())
    };
    eventually(new_pods, 2)?;
    cluster.expect(
        NODE,
        |status| status.topology.machine.gpus != before.machine.gpus,
        true,
    )?;
    assert_eq!(cluster.status(NODE)?.topology.pairs, before.pairs);
    for name in running()? {
        check_grant(cluster, NODE, &Pod::named(cluster, &name), 2)?;
    }
    Ok(())
}
