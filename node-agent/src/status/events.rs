//! The Events that the node's present state calls for.

use std::collections::{BTreeMap, BTreeSet};

use topo_crds::{Announcement, NodeTopologyStatus};
use topo_topology::health::Change;
use topo_topology::{Allocation, Code, Finding, Pair, Severity, Topology, join};

const PAIRS_NAMED: usize = 8;
/// The causes that are no fault.
const INTENDED: [Code; 3] = [
    Code::PairWithheld,
    Code::DriverUpgrade,
    Code::DriverStarting,
];

/// A pod's namespace, name and UID.
type Pod = (String, String, String);

/// Pairs that changed together share one Event.
pub fn of(status: &NodeTopologyStatus, changes: &BTreeMap<String, Change>) -> Vec<Announcement> {
    let mut groups: BTreeMap<(Option<Pod>, &Change), Vec<&Pair>> = BTreeMap::new();
    for pair in &status.topology.pairs {
        let Some(change) = changes.get(&pair.id) else {
            continue;
        };
        // A pod that came after the pair's return has no use for that news.
        let holders = status
            .allocations
            .iter()
            .filter(|held| change.trouble.is_some() && held.holds(pair));
        for pod in holders.filter_map(pod_of).map(Some).chain([None]) {
            let pairs = groups.entry((pod, change)).or_default();
            pairs.push(pair);
            pairs.dedup();
        }
    }
    let groups = groups.into_iter();
    let of_health =
        groups.map(|((pod, change), pairs)| of_change(pod, change, &pairs, &status.topology));
    let of_containers = status.allocations.iter().flat_map(|held| {
        held.findings
            .iter()
            .filter_map(|finding| of_finding(held, finding))
    });
    let of_node = status
        .topology
        .machine
        .findings
        .iter()
        .filter_map(of_node_finding);
    of_health
        .chain(of_containers)
        .chain(of_node)
        .chain(of_degradations(status))
        .collect()
}

/// One for the Node and one for each pod that holds such a pair, also if it gets the pair later.
fn of_degradations(status: &NodeTopologyStatus) -> Vec<Announcement> {
    let mut news = BTreeSet::new();
    for (pair, finding) in status.topology.degradations() {
        // A port is also down on its way into a pod. If it stays down, the pair's health tells.
        let Some(finding) = finding.filter(|it| !Code::NicDown.matches(it)) else {
            continue;
        };
        let holders = status.allocations.iter().filter(|held| held.holds(pair));
        news.extend(
            holders
                .filter_map(pod_of)
                .map(Some)
                .chain([None])
                .map(|pod| (pod, finding)),
        );
    }
    let tell = |(pod, finding): (Option<Pod>, &Finding)| {
        let lead = if pod.is_some() {
            "The pod has a degraded pair."
        } else {
            "A pair is degraded."
        };
        let message = with_fix(
            &format!("{lead} {}", finding.message),
            finding.fix.as_deref(),
        );
        announcement(
            pod,
            true,
            &finding.code,
            message,
            format!("degraded {} {}", finding.code, finding.subject),
        )
    };
    news.into_iter().map(tell).collect()
}

fn pod_of(held: &Allocation) -> Option<Pod> {
    Some((
        held.namespace.clone(),
        held.pod.clone(),
        held.pod_uid.clone()?,
    ))
}

/// Without a pod it is about the Node, whose name the outbox fills in.
fn announcement(
    pod: Option<Pod>,
    is_warning: bool,
    reason: &str,
    message: String,
    key: String,
) -> Announcement {
    let (namespace, name, uid) = pod.unwrap_or_default();
    let namespace = Some(namespace).filter(|_| !name.is_empty());
    Announcement {
        namespace,
        name,
        uid,
        key,
        is_warning,
        reason: reason.to_owned(),
        message,
    }
}

/// A Node's Events lie in the namespace `default`, so they name no pod.
fn of_node_finding(finding: &Finding) -> Option<Announcement> {
    let message = format!(
        "The GPU {} is in two pods. `kubectl topo show` names them.",
        finding.subject
    );
    let key = format!("{} {}", finding.subject, finding.message);
    Code::GpuDoubleBooked
        .matches(finding)
        .then(|| announcement(None, true, &finding.code, message, key))
}

