//! The list of targets.

mod annotations;
mod archive;
mod counters;
mod evidence;
mod exec;
mod fabric;
mod logs;
mod machine_files;
mod nri;
mod recorded;
mod settings;
mod smi;
mod sysfs;
mod values;

use std::fs;

use anyhow::Result;

use crate::{Seeds, Target};

/// Every target.
pub const TARGETS: [Target; 26] = [
    sysfs::FILES,
    sysfs::CONFIG_SPACE,
    sysfs::GPU_METRICS,
    sysfs::PRODUCT_DATA,
    machine_files::HWLOC,
    machine_files::NCCL,
    machine_files::JSON,
    archive::BYTES,
    archive::ENTRIES,
    logs::NCCL,
    logs::CONTAINER,
    logs::JOURNAL,
    logs::EXPORT,
    evidence::RAS,
    evidence::DUMP,
    fabric::LLDP,
    fabric::SMP,
    fabric::IBNETDISCOVER,
    counters::TARGET,
    nri::TARGET,
    exec::TARGET,
    settings::TARGET,
    annotations::TARGET,
    smi::NVIDIA,
    smi::ROCM,
    values::TARGET,
];

fn nothing() -> Result<Seeds> {
    Ok(Vec::new())
}

/// The corpus's files with this ending, in a folder that is named from its machines'.
fn published(folder: &str, ending: &str) -> Result<Seeds> {
    let mut seeds = Vec::new();
    if let Some(folder) = topo_sim::corpus(folder) {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|own| own == ending) {
                seeds.push(fs::read(path)?);
            }
        }
    }
    Ok(seeds)
}
