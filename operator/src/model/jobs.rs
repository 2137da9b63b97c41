//! A job's life: who is in it now, and when its view is to stay as it is.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use topo_crds::{Bounded, JobPhase, JobTopology, MemberPhase};

use super::job_view::{self, Candidate};
use super::pods::Tracked;
use super::write::NextStep;
use super::{Action, Model, Subject};
use crate::records::{Key, StoredJob, Version};

/// Many controllers delete a finished job's pods, one by one. Deleted pods stay in the view until
/// none has gone for this long, so that the last view is the whole job's.
const LINGER: Duration = Duration::from_secs(60);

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
        self.pods_by_job.add(job.clone(), pod);
        self.queue.add(Subject::Job(job), now);
    }

    pub(super) fn depart(&mut self, key: &Key, mut tracked: Tracked, now: Instant) {
        let Some(membership) = &tracked.membership else {
            return;
        };
        let job = key.sibling(&membership.job);
        if tracked.pod.ended.is_none() {
            (tracked.pod.phase, tracked.pod.ended) = (MemberPhase::Deleted, Some(i64::MAX));
        }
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
        self.settle_verdicts(key);
        if !self.pods_by_job.get(key).any(|pod| self.is_live(pod)) {
            let plan = self.plan_end(key);
            if matches!(plan, NextStep::Nothing) {
                self.departures.remove(key);
                self.job_views.forget_if_gone(key);
            }
            return plan;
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
        let Some(view) = self.job_view(key) else {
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

    /// For a job with no pod that is pending or running. It gets no view that it did not have.
    fn plan_end(&self, key: &Key) -> NextStep {
        let Some(stored) = self.job_views.get(key) else {
            return NextStep::Nothing;
        };
        let evidence = stored.evidence.as_ref().map(|name| key.sibling(name));
        let has_moved = !stored.is_finished() && evidence.is_some_and(|pod| self.is_live(&pod));
        if has_moved || stored.fingerprint.owners.is_none() || stored.verdict.is_none() {
            return NextStep::Do(Action::Delete(self.job_views.version(key)));
        }
        if stored.is_finished() {
            return NextStep::Nothing;
        }
        // An operator that was down has not seen the pods that went meanwhile.
        match self
            .job_view(key)
            .filter(|view| record_of(view).members >= stored.members)
        {
            Some(view) => NextStep::Do(self.put_job(key, view)),
            None => NextStep::Do(Action::Finish),
        }
    }

    fn job_view(&self, key: &Key) -> Option<JobTopology> {
        let mut view = self.whole_job_view(key)?;
        view.status
            .iter_mut()
            .for_each(|status| status.set_verdicts(self.verdicts(key).to_vec()));
        view.status = view.status.map(Bounded::bounded);
        Some(view)
    }

    pub fn whole_job_view(&self, key: &Key) -> Option<JobTopology> {
        let present = self
            .pods_by_job
            .get(key)
            .filter_map(|pod| self.pods.get_key_value(pod));
        let departed = self
            .departures
            .get(key)
            .into_iter()
            .flat_map(|departures| &departures.pods);
        let candidates = present.chain(departed).filter_map(|(key, tracked)| {
            Some(Candidate {
                name: &key.name,
                pod: &tracked.pod,
                membership: tracked.membership.as_ref()?,
                share: tracked.share.as_deref(),
                obstacle: tracked.progress.obstacle.as_deref(),
            })
        });
        let mut view = job_view::of(key, candidates.collect(), &self.domains, &self.settings)?;
        view.status
            .iter_mut()
            .for_each(|status| self.advise_on_rails(key, status));
        Some(view)
    }

    pub(super) fn job_written(&mut self, key: &Key, action: Action, version: Version) {
        let stored = match action {
            Action::PutJob(view, _) => Some(record_of(&view)),
            Action::Finish => self.job_views.get(key).map(|stored| StoredJob {
                verdict: stored
                    .verdict
                    .map(|(_, alignment)| (JobPhase::Finished, alignment)),
                ..stored.clone()
            }),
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
}

fn record_of(view: &JobTopology) -> StoredJob {
    let owners = view
        .metadata
        .owner_references
        .as_deref()
        .unwrap_or_default();
    StoredJob::new(owners, view.status.as_ref())
}
