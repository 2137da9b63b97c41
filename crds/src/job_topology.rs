//! The JobTopology.

use std::collections::BTreeSet;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topo_collectives::verdict::Verdict;
use topo_topology::alignment::Alignment;
use topo_topology::{Finding, PathClass, ranges};

use crate::object::{cell, count, object};
use crate::pod_topology::reason;

object! {
    /// The GPU pods of one workload, and whether they fit each other. It is named after the
    /// workload's kind and name, and only the operator writes it. The workload owns it, unless it is retained.
    JobTopology("jobtopologies", NamespaceResourceScope) {
        /// The job's members and the verdict on them. An unknown value is absent.
        status: JobTopologyStatus
    }
}

/// A job's members and the verdict on them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct JobTopologyStatus {
    /// What the pods belong to.
    pub workload: Workload,
    /// `Pending` until a member runs and while a Job waits to try again, `Running`, or `Finished` once all
    /// have ended or are being deleted. A finished job keeps its last view.
    pub phase: JobPhase,
    /// `Aligned`; `Misaligned` if devices or members do not belong together; `Degraded` if one is
    /// sick or slow, or cannot be used in full; or `Unknown`.
    pub alignment: Alignment,
    /// Whether the members are replicas that each work alone, and so are not compared.
    pub independent: bool,
    /// Its pods that ask for GPUs, by index. Of a large job only some are listed, those with
    /// findings first; `summary.members` counts all.
    #[serde(default)]
    pub members: Vec<Member>,
    /// What became of Topo's plan for its pods. Absent if Topo has had no part in placing them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<JobPlacement>,
    /// What is wrong or worth knowing. The first is the worst problem.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// The last five verdicts on its collectives, the latest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub verdicts: Vec<Verdict>,
    /// The last eight of its pods that Topo has set out to evict for a fault, the latest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evictions: Vec<Eviction>,
    /// Present while this object is to outlast its workload, because the job has hung, failed or lost a pod to a fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
    /// The figures that `kubectl get` shows. They count all, also what is cut from the lists.
    pub summary: JobSummary,
}

/// A pod whose pair had a lasting fault. It is written down before the pod is evicted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    /// When, in the form of RFC 3339.
    pub time: String,
    /// The pod's name.
    pub pod: String,
    /// Its UID.
    pub pod_uid: String,
    /// Its node.
    pub node: String,
    /// The ID of the pair.
    pub pair: String,
    /// The fault, as a stable name such as `GpuXid`.
    pub cause: String,
    /// The same in words.
    pub reason: String,
}

/// How long a JobTopology is kept whatever becomes of its workload.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Retention {
    /// In the form of RFC 3339. Absent until the job has finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// They own the object again after that.
    pub owners: Vec<Owner>,
}

/// A workload's top-level object, or a pod that has none.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    /// Its API group and version.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
}

impl From<&OwnerReference> for Owner {
    fn from(reference: &OwnerReference) -> Self {
        let OwnerReference {
            api_version,
            kind,
            name,
            uid,
            ..
        } = reference.clone();
        Self {
            api_version,
            kind,
            name,
            uid,
        }
    }
}

impl Owner {
    /// As an object's metadata has it.
    pub fn reference(&self) -> OwnerReference {
        let Self {
            api_version,
            kind,
            name,
            uid,
        } = self.clone();
        OwnerReference {
            api_version,
            kind,
            name,
            uid,
            ..OwnerReference::default()
        }
    }
}

impl JobTopology {
    /// Its owners, also while it is retained.
    pub fn owners(&self) -> Vec<Owner> {
        let retention = self.status.iter().flat_map(|status| &status.retention);
        let references = self.metadata.owner_references.iter().flatten();
        references
            .map(Owner::from)
            .chain(retention.flat_map(|it| it.owners.clone()))
            .collect()
    }
}

impl JobTopologyStatus {
    /// A status with its alignment and summary.
    pub fn new(
        workload: Workload,
        phase: JobPhase,
        independent: bool,
        members: Vec<Member>,
        mut findings: Vec<Finding>,
    ) -> Self {
        let alignment = Alignment::conclude(&mut findings);
        let nodes = BTreeSet::from_iter(members.iter().filter_map(|member| member.node.as_ref()));
        let gpus = members.iter().filter_map(|member| member.gpus);
        let pending = members
            .iter()
            .filter(|member| member.phase == MemberPhase::Pending);
        let rails = members.iter().flat_map(|member| &member.rails);
        let summary = JobSummary {
            members: count(members.len()),
            pending: count(pending.count()),
            nodes: count(nodes.len()),
            gpus: gpus.reduce(u32::saturating_add),
            rails: cell(ranges(rails.copied())),
            worst_path: PathClass::worst(members.iter().filter_map(|member| member.path)),
            reason: reason(alignment, &findings),
            verdict: None,
        };
        Self {
            workload,
            phase,
            alignment,
            independent,
            members,
            placement: None,
            findings,
            verdicts: Vec::new(),
            evictions: Vec::new(),
            retention: None,
            summary,
        }
    }

