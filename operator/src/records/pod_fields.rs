//! The fields of a pod that the operator reads.

use std::collections::BTreeMap;

use clap::ValueEnum;
use internment::ArcIntern;
use serde::Deserialize;
use serde::de::IgnoredAny;
use topo_crds::{MemberPhase, PLACEMENT};
use topo_topology::DEVICE_VARIABLES;
use topo_topology::alignment::ContainerSpec;
use topo_topology::placement::PodPlan;

use super::constraints::{Affinity, PodTerm, Toleration};
use super::pod_status::Status;
use super::{Amounts, Constraints, Fields, Gate, Load, Metadata, Needs, Scheduling};
use crate::settings::PlacementMode;

#[derive(Clone, Deserialize)]
pub struct PodFields {
    pub(super) metadata: Metadata,
    pub(super) spec: Spec,
    #[serde(default)]
    pub(super) status: Status,
}

impl Fields for PodFields {}

impl PodFields {
    pub fn uid(&self) -> &str {
        &self.metadata.uid
    }

    pub fn has_gates(&self) -> bool {
        !self.spec.scheduling_gates.is_empty()
    }

    pub fn gate(&self) -> Gate {
        let gates = &self.spec.scheduling_gates;
        match gates.iter().filter(|gate| gate.name == PLACEMENT).count() {
            0 => Gate::None,
            own if own == gates.len() => Gate::Last,
            _ => Gate::WithOthers,
        }
    }

    pub fn scheduling(&self) -> Scheduling {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let annotation = |key| metadata.annotations.get(key);
        let plan = annotation(PodPlan::ANNOTATION).filter(|json| json.len() <= PodPlan::MAX_LENGTH);
        let plan = plan.and_then(|json| serde_json::from_str::<Box<PodPlan>>(json).ok());
        // A gated pod may be the copy of one that had a plan.
        let plan = plan.filter(|_| self.gate() == Gate::None);
        let pinned_to = plan
            .as_ref()
            .filter(|plan| plan.required)
            .and_then(|plan| plan.node.as_deref());
        let variables = spec.containers.iter().flat_map(|container| &container.env);
        let size = annotation("leaderworkerset.sigs.k8s.io/size")
            .or(annotation("kueue.x-k8s.io/pod-group-total-count"))
            .or_else(|| {
                variables
                    .clone()
                    .find(|it| it.name == "PET_NNODES")?
                    .value
                    .as_ref()
            });
        let has_node = spec.node_name.as_ref().is_some_and(|name| !name.is_empty());
        Scheduling {
            gate: self.gate(),
            mode: annotation(PLACEMENT)
                .and_then(|mode| PlacementMode::from_str(mode.trim(), true).ok()),
            needs: (!has_node).then(|| spec.needs(pinned_to).into()),
            plan,
            declared_size: size.and_then(|size| size.parse().ok()),
            priority: spec.priority,
            is_unschedulable: status
                .conditions
                .iter()
                .any(|it| it.reason == "Unschedulable"),
            has_claims: status.resource_claim_statuses.len() >= spec.templates().count(),
        }
    }

    /// None for a pod that takes nothing of any node.
    pub(super) fn load(&self) -> Option<Load> {
        let node = self.spec.node_name.as_ref()?;
        let requests = Some(self.spec.requests())
            .filter(|it| !it.is_empty() && !self.phase().has_finished())?;
        Some(Load {
            node: ArcIntern::from_ref(node),
            requests: requests.into(),
        })
    }

    pub(super) fn phase(&self) -> MemberPhase {
        self.status.phase(&self.metadata)
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    pub node_name: Option<String>,
    pub host_network: bool,
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
    pub resource_claims: Vec<PodClaim>,
    scheduling_gates: Vec<Named>,
    scheduler_name: String,
    priority: i32,
    overhead: Amounts,
    node_selector: BTreeMap<String, String>,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    topology_spread_constraints: Vec<PodTerm>,
    security_context: Security,
    /// From Kubernetes 1.36.
    scheduling_group: Option<SchedulingGroup>,
    /// In 1.35.
    workload_ref: Option<WorkloadRef>,
}

impl Spec {
    fn needs(&self, pinned_to: Option<&str>) -> Needs {
        let mut constraints = Constraints {
            node_selector: self.node_selector.clone(),
            affinity: self.affinity.clone(),
            tolerations: self.tolerations.clone(),
            topology_spread_constraints: self.topology_spread_constraints.clone(),
        };
        pinned_to
            .into_iter()
            .for_each(|node| constraints.unpin(node));
        Needs {
            requests: self.requests(),
            constraints,
            templates: self.templates().collect(),
            has_default_scheduler: self.scheduler_name == "default-scheduler",
        }
    }

