//! `kubectl topo show`.

use anyhow::{Context, Result};
use kube::{Api, ResourceExt};
use topo_crds::{ConditionStatus, NodeTopology, NodeTopologyStatus, PodTopology, STALE};
use topo_topology::{
    Allocation, Code, Finding, Gpu, Nic, NotOffered, Pair, Topology, counted, printable,
};

use crate::cluster::{Cluster, NO_CLUSTER, get, is_name};
use crate::history;
use crate::output::{
    Format, Row, finding, note_on_slices, optional, pair_row, paragraph, sections, table, titled,
};

pub fn run(object: &NodeTopology, format: Option<Format>) -> Result<String> {
    if let Some(format) = format {
        return format.write(object);
    }
    let status = object
        .status
        .as_ref()
        .context("the NodeTopology has no status")?;
    let topology = &status.topology;
    let machine = &topology.machine;

    let pairs = topology.degradations().into_iter();
    let pairs =
        Vec::from_iter(pairs.map(|(pair, degradation)| pair_with_state(status, pair, degradation)));
    let has_no_pair = |gpu: &&Gpu| topology.pairs.iter().all(|pair| pair.gpu != gpu.address);
    let gpus: Vec<Row> = machine
        .gpus
        .iter()
        .filter(has_no_pair)
        .map(unpaired_gpu)
        .collect();
    let in_no_pair = |nic: &&Nic| {
        topology
            .pairs
            .iter()
            .all(|pair| !pair.nics.contains(&nic.address))
    };
    let nics: Vec<Row> = machine
        .nics
        .iter()
        .filter(in_no_pair)
        .map(unpaired_nic)
        .collect();

    Ok(sections([
        headline(&object.name_any(), status),
        table(&pairs)?,
        note_on_slices(topology),
        titled("GPUs in no pair:", table(&gpus)?),
        titled("NICs in no pair:", table(&nics)?),
        titled(
            "Containers:",
            table(&Vec::from_iter(status.allocations.iter().map(container)))?,
        ),
        titled("Findings:", findings(status).iter().map(finding).collect()),
        history::draw(status)?,
    ]))
}

/// A node does not know which containers have `IPC_LOCK`, and their PodTopologies do. Where one
/// cannot be read, the node's finding stands.
pub fn use_pods_memlock_findings(object: &mut NodeTopology, cluster: &Cluster) {
    let allocations = object
        .status
        .iter_mut()
        .flat_map(|status| &mut status.allocations);
    let is_memlock = |finding: &Finding| Code::MemlockLow.matches(finding);
    let concerned = Vec::from_iter(allocations.filter(|held| {
        held.findings.iter().any(is_memlock) && is_name(&held.namespace) && is_name(&held.pod)
    }));
    if concerned.is_empty() {
        return;
    }
    let _ = cluster.ask(NO_CLUSTER, async |client| {
        for held in concerned {
            let api = Api::<PodTopology>::namespaced(client.clone(), &held.namespace);
            let Ok(Some(PodTopology {
                status: Some(pod), ..
            })) = get(&api, &held.pod).await
            else {
                continue;
            };
            for own in held.findings.iter_mut().filter(|own| is_memlock(own)) {
                let mut findings = pod.view.findings.iter();
                if let Some(found) =
                    findings.find(|found| is_memlock(found) && found.subject == own.subject)
                {
                    own.clone_from(found);
                }
            }
        }
        Ok(())
    });
}

fn headline(name: &str, status: &NodeTopologyStatus) -> String {
    let (summary, topology) = (&status.summary, &status.topology);
    let mut facts = vec![
        counted(summary.gpus as usize, &gpu_noun(topology)),
        counted(summary.nics as usize, "compute NIC"),
        counted(topology.machine.numa_nodes.len(), "NUMA node"),
        counted(summary.pairs as usize, "pair"),
    ];
    facts.extend(
        status
            .mode
            .map(|mode| format!("{} free, {mode}", summary.free)),
    );
    facts.extend(status.cordoned.then(|| "cordoned".to_owned()));
    let mut text = printable(&format!("{name}: {}", facts.join(", "))) + "\n";
    for condition in &status.conditions {
        if condition.kind == STALE && condition.status == ConditionStatus::True {
            let since = condition.last_transition_time.as_ref();
            let since = optional(since.map(|time| format!(" since {time}")));
            text += &paragraph("", &format!("{STALE}{since}: {}", condition.message));
        }
    }
    let matters = |kind: &str| match kind {
        "CpuSetEnforced" => !topology.pairs.is_empty(),
        _ => matches!(kind, "Ready" | "PairsOffered"),
    };
    for condition in status
        .conditions
        .iter()
        .filter(|condition| matters(&condition.kind))
    {
        if condition.status != ConditionStatus::True {
            text += &paragraph("", &condition.message);
        }
    }
    text
}

