//! The NodeTopology's status, from what the agent and the plugin know.

mod announcer;
mod budget;
mod cpu_condition;
mod events;

use std::collections::BTreeMap;

use topo_crds::{Condition, Mode, NodeTopologyStatus};
use topo_formats::{AllocationReport, AllocationTable, DRA_DRIVER, Inventory, NodeFacts};
use topo_topology::health::Ledger;
use topo_topology::{
    AllocationApi, Code, Finding, Severity, counted, mark_double_bookings, some_of,
};

pub use self::announcer::Announcer;
use self::budget::within_budget;

const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// Why a node is only observing.
#[derive(Debug, PartialEq)]
pub struct ObserveReason {
    pub reason: &'static str,
    pub message: String,
}

pub fn of(
    inventory: &Inventory,
    report: &AllocationReport,
    node: &NodeFacts,
    health: &Ledger,
    observe_reason: Option<&ObserveReason>,
) -> NodeTopologyStatus {
    let table = &report.table;
    let (mode, mut topology) = match inventory.allocating {
        true => (Mode::Allocating, inventory.available(inventory.api, table)),
        false => (Mode::Observing, inventory.topology.clone()),
    };
    let (findings, mut allocations) = (&mut topology.machine.findings, table.allocations.clone());
    findings.extend(table.failure.as_deref().map(pod_resources_unavailable));
    findings.extend(report.plan_failure.as_deref().map(plans_not_followed));
    findings.extend(leftovers(table));
    findings.extend(mark_double_bookings(&mut allocations));
    findings.sort();
    for held in &mut allocations {
        held.findings
            .extend(health.past_faults(held, &topology.machine));
        held.findings.sort_by_key(|finding| finding.severity);
    }
    let mut status = NodeTopologyStatus {
        resource_name: Some(inventory.resource_name.clone()),
        allocation_api: Some(inventory.api),
        network_mode: inventory
            .enforcement
            .as_ref()
            .and_then(|it| it.network_mode.name())
            .map(str::to_owned),
        instance_id: node.instance_id.clone(),
        cordoned: node.taints.contains(CORDON_TAINT),
        leftover_pairs: table.leftovers.keys().cloned().collect(),
        device_health: health.devices(&topology),
        conditions: vec![
            Condition::new("Ready", true, "Scanned", "The agent has read the machine."),
            pairs_offered(inventory, report, observe_reason),
            cpu_condition::of(inventory, report),
        ],
        ..NodeTopologyStatus::new(topology, Some(mode), within_budget(&allocations))
    };
    let takes_pods = status.offers_pairs() && !status.cordoned;
    status.summary.free = if takes_pods {
        inventory.schedulable(table) as u32
    } else {
        0
    };
    status
}

/// A finding for each deleted pod that still runs, and one more for each pod that has joined it.
fn leftovers(table: &AllocationTable) -> Vec<Finding> {
    let mut by_pod = BTreeMap::<_, Vec<_>>::new();
    for (id, leftover) in &table.leftovers {
        by_pod.entry(&leftover.pod).or_default().push(id);
    }
    let of_pod = |(pod, ids): (&String, Vec<&String>)| {
        let message = format!(
            "The pod {pod} is deleted, and its container still runs on {}.",
            some_of(ids.into_iter())
        );
        let finding = Severity::Warning.finding(Code::LeftoverContainer, pod, message);
        finding.fix("Wait for its grace period to end. If it cannot be killed, reboot the node.")
    };
    let joined = table.allocations.iter().flat_map(|held| {
        held.findings
            .iter()
            .filter(|finding| Code::GpuDoubleBooked.matches(finding))
            .map(move |finding| Finding {
                message: format!(
                    "Two pods have this GPU: {}/{}, and a deleted pod.",
                    held.namespace, held.pod
                ),
                fix: Some("End one of their containers.".to_owned()),
                ..finding.clone()
            })
    });
    by_pod.into_iter().map(of_pod).chain(joined).collect()
}

fn pod_resources_unavailable(cause: &str) -> Finding {
    let message = format!(
        "The kubelet does not report which pods hold the GPUs, so allocations may be wrong: {cause}."
    );
    let finding = Severity::Warning.finding(Code::PodResourcesUnavailable, "node", message);
    finding.fix("Check kubelet.podResourcesDir.")
}

fn plans_not_followed(cause: &str) -> Finding {
    let message =
        format!("Pods get their pairs without regard to their jobs' plans, because {cause}.");
    let finding = Severity::Warning.finding(Code::PlansNotFollowed, "node", message);
    finding.fix(
        "If it recurs, read the device plugin's log. With DRA, plans do not depend on the kubelet.",
    )
}

/// The last status, if there is one, marked as out of date.
fn not_ready(last: Option<NodeTopologyStatus>, message: String) -> NodeTopologyStatus {
    let mut status = last.unwrap_or_default();
    status
        .conditions
        .retain(|condition| condition.kind != "Ready");
    status
        .conditions
        .insert(0, Condition::new("Ready", false, "AgentFailing", message));
    status
}

fn pairs_offered(
    inventory: &Inventory,
    report: &AllocationReport,
    observe_reason: Option<&ObserveReason>,
) -> Condition {
    let topology = &inventory.topology;
    let no = |reason, message: &str| Condition::new("PairsOffered", false, reason, message);
    match observe_reason {
        _ if topology.machine.gpus.is_empty() => no("NoGpus", "The node has no AMD or NVIDIA GPU."),
        _ if topology.pairs.is_empty() => {
            no("NoPairs", "No GPU can be paired; the findings say why.")
        }
        Some(ObserveReason { reason, message }) => no(reason, message),
        None if !report.is_registered(inventory.api) => no(
            "NotRegistered",
            "The device plugin is not registered with the kubelet. If that lasts, read its log.",
        ),
        None => {
            let pairs = counted(topology.pairs.len(), "pair");
            let message = match inventory.api {
                AllocationApi::DevicePlugin => {
                    format!("The kubelet has {pairs} as {}.", inventory.resource_name)
                }
                AllocationApi::Dra => format!("The DRA driver {DRA_DRIVER} has {pairs}."),
            };
            Condition::new("PairsOffered", true, "Registered", message)
        }
    }
}
