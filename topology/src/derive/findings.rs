//! What an operator should know about a machine's pairs.

use std::collections::BTreeMap;

use super::{dpus, slices};
use crate::Severity::{Error, Info, Warning};
use crate::finding::NODE;
use crate::text::some_of;
use crate::{
    Code, Finding, Gpu, Nic, NicRole, NotOffered, NumaNode, Pair, PathClass, PciAddress, Topology,
    counted, join,
};

const FORGET: &str = "If the device was removed on purpose, delete layout.json in the node's state folder \
    and restart Topo's pod there, which also clears the devices' fault histories.";
const EXCLUDE: &str = "If a paired NIC serves storage or the front end, add it to nics.exclude.";
const RDMA_DRIVERS: &str = "RDMA driver (such as mlx5_ib, bnxt_re, ionic_rdma or efa)";
/// The most that the kubelet's Topology Manager takes by default.
const KUBELET_NUMA_NODES: usize = 8;

pub fn of(topology: &Topology, deferred: &[PciAddress]) -> Vec<Finding> {
    let machine = &topology.machine;
    if machine.gpus.is_empty() {
        return Vec::new();
    }
    let mut one_per_gpu: Vec<&Pair> = topology.pairs.iter().collect();
    one_per_gpu.dedup_by_key(|pair| pair.gpu);

    let mut findings: Vec<Finding> = machine.gpus.iter().filter_map(unusable_gpu).collect();
    for nic in machine
        .nics
        .iter()
        .filter(|nic| nic.role == NicRole::Compute)
    {
        findings.extend(nic_trouble(topology, nic));
        findings.extend(shared_nic(&one_per_gpu, nic));
    }
    findings.extend(machine.nics.iter().filter_map(own_nic_without_rdma));
    for pair in &one_per_gpu {
        findings.extend(far_pair(topology, pair));
        findings.extend(no_slice(topology, pair));
    }
    findings.extend(mixed_models(topology));
    findings.extend(unequal_counts(topology, &one_per_gpu));
    findings.extend(unknown_smt(topology));
    findings.extend(no_compute_nic(topology));
    findings.extend(hidden_topology(topology, &one_per_gpu));
    findings.extend(many_numa_nodes(topology));
    findings.extend(deferred.iter().map(|gpu| {
        let message = "The hardware or the settings now call for other NICs or CPUs for this GPU. \
            A running pod holds it, those NICs or those CPUs, so the change waits until that pod ends.";
        Info.finding(Code::PairingDeferred, gpu, message)
    }));
    findings
}

fn unusable_gpu(gpu: &Gpu) -> Option<Finding> {
    let (subject, driver) = (gpu.address, gpu.vendor.driver());
    Some(match gpu.not_offered? {
        NotOffered::NoDriver => {
            let message = match gpu.driver.as_deref() {
                None => "No driver is bound to this GPU.".to_owned(),
                Some(bound) if bound == driver => "The driver is told to exclude this GPU.".into(),
                Some(bound) => format!("This GPU is bound to {bound}, not to {driver}."),
            };
            Warning
                .finding(Code::GpuNoDriver, subject, message)
                .fix(format!(
                    "Install and load the {driver} driver; the kernel log says why it did not bind."
                ))
        }
        NotOffered::Vfio => {
            let message = "This GPU is bound to vfio for virtual machines, so it is not offered.";
            Info.finding(Code::GpuVfio, subject, message)
        }
        NotOffered::Mig => Info
            .finding(
                Code::GpuMig,
                subject,
                "This GPU is in MIG mode, so it is not offered.",
            )
            .fix(format!(
                "To offer it whole, run `nvidia-smi -i {subject} -mig 0`."
            )),
        NotOffered::Missing => Error
            .finding(Code::GpuMissing, subject, "This GPU has left the PCI bus.")
            .fix(format!("Drain and power-cycle the node. {FORGET}")),
        NotOffered::TooFar => Warning
            .finding(
                Code::GpuTooFar,
                subject,
                "No compute NIC is within pairing.maxPath of this GPU.",
            )
            .fix("Raise pairing.maxPath to offer it with a far NIC."),
        NotOffered::OtherVendor => {
            let message =
                "Most of the node's GPUs are another vendor's, so this one is not offered.";
            Info.finding(Code::GpuOtherVendor, subject, message)
        }
        // The reader and `no_compute_nic` report these.
        NotOffered::Unreadable | NotOffered::NoNic => return None,
    })
}

