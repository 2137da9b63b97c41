//! The NodeTopology's status, from what the agent and the plugin know.

use topo_crds::{Condition, Mode, NodeTopologyStatus};
use topo_formats::{Holdings, Inventory};
use topo_topology::{Code, Severity, counted};

use crate::mode::Restraint;

pub fn status(
    inventory: &Inventory,
    holdings: &Holdings,
    restraint: Option<&Restraint>,
) -> NodeTopologyStatus {
    let mut topology = inventory.topology.clone();
    let mode = if inventory.allocating {
        topology.withhold_taken(&holdings.allocations);
        Mode::Allocating
    } else {
        Mode::Observing
    };
    if let Some(cause) = &holdings.failure {
        let message = format!(
            "The kubelet does not say who holds the GPUs, so allocations may be wrong: {cause}."
        );
        let finding = Severity::Warning.finding(Code::PodResourcesUnavailable, "node", message);
        topology
            .machine
            .findings
            .push(finding.fix("Check kubelet.podResourcesDir."));
        topology.machine.findings.sort();
    }
    let not_enforced = "Each container's CPU slices are reported, but it is not confined to them.";
    NodeTopologyStatus {
        resource_name: Some(inventory.resource_name.clone()),
        conditions: vec![
            Condition::new("Ready", true, "Scanned", "The agent has read the machine."),
            pairs_offered(inventory, holdings, restraint),
            Condition::new("CpuSetEnforced", false, "Advisory", not_enforced),
        ],
        ..NodeTopologyStatus::new(topology, Some(mode), holdings.allocations.clone())
    }
}

/// The last status, if there is one, marked as out of date.
pub fn not_ready(last: Option<NodeTopologyStatus>, message: String) -> NodeTopologyStatus {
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
    holdings: &Holdings,
    restraint: Option<&Restraint>,
) -> Condition {
    let topology = &inventory.topology;
    let no = |reason, message: &str| Condition::new("PairsOffered", false, reason, message);
    match restraint {
        _ if topology.machine.gpus.is_empty() => no("NoGpus", "The node has no AMD or NVIDIA GPU."),
        _ if topology.pairs.is_empty() => {
            no("NoPairs", "No GPU can be paired; the findings say why.")
        }
        Some(Restraint { reason, message }) => no(reason, message),
        None if !holdings.registered => no(
            "NotRegistered",
            "The device plugin is not registered with the kubelet. If that lasts, read its log.",
        ),
        None => {
            let pairs = counted(topology.pairs.len(), "pair");
            let message = format!("The kubelet has {pairs} as {}.", inventory.resource_name);
            Condition::new("PairsOffered", true, "Registered", message)
        }
    }
}
