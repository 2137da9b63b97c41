//! The pods that ask for devices: their views, and which job each is in.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use topo_crds::{
    Announcement, Bounded, JOB_TOPOLOGY_LABEL, MemberPhase, PodTopology, PodTopologyStatus,
};
use topo_topology::Allocation;
use topo_topology::alignment::{Alignment, PodView, Share};

use super::placement::{Gang, Progress, Whereabouts};
use super::write::NextStep;
use super::{Action, Model, Subject};
use crate::records::{Change, Gate, Key, Pod, PodRecord, StoredPod, Version};
use crate::workload::{Membership, OwnerKind, pod_owner};

pub struct Tracked {
    pub pod: Box<Pod>,
    /// None until it is known to be a GPU pod, and for one that stands alone with one GPU.
    pub membership: Option<Box<Membership>>,
    /// The owners that were looked up to find its job. None if that is still to do.
    consulted: Option<Vec<(OwnerKind, Key)>>,
    /// Its last known one, which outlasts the node's report of it.
    pub share: Option<Box<Share>>,
    pub progress: Progress,
    was_announced: bool,
}

impl Tracked {
    pub fn gang(&self, key: &Key) -> Gang {
        Gang::new(key, self.membership.as_deref())
    }
}

impl Model {
    pub(super) fn is_live(&self, key: &Key) -> bool {
        self.pods
            .get(key)
            .is_some_and(|tracked| tracked.pod.ended.is_none())
    }

    pub(super) fn pod_changed(&mut self, change: Change<PodRecord>, now: Instant) {
        match change {
            Change::Put(key, _, PodRecord::Agent(agent)) => {
                self.agent_changed(&key, Some(agent), now)
            }
            Change::Put(key, _, PodRecord::Workload(pod)) => self.put_pod(key, pod, now),
            Change::Put(key, _, PodRecord::Other(_)) | Change::Gone(key, _) => {
                self.remove_pod(&key, now)
            }
            Change::Malformed(_) => {}
            Change::Listed(listed) => {
                let known = self.pods.keys().chain(self.nodes.agents());
                for key in Vec::from_iter(known.filter(|key| !listed.contains(key)).cloned()) {
                    self.remove_pod(&key, now);
                }
            }
        }
    }

    fn put_pod(&mut self, key: Key, pod: Box<Pod>, now: Instant) {
        match self.pods.get(&key) {
            Some(tracked) if tracked.pod == pod => return,
            Some(tracked) if tracked.pod.uid != pod.uid => self.remove_pod(&key, now),
            _ => {}
        }
        if let Some(node) = &pod.node {
            self.pods_by_node.add(node.clone(), &key);
        }
        if let Some(tracked) = self.pods.get_mut(&key) {
            let has_moved = tracked.pod.lineage != pod.lineage;
            tracked.progress.follow(&tracked.pod, &pod, now);
            tracked.pod = pod;
            if has_moved {
                self.forget_links(&key);
            }
        } else {
            let tracked = Tracked {
                pod,
                membership: None,
                consulted: None,
                share: None,
                progress: Progress::new(now),
                was_announced: false,
            };
            self.pods.insert(key.clone(), tracked);
        }
        self.assess_pod(&key, now);
        self.queue_job_of(&key, now);
        if let Some(tracked) = self.pods.get(&key) {
            self.reconsider_room(
                Whereabouts::of(&key, tracked, tracked.pod.ended.is_some()),
                now,
            );
        }
    }

    fn remove_pod(&mut self, key: &Key, now: Instant) {
        self.agent_changed(key, None, now);
        self.forget_links(key);
        // A pod that is deleted by force is gone at once.
        if let Some(tracked) = self.pods.get_mut(key).filter(|it| it.pod.ended.is_none()) {
            let pod = &mut tracked.pod;
            (pod.phase, pod.running_since) = (MemberPhase::Deleted, None);
            (pod.deleted, pod.ended) = (Some(self.placer.seconds(now)), Some(i64::MAX));
            self.note_deletion(key);
        }
        let Some(tracked) = self.pods.remove(key) else {
            return;
        };
        if let Some(node) = &tracked.pod.node {
            self.pods_by_node.remove(node, key);
        }
        self.queue.add(Subject::Pod(key.clone()), now);
        self.reconsider_remedy(key, now);
        let last = Whereabouts::of(key, &tracked, true);
        self.depart(key, tracked, now);
        self.reconsider_room(last, now);
    }

    pub(super) fn forget_links(&mut self, key: &Key) {
        let consulted = self
            .pods
            .get_mut(key)
            .and_then(|tracked| tracked.consulted.take());
        for owner in consulted.into_iter().flatten() {
            self.pods_by_owner.remove(&owner, key);
        }
    }