    fn templates(&self) -> impl Iterator<Item = (String, String)> {
        let claims = self.resource_claims.iter();
        claims.filter_map(|it| Some((it.name.clone(), it.resource_claim_template_name.clone()?)))
    }

    /// The most that its containers ask for at any one time.
    fn requests(&self) -> Amounts {
        let (mut running, mut peak) = (Amounts::default(), Amounts::default());
        for container in &self.init_containers {
            running.add(&container.resources.requests);
            peak.raise_to(&running);
            if !container.is_sidecar() {
                running.subtract(&container.resources.requests);
            }
        }
        for container in &self.containers {
            running.add(&container.resources.requests);
        }
        peak.raise_to(&running);
        peak.add(&self.overhead);
        peak
    }

    /// The name of its group for Kubernetes' own gang scheduling.
    pub(super) fn pod_group(&self) -> Option<String> {
        let named = self
            .scheduling_group
            .as_ref()
            .and_then(|group| group.pod_group_name.clone());
        let name = named.or_else(|| {
            let WorkloadRef {
                name,
                pod_group,
                pod_group_replica_key,
            } = self.workload_ref.as_ref()?;
            // No part has a slash, so no two groups get one name.
            let path = format!("{name}/{pod_group}/{pod_group_replica_key}");
            Some(path.trim_end_matches('/').to_owned())
        });
        name.filter(|name| !name.is_empty())
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodClaim {
    name: String,
    resource_claim_template_name: Option<String>,
}

#[derive(Clone, Deserialize)]
struct Named {
    name: String,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchedulingGroup {
    pod_group_name: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct WorkloadRef {
    name: String,
    pod_group: String,
    pod_group_replica_key: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Container {
    pub name: String,
    env: Vec<Variable>,
    pub resources: Resources,
    restart_policy: Option<String>,
    security_context: Security,
}

impl Container {
    /// The extended resources that it asks for, which the API server makes it name as limits.
    pub(super) fn devices(&self) -> impl Iterator<Item = &str> {
        self.resources
            .limits
            .names()
            .filter(|name| name.contains('/'))
    }

    pub(super) fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }

    /// `room` is how many bytes of variables may still be kept.
    pub(super) fn spec(&self, init: bool, pod: &Spec, room: &mut usize) -> ContainerSpec {
        let (own, shared) = (&self.security_context, &pod.security_context);
        let is_root = own.run_as_user.or(shared.run_as_user).unwrap_or(0) == 0
            && own.run_as_non_root.or(shared.run_as_non_root) != Some(true);
        let is_lock = |name: &String| matches!(name.trim_start_matches("CAP_"), "IPC_LOCK" | "ALL");
        let written = DEVICE_VARIABLES.into_iter().filter_map(|name| {
            let value = self
                .env
                .iter()
                .rfind(|variable| variable.name == name)?
                .value
                .clone()?;
            // The kubelet fills in `$(…)`.
            *room = room
                .checked_sub(value.len())
                .filter(|_| !value.contains("$("))?;
            Some((name.to_owned(), value))
        });
        ContainerSpec {
            name: self.name.clone(),
            init,
            privileged: own.privileged,
            locks_memory: is_root && (own.privileged || own.capabilities.add.iter().any(is_lock)),
            variables: written.collect(),
        }
    }
}

#[derive(Clone, Deserialize)]
struct Variable {
    name: String,
    value: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    limits: Amounts,
    requests: Amounts,
    pub claims: Vec<IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Security {
    privileged: bool,
    capabilities: Capabilities,
    run_as_user: Option<i64>,
    run_as_non_root: Option<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Capabilities {
    add: Vec<String>,
}
