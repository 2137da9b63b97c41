//! Whether a GPU reaches its NIC, drive and peers directly.

use std::collections::{BTreeMap, BTreeSet};

use super::{Exam, NODE, device_name};
use crate::Severity::{Info, Warning};
use crate::text::some_of;
use crate::{Code, Gpu, GpuVendor, Location, PathClass, PciAddress, join};

/// Request redirect, completion redirect and egress control, as the kernel counts them.
const REDIRECTING: u16 = 0x2c;

pub fn check(exam: &mut Exam) {
    if exam.gpus().next().is_some() {
        acs(exam);
        iommu(exam);
        gpu_direct(exam);
        storage(exam);
    }
}

/// The devices that a GPU exchanges data with over PCIe.
fn partners<'a>(exam: &Exam<'a>, gpu: &'a Gpu) -> Vec<(PciAddress, &'a Location)> {
    let own = exam.pair_of(gpu).map_or(&[][..], |pair| &pair.nics);
    let nics = exam.nics().filter(|(_, nic)| own.contains(&nic.address));
    let peers = exam
        .gpus()
        .filter(|peer| peer.address > gpu.address && gpu.connection_to(peer) == 0);
    (nics.filter_map(|(_, nic)| Some((nic.dma_function()?, nic.dma_location()))))
        .chain(
            exam.machine
                .drives
                .iter()
                .map(|drive| (drive.address, &drive.location)),
        )
        .chain(peers.map(|peer| (peer.address, &peer.location)))
        .collect()
}

fn acs(exam: &mut Exam) {
    let (code, machine) = (Code::AcsRedirect, exam.machine);
    exam.needs_bridges(code);
    let mut ports = BTreeMap::new();
    for gpu in exam.gpus() {
        for (partner, place) in partners(exam, gpu) {
            // Without a switch in common, traffic goes through the CPU whatever ACS says.
            if !machine.route(&gpu.location, place).class.is_adjacent() {
                continue;
            }
            let is_shared =
                |port| gpu.location.pcie_path.contains(&port) && place.pcie_path.contains(&port);
            for hop in [
                machine.hops(gpu.address, &gpu.location),
                machine.hops(partner, place),
            ]
            .concat()
            {
                if !is_shared(hop.port.unwrap_or(hop.below)) {
                    ports.entry(hop.port).or_insert((gpu.index, partner));
                }
            }
        }
    }
    if ports.is_empty() || !exam.on_bare_metal(code) {
        return;
    }
    let mut redirecting = Vec::new();
    for (port, between) in ports {
        let control = port.and_then(|port| Some((port, machine.function(port)?.acs_control?)));
        let reason = "The bridges' extended configuration space was not read, which takes root.";
        let found = exam.needs(code, control, reason);
        redirecting.extend(
            found
                .filter(|(_, control)| control & REDIRECTING != 0)
                .zip(Some(between)),
        );
    }
    if exam.is_arm() && !redirecting.is_empty() {
        return exam.skip(
            code,
            "Grace systems need ACS on some ports; rdma-core's `rdma_topo check` knows which.",
        );
    }
    // The kernel heeds only one such option, so it must cover every port.
    let model = |port| {
        machine
            .bridge(port)
            .and_then(|bridge| bridge.pci_id)
            .map_or(port.to_string(), |id| format!("pci:{id}"))
    };
    let models = join(
        BTreeSet::from_iter(redirecting.iter().map(|&((port, _), _)| model(port))),
        ";",
    );
    let quote = if models.contains(';') { "\"" } else { "" };
    for ((port, control), (gpu, partner)) in redirecting {
        let message = format!(
            "ACS control is {control:#06x} on this port, between GPU {gpu} and {}. Their traffic \
             goes up to the CPU and back, which cuts its bandwidth and can hang a job.",
            device_name(machine, partner)
        );
        let fix = format!(
            "Run `setpci -s {port} ECAP_ACS+0x6.w=0000:{REDIRECTING:04x}` after each boot. Or, for all \
             such ports, boot with `{quote}pci=disable_acs_redir={models}{quote}`. Leave ACS on if the host \
             passes devices to virtual machines, which need it for isolation."
        );
        exam.report(Warning.finding(code, port, message).fix(fix));
    }
}

