//! What is kept of the operator's own objects: enough to tell whether one is right, and to carry
//! on from it after a restart.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use topo_collectives::verdict::Verdict;
use topo_crds::{
    Eviction, JOB_TOPOLOGY_LABEL, JobPhase, JobTopologyStatus, MemberPhase, Owner,
    PodTopologyStatus,
};
use topo_topology::alignment::{Alignment, Share};
use topo_topology::{Finding, Severity};

use super::{Fields, Metadata};

/// A status that cannot be read is kept as wrong, so that it is written anew.
#[derive(Clone, Deserialize)]
pub struct ViewFields {
    metadata: Metadata,
    status: Option<Box<RawValue>>,
}

impl Fields for ViewFields {}

impl ViewFields {
    fn status<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.status.as_ref()?.get()).ok()
    }
}

/// Stands for all that the operator writes of an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint {
    /// None if it has no owner.
    pub owners: Option<u64>,
    content: u64,
}

impl Fingerprint {
    fn new(owners: &[OwnerReference], content: &impl Serialize) -> Self {
        let uids = owners.iter().map(|owner| digest(&owner.uid));
        Self {
            owners: uids.reduce(u64::wrapping_add),
            content: digest(&serde_json::to_vec(content).unwrap_or_default()),
        }
    }
}

fn digest(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[derive(Debug, Clone, PartialEq)]
pub struct StoredPod {
    pub fingerprint: Fingerprint,
    /// A pod's name can outlive it.
    pub pod_uid: Option<String>,
    /// It shows what the pod's node has reported.
    pub is_reported: bool,
    pub share: Option<Share>,
}

impl StoredPod {
    pub fn read(fields: &ViewFields) -> Self {
        let Metadata {
            owner_references,
            labels,
            ..
        } = &fields.metadata;
        Self::new(
            owner_references,
            labels.get(JOB_TOPOLOGY_LABEL),
            fields.status().as_ref(),
        )
    }

    pub fn new(
        owners: &[OwnerReference],
        job: Option<&String>,
        status: Option<&PodTopologyStatus>,
    ) -> Self {
        let pod = owners.iter().find(|owner| owner.kind == "Pod");
        Self {
            fingerprint: Fingerprint::new(owners, &(job, status)),
            pod_uid: pod.map(|owner| owner.uid.clone()),
            is_reported: status.is_some_and(|status| !status.view.containers.is_empty()),
            share: status.map(|status| Share::of(&status.view)),
        }
    }

    pub fn alignment(&self) -> Option<Alignment> {
        self.share.as_ref().map(|share| share.alignment)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct StoredJob {
    pub fingerprint: Fingerprint,
    /// None if its status cannot be read.
    pub verdict: Option<(JobPhase, Alignment)>,
    pub members: u32,
    pub gpus: u32,
    /// Digests of its owners' UIDs, also while it is retained.
    pub owners: Arc<[u64]>,
    /// All of it, if it is retained and so may outlast its pods.
    pub retained: Option<Arc<JobTopologyStatus>>,
    /// One member that had not ended.
    pub evidence: Option<String>,
    pub trouble: Arc<Trouble>,
}

/// What the live view shows of a job's findings.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Trouble {
    pub is_independent: bool,
    /// Those that keep it from being aligned.
    pub findings: Vec<Finding>,
    /// By pod, the codes of the warnings and errors that it causes.
    pub causes: BTreeMap<String, Vec<String>>,
    pub verdicts: Vec<Verdict>,
    pub evictions: Vec<Eviction>,
}

impl Trouble {
    fn of(status: &JobTopologyStatus) -> Self {
        let serious = status
            .findings
            .iter()
            .filter(|finding| Alignment::of(finding) != Alignment::Aligned);
        let findings = Vec::from_iter(serious.cloned());
        let is_serious = |code: &&String| {
            findings
                .iter()
                .any(|finding| finding.code == **code && finding.severity != Severity::Info)
        };
        let causes = status.members.iter().filter_map(|member| {
            let codes = Vec::from_iter(member.findings.iter().filter(is_serious).cloned());
            (!codes.is_empty()).then(|| (member.pod.clone(), codes))
        });
        Self {
            is_independent: status.independent,
            causes: causes.collect(),
            verdicts: status.verdicts.clone(),
            evictions: status.evictions.clone(),
            findings,
        }
    }
}

impl StoredJob {
    pub fn read(fields: &ViewFields) -> Self {
        Self::new(&fields.metadata.owner_references, fields.status().as_ref())
    }

    pub fn new(owners: &[OwnerReference], status: Option<&JobTopologyStatus>) -> Self {
        let mut members = status.iter().flat_map(|status| &status.members);
        let evidence = members
            .find(|member| matches!(member.phase, MemberPhase::Pending | MemberPhase::Running));
        let retention = status.and_then(|status| status.retention.as_ref());
        let uids = owners
            .iter()
            .map(|it| &it.uid)
            .chain(retention.iter().flat_map(|it| &it.owners).map(|it| &it.uid));
        Self {
            gpus: status.and_then(|status| status.summary.gpus).unwrap_or(0),
            owners: uids.map(digest).collect(),
            retained: retention.and(status).cloned().map(Arc::new),
            fingerprint: Fingerprint::new(owners, &status),
            verdict: status.map(|status| (status.phase, status.alignment)),
            members: status.map_or(0, |status| status.summary.members),
            evidence: evidence.map(|member| member.pod.clone()),
            trouble: Arc::new(status.map(Trouble::of).unwrap_or_default()),
        }
    }

    pub fn is_of(&self, owner: &Owner) -> bool {
        self.owners.contains(&digest(&owner.uid))
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.verdict, Some((JobPhase::Finished, _)))
    }
}
