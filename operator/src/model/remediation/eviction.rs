//! One pod's way to its eviction, for a lasting fault or a driver upgrade.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use topo_crds::{Announcement, Eviction, REMEDIATION};
use topo_formats::is_vendor_resource;
use topo_topology::health::UpgradeEviction;

use super::condition::{reason, worst_pair};
use crate::model::write::NextStep;
use crate::model::{Action, Model, Subject};
use crate::records::Key;

/// In this time the other nodes report a fault that they share, and the breaker opens.
const GATHERING: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(5);
const VIEW_TIME: Duration = Duration::from_millis(500);
const VIEW_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_EVICTIONS_IN_VIEW: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Grounds {
    Fault,
    DriverUpgrade,
}

/// Why a pod is not evicted although there are grounds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    Declined,
    NoController,
    Breaker,
    DisruptionBudget,
    Limit,
    JobNotSaved,
}

pub struct Case {
    pub pod_uid: String,
    pub node: Arc<str>,
    grounds: Grounds,
    pub since: Instant,
    pub stage: Stage,
    /// The last that the pod has been told of.
    obstacle: Option<Obstacle>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Untried,
    /// The API server has refused, and is asked again at this time.
    Refused(Instant),
    /// It would let the pod go. Only such a pod takes a permit, so that protected pods use up no limit.
    Evictable,
    AwaitsPermit,
    /// Since this time.
    AwaitsView(Instant),
    Evicted,
}

impl Model {
    pub(super) fn grounds(&self, key: &Key) -> Option<Grounds> {
        let ((pod, report, held), settings) = (self.holding(key)?, &self.settings.remediation);
        let upgrade = pod
            .node
            .as_ref()
            .and_then(|node| self.remediator.upgrades.get(node));
        // Under the vendor's own resource name, its operator evicts by its own rules.
        let is_overlooked = held.iter().any(|it| !is_vendor_resource(&it.resource));
        let is_due = matches!(
            upgrade,
            Some(UpgradeEviction::Controlled | UpgradeEviction::All)
        );
        let has_lasting_fault =
            || worst_pair(report, &held).is_some_and(|(pair, _)| pair.remedy.is_some());
        (settings.evict_for_upgrades && is_due && is_overlooked)
            .then_some(Grounds::DriverUpgrade)
            .or((settings.evict_for_faults && has_lasting_fault()).then_some(Grounds::Fault))
    }

    pub(super) fn plan_eviction_for_cause(&mut self, key: &Key, now: Instant) -> NextStep {
        let (old, grounds) = (self.remediator.cases.remove(key), self.grounds(key));
        let Some(((grounds, pod), node)) = grounds
            .zip(self.pod(key))
            .zip(self.pod(key).and_then(|pod| pod.node.clone()))
        else {
            return NextStep::Nothing;
        };
        let new = Case {
            pod_uid: pod.uid.clone(),
            node,
            grounds,
            since: now,
            stage: Stage::Untried,
            obstacle: None,
        };
        let mut case = old
            .filter(|old| (&old.pod_uid, old.grounds) == (&new.pod_uid, grounds))
            .unwrap_or(new);
        let step = match self.next_step(key, &mut case, now) {
            Ok(step) => step,
            Err((obstacle, _)) if case.obstacle.replace(obstacle) != Some(obstacle) => {
                let message = format!(
                    "Topo does not evict the pod, because {}. {}",
                    obstacle.cause(),
                    self.account(key, grounds)
                );
                NextStep::Do(Action::Announce(announcement(
                    key,
                    &case,
                    "EvictionBlocked",
                    obstacle,
                    message,
                )))
            }
            Err((_, until)) => until.map_or(NextStep::Nothing, NextStep::LookAgain),
        };
        self.remediator.cases.insert(key.clone(), case);
        step
    }