    /// Sets the verdicts, and their column.
    pub fn set_verdicts(&mut self, verdicts: Vec<Verdict>) {
        self.summary.verdict = self
            .phase
            .worst_verdict(&verdicts)
            .map(|it| it.kind.to_string());
        self.verdicts = verdicts;
    }
}

/// What became of Topo's plan for a job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobPlacement {
    /// `Waiting` for peers or for room, `Planned` until every pod has its pairs, and then `Kept` or
    /// `NotKept`. `Unplanned` if a pod went to the scheduler without a plan.
    pub state: PlacementState,
    /// The planned rails of all members. Each member has its own, and its planned node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rails: Vec<u32>,
    /// Why it waits, has no plan, or has not kept it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// How far a plan has come. A job has the first state that any of its pods has.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum PlacementState {
    /// A pod waits at Topo's gate.
    Waiting,
    /// A pod has another node or other rails than were planned.
    NotKept,
    /// A pod went to the scheduler without a plan.
    Unplanned,
    /// A pod has a plan, and no pairs yet.
    Planned,
    /// Every pod is where it was planned.
    Kept,
}

/// What a job's pods belong to.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Workload {
    /// Its API group, such as `batch`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// Its kind, such as `Job`. `Label` stands for the label `topo.io/job`, and `PodGroup` for a
    /// pod group of Kueue or Volcano.
    pub kind: String,
    /// Its name, or the label's value.
    pub name: String,
}

/// How far a job has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum JobPhase {
    /// No member runs yet, or a Job waits to try again.
    Pending,
    /// Some member runs.
    Running,
    /// Every member has ended or is being deleted.
    Finished,
}

/// One pod of a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    /// The pod's name, and its PodTopology's.
    pub pod: String,
    /// Its index among the job's pods, or its group's. This is not a rank of NCCL. Absent where the workload gives no index.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// Its part in the job, such as `master` or `worker`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// Its replica of a LeaderWorkerSet. Members are compared only within one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<u32>,
    /// `Pending`, `Running`, `Succeeded`, `Failed` or `Deleted`.
    pub phase: MemberPhase,
    /// Its node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// How many physical GPUs it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus: Option<u32>,
    /// Their model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Their rails.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rails: Vec<u32>,
    /// The node that Topo planned for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub planned_node: Option<String>,
    /// The rails that Topo planned for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub planned_rails: Vec<u32>,
    /// The worst known path from one of them to its NIC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathClass>,
    /// The verdict on the pod by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alignment: Option<Alignment>,
    /// The codes of the job's findings that it causes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<String>,
}

/// How far a pod has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MemberPhase {
    /// It waits for a node, or for its containers to start.
    Pending,
    /// It runs.
    Running,
    /// It has ended well.
    Succeeded,
    /// It has ended badly.
    Failed,
    /// It is gone or going, and had not ended.
    Deleted,
}

impl JobPhase {
    /// Whether a verdict holds or, while no pod runs, held until its pods ended.
    pub fn counts(self, verdict: &Verdict) -> bool {
        verdict.is_open() || verdict.ended && self != Self::Running
    }

    /// The worst of those that count.
    pub fn worst_verdict(self, verdicts: &[Verdict]) -> Option<&Verdict> {
        verdicts
            .iter()
            .filter(|it| self.counts(it))
            .min_by_key(|it| it.kind)
    }
}

impl MemberPhase {
    /// Whether it has ended by itself, and so takes nothing of its node any more.
    pub fn has_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl fmt::Display for JobPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for MemberPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A job in a few figures.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobSummary {
    /// How many members it has.
    pub members: u32,
    /// How many of them are pending.
    pub pending: u32,
    /// How many nodes they are on.
    pub nodes: u32,
    /// How many GPUs they are known to have. One that members share counts for each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus: Option<u32>,
    /// The rails that any of them uses, such as `0-7`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rails: Option<String>,
    /// The worst known path from a GPU to its NIC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worst_path: Option<PathClass>,
    /// The code of its worst problem, unless it is aligned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The kind of the worst verdict that holds. While no pod runs, also of those that held until their pods ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<String>,
}