fn nic_trouble(topology: &Topology, nic: &Nic) -> Option<Finding> {
    let (subject, name) = (&nic.address, nic.name());
    let is_paired = |nic: &&Nic| {
        topology
            .pairs
            .iter()
            .any(|pair| pair.nics.contains(&nic.address))
    };
    let check_link = "Check its cable and switch port, and on InfiniBand the subnet manager.";
    if nic.missing {
        let message = format!("{name} has left the PCI bus, or lost its driver.");
        let finding = Error.finding(Code::NicMissing, subject, message);
        return Some(finding.fix(format!("Look for its errors in the kernel log. {FORGET}")));
    }
    if !is_paired(&nic) {
        let message = format!(
            "{name} is down and has not been seen up, so it is not paired until it comes up."
        );
        let finding = Warning.finding(Code::NicUncabled, subject, message);
        let fix = format!(
            "{check_link} If it is unused on every node of this kind, add it to nics.exclude; \
            that renumbers the rails."
        );
        return (nic.is_dark() && !topology.pairs.is_empty()).then(|| finding.fix(fix));
    }
    if !nic.rdma {
        let finding = Error.finding(
            Code::NicNoRdma,
            subject,
            format!("{name} cannot be opened for RDMA."),
        );
        return Some(finding.fix(format!("Load its {RDMA_DRIVERS}, and ib_uverbs.")));
    }
    if nic.is_down() {
        let finding = Error.finding(Code::NicDown, subject, format!("{name} is down."));
        return Some(finding.fix(check_link));
    }
    let rate = nic.rate_gbps?;
    let peers = topology.machine.nics.iter().filter(is_paired);
    let best = peers
        .filter_map(|nic| nic.best_rate_gbps.or(nic.rate_gbps))
        .reduce(f64::max)?;
    (rate < best).then(|| {
        let message =
            format!("{name} runs at {rate} Gb/s, not {best}, and slows any job that uses it.");
        Warning
            .finding(Code::NicSlow, subject, message)
            .fix("Check its cable and switch port.")
    })
}

fn own_nic_without_rdma(nic: &Nic) -> Option<Finding> {
    (nic.role == NicRole::NoRdma && nic.rail.is_some()).then(|| {
        let message = "This NIC is the one next to a GPU, but it has no RDMA device.";
        Warning
            .finding(Code::NicNoRdma, &nic.address, message)
            .fix(format!("Load its {RDMA_DRIVERS}."))
    })
}

fn shared_nic(pairs: &[&Pair], nic: &Nic) -> Option<Finding> {
    let sharers = pairs
        .iter()
        .filter(|pair| pair.nics.contains(&nic.address))
        .count();
    (sharers > 1).then(|| {
        let message = format!("{sharers} GPUs share the bandwidth of {}.", nic.name());
        Info.finding(Code::NicShared, &nic.address, message)
    })
}

fn far_pair(topology: &Topology, pair: &Pair) -> Option<Finding> {
    let crossing = topology.costly_crossing(pair.path)?;
    let nics = pair.nics.iter().filter_map(|nic| topology.machine.nic(nic));
    let message = format!(
        "Traffic between this GPU and {} crosses {crossing} ({}), which costs bandwidth.",
        join(nics.map(Nic::name), ", "),
        pair.path
    );
    let fix = "Cable or add a NIC near this GPU, or lower pairing.maxPath to withhold the pair.";
    Some(Warning.finding(Code::FarPair, pair.gpu, message).fix(fix))
}

/// Lists the names of each kind, the commonest kind first. None if there is only one kind.
fn tally(members: impl Iterator<Item = (String, String)>) -> Option<String> {
    let mut kinds: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (kind, name) in members {
        kinds.entry(kind).or_default().push(name);
    }
    let mut kinds = Vec::from_iter(kinds);
    kinds.sort_by_key(|(_, names)| std::cmp::Reverse(names.len()));
    let line =
        |(kind, names): &(String, Vec<String>)| format!("{kind} for {}", some_of(names.iter()));
    (kinds.len() > 1).then(|| join(kinds.iter().map(line), "; "))
}

