//! From a pod's owners and labels to its top-level workload.

use topo_crds::{INDEPENDENT_ANNOTATION, JOB_LABEL, Owner, Workload};

use super::kinds::{self, Kind};
use super::{Coupling, OwnerKind, Position, name};
use crate::metadata::Metadata;

/// An annotation or an owner's name is as long as a user likes, and an object's name is not.
const MAX_NAME: usize = 253;

pub fn pod_owner(name: &str, uid: &str) -> Owner {
    Owner {
        api_version: "v1".into(),
        kind: "Pod".into(),
        name: name.into(),
        uid: uid.into(),
    }
}

fn controller_of(metadata: &Metadata) -> Option<Owner> {
    let mut owners = metadata.owner_references.iter();
    let owner = Owner::from(owners.find(|owner| owner.controller == Some(true))?);
    let texts = [&owner.api_version, &owner.kind, &owner.name, &owner.uid];
    texts
        .iter()
        .all(|text| text.len() <= MAX_NAME)
        .then_some(owner)
}

fn kind_of(owner: &Owner) -> Kind<'_> {
    let group = owner
        .api_version
        .split_once('/')
        .map_or("", |(group, _)| group);
    (group, &owner.kind)
}

/// How many pods a controller says that it has.
pub enum Size {
    Pods(u32),
    /// Its object has not been seen yet.
    Unseen,
    Undeclared,
}

/// An object that is part of a larger workload, or says how many pods it has.
#[derive(Debug, PartialEq, Eq)]
pub struct OwnerRecord {
    uid: String,
    owner: Option<Box<Owner>>,
    pub size: Option<u32>,
    /// It is a Job that replaces a pod which fails.
    pub retries: bool,
}

impl OwnerRecord {
    /// None for one that is neither.
    pub fn new(kind: OwnerKind, metadata: &Metadata, size: Option<u32>) -> Option<Self> {
        let owner = controller_of(metadata).filter(|owner| kind.leads_to(kind_of(owner)));
        (owner.is_some() || size.is_some()).then(|| Self {
            uid: metadata.uid.clone(),
            owner: owner.map(Box::new),
            size,
            retries: false,
        })
    }

    pub fn leads_where(&self, other: &Self) -> bool {
        (&self.uid, &self.owner) == (&other.uid, &other.owner)
    }
}

/// What a pod's own metadata and spec say about its job.
#[derive(Debug, PartialEq, Eq)]
pub struct Lineage {
    controller: Option<Owner>,
    /// From `topo.io/job`.
    chosen: Option<Named>,
    /// From a framework's labels.
    framework: Option<Named>,
    /// From a scheduler's.
    pod_group: Option<Named>,
    coupling: Option<Coupling>,
    position: Position,
}

type Named = (Kind<'static>, Box<str>);

/// A pod's place in a job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Membership {
    /// The JobTopology's name.
    pub job: String,
    pub workload: Workload,
    /// The pod's top-level owner, or the pod itself.
    pub owner: Owner,
    pub coupling: Coupling,
    pub position: Position,
}

impl Membership {
    /// For a pod that stands alone, and has several ranks.
    pub fn of_pod(pod: Owner) -> Self {
        let workload = Workload {
            group: String::new(),
            kind: pod.kind.clone(),
            name: pod.name.clone(),
        };
        Self {
            job: name::of(&workload),
            workload,
            owner: pod,
            coupling: Coupling::Independent,
            position: Position::default(),
        }
    }

    /// Whether its kind may wait for requests.
    pub fn serves(&self) -> bool {
        let has_owner = self.is_chosen() && self.owner.kind != kinds::POD.1;
        kinds::SERVERS.contains(
            &if has_owner {
                &self.owner.kind
            } else {
                &self.workload.kind
            }
            .as_str(),
        )
    }

    /// Whether its job is the pods with one value of `topo.io/job`.
    pub fn is_chosen(&self) -> bool {
        (self.workload.group.as_str(), self.workload.kind.as_str()) == kinds::LABEL
    }

    /// Whether the pod's controller makes all of its job's pods.
    pub fn is_whole_job(&self) -> bool {
        let kind = (self.workload.group.as_str(), self.workload.kind.as_str());
        [kinds::JOB, kinds::STATEFUL_SET].contains(&kind)
    }
}

