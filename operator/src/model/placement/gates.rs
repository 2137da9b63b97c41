//! Says when a pod leaves the gate, and with what.

use std::time::{Duration, Instant};

use topo_topology::placement::PodPlan;

use super::Model;
use super::request::{Request, Source};
use crate::model::pods::Tracked;
use crate::model::write::NextStep;
use crate::model::{Action, Subject};
use crate::records::{Gate, Key, Match, OpenRequest, Spread};
use crate::settings::PlacementMode;

/// For the reservation of a plan that is made at the last moment.
const STORING_TIME: Duration = Duration::from_secs(1);

/// How a pod leaves the gate.
#[derive(Debug, Default)]
pub struct Release {
    pub uid: String,
    /// None leaves the pod as it was created.
    pub plan: Option<PodPlan>,
    /// The scheduler is to try the planned node first.
    pub nominates: bool,
    /// The claim to narrow to the planned rails, by its name in the pod.
    pub claim: Option<(String, OpenRequest)>,
}

impl Release {
    /// A claim gets its rails on any node, so its pod needs no particular one.
    pub fn pins(&self) -> bool {
        self.claim.is_none() && self.plan.as_ref().is_some_and(|plan| plan.required)
    }
}

impl Model {
    pub(in crate::model) fn plan_gate(&mut self, key: &Key, now: Instant) -> NextStep {
        self.refresh_sites(now);
        let Some(tracked) = self
            .pods
            .get(key)
            .filter(|it| self.placer.leads() && it.pod.ended.is_none())
        else {
            return NextStep::Nothing;
        };
        let Tracked { pod, progress, .. } = tracked;
        let (gang, mode) = (
            tracked.gang(key),
            self.settings.mode_of(pod.scheduling.mode),
        );
        let release = |plan| {
            let uid = pod.uid.clone();
            NextStep::Do(Action::Release(Box::new(Release {
                uid,
                plan,
                ..Release::default()
            })))
        };
        match pod.scheduling.gate {
            Gate::None => self.plan_eviction(key, now),
            _ if progress.is_released => NextStep::Nothing,
            _ if mode == PlacementMode::Off => release(None),
            Gate::WithOthers => NextStep::Nothing,
            Gate::Last if progress.is_given_up => release(Some(PodPlan {
                obstacle: progress.obstacle.as_deref().map(str::to_owned),
                ..PodPlan::default()
            })),
            Gate::Last if self.is_applying(tracked) => {
                match self.placer.waiting.contains_key(&gang) {
                    true => self.placer.wake(now),
                    false => self.queue.add(Subject::Plan(gang), now),
                }
                NextStep::Nothing
            }
            Gate::Last => {
                let needs = pod.scheduling.needs.as_ref();
                match needs.and_then(|needs| self.request_of(&key.namespace, needs).ok()) {
                    Some(request) => self.plan_release(tracked, &request, mode, now),
                    None => release(None),
                }
            }
        }
    }

    fn plan_release(
        &self,
        Tracked { pod, progress, .. }: &Tracked,
        request: &Request,
        mode: PlacementMode,
        now: Instant,
    ) -> NextStep {
        let Some((node, reservation)) = self.placer.reservations.of_pod(&pod.uid) else {
            return NextStep::Nothing;
        };
        let required = mode == PlacementMode::Require
            && reservation.job.is_some()
            && self.may_get_other_rails(request);
        let claim = match request.source {
            Source::Claim(name, open) => Some((name.to_owned(), open.clone())),
            Source::Resource(_) => None,
        };
        let is_stored = self
            .nodes
            .report(node)
            .is_some_and(|it| it.reservations.contains(reservation));
        let deadline = progress.since + self.settings.placement_timeout.0 + STORING_TIME;
        if !is_stored || claim.is_some() && !pod.scheduling.has_claims {
            if required {
                return NextStep::Nothing;
            } else if now < deadline {
                return NextStep::LookAgain(deadline);
            }
        }
        let constraints = &request.needs.constraints;
        NextStep::Do(Action::Release(Box::new(Release {
            uid: pod.uid.clone(),
            plan: Some(PodPlan {
                node: Some(node.to_string()),
                rails: self.rails_on(node, &reservation.pairs),
                required,
                obstacle: None,
            }),
            // A nominated node is taken without scoring, which would overrule what the pod prefers.
            nominates: request.needs.has_default_scheduler
                && !constraints.has_pod_affinity()
                && constraints.spread() < Spread::Wider
                && self
                    .placer
                    .sites
                    .get(node)
                    .is_some_and(|site| request.may_use(site, Match::Preferred)),
            claim: claim.filter(|_| pod.scheduling.has_claims),
        })))
    }

    pub(in crate::model) fn gate_written(&mut self, key: &Key, action: &Action) {
        let Some(tracked) = self.pods.get_mut(key) else {
            return;
        };
        match action {
            Action::Release(release) => {
                tracked.progress.is_released |= release.uid == tracked.pod.uid
            }
            Action::Evict(uid) => tracked.progress.is_evicted |= *uid == tracked.pod.uid,
            _ => {}
        }
    }

    pub(in crate::model) fn release_failed(&mut self, key: &Key, now: Instant) {
        if let Some(tracked) = self.pods.get_mut(key).filter(|it| !it.progress.is_given_up) {
            let obstacle = "The API server has not accepted Topo's update of a pod or its ResourceClaim. The operator's log has the cause.";
            tracked.progress.obstacle = Some(obstacle.into());
            self.queue_job_of(key, now);
        }
    }
}