fn mixed_models(topology: &Topology) -> Option<Finding> {
    let is_paired = |nic: &&Nic| {
        topology
            .pairs
            .iter()
            .any(|pair| pair.nics.contains(&nic.address))
    };
    let paired = topology.machine.nics.iter().filter(is_paired);
    let models = tally(paired.filter_map(|nic| Some((dpus::model_name(nic)?, nic.name()))))?;
    let message = format!(
        "The paired NICs are of several models: {models}. A pod cannot reach its peers through a NIC \
         that is cabled to another network."
    );
    Some(
        Warning
            .finding(Code::NicModelsMixed, NODE, message)
            .fix(EXCLUDE),
    )
}

fn unequal_counts(topology: &Topology, pairs: &[&Pair]) -> Option<Finding> {
    let count = |pair: &&Pair| {
        let gpu = topology.machine.gpu(pair.gpu)?;
        Some((
            counted(pair.nics.len(), "NIC"),
            format!("GPU {}", gpu.index),
        ))
    };
    let message = format!(
        "The pairs have unequal numbers of NICs: {}. A job runs at the pace of the pair with the fewest.",
        tally(pairs.iter().filter_map(count))?
    );
    let fix = format!("Look for a port that is down. {EXCLUDE}");
    Some(
        Warning
            .finding(Code::NicCountsUnequal, NODE, message)
            .fix(fix),
    )
}

fn unknown_smt(topology: &Topology) -> Option<Finding> {
    let is_sliced = |node: &NumaNode| {
        topology
            .pairs
            .iter()
            .any(|pair| pair.cpus.overlaps(&node.cpus))
    };
    let mut nodes = topology.machine.numa_nodes.iter();
    nodes.any(|node| node.cores.is_empty() && is_sliced(node)).then(|| {
        let message = "The source does not say which CPUs are SMT siblings, so these CPU slices count \
            each CPU as a core. With SMT on, the node's real slices differ.";
        let fix = "Read the machine from sysfs, a snapshot or hwloc's XML.";
        Info.finding(Code::SmtUnknown, NODE, message).fix(fix)
    })
}

fn no_slice(topology: &Topology, pair: &Pair) -> Option<Finding> {
    let home = slices::home_of(&topology.machine, topology.machine.gpu(pair.gpu)?)?;
    pair.cpus.is_empty().then(|| {
        let message = format!(
            "NUMA node {} has fewer unreserved cores than GPUs.",
            home.id
        );
        Warning
            .finding(Code::NoCpuSlice, pair.gpu, message)
            .fix("Shrink cpu.reserved.")
    })
}

fn no_compute_nic(topology: &Topology) -> Option<Finding> {
    let gpus = topology.machine.gpus.iter();
    let stranded = gpus
        .filter(|gpu| gpu.not_offered == Some(NotOffered::NoNic))
        .count();
    (stranded > 0).then(|| {
        let message = format!(
            "There is no RDMA NIC to pair {} with.",
            counted(stranded, "GPU")
        );
        let fix = format!("If the node has one, load its {RDMA_DRIVERS}, and check nics.exclude. A NIC without verbs, such as Slingshot's, cannot be paired.");
        Warning.finding(Code::NoComputeNic, NODE, message).fix(fix)
    })
}

/// Some hypervisors give the NUMA nodes, but put each device alone on a root bus.
fn hidden_topology(topology: &Topology, pairs: &[&Pair]) -> Option<Finding> {
    let is_on_root_bus =
        |gpu: &Gpu| gpu.location.host_bridge.is_some() && gpu.location.pcie_path.is_empty();
    let is_hidden = |pair: &&&Pair| match pair.path {
        PathClass::Node => topology.machine.gpu(pair.gpu).is_some_and(is_on_root_bus),
        path => path == PathClass::Unknown,
    };
    let unknown = pairs.iter().filter(is_hidden).count();
    (unknown > 0).then(|| {
        let message = format!(
            "The machine does not show its PCIe switches, so Topo pairs {} in PCI order.",
            counted(unknown, "GPU")
        );
        let fix = "Name the cloud's NCCL topology file in pairing.topologyFile.";
        Info.finding(Code::TopologyHidden, NODE, message).fix(fix)
    })
}

fn many_numa_nodes(topology: &Topology) -> Option<Finding> {
    let count = topology.machine.numa_nodes.len();
    (count > KUBELET_NUMA_NODES).then(|| {
        let message = format!(
            "With {count} NUMA nodes, a kubelet whose Topology Manager is on refuses to start, \
             and an older one can stall while it admits a pod."
        );
        let fix = "Keep the Topology Manager's policy at none, or set its option \
            max-allowable-numa-nodes.";
        Warning.finding(Code::ManyNumaNodes, NODE, message).fix(fix)
    })
}
