//! The objects that stand between pods and their top-level workloads.

use std::time::{Duration, Instant};

use super::Model;
use crate::records::{Change, Key};
use crate::workload::{OwnerKind, OwnerRecord};

/// The pods of a deleted owner are mostly about to go too, and stay in their job until they have. Those
/// that outlast this are orphans.
const GRACE: Duration = Duration::from_secs(60);

impl Model {
    pub(super) fn owner_changed(
        &mut self,
        kind: OwnerKind,
        change: Change<OwnerRecord>,
        now: Instant,
    ) {
        let lost = match change {
            Change::Put(key, _, owner) => return self.put_owner((kind, key), owner, now),
            Change::Gone(key, _) => Vec::from_iter(self.owners.remove_entry(&(kind, key))),
            Change::Malformed(_) => return,
            Change::Listed(listed) => self
                .owners
                .extract_if(|(own, key), _| *own == kind && !listed.contains(key))
                .collect(),
        };
        for (owner, _) in lost {
            self.queue_jobs_of(&owner, now);
            self.lost_owners.push_back((now + GRACE, owner));
        }
    }

    fn queue_jobs_of(&mut self, owner: &(OwnerKind, Key), now: Instant) {
        for pod in Vec::from_iter(self.pods_by_owner.get(owner).cloned()) {
            self.queue_job_of(&pod, now);
        }
    }

    fn put_owner(&mut self, key: (OwnerKind, Key), owner: OwnerRecord, now: Instant) {
        let old = self.owners.get(&key);
        let has_moved = !old.is_some_and(|old| old.leads_where(&owner));
        let retried = old.is_some_and(|old| old.retries);
        if old.map(|old| old.size) != Some(owner.size) {
            self.size_changed(now);
        }
        if retried != owner.retries {
            self.queue_jobs_of(&key, now);
        }
        self.owners.insert(key.clone(), owner);
        if has_moved {
            self.find_jobs_anew(&key, now);
        }
    }

    pub(super) fn release_orphans(&mut self, now: Instant) {
        let due = self.lost_owners.partition_point(|(end, _)| *end <= now);
        for (_, owner) in Vec::from_iter(self.lost_owners.drain(..due)) {
            self.find_jobs_anew(&owner, now);
        }
    }

    fn find_jobs_anew(&mut self, owner: &(OwnerKind, Key), now: Instant) {
        for pod in Vec::from_iter(self.pods_by_owner.get(owner).cloned()) {
            self.forget_links(&pod);
            self.assess_pod(&pod, now);
        }
    }
}
