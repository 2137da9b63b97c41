//! How soon small jobs leave the gate, and whether the real scheduler then follows their plans.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{sleep, timeout};
use topo_crds::PLACEMENT;
use topo_formats::DEFAULT_RESOURCE;
use topo_rig::{Cluster, Daemon};
use topo_testbed::PATIENCE;
use topo_topology::GpuVendor;
use topo_topology::placement::PodPlan;

use super::api::{self, Api, controlled_by};
use super::changes::follow;
use super::fleet::{Fleet, Node, namespace};
use super::release::Release;
use super::replica::Replica;
use super::{Progress, loading};

/// More than the scheduler looks at for one pod.
const FREE_NODES: usize = 1000;
const JOBS: usize = 200;
const SHAPES: [(usize, usize); 4] = [(1, 1), (2, 2), (2, 4), (3, 2)];
const PAUSE: Duration = Duration::from_millis(200);

pub struct Placing {
    /// For each job, from its last pod's creation until a watch shows that none has the gate.
    pub releases: Vec<Duration>,
    pub percent_as_planned: f64,
    pub peak_mib: f64,
}

/// What the watch has shown of one pod.
#[derive(Default)]
struct Seen {
    released: Option<Instant>,
    is_as_planned: Option<bool>,
}

pub fn measure(
    cluster: &Cluster,
    release: &Release,
    fleet: &Fleet,
    progress: &Progress,
) -> Result<Placing> {
    progress.step(format!("adding {FREE_NODES} free nodes"));
    let free = |number| Node {
        number,
        vendor: GpuVendor::Amd,
        offers_pairs: true,
        pods: Vec::new(),
    };
    let mut nodes = Vec::from_iter((fleet.nodes.len()..).take(FREE_NODES).map(free));
    api::session(cluster, async |api| {
        loading::load_nodes(api, &mut nodes, &[], &fleet.hardware, release, progress).await
    })?;
    cluster.hub().start(Daemon::Scheduler)?;
    let mut operator = Replica::start(cluster, release, 4)?;
    operator.wait_until_done(PATIENCE)?;

    progress.step(format!("placing {JOBS} jobs"));
    let seen = RefCell::new(HashMap::new());
    let (created, seen) = api::session(cluster, async move |api| {
        let pods = follow(api).await?.try_for_each(async |pod: Pod| {
            observe(&pod, seen.borrow_mut().entry(pod.name_any()).or_default());
            Ok(())
        });
        let work = async {
            let jobs = futures::stream::iter(0..JOBS).then(|number| submit(api, number));
            let created: Vec<_> = jobs.try_collect().await?;
            let is_bound = |pod| {
                seen.borrow()
                    .get(pod)
                    .is_some_and(|it: &Seen| it.is_as_planned.is_some())
            };
            while !created.iter().flat_map(|(_, pods)| pods).all(is_bound) {
                sleep(PAUSE).await;
            }
            anyhow::Ok(created)
        };
        tokio::select! {
            created = timeout(PATIENCE * 2, work) => Ok((created.context("not every pod got a node")??, seen.take())),
            ended = pods => bail!("the bench's watch has ended: {ended:?}"),
        }
    })?;
    let release = |(time, pods): &(Instant, Vec<String>)| {
        Some(pods.iter().filter_map(|pod| seen[pod].released).max()? - *time)
    };
    let as_planned = seen.values().filter(|pod| pod.is_as_planned == Some(true));
    let placing = Placing {
        releases: created.iter().filter_map(release).collect(),
        percent_as_planned: 100.0 * as_planned.count() as f64 / seen.len() as f64,
        peak_mib: operator.peak_mib()?,
    };
    operator.stop().map(|()| placing)
}

fn observe(pod: &Pod, seen: &mut Seen) {
    let Some(spec) = pod
        .spec
        .as_ref()
        .filter(|spec| spec.scheduling_gates.is_none())
    else {
        return;
    };
    seen.released.get_or_insert_with(Instant::now);
    let plan = pod.annotations().get(PodPlan::ANNOTATION);
    let planned = plan.and_then(|json| serde_json::from_str::<PodPlan>(json).ok()?.node);
    seen.is_as_planned = spec
        .node_name
        .as_ref()
        .map(|node| Some(node) == planned.as_ref());
}

/// The pods come with the gate, since no Service leads to this operator. Returns when the last was stored, and their names.
async fn submit(api: &Api, number: usize) -> Result<(Instant, Vec<String>)> {
    sleep(PAUSE).await;
    let ((pods, pairs), name, namespace) = (
        SHAPES[number % SHAPES.len()],
        format!("placed-{number}"),
        namespace(number),
    );
    let mut spec = json!({
        "restartPolicy": "Never",
        "containers": [{"name": "main", "image": "runner", "resources": {"limits": {"cpu": pairs * 12, DEFAULT_RESOURCE: pairs}}}],
        // No controller takes the taint off a new node.
        "tolerations": [{"operator": "Exists"}],
    });
    let job = json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"namespace": namespace, "name": name},
        "spec": {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "template": {"spec": spec}},
    });
    let owners = controlled_by(&api.create(&job).await?);
    spec["schedulingGates"] = json!([{"name": PLACEMENT}]);
    let names = Vec::from_iter((0..pods).map(|index| format!("{name}-{index}")));
    for (index, name) in names.iter().enumerate() {
        let labels = json!({"batch.kubernetes.io/job-completion-index": index.to_string()});
        let metadata = json!({"namespace": namespace, "name": name, "labels": labels, "ownerReferences": owners});
        api.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
            .await?;
    }
    Ok((Instant::now(), names))
}
