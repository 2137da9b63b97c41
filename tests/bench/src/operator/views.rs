//! Whether the stored views are the ones that the fleet calls for.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use topo_crds::{JobTopology, PodTopology};
use topo_topology::alignment::Alignment;

use super::api::Api;
use super::fleet::Fleet;

/// The bytes of the largest object of each kind, managed fields included.
#[derive(Clone, Copy)]
pub struct Largest {
    pub node: usize,
    pub pod: usize,
    pub job: usize,
}

impl Largest {
    pub fn max_each(self, other: Self) -> Self {
        Self {
            node: self.node.max(other.node),
            pod: self.pod.max(other.pod),
            job: self.job.max(other.job),
        }
    }
}

#[derive(Debug, PartialEq)]
struct Gist {
    alignment: Alignment,
    pods: usize,
    gpus: usize,
}

/// Fails for a view that is wrong, missing or one too many.
pub async fn check(api: &Api, fleet: &Fleet) -> Result<Largest> {
    let (mut pods, mut jobs) = expected(fleet);
    let pod = api.read_all("podtopologies", |json| {
        let view: PodTopology = serde_json::from_str(json)?;
        let status = view.status.context("a PodTopology has no status")?;
        let gist = Gist {
            alignment: status.view.alignment,
            pods: 1,
            gpus: status.summary.gpus.unwrap_or(0) as usize,
        };
        let name = view.metadata.name.unwrap_or_default();
        tick_off(&mut pods, &name, gist, status.summary.reason)
    });
    let pod = pod.await?;
    let job = api.read_all("jobtopologies", |json| {
        let view: JobTopology = serde_json::from_str(json)?;
        let status = view.status.context("a JobTopology has no status")?;
        let gist = Gist {
            alignment: status.alignment,
            pods: status.summary.members as usize,
            gpus: status.summary.gpus.unwrap_or(0) as usize,
        };
        tick_off(
            &mut jobs,
            &status.workload.name,
            gist,
            status.summary.reason,
        )
    });
    let job = job.await?;
    if let Some(name) = pods.keys().chain(jobs.keys()).next() {
        let (pods, jobs) = (pods.len(), jobs.len());
        bail!("{pods} pods and {jobs} jobs have no view, such as {name}");
    }
    let node = api.read_all("nodetopologies", |_| Ok(())).await?;
    Ok(Largest { node, pod, job })
}

/// Of the pods and of the workloads, by name.
fn expected(fleet: &Fleet) -> (HashMap<String, Gist>, HashMap<String, Gist>) {
    let (mut pods, mut jobs) = (HashMap::new(), HashMap::new());
    for pod in fleet.pods() {
        let workload = &fleet.workloads[pod.workload];
        let gist = |pods| Gist {
            alignment: pod.verdict(),
            pods,
            gpus: pods * workload.gpus_per_pod,
        };
        pods.insert(workload.pod_name(pod), gist(1));
        let job = jobs
            .entry(workload.name.clone())
            .or_insert(gist(workload.size));
        job.alignment = job.alignment.min(pod.verdict());
    }
    (pods, jobs)
}

fn tick_off(
    expected: &mut HashMap<String, Gist>,
    name: &str,
    found: Gist,
    reason: Option<String>,
) -> Result<()> {
    let wanted = expected.remove(name);
    let wanted = wanted.with_context(|| format!("a view of {name} is one too many"))?;
    ensure!(
        found == wanted,
        "the view of {name} has {found:?} for the reason {reason:?}, and should have {wanted:?}"
    );
    Ok(())
}
