//! A job's life: who is in it now, and when its view is to stay as it is.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use topo_crds::{Bounded, JobPhase, JobTopology, JobTopologyStatus, MemberPhase, Owner};

use super::job_view::{self, Candidate};
use super::pods::Tracked;
use super::write::NextStep;
use super::{Action, Model, Subject};
use crate::records::{Key, StoredJob, Trouble, Version};

/// Many controllers delete a finished job's pods, one by one. Deleted pods stay in the view until
/// none has gone for this long, so that the last view is the whole job's.
const LINGER: Duration = Duration::from_secs(60);

/// The pods of a job that has failed are remembered for this long, in which its verdict is made.
const VERDICT_TIME: Duration = Duration::from_secs(30);

pub struct Departures {
    pods: HashMap<Key, Tracked>,
    latest: Instant,
    /// Some went before the operator started, so only the stored view has them.
    has_unseen: bool,
}

impl Model {
    pub(super) fn join(&mut self, job: Key, pod: &Key, now: Instant) {
        // A job that takes in a pod is not ending.
        self.departures.remove(&job);
        if self.job(&job).is_none() {
            self.verdicts.remove(&job);
        }
        self.pods_by_job.add(job.clone(), pod);
        self.queue.add(Subject::Job(job), now);
    }

    pub(super) fn depart(&mut self, key: &Key, tracked: Tracked, now: Instant) {
        let Some(membership) = &tracked.membership else {
            return;
        };
        let job = key.sibling(&membership.job);
        self.pods_by_job.remove(&job, key);
        let none = || Departures {
            pods: HashMap::new(),
            latest: now,
            has_unseen: false,
        };
        let departures = self.departures.entry(job.clone()).or_insert_with(none);
        departures.pods.insert(key.clone(), tracked);
        departures.latest = now;
        self.queue.add(Subject::Job(job), now);
    }

    /// A job that has fewer pods at the start than its view has members may be halfway to its end.
    pub(super) fn infer_departures(&mut self, now: Instant) {
        for (job, stored) in self.job_views.iter() {
            let present = self.pods_by_job.get(job).count();
            if !stored.is_finished() && present < stored.members as usize {
                let departures = Departures {
                    pods: HashMap::new(),
                    latest: now,
                    has_unseen: true,
                };
                self.departures.insert(job.clone(), departures);
            }
        }
    }

    pub(super) fn plan_job(&mut self, key: &Key, now: Instant) -> NextStep {
        self.retained.forget(key);
        self.settle_verdicts(key);
        self.end_verdicts(key, now);
        if self.evictions(key) == self.stored_evictions(key) {
            self.remediator.evictions.remove(key);
        }
        if self.is_superseded(key) {
            if let Some(archive) = self.archive(key, now) {
                return NextStep::Do(archive);
            }
            self.verdicts.insert(key.clone(), Vec::new());
            self.remediator.evictions.insert(key.clone(), Vec::new());
        }
        if !self.pods_by_job.get(key).any(|pod| self.is_live(pod)) && !self.is_retrying(key) {
            return self.plan_end(key, now);
        }
        if let Some(end) = self.awaits_decision(key, now) {
            return NextStep::LookAgain(end);
        }
        let lingering = self
            .departures
            .get(key)
            .map(|departures| departures.latest + LINGER);
        let lingering = lingering.filter(|&end| now < end);
        if lingering.is_none() {
            self.departures.remove(key);
        }
        let Some(view) = self.job_view(key, now) else {
            return NextStep::Nothing;
        };
        let (wanted, stored) = (record_of(&view), self.job_views.get(key));
        let awaits_end = self.departures.get(key).is_some_and(|gone| gone.has_unseen)
            && stored.is_some_and(|stored| only_shrinks(stored, &wanted));
        if stored == Some(&wanted) || awaits_end {
            return lingering.map_or(NextStep::Nothing, NextStep::LookAgain);
        }
        match self.job_views.barred_until(key, wanted.fingerprint, now) {
            Some(until) => NextStep::LookAgain(until),
            None => NextStep::Do(self.put_job(key, view)),
        }
    }

    /// For a job with no pod that is pending or running.
    fn plan_end(&mut self, key: &Key, now: Instant) -> NextStep {
        if let Some(action) = self.last_write(key, now) {
            return NextStep::Do(action);
        }
        self.verdicts.remove(key);
        self.remediator.evictions.remove(key);
        let (step, departures) = (self.plan_expiry(key, now), self.departures.get(key));
        let awaited = departures
            .filter(|_| self.failures.contains_key(key))
            .map(|it| it.latest + VERDICT_TIME);
        match (step, awaited) {
            (NextStep::Nothing, Some(end)) if now < end => NextStep::LookAgain(end),
            (NextStep::Nothing, _) => {
                self.departures.remove(key);
                self.job_views.forget_if_gone(key);
                NextStep::Nothing
            }
            (step, _) => step,
        }
    }

