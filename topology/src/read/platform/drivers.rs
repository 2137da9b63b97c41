//! The drivers' versions, and the two ways in which a NIC can reach GPU memory.

use std::collections::{BTreeMap, BTreeSet};

use super::{kernel_version, label};
use crate::read::tree::Tree;
use crate::{GpuVendor, Machine};

const PEER_MEMORY: [&str; 7] = [
    "sys/module/efa_nv_peermem",
    "sys/module/nvidia_peermem",
    "sys/kernel/mm/memory_peers/nv_mem",
    "sys/kernel/mm/memory_peers/nv_mem_nc",
    "sys/kernel/mm/memory_peers/amdkfd",
    "sys/kernel/memory_peers/amdkfd",
    "sys/memory_peers/amdkfd",
];

pub fn versions(tree: &dyn Tree, machine: &Machine) -> BTreeMap<String, String> {
    let gpus = machine.gpus.iter().map(|gpu| gpu.driver.as_deref());
    let nics = machine.nics.iter().map(|nic| nic.driver.as_deref());
    let modules = BTreeSet::from_iter(gpus.chain(nics).flatten().chain(["nvidia_fs"]));
    let version = |module: &str| {
        let version = label(tree, &format!("sys/module/{module}/version"))?;
        Some((module.to_owned(), version))
    };
    modules.into_iter().filter_map(version).collect()
}

pub fn has_peer_memory(tree: &dyn Tree) -> Option<bool> {
    let is_there = PEER_MEMORY.into_iter().any(|folder| tree.exists(folder));
    // AMD's own amdgpu, which states a version, leaves no mark with a distribution's RDMA stack.
    let would_show = tree.exists("sys/module") && !tree.exists("sys/module/amdgpu/version");
    (is_there || would_show).then_some(is_there)
}

pub fn has_dma_buf(tree: &dyn Tree, machine: &Machine, kernel: Option<&str>) -> Option<bool> {
    let is_new_enough = kernel.and_then(|release| {
        // Red Hat has ported it back.
        let may_have_it = release.contains(".el8");
        Some(kernel_version(release)? >= (5, 12)).filter(|&is_new| is_new || !may_have_it)
    });
    let driven = machine.gpus.iter().find(|gpu| gpu.not_offered.is_none())?;
    let driver_can = match driven.vendor {
        GpuVendor::Nvidia => {
            let banner = tree.text("proc/driver/nvidia/version");
            banner.map(|banner| banner.contains("Open Kernel Module"))
        }
        GpuVendor::Amd => kernel.and_then(|release| has_options(tree, release)),
    };
    match (is_new_enough, driver_can) {
        (Some(false), _) | (_, Some(false)) => Some(false),
        (new_enough, can) => new_enough.and(can),
    }
}

fn has_options(tree: &dyn Tree, release: &str) -> Option<bool> {
    if release.contains('/') {
        return None;
    }
    let config = (tree.text(&format!("boot/config-{release}")))
        .or_else(|| tree.text(&format!("usr/lib/modules/{release}/config")))?;
    let is_set = |option| config.lines().any(|line| line == option);
    Some(is_set("CONFIG_DMABUF_MOVE_NOTIFY=y") && is_set("CONFIG_PCI_P2PDMA=y"))
}
