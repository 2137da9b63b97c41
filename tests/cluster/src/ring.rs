//! The job `pretrain`: three pods of two ranks each, which run the ring in `tests/ring`.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use topo_rig::{Cluster, RING_IMAGE, build_ring_image, wait_for};

use crate::PATIENCE;

/// Its JobTopology.
pub const VIEW: &str = "jobtopology/job-pretrain";
const PODS: usize = 3;
/// Each rank uses another version of the profiler's interface. The cluster has no DNS, so a pod is
/// told the next one's address.
const SCRIPT: &str = r#"
until [ -s /tmp/next ]; do sleep 0.2; done
for local in 1 2; do
  rank=$((JOB_COMPLETION_INDEX * 2 + local - 1))
  [ $local = 1 ] && next=127.0.0.1 || next=$(cat /tmp/next)
  ring $((rank + 1)) $rank 6 $next 29500 $(echo $TOPO_GPUS | cut -d, -f$local) $(echo $TOPO_NICS | cut -d, -f$local) &
  echo $! > /tmp/$rank.pid
done
wait
"#;

/// Its pods' names and addresses, in order.
pub struct Ring(pub Vec<(String, String)>);

impl Ring {
    /// Starts it on AMD nodes, and waits until the pods know each other.
    pub fn start(cluster: &Cluster, host_network: bool) -> Result<Self> {
        cluster.load_image(&build_ring_image(cluster.directory())?)?;
        let container = json!({
            "name": "main", "image": RING_IMAGE, "command": ["sh", "-c", SCRIPT],
            "securityContext": {"capabilities": {"add": ["IPC_LOCK", "NET_ADMIN"]}},
            "resources": {"limits": {"topo.io/gpu-nic-pair": 2}},
        });
        let spread = json!({
            "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"job-name": "pretrain"}},
        });
        let pod = json!({
            "metadata": {"annotations": {"topo.io/collectives": "true"}},
            "spec": {
                "restartPolicy": "OnFailure", "terminationGracePeriodSeconds": 0, "hostNetwork": host_network,
                "nodeSelector": {"topo.io/gpu-vendor": "amd"}, "containers": [container],
                "topologySpreadConstraints": [spread],
            },
        });
        let spec = json!({"completionMode": "Indexed", "completions": PODS, "parallelism": PODS, "template": pod});
        cluster.apply(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "pretrain"}, "spec": spec}).to_string())?;
        let ring = wait_for("the ring's pods to run", PATIENCE, || {
            let columns = "-o=custom-columns=:.metadata.name,:.status.podIP";
            let running = cluster.kubectl([
                "get",
                "pods",
                "-ljob-name=pretrain",
                "--field-selector=status.phase=Running",
                "--no-headers",
                columns,
            ])?;
            let pods = Vec::from_iter(
                running
                    .lines()
                    .filter_map(|line| line.split_once(' '))
                    .map(|(name, address)| (name.to_owned(), address.trim().to_owned())),
            );
            ensure!(pods.len() == PODS, "{running}");
            Ok(Self(pods))
        })?;
        for pod in 0..PODS {
            ring.shell(
                cluster,
                pod,
                &format!("echo {} > /tmp/next", ring.0[(pod + 1) % PODS].1),
            )?;
        }
        wait_for("every rank to have joined", PATIENCE, || {
            for (pod, _) in &ring.0 {
                ensure!(
                    cluster
                        .kubectl(["logs", pod])?
                        .matches("Init COMPLETE")
                        .count()
                        == 2,
                    "not in {pod}"
                );
            }
            Ok(())
        })?;
        Ok(ring)
    }

    /// Runs a script in one of the pods.
    pub fn shell(&self, cluster: &Cluster, pod: usize, script: &str) -> Result<String> {
        cluster.kubectl(["exec", &self.0[pod].0, "--", "sh", "-c", script])
    }

    /// Sends a rank a signal, such as `STOP`.
    pub fn signal(&self, cluster: &Cluster, rank: usize, signal: &str) -> Result<()> {
        self.shell(
            cluster,
            rank / 2,
            &format!("kill -{signal} $(cat /tmp/{rank}.pid)"),
        )
        .map(drop)
    }

    /// The job's verdicts, the latest first.
    pub fn verdicts(cluster: &Cluster) -> Result<Vec<Value>> {
        let view: Value = serde_json::from_str(&cluster.kubectl(["get", VIEW, "-o=json"])?)?;
        Ok(view["status"]["verdicts"]
            .as_array()
            .cloned()
            .unwrap_or_default())
    }

    /// Keeps rank 3 from its next operation, and waits until the job counts as hung.
    pub fn hang(&self, cluster: &Cluster) -> Result<()> {
        self.signal(cluster, 3, "USR2")?;
        wait_for("the job to count as hung", PATIENCE, || {
            let latest = Self::verdicts(cluster)?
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
