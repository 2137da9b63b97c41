//! What the amdgpu driver says about a GPU: partitions, device files and xGMI links.

use std::collections::BTreeMap;

use super::kfd::{GpuNode, Kfd};
use super::{Scan, pci};
use crate::read::limits;
use crate::read::model_name::model_name;
use crate::read::tree::Tree;
use crate::{Gpu, GpuVendor, Interconnect, Location, NotOffered, Partition, PciAddress};

/// The GPUs of a capture that has the driver's topology and no PCI devices.
pub fn gpus_from_kfd(kfd: &Kfd) -> Vec<Gpu> {
    let slots = kfd
        .gpu_nodes
        .iter()
        .map(|node| (node.location.slot(), node));
    let gpu = |(address, node): (PciAddress, &GpuNode)| {
        let location = Location {
            pci_id: node.pci_id,
            ..Location::default()
        };
        Gpu::new(address, GpuVendor::Amd, location)
    };
    BTreeMap::from_iter(slots).into_iter().map(gpu).collect()
}

pub(super) fn describe(scan: &Scan, gpu: &mut Gpu, kfd: &Kfd, gpus: &[PciAddress]) {
    let (tree, address) = (scan.tree, gpu.address);
    let text = |name| tree.text(&pci::file(address, name));
    gpu.model = model_name(gpu.location.pci_id, text("product_name").as_deref());
    if gpu.not_offered.is_some() {
        return;
    }
    gpu.memory_bytes = text("mem_info_vram_total").and_then(|bytes| bytes.parse().ok());

    let is_own = |node: &&GpuNode| owner(node, gpus) == address;
    let nodes: Vec<&GpuNode> = kfd.gpu_nodes.iter().filter(is_own).collect();
    if let Some(first) = nodes.first() {
        gpu.partitions = partitions(tree, address, &nodes);
        follow_links(tree, gpu, first, kfd, gpus);
    } else if gpu.driver.is_some() {
        let is_whole = text("current_compute_partition").is_none_or(|mode| mode == "SPX");
        let device_nodes = drm_files(tree, &pci::file(address, "drm"));
        if kfd.gpu_nodes.is_empty() && is_whole && !device_nodes.is_empty() {
            gpu.partitions = vec![Partition {
                device_nodes,
                ..Partition::default()
            }];
        } else {
            gpu.not_offered = Some(NotOffered::Unreadable);
            let message = "amdgpu is bound, but /sys/class/kfd has no readable node for this GPU";
            scan.unreadable(address, message.to_owned());
        }
    }
}

fn owner(node: &GpuNode, gpus: &[PciAddress]) -> PciAddress {
    if gpus.contains(&node.location) {
        node.location
    } else {
        node.location.slot()
    }
}

fn partitions(tree: &dyn Tree, address: PciAddress, nodes: &[&GpuNode]) -> Vec<Partition> {
    // The first partition's files belong to the PCI device, the others' to platform devices.
    let mut folders = vec![pci::file(address, "drm")];
    if nodes.len() > 1 {
        let platform = tree.list("sys/devices/platform").into_iter();
        let partitions = platform
            .filter(|name| name.starts_with("amdgpu_xcp"))
            .take(limits::KFD_NODES);
        folders.extend(partitions.map(|name| format!("sys/devices/platform/{name}/drm")));
    }
    let files: Vec<Vec<String>> = folders.iter().map(|drm| drm_files(tree, drm)).collect();

    // The driver's own numbers survive the loss of a sibling, but old drivers give none.
    let is_numbered = nodes.len() > 1 && nodes.is_sorted_by(|a, b| a.location < b.location);
    let partition = |(position, node): (u32, &&GpuNode)| {
        let render = format!("/dev/dri/renderD{}", node.render_minor);
        let with_card = files.iter().find(|files| files.contains(&render));
        let own_number = u32::from(node.location.function);
        Partition {
            index: if is_numbered { own_number } else { position },
            kfd_node: Some(node.number),
            device_nodes: with_card.cloned().unwrap_or_else(|| vec![render]),
        }
    };
    (0..).zip(nodes).map(partition).collect()
}

/// A device has one of each.
fn drm_files(tree: &dyn Tree, folder: &str) -> Vec<String> {
    let names = tree.list(folder);
    let file = |kind| {
        let name = names.iter().find(|name| name.starts_with(kind))?;
        Some(format!("/dev/dri/{name}"))
    };
    ["card", "renderD"].into_iter().filter_map(file).collect()
}

fn follow_links(tree: &dyn Tree, gpu: &mut Gpu, node: &GpuNode, kfd: &Kfd, gpus: &[PciAddress]) {
    let mut peers = BTreeMap::new();
    for link in node.links(tree) {
        // The driver names node 0 where the firmware names none, so PCI's word is better.
        let pci_is_silent = gpu.location.host_bridge.is_none() && gpu.location.numa_node.is_none();
        if pci_is_silent && kfd.cpu_nodes.contains(&link.to) {
            gpu.location.numa_node = Some(link.to);
        }
        let peer = kfd.gpu_nodes.iter().find(|peer| peer.number == link.to);
        if let Some(peer) = peer.map(|peer| owner(peer, gpus))
            && link.is_xgmi
            && peer != gpu.address
        {
            let best: &mut Option<u32> = peers.entry(peer).or_default();
            *best = link.megabytes_per_second.max(*best);
        }
    }
    let interconnect = |(peer, megabytes_per_second)| Interconnect {
        peer: Some(peer),
        links: None,
        megabytes_per_second,
    };
    gpu.interconnects = peers.into_iter().map(interconnect).collect();
}
