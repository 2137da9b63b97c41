//! Verdicts on their way into a job's view. Once there, the view is the only record of them.

use std::time::Instant;

use topo_collectives::verdict::Verdict;
use topo_crds::{Announcement, JobTopology};

use super::{Action, Model, Subject};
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

    /// A later job of the same name must not inherit them.
    pub(super) fn settle_verdicts(&mut self, job: &Key) {
        if self.job(job).is_none_or(|stored| {
            stored.is_finished() || stored.trouble.verdicts == self.verdicts(job)
        }) {
            self.verdicts.remove(job);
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
        let owner = view.metadata.owner_references.iter().flatten().next();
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
