//! What sysfs says about a GPU's health.

use super::pci;
use crate::health::{RasCounts, Vitals};
use crate::read::tree::Tree;
use crate::{Gpu, GpuVendor};

/// What amdgpu shows in place of the counters while it recovers a GPU.
const IN_RECOVERY: &str = "Query currently inaccessible";

/// Reads what sysfs knows of the GPU's vitals.
pub fn vitals(tree: &dyn Tree, gpu: &Gpu) -> Vitals {
    // Without hot-plug, sysfs goes on listing a device that no longer answers on the bus. A virtual
    // function's IDs may be all ones too, but not its command and status registers.
    let header = tree.read_start(&pci::file(gpu.address, "config"), 8);
    let mut vitals = Vitals {
        off_bus: header.is_ok_and(|header| header == [0xff; 8]),
        ..Vitals::default()
    };
    if gpu.vendor != GpuVendor::Amd || vitals.off_bus {
        return vitals;
    }
    let folder = pci::file(gpu.address, "ras");
    for file in tree.list(&folder) {
        let Some(block) = block_of(&file) else {
            continue;
        };
        let text = tree.text(&format!("{folder}/{file}")).unwrap_or_default();
        vitals.resetting |= text == IN_RECOVERY;
        vitals
            .ras
            .extend(counts(&text).map(|counts| (block.to_owned(), counts)));
    }
    vitals
}

fn block_of(file: &str) -> Option<&str> {
    let block = file
        .strip_suffix("_err_count")
        .or(file.strip_prefix("aca_"))?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    block.chars().all(is_plain).then_some(block)
}

fn counts(text: &str) -> Option<RasCounts> {
    let count = |key| {
        let value = text.lines().find_map(|line| line.strip_prefix(key))?;
        value.trim().parse().ok()
    };
    Some(RasCounts {
        uncorrectable: count("ue:")?,
        correctable: count("ce:")?,
        deferred: count("de:"),
    })
}
