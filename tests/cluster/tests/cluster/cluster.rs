//! A cluster for one test.

use std::fmt::Debug;
use std::fs;
use std::ops::Deref;
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use topo_api::ClusterCapacity;
use topo_crds::{NodeTopology, NodeTopologyStatus};
use topo_rig::{Cluster, Daemon, KUBELET_DROP_INS, Run, Versions, sha256, wait_for};
use topo_testbed::{NAMESPACE, Node, PATIENCE, Programs};

pub const PAIR: &str = "topo.io/gpu-nic-pair";

/// The pods of the DaemonSet.
pub const AGENTS: &str = "topo:pods?labelSelector=app.kubernetes.io/component=node";

/// Short, so that a wait gets past a pod that has gone and asks its successor.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);

pub static PROGRAMS: LazyLock<Programs> = LazyLock::new(|| Programs::build().unwrap());

pub struct TestCluster {
    cluster: Cluster,
    name: String,
    began: Instant,
}

/// Each test has its own, so that a test removes only what its interrupted runs have left.
fn cluster_name() -> Result<String> {
    let test = thread::current().name().context("no test")?.to_owned();
    let digest = sha256(format!("{test} {:?}", Versions::chosen()?).as_bytes());
    let module = test.split("::").next().unwrap_or_default();
    Ok(format!(
        "test-{}-{}",
        module.replace('_', "-"),
        &digest[..4]
    ))
}

impl TestCluster {
    /// A cluster without Topo.
    pub fn start(nodes: &[Node]) -> Result<Self> {
        let (name, programs) = (cluster_name()?, &*PROGRAMS);
        let began = Instant::now();
        Cluster::down(&name)?;
        let cluster = topo_testbed::start(&name, nodes, programs);
        Ok(Self {
            cluster: cluster.inspect_err(|_| drop(Cluster::down(&name)))?,
            name,
            began,
        })
    }

    pub fn install(&self, helm_arguments: &[&str]) -> Result<()> {
        topo_testbed::install(self, helm_arguments)
    }

    pub fn status(&self, node: &str) -> Result<NodeTopologyStatus> {
        let object = self.object(&format!("nodetopology/{node}"))?;
        let object = NodeTopology::parse(&object.to_string())?;
        object.status.context("no status")
    }

    /// Waits until `view` of the node's status is `expected`.
    pub fn expect<T: PartialEq<U> + Debug, U: Debug>(
        &self,
        node: &str,
        view: impl Fn(NodeTopologyStatus) -> T,
        expected: U,
    ) -> Result<()> {
        eventually(|| self.status(node).map(&view), expected)
    }

    /// Waits until the scheduler may put this many of `resource` on the node.
    pub fn expect_allocatable(&self, node: &str, resource: &str, count: u32) -> Result<()> {
        eventually(|| self.allocatable(node, resource), count.to_string())
    }

    pub fn allocatable(&self, node: &str, resource: &str) -> Result<String> {
        let path = format!(".status.allocatable['{resource}']");
        self.field(&format!("node/{node}"), &path)
    }

    /// Waits until the operator would plan with so many free pairs in all. It learns of a change after the kubelet does.
    pub fn expect_plannable(&self, pairs: usize) -> Result<()> {
        let look = || {
            let room: ClusterCapacity =
                serde_json::from_str(&self.topo(&["capacity", "-o=json"])?)?;
            Ok(room.kinds.iter().map(|it| it.free_pairs).sum::<usize>())
        };
        eventually(look, pairs).context("the operator's count of free pairs")
    }

    /// Restarts a node's kubelet with these further settings.
    pub fn configure_kubelet(&self, node: &str, mut settings: Value) -> Result<()> {
        let node = self.node(node)?;
        settings["apiVersion"] = "kubelet.config.k8s.io/v1beta1".into();
        settings["kind"] = "KubeletConfiguration".into();
        node.stop(Daemon::Kubelet)?;
        fs::write(
            node.path(KUBELET_DROP_INS).join("test.conf"),
            settings.to_string(),
        )?;
        fs::remove_file(node.path("/var/lib/kubelet/cpu_manager_state"))?;
        node.start(Daemon::Kubelet)
    }

    /// The name of Topo's pod on a node.
    pub fn agent(&self, node: &str) -> Result<String> {
        let mut names = self.names(&format!("{AGENTS}&fieldSelector=spec.nodeName={node}"))?;
        names.pop().context("the node has no agent")
    }

    /// The Events that a field selector picks.
    pub fn events(&self, selector: &str, path: &str) -> Result<String> {
        self.field(
            &format!("events?fieldSelector={selector}"),
            &format!(".items[*]{path}"),
        )
    }

    /// What a container has written. The pod is in the namespace `default`.
    pub fn log(&self, pod: &str, container: &str) -> Result<String> {
        self.raw(&format!(
            "/api/v1/namespaces/default/pods/{pod}/log?container={container}"
        ))
    }

    /// Deletes every Job and pod of the namespace `default`.
    pub fn clear(&self) -> Result<()> {
        ["deployments", "jobs", "pods"]
            .into_iter()
            .try_for_each(|list| self.delete(list))
    }

