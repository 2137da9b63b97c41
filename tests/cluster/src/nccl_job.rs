//! The job `pretrain`: three pods with two pairs each, whose six ranks run the real NCCL.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use topo_rig::nccl::{RankProgram, Release, SYSFS_FOLDERS};
use topo_rig::{Cluster, MACHINE_ROOT, NCCL_IMAGE, build_nccl_image, files, wait_for};

use crate::PATIENCE;

/// Its JobTopology.
pub const VIEW: &str = "jobtopology/job-pretrain";
/// How many rings it has, and as many trees.
pub const CHANNELS: u32 = 4;
const PODS: usize = 3;
/// The simulated GPUs are those that Topo has granted. NCCL learns its NICs from Topo's variables.
const SCRIPT: &str = r#"
export SIMULATED_GPUS=$(grep '"gpu":' /opt/topo/allocation.json | cut -d'"' -f4 | paste -sd,)
for gpu in 0 1; do
  rank=$((JOB_COMPLETION_INDEX * 2 + gpu))
  nccl-rank /nccl/libnccl.so.2 /shared/id $rank 6 $gpu compute all-gather all-reduce send-receive repeat &
  echo $! > /tmp/$rank.pid
done
wait
"#;

/// The running job.
pub struct NcclJob {
    /// In the order of their ranks.
    pub pods: Vec<Pod>,
}

/// One of its pods.
pub struct Pod {
    /// Its name.
    pub name: String,
    /// Its IP address.
    pub address: String,
}

impl NcclJob {
    /// Starts it on these nodes, which must have H100s, and waits until every rank has joined.
    pub fn start(cluster: &Cluster, nodes: &[&str]) -> Result<Self> {
        Self::submit(cluster, &Self::with_profiler(cluster, nodes)?)
    }

    /// Creates the same job with no pods, for somebody to resume.
    pub fn create_suspended(cluster: &Cluster, nodes: &[&str]) -> Result<()> {
        let mut job = Self::with_profiler(cluster, nodes)?;
        job["spec"]["suspend"] = true.into();
        cluster.apply(&job.to_string()).map(drop)
    }

    fn with_profiler(cluster: &Cluster, nodes: &[&str]) -> Result<Value> {
        let mut job = Self::prepare(cluster, nodes)?;
        let pod = &mut job["spec"]["template"];
        pod["metadata"] = json!({"annotations": {"topo.io/collectives": "true"}});
        if let Some(variables) = pod["spec"]["containers"][0]["env"].as_array_mut() {
            variables.push(json!({"name": "NCCL_DEBUG", "value": "INFO"}));
        }
        Ok(job)
    }

    /// Loads the image, and returns a manifest that asks nothing of Topo but pairs.
    pub fn prepare(cluster: &Cluster, nodes: &[&str]) -> Result<Value> {
        cluster.load_image(&build_nccl_image(
            &RankProgram::build()?,
            cluster.directory(),
        )?)?;
        // Every node sees this folder, as it would a shared file system.
        let shared = cluster.directory().join("pretrain");
        files::create_directory(&shared)?;
        manifest(Release::chosen()?, &shared, nodes)
    }

    /// Starts such a manifest, and waits until every rank has joined.
    pub fn submit(cluster: &Cluster, manifest: &Value) -> Result<Self> {
        cluster.apply(&manifest.to_string())?;

        let job = wait_for("the job's pods to run", PATIENCE, || Self::find(cluster))?;
        wait_for("every rank to have joined", PATIENCE, || {
            job.pods.iter().try_for_each(|Pod { name, .. }| {
                let log = cluster.raw(&format!("/api/v1/namespaces/default/pods/{name}/log"))?;
                ensure!(
                    log.matches("has joined.").count() == 2,
                    "{name} says:\n{log}"
                );
                Ok(())
            })
        })?;
        Ok(job)
    }

    fn find(cluster: &Cluster) -> Result<Self> {
        let running = cluster
            .object("pods?labelSelector=job-name=pretrain&fieldSelector=status.phase=Running")?;
        let pod = |pod: &Value| {
            Some(Pod {
                name: pod["metadata"]["name"].as_str()?.to_owned(),
                address: pod["status"]["podIP"].as_str()?.to_owned(),
            })
        };
        let running = running["items"].as_array().into_iter().flatten();
        let pods = Vec::from_iter(running.filter_map(pod));
        ensure!(pods.len() == PODS, "{} of them do", pods.len());
        Ok(Self { pods })
    }

