//! What NVIDIA's driver says about a GPU, through procfs and NVML.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Scan;
use crate::read::model_name::model_name;
use crate::{Gpu, Interconnect, NotOffered, Partition, PciAddress};

/// One GPU as NVML reports it. A call that fails leaves its field empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NvmlGpu {
    /// PCI address.
    pub address: PciAddress,
    /// The product's name.
    pub name: Option<String>,
    /// The `GPU-…` identifier.
    pub uuid: Option<String>,
    /// The N of `/dev/nvidiaN`.
    pub minor: Option<u32>,
    /// On-board memory.
    pub memory_bytes: Option<u64>,
    /// Whether MIG mode is on.
    pub mig: bool,
    /// The far end of each active NVLink. Switches outside the node have no address.
    pub nvlinks: Vec<Option<PciAddress>>,
}

pub fn folder(address: PciAddress) -> String {
    format!("proc/driver/nvidia/gpus/{address}")
}

pub(super) fn describe(scan: &Scan, gpu: &mut Gpu, nvml: &[NvmlGpu], gpus: &[PciAddress]) {
    let path = format!("{}/information", folder(gpu.address));
    let information = scan.tree.text(&path).unwrap_or_default();
    let field = |key: &str| {
        let mut lines = information.lines().filter_map(|line| line.split_once(':'));
        let (_, value) = lines.find(|(name, _)| name.trim() == key)?;
        Some(value.trim())
    };
    let silent = NvmlGpu::default();
    let own = nvml.iter().find(|nvml| nvml.address == gpu.address);
    let nvml = own.unwrap_or(&silent);

    gpu.model = model_name(gpu.location.pci_id, nvml.name.as_deref().or(field("Model")));
    if gpu.not_offered.is_some() {
        return;
    }
    let uuid = nvml.uuid.as_deref().or(field("GPU UUID"));
    gpu.uuid = uuid.filter(|uuid| is_uuid(uuid)).map(str::to_owned);
    gpu.memory_bytes = nvml.memory_bytes;
    gpu.interconnects = interconnects(nvml, gpus);
    let minor = nvml.minor.or_else(|| field("Device Minor")?.parse().ok());
    gpu.partitions.extend(minor.map(|minor| Partition {
        device_nodes: vec![format!("/dev/nvidia{minor}")],
        ..Partition::default()
    }));

    let has_instances = |minor| {
        let folder = format!("proc/driver/nvidia/capabilities/gpu{minor}/mig");
        !scan.tree.numbered(&folder, "gi").is_empty()
    };
    // A capture without the driver's folder says nothing either way.
    let should_be_known = gpu.driver.is_some() && scan.tree.exists("proc/driver/nvidia");
    if nvml.mig || minor.is_some_and(has_instances) {
        gpu.not_offered = Some(NotOffered::Mig);
    } else if field("GPU Excluded") == Some("Yes") {
        gpu.not_offered = Some(NotOffered::NoDriver);
    } else if should_be_known && (minor.is_none() || gpu.uuid.is_none()) {
        gpu.not_offered = Some(NotOffered::Unreadable);
        let message = format!("neither NVML nor /{path} gives the GPU's UUID and device file");
        scan.unreadable(gpu.address, message);
    }
}

/// The driver shows question marks until it has initialized the GPU.
fn is_uuid(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-';
    text.starts_with("GPU-") && text.len() <= 63 && text.chars().all(is_plain)
}

fn interconnects(nvml: &NvmlGpu, gpus: &[PciAddress]) -> Vec<Interconnect> {
    let mut counts: BTreeMap<Option<PciAddress>, u32> = BTreeMap::new();
    // Some hypervisors show a link to a GPU of another VM as a link to oneself.
    for remote in nvml
        .nvlinks
        .iter()
        .filter(|end| **end != Some(nvml.address))
    {
        let peer = remote.filter(|remote| gpus.contains(remote));
        *counts.entry(peer).or_default() += 1;
    }
    let interconnect = |(peer, links)| Interconnect {
        peer,
        links: Some(links),
        megabytes_per_second: None,
    };
    counts.into_iter().map(interconnect).collect()
}