    pub(super) fn queue_job_of(&mut self, key: &Key, now: Instant) {
        if let Some(membership) = self
            .pods
            .get(key)
            .and_then(|tracked| tracked.membership.as_ref())
        {
            self.queue
                .add(Subject::Job(key.sibling(&membership.job)), now);
        }
    }

    /// Brings a pod's job and share up to date, and queues what that makes wrong.
    pub(super) fn assess_pod(&mut self, key: &Key, now: Instant) {
        if !self.is_synced() {
            return;
        }
        self.find_job(key, now);
        self.reconsider_gate(key, now);
        self.reconsider_remedy(key, now);
        let wanted = self.pod_view(key).map(|view| record_of(&view));
        let stored = self.own_view(key);
        let fingerprint = |record: &StoredPod| record.fingerprint;
        if wanted.is_none() || wanted.as_ref().map(fingerprint) != stored.map(fingerprint) {
            self.queue.add(Subject::Pod(key.clone()), now);
        }
        let was_announced =
            self.own_view(key).and_then(StoredPod::alignment) == Some(Alignment::Misaligned);
        let share = wanted
            .or_else(|| self.own_view(key).cloned())
            .and_then(|record| record.share);
        let Some(tracked) = self.pods.get_mut(key) else {
            return;
        };
        tracked.was_announced |= was_announced;
        if share.is_some() && share.as_ref() != tracked.share.as_deref() {
            tracked.share = share.map(Box::new);
            self.queue_job_of(key, now);
        }
        self.note_failure(key, now);
        self.note_deletion(key);
    }

    /// By its node's report, or once that has ended by its view.
    fn has_several_gpus(&self, key: &Key, tracked: &Tracked) -> bool {
        let shares = tracked
            .share
            .as_deref()
            .into_iter()
            .chain(self.own_view(key).and_then(|view| view.share.as_ref()));
        let gpus = BTreeSet::from_iter(
            self.allocations(key, &tracked.pod)
                .into_iter()
                .flat_map(|held| &held.gpus),
        );
        gpus.len() > 1 || shares.into_iter().any(|share| share.gpus > 1)
    }

    fn find_job(&mut self, key: &Key, now: Instant) {
        let is_open = |tracked: &&Tracked| {
            tracked.consulted.is_none()
                || tracked.membership.is_none() && self.has_several_gpus(key, tracked)
        };
        let Some(tracked) = self.pods.get(key).filter(is_open) else {
            return;
        };
        let pod = &tracked.pod;
        if !pod.asks_for_gpus
            && pod.scheduling.gate == Gate::None
            && pod.scheduling.plan.is_none()
            && self.allocations(key, pod).is_empty()
            && self.own_view(key).is_none()
        {
            return;
        }
        let mut consulted = Vec::new();
        let membership = pod
            .lineage
            .membership(pod_owner(&key.name, &pod.uid), |kind, name| {
                consulted.push((kind, key.sibling(name)));
                self.owners.get(consulted.last()?)
            })
            .or_else(|| {
                self.has_several_gpus(key, tracked)
                    .then(|| Membership::of_pod(pod_owner(&key.name, &pod.uid)))
            });
        for owner in &consulted {
            self.pods_by_owner.add(owner.clone(), key);
        }
        let Some(tracked) = self.pods.get_mut(key) else {
            return;
        };
        tracked.consulted = Some(consulted);
        if membership.as_ref() == tracked.membership.as_deref() {
            return;
        }
        let job = |membership: &Membership| key.sibling(&membership.job);
        let joined = membership.as_ref().map(job);
        if let Some(left) = std::mem::replace(&mut tracked.membership, membership.map(Box::new)) {
            self.pods_by_job.remove(&job(&left), key);
            self.queue.add(Subject::Job(job(&left)), now);
        }
        if let Some(joined) = joined {
            self.join(joined, key, now);
        }
    }

    /// The stored view, unless it is that of an earlier pod with the same name.
    fn own_view(&self, key: &Key) -> Option<&StoredPod> {
        let uid = &self.pods.get(key)?.pod.uid;
        self.pod_views
            .get(key)
            .filter(|stored| stored.pod_uid.as_ref() == Some(uid))
    }

    /// Only a pod's own node is believed about it.
    pub(super) fn allocations(&self, key: &Key, pod: &Pod) -> Vec<&Allocation> {
        let report = pod.node.as_ref().and_then(|node| self.nodes.report(node));
        let is_its = |held: &&Allocation| {
            *held.pod == *key.name
                && *held.namespace == *key.namespace
                && held.pod_uid.as_ref().is_none_or(|uid| *uid == pod.uid)
        };
        report
            .into_iter()
            .flat_map(|report| &report.allocations)
            .filter(is_its)
            .collect()
    }