    /// Does `work` in the hub's network, with the administrator's configuration.
    pub fn session<T: Send>(
        &self,
        work: impl AsyncFnOnce(Config) -> Result<T> + Send,
    ) -> Result<T> {
        let kubeconfig = Kubeconfig::read_from(self.kubeconfig())?;
        self.hub().in_network(|| {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            runtime.block_on(async {
                let mut config =
                    Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
                        .await?;
                config.proxy_url = None;
                work(config).await
            })
        })
    }

    /// The status and the body, of a server in the cluster.
    pub fn get(&self, address: &str, token: Option<&str>) -> Result<(u16, String)> {
        self.get_within(PATIENCE, address, token)
    }

    fn get_within(
        &self,
        timeout: Duration,
        address: &str,
        token: Option<&str>,
    ) -> Result<(u16, String)> {
        self.hub().in_network(|| {
            let config = ureq::Agent::config_builder()
                .proxy(None)
                .http_status_as_error(false);
            let mut request = config
                .timeout_global(Some(timeout))
                .build()
                .new_agent()
                .get(address);
            if let Some(token) = token {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            let mut answer = request.call().with_context(|| format!("GET {address}"))?;
            Ok((
                answer.status().as_u16(),
                answer.body_mut().read_to_string()?,
            ))
        })
    }

    /// One value of a Secret in Topo's namespace.
    pub fn secret(&self, name: &str, key: &str) -> Result<String> {
        let secret = self.raw(&format!("/api/v1/namespaces/{NAMESPACE}/secrets/{name}"))?;
        let mut data = serde_json::from_str::<Secret>(&secret)?
            .data
            .unwrap_or_default();
        Ok(String::from_utf8(
            data.remove(key).context("no such key")?.0,
        )?)
    }

    pub fn metrics_token(&self) -> Result<String> {
        self.secret("topo-metrics", "token")
    }

    /// Of one of Topo's pods.
    pub fn metrics_address(&self, pod: &str, port: u16) -> Result<String> {
        let address = self.field(&format!("{NAMESPACE}:pod/{pod}"), ".status.podIP")?;
        Ok(format!("http://{address}:{port}/metrics"))
    }

    /// All series of the pod that `find` names, once it answers. The API server's proxy would drop the token.
    pub fn metrics(&self, find: impl Fn() -> Result<String>, port: u16) -> Result<String> {
        wait_for("metrics", PATIENCE, || {
            let address = self.metrics_address(&find()?, port)?;
            let (status, body) =
                self.get_within(SCRAPE_TIMEOUT, &address, Some(&self.metrics_token()?))?;
            ensure!(status == 200, "{address} gives {status}: {body}");
            Ok(body)
        })
    }

    pub fn agent_metrics(&self, node: &str) -> Result<String> {
        self.metrics(|| self.agent(node), 8080)
    }

    /// Runs `kubectl topo`.
    pub fn topo(&self, arguments: &[&str]) -> Result<String> {
        self.hub().command(PROGRAMS.cli()).args(arguments).run()
    }
}

impl Deref for TestCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for TestCluster {
    /// The harness shows this only for a test that fails, and ahead of its error, so it is brief.
    fn drop(&mut self) {
        let text = |result: Result<String>| result.unwrap_or_else(|error| format!("{error:#}"));
        println!(
            "{}",
            text(self.kubectl([
                "get",
                "pods,nodetopologies,podtopologies,jobtopologies",
                "-A"
            ]))
        );
        let logs = format!(
            "-n {NAMESPACE} logs -lapp.kubernetes.io/name=topo --all-containers --prefix --tail=60"
        );
        let logs = text(self.kubectl(logs.split(' ')));
        let troubles = Vec::from_iter(logs.lines().filter(|line| !line.contains(" INFO ")));
        for line in &troubles[troubles.len().saturating_sub(8)..] {
            println!("{line:.260}");
        }
        let kept = PROGRAMS.image.with_file_name(format!("{}.log", self.name));
        if fs::write(&kept, logs).is_ok() {
            println!("Topo's last lines are in {}.", kept.display());
        }
        println!("{}", text(Cluster::down(&self.name).map(|_| String::new())));
        println!(
            "The cluster {} ran for {:.0?}.",
            self.name,
            self.began.elapsed()
        );
    }
}

pub fn eventually<T: PartialEq<U> + Debug, U: Debug>(
    look: impl Fn() -> Result<T>,
    expected: U,
) -> Result<()> {
    wait_for(&format!("{expected:?}"), PATIENCE, || {
        let found = look()?;
        ensure!(found == expected, "found {found:?}");
        Ok(())
    })
}

pub fn finding_codes(status: NodeTopologyStatus) -> Vec<String> {
    let findings = status.topology.machine.findings.into_iter();
    findings.map(|finding| finding.code).collect()
}

/// The reason in the condition `PairsOffered`.
pub fn offer_reason(status: NodeTopologyStatus) -> String {
    reason(status, "PairsOffered")
}

/// The reason in the condition `CpuSetEnforced`.
pub fn cpu_reason(status: NodeTopologyStatus) -> String {
    reason(status, "CpuSetEnforced")
}

pub fn reason(status: NodeTopologyStatus, kind: &str) -> String {
    let mut conditions = status.conditions.into_iter();
    let condition = conditions.find(|condition| condition.kind == kind);
    condition
        .map(|condition| condition.reason)
        .unwrap_or_default()
}
