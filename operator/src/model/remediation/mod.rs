//! Acts on faults: tells each pod that holds a faulty pair, and evicts where an admin has asked.
//!
//! `condition` is what such a pod is told. `eviction` takes one pod step by step to its end. Each step for
//! a fault is stored before the next, so a new leader carries on. `limits` has the breaker and the permits.

mod condition;
mod eviction;
mod limits;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use k8s_openapi::jiff::Timestamp;
use topo_crds::Eviction;
use topo_topology::health::UpgradeEviction;

use self::eviction::Case;
pub use self::eviction::{Grounds, Obstacle};
use super::write::NextStep;
use super::{Model, Subject};
use crate::records::{Change, Key, NodeRecord, RemediationState};

#[derive(Default)]
pub struct Remediator {
    state: Option<RemediationState>,
    declining_namespaces: HashSet<Arc<str>>,
    /// The nodes whose driver is being upgraded.
    upgrades: HashMap<Arc<str>, UpgradeEviction>,
    /// By node, when its latest lasting fault began.
    lasting_faults: HashMap<Arc<str>, Timestamp>,
    /// The pods that there are grounds to evict.
    cases: BTreeMap<Key, Case>,
    /// By job, those that its stored view does not have yet.
    pub(super) evictions: HashMap<Key, Vec<Eviction>>,
}

impl Remediator {
    /// For a replica that does not lead.
    pub fn stand_down(&mut self) {
        (self.cases, self.evictions) = Default::default();
    }

    pub fn is_breaker_open(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state.is_open)
    }
}

impl Model {
    pub(super) fn plan_remedy(&mut self, key: &Key, now: Instant) -> NextStep {
        match self.condition_change(key, now) {
            Some(action) => NextStep::Do(action),
            None => self.plan_eviction_for_cause(key, now),
        }
    }

    /// Most pods have nothing to do with any of this, and stay out of the queue.
    pub(super) fn reconsider_remedy(&mut self, key: &Key, now: Instant) {
        let is_due = self.remediator.cases.contains_key(key)
            || self.condition_change(key, now).is_some()
            || self.grounds(key).is_some();
        if is_due {
            self.queue.add(Subject::Remedy(key.clone()), now);
        }
    }

    pub(super) fn reconsider_remedies_on(&mut self, node: &Arc<str>, now: Instant) {
        for pod in Vec::from_iter(self.pods_by_node.get(node).cloned()) {
            self.reconsider_remedy(&pod, now);
        }
    }

    fn reconsider_cases(&mut self, now: Instant) {
        for pod in self.remediator.cases.keys() {
            self.queue.add(Subject::Remedy(pod.clone()), now);
        }
    }

    pub(super) fn namespace_changed(&mut self, change: Change<()>, now: Instant) {
        let declining = &mut self.remediator.declining_namespaces;
        match change {
            Change::Put(key, ..) | Change::Malformed(key) => _ = declining.insert(key.name),
            Change::Gone(key, _) => _ = declining.remove(&key.name),
            Change::Listed(listed) => declining.retain(|name| listed.contains(&Key::new("", name))),
        }
        self.reconsider_cases(now);
    }

    pub(super) fn follow_upgrades(&mut self, change: &Change<NodeRecord>) {
        let upgrades = &mut self.remediator.upgrades;
        match change {
            Change::Put(Key { name, .. }, _, node) => {
                let before = upgrades.remove(name).unwrap_or_default();
                let stage = before.next(
                    |key| node.label(key),
                    |key| node.taints.iter().any(|it| it.key == key),
                );
                upgrades.extend((stage != UpgradeEviction::None).then(|| (name.clone(), stage)));
            }
            Change::Gone(key, _) => _ = upgrades.remove(&key.name),
            Change::Malformed(_) => {}
            Change::Listed(listed) => {
                upgrades.retain(|name, _| listed.contains(&Key::new("", name)))
            }
        }
    }
}