    /// Runs a script in one of the pods.
    pub fn shell(&self, cluster: &Cluster, pod: usize, script: &str) -> Result<String> {
        cluster.kubectl(["exec", &self.pods[pod].name, "--", "sh", "-c", script])
    }

    /// Sends a rank a signal, such as `STOP`.
    pub fn signal(&self, cluster: &Cluster, rank: usize, signal: &str) -> Result<()> {
        let kill = format!("kill -{signal} $(cat /tmp/{rank}.pid)");
        self.shell(cluster, rank / 2, &kill).map(drop)
    }

    /// Keeps rank 3 from its next operation, and waits until the job counts as hung.
    pub fn hang(&self, cluster: &Cluster) -> Result<()> {
        self.signal(cluster, 3, "USR2")?;
        wait_for("the job to count as hung", PATIENCE, || {
            let latest = verdicts_but_stragglers(cluster, VIEW)?
                .into_iter()
                .next()
                .context("no verdict")?;
            ensure!(
                latest["kind"] == "Hung" && latest["until"].is_null(),
                "{latest}"
            );
            Ok(())
        })
    }
}

/// A JobTopology's verdicts, the latest first. A busy machine makes real stragglers, so no test can count on those.
pub fn verdicts_but_stragglers(cluster: &Cluster, view: &str) -> Result<Vec<Value>> {
    let view = cluster.object(view)?;
    let all = view["status"]["verdicts"].as_array().into_iter().flatten();
    Ok(all
        .filter(|it| it["kind"] != "Straggler")
        .cloned()
        .collect())
}

fn manifest(release: Release, shared: &Path, nodes: &[&str]) -> Result<Value> {
    // The library has 400 MB, which is too much for an image that every node imports.
    let mut mounts = vec![
        (release.fetch()?, "/nccl/libnccl.so.2".to_owned()),
        (shared.to_owned(), "/shared".to_owned()),
    ];
    mounts.extend(
        SYSFS_FOLDERS.map(|folder| (Path::new(MACHINE_ROOT).join(folder), format!("/{folder}"))),
    );
    // A rank needs more than the 64 MiB that a container has by default.
    let mut volumes = vec![json!({"name": "shm", "emptyDir": {"medium": "Memory"}})];
    let mut volume_mounts = vec![json!({"name": "shm", "mountPath": "/dev/shm"})];
    for (number, (source, target)) in mounts.iter().enumerate() {
        let name = format!("host-{number}");
        volumes.push(json!({"name": name, "hostPath": {"path": source}}));
        volume_mounts
            .push(json!({"name": name, "mountPath": target, "readOnly": source != shared}));
    }

    let channels = CHANNELS.to_string();
    let variables = [
        ("NCCL_SOCKET_IFNAME", "eth0"),
        ("NCCL_ALGO", release.tree_setting()),
        ("NCCL_MIN_NCHANNELS", &channels),
        ("NCCL_MAX_NCHANNELS", &channels),
    ];
    let container = json!({
        "name": "main", "image": NCCL_IMAGE, "command": ["sh", "-c", SCRIPT],
        "env": variables.map(|(name, value)| json!({"name": name, "value": value})),
        "volumeMounts": volume_mounts,
        "securityContext": {"capabilities": {"add": ["IPC_LOCK", "NET_ADMIN"]}},
        // Without a request, a busy machine can starve a rank for seconds.
        "resources": {"limits": {"topo.io/gpu-nic-pair": 2}, "requests": {"cpu": "300m"}},
    });
    let on_nodes = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": nodes});
    let required = json!({"nodeSelectorTerms": [{"matchExpressions": [on_nodes]}]});
    let spread = json!({
        "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"job-name": "pretrain"}},
    });
    let pod = json!({
        "spec": {
            "restartPolicy": "Never", "terminationGracePeriodSeconds": 0,
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
            "topologySpreadConstraints": [spread], "containers": [container], "volumes": volumes,
        },
    });
    let spec = json!({"completionMode": "Indexed", "completions": PODS, "parallelism": PODS, "template": pod});
    Ok(
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "pretrain"}, "spec": spec}),
    )
}
