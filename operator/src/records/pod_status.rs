//! What a pod's status says of how it runs, and how it has ended. Times are seconds since 1970.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde::de::IgnoredAny;
use topo_collectives::evidence::{Failure, FailureKind, quote};
use topo_crds::{MemberPhase, PAIR_FAULTY};

use crate::metadata::Metadata;

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    phase: String,
    reason: String,
    message: String,
    #[serde(rename = "podIP")]
    pub address: String,
    pub start_time: Option<Time>,
    pub conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
    pub resource_claim_statuses: Vec<IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    message: String,
    last_transition_time: Option<Time>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ContainerStatus {
    name: String,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    running: Option<Run>,
    terminated: Option<Run>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Run {
    started_at: Option<Time>,
    finished_at: Option<Time>,
    exit_code: i32,
    reason: String,
}

pub fn seconds(time: &Time) -> i64 {
    time.0.as_second()
}

/// When it was told to end. The timestamp is the end of the grace period.
pub fn deleted(metadata: &Metadata) -> Option<i64> {
    let grace = metadata.deletion_grace_period_seconds.unwrap_or(0);
    Some(seconds(metadata.deletion_timestamp.as_ref()?).saturating_sub(grace))
}

impl Status {
    pub fn phase(&self, metadata: &Metadata) -> MemberPhase {
        match self.phase.as_str() {
            "Succeeded" => MemberPhase::Succeeded,
            "Failed" => MemberPhase::Failed,
            _ if metadata.deletion_timestamp.is_some() => MemberPhase::Deleted,
            "" | "Pending" => MemberPhase::Pending,
            _ => MemberPhase::Running,
        }
    }

    pub fn ended(&self, metadata: &Metadata) -> Option<i64> {
        let finished = self.phase(metadata).has_finished().then(|| {
            let containers = self.container_statuses.iter();
            let ends = containers
                .filter_map(|container| container.state.terminated.as_ref()?.finished_at.as_ref());
            // A pod that the kubelet refused has no containers.
            let turns = self
                .conditions
                .iter()
                .filter_map(|condition| condition.last_transition_time.as_ref());
            ends.max()
                .or(turns.max())
                .or(metadata.creation_timestamp.as_ref())
                .map_or(0, seconds)
        });
        deleted(metadata).into_iter().chain(finished).min()
    }

    /// Since when a container with devices has run. None between two runs.
    pub fn running_since(
        &self,
        metadata: &Metadata,
        has_devices: impl Fn(&str) -> bool,
    ) -> Option<i64> {
        let phase = Some(self.phase(metadata))
            .filter(|it| matches!(it, MemberPhase::Pending | MemberPhase::Running))?;
        let all = self
            .init_container_statuses
            .iter()
            .chain(&self.container_statuses);
        let mut own = all.filter(|it| has_devices(&it.name)).peekable();
        match own.peek() {
            Some(_) => own
                .filter_map(|it| it.state.running.as_ref()?.started_at.as_ref())
                .min()
                .map(seconds),
            None => (phase == MemberPhase::Running)
                .then(|| metadata.creation_timestamp.as_ref().map_or(0, seconds)),
        }
    }

    /// Its eviction, or else the last run of a container with devices that has ended badly by itself.
    pub fn failure(
        &self,
        metadata: &Metadata,
        has_devices: impl Fn(&str) -> bool,
    ) -> Option<Failure> {
        let own = self
            .container_statuses
            .iter()
            .filter(|it| has_devices(&it.name));
        let runs = own
            .clone()
            .flat_map(|it| [&it.state, &it.last_state])
            .flat_map(|it| it.running.iter().chain(&it.terminated));
        // The kubelet gives a container that it never started an end, and no start.
        runs.clone()
            .any(|run| run.started_at.is_some())
            .then_some(())?;
        let exit = |container: &ContainerStatus| {
            let run = container
                .state
                .terminated
                .as_ref()
                .or(container.last_state.terminated.as_ref())?;
            let time = seconds(run.finished_at.as_ref()?);
            let kind = match run.exit_code {
                0 => return None,
                _ if run.reason == "OOMKilled" => FailureKind::HostMemory,
                code => FailureKind::of_signal(
                    code.checked_sub(128)
                        .and_then(|signal| signal.try_into().ok()),
                ),
            };
            let text = format!(
                "The container {} has ended with status {} ({}).",
                container.name, run.exit_code, run.reason
            );
            // The kubelet deletes a terminating pod once more when it has ended, which moves the time of its deletion.
            let is_moved = metadata.deletion_grace_period_seconds == Some(0)
                && kind != FailureKind::HostMemory;
            deleted(metadata)
                .is_none_or(|deleted| time < deleted && !is_moved)
                .then(|| Failure::of_pod(kind, time, quote(&text)))
        };
        self.eviction(metadata)
            .or_else(|| own.filter_map(exit).min_by_key(|it| it.kind))
    }

    pub fn pair_faulty(&self) -> Option<topo_crds::Condition> {
        let own = self.conditions.iter().find(|it| it.kind == PAIR_FAULTY)?;
        Some(topo_crds::Condition {
            last_transition_time: own
                .last_transition_time
                .as_ref()
                .map(|time| time.0.to_string()),
            ..topo_crds::Condition::new(
                PAIR_FAULTY,
                own.status == "True",
                &own.reason,
                &own.message,
            )
        })
    }

    fn eviction(&self, metadata: &Metadata) -> Option<Failure> {
        // A drain also evicts the pods that have ended before.
        let is_cause = |time: &i64| {
            deleted(metadata).map_or(self.phase != "Succeeded", |deleted| {
                deleted == *time || self.reason == "Evicted"
            })
        };
        let time = self.ended(metadata).filter(is_cause)?;
        let holding = |kind| {
            self.conditions
                .iter()
                .find(|it| it.kind == kind && it.status == "True")
        };
        // The Eviction API does not say who has asked for it, or why.
        let condition = holding("DisruptionTarget").map(|it| holding(PAIR_FAULTY).unwrap_or(it));
        let by_kubelet = (self.reason == "Evicted").then_some((&self.reason, &self.message));
        let (reason, message) = by_kubelet.or(condition.map(|it| (&it.reason, &it.message)))?;
        Some(Failure::of_pod(
            FailureKind::Evicted,
            time,
            quote(&format!("{reason}: {message}")),
        ))
    }
}
