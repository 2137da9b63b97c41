//! Reads how a machine is set up. A file that is absent or unreadable leaves its fact unknown.

pub(super) mod config_space;
mod drivers;
mod functions;
pub(super) mod memory;
pub(super) mod network;
mod processor;

use super::Known;
use super::tree::Tree;
use crate::{Machine, Platform, printable};

/// Texts from firmware end up in the node's object.
const MAX_TEXT: usize = 80;

/// Reads the settings of the `machine` that `tree` holds.
pub fn platform(tree: &dyn Tree, machine: &Machine, known: &Known) -> Platform {
    let cpuinfo = processor::CpuInfo::read(tree);
    let kernel = label(tree, "proc/sys/kernel/osrelease");
    let balancing = tree.text("proc/sys/kernel/numa_balancing");
    Platform {
        partial: false,
        product: label(tree, "sys/class/dmi/id/product_name"),
        bios: label(tree, "sys/class/dmi/id/bios_version"),
        virtual_machine: cpuinfo
            .has_flag("hypervisor")
            .unwrap_or_else(|| has_hypervisors_firmware(tree)),
        processor: processor::read(tree, machine, &cpuinfo),
        memory_modules: memory::modules(tree),
        memory: memory::of_nodes(tree, machine),
        memory_encrypted: memory::is_encrypted(tree, &cpuinfo, kernel.as_deref()),
        // The second bit is for tiers of memory, which leaves ordinary pages alone.
        numa_balancing: balancing.and_then(|mode| Some(mode.parse::<u8>().ok()? & 1 == 1)),
        drivers: drivers::versions(tree, machine),
        peer_memory: drivers::has_peer_memory(tree),
        dma_buf: drivers::has_dma_buf(tree, machine, kernel.as_deref()),
        functions: functions::read(tree, machine, known),
        kernel,
    }
}

/// Arm has no flag for it.
fn has_hypervisors_firmware(tree: &dyn Tree) -> bool {
    const VENDORS: [&str; 6] = [
        "Amazon EC2",
        "Google",
        "Microsoft",
        "OpenStack",
        "QEMU",
        "VMware",
    ];
    let field = |name| {
        tree.text(&format!("sys/class/dmi/id/{name}"))
            .unwrap_or_default()
    };
    let vendor = field("sys_vendor");
    VENDORS.iter().any(|name| vendor.starts_with(name)) && !field("product_name").contains("metal")
}

fn label(tree: &dyn Tree, path: &str) -> Option<String> {
    tree.text(path).as_deref().map(short)
}

pub(super) fn short(text: &str) -> String {
    printable(&String::from_iter(text.trim().chars().take(MAX_TEXT)))
}

/// `(6, 8)` for `6.8.0-45-generic`.
fn kernel_version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn number<T: std::str::FromStr>(tree: &dyn Tree, path: &str) -> Option<T> {
    tree.text(path)?.parse().ok()
}
