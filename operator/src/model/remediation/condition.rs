//! The condition on a pod that holds a faulty pair.

use std::time::Instant;

use topo_crds::{Condition, PAIR_FAULTY};
use topo_topology::{Allocation, Pair};

use crate::model::{Action, Model};
use crate::records::{Key, NodeReport, Pod};

impl Model {
    /// A pod that has not ended, and what it holds of Topo's by a report that can be trusted now.
    pub(super) fn holding(&self, key: &Key) -> Option<(&Pod, &NodeReport, Vec<&Allocation>)> {
        let pod = self
            .pod(key)
            .filter(|pod| self.placer.leads() && pod.ended.is_none())?;
        let node = pod
            .node
            .as_ref()
            .filter(|node| self.nodes.is_attended(node) && !self.is_unreachable(node))?;
        let report = self.nodes.report(node).filter(|report| report.is_current)?;
        let mut held = self.allocations(key, pod);
        // Without the UID it may be that of an earlier pod of the same name.
        held.retain(|it| !it.pairs.is_empty() && it.pod_uid.is_some());
        (!held.is_empty()).then_some((pod, report, held))
    }

    pub(super) fn condition_change(&self, key: &Key, now: Instant) -> Option<Action> {
        let (pod, report, held) = self.holding(key)?;
        let stored = pod.pair_faulty.as_deref();
        let mut wanted = match worst_pair(report, &held) {
            Some((pair, cause)) => Condition::new(
                PAIR_FAULTY,
                true,
                cause,
                format!("Its pair {} is unhealthy: {}.", pair.id, reason(pair)),
            ),
            None => stored.map(|_| {
                Condition::new(
                    PAIR_FAULTY,
                    false,
                    "FaultOver",
                    "The pod's pairs are healthy again.",
                )
            })?,
        };
        let since = stored
            .filter(|it| it.status == wanted.status)
            .and_then(|it| it.last_transition_time.clone());
        wanted.last_transition_time = since.or_else(|| Some(self.timestamp(now).to_string()));
        (stored != Some(&wanted)).then(|| Action::SetCondition(pod.uid.clone(), Box::new(wanted)))
    }
}

/// The first of those with a fault, and with a lasting one if any has that. With the fault's code.
pub(super) fn worst_pair<'a>(
    report: &'a NodeReport,
    held: &[&Allocation],
) -> Option<(&'a Pair, &'a str)> {
    let faulty = report
        .topology
        .pairs
        .iter()
        .filter_map(|pair| Some((pair, pair.fault()?)));
    let own = faulty.filter(|(pair, _)| held.iter().any(|it| it.holds(pair)));
    own.min_by_key(|(pair, _)| pair.remedy.is_none())
}

/// A node may write anything, and an Event has little room.
pub(super) fn reason(pair: &Pair) -> &str {
    let reason = pair.reason.as_deref().unwrap_or_default();
    &reason[..reason.floor_char_boundary(300)]
}
