//! Keeps the view of a job that has hung, failed or lost a pod to a fault for a while after its workload.
//!
//! Such a view has no owner, so the garbage collector leaves it. When its time is over it gets its owners back.

use std::collections::BTreeMap;
use std::time::Instant;

use k8s_openapi::jiff::Timestamp;
use topo_crds::{JobPhase, JobTopology, JobTopologyStatus, MemberPhase, Owner, Retention};

use super::write::NextStep;
use super::{Action, Model, Subject};
use crate::records::Key;

/// For each namespace. Beyond it, those whose jobs ended first are let go.
const MAX_RETAINED: usize = 50;

/// The views of finished jobs that are retained.
#[derive(Default)]
pub struct Retained {
    /// With the end of each one's time, in seconds since 1970.
    until: BTreeMap<Key, i64>,
    pub next_expiry: Option<Instant>,
}

impl Retained {
    pub fn forget(&mut self, job: &Key) {
        self.until.remove(job);
    }

    /// The first to end in a namespace that has too many.
    fn surplus(&self, job: &Key) -> Option<&Key> {
        let own = self
            .until
            .range(job.sibling("")..)
            .take_while(|(key, _)| key.namespace == job.namespace);
        own.clone().nth(MAX_RETAINED)?;
        own.min_by_key(|(_, until)| **until).map(|(key, _)| key)
    }
}

impl Model {
    /// A view with its latest verdicts, which is retained if they call for that.
    pub(super) fn with_verdicts(
        &self,
        job: &Key,
        mut status: JobTopologyStatus,
        owners: Vec<Owner>,
        now: Instant,
    ) -> JobTopology {
        status.set_verdicts(self.verdicts(job).to_vec());
        let keep_for = self.settings.keep_for.0.as_secs() as i64;
        if keep_for == 0 || latest_blow(&status).is_none() {
            return owned(job, status, &owners);
        }
        let known = self
            .job(job)
            .and_then(|stored| stored.retained.as_ref()?.retention.as_ref()?.until.clone());
        let end = Timestamp::from_second(self.placer.seconds(now).saturating_add(keep_for))
            .unwrap_or(Timestamp::MAX);
        let until =
            (status.phase == JobPhase::Finished).then(|| known.unwrap_or(format!("{end:.0}")));
        view(
            job,
            JobTopologyStatus {
                retention: Some(Retention { until, owners }),
                ..status
            },
        )
    }

    /// A retained view as it was stored, for when its pods have gone.
    pub(super) fn last_view(&self, job: &Key, now: Instant) -> Option<JobTopology> {
        let mut status = JobTopologyStatus::clone(self.job(job)?.retained.as_ref()?);
        status.phase = JobPhase::Finished;
        for member in status
            .members
            .iter_mut()
            .filter(|it| !it.phase.has_finished())
        {
            member.phase = MemberPhase::Deleted;
        }
        let owners = status.retention.take()?.owners;
        Some(self.with_verdicts(job, status, owners, now))
    }

    /// Moves a retained view out of the way of a new workload of the same name.
    pub(super) fn archive(&self, job: &Key, now: Instant) -> Option<Action> {
        let mut copy = self.last_view(job, now)?;
        let time = latest_blow(copy.status.as_ref()?)?;
        copy.metadata.name = Some(format!("{}.{}", job.name, time.strftime("%Y%m%d-%H%M%S")));
        Some(Action::Archive(Box::new(copy), self.job_views.version(job)))
    }

    /// For a job that has finished.
    pub(super) fn plan_expiry(&mut self, job: &Key, now: Instant) -> NextStep {
        let Some(status) = self.job(job).and_then(|stored| stored.retained.clone()) else {
            return NextStep::Nothing;
        };
        let Some(Retention { until, owners }) = &status.retention else {
            return NextStep::Nothing;
        };
        let until = until
            .as_ref()
            .and_then(|time| time.parse().ok())
            .map_or(0, Timestamp::as_second);
        self.retained.until.insert(job.clone(), until);
        let surplus = self.retained.surplus(job).cloned();
        let end = self
            .placer
            .instant(until, now)
            .filter(|_| surplus.as_ref() != Some(job) && !self.settings.keep_for.0.is_zero());
        match end {
            Some(end) => {
                self.retained.next_expiry =
                    Some(self.retained.next_expiry.map_or(end, |next| next.min(end)));
                surplus
                    .into_iter()
                    .for_each(|other| self.queue.add(Subject::Job(other), now));
                NextStep::Nothing
            }
            None => {
                self.retained.forget(job);
                self.retained
                    .surplus(job)
                    .cloned()
                    .into_iter()
                    .for_each(|next| self.queue.add(Subject::Job(next), now));
                NextStep::Do(Action::PutJob(
                    Box::new(owned(job, JobTopologyStatus::clone(&status), owners)),
                    Vec::new(),
                ))
            }
        }
    }

    pub(super) fn queue_expired(&mut self, now: Instant) {
        if self.retained.next_expiry.is_none_or(|next| now < next) {
            return;
        }
        let ends = self
            .retained
            .until
            .iter()
            .map(|(job, &until)| (job, self.placer.instant(until, now)));
        for (job, _) in ends.clone().filter(|(_, end)| end.is_none()) {
            self.queue.add(Subject::Job(job.clone()), now);
        }
        self.retained.next_expiry = ends.filter_map(|(_, end)| end).min();
    }
}

/// When the job last hung or failed, or else lost a pod to a fault.
fn latest_blow(status: &JobTopologyStatus) -> Option<Timestamp> {
    let verdict = status.verdicts.iter().find(|verdict| verdict.is_fatal());
    let time = verdict
        .map(|it| &it.since)
        .or(status.evictions.first().map(|it| &it.time));
    time?.parse().ok()
}

fn view(job: &Key, status: JobTopologyStatus) -> JobTopology {
    let mut object = JobTopology::new(&job.name, Some(status));
    object.metadata.namespace = Some(job.namespace.to_string());
    object
}

fn owned(job: &Key, status: JobTopologyStatus, owners: &[Owner]) -> JobTopology {
    let mut object = view(
        job,
        JobTopologyStatus {
            retention: None,
            ..status
        },
    );
    object.metadata.owner_references = Some(owners.iter().map(Owner::reference).collect());
    object
}
