//! The pairs that are promised to pods, and for how long.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use topo_crds::MemberPhase;
use topo_topology::placement::Reservation;

use super::{Gang, Model};
use crate::model::index::Index;
use crate::model::pods::Tracked;
use crate::model::write::NextStep;
use crate::model::{Action, Subject};
use crate::records::{Gate, Key};

/// In seconds, for a pod that has no node yet. One that the scheduler cannot place keeps nobody off for longer.
pub const LIFETIME: i64 = 30;
/// The same for a pod that its workload has yet to create.
pub const ADVANCE_LIFETIME: i64 = 120;

/// As the leader wants them. The nodes' reports have them as they are stored.
#[derive(Default)]
pub struct Reservations {
    by_node: HashMap<Arc<str>, Vec<Reservation>>,
    /// By the pod's UID.
    node_of_pod: HashMap<String, Arc<str>>,
    nodes_for_pods_to_come: Index<Gang>,
}

impl Reservations {
    pub fn on(&self, node: &str) -> &[Reservation] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn of_pod(&self, uid: &str) -> Option<(&Arc<str>, &Reservation)> {
        let node = self.node_of_pod.get(uid)?;
        Some((
            node,
            self.on(node)
                .iter()
                .find(|it| it.pod_uid.as_deref() == Some(uid))?,
        ))
    }

    pub fn for_pods_to_come<'a>(
        &'a self,
        gang: &'a Gang,
    ) -> impl Iterator<Item = (&'a Arc<str>, &'a Reservation)> {
        self.nodes_for_pods_to_come
            .get(gang)
            .flat_map(move |Key { name, .. }| {
                let own = self
                    .on(name)
                    .iter()
                    .filter(move |it| it.pod.is_none() && Gang::of(it).as_ref() == Some(gang));
                own.map(move |reservation| (name, reservation))
            })
    }

    pub fn nodes_with_pods_to_come(&self) -> impl Iterator<Item = &Arc<str>> {
        let nodes = self.by_node.iter();
        nodes
            .filter(|(_, all)| all.iter().any(|it| it.pod.is_none()))
            .map(|(node, _)| node)
    }

    /// It takes the place of any that has one of its pairs, so no pair is promised twice.
    pub fn add(&mut self, node: &Arc<str>, new: Reservation) {
        let others = self
            .on(node)
            .iter()
            .filter(|old| old.pairs.iter().all(|id| !new.pairs.contains(id)));
        let mut all = Vec::from_iter(others.cloned());
        all.push(new);
        self.set(node, all);
    }

    pub fn set(&mut self, node: &Arc<str>, all: Vec<Reservation>) {
        let key = Key::new("", node);
        for old in self.by_node.remove(node).unwrap_or_default() {
            match (&old.pod_uid, Gang::of(&old)) {
                (Some(uid), _) if self.node_of_pod.get(uid) == Some(node) => {
                    drop(self.node_of_pod.remove(uid))
                }
                (None, Some(gang)) => self.nodes_for_pods_to_come.remove(&gang, &key),
                _ => {}
            }
        }
        for new in &all {
            match (&new.pod_uid, Gang::of(new)) {
                (Some(uid), _) => drop(self.node_of_pod.insert(uid.clone(), node.clone())),
                (None, Some(gang)) => self.nodes_for_pods_to_come.add(gang, &key),
                _ => {}
            }
        }
        self.by_node
            .extend((!all.is_empty()).then(|| (node.clone(), all)));
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.by_node.len() + self.node_of_pod.len() + self.nodes_for_pods_to_come.keys().count()
            == 0
    }
}

impl Model {
    pub(super) fn reserving_pod(&self, reservation: &Reservation) -> Option<(&Key, &Tracked)> {
        let key = Key::new(&reservation.namespace, reservation.pod.as_ref()?);
        let found = self.pods.get_key_value(&key);
        found.filter(|(_, tracked)| reservation.pod_uid.as_ref() == Some(&tracked.pod.uid))
    }

    /// Drops the node's reservations that have served or never will, and has the rest written.
    pub(in crate::model) fn plan_reservations(
        &mut self,
        Key { name, .. }: &Key,
        now: Instant,
    ) -> NextStep {
        if !self.placer.leads() {
            return NextStep::Nothing;
        }
        let mut kept = self.placer.reservations.on(name).to_vec();
        // A pod may be waiting for its reservation to be stored, or be about to lose it.
        let pods = kept
            .iter()
            .filter_map(|it| Some(self.reserving_pod(it)?.0.clone()));
        for pod in Vec::from_iter(pods) {
            self.reconsider_gate(&pod, now);
        }
        kept.retain(|it| self.is_needed(name, it, now));
        self.placer.reservations.set(name, kept.clone());
        // Time alone changes a node's room.
        self.placer.touch(name, now);
        let unsettled = self.unsettled_until(name, now);
        if unsettled.is_none() {
            self.placer.vacated.remove(name);
        }
        if self
            .nodes
            .report(name)
            .is_some_and(|report| report.reservations != kept)
        {
            return NextStep::Do(Action::Reserve(kept));
        }
        let ends = kept
            .iter()
            .filter_map(|it| self.placer.instant(it.expires, now));
        ends.chain(unsettled)
            .min()
            .map_or(NextStep::Nothing, NextStep::LookAgain)
    }

    /// One that has expired keeps nobody off. It stays, so that its pod gets those pairs if they are still free.
    fn is_needed(&self, node: &Arc<str>, reservation: &Reservation, now: Instant) -> bool {
        let Some(report) = self.nodes.report(node) else {
            return false;
        };
        let is_current = self.placer.seconds(now) < reservation.expires;
        if reservation.pod.is_none() {
            let held = self.held_pairs(node, report);
            return is_current
                && reservation.pairs.iter().all(|id| !held.contains(id))
                && Gang::of(reservation).is_some_and(|gang| self.members(&gang).next().is_some());
        }
        self.reserving_pod(reservation)
            .is_some_and(|(key, Tracked { pod, progress, .. })| {
                let is_on_its_way = match &pod.node {
                    Some(own) => {
                        own == node
                            && (pod.phase == MemberPhase::Pending || is_current)
                            && self.allocations(key, pod).is_empty()
                    }
                    None => is_current || progress.is_released || pod.scheduling.gate == Gate::None,
                };
                pod.ended.is_none() && is_on_its_way
            })
    }

    /// Namespaces take turns with these writes, so that a large job holds up no small one.
    pub(super) fn reserve(&mut self, node: &Arc<str>, reservation: Reservation, now: Instant) {
        let subject = Subject::Reservations(Key::new("", node));
        self.queue
            .add_for(format!("/{}", reservation.namespace).into(), subject, now);
        if let Some(pod) = &reservation.pod {
            self.reconsider_gate(&Key::new(&reservation.namespace, pod), now);
        }
        self.placer.reservations.add(node, reservation);
        self.placer.changed.insert(node.clone());
    }
}