fn iommu(exam: &mut Exam) {
    let code = Code::IommuTranslating;
    // NVIDIA's Grace systems are meant to run with their SMMU translating.
    if exam.is_arm() || !exam.on_bare_metal(code) {
        return;
    }
    let mut translated = Vec::new();
    for device in exam
        .gpus()
        .map(|gpu| gpu.address)
        .chain(exam.nics().map(|(address, _)| address))
    {
        let fact = exam
            .machine
            .function(device)
            .and_then(|state| state.translated);
        if exam.needs(code, fact, "The kernel's IOMMU groups are not shown.") == Some(true) {
            translated.push(device_name(exam.machine, device));
        }
    }
    if !translated.is_empty() {
        let message = format!(
            "The IOMMU translates addresses for {}. That slows each transfer, and those between \
             devices can fail or hang.",
            some_of(translated.iter())
        );
        let fix = "Boot with `iommu=pt`. Virtual machines still get translation.";
        exam.report(Warning.finding(code, NODE, message).fix(fix));
    }
}

fn gpu_direct(exam: &mut Exam) {
    let (code, platform) = (Code::GpuDirectUnsupported, exam.platform);
    let Some(gpu) = exam.gpus().find(|gpu| exam.pair_of(gpu).is_some()) else {
        return;
    };
    if platform.peer_memory == Some(true) || platform.dma_buf == Some(true) {
        return;
    }
    let reason = "Neither peer memory nor dma-buf was found, and the host does not show enough to rule out both.";
    if exam
        .needs(code, platform.peer_memory.and(platform.dma_buf), reason)
        .is_none()
    {
        return;
    }
    let (evidence, fix) = match gpu.vendor {
        GpuVendor::Nvidia => (
            "nvidia_peermem is not loaded, and dma-buf needs the open kernel module on Linux 5.12 or later",
            "Run `modprobe nvidia-peermem`, which needs NVIDIA's OFED, or install the open kernel \
             module on such a kernel.",
        ),
        GpuVendor::Amd => (
            "amdgpu is no peer-memory client, and the kernel lacks what dma-buf needs",
            "Install the NIC vendor's RDMA stack and then AMD's amdgpu-dkms, or run Linux 5.12 or \
             later with CONFIG_DMABUF_MOVE_NOTIFY and CONFIG_PCI_P2PDMA.",
        ),
    };
    let message = format!(
        "{evidence}. Without GPUDirect RDMA, all network traffic is copied through host memory."
    );
    exam.report(Warning.finding(code, gpu.vendor.driver(), message).fix(fix));
}

fn storage(exam: &mut Exam) {
    let machine = exam.machine;
    if !exam.platform.drivers.contains_key("nvidia_fs") {
        return;
    }
    for gpu in exam.gpus() {
        // A node without drives reads over the network.
        let Some(drive) = machine
            .drives
            .iter()
            .find(|drive| Some(drive.address) == gpu.nearest_drive)
        else {
            if !machine.drives.is_empty() {
                exam.skip(
                    Code::DriveFar,
                    "The machine does not say where its drives sit.",
                );
            }
            continue;
        };
        let path = machine.route(&gpu.location, &drive.location).class;
        let (severity, place, crossing) = match path {
            PathClass::Sys => (
                Warning,
                "on another NUMA node",
                "the link between NUMA nodes",
            ),
            PathClass::Phb | PathClass::Node => (Info, "not under its switch", "the CPU"),
            _ => continue,
        };
        let message = format!(
            "The nearest drive to GPU {}, {}, is {place} ({path}). GPUDirect Storage then crosses \
             {crossing}, and may fall back to copies through host memory.",
            gpu.index,
            device_name(machine, drive.address)
        );
        let fix = "Fit a drive in a bay on this GPU's PCIe switch; `kubectl topo tree` shows where the others are.";
        exam.report(
            severity
                .finding(Code::DriveFar, gpu.address, message)
                .fix(fix),
        );
    }
}
