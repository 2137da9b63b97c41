//! A job with its members, and what has happened to it.

use std::collections::BTreeSet;

use topo_api::{JobDetail, JobEvent, JobMember, LiveGpu, Page, Scope};
use topo_crds::{JobTopologyStatus, Member};
use topo_topology::Gpu;

use super::detail::{Urgency, part};
use super::node::Node;
use super::{QueryContext, Refusal, members, missing_job};
use crate::model::Holder;
use crate::records::Key;

const MAX_MEMBERS: usize = 128;
const MAX_EVENTS: usize = 50;

impl QueryContext<'_> {
    /// Whether only the JobTopology itself is sure to have all that the job's members were.
    pub fn is_over(&self, namespace: &str, name: &str) -> Result<bool, Refusal> {
        let job = self.model.job(&self.job_key(namespace, name)?);
        Ok(job.is_some_and(|job| job.is_finished() && job.retained.is_none()))
    }

    /// `stored` is the status of a job that is over.
    pub fn job(
        &self,
        namespace: &str,
        name: &str,
        page: &Page,
        stored: Option<JobTopologyStatus>,
    ) -> Result<JobDetail, Refusal> {
        let key = self.job_key(namespace, name)?;
        let status = stored
            .or_else(|| self.model.whole_job_status(&key))
            .ok_or_else(|| missing_job(&key))?;
        let mut live_jobs = self.model.live_jobs();
        let usual = live_jobs
            .find(|(own, _)| **own == key)
            .and_then(|(key, _)| self.usual_pace((key, None)));
        let rails = BTreeSet::from_iter(
            status
                .members
                .iter()
                .flat_map(|member| member.rails.clone()),
        );
        let urgency = |member: &Member| {
            let gpus = self.each_gpu(&key, member, |node, gpu, _| node.urgency(gpu));
            let own = if member.findings.is_empty() {
                Urgency::None
            } else {
                Urgency::Warned
            };
            gpus.into_iter().fold(own, Urgency::min)
        };
        let live = |member: Member| JobMember {
            gpus: self.each_gpu(&key, &member, |node, gpu, holder| {
                let live = node.live_gpu(gpu);
                LiveGpu {
                    history: node.history(&live, holder),
                    ..live
                }
            }),
            pod: member.pod,
            rank: member.rank,
            group: member.group,
            phase: member.phase.to_string(),
            node: member.node,
            rails: member.rails,
            planned_node: member.planned_node,
            planned_rails: member.planned_rails,
            findings: member.findings,
        };
        Ok(JobDetail {
            timeline: self.timeline(&key, &status),
            kind: status.workload.kind,
            workload: status.workload.name,
            phase: status.phase.to_string(),
            alignment: status.alignment,
            verdict: status
                .phase
                .worst_verdict(self.model.verdicts(&key))
                .map(|it| it.kind.to_string()),
            independent: status.independent,
            rails: rails.into_iter().collect(),
            usual_utilization_percent: usual.map(|percent| percent.round() as u8),
            evictions: status.evictions,
            placement: status.placement,
            total: status.members.len(),
            members: part(status.members, page, MAX_MEMBERS, urgency)
                .map(live)
                .collect(),
        })
    }

    fn each_gpu<T>(
        &self,
        job: &Key,
        member: &Member,
        make: impl Fn(&Node, &Gpu, &Holder) -> T,
    ) -> Vec<T> {
        let scope = Scope {
            namespace: Some(job.namespace.to_string()),
            pod: Some(member.pod.clone()),
            ..Scope::default()
        };
        let of_node = |node: Node| {
            let node = node.within(&scope);
            let is_it = |holder: &&Holder| {
                holder.job.is_some_and(|(own, _)| own == job) && holder.name == member.pod
            };
            let holder = node.holders().find(is_it)?;
            Some(
                node.gpus_of(holder)
                    .map(|gpu| make(&node, gpu, holder))
                    .collect(),
            )
        };
        let node = member.node.as_ref().and_then(|name| Node::new(self, name));
        node.and_then(of_node).unwrap_or_default()
    }

    fn timeline(&self, job: &Key, status: &JobTopologyStatus) -> Vec<JobEvent> {
        let verdicts = self.model.verdicts(job).iter().map(|verdict| {
            let culprit = verdict.culprits.first().cloned().unwrap_or_default();
            JobEvent {
                since: verdict.since.clone(),
                until: verdict.until.clone(),
                code: verdict.kind.to_string(),
                message: verdict.message.clone(),
                pod: culprit.pod,
                node: culprit.node,
            }
        });
        let evictions = status.evictions.iter().map(|eviction| JobEvent {
            since: eviction.time.clone(),
            until: Some(eviction.time.clone()),
            code: "Evicted".to_owned(),
            message: format!(
                "Topo set out to evict the pod. Its pair {} had a lasting fault: {}.",
                eviction.pair, eviction.reason
            ),
            pod: Some(eviction.pod.clone()),
            node: Some(eviction.node.clone()),
        });
        let nodes = self.nodes_of(job);
        let faults = members(&nodes, job)
            .into_iter()
            .flat_map(|(node, holder)| faults(node, holder));
        let mut all = Vec::from_iter(verdicts.chain(evictions).chain(faults));
        all.sort_by(|a, b| b.since.cmp(&a.since));
        all.truncate(MAX_EVENTS);
        all
    }
}

/// Those of a pod's devices since it has had them.
fn faults(node: &Node, holder: &Holder) -> Vec<JobEvent> {
    let (started, mut all) = (holder.pod.and_then(|pod| pod.started), Vec::new());
    let is_own = |device: &str| {
        node.gpus_of(holder)
            .filter_map(|gpu| node.pair(gpu))
            .any(|pair| pair.has(device))
    };
    for health in node
        .report
        .device_health
        .iter()
        .filter(|it| is_own(&it.device))
    {
        let name = node
            .device(&health.device)
            .map_or(health.device.clone(), |it| it.name);
        let episodes = health
            .history
            .iter()
            .filter(|it| it.until.is_none_or(|end| Some(end.as_second()) >= started));
        all.extend(episodes.map(|episode| JobEvent {
            since: format!("{:.0}", episode.since),
            until: episode.until.map(|end| format!("{end:.0}")),
            code: episode.cause.clone(),
            message: format!("{name}: {}.", episode.reason),
            pod: Some(holder.name.to_owned()),
            node: Some(node.name.to_owned()),
        }));
    }
    all
}
