//! Takes pods from Topo's scheduling gate to their planned pairs.
//!
//! `admission` says which new pods get the gate. A `gang` is the pods that are planned together.
//! `planning` finds them room on the `sites`, and keeps it as `reservations` in the nodes' objects.
//! Once a pod's is written, `gates` releases the pod. A new leader carries on from those objects.

mod admission;
mod advance;
mod evictions;
mod gang;
mod gates;
mod loads;
mod planning;
mod request;
mod reservations;
mod sites;
pub(super) mod view;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::admission::Admission;
use self::evictions::Eviction;
pub use self::gang::Gang;
pub use self::gates::Release;
use self::loads::Loads;
use self::reservations::Reservations;
use self::sites::Site;
use super::pods::Tracked;
use super::{Model, Subject};
use crate::records::{Change, ClaimTemplate, Gate, Key, NodeRecord, Pod, PodRecord};

/// Gangs that have found no room try again at most this often, and more seldom if they are many.
const ROUND: Duration = Duration::from_millis(250);
const ROUND_PER_GANG: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Placer {
    /// Only the leader plans.
    leads_since: Option<Instant>,
    /// A moment, and the same in seconds since 1970.
    clock: Option<(Instant, i64)>,
    nodes: HashMap<Arc<str>, Arc<NodeRecord>>,
    loads: Loads,
    templates: HashMap<Key, ClaimTemplate>,
    reservations: Reservations,
    sites: BTreeMap<Arc<str>, Site>,
    /// The nodes whose sites must be made anew before the next plan.
    changed: HashSet<Arc<str>>,
    /// By node, when a pod with a claim last left it.
    vacated: HashMap<Arc<str>, Instant>,
    /// The gangs that have found no room, each with its priority and since when it waits.
    waiting: HashMap<Gang, (Reverse<i32>, Instant)>,
    pub(super) next_round: Option<Instant>,
    /// Until when a namespace's new pods get no gate, since its last ones have waited too long.
    behind: HashMap<Arc<str>, Instant>,
    evictions: HashMap<Gang, Vec<Eviction>>,
}

/// How far one pod has come.
pub struct Progress {
    /// When its gate, its node or its phase last changed.
    since: Instant,
    /// Why it has no plan.
    pub(super) obstacle: Option<Arc<str>>,
    /// It is to go without one.
    is_given_up: bool,
    /// The watch may not show these two yet.
    is_released: bool,
    is_evicted: bool,
}

/// Of a pod that has changed or gone.
pub struct Whereabouts {
    uid: String,
    node: Option<Arc<str>>,
    /// Its gang, if it has ended.
    left: Option<Gang>,
}

impl Whereabouts {
    pub fn of(key: &Key, tracked: &Tracked, has_ended: bool) -> Self {
        Self {
            uid: tracked.pod.uid.clone(),
            node: tracked.pod.node.clone(),
            left: has_ended.then(|| tracked.gang(key)),
        }
    }
}

impl Progress {
    pub fn new(now: Instant) -> Self {
        Self {
            since: now,
            obstacle: None,
            is_given_up: false,
            is_released: false,
            is_evicted: false,
        }
    }

    pub fn follow(&mut self, old: &Pod, new: &Pod, now: Instant) {
        if (old.scheduling.gate, &old.node, old.phase)
            != (new.scheduling.gate, &new.node, new.phase)
        {
            self.since = now;
        }
    }
}

impl Placer {
    pub fn node(&self, name: &str) -> Option<&NodeRecord> {
        self.nodes.get(name).map(|record| &**record)
    }

    pub fn is_unreachable(&self, node: &str) -> bool {
        self.nodes
            .get(node)
            .is_some_and(|node| node.taints.iter().any(|taint| taint.is_unreachable()))
    }

    pub fn leads(&self) -> bool {
        self.leads_since.is_some()
    }

    pub fn seconds(&self, time: Instant) -> i64 {
        let since = |(then, seconds): (Instant, i64)| seconds + (time - then).as_secs() as i64;
        self.clock.map_or(0, since)
    }

    /// None if it has passed.
    pub fn instant(&self, seconds: i64, now: Instant) -> Option<Instant> {
        let ahead = u32::try_from(seconds.saturating_sub(self.seconds(now))).ok()?;
        (ahead > 0).then(|| now + Duration::from_secs(ahead.into()))
    }

    /// Lets the gangs that have found no room try again soon.
    fn wake(&mut self, now: Instant) {
        if !self.waiting.is_empty() {
            let pause = ROUND.max(ROUND_PER_GANG * self.waiting.len() as u32);
            self.next_round.get_or_insert(now + pause);
        }
    }

    fn touch(&mut self, node: &str, now: Instant) {
        if self.leads() {
            self.changed.insert(node.into());
            self.wake(now);
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        let kept =
            self.nodes.len() + self.templates.len() + self.vacated.len() + self.waiting.len();
        kept == 0 && self.loads.is_empty() && self.reservations.is_empty()
    }
}

impl Model {
    /// `seconds` is the time since 1970.
    pub fn set_clock(&mut self, now: Instant, seconds: i64) {
        self.placer.clock = Some((now, seconds));
    }

