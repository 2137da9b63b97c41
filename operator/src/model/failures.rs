//! A job's pods as the diagnosis sees them, and how they have failed.

use std::sync::Arc;
use std::time::Instant;

use topo_collectives::evidence::{Evidence, Failure, FailureKind};
use topo_collectives::verdict::Culprit;
use topo_crds::Owner;

use super::Model;
use super::pods::Tracked;
use crate::records::{Key, Pod};
use crate::workload::{Coupling, Membership};

/// For each job. When all its pods fail, the first tell why.
const MAX_FAILURES: usize = 16;
const MAX_DELETIONS: usize = 64;

/// Names the pods of a job whose ranks work together.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TeamKey {
    Group(Option<u32>),
    Alone(Arc<str>),
}

#[derive(Clone)]
pub struct JobPod<'a> {
    pub name: &'a str,
    pub pod: &'a Pod,
    pub membership: &'a Membership,
    pub team: TeamKey,
    pub gpus: u32,
}

#[derive(PartialEq)]
pub struct PodFailure {
    failure: Failure,
    team: TeamKey,
    owner: Owner,
}

/// A pod has been deleted while its ranks worked with others.
#[derive(PartialEq)]
pub struct Deletion {
    time: i64,
    team: TeamKey,
    owner: Owner,
}

impl JobPod<'_> {
    /// A server's pods are evicted at every drain.
    fn failure(&self) -> Option<&Failure> {
        self.pod
            .failure
            .as_deref()
            .filter(|it| it.kind != FailureKind::Evicted || !self.membership.serves())
    }

    /// When it was deleted, if that is what has ended it.
    pub fn deletion(&self) -> Option<i64> {
        self.pod
            .deleted
            .filter(|&time| self.pod.ended >= Some(time) && self.failure().is_none())
    }
}

impl Model {
    /// Also those that have ended or have just gone, but none of an earlier workload of the same name.
    pub fn job_pods(&self, job: &Key) -> Vec<JobPod<'_>> {
        let mut pods = Vec::from_iter(
            self.tracked_of(job)
                .filter_map(|(key, tracked)| self.job_pod(job, key, tracked)),
        );
        let is_current = current(&pods);
        pods.retain(|it| {
            it.pod
                .ended
                .is_none_or(|time| is_current(&it.membership.owner, time))
        });
        pods.sort_by_key(|it| (it.pod.ended.is_none(), it.name));
        pods
    }

    fn job_pod<'a>(&self, job: &Key, key: &'a Key, tracked: &'a Tracked) -> Option<JobPod<'a>> {
        let membership = tracked.membership.as_deref()?;
        let is_alone = membership.coupling == Coupling::Independent
            || self.job(job).is_some_and(|it| it.trouble.is_independent);
        Some(JobPod {
            name: &key.name,
            pod: &tracked.pod,
            membership,
            team: if is_alone {
                TeamKey::Alone(key.name.clone())
            } else {
                TeamKey::Group(membership.position.group)
            },
            gpus: tracked.share.as_ref().map_or(0, |share| share.gpus),
        })
    }

    /// `pods` are those of [`job_pods`](Self::job_pods).
    pub fn failures(
        &self,
        job: &Key,
        pods: &[JobPod],
    ) -> impl Iterator<Item = (&TeamKey, &Failure)> {
        let (all, is_current) = (self.failures.get(job).into_iter().flatten(), current(pods));
        all.filter(move |it| is_current(&it.owner, it.failure.time.unwrap_or(0)))
            .map(|it| (&it.team, &it.failure))
    }

    /// Likewise.
    pub fn deletions(&self, job: &Key, pods: &[JobPod]) -> impl Iterator<Item = (&TeamKey, i64)> {
        let (all, is_current) = (self.deletions.get(job).into_iter().flatten(), current(pods));
        all.filter(move |it| is_current(&it.owner, it.time))
            .map(|it| (&it.team, it.time))
    }

    pub fn jobs_with_failures(&self) -> impl Iterator<Item = &Key> {
        self.failures.keys()
    }

    /// `now` is in seconds since 1970.
    pub fn forget_old_failures(&mut self, now: i64) {
        self.failures.retain(|_, all| {
            all.retain(|it| it.failure.time > Some(now - Evidence::LIFETIME));
            !all.is_empty()
        });
        self.deletions.retain(|_, all| {
            all.retain(|it| it.time > now - Evidence::LIFETIME);
            !all.is_empty()
        });
    }

    pub(super) fn note_deletion(&mut self, key: &Key) -> Option<()> {
        let (tracked, job) = (
            self.pods.get(key).filter(|it| it.pod.deleted.is_some())?,
            self.job_of(key)?,
        );
        let own = self
            .job_pod(&job, key, tracked)
            .filter(|it| it.gpus > 0 && matches!(it.team, TeamKey::Group(_)))?;
        let new = Deletion {
            time: own.deletion()?,
            team: own.team,
            owner: own.membership.owner.clone(),
        };
        let all = self.deletions.entry(job).or_default();
        all.extend((!all.contains(&new)).then_some(new));
        all.drain(..all.len().saturating_sub(MAX_DELETIONS));
        Some(())
    }

    pub(super) fn note_failure(&mut self, key: &Key, now: Instant) -> Option<()> {
        let (tracked, job) = (
            self.pods.get(key).filter(|it| it.pod.failure.is_some())?,
            self.job_of(key)?,
        );
        let own = self.job_pod(&job, key, tracked)?;
        let failure = own.failure()?;
        // With one rank there is none to name.
        let is_telling = failure.kind == FailureKind::HostMemory
            || own.gpus > 1
            || matches!(own.team, TeamKey::Group(_));
        (is_telling && failure.time > Some(self.placer.seconds(now) - Evidence::LIFETIME))
            .then_some(())?;
        let who = Culprit {
            pod: Some(own.name.to_owned()),
            node: own.pod.node.as_deref().map(str::to_owned),
            ..Culprit::default()
        };
        let new = PodFailure {
            failure: Failure {
                who,
                ..failure.clone()
            },
            team: own.team.clone(),
            owner: own.membership.owner.clone(),
        };
        let handled = self
            .verdicts(&job)
            .iter()
            .filter(|it| it.is_fatal())
            .filter_map(|it| it.stop())
            .max();
        let all = self.failures.entry(job).or_default();
        all.extend((!all.contains(&new)).then_some(new));
        all.sort_by_key(|it| (it.failure.time <= handled, it.failure.kind, it.failure.time));
        all.truncate(MAX_FAILURES);
        Some(())
    }
}

/// Tells by its owner and time whether something that has ended belongs to the workload that runs now.
fn current(pods: &[JobPod]) -> impl Fn(&Owner, i64) -> bool + use<> {
    let live = pods.iter().filter(|it| it.pod.ended.is_none());
    let start = live.clone().map(|it| it.pod.created).min();
    let owners =
        std::collections::HashSet::<_>::from_iter(live.map(|it| it.membership.owner.uid.clone()));
    move |owner, time| start.is_none_or(|start| time > start || owners.contains(&owner.uid))
}
