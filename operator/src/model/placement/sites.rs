//! The room on each node, from its report, its pods and its reservations.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use topo_crds::MemberPhase;
use topo_topology::placement::{self, Reservation};
use topo_topology::{Allocation, GpuVendor, Pair};

use super::Model;
use crate::records::{Amounts, Key, NodeRecord, NodeReport};

/// A node reports a new pod's pairs within this time, or it will not.
const REPORT_TIME: Duration = Duration::from_secs(10);
/// The scheduler counts a claim's pairs as taken for a moment after its pod has gone.
const CLAIM_RELEASE_TIME: Duration = Duration::from_secs(1);

/// A node that offers pairs.
pub struct Site {
    pub node: placement::Node,
    pub record: Arc<NodeRecord>,
    /// None where pods claim their pairs.
    pub resource_name: Option<String>,
    pub vendor: GpuVendor,
    /// What the scheduler has left to give.
    pub spare: Amounts,
    /// It is not known just now which of its pairs are free.
    pub is_unsettled: bool,
}

impl Model {
    /// The nodes that offer pairs, as a plan sees them.
    pub fn placement_nodes(&self) -> Vec<placement::Node> {
        let now = self.placer.clock.iter().map(|(now, _)| *now);
        let sites = now.flat_map(|now| {
            self.reports()
                .filter_map(move |(name, _)| self.site(name, |_| true, now))
        });
        sites.map(|site| site.node).collect()
    }

    pub(super) fn refresh_sites(&mut self, now: Instant) {
        for name in std::mem::take(&mut self.placer.changed) {
            match self.site(&name, |_| true, now) {
                Some(site) => self.placer.sites.insert(name, site),
                None => self.placer.sites.remove(&name),
            };
        }
    }

    /// `counts` picks the reservations to heed.
    pub(super) fn site(
        &self,
        name: &Arc<str>,
        counts: impl Fn(&Reservation) -> bool,
        now: Instant,
    ) -> Option<Site> {
        let report = self
            .nodes
            .report(name)
            .filter(|report| report.is_allocating)?;
        let record = self.placer.nodes.get(name)?.clone();
        let mut spare = Amounts::clone(&record.allocatable);
        self.placer
            .loads
            .of_node(name)
            .into_iter()
            .for_each(|load| spare.subtract(load));
        let (mut taken, mut promised) = (self.held_pairs(name, report), 0);
        for reservation in self
            .placer
            .reservations
            .on(name)
            .iter()
            .filter(|it| counts(it))
        {
            let pod = self
                .reserving_pod(reservation)
                .map(|(_, tracked)| &tracked.pod);
            if pod.is_some_and(|pod| pod.node.as_ref() == Some(name)) {
                taken.extend(&reservation.pairs);
            } else if self.placer.seconds(now) < reservation.expires {
                taken.extend(&reservation.pairs);
                match pod.and_then(|pod| pod.scheduling.needs.as_ref()) {
                    Some(needs) => spare.subtract(&needs.requests),
                    None => promised += reservation.pairs.len(),
                }
            }
        }
        let room = match &report.resource_name {
            _ if !report.is_current || !report.takes_pods => 0,
            Some(resource) => spare.count(resource).saturating_sub(promised),
            None => usize::MAX,
        };
        let domains = self.domains.of(name, self.settings.domain_labels.len());
        let is_taken = |pair: &Pair| taken.contains(&pair.id);
        Some(Site {
            node: placement::Node::new(name, &report.topology, is_taken, room, domains)?,
            vendor: report.topology.main_gpu()?.vendor,
            resource_name: report.resource_name.clone(),
            is_unsettled: self.unsettled_until(name, now).is_some(),
            record,
            spare,
        })
    }

    /// The scheduler and the kubelet give a pod's pairs away as soon as it has ended, which is before its node reports that.
    pub(super) fn held_pairs<'a>(
        &self,
        node: &str,
        report: &'a NodeReport,
    ) -> BTreeSet<&'a String> {
        let is_held = |held: &&Allocation| {
            let pod = self.pod(&Key::new(&held.namespace, &held.pod));
            report.resource_name.is_none()
                || pod.is_some_and(|pod| {
                    // A static pod has another UID on its node.
                    let is_same = held.pod_uid.as_ref().is_none_or(|uid| *uid == pod.uid)
                        || pod.phase == MemberPhase::Running;
                    is_same && pod.node.as_deref() == Some(node) && !pod.phase.has_finished()
                })
        };
        report
            .allocations
            .iter()
            .filter(is_held)
            .flat_map(|held| &held.pairs)
            .chain(&report.leftover_pairs)
            .collect()
    }

    /// A pod has come without a reservation and its pairs are not reported yet, or a claim is ending.
    pub(super) fn unsettled_until(&self, node: &Arc<str>, now: Instant) -> Option<Instant> {
        let has_claims = self.nodes.report(node)?.resource_name.is_none();
        let pods = self
            .pods_by_node
            .get(node)
            .filter_map(|key| self.pods.get_key_value(key));
        let ends = pods.filter_map(|(key, tracked)| {
            let pod = &tracked.pod;
            let is_in_transit = match pod.phase {
                MemberPhase::Pending | MemberPhase::Running => {
                    (pod.asks_for_gpus || has_claims)
                        && self
                            .placer
                            .reservations
                            .of_pod(&pod.uid)
                            .is_none_or(|(own, _)| own != node)
                }
                MemberPhase::Deleted => has_claims,
                _ => false,
            };
            (is_in_transit && self.allocations(key, pod).is_empty())
                .then(|| tracked.progress.since + REPORT_TIME)
        });
        let vacated = self
            .placer
            .vacated
            .get(node)
            .map(|&time| time + CLAIM_RELEASE_TIME);
        ends.chain(vacated).max().filter(|&end| now < end)
    }
}