    /// An obstacle comes with the time at which it ends by itself, if it does.
    fn next_step(
        &mut self,
        key: &Key,
        case: &mut Case,
        now: Instant,
    ) -> Result<NextStep, (Obstacle, Option<Instant>)> {
        let is_for_fault = case.grounds == Grounds::Fault;
        if case.stage == Stage::Evicted {
            return Ok(NextStep::Nothing);
        } else if is_for_fault && now < case.since + GATHERING {
            return Ok(NextStep::LookAgain(case.since + GATHERING));
        } else if let Some(obstacle) = self.standing_obstacle(key, case) {
            case.stage = Stage::Untried;
            return Err((obstacle, None));
        }
        match case.stage {
            Stage::Refused(retry) if now < retry => {
                return Err((Obstacle::DisruptionBudget, Some(retry)));
            }
            Stage::Untried | Stage::Refused(_) => {
                return Ok(NextStep::Do(Action::TryEviction(case.pod_uid.clone())));
            }
            _ => {}
        }
        if is_for_fault && !self.has_permit(&case.pod_uid, now) {
            if let Some(until) = self.limit_reached(&case.node, now) {
                case.stage = Stage::Evictable;
                return Err((Obstacle::Limit, Some(until)));
            }
            case.stage = Stage::AwaitsPermit;
            self.queue_state(now);
            return Ok(NextStep::Nothing);
        }
        if is_for_fault && !self.is_in_job_view(key, now) {
            let since = match case.stage {
                Stage::AwaitsView(since) => since,
                _ => now,
            };
            case.stage = Stage::AwaitsView(since);
            return match now < since + VIEW_TIMEOUT {
                true => Ok(NextStep::LookAgain(now + VIEW_TIME)),
                false => Err((Obstacle::JobNotSaved, Some(now + RETRY))),
            };
        }
        let message = format!("Topo evicts the pod. {}", self.account(key, case.grounds));
        Ok(NextStep::Do(Action::EvictFor(
            case.grounds,
            announcement(key, case, "Evicting", case.grounds, message),
        )))
    }

    /// An upgrade is the admin's word, which no tenant declines, and the vendor's operator paces it.
    fn standing_obstacle(&self, key: &Key, case: &Case) -> Option<Obstacle> {
        let (pod, remediator) = (self.pod(key)?, &self.remediator);
        // A static pod has its Node as its controller, and does not end when it is evicted.
        let is_replaced = pod
            .lineage
            .controller()
            .is_some_and(|owner| owner.kind != "Node");
        let is_declined =
            pod.declines_eviction || remediator.declining_namespaces.contains(&key.namespace);
        match case.grounds {
            Grounds::DriverUpgrade
                if is_replaced
                    || remediator.upgrades.get(&case.node) == Some(&UpgradeEviction::All) =>
            {
                None
            }
            Grounds::Fault if is_declined => Some(Obstacle::Declined),
            _ if !is_replaced => Some(Obstacle::NoController),
            _ => remediator
                .state
                .as_ref()
                .is_none_or(|state| state.is_open)
                .then_some(Obstacle::Breaker),
        }
    }

    fn account(&self, key: &Key, grounds: Grounds) -> String {
        let pair = self
            .holding(key)
            .and_then(|(_, report, held)| worst_pair(report, &held));
        match pair.filter(|_| grounds == Grounds::Fault) {
            Some((pair, _)) => format!(
                "Its pair {} has a lasting fault: {}.",
                pair.id,
                reason(pair)
            ),
            None => "Its node's GPU driver is being upgraded.".to_owned(),
        }
    }

    /// Has the job's view written if it is not. That retains the view, with its members and verdicts.
    fn is_in_job_view(&mut self, key: &Key, now: Instant) -> bool {
        let Some((job, (pod, report, held))) = self.job_of(key).zip(self.holding(key)) else {
            return true;
        };
        let has_it = |all: &[Eviction]| all.iter().any(|it| it.pod_uid == pod.uid);
        if has_it(self.stored_evictions(&job)) {
            return true;
        }
        if let Some((pair, cause)) =
            worst_pair(report, &held).filter(|_| !has_it(self.evictions(&job)))
        {
            let new = Eviction {
                time: self.timestamp(now).to_string(),
                pod: key.name.to_string(),
                pod_uid: pod.uid.clone(),
                node: pod.node.as_deref().unwrap_or_default().to_owned(),
                pair: pair.id.clone(),
                cause: cause.to_owned(),
                reason: reason(pair).to_owned(),
            };
            // Each must be stored once before a later one pushes it out.
            let earlier = self.evictions(&job).iter().cloned();
            let unstored = earlier
                .clone()
                .filter(|it| !self.stored_evictions(&job).contains(it))
                .count();
            if unstored < MAX_EVICTIONS_IN_VIEW {
                let all = [new]
                    .into_iter()
                    .chain(earlier)
                    .take(MAX_EVICTIONS_IN_VIEW)
                    .collect();
                self.remediator.evictions.insert(job.clone(), all);
                self.queue.add(Subject::Job(job), now);
            }
        }
        false
    }

