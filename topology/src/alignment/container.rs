//! What is wrong with one container's devices.

use std::collections::BTreeSet;

use super::devices::{Devices, OpenNic, Wiring};
use super::split;
use crate::Severity::{Error, Info, Warning};
use crate::variables::{self, NCCL_IB_HCA, UCX_NET_DEVICES};
use crate::{Code, CpuSet, Finding, Gpu, GpuVendor, NicRole, PathClass, PinnedBy, join, ranges};

const ASK_FOR_PAIRS: &str =
    "Ask for topo.io/gpu-nic-pair, which gives each GPU with its own NIC and CPUs.";
/// What a node says of a device without it being worse for the pod that has it, or that the pod's
/// own findings say better.
const NOT_FOR_HOLDERS: [Code; 7] = [
    Code::FarPair,
    Code::GpuTooFar,
    Code::NoCpuSlice,
    Code::NvmlUnavailable,
    Code::DevCharLinkMissing,
    Code::DriveFar,
    Code::RoceNoAddress,
];

pub fn findings(devices: &Devices, wiring: &[Wiring]) -> Vec<Finding> {
    let mut findings = reported(devices);
    if devices.gpus.is_empty() {
        let resources = join(devices.held.iter().map(|held| &held.resource), ", ");
        let message = format!("The device IDs of {resources} do not say which GPUs it has.");
        findings.push(Info.finding(Code::GpusUnknown, &devices.spec.name, message));
        return findings;
    }
    let is_new = |finding: &Finding| {
        let is_same =
            |old: &Finding| (&old.code, &old.subject) == (&finding.code, &finding.subject);
        !findings.iter().any(is_same)
    };
    let own = (wiring.iter().filter_map(|wiring| far_nic(devices, wiring)))
        .chain(hidden_paths(devices, wiring))
        .chain(no_rdma(devices, wiring))
        .chain(no_interface(devices, wiring))
        .chain(cpus(devices))
        .chain(split::findings(devices))
        .chain(sick_devices(devices, wiring))
        .chain(conflicts(devices, wiring));
    let own = Vec::from_iter(own.filter(is_new));
    findings.extend(own);
    findings
}

/// What the node has seen of the running container.
fn reported(devices: &Devices) -> Vec<Finding> {
    let findings = devices.held.iter().flat_map(|held| &held.findings);
    let in_light_of_spec = |finding: &Finding| match devices.spec.locks_memory {
        true if Code::MemlockLow.matches(finding) => Finding {
            severity: Info,
            message: "Its memlock limit is low, which CAP_IPC_LOCK lifts only for root.".into(),
            ..finding.clone()
        },
        _ => finding.clone(),
    };
    findings.map(in_light_of_spec).collect()
}

fn far_nic(devices: &Devices, Wiring { gpu, nics, path }: &Wiring) -> Option<Finding> {
    let (topology, path) = (devices.topology, (*path)?);
    let crossing = topology.costly_crossing(path)?;
    let mut message = format!(
        "Traffic between GPU {} and {} crosses {crossing} ({path}), which costs bandwidth.",
        gpu.index,
        join(nics.iter().map(|open| open.nic.name()), ", ")
    );
    let mut pairs = topology.pairs.iter();
    let better = pairs.find(|pair| pair.gpu == gpu.address && pair.path.cost() < path.cost());
    let fix = match better {
        None => "The node has no nearer NIC for this GPU. Run the pod on another GPU or node.",
        Some(pair) => {
            let own = pair.nics.iter().filter_map(|nic| topology.machine.nic(nic));
            message += &format!(
                " Its own NIC is {} ({}).",
                join(own.map(|nic| nic.name()), ", "),
                pair.path
            );
            let mut open = devices.nics.iter().flatten();
            match open.any(|open| pair.nics.contains(&open.nic.address)) {
                true => "Remove NCCL_IB_HCA from the pod, so that NCCL takes the nearest NIC.",
                false => ASK_FOR_PAIRS,
            }
        }
    };
    Some(Warning.finding(Code::NicFar, gpu.address, message).fix(fix))
}

fn hidden_paths(devices: &Devices, wiring: &[Wiring]) -> Option<Finding> {
    let message = "The machine does not say how far its GPUs are from its NICs.";
    let is_hidden = wiring
        .iter()
        .any(|wiring| wiring.path == Some(PathClass::Unknown));
    is_hidden.then(|| {
        Info.finding(Code::TopologyHidden, &devices.spec.name, message)
            .fix("Name the cloud's NCCL topology file in pairing.topologyFile.")
    })
}

