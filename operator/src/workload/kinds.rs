//! The kinds of workload that Topo knows by name.

use kube::api::{ApiResource, GroupVersionKind};

/// An API group and a kind.
pub type Kind<'a> = (&'a str, &'a str);

pub const POD: Kind = ("", "Pod");
pub const NODE: Kind = ("", "Node");
pub const JOB: Kind = ("batch", "Job");
pub const REPLICA_SET: Kind = ("apps", "ReplicaSet");
pub const STATEFUL_SET: Kind = ("apps", "StatefulSet");
pub const JOB_SET: Kind = ("jobset.x-k8s.io", "JobSet");
pub const LEADER_WORKER_SET: Kind = ("leaderworkerset.x-k8s.io", "LeaderWorkerSet");
pub const TRAIN_JOB: Kind = ("trainer.kubeflow.org", "TrainJob");
pub const MPI_JOB: Kind = (KUBEFLOW, "MPIJob");
pub const RAY_CLUSTER: Kind = ("ray.io", "RayCluster");
pub const VOLCANO_JOB: Kind = ("batch.volcano.sh", "Job");
pub const KUEUE_GROUP: Kind = ("kueue.x-k8s.io", "PodGroup");
/// Kueue's has the plain name, so this is not among the well-known kinds.
pub const KUBERNETES_GROUP: Kind = ("scheduling.k8s.io", "PodGroup");
pub const VOLCANO_GROUP: Kind = ("scheduling.volcano.sh", "PodGroup");
/// Stands for the label `topo.io/job`.
pub const LABEL: Kind = ("topo.io", "Label");

/// The kinds whose ranks may wait for a request. A plain pod may be anything.
pub const SERVERS: [&str; 8] = [
    "DaemonSet",
    "Deployment",
    "LeaderWorkerSet",
    "Pod",
    "RayCluster",
    "ReplicaSet",
    "Rollout",
    "StatefulSet",
];

pub const KUBEFLOW: &str = "kubeflow.org";
pub const KUBEFLOW_JOBS: [&str; 6] = [
    "PyTorchJob",
    "MPIJob",
    "TFJob",
    "JAXJob",
    "XGBoostJob",
    "PaddleJob",
];

/// Whether a job's pods work in step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coupling {
    Independent,
    /// The kind serves both ways, and only pods that work together need NICs.
    IfNetworked,
    InStep,
}

/// Whether the kind is made for pods that work together.
pub fn is_framework(kind: Kind) -> bool {
    let frameworks = [
        JOB_SET,
        LEADER_WORKER_SET,
        TRAIN_JOB,
        RAY_CLUSTER,
        VOLCANO_JOB,
    ];
    frameworks.contains(&kind) || kind.0 == KUBEFLOW && KUBEFLOW_JOBS.contains(&kind.1)
}

/// Whether no other well-known kind has the same name, but for Volcano's Job.
pub fn is_well_known(kind: Kind) -> bool {
    is_framework(kind)
        || matches!(kind.0, "" | "apps" | "batch")
        || [KUEUE_GROUP, LABEL].contains(&kind)
}

pub fn coupling(kind: Kind, is_indexed: bool) -> Coupling {
    match kind {
        STATEFUL_SET | RAY_CLUSTER => Coupling::IfNetworked,
        JOB if is_indexed => Coupling::InStep,
        LABEL | KUEUE_GROUP | KUBERNETES_GROUP | VOLCANO_GROUP => Coupling::InStep,
        _ if is_framework(kind) => Coupling::InStep,
        _ => Coupling::Independent,
    }
}

/// The kinds that can stand between a pod and its top-level workload.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OwnerKind {
    Job,
    ReplicaSet,
    StatefulSet,
    JobSet,
}

impl OwnerKind {
    pub const ALL: [Self; 4] = [Self::Job, Self::ReplicaSet, Self::StatefulSet, Self::JobSet];

    pub(super) fn of(kind: Kind) -> Option<Self> {
        Self::ALL.into_iter().find(|own| own.kind() == kind)
    }

    fn kind(self) -> Kind<'static> {
        match self {
            Self::Job => JOB,
            Self::ReplicaSet => REPLICA_SET,
            Self::StatefulSet => STATEFUL_SET,
            Self::JobSet => JOB_SET,
        }
    }

    /// Whether such an owner makes one job of its objects. A CronJob or a pipeline does not.
    pub(super) fn leads_to(self, owner: Kind) -> bool {
        match self {
            Self::Job => [JOB_SET, MPI_JOB].contains(&owner),
            Self::ReplicaSet => true,
            Self::StatefulSet => owner == LEADER_WORKER_SET,
            Self::JobSet => owner == TRAIN_JOB,
        }
    }

    /// Whether its objects say how many pods work together.
    pub fn has_size(self) -> bool {
        matches!(self, Self::Job | Self::StatefulSet)
    }

    /// Whether a cluster may lack the kind.
    pub fn is_optional(self) -> bool {
        self == Self::JobSet
    }

    pub fn resource(self) -> ApiResource {
        let (group, kind) = self.kind();
        let version = if self == Self::JobSet {
            "v1alpha2"
        } else {
            "v1"
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
    }
}