    pub(in crate::model) fn evictions(&self, job: &Key) -> &[Eviction] {
        self.remediator
            .evictions
            .get(job)
            .map_or_else(|| self.stored_evictions(job), Vec::as_slice)
    }

    pub(in crate::model) fn stored_evictions(&self, job: &Key) -> &[Eviction] {
        self.job(job)
            .map_or(&[], |stored| &stored.trouble.evictions)
    }

    pub(in crate::model) fn remedy_written(&mut self, key: &Key, action: Action) {
        match action {
            // The watch may not show it yet.
            Action::SetCondition(uid, condition) => {
                if let Some(tracked) = self.pods.get_mut(key).filter(|it| it.pod.uid == uid) {
                    tracked.pod.pair_faulty = Some(condition);
                }
            }
            Action::TryEviction(uid) => self.advance(key, &uid, Stage::Evictable),
            Action::EvictFor(_, news) => self.advance(key, &news.uid, Stage::Evicted),
            _ => {}
        }
    }

    /// Whether the write was an eviction, which is then tried again at a steady pace.
    pub(in crate::model) fn eviction_refused(
        &mut self,
        key: &Key,
        action: &Action,
        now: Instant,
    ) -> bool {
        let uid = match action {
            Action::TryEviction(uid) => uid,
            Action::EvictFor(_, news) => &news.uid,
            _ => return false,
        };
        self.advance(key, uid, Stage::Refused(now + RETRY));
        if matches!(action, Action::EvictFor(Grounds::Fault, _)) {
            self.take_back(key, uid, now);
        }
        true
    }

    /// A budget with room for one pod passes the dry runs of all. The others return their permits, and leave the job's view.
    fn take_back(&mut self, key: &Key, pod_uid: &str, now: Instant) {
        self.queue_state(now);
        if let Some(job) = self.job_of(key) {
            let mut others = self.evictions(&job).to_vec();
            others.retain(|it| it.pod_uid != pod_uid);
            self.remediator.evictions.insert(job.clone(), others);
            self.queue.add(Subject::Job(job), now);
        }
    }

    fn advance(&mut self, key: &Key, pod_uid: &str, stage: Stage) {
        if let Some(case) = self
            .remediator
            .cases
            .get_mut(key)
            .filter(|it| it.pod_uid == pod_uid)
        {
            case.stage = stage;
        }
    }

    /// Each with its node.
    pub(in crate::model) fn blocked_evictions(&self) -> Vec<(Key, Arc<str>, Obstacle)> {
        let cases = self
            .remediator
            .cases
            .iter()
            .filter(|(_, case)| case.stage != Stage::Evicted);
        cases
            .filter_map(|(key, case)| Some((key.clone(), case.node.clone(), case.obstacle?)))
            .collect()
    }
}

impl Obstacle {
    fn cause(self) -> String {
        match self {
            Self::Declined => {
                return format!("the pod or its namespace opts out with {REMEDIATION}");
            }
            Self::NoController => "no controller would replace it",
            Self::Breaker => "the breaker is open, until an admin closes it",
            Self::DisruptionBudget => {
                "the API server refuses the eviction, for example because of a PodDisruptionBudget"
            }
            Self::JobNotSaved => "the job's JobTopology cannot be written to the API server",
            Self::Limit => "it has reached its limit of evictions per hour",
        }
        .to_owned()
    }
}

fn announcement(
    key: &Key,
    case: &Case,
    reason: &str,
    detail: impl fmt::Debug,
    message: String,
) -> Box<Announcement> {
    Box::new(Announcement {
        namespace: Some(key.namespace.to_string()),
        name: key.name.to_string(),
        uid: case.pod_uid.clone(),
        key: format!("{reason} {detail:?}"),
        is_warning: true,
        reason: reason.to_owned(),
        message,
    })
}
