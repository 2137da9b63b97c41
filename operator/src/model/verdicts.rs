//! Verdicts on their way into a job's view. Once there, the view is the only record of them.

use std::time::Instant;

use topo_collectives::verdict::Verdict;
use topo_crds::{Announcement, JobTopology};

use super::{Action, JobPod, Model, Subject, TeamKey};
use crate::records::Key;

/// The API server takes no longer message.
const EVENT_BYTES: usize = 1024;

impl Model {
    pub fn verdicts(&self, job: &Key) -> &[Verdict] {
        self.verdicts
            .get(job)
            .map_or_else(|| self.stored_verdicts(job), Vec::as_slice)
    }

    /// Those of the jobs that have not finished.
    pub fn open_verdicts(&self) -> impl Iterator<Item = (&Key, &Verdict)> {
        let all = self.live_jobs().flat_map(|(key, job)| {
            job.trouble
                .verdicts
                .iter()
                .map(move |verdict| (key, verdict))
        });
        all.filter(|(_, verdict)| verdict.is_open())
    }

    pub fn set_verdicts(&mut self, job: &Key, verdicts: Vec<Verdict>, now: Instant) {
        self.verdicts.insert(job.clone(), verdicts);
        self.queue.add(Subject::Job(job.clone()), now);
    }

    /// For a replica that does not lead.
    pub fn forget_verdicts(&mut self) {
        self.verdicts.clear();
    }

    /// Forgets those that the stored view has by now.
    pub(super) fn settle_verdicts(&mut self, job: &Key) {
        if self.stored_verdicts(job) == self.verdicts(job) {
            self.verdicts.remove(job);
        }
    }

    /// A verdict ends once none of its ranks' containers runs that has run since it began.
    pub(super) fn end_verdicts(&mut self, job: &Key, now: Instant) {
        let is_closed = self.job(job).is_some_and(|stored| stored.is_finished())
            && !self.verdicts.contains_key(job);
        if is_closed || !self.verdicts(job).iter().any(Verdict::is_open) {
            return;
        }
        let (pods, mut verdicts) = (self.job_pods(job), self.verdicts(job).to_vec());
        for verdict in verdicts.iter_mut().filter(|verdict| verdict.is_open()) {
            let named = verdict
                .culprits
                .first()
                .and_then(|culprit| culprit.pod.as_deref());
            let team = pods
                .iter()
                .find(|it| Some(it.name) == named)
                .map(|it| &it.team);
            let is_concerned = |pod: &&JobPod| match (&pod.team, team) {
                (own, Some(team)) => own == team,
                (TeamKey::Alone(_), None) => named.is_none(),
                (TeamKey::Group(_), None) => true,
            };
            let first_start = pods
                .iter()
                .filter(is_concerned)
                .filter_map(|it| it.pod.running_since)
                .min();
            if first_start.is_none_or(|start| Some(start) > verdict.start()) {
                verdict.end(self.placer.seconds(now));
            }
        }
        if verdicts != self.verdicts(job) {
            self.verdicts.insert(job.clone(), verdicts);
        }
    }

    /// With an Event for each alarm that the stored view does not have.
    pub(super) fn put_job(&self, job: &Key, view: JobTopology) -> Action {
        let identity =
            |verdict: &Verdict| format!("{} {} {}", verdict.kind, verdict.cause, verdict.since);
        let is_news = |verdict: &&Verdict| {
            verdict.is_alarm()
                && self
                    .stored_verdicts(job)
                    .iter()
                    .all(|known| identity(known) != identity(verdict))
        };
        let owners = view.owners();
        let owner = owners.first();
        let news = self
            .verdicts(job)
            .iter()
            .filter(is_news)
            .filter_map(|verdict| {
                Some(Announcement {
                    namespace: Some(job.namespace.to_string()),
                    name: owner?.name.clone(),
                    uid: owner?.uid.clone(),
                    key: identity(verdict),
                    is_warning: true,
                    reason: verdict.kind.to_string(),
                    message: verdict.message[..verdict.message.floor_char_boundary(EVENT_BYTES)]
                        .to_owned(),
                })
            });
        let news = news.collect();
        Action::PutJob(Box::new(view), news)
    }

    fn stored_verdicts(&self, job: &Key) -> &[Verdict] {
        self.job(job).map_or(&[], |stored| &stored.trouble.verdicts)
    }
}
