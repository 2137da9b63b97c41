//! How long a change takes from the API server's answer until watches show it in both views.
//!
//! Changes run in lanes, each with nodes of its own. Half of the lanes are in the large job. In half
//! a pod is replaced, and in the others a node reports that a pod has a fault, or no longer has it.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use futures::future::try_join_all;
use futures::{Stream, TryStreamExt};
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{sleep_until, timeout};
use topo_crds::{JobTopology, JobTopologyStatus, PodTopology};
use topo_topology::alignment::Alignment;

use super::api::Api;
use super::fleet::{Fault, Fleet, Kind, LARGE_JOB, Node, Pod, Workload};
use super::objects;
use super::reports::Hardware;

/// In the large job, and as many again outside it.
const LANES: usize = 10;
/// Each lane makes one change in each period: in all 320, at five a second.
const PERIODS: u32 = 16;
const PERIOD: Duration = Duration::from_secs(4);
const DEADLINE: Duration = Duration::from_secs(60);

pub struct Delay {
    pub sort: Sort,
    pub is_in_large_job: bool,
    pub time: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sort {
    NewPod,
    NewReport,
}

pub async fn make(api: &Api, fleet: &mut Fleet) -> Result<Vec<Delay>> {
    let (sender, seen) = watch::channel(Seen::default());
    let pods = follow(api).await?.try_for_each(async |view: PodTopology| {
        let alignment = view.status.as_ref().map(|status| status.view.alignment);
        sender.send_modify(|seen| seen.pods.extend(alignment.map(|it| (view.name_any(), it))));
        Ok(())
    });
    let jobs = follow(api).await?.try_for_each(async |view: JobTopology| {
        let named = view.status.map(|it| (it.workload.name.clone(), it));
        sender.send_modify(|seen| seen.jobs.extend(named));
        Ok(())
    });
    let stage = Stage {
        api,
        hardware: &fleet.hardware,
        workloads: &fleet.workloads,
        seen,
        start: Instant::now(),
    };
    let lanes = lanes(&mut fleet.nodes, &fleet.workloads).into_iter();
    let lanes = lanes
        .enumerate()
        .map(|(number, places)| stage.run_lane(number, places));
    let ended = tokio::select! {
        delays = try_join_all(lanes) => return Ok(delays?.into_iter().flatten().collect()),
        ended = pin!(pods) => ended,
        ended = pin!(jobs) => ended,
    };
    ended.context("the bench's watch has failed")?;
    bail!("the bench's watch has ended before the changes did")
}

/// The objects of a kind that are written from now on.
pub async fn follow<K>(api: &Api) -> Result<impl Stream<Item = Result<K>>>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
{
    let api = kube::Api::<K>::all(api.client.clone());
    let list = api.list_metadata(&ListParams::default().limit(1)).await?;
    let version = list.metadata.resource_version.unwrap_or_default();
    let events = api.watch(&WatchParams::default(), &version).await?;
    Ok(events.err_into().try_filter_map(async |event| match event {
        WatchEvent::Added(object) | WatchEvent::Modified(object) => Ok(Some(object)),
        WatchEvent::Error(status) => bail!("{}", status.message),
        _ => Ok(None),
    }))
}

/// A node, and the position of the pod on it that changes.
type Place<'a> = (&'a mut Node, usize);

fn lanes<'a>(nodes: &'a mut [Node], workloads: &[Workload]) -> Vec<Vec<Place<'a>>> {
    // A StatefulSet's new pod would have its old one's name, by which the views are told apart.
    let is_fit =
        |pod: &Pod| pod.fault.is_none() && workloads[pod.workload].kind != Kind::StatefulSet;
    let mut rng = Rng::with_seed(1);
    let mut places = Vec::from_iter(nodes.iter_mut().filter_map(|node| {
        let fit = (0..node.pods.len()).filter(|&position| is_fit(&node.pods[position]));
        let position = rng.choice(Vec::from_iter(fit))?;
        Some((node, position))
    }));
    rng.shuffle(&mut places);
    let (large, small): (Vec<_>, Vec<_>) = places
        .into_iter()
        .partition(|(node, position)| node.pods[*position].workload == LARGE_JOB);
    let mut lanes = Vec::from_iter((0..2 * LANES).map(|_| Vec::new()));
    for (first, places) in [(0, large), (LANES, small)] {
        for (number, place) in places.into_iter().enumerate() {
            lanes[first + number % LANES].push(place);
        }
    }
    lanes
}

