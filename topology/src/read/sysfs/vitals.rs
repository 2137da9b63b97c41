//! What sysfs says about the devices' health.

use super::{pci, port_counters, rdma};
use crate::health::{HealthSignals, RasCounts, Vitals};
use crate::read::tree::Tree;
use crate::{Gpu, GpuVendor, Machine};

/// What amdgpu shows in place of the counters while it recovers a GPU.
const IN_RECOVERY: &str = "Query currently inaccessible";
const MAX_SERIAL: usize = 64;

/// Reads what sysfs knows of the health of a machine's GPUs and NICs.
pub fn health_signals(tree: &dyn Tree, machine: &Machine) -> HealthSignals {
    // A GPU of a virtual machine is the guest's business.
    let gpus = machine
        .gpus
        .iter()
        .filter(|gpu| gpu.driver.as_deref() == Some(gpu.vendor.driver()));
    let nics = machine.nics.iter();
    let of_gpus = gpus.clone().filter(|gpu| gpu.vendor == GpuVendor::Amd);
    let of_gpus = of_gpus.map(|gpu| (gpu.address.to_string(), pci::file(gpu.address, "unique_id")));
    let of_nics = nics.clone().filter_map(|nic| {
        Some((
            nic.address.to_string(),
            rdma::folder_of(nic)? + "/node_guid",
        ))
    });
    // A virtual function may show zeros.
    let is_set = |id: &String| {
        id.len() <= MAX_SERIAL && id.contains(|c: char| c.is_ascii_hexdigit() && c != '0')
    };
    let serial =
        |(device, file): (String, String)| Some((device, tree.text(&file).filter(is_set)?));
    HealthSignals {
        gpus: gpus.map(|gpu| (gpu.address, vitals(tree, gpu))).collect(),
        links: nics
            .map(|nic| (nic.address.clone(), port_counters::link_counters(tree, nic)))
            .collect(),
        serials: of_gpus.chain(of_nics).filter_map(serial).collect(),
        ..HealthSignals::default()
    }
}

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
