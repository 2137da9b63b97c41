//! The cluster as the watches show it, and the writes that it calls for. There is no I/O here,
//! and no clock.
//!
//! A change updates what it touches and puts the objects that may now be wrong in the [`Queue`].
//! When one comes due it is made anew and compared with what is stored, so any order of changes
//! ends in the same objects.

mod cache;
mod census;
mod domains;
mod fabric;
mod failures;
mod index;
mod job_view;
mod jobs;
mod nodes;
mod owners;
mod placement;
mod pods;
mod queue;
mod reading;
mod remediation;
mod retention;
#[cfg(test)]
mod tests;
mod verdicts;
mod write;

use std::collections::{HashMap, HashSet, VecDeque};
use std::mem::{Discriminant, discriminant};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use topo_collectives::verdict::Verdict;

use self::cache::ObjectCache;
pub use self::census::Census;
#[cfg(test)]
pub use self::census::TroubledPod;
use self::domains::Domains;
use self::fabric::Wirings;
use self::failures::{Deletion, PodFailure};
pub use self::failures::{JobPod, TeamKey};
use self::index::Index;
use self::jobs::Departures;
use self::nodes::Nodes;
use self::placement::Placer;
pub use self::placement::{Admission, Release};
use self::pods::Tracked;
use self::queue::Queue;
pub use self::reading::{Holder, Team};
use self::remediation::Remediator;
pub use self::remediation::{Grounds, Obstacle};
use self::retention::Retained;
use self::write::NextStep;
pub use self::write::{Action, Subject, Write};
use crate::records::{Change, Key, NodeDomains, StoredJob, StoredPod, Update};
use crate::settings::Settings;
use crate::workload::{OwnerKind, OwnerRecord};

/// Those of [`Update`], with one for each kind of owner.
const WATCHES: usize = 8 + OwnerKind::ALL.len();
/// The least time from one write of a job to the next, in which its members' changes gather.
const JOB_REST: Duration = Duration::from_millis(250);
/// Making a job's view takes time in proportion to its size, even if nothing is then written.
const JOB_ROUND: Duration = Duration::from_millis(50);
/// Leaves the watch time to show a node's new mark.
const NODE_REST: Duration = Duration::from_secs(2);

pub struct Model {
    settings: Arc<Settings>,
    /// The watches that have ended a full list. Nothing is concluded until all have.
    listed: HashSet<(Discriminant<Update>, Option<OwnerKind>)>,
    nodes: Nodes,
    domains: Domains,
    wirings: Wirings,
    owners: HashMap<(OwnerKind, Key), OwnerRecord>,
    /// With the end of each one's grace, earliest first.
    lost_owners: VecDeque<(Instant, (OwnerKind, Key))>,
    pods: HashMap<Key, Tracked>,
    pods_by_node: Index<Arc<str>>,
    pods_by_owner: Index<(OwnerKind, Key)>,
    pods_by_job: Index<Key>,
    departures: HashMap<Key, Departures>,
    pod_views: ObjectCache<StoredPod>,
    job_views: ObjectCache<StoredJob>,
    /// Those that the stored views do not have yet.
    verdicts: HashMap<Key, Vec<Verdict>>,
    /// By job. They outlast their pods.
    failures: HashMap<Key, Vec<PodFailure>>,
    deletions: HashMap<Key, Vec<Deletion>>,
    retained: Retained,
    placer: Placer,
    remediator: Remediator,
    queue: Queue,
    /// The writes under way when a list ended. It may be newer than their answers.
    overtaken: HashSet<Subject>,
    /// When this round ends, and the jobs that have been looked at in it.
    round: Option<(Instant, HashSet<Key>)>,
}

