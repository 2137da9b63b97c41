//! Half an hour of short jobs and kills, after which no service may have grown.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;
use topo_formats::DEFAULT_RESOURCE;
use topo_rig::{
    BUSYBOX_IMAGE, Cluster, Daemon, Profile, Run, TOPO_IMAGE, build_topo_image, wait_for,
};
use topo_testbed::{Node, PATIENCE, Programs};

use crate::process::{descriptors, is_child, processes, resident_mib};

const CLUSTER: &str = "soak";
const LENGTH: Duration = Duration::from_mins(30);
/// Each brings a job for every node, a user's request and a reading.
const ROUND: Duration = Duration::from_secs(10);
const ROUNDS_PER_KILL: usize = 6;
/// What the last third may have more than the middle one, by their medians. The first is the warm-up.
const SLACK: Reading = Reading {
    mib: 0.5,
    descriptors: 2.0,
};

const PLUGIN: &str = "plugin";
const DRA: &str = "dra";
/// Topo's own programs are killed only here, since that would hide a leak.
const VICTIM: &str = "victim";

#[derive(Clone, Copy)]
struct Reading {
    mib: f64,
    descriptors: f64,
}

struct Watched {
    name: String,
    process: PathBuf,
    readings: Vec<Reading>,
}

/// Returns the programs that have grown.
pub fn measure() -> Result<Vec<String>> {
    let programs = Programs {
        image: build_topo_image(Profile::Release, TOPO_IMAGE, None)?,
    };
    let nodes = [
        Node::simulated(PLUGIN, "mi300x")?,
        Node::simulated(DRA, "hgx-h100")?,
        Node::simulated(VICTIM, "mi300x")?,
    ];
    Cluster::down(CLUSTER)?;
    let watched = topo_testbed::start(CLUSTER, &nodes, &programs)
        .and_then(|cluster| soak(&cluster, &programs));
    Cluster::down(CLUSTER)?;
    Ok(judge(&watched?))
}

fn soak(cluster: &Cluster, programs: &Programs) -> Result<Vec<Watched>> {
    let on = |node| json!({"kubernetes.io/hostname": node});
    let profiles = json!([{"nodeSelector": on(DRA), "allocation": {"api": "dra"}}]);
    let values = format!(
        "--set-json=profiles={profiles},operator.nodeSelector={}",
        on(PLUGIN)
    );
    topo_testbed::install(cluster, &[&values, "--set=collectives.namespaces={*}"])?;
    let request = json!({"name": "pairs", "exactly": {"deviceClassName": "gpu-nic-pair.topo.io", "count": 2}});
    let template = json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": "pairs"},
        "spec": {"spec": {"devices": {"requests": [request]}}},
    });
    cluster.apply(&template.to_string())?;

    let mut watched = watch(cluster)?;
    let (start, mut round) = (Instant::now(), 0);
    while start.elapsed() < LENGTH {
        let began = Instant::now();
        for node in [PLUGIN, DRA, VICTIM] {
            wait_for("a job", PATIENCE, || cluster.apply(&job(node, round)))?;
        }
        // It fails while the API server or the operator's node is away.
        let _ = cluster.hub().command(programs.cli()).arg("top").output();
        for Watched {
            name,
            process,
            readings,
        } in &mut watched
        {
            readings.push(Reading {
                mib: resident_mib(process).with_context(|| format!("{name} has ended"))?,
                descriptors: descriptors(process)? as f64,
            });
        }
        round += 1;
        if round % ROUNDS_PER_KILL == 0 {
            kill(cluster, round / ROUNDS_PER_KILL)?;
        }
        sleep(ROUND.saturating_sub(began.elapsed()));
    }
    let started = |node| -> Result<usize> {
        let log = std::fs::read_to_string(cluster.node(node)?.log(Daemon::Containerd))?;
        Ok(log
            .matches("for container &ContainerMetadata{Name:soaking")
            .count())
    };
    println!(
        "\nA soak of {LENGTH:?} with {} kills.",
        round / ROUNDS_PER_KILL
    );
    for node in [PLUGIN, DRA, VICTIM] {
        println!("{} pods have run on {node}.", started(node)?);
    }
    Ok(watched)
}