/// Most GPU pods work alone and want no NIC. It is their job that knows when they need one.
fn no_rdma(devices: &Devices, wiring: &[Wiring]) -> Option<Finding> {
    let name = &devices.spec.name;
    let Some(nics) = &devices.nics else {
        let message = "The node cannot tell which NICs the container has.";
        return Some(Info.finding(Code::NicsUnknown, name, message));
    };
    if wiring.iter().any(|wiring| !wiring.nics.is_empty()) {
        // A list that takes in the physical NIC goes by prefix, and so takes in its functions too.
        let list = devices.variable(NCCL_IB_HCA)?;
        let is_in_doubt = |open: &OpenNic| {
            open.virtual_function.is_some() && !variables::nccl_selects(list, &open.nic.name())
        };
        let message =
            "The node cannot tell whether NCCL_IB_HCA names the container's virtual functions.";
        return nics
            .iter()
            .any(is_in_doubt)
            .then(|| Info.finding(Code::NicsUnknown, name, message));
    }
    let mut on_node = devices.topology.machine.nics.iter();
    let names_nics = |list: &str| !list.is_empty() && !list.starts_with('^');
    Some(if !nics.is_empty() {
        let message = "NCCL_IB_HCA names none of the container's NICs, so NCCL falls back to TCP.";
        Warning
            .finding(Code::NoRdma, name, message)
            .fix("Remove the variable from the pod.")
    } else if !on_node.any(|nic| nic.role == NicRole::Compute) {
        Info.finding(Code::NoComputeNic, name, "The node has no RDMA NIC.")
    } else if devices.variable(NCCL_IB_HCA).is_some_and(names_nics) {
        let message = "The container sets NCCL_IB_HCA and has no NIC, so NCCL falls back to TCP.";
        Warning
            .finding(Code::NoRdma, name, message)
            .fix(ASK_FOR_PAIRS)
    } else {
        let message = "The container has no RDMA NIC, which matters if it talks to other nodes.";
        Info.finding(Code::NoRdma, name, message)
    })
}

/// Of pairs the node says this itself, since it may move their interfaces into the pod.
fn no_interface(devices: &Devices, wiring: &[Wiring]) -> Option<Finding> {
    let mut used = wiring.iter().flat_map(|wiring| &wiring.nics);
    let lacks = !devices.has_grant() && used.any(|open| devices.lacks_network_for(open.nic));
    let fix = "Run the pod with hostNetwork, or attach a network on its NICs with Multus.";
    lacks.then(|| {
        let finding = if devices.topology.machine.exclusive_rdma {
            let message =
                "The pod cannot see its NICs: the node's RDMA namespace mode is exclusive.";
            Error.finding(Code::RdmaDeviceHidden, "pod", message)
        } else {
            let message =
                "RoCE needs an interface with an address, and the pod has none on its NICs.";
            Warning.finding(Code::RoceInterfaceMissing, "pod", message)
        };
        finding.fix(fix)
    })
}

fn cpus(devices: &Devices) -> Option<Finding> {
    let (held, machine) = (devices.cpu_report()?, &devices.topology.machine);
    // A slice can take in neighbouring NUMA nodes that have no GPU.
    let near_to = |gpu: &Gpu| -> Option<CpuSet> {
        let pairs = devices.topology.pairs.iter();
        let slices: CpuSet = pairs
            .filter(|pair| pair.gpu == gpu.address)
            .map(|pair| &pair.cpus)
            .collect();
        let own = devices.numa_node(gpu)?;
        let homes = machine
            .numa_nodes
            .iter()
            .filter(|node| node.id == own || node.cpus.overlaps(&slices));
        Some(homes.map(|node| &node.cpus).collect()).filter(|cpus: &CpuSet| !cpus.is_empty())
    };
    let near: Vec<CpuSet> = devices
        .gpus
        .iter()
        .map(|gpu| near_to(gpu))
        .collect::<Option<_>>()?;
    let far = held.cpus.without(&near.iter().collect());
    let starved = devices
        .gpus
        .iter()
        .zip(&near)
        .filter(|(_, near)| !near.overlaps(&held.cpus));
    let starved = ranges(starved.map(|(gpu, _)| gpu.index));
    let (name, homes) = (&devices.spec.name, ranges(devices.numa_nodes()));
    let fix = match held.pinned_by? {
        PinnedBy::Topo => return None,
        PinnedBy::None if starved.is_empty() => {
            let message =
                format!("The container also runs on CPUs outside its GPUs' NUMA node {homes}.");
            return (!far.is_empty()).then(|| Info.finding(Code::CpusUnpinned, name, message));
        }
        PinnedBy::Kubelet if far.is_empty() => {
            "Ask for more CPUs, or set the kubelet's CPU manager option distribute-cpus-across-numa."
        }
        PinnedBy::Kubelet => {
            "Set the kubelet's topologyManagerPolicy to restricted or single-numa-node."
        }
        _ => "Configure whatever pins the container to use the CPUs near its GPUs.",
    };
    let message = if !far.is_empty() {
        format!(
            "The container is pinned to CPUs on another NUMA node than its GPUs' ({homes}): {far}."
        )
    } else if !starved.is_empty() && !held.cpus.is_empty() {
        format!(
            "None of the container's CPUs ({}) is on the NUMA node of GPU {starved}.",
            held.cpus
        )
    } else {
        return None;
    };
    Some(Warning.finding(Code::CpusFar, name, message).fix(fix))
}