impl Lineage {
    /// `pod_group` is the one that the pod's spec names.
    pub fn new(metadata: &Metadata, pod_group: Option<String>) -> Self {
        let label = |key: &str| metadata.labels.get(key).filter(|value| !value.is_empty());
        let annotation = |key: &str| {
            metadata
                .annotations
                .get(key)
                .filter(|value| (1..=MAX_NAME).contains(&value.len()))
        };
        let named = |kind, name: Option<&String>| Some((kind, name?.as_str().into()));
        let kueue = "kueue.x-k8s.io/pod-group-name";
        let kubeflow_kind = label("training.kubeflow.org/operator-name").and_then(|operator| {
            let operator = operator.replace("mpi-operator", "mpijob-controller");
            let is_its =
                |kind: &&str| operator == format!("{}-controller", kind.to_ascii_lowercase());
            kinds::KUBEFLOW_JOBS.into_iter().find(is_its)
        });
        let kubeflow = |kind| {
            named(
                (kinds::KUBEFLOW, kind),
                label("training.kubeflow.org/job-name"),
            )
        };
        let is_independent = annotation(INDEPENDENT_ANNOTATION)
            .and_then(|value| value.trim().to_lowercase().parse().ok());
        Self {
            // A static pod's owner is its Node.
            controller: controller_of(metadata).filter(|owner| kind_of(owner) != kinds::NODE),
            chosen: named(kinds::LABEL, label(JOB_LABEL)),
            framework: named(kinds::JOB_SET, label("jobset.sigs.k8s.io/jobset-name"))
                .or_else(|| {
                    named(
                        kinds::LEADER_WORKER_SET,
                        label("leaderworkerset.sigs.k8s.io/name"),
                    )
                })
                .or_else(|| kubeflow_kind.and_then(kubeflow))
                .or_else(|| named(kinds::RAY_CLUSTER, label("ray.io/cluster")))
                .or_else(|| named(kinds::VOLCANO_JOB, label("volcano.sh/job-name"))),
            pod_group: named(kinds::KUEUE_GROUP, annotation(kueue).or(label(kueue)))
                .or_else(|| named(kinds::KUBERNETES_GROUP, pod_group.as_ref()))
                .or_else(|| {
                    named(
                        kinds::VOLCANO_GROUP,
                        annotation("scheduling.k8s.io/group-name"),
                    )
                }),
            coupling: is_independent.map(|is_independent| match is_independent {
                true => Coupling::Independent,
                false => Coupling::InStep,
            }),
            position: Position::new(metadata),
        }
    }

    pub fn is_group_leader(&self) -> bool {
        self.position.group.is_some() && self.position.index() == Some(0)
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.controller.as_ref()
    }

    /// What its controller declares. `find` looks an object up in the pod's namespace.
    pub fn size<'a>(&self, find: impl FnOnce(OwnerKind, &str) -> Option<&'a OwnerRecord>) -> Size {
        match self.record(find) {
            Some(record) => record
                .and_then(|it| it.size)
                .map_or(Size::Unseen, Size::Pods),
            None => Size::Undeclared,
        }
    }

    /// Whether its controller will replace it if it fails.
    pub fn is_retried<'a>(
        &self,
        find: impl FnOnce(OwnerKind, &str) -> Option<&'a OwnerRecord>,
    ) -> bool {
        self.record(find)
            .flatten()
            .is_some_and(|record| record.retries)
    }

    /// None unless its controller is of a kind that has a size.
    fn record<'a>(
        &self,
        find: impl FnOnce(OwnerKind, &str) -> Option<&'a OwnerRecord>,
    ) -> Option<Option<&'a OwnerRecord>> {
        let controller = self.controller.as_ref()?;
        let kind = OwnerKind::of(kind_of(controller)).filter(|kind| kind.has_size())?;
        Some(find(kind, &controller.name).filter(|record| record.uid == controller.uid))
    }

    /// None for a pod that stands alone. `find` looks an object up in the pod's namespace.
    pub fn membership<'a>(
        &'a self,
        pod: Owner,
        find: impl FnMut(OwnerKind, &str) -> Option<&'a OwnerRecord>,
    ) -> Option<Membership> {
        let top = self.top(find);
        let labelled =
            |named: &'a Option<Named>| named.as_ref().map(|(kind, name)| (*kind, &**name));
        let owned = top.map(|owner| (kind_of(owner), owner.name.as_str()));
        // Volcano puts every pod in a group, so its word counts last.
        let chosen_group =
            labelled(&self.pod_group).filter(|(kind, _)| *kind != kinds::VOLCANO_GROUP);
        let own = (owned.filter(|(kind, _)| kinds::is_framework(*kind)))
            .or(labelled(&self.framework))
            .or(owned.filter(|(kind, _)| kinds::is_well_known(*kind) && *kind != kinds::POD))
            .or(chosen_group)
            .or(owned)
            .or(labelled(&self.pod_group));
        let (kind, name) = labelled(&self.chosen).or(own)?;
        let workload = Workload {
            group: kind.0.into(),
            kind: kind.1.into(),
            name: name.into(),
        };
        let position = match own {
            Some((_, part)) if self.chosen.is_some() => self.position.within(part),
            _ => self.position.clone(),
        };
        Some(Membership {
            job: name::of(&workload),
            owner: top.cloned().unwrap_or(pod),
            coupling: self
                .coupling
                .unwrap_or(kinds::coupling(kind, position.is_indexed())),
            workload,
            position,
        })
    }

    fn top<'a>(
        &'a self,
        mut find: impl FnMut(OwnerKind, &str) -> Option<&'a OwnerRecord>,
    ) -> Option<&'a Owner> {
        let mut top = self.controller.as_ref()?;
        // A worker's StatefulSet belongs to its leader pod. The leaders' has the set's own name.
        if let Some((kinds::LEADER_WORKER_SET, name)) = &self.framework
            && let Some(owner) = find(OwnerKind::StatefulSet, name).and_then(|it| it.owner.as_ref())
        {
            return Some(owner);
        }
        // Owners can be made to form a ring.
        for _ in OwnerKind::ALL {
            let record = OwnerKind::of(kind_of(top)).and_then(|kind| find(kind, &top.name));
            match record
                .filter(|record| record.uid == top.uid)
                .and_then(|it| it.owner.as_ref())
            {
                Some(owner) => top = owner,
                None => break,
            }
        }
        Some(top)
    }
}
