//! Containers that still run although the kubelet has forgotten their pods, as after a deletion by force.

use std::collections::BTreeMap;

use topo_formats::Leftover;
use topo_topology::{Allocation, Code, Finding, Severity, double_booked};

use super::sources::{Inputs, ListedPod};
use crate::containers::Pod;
use crate::state::NriStatus;

/// Until then its pairs stay on offer, because the kubelet would fail for good a successor that
/// the scheduler has already sent. Afterwards new pods are better off elsewhere.
const OVERDUE_SECONDS: u64 = 30;
/// While NRI is away a leftover stands up to this age, since NRI may have been switched off for good.
const UNSEEN_SECONDS: u64 = 3600;

/// Returns the leftovers by pair, and gives a finding to each row that has such a pair.
pub fn find(
    inputs: &Inputs,
    pods: &[ListedPod],
    rows: &mut [Allocation],
) -> BTreeMap<String, Leftover> {
    let (topology, previous) = (&inputs.inventory.topology, &inputs.previous.leftovers);
    let age = |since| inputs.now.saturating_sub(since);
    if *inputs.nri != NriStatus::Connected {
        let mut kept = previous.clone();
        kept.retain(|_, it| *inputs.nri == NriStatus::Untried || age(it.since) < UNSEEN_SECONDS);
        return kept;
    }
    // The kubelet lists a pod before it starts its sandbox.
    let is_forgotten = |pod: &Pod| {
        let is_listed = pods.iter().any(|it| it.uid.as_ref() == Some(&pod.uid));
        pod.created < inputs.sources.listing.asked_at && !is_listed
    };
    let runs = |row: &Allocation| {
        let mut running = inputs.containers.running();
        running.any(|(pod, it)| Some(&pod.uid) == row.pod_uid.as_ref() && it.name == row.container)
    };
    let mut found = BTreeMap::new();
    for (pod, container) in inputs.containers.running().filter(|it| is_forgotten(it.0)) {
        let ids = container.pairs(topology);
        for pair in ids.iter().filter_map(|id| topology.pair(id)) {
            let pod = format!("{}/{}", pod.namespace, pod.name);
            let known = previous.get(&pair.id).filter(|it| it.pod == pod);
            let since = known.map_or(inputs.now, |it| it.since);
            let is_overdue = age(since) >= OVERDUE_SECONDS;
            found.insert(
                pair.id.clone(),
                Leftover {
                    pod,
                    since,
                    is_overdue,
                },
            );
            // Pods may share a claim, and another claim is not prepared meanwhile.
            let others = rows.iter_mut().filter(|_| container.claims.is_empty());
            for row in others.filter(|row| row.pairs.contains(&pair.id)) {
                if !runs(row) && !row.findings.iter().any(is_about_leftover) {
                    row.findings.push(waiting(row));
                } else if runs(row) && container.granted().is_some() {
                    row.findings.push(double_booked(pair.gpu));
                }
            }
        }
    }
    found
}

pub fn is_about_leftover(finding: &Finding) -> bool {
    Code::PairStillInUse.matches(finding) || Code::GpuDoubleBooked.matches(finding)
}

fn waiting(row: &Allocation) -> Finding {
    let message = "A container of a deleted pod still runs on this container's GPUs. This container starts automatically once the old container has ended.";
    Severity::Warning.finding(Code::PairStillInUse, &row.container, message)
}