fn of_change(
    pod: Option<Pod>,
    change: &Change,
    pairs: &[&Pair],
    topology: &Topology,
) -> Announcement {
    let ids = join(pairs.iter().take(PAIRS_NAMED).map(|pair| &pair.id), ", ");
    let subject = match pairs.len() {
        1 => format!("Pair {ids} is"),
        ..=PAIRS_NAMED => format!("Pairs {ids} are"),
        count => format!("Pairs {ids} and {} more are", count - PAIRS_NAMED),
    };
    let is_intended = |cause: &str| INTENDED.iter().any(|code| code.name() == cause);
    let (is_warning, reason, message) = match &change.trouble {
        None => (false, "PairHealthy", format!("{subject} healthy.")),
        Some((cause, why)) if is_intended(cause) => (
            false,
            cause.as_str(),
            format!("{subject} not offered to new pods: {why}."),
        ),
        Some((cause, why)) => {
            let state = if change.healthy {
                "still offered"
            } else {
                "unhealthy"
            };
            let message = format!("{subject} {state}: {why}.");
            (
                true,
                cause.as_str(),
                with_fix(&message, fix_for(cause, pairs, topology)),
            )
        }
    };
    announcement(
        pod,
        is_warning,
        reason,
        message,
        format!("{} {:?}", change.time.as_nanos(), change.trouble),
    )
}

/// A fix may name its device, so it is given only where there is one.
fn fix_for<'a>(cause: &str, pairs: &[&Pair], topology: &'a Topology) -> Option<&'a str> {
    let mut findings = topology.machine.findings.iter();
    let explains = |finding: &&Finding| {
        finding.code == cause && pairs.iter().all(|pair| pair.has(&finding.subject))
    };
    findings.find(explains)?.fix.as_deref()
}

fn of_finding(held: &Allocation, finding: &Finding) -> Option<Announcement> {
    let key = format!(
        "{} {} {} {}",
        held.container, finding.code, finding.subject, finding.message
    );
    let message = with_fix(&finding.message, finding.fix.as_deref());
    Some(announcement(
        Some(pod_of(held)?),
        finding.severity != Severity::Info,
        &finding.code,
        message,
        key,
    ))
}

fn with_fix(message: &str, fix: Option<&str>) -> String {
    join([message].into_iter().chain(fix), " ")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use topo_formats::NodeFacts;
    use topo_sim::{Description, Options};
    use topo_topology::health::{Ledger, Rules};
    use topo_topology::{Policy, read};

    use super::*;

    #[test]
    fn a_change_is_told_once_to_the_node_and_once_to_each_pod_that_it_concerns() {
        let root = tempfile::tempdir().unwrap();
        let description = Description::named("mi300x-cpx").unwrap();
        description
            .render(root.path(), &Options::default())
            .unwrap();
        let machine = read::host(root.path(), &read::Known::default()).unwrap();
        let mut topology = Topology::of(machine, &Policy::default());
        let holds = NodeFacts {
            withhold: "05:00.0,2b:00.0".into(),
            ..NodeFacts::default()
        }
        .holds();
        let mut ledger = Ledger::default();
        ledger.judge(&mut topology, &holds, &Rules::default(), Duration::ZERO);

        let held = |pod: &str, container: &str, pair: &str| Allocation {
            pod: pod.into(),
            pod_uid: Some(pod.into()),
            container: container.into(),
            pairs: vec![pair.into()],
            ..Allocation::default()
        };
        let widened = Severity::Info
            .finding(Code::CpuSetWidened, "main", "Wide.")
            .fix("Ask for less.");
        let allocations = vec![
            held("a", "init", "0000:05:00.0-p1"),
            held("a", "main", "0000:05:00.0-p1"),
            Allocation {
                findings: vec![widened],
                ..held("b", "main", "0000:e7:00.0-p0")
            },
        ];
        let events = of(
            &NodeTopologyStatus::new(topology, None, allocations),
            ledger.changes(),
        );
        let [node, a, b] = &events[..] else {
            panic!("{events:?}")
        };
        assert!(
            node.namespace.is_none() && node.message.contains("-p7 and 8 more are not offered")
        );
        assert_eq!(
            a.message,
            "Pair 0000:05:00.0-p1 is not offered to new pods: an admin has withheld it."
        );
        assert_eq!(
            (&*b.reason, &*b.message, b.is_warning),
            ("CpuSetWidened", "Wide. Ask for less.", false)
        );
    }
}
