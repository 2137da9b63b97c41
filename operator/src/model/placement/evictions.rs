//! Replaces a pod that requires its rails and cannot have them. A released pod's node cannot be changed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use topo_crds::MemberPhase;
use topo_topology::placement::PodPlan;

use super::gang::Applicant;
use super::planning::Attempt;
use super::{Gang, Model};
use crate::model::Action;
use crate::model::pods::Tracked;
use crate::model::write::NextStep;
use crate::records::{Key, Needs};

/// How long the scheduler may refuse a pod the one node that it is allowed.
const PATIENCE: Duration = Duration::from_secs(10);
/// In seconds. A pod that has run for longer is left alone, since rails may be numbered anew under it.
const YOUTH: i64 = 60;
/// Within that time, a gang loses no more waiting pods than this. Its trouble is then one that a new plan does not mend.
const MAX_EVICTIONS: usize = 3;
const EVICTION_MEMORY: Duration = Duration::from_secs(600);

/// One that has been asked for. The pod may be gone before the answer comes.
pub struct Eviction {
    time: Instant,
    pod_uid: String,
    /// The node that the scheduler has refused, if that was the cause.
    refused: Option<String>,
}

impl Model {
    pub(super) fn plan_eviction(&mut self, key: &Key, now: Instant) -> NextStep {
        self.placer.evictions.retain(|_, all| {
            all.retain(|it| now < it.time + EVICTION_MEMORY);
            !all.is_empty()
        });
        let Some(tracked @ Tracked { pod, progress, .. }) = self.pods.get(key) else {
            return NextStep::Nothing;
        };
        let plan = pod.scheduling.plan.as_ref().filter(|plan| plan.required);
        let Some(plan) =
            plan.filter(|_| pod.lineage.controller().is_some() && !progress.is_evicted)
        else {
            return NextStep::Nothing;
        };
        let gang = tracked.gang(key);
        let earlier = self
            .placer
            .evictions
            .get(&gang)
            .map_or(&[][..], Vec::as_slice);
        let was_asked = earlier.iter().any(|it| it.pod_uid == pod.uid);
        let is_young = pod.phase == MemberPhase::Pending
            || pod
                .started
                .is_some_and(|start| self.placer.seconds(now) < start + YOUTH);
        let is_misplaced = (is_young || was_asked)
            && self
                .held_rails(key, pod)
                .is_some_and(|rails| !plan.allows(rails));
        let is_stuck = pod.node.is_none() && pod.scheduling.is_unschedulable;
        if !is_misplaced && !is_stuck {
            return NextStep::Nothing;
        }
        let is_allowed =
            was_asked || earlier.len() < MAX_EVICTIONS || pod.phase == MemberPhase::Running;
        let has_waited = now >= progress.since + PATIENCE;
        if !(is_allowed
            && (is_misplaced || has_waited && self.fits_elsewhere(key, tracked, plan, now)))
        {
            return NextStep::LookAgain(now + PATIENCE);
        }
        let all = self.placer.evictions.entry(gang).or_default();
        all.retain(|it| it.pod_uid != pod.uid);
        all.push(Eviction {
            time: now,
            pod_uid: pod.uid.clone(),
            refused: plan.node.clone().filter(|_| is_stuck),
        });
        NextStep::Do(Action::Evict(pod.uid.clone()))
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

    /// Those on which the scheduler has lately not let the gang's pods go.
    pub(super) fn refused_nodes(&self, gang: &Gang, now: Instant) -> Vec<String> {
        let all = self.placer.evictions.get(gang).into_iter().flatten();
        all.filter(|it| now < it.time + EVICTION_MEMORY)
            .filter_map(|it| it.refused.clone())
            .collect()
    }
}