    /// None if there is nothing to show yet, or the stored view is to stay. A pod's devices are its
    /// own for life, and its node stops reporting them about when it ends.
    fn pod_view(&self, key: &Key) -> Option<PodTopology> {
        let Tracked {
            pod, membership, ..
        } = self.pods.get(key)?;
        let node = pod.node.as_deref()?;
        let was_reported = self.own_view(key).is_some_and(|stored| stored.is_reported);
        if pod.ended.is_some() && (was_reported || pod.phase == MemberPhase::Deleted) {
            return None;
        }
        let reported = self.nodes.report(node).and_then(|report| {
            let view = PodView::new(&report.topology, &pod.spec, &self.allocations(key, pod))?;
            Some(if report.is_current {
                view
            } else {
                view.stale(node)
            })
        });
        let is_overdue = pod.asks_for_gpus && pod.phase == MemberPhase::Running && !was_reported;
        let view = reported.or_else(|| is_overdue.then(|| PodView::unreported(node)))?;

        let job = membership.as_ref().map(|membership| membership.job.clone());
        let status = PodTopologyStatus::new(node.to_owned(), job.clone(), view).bounded();
        let mut object = PodTopology::new(&key.name, Some(status));
        object.metadata.namespace = Some(key.namespace.to_string());
        object.metadata.owner_references = Some(vec![pod_owner(&key.name, &pod.uid).reference()]);
        object.metadata.labels =
            job.map(|job| BTreeMap::from([(JOB_TOPOLOGY_LABEL.to_owned(), job)]));
        Some(object)
    }

    pub(super) fn plan_pod(&mut self, key: &Key, now: Instant) -> NextStep {
        let stored = self.pod_views.get(key).map(|stored| stored.fingerprint);
        let Some(tracked) = self.pods.get(key) else {
            self.pod_views.forget_if_gone(key);
            // The garbage collector sees to a view that has an owner.
            return match stored {
                Some(stored) if stored.owners.is_none() => {
                    NextStep::Do(Action::Delete(self.pod_views.version(key)))
                }
                _ => NextStep::Nothing,
            };
        };
        let Some(view) = self.pod_view(key) else {
            return NextStep::Nothing;
        };
        let wanted = record_of(&view).fingerprint;
        if stored == Some(wanted) {
            return NextStep::Nothing;
        }
        if let Some(until) = self.pod_views.barred_until(key, wanted, now) {
            return NextStep::LookAgain(until);
        }
        let news = announcement(key, &tracked.pod, &view).filter(|_| !tracked.was_announced);
        NextStep::Do(Action::PutPod(Box::new(view), news.map(Box::new)))
    }

    pub(super) fn pod_written(
        &mut self,
        key: &Key,
        action: Action,
        version: Version,
        now: Instant,
    ) {
        let Action::PutPod(view, news) = action else {
            self.pod_views.written(key, None, None);
            return;
        };
        if let Some((tracked, news)) = self.pods.get_mut(key).zip(news) {
            tracked.was_announced |= news.uid == tracked.pod.uid;
        }
        self.pod_views.written(key, version, Some(record_of(&view)));
        // It has ended during the write, and its job is to show what its last view does.
        if !self.is_live(key) {
            self.assess_pod(key, now);
        }
    }
}

fn record_of(view: &PodTopology) -> StoredPod {
    let owners = view
        .metadata
        .owner_references
        .as_deref()
        .unwrap_or_default();
    let status = view.status.as_ref();
    StoredPod::new(
        owners,
        status.and_then(|status| status.job.as_ref()),
        status,
    )
}

fn announcement(key: &Key, pod: &Pod, view: &PodTopology) -> Option<Announcement> {
    let view = &view.status.as_ref()?.view;
    let reason = view
        .findings
        .iter()
        .find(|it| Alignment::of(it) == Alignment::Misaligned)?;
    let more = format!("See `kubectl topo pod -n {} {}`.", key.namespace, key.name);
    let sentences = [Some(&reason.message), reason.fix.as_ref(), Some(&more)];
    Some(Announcement {
        namespace: Some(key.namespace.to_string()),
        name: key.name.to_string(),
        uid: pod.uid.clone(),
        key: view.alignment.to_string(),
        is_warning: true,
        reason: view.alignment.to_string(),
        message: topo_topology::join(sentences.into_iter().flatten(), " "),
    })
}
