//! What the metrics say of the cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use topo_collectives::verdict::Verdict;
use topo_crds::JobPhase;
use topo_topology::Severity;
use topo_topology::alignment::Alignment;

use super::{Model, Obstacle};
use crate::records::Key;

/// The stored views of pods and jobs that have not ended.
#[derive(Default)]
pub struct Census {
    pub pods: Vec<Alignment>,
    pub jobs: Vec<(Key, Alignment)>,
    pub verdicts: Vec<(Key, Verdict)>,
    pub troubled_pods: Vec<TroubledPod>,
    /// Each pod with its node.
    pub blocked_evictions: Vec<(Key, Arc<str>, Obstacle)>,
    pub is_breaker_open: bool,
    pub stale_nodes: usize,
    pub queued: usize,
}

pub struct TroubledPod {
    pub key: Key,
    pub node: Arc<str>,
    pub job: Option<Arc<str>>,
    /// Its own warnings and errors, and those of its job that it causes.
    pub findings: BTreeSet<(String, Severity)>,
}

impl Model {
    pub fn census(&self) -> Census {
        let pods = self.pod_views.iter().filter(|(key, _)| self.is_live(key));
        let jobs = self
            .job_views
            .iter()
            .filter_map(|(key, stored)| Some((key.clone(), stored.verdict?)));
        Census {
            pods: pods.filter_map(|(_, stored)| stored.alignment()).collect(),
            jobs: jobs
                .filter(|(_, (phase, _))| *phase != JobPhase::Finished)
                .map(|(key, (_, alignment))| (key, alignment))
                .collect(),
            verdicts: self
                .open_verdicts()
                .map(|(job, verdict)| (job.clone(), verdict.clone()))
                .collect(),
            troubled_pods: self
                .live_pods()
                .filter_map(|key| self.troubled_pod(key))
                .collect(),
            blocked_evictions: self.blocked_evictions(),
            is_breaker_open: self.remediator.is_breaker_open(),
            stale_nodes: self.nodes.stale(),
            queued: self.queue.len(),
        }
    }

    fn troubled_pod(&self, key: &Key) -> Option<TroubledPod> {
        let (tracked, job) = (self.pods.get(key)?, self.job_of(key));
        let trouble = job.as_ref().and_then(|job| Some(&self.job(job)?.trouble));
        let caused = trouble.into_iter().flat_map(|trouble| {
            let codes = trouble.causes.get(&*key.name).into_iter().flatten();
            codes.filter_map(|code| trouble.findings.iter().find(|it| it.code == *code))
        });
        let own = tracked
            .share
            .as_ref()?
            .findings
            .iter()
            .filter(|it| it.severity != Severity::Info);
        let findings =
            BTreeSet::from_iter(own.chain(caused).map(|it| (it.code.clone(), it.severity)));
        Some(TroubledPod {
            key: key.clone(),
            node: tracked.pod.node.clone()?,
            job: job.map(|job| job.name),
            findings: Some(findings).filter(|all| !all.is_empty())?,
        })
    }
}
