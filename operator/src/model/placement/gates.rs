//! Releases pods, and evicts one that requires its rails and cannot have them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use topo_crds::MemberPhase;
use topo_topology::placement::PodPlan;

use super::gang::Applicant;
use super::planning::Attempt;
use super::request::{Request, Source};
use super::{Gang, Model};
use crate::model::pods::Tracked;
use crate::model::write::NextStep;
use crate::model::{Action, Subject};
use crate::records::{Gate, Key, Needs, OpenRequest, Spread};
use crate::settings::PlacementMode;

/// How long the scheduler may refuse a pod the one node that it is allowed.
const PATIENCE: Duration = Duration::from_secs(10);
/// In seconds. A pod that has run for longer is left alone, since rails may be numbered anew under it.
const YOUTH: i64 = 60;
/// Within that time, a gang loses no more pods than this. Its trouble is then one that a new plan does not mend.
const MAX_EVICTIONS: usize = 3;
const EVICTION_MEMORY: Duration = Duration::from_secs(600);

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
            Gate::None => {
                let step = self.plan_eviction(key, tracked, now);
                if matches!(step, NextStep::Do(_)) {
                    self.note_eviction(key, now);
                }
                step
            }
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
        let deadline = progress.since + self.settings.placement_timeout.0;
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
                && constraints.spread() < Spread::Wider,
            claim: claim.filter(|_| pod.scheduling.has_claims),
        })))
    }

    /// A released pod's node cannot be changed, so only a replacement can get a new plan.
    fn plan_eviction(&self, key: &Key, tracked: &Tracked, now: Instant) -> NextStep {
        let Tracked { pod, progress, .. } = tracked;
        let plan = pod.scheduling.plan.as_ref().filter(|plan| plan.required);
        let Some(plan) =
            plan.filter(|_| pod.lineage.controller().is_some() && !progress.is_evicted)
        else {
            return NextStep::Nothing;
        };
        let is_young = pod.phase == MemberPhase::Pending
            || pod
                .started
                .is_some_and(|start| self.placer.seconds(now) < start + YOUTH);
        let is_misplaced = is_young
            && self
                .held_rails(key, pod)
                .is_some_and(|rails| !plan.allows(rails));
        let is_stuck = pod.node.is_none() && pod.scheduling.is_unschedulable;
        if !is_misplaced && !is_stuck {
            return NextStep::Nothing;
        }
        let gang = tracked.gang(key);
        let is_due = is_misplaced
            || now >= progress.since + PATIENCE && self.fits_elsewhere(key, tracked, plan, now);
        match is_due && self.recent_evictions(&gang, now).count() < MAX_EVICTIONS {
            true => NextStep::Do(Action::Evict(pod.uid.clone())),
            false => NextStep::LookAgain(now + PATIENCE),
        }
    }

    fn fits_elsewhere(&self, key: &Key, tracked: &Tracked, plan: &PodPlan, now: Instant) -> bool {
        let (gang, pod) = (tracked.gang(key), &tracked.pod);
        let is_pinned = |needs: &Needs| {
            self.request_of(&key.namespace, needs)
                .is_ok_and(|it| it.resource().is_some())
        };
        let Some(needs) = pod
            .scheduling
            .needs
            .clone()
            .filter(|needs| is_pinned(needs))
        else {
            return false;
        };
        let mut refused = self.refused_nodes(&gang, now);
        refused.extend(plan.node.clone());
        let attempt = Attempt {
            gang: &gang,
            applicants: &[Applicant {
                pod: Some((key.clone(), pod.uid.clone())),
                needs,
                position: 0,
            }],
            has_peers: true,
            other_sites: &BTreeMap::new(),
            refused: &refused,
            takes_part: false,
            is_last_try: true,
        };
        self.attempt(attempt, now).is_ok()
    }

    fn recent_evictions(&self, gang: &Gang, now: Instant) -> impl Iterator<Item = &Option<String>> {
        let all = self.placer.evictions.get(gang).into_iter().flatten();
        all.filter(move |(time, _)| now < *time + EVICTION_MEMORY)
            .map(|(_, node)| node)
    }

    /// Those on which the scheduler has lately not let the gang's pods go.
    pub(super) fn refused_nodes(&self, gang: &Gang, now: Instant) -> Vec<String> {
        self.recent_evictions(gang, now)
            .flatten()
            .cloned()
            .collect()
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

    /// It is noted before the write, after which the pod may be gone.
    fn note_eviction(&mut self, key: &Key, now: Instant) {
        let evictions = &mut self.placer.evictions;
        evictions.retain(|_, all| {
            all.retain(|(time, _)| now < *time + EVICTION_MEMORY);
            !all.is_empty()
        });
        if let Some(tracked) = self.pods.get(key) {
            let plan = tracked
                .pod
                .scheduling
                .plan
                .as_ref()
                .filter(|_| tracked.pod.node.is_none());
            let refused = plan.and_then(|plan| plan.node.clone());
            evictions
                .entry(tracked.gang(key))
                .or_default()
                .push((now, refused));
        }
    }
}
