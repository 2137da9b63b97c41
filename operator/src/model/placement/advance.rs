//! Reservations for pods that their workloads have declared, and not yet created.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use topo_topology::placement::Reservation;

use super::gang::Applicant;
use super::reservations::ADVANCE_LIFETIME;
use super::sites::Site;
use super::{Gang, Model};
use crate::records::Match;

const MAX_MISSES: usize = 4;

impl Model {
    /// Gives each new pod the one that was made for its rank, or else the first that suits it.
    pub(super) fn hand_out_advance_reservations(&mut self, gang: &Gang, now: Instant) {
        let all = self.placer.reservations.for_pods_to_come(gang);
        let mut open = Vec::from_iter(all.map(|(node, it)| (node.clone(), it.clone())));
        if open.is_empty() {
            return;
        }
        open.sort_by_key(|(_, it)| it.position);
        let applicants = self.roster(gang, now).applicants;
        let mut unsuited = HashSet::new();
        for applicant in applicants.iter().filter(|it| it.pod.is_some()) {
            // Each miss looks at every reservation.
            if unsuited.contains(&applicant.needs) || unsuited.len() >= MAX_MISSES {
                continue;
            }
            let own = open.partition_point(|(_, it)| it.position < applicant.position);
            let mut order = (own..open.len()).chain(0..own);
            let Some(at) = order.find(|&at| self.suits(applicant, &open[at].0, &open[at].1, now))
            else {
                unsuited.insert(&applicant.needs);
                continue;
            };
            let (node, Reservation { pairs, .. }) = open.remove(at);
            self.reserve(
                &node,
                self.reservation(gang, applicant, true, pairs, now),
                now,
            );
        }
    }

    fn suits(
        &self,
        applicant: &Applicant,
        node: &Arc<str>,
        reservation: &Reservation,
        now: Instant,
    ) -> bool {
        let Ok(request) = self.request_of(&reservation.namespace, &applicant.needs) else {
            return false;
        };
        let is_allowed = self
            .placer
            .sites
            .get(node)
            .is_some_and(|site| request.may_use(site, Match::Required));
        let has_room = |site: Site| {
            let pairs = self
                .nodes
                .report(node)
                .into_iter()
                .flat_map(|it| &it.topology.pairs);
            let free = pairs
                .zip(&site.node.slots)
                .filter(|(pair, slot)| slot.is_free && reservation.pairs.contains(&pair.id));
            free.count() == request.pairs
                && site.node.room >= request.pairs
                && !site.is_unsettled
                && site
                    .spare
                    .times(&request.needs.requests, request.resource())
                    > 0
        };
        is_allowed
            && reservation.pairs.len() == request.pairs
            && self
                .site(node, |other| other != reservation, now)
                .is_some_and(has_room)
    }

    /// For a gang that has no pod left to come.
    pub(super) fn drop_advance_reservations(&mut self, gang: &Gang, now: Instant) {
        let nodes = self
            .placer
            .reservations
            .for_pods_to_come(gang)
            .map(|(node, _)| node.clone());
        for node in Vec::from_iter(nodes) {
            let all = self.placer.reservations.on(&node).iter();
            let kept = all.filter(|it| it.pod.is_some() || Gang::of(it).as_ref() != Some(gang));
            self.placer.reservations.set(&node, kept.cloned().collect());
            self.reconsider_node(&node, now);
        }
    }

    /// The sites as they would be without other gangs' reservations that have stood for the timeout.
    pub(super) fn sites_without_advance_reservations(
        &self,
        gang: &Gang,
        now: Instant,
    ) -> BTreeMap<Arc<str>, Site> {
        let timeout = self.settings.placement_timeout.0.as_secs() as i64;
        let is_firm = |it: &Reservation| {
            let made = it.expires.saturating_sub(ADVANCE_LIFETIME);
            it.pod.is_some()
                || self.placer.seconds(now) < made + timeout
                || Gang::of(it).as_ref() == Some(gang)
        };
        let nodes = self.placer.reservations.nodes_with_pods_to_come();
        nodes
            .filter_map(|node| Some((node.clone(), self.site(node, is_firm, now)?)))
            .collect()
    }
}