/// The latest views that the watches have brought, by the name of their pod or workload.
#[derive(Default)]
struct Seen {
    pods: HashMap<String, Alignment>,
    jobs: HashMap<String, JobTopologyStatus>,
}

impl Seen {
    /// Whether the pod's view, and whether the job's, gives the pod this verdict.
    fn shows(&self, job: &str, pod: &str, verdict: Alignment) -> [bool; 2] {
        let in_job = self.jobs.get(job).is_some_and(|job| {
            let is_cut = job.members.len() < job.summary.members as usize;
            match job.members.iter().find(|member| member.pod == pod) {
                Some(member) => member.alignment == Some(verdict),
                // Of a large job, the members with a fault are listed first.
                None => is_cut && verdict == Alignment::Aligned,
            }
        });
        [self.pods.get(pod) == Some(&verdict), in_job]
    }
}

struct Stage<'a> {
    api: &'a Api,
    hardware: &'a Hardware,
    workloads: &'a [Workload],
    seen: watch::Receiver<Seen>,
    start: Instant,
}

impl Stage<'_> {
    async fn run_lane(&self, number: usize, mut places: Vec<Place<'_>>) -> Result<Vec<Delay>> {
        ensure!(!places.is_empty(), "there are too few pods to change");
        let sort = [Sort::NewPod, Sort::NewReport][number % 2];
        let (mut rng, mut delays) = (Rng::with_seed(number as u64), Vec::new());
        for period in 0..PERIODS {
            let due = self.start + PERIOD * period + PERIOD.mul_f64(rng.f64());
            sleep_until(due.into()).await;
            let turn = period as usize % places.len();
            let (node, position) = &mut places[turn];
            let time = match sort {
                Sort::NewPod => self.replace_pod(node, *position).await?,
                Sort::NewReport => self.change_report(node, *position).await?,
            };
            delays.push(Delay {
                sort,
                is_in_large_job: node.pods[*position].workload == LARGE_JOB,
                time,
            });
        }
        Ok(delays)
    }

    /// The new pod has a fault, so that the large job's view must name it.
    async fn replace_pod(&self, node: &mut Node, position: usize) -> Result<Duration> {
        let pod = &mut node.pods[position];
        let workload = &self.workloads[pod.workload];
        let old = workload.pod_name(pod);
        pod.generation += 1;
        (pod.uid, pod.fault) = (None, Some(Fault::WrongVariable));
        self.api.delete_pod(&workload.namespace, &old).await?;
        // The report goes first, so that the pod is all that the views wait for.
        let report = self.hardware.report(node, self.workloads);
        self.api.report(&report).await?;
        let pod = &node.pods[position];
        let object = objects::pod(node, pod, workload);
        let (stored, time) = self.timed(pod, self.api.create(&object)).await?;
        let status = objects::running(&stored, node);
        self.api.set_status(stored, status).await?;
        Ok(time)
    }

    async fn change_report(&self, node: &mut Node, position: usize) -> Result<Duration> {
        let fault = &mut node.pods[position].fault;
        *fault = fault.xor(Some(Fault::LowMemlock));
        let report = self.hardware.report(node, self.workloads);
        let write = self.api.report(&report);
        Ok(self.timed(&node.pods[position], write).await?.1)
    }

    async fn timed<T>(
        &self,
        pod: &Pod,
        write: impl Future<Output = Result<T>>,
    ) -> Result<(T, Duration)> {
        let (workload, verdict) = (&self.workloads[pod.workload], pod.verdict());
        let name = workload.pod_name(pod);
        let shows = |seen: &Seen| seen.shows(&workload.name, &name, verdict);
        ensure!(
            shows(&self.seen.borrow()) == [false; 2],
            "{name} shows as {verdict} before the change that makes it so"
        );
        let answer = write.await?;
        let (answered, mut seen) = (Instant::now(), self.seen.clone());
        let shown = timeout(DEADLINE, seen.wait_for(|seen| shows(seen) == [true; 2])).await;
        shown.with_context(|| {
            let [in_pod, in_job] = shows(&self.seen.borrow());
            format!(
                "waited {DEADLINE:?} for {name} to show as {verdict} \
                 (in its own view: {in_pod}; in its job's: {in_job})"
            )
        })??;
        Ok((answer, answered.elapsed()))
    }
}
