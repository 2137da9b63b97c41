//! Memory: its modules, its share by NUMA node, and its encryption.

use super::kernel_version;
use super::processor::CpuInfo;
use crate::read::tree::Tree;
use crate::{Machine, NodeMemory};

const MEMORY_DEVICE: u8 = 17;
const SIZE: usize = 0x0c;
const KIND: usize = 0x12;
const DDR4: u8 = 0x1a;
const DDR5: u8 = 0x22;

pub fn of_nodes(tree: &dyn Tree, machine: &Machine) -> Vec<NodeMemory> {
    let memory = |numa_node| {
        let text = tree.text(&format!("sys/devices/system/node/node{numa_node}/meminfo"))?;
        let (_, rest) = text.split_once("MemTotal:")?;
        let kibibytes: u64 = rest.split_whitespace().next()?.parse().ok()?;
        Some(NodeMemory {
            numa_node,
            gibibytes: kibibytes >> 20,
        })
    };
    let with_cpus = machine.cpu_nodes();
    with_cpus.filter_map(|node| memory(node.id)).collect()
}

pub fn modules(tree: &dyn Tree) -> Option<u32> {
    let fitted = modules_in(&tree.read("sys/firmware/dmi/tables/DMI").ok()?);
    (fitted > 0).then_some(fitted)
}

/// Each SMBIOS structure is its type, its length, its fields, and texts that end in two NULs.
pub fn modules_in(mut table: &[u8]) -> u32 {
    let mut fitted = 0;
    while let [kind, length @ (4..), ..] = *table
        && let Some((fields, texts)) = table.split_at_checked(length.into())
        && let Some(end) = texts.windows(2).position(|pair| pair == [0, 0])
    {
        // Some firmware lists its own flash chip as a memory device.
        let is_module = kind == MEMORY_DEVICE && matches!(fields.get(KIND), Some(&(DDR4 | DDR5)));
        fitted += u32::from(is_module && fields[SIZE..SIZE + 2] != [0, 0]);
        table = &texts[end + 2..];
    }
    fitted
}

/// A table that says how many modules are fitted, and nothing else.
pub fn table_of(modules: u32) -> Vec<u8> {
    let mut module = [0; KIND + 3];
    (module[0], module[1], module[SIZE], module[KIND]) = (MEMORY_DEVICE, KIND as u8 + 1, 1, DDR4);
    module.repeat(modules as usize)
}

/// Before Linux 5.18 the flag says only that the firmware allows it.
pub fn is_encrypted(tree: &dyn Tree, cpuinfo: &CpuInfo, kernel: Option<&str>) -> Option<bool> {
    if !cpuinfo.has_flag("sme")? {
        return Some(false);
    }
    let options = tree.text("proc/cmdline").unwrap_or_default();
    let mut options = options.split_whitespace().rev();
    match options.find_map(|option| option.strip_prefix("mem_encrypt=")) {
        Some(choice) => Some(choice == "on"),
        None => (kernel_version(kernel?)? >= (5, 18)).then_some(true),
    }
}