    /// A new leader takes on the reservations that the nodes' objects have.
    pub fn set_leads(&mut self, leads: bool, now: Instant) {
        if self.placer.leads() == leads {
            return;
        }
        self.remediator.stand_down();
        let placer = &mut self.placer;
        placer.leads_since = leads.then_some(now);
        (placer.reservations, placer.sites, placer.waiting) = Default::default();
        if leads {
            for (node, report) in self.nodes.reports() {
                placer.reservations.set(node, report.reservations.clone());
                placer.changed.insert(node.clone());
            }
            self.reconsider_all(now);
        }
    }

    pub(super) fn node_record_changed(&mut self, change: Change<NodeRecord>, now: Instant) {
        let nodes = &mut self.placer.nodes;
        let changed = match change {
            Change::Put(key, _, record)
                if nodes.get(&key.name).is_some_and(|old| **old == record) =>
            {
                Vec::new()
            }
            Change::Put(key, _, record) => {
                nodes.insert(key.name.clone(), record.into());
                vec![key.name]
            }
            Change::Gone(key, _) => Vec::from_iter(nodes.remove(&key.name).map(|_| key.name)),
            Change::Malformed(_) => Vec::new(),
            Change::Listed(listed) => {
                let gone = nodes.extract_if(|name, _| !listed.contains(&Key::new("", name)));
                gone.map(|(name, _)| name).collect()
            }
        };
        for node in changed {
            self.placer.touch(&node, now);
            self.reconsider_remedies_on(&node, now);
        }
    }

    pub(super) fn template_changed(&mut self, change: Change<ClaimTemplate>, now: Instant) {
        let templates = &mut self.placer.templates;
        match change {
            Change::Put(key, _, template) => drop(templates.insert(key, template)),
            Change::Gone(key, _) | Change::Malformed(key) => drop(templates.remove(&key)),
            Change::Listed(listed) => templates.retain(|key, _| listed.contains(key)),
        }
        self.placer.wake(now);
    }

    pub(super) fn load_changed(&mut self, change: &Change<PodRecord>, now: Instant) {
        let loads = &mut self.placer.loads;
        let nodes = match change {
            Change::Put(key, _, record) => loads.set(key, record.load()),
            Change::Gone(key, _) => loads.set(key, None),
            Change::Malformed(_) => Vec::new(),
            Change::Listed(listed) => loads.keep_only(listed),
        };
        nodes.iter().for_each(|node| self.placer.touch(node, now));
    }

    pub(super) fn size_changed(&mut self, now: Instant) {
        self.placer.wake(now);
    }

    /// Queues what a change to a node's report, or to the pods on it, may have made wrong.
    pub(super) fn reconsider_node(&mut self, node: &str, now: Instant) {
        if self.placer.leads() {
            self.placer.touch(node, now);
            self.queue
                .add(Subject::Reservations(Key::new("", node)), now);
        }
    }

    pub(super) fn reconsider_gate(&mut self, key: &Key, now: Instant) {
        let is_due = |pod: &Pod| {
            pod.scheduling.gate != Gate::None
                || pod
                    .scheduling
                    .plan
                    .as_ref()
                    .is_some_and(|plan| plan.required)
        };
        if self.placer.leads() && self.pod(key).is_some_and(is_due) {
            self.queue.add(Subject::Gate(key.clone()), now);
        }
    }

    pub(super) fn reconsider_room(&mut self, pod: Whereabouts, now: Instant) {
        if !self.placer.leads() {
            return;
        }
        let reserved = self
            .placer
            .reservations
            .of_pod(&pod.uid)
            .map(|(node, _)| node.clone());
        let mut nodes = Vec::from_iter(pod.node.clone().into_iter().chain(reserved));
        if let Some(gang) = &pod.left {
            let is_claimed = |node: &Arc<str>| {
                self.nodes
                    .report(node)
                    .is_some_and(|it| it.resource_name.is_none())
            };
            let vacated = pod.node.filter(is_claimed);
            self.placer.vacated.extend(vacated.map(|node| (node, now)));
            if self.members(gang).next().is_none() {
                nodes.extend(
                    self.placer
                        .reservations
                        .for_pods_to_come(gang)
                        .map(|(node, _)| node.clone()),
                );
            }
            self.placer.wake(now);
        }
        nodes
            .iter()
            .for_each(|node| self.reconsider_node(node, now));
    }

    /// They take one turn together, so that they keep their order.
    pub(super) fn retry_waiting_gangs(&mut self, now: Instant) {
        self.placer.next_round = None;
        let mut gangs = Vec::from_iter(
            self.placer
                .waiting
                .iter()
                .map(|(gang, order)| (*order, gang.clone())),
        );
        gangs.sort();
        for (turn, (_, gang)) in (0..).zip(gangs) {
            let time = now + Duration::from_nanos(turn);
            self.queue
                .add_for("/waiting".into(), Subject::Plan(gang), time);
        }
    }
}