    /// A job that has ended gets no view that it did not have, unless that is to be retained.
    fn last_write(&self, key: &Key, now: Instant) -> Option<Action> {
        let has_news = self.verdicts.contains_key(key);
        let is_retained = |view: &JobTopology| view.metadata.owner_references.is_none();
        let Some(stored) = self.job_views.get(key) else {
            let view = has_news
                .then(|| self.job_view(key, now))?
                .filter(is_retained)?;
            return Some(self.put_job(key, view));
        };
        let evidence = stored.evidence.as_ref().map(|name| key.sibling(name));
        let has_moved = !stored.is_finished() && evidence.is_some_and(|pod| self.is_live(&pod));
        let is_useless =
            has_moved || stored.fingerprint.owners.is_none() || stored.verdict.is_none();
        if is_useless && stored.retained.is_none() {
            return Some(Action::Delete(self.job_views.version(key)));
        }
        if stored.is_finished() && self.verdicts(key) == stored.trouble.verdicts {
            return None;
        }
        // An operator that was down has not seen the pods that went meanwhile.
        let view = match self.job_view(key, now) {
            Some(view) if record_of(&view).members >= stored.members => Some(view),
            partial => self.last_view(key, now).or(partial.filter(is_retained)),
        };
        Some(view.map_or_else(
            || Action::Finish(self.verdicts(key).to_vec()),
            |view| self.put_job(key, view),
        ))
    }

    /// Whether a Job will replace pods that have failed.
    fn is_retrying(&self, key: &Key) -> bool {
        let pods = self.pods_by_job.get(key).filter_map(|pod| self.pod(pod));
        pods.filter(|pod| pod.phase == MemberPhase::Failed && pod.deleted.is_none())
            .any(|pod| {
                pod.lineage
                    .is_retried(|kind, name| self.owners.get(&(kind, key.sibling(name))))
            })
    }

    /// Whether the stored view has verdicts or evictions, and is that of an earlier workload of the same name.
    pub fn is_superseded(&self, key: &Key) -> bool {
        let Some(stored) = self.job(key).filter(|stored| {
            !stored.trouble.verdicts.is_empty() || !stored.trouble.evictions.is_empty()
        }) else {
            return false;
        };
        let all = Vec::from_iter(self.tracked_of(key).map(|(_, tracked)| tracked));
        let has_live = all.iter().any(|it| it.pod.ended.is_none());
        let current = all
            .iter()
            .filter(|it| it.pod.ended.is_none() || !has_live && stored.retained.is_some());
        let mut owners = current
            .filter_map(|it| Some(&it.membership.as_ref()?.owner))
            .peekable();
        owners.peek().is_some() && !owners.any(|owner| stored.is_of(owner))
    }

    /// With those that have just gone.
    pub(super) fn tracked_of(&self, key: &Key) -> impl Iterator<Item = (&Key, &Tracked)> {
        let present = self
            .pods_by_job
            .get(key)
            .filter_map(|pod| self.pods.get_key_value(pod));
        present.chain(
            self.departures
                .get(key)
                .into_iter()
                .flat_map(|departures| &departures.pods),
        )
    }

    fn job_view(&self, key: &Key, now: Instant) -> Option<JobTopology> {
        let (status, owners) = self.job_status(key)?;
        let mut view = self.with_verdicts(key, status, owners, now);
        view.status = view.status.map(Bounded::bounded);
        Some(view)
    }

    /// With every member, or as it is retained once they have gone.
    pub fn whole_job_status(&self, key: &Key) -> Option<JobTopologyStatus> {
        let retained = self
            .job(key)
            .filter(|stored| stored.is_finished())
            .and_then(|stored| stored.retained.as_deref());
        retained.cloned().or_else(|| Some(self.job_status(key)?.0))
    }

    fn job_status(&self, key: &Key) -> Option<(JobTopologyStatus, Vec<Owner>)> {
        let candidates = self.tracked_of(key).filter_map(|(key, tracked)| {
            Some(Candidate {
                name: &key.name,
                pod: &tracked.pod,
                membership: tracked.membership.as_ref()?,
                share: tracked.share.as_deref(),
                obstacle: tracked.progress.obstacle.as_deref(),
            })
        });
        let candidates = Vec::from_iter(candidates);
        let cross_rail =
            self.cross_rail_among(candidates.iter().filter_map(|it| it.pod.node.as_ref()));
        let (mut status, owners) =
            job_view::of(candidates, &self.domains, &self.settings, cross_rail)?;
        if status.phase == JobPhase::Finished && self.is_retrying(key) {
            status.phase = JobPhase::Pending;
        }
        self.advise_on_rails(key, &mut status);
        status.evictions = self.evictions(key).to_vec();
        Some((status, owners))
    }

    pub(super) fn job_written(&mut self, key: &Key, action: Action, version: Version) {
        let stored = match action {
            Action::PutJob(view, _) => Some(record_of(&view)),
            Action::Finish(verdicts) => self.job_views.get(key).map(|stored| StoredJob {
                verdict: stored
                    .verdict
                    .map(|(_, alignment)| (JobPhase::Finished, alignment)),
                trouble: Arc::new(Trouble {
                    verdicts,
                    ..Trouble::clone(&stored.trouble)
                }),
                ..stored.clone()
            }),
            Action::Archive(..) => {
                self.verdicts.remove(key);
                self.remediator.evictions.remove(key);
                None
            }
            _ => None,
        };
        self.job_views.written(key, version, stored);
    }
}

/// Whether the new view would lose members, and bring no worse news.
fn only_shrinks(stored: &StoredJob, wanted: &StoredJob) -> bool {
    let alignment = |job: &StoredJob| job.verdict.map(|(_, alignment)| alignment);
    wanted.members < stored.members
        && alignment(wanted) >= alignment(stored)
        && wanted.trouble.verdicts == stored.trouble.verdicts
        && wanted.trouble.evictions == stored.trouble.evictions
}

fn record_of(view: &JobTopology) -> StoredJob {
    let owners = view
        .metadata
        .owner_references
        .as_deref()
        .unwrap_or_default();
    StoredJob::new(owners, view.status.as_ref())
}