impl Model {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            listed: HashSet::new(),
            nodes: Nodes::default(),
            domains: Domains::default(),
            wirings: Wirings::default(),
            owners: HashMap::new(),
            lost_owners: VecDeque::new(),
            pods: HashMap::new(),
            pods_by_node: Index::default(),
            pods_by_owner: Index::default(),
            pods_by_job: Index::default(),
            departures: HashMap::new(),
            pod_views: ObjectCache::default(),
            job_views: ObjectCache::default(),
            verdicts: HashMap::new(),
            failures: HashMap::new(),
            deletions: HashMap::new(),
            retained: Retained::default(),
            placer: Placer::default(),
            remediator: Remediator::default(),
            queue: Queue::default(),
            overtaken: HashSet::new(),
            round: None,
        }
    }

    pub fn is_synced(&self) -> bool {
        self.listed.len() == WATCHES
    }

    pub fn update(&mut self, update: Update, now: Instant) {
        let watch = discriminant(&update);
        let listed = match &update {
            Update::OwnerRecord(kind, Change::Listed(_)) => Some((watch, Some(*kind))),
            Update::Pod(Change::Listed(_))
            | Update::NodeReport(Change::Listed(_))
            | Update::Node(Change::Listed(_))
            | Update::ClaimTemplate(Change::Listed(_))
            | Update::Namespace(Change::Listed(_))
            | Update::RemediationState(Change::Listed(_))
            | Update::PodView(Change::Listed(_))
            | Update::JobView(Change::Listed(_)) => Some((watch, None)),
            _ => None,
        };
        if let Update::PodView(Change::Listed(_)) | Update::JobView(Change::Listed(_)) = update {
            self.overtaken.extend(self.queue.under_way().cloned());
        }
        match update {
            Update::Pod(change) => {
                self.load_changed(&change, now);
                self.pod_changed(change, now);
            }
            Update::NodeReport(change) => self.report_changed(change, now),
            Update::Node(change) => {
                let labels = &self.settings.domain_labels;
                self.domains_changed(
                    change.filter_map(|node| NodeDomains::new(node, labels)),
                    now,
                );
                self.follow_upgrades(&change);
                self.node_record_changed(change, now);
            }
            Update::Namespace(change) => self.namespace_changed(change, now),
            Update::RemediationState(change) => self.state_changed(change, now),
            Update::ClaimTemplate(change) => self.template_changed(change, now),
            Update::OwnerRecord(kind, change) => self.owner_changed(kind, change, now),
            Update::PodView(change) => {
                for key in self.pod_views.change(change, now) {
                    self.assess_pod(&key, now);
                }
            }
            Update::JobView(change) => {
                for key in self.job_views.change(change, now) {
                    self.queue.add(Subject::Job(key), now);
                }
            }
        }
        if listed.is_some_and(|watch| self.listed.insert(watch)) {
            self.reconsider_all(now);
            if self.is_synced() {
                self.infer_departures(now);
            }
        }
    }

    /// Queues everything that may be wrong, as a new leader must.
    fn reconsider_all(&mut self, now: Instant) {
        if !self.is_synced() {
            return;
        }
        self.infer_fabric(now);
        for node in self.nodes.names() {
            self.reconsider_node(&node.name, now);
            self.queue.add(Subject::Node(node), now);
        }
        let pods =
            HashSet::<Key>::from_iter(self.pods.keys().chain(self.pod_views.keys()).cloned());
        for key in pods {
            self.assess_pod(&key, now);
        }
        self.queue_state(now);
        self.reconsider_jobs(now);
    }

    fn reconsider_jobs(&mut self, now: Instant) {
        self.domains.next_round = None;
        for key in self.pods_by_job.keys().chain(self.job_views.keys()) {
            self.queue.add(Subject::Job(key.clone()), now);
        }
    }

    /// When [`next_write`](Self::next_write) may next have something.
    pub fn next_due(&self) -> Option<Instant> {
        let times = self
            .queue
            .next_due()
            .into_iter()
            .chain(self.domains.next_round)
            .chain(self.wirings.next_round)
            .chain(self.placer.next_round)
            .chain(self.retained.next_expiry)
            .chain(self.lost_owners.front().map(|(end, _)| *end));
        times.min().filter(|_| self.is_synced())
    }

    /// Looks at the next object that is due, and returns its write if it needs one. The object
    /// gets no other until the write is reported as done, failed or dropped.
    pub fn next_write(&mut self, now: Instant) -> Option<Write> {
        self.next_due()?;
        if self.domains.next_round.is_some_and(|round| round <= now) {
            self.reconsider_jobs(now);
        }
        if self.wirings.next_round.is_some_and(|round| round <= now) {
            self.infer_fabric(now);
        }
        if self.placer.next_round.is_some_and(|round| round <= now) {
            self.retry_waiting_gangs(now);
        }
        self.release_orphans(now);
        self.queue_expired(now);
        let (subject, due) = self.queue.take(now)?;
        let plan = match &subject {
            Subject::Node(key) => self.nodes.plan(key, now),
            Subject::Wiring(key) => self.plan_wiring(key),
            Subject::Pod(key) => self.plan_pod(key, now),
            Subject::Reservations(key) => self.plan_reservations(key, now),
            Subject::Gate(key) => {
                self.note_delay(key, due, now);
                self.plan_gate(key, now)
            }
            Subject::Remedy(key) => self.plan_remedy(key, now),
            Subject::RemediationState(key) => self.plan_state(key, now),
            Subject::Plan(gang) => self.plan_gang(gang, now),
            Subject::Job(key) => {
                self.round.take_if(|(end, _)| *end <= now);
                let (end, seen) = self
                    .round
                    .get_or_insert_with(|| (now + JOB_ROUND, HashSet::new()));
                match seen.insert(key.clone()) {
                    true => self.plan_job(key, now),
                    false => NextStep::LookAgain(*end),
                }
            }
        };
        match plan {
            NextStep::Do(action) => {
                return Some(Write {
                    subject,
                    action,
                    planned: now,
                });
            }
            NextStep::Nothing => self.queue.settle(&subject),
            NextStep::LookAgain(time) => {
                self.queue.settle(&subject);
                self.queue.add(subject, time);
            }
        }
        None
    }

    /// `version` is the one that the write gave its object.
    pub fn done(
        &mut self,
        Write {
            subject,
            action,
            planned,
        }: Write,
        version: Option<u64>,
        now: Instant,
    ) {
        if self.overtaken.remove(&subject) {
            return self.queue.retry(subject, now);
        }
        let rest = match (&subject, action) {
            (Subject::Node(key), action) => {
                self.nodes
                    .marked(key, matches!(action, Action::MarkStale(true)));
                NODE_REST
            }
            (Subject::Pod(key), action) => {
                self.pod_written(key, action, version, now);
                Duration::ZERO
            }
            (Subject::Job(key), action) => {
                self.job_written(key, action, version);
                JOB_REST
            }
            (Subject::Reservations(key), Action::Reserve(written)) => {
                self.nodes.reserved(key, written);
                Duration::ZERO
            }
            (Subject::Wiring(key), Action::PutWiring(written)) => {
                self.nodes.wired(key, written.map(|it| *it));
                self.reconsider_wiring(key, now);
                NODE_REST
            }
            (Subject::Remedy(key), action) => {
                self.remedy_written(key, action);
                Duration::ZERO
            }
            (Subject::RemediationState(key), Action::PutState(state, _)) => {
                self.state_written(key, *state, version, now);
                Duration::ZERO
            }
            (subject, action) => {
                self.gate_written(subject.key(), &action);
                Duration::ZERO
            }
        };
        self.queue.rest(subject, now.max(planned + rest));
    }

    /// The API server will not take the write.
    pub fn refused(&mut self, write: Write, now: Instant) {
        if !self.eviction_refused(write.subject.key(), &write.action, now) {
            return self.failed(write, now);
        }
        self.overtaken.remove(&write.subject);
        self.queue.rest(write.subject, now);
    }

    pub fn failed(&mut self, write: Write, now: Instant) {
        self.overtaken.remove(&write.subject);
        if let Action::Release(_) = write.action {
            self.release_failed(write.subject.key(), now);
        }
        self.queue.retry(write.subject, now);
    }

    /// For a replica that does not lead.
    pub fn dropped(&mut self, write: &Write) {
        self.queue.settle(&write.subject);
    }
}

/// The engine changes the model. The servers read it, and add verdicts.
#[derive(Clone)]
pub struct SharedModel(Arc<(Mutex<Model>, Notify)>);

impl SharedModel {
    pub fn new(model: Model) -> Self {
        Self(Arc::new((Mutex::new(model), Notify::new())))
    }

    /// Tells the engine that a write may be due.
    pub fn write_due(&self) -> &Notify {
        &self.0.1
    }

    pub fn lock(&self) -> MutexGuard<'_, Model> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
