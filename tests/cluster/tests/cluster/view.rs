//! Reads the views, and makes the workloads that have them.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use topo_crds::{JobTopologyStatus, PodTopologyStatus};
use topo_rig::wait_for;
use topo_testbed::PATIENCE;
use topo_topology::alignment::Alignment;
use topo_topology::{Finding, Severity, join};

use crate::cluster::{PAIR, TestCluster, eventually};
use crate::pod::container;

impl TestCluster {
    pub fn pod_view(&self, name: &str) -> Result<PodTopologyStatus> {
        self.view("podtopology", name)
    }

    pub fn job_view(&self, name: &str) -> Result<JobTopologyStatus> {
        self.view("jobtopology", name)
    }

    fn view<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Result<T> {
        let json = self.field(&format!("{kind}/{name}"), ".status")?;
        serde_json::from_str(&json).context(json)
    }

    /// Waits for an alignment followed by the codes of all warnings and errors, in order.
    pub fn expect_pod(&self, name: &str, expected: &str) -> Result<PodTopologyStatus> {
        let look = || {
            self.pod_view(name)
                .map(|status| verdict(status.view.alignment, &status.view.findings))
        };
        eventually(look, expected).context(name.to_owned())?;
        self.pod_view(name)
    }

    pub fn expect_job(&self, name: &str, expected: &str) -> Result<JobTopologyStatus> {
        let look = || {
            self.job_view(name)
                .map(|status| verdict(status.alignment, &status.findings))
        };
        eventually(look, expected).context(name.to_owned())?;
        self.job_view(name)
    }

    /// Waits until nothing has been written for some seconds, and gives the [`writes`](Self::writes) so far.
    pub fn await_quiet(&self) -> Result<Vec<String>> {
        wait_for("the writes to end", PATIENCE, || {
            let before = self.writes()?;
            sleep(Duration::from_secs(5));
            ensure!(self.writes()? == before, "they go on");
            Ok(before)
        })
    }

    /// The API server's counts of the writes to Topo's kinds.
    pub fn writes(&self) -> Result<Vec<String>> {
        let metrics = self.raw("/metrics")?;
        let counters = metrics
            .lines()
            .filter(|line| line.starts_with("apiserver_request_total{"));
        let is_read = |line: &str| {
            ["GET", "LIST", "WATCH"]
                .iter()
                .any(|verb| line.contains(&format!("verb=\"{verb}\"")))
        };
        let writes = counters.filter(|line| line.contains("group=\"topo.io\"") && !is_read(line));
        Ok(writes.map(str::to_owned).collect())
    }
}

fn verdict(alignment: Alignment, findings: &[Finding]) -> String {
    let serious = findings
        .iter()
        .filter(|finding| finding.severity != Severity::Info);
    let codes = serious.map(|finding| finding.code.clone());
    join([alignment.to_string()].into_iter().chain(codes), " ")
}

/// A pod as RDMA jobs write it, one to a node among those of its `app`. It ends well on SIGUSR1.
pub fn template(app: &str, pairs: usize) -> Value {
    let mut main = container("main", json!({PAIR: pairs}));
    main["command"][2] = "trap 'exit 0' USR1; trap 'exit 1' TERM; sleep 100000 & wait".into();
    main["securityContext"] = json!({"capabilities": {"add": ["IPC_LOCK"]}});
    let apart = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}});
    json!({
        "metadata": {"labels": {"app": app}},
        "spec": {
            "containers": [main],
            "terminationGracePeriodSeconds": 1,
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        },
    })
}

pub fn indexed_job(name: &str, pods: usize, pairs: usize) -> Value {
    let mut template = template(name, pairs);
    template["spec"]["restartPolicy"] = "Never".into();
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "template": template},
    })
}
