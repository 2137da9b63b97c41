//! What the live view reads of the model.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use topo_crds::JobPhase;
use topo_topology::Allocation;
use topo_topology::alignment::{PodView, Share};

use super::Model;
use crate::records::{Key, NodeReport, Pod, StoredJob};
use crate::settings::Settings;
use crate::workload::Coupling;

/// A pod that holds GPUs on a node.
pub struct Holder<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    /// One for each container and resource.
    pub allocations: Vec<&'a Allocation>,
    /// These three are None while the pod is known only from its node's report.
    pub pod: Option<&'a Pod>,
    pub share: Option<&'a Share>,
    pub job: Option<(&'a Key, &'a StoredJob)>,
    /// None if it works alone.
    pub team: Option<Team<'a>>,
    view: OnceCell<Option<PodView>>,
}

/// Pods that work in step: a job, or one group of a LeaderWorkerSet.
pub type Team<'a> = (&'a Key, Option<u32>);

impl Holder<'_> {
    pub fn view(&self, report: &NodeReport) -> Option<&PodView> {
        let make = || PodView::new(&report.topology, &self.pod?.spec, &self.allocations);
        self.view.get_or_init(make).as_ref()
    }
}

impl Model {
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn reports(&self) -> impl Iterator<Item = (&Arc<str>, &NodeReport)> {
        self.nodes.reports()
    }

    pub fn report(&self, node: &str) -> Option<(&str, &NodeReport)> {
        self.nodes.named_report(node)
    }

    /// None unless the pod is an agent, and ready.
    pub fn node_of_agent(&self, pod: &Key) -> Option<Arc<str>> {
        self.nodes.node_of_agent(pod).cloned()
    }

    pub fn agent_count(&self) -> usize {
        self.nodes.agents().size_hint().0
    }

    /// Those that have pods which ask for devices, or a job's view.
    pub fn namespaces(&self) -> BTreeSet<Arc<str>> {
        let names = BTreeSet::from_iter(
            self.pods
                .keys()
                .chain(self.job_views.keys())
                .map(|key| &key.namespace),
        );
        names.into_iter().cloned().collect()
    }

    /// The pods that have a view and have not ended.
    pub fn live_pods(&self) -> impl Iterator<Item = &Key> {
        let pods = self.pods.iter();
        pods.filter(|(_, tracked)| tracked.share.is_some() && tracked.pod.ended.is_none())
            .map(|(key, _)| key)
    }

    pub fn pod(&self, key: &Key) -> Option<&Pod> {
        Some(&self.pods.get(key)?.pod)
    }

    /// The jobs that have not finished.
    pub fn live_jobs(&self) -> impl Iterator<Item = (&Key, &StoredJob)> {
        let jobs = self.job_views.iter();
        jobs.filter(|(_, job)| {
            job.verdict
                .is_some_and(|(phase, _)| phase != JobPhase::Finished)
        })
    }

    /// Those too that have finished.
    pub fn jobs(&self) -> impl Iterator<Item = (&Key, &StoredJob)> {
        self.job_views
            .iter()
            .filter(|(_, job)| job.verdict.is_some())
    }

    /// All that ask for GPUs or hold some, also those that wait or have ended.
    pub fn gpu_pods(&self) -> impl Iterator<Item = &Key> {
        let pods = self.pods.iter();
        pods.filter(|(_, it)| it.pod.asks_for_gpus || it.share.is_some())
            .map(|(key, _)| key)
    }

    pub fn share(&self, pod: &Key) -> Option<&Share> {
        self.pods.get(pod)?.share.as_deref()
    }

    pub fn jobs_on(&self, node: &Arc<str>) -> impl Iterator<Item = Key> {
        self.pods_by_node
            .get(node)
            .filter_map(|pod| self.job_of(pod))
    }

    pub fn is_unreachable(&self, node: &str) -> bool {
        self.placer.is_unreachable(node)
    }

    pub fn job(&self, key: &Key) -> Option<&StoredJob> {
        self.job_views.get(key)
    }

    pub fn job_of(&self, pod: &Key) -> Option<Key> {
        Some(pod.sibling(&self.pods.get(pod)?.membership.as_ref()?.job))
    }

    pub fn nodes_of_job(&self, job: &Key) -> BTreeSet<&str> {
        let pods = self.pods_by_job.get(job).filter_map(|key| self.pod(key));
        pods.filter_map(|pod| pod.node.as_deref()).collect()
    }

    pub fn holders<'a>(&'a self, node: &str, report: &'a NodeReport) -> Vec<Holder<'a>> {
        let by_pod = report
            .allocations
            .chunk_by(|a, b| (&a.namespace, &a.pod) == (&b.namespace, &b.pod));
        let holder = |allocations: &'a [Allocation]| {
            let first = allocations.first()?;
            let key = Key::new(&first.namespace, &first.pod);
            let tracked = self
                .pods
                .get(&key)
                .filter(|tracked| tracked.pod.node.as_deref() == Some(node));
            let membership = tracked.and_then(|tracked| tracked.membership.as_ref());
            let job = membership
                .and_then(|membership| self.job_views.get_with_key(&key.sibling(&membership.job)));
            let team = job.zip(membership).filter(|((_, job), member)| {
                !job.trouble.is_independent && member.coupling != Coupling::Independent
            });
            Some(Holder {
                namespace: &first.namespace,
                name: &first.pod,
                allocations: allocations.iter().collect(),
                pod: tracked.map(|tracked| &*tracked.pod),
                share: tracked.and_then(|tracked| tracked.share.as_deref()),
                job,
                team: team.map(|((key, _), member)| (key, member.position.group)),
                view: OnceCell::new(),
            })
        };
        by_pod.filter_map(holder).collect()
    }
}