fn watch(cluster: &Cluster) -> Result<Vec<Watched>> {
    let mut watched = Vec::new();
    let own = ["topo-device-plugin", "topo-node-agent"]
        .map(|program| [(PLUGIN, program), (DRA, program)]);
    for (node, program) in own.into_iter().flatten().chain([(PLUGIN, "topo-operator")]) {
        for process in processes(cluster.node(node)?, program)? {
            let name = if is_child(&process, program) {
                "its NVML process"
            } else {
                program
            };
            watched.push(Watched {
                name: format!("{name} on {node}"),
                process,
                readings: Vec::new(),
            });
        }
    }
    Ok(watched)
}

fn job(node: &str, round: usize) -> String {
    let mut pod = json!({
        "restartPolicy": "Never",
        "nodeSelector": {"kubernetes.io/hostname": node},
        "containers": [{"name": "soaking", "image": BUSYBOX_IMAGE, "command": ["sleep", "4"]}],
    });
    if node == DRA {
        pod["resourceClaims"] = json!([{"name": "pairs", "resourceClaimTemplateName": "pairs"}]);
        pod["containers"][0]["resources"] = json!({"claims": [{"name": "pairs"}]});
    } else {
        pod["containers"][0]["resources"] = json!({"limits": {DEFAULT_RESOURCE: 1 + round % 3}});
    }
    let spec = json!({
        "completionMode": "Indexed",
        "completions": 2,
        "parallelism": 2,
        "activeDeadlineSeconds": 60,
        "ttlSecondsAfterFinished": 0,
        "template": {"spec": pod},
    });
    let metadata = json!({"name": format!("{node}-{round}")});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}).to_string()
}

fn kill(cluster: &Cluster, turn: usize) -> Result<()> {
    let daemon = match turn % 5 {
        0 => return cluster.hub().restart(Daemon::ApiServer),
        1 => Daemon::Kubelet,
        2 => Daemon::Containerd,
        3 => return kill_program(cluster, "topo-device-plugin"),
        _ => return kill_program(cluster, "topo-node-agent"),
    };
    cluster
        .nodes()
        .iter()
        .try_for_each(|node| node.kill(daemon).and_then(|()| node.start(daemon)))
}

fn kill_program(cluster: &Cluster, program: &str) -> Result<()> {
    let node = cluster.node(VICTIM)?;
    // None while the kubelet backs off from restarting it.
    for process in processes(node, program).unwrap_or_default() {
        let id = process.file_name().context("no process ID")?;
        node.command("busybox")
            .args(["kill", "-KILL"])
            .arg(id)
            .run()?;
    }
    Ok(())
}

fn judge(watched: &[Watched]) -> Vec<String> {
    println!(
        "\nMedians of each third.\n\n{:<32}{:>24}{:>18}",
        "", "resident MiB", "descriptors"
    );
    let mut grown = Vec::new();
    for Watched { name, readings, .. } in watched {
        let thirds = |value: fn(&Reading) -> f64| {
            let mut parts = readings.chunks(readings.len().div_ceil(3));
            [(); 3].map(|()| {
                let mut values = Vec::from_iter(parts.next().unwrap_or_default().iter().map(value));
                values.sort_by(f64::total_cmp);
                values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
            })
        };
        let (mib, open) = (
            thirds(|reading| reading.mib),
            thirds(|reading| reading.descriptors),
        );
        let (sizes, counts) = (
            mib.map(|mib| format!("{mib:>8.1}")),
            open.map(|open| format!("{open:>6}")),
        );
        println!("{name:<32}{}{}", sizes.concat(), counts.concat());
        let is_flat = mib[2] <= mib[1] + SLACK.mib && open[2] <= open[1] + SLACK.descriptors;
        grown.extend((!is_flat).then(|| format!("the growth of {name}")));
    }
    grown
}