fn gpu_noun(topology: &Topology) -> String {
    let gpu = topology.main_gpu();
    let is_uniform = topology
        .machine
        .gpus
        .iter()
        .all(|other| gpu.is_some_and(|gpu| gpu.model == other.model));
    match gpu.and_then(|gpu| gpu.model.as_ref()) {
        Some(model) if is_uniform => format!("{model} GPU"),
        _ => "GPU".to_owned(),
    }
}

fn pair_with_state(status: &NodeTopologyStatus, pair: &Pair, degradation: Option<&Finding>) -> Row {
    let holder = status.allocations.iter().find(|held| held.holds(pair));
    let mut row = pair_row(&status.topology, pair);
    row.push((
        "POD",
        optional(holder.map(|held| format!("{}/{}", held.namespace, held.pod))),
    ));
    row.extend([
        (
            "DEGRADED",
            optional(degradation.map(|finding| &finding.code)),
        ),
        ("REMEDY", optional(pair.remedy)),
        ("UNHEALTHY", optional(pair.reason.as_ref())),
    ]);
    row
}

fn unpaired_gpu(gpu: &Gpu) -> Row {
    let reason = gpu.not_offered.map(|reason| match reason {
        NotOffered::NoDriver => "it has no driver",
        NotOffered::Vfio => "it is bound to vfio",
        NotOffered::Mig => "it is in MIG mode",
        NotOffered::Unreadable => "it cannot be opened",
        NotOffered::Missing => "it has left the bus",
        NotOffered::NoNic => "there is no compute NIC",
        NotOffered::TooFar => "every NIC is beyond pairing.maxPath",
        NotOffered::OtherVendor => "it is another vendor's",
    });
    let partitions = Some(gpu.partitions.len()).filter(|&count| count > 1);
    vec![
        ("GPU", gpu.index.to_string()),
        ("ADDRESS", gpu.address.to_string()),
        (
            "MODEL",
            optional(
                gpu.model
                    .clone()
                    .or(gpu.location.pci_id.map(|id| id.to_string())),
            ),
        ),
        ("PARTITIONS", optional(partitions)),
        ("NUMA", optional(gpu.location.numa_node)),
        ("REASON", optional(reason)),
    ]
}

fn unpaired_nic(nic: &Nic) -> Row {
    vec![
        ("NIC", nic.address.to_string()),
        ("RDMA", optional(nic.rdma_device.as_ref())),
        ("INTERFACE", optional(nic.netdev.as_ref())),
        ("NUMA", optional(nic.location.numa_node)),
        ("ROLE", nic.role.to_string()),
        ("REASON", optional(nic.reason.as_ref())),
    ]
}

fn container(held: &Allocation) -> Row {
    vec![
        ("POD", format!("{}/{}", held.namespace, held.pod)),
        ("CONTAINER", held.container.clone()),
        ("RESOURCE", held.resource.clone()),
        (
            "CPUS",
            optional(Some(&held.cpus).filter(|cpus| !cpus.is_empty())),
        ),
        (
            "PINNED-BY",
            optional(held.pinned_by.map(|who| format!("{who:?}").to_lowercase())),
        ),
    ]
}

/// The node's and its containers', worst first.
fn findings(status: &NodeTopologyStatus) -> Vec<Finding> {
    let mut findings = status.topology.machine.findings.clone();
    // That one stands under the pairs.
    findings.retain(|finding| !Code::SmtUnknown.matches(finding));
    for held in &status.allocations {
        findings.extend(held.findings.iter().map(|finding| Finding {
            subject: format!(
                "{}/{}, container {}",
                held.namespace, held.pod, held.container
            ),
            ..finding.clone()
        }));
    }
    findings.sort();
    findings
}