fn sick_devices(devices: &Devices, wiring: &[Wiring]) -> Vec<Finding> {
    let gpus = devices.gpus.iter().map(|gpu| gpu.address.to_string());
    let nics = wiring.iter().flat_map(|wiring| &wiring.nics);
    let subjects =
        Vec::from_iter(gpus.chain(nics.clone().map(|open| open.nic.address.to_string())));
    let concerns = |finding: &&Finding| {
        finding.severity != Info
            && subjects.contains(&finding.subject)
            && !NOT_FOR_HOLDERS.iter().any(|code| code.matches(finding))
    };
    let for_holder = |finding: &Finding| match Code::GpuDoubleBooked.matches(finding) {
        // The node's message names the other pod, which may be another tenant's.
        true => Finding {
            message: "Another pod has this GPU too, from another allocator.".into(),
            ..finding.clone()
        },
        false => finding.clone(),
    };
    let findings = devices.topology.machine.findings.iter();
    let mut findings = Vec::from_iter(findings.filter(concerns).map(for_holder));
    findings.extend(troubled_bridges(devices, wiring));
    // The node minds only its pairs' NICs, and another plugin may hand out any.
    for OpenNic { nic, .. } in nics.filter(|open| open.nic.is_down()) {
        let subject = nic.address.to_string();
        if findings.iter().all(|finding| finding.subject != subject) {
            let finding = Error.finding(Code::NicDown, subject, format!("{} is down.", nic.name()));
            findings.push(finding.fix("Check its cable and switch port."));
        }
    }
    findings
}

/// One of each kind, since a setting such as ACS is mostly wrong on every bridge.
fn troubled_bridges(devices: &Devices, wiring: &[Wiring]) -> Vec<Finding> {
    let nics = wiring.iter().flat_map(|wiring| &wiring.nics);
    let places = (devices.gpus.iter().map(|gpu| &gpu.location))
        .chain(nics.map(|open| open.nic.dma_location()));
    let is_on_the_way = |finding: &&Finding| {
        let leads_there = |bridge| {
            places
                .clone()
                .any(|place| place.pcie_path.contains(&bridge))
        };
        finding.severity != Info && finding.subject.parse().is_ok_and(leads_there)
    };
    let mut findings = Vec::from_iter(
        devices
            .topology
            .machine
            .findings
            .iter()
            .filter(is_on_the_way),
    );
    findings.dedup_by_key(|finding| &finding.code);
    findings.into_iter().cloned().collect()
}

/// Whether the GPUs have as many NICs, and as near, as they could. Which of equally near ones is a
/// GPU's own is Topo's guess, and the pod may know better.
fn is_as_good(wiring: &[Wiring], best: &[Wiring]) -> bool {
    let working_nics = |wiring: &[Wiring]| {
        let nics = wiring.iter().flat_map(|wiring| &wiring.nics);
        let working = nics.filter(|open| !open.nic.is_down());
        BTreeSet::from_iter(working.map(|open| &open.nic.address)).len()
    };
    let is_as_near = |(own, best): (&Wiring, &Wiring)| {
        let paths = own.path.zip(best.path);
        paths.is_some_and(|(own, best)| !own.exceeds(best.max(PathClass::Pxb)))
    };
    working_nics(wiring) >= working_nics(best) && wiring.iter().zip(best).all(is_as_near)
}

fn conflicts(devices: &Devices, wiring: &[Wiring]) -> Vec<Finding> {
    let best = devices.best_wiring();
    let meant = if is_as_good(wiring, &best) {
        wiring
    } else {
        &best
    };
    let nics = meant.iter().flat_map(|wiring| &wiring.nics);
    let nics = nics
        .filter(|open| !open.nic.is_down())
        .filter_map(|open| open.selectable_name());
    let mut on_node = devices.topology.machine.gpus.iter();
    let holds_all =
        on_node.all(|gpu| gpu.vendor != GpuVendor::Nvidia || devices.gpus.contains(&gpu));
    let is_own = |name: &str| {
        let is_named = |gpu: &&Gpu| {
            gpu.vendor != GpuVendor::Nvidia
                || gpu.uuid.as_deref() == Some(name)
                || name.parse() == Ok(gpu.index)
        };
        name == "all" && holds_all || devices.gpus.iter().any(is_named)
    };
    // MPI is often kept to an Ethernet interface on purpose, beside NCCL on the NICs.
    let mut open = devices
        .nics
        .iter()
        .flatten()
        .filter_map(OpenNic::selectable_name);
    let ucx = devices.variable(UCX_NET_DEVICES);
    let ucx = ucx.filter(|list| open.any(|nic| variables::ucx_selects(list, nic)));
    let value_of = |name: &str| {
        if name == UCX_NET_DEVICES {
            ucx
        } else {
            devices.variable(name)
        }
    };
    let found = variables::conflicts(nics.collect(), is_own, value_of);
    let fix = "Remove the variable from the pod.";
    found.into_iter().map(|finding| finding.fix(fix)).collect()
}
