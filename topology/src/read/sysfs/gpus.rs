//! Which PCI functions are GPUs, and whether a driver lets pods use them.

use std::collections::BTreeMap;

use super::kfd::Kfd;
use super::pci::{Bus, Function};
use super::{Known, Scan, amd, nvidia};
use crate::read::identify::gpu_vendor;
use crate::read::{ReadError, limits};
use crate::{Gpu, GpuVendor, NotOffered, PciId};

pub(super) fn read(
    scan: &Scan,
    bus: &Bus,
    kfd: &Kfd,
    known: &Known,
) -> Result<Vec<Gpu>, ReadError> {
    let gpu = |function: &Function| {
        let vendor = vendor(scan, function)?;
        let mut gpu = Gpu::new(function.address, vendor, function.location.clone());
        gpu.driver.clone_from(&function.driver);
        if bus.shows_drivers {
            gpu.not_offered = driver_problem(vendor, function.driver.as_deref());
        }
        Some(gpu)
    };
    let mut gpus: Vec<Gpu> = bus.functions.iter().filter_map(gpu).collect();
    if bus.functions.is_empty() {
        gpus = amd::gpus_from_kfd(kfd);
    }
    ReadError::check(gpus.len(), limits::GPUS, "GPUs")?;
    let addresses: Vec<_> = gpus.iter().map(|gpu| gpu.address).collect();
    for gpu in &mut gpus {
        match gpu.vendor {
            GpuVendor::Amd => amd::describe(scan, gpu, kfd, &addresses),
            GpuVendor::Nvidia => nvidia::describe(scan, gpu, known, &addresses),
        }
    }
    name_after_siblings(&mut gpus);
    Ok(gpus)
}

/// Only a driver knows a model's full name, so a GPU without one takes its twin's.
fn name_after_siblings(gpus: &mut [Gpu]) {
    let usable = gpus.iter().filter(|gpu| gpu.not_offered.is_none());
    let name = |gpu: &Gpu| gpu.location.pci_id.zip(gpu.model.clone());
    let names: BTreeMap<PciId, String> = usable.filter_map(name).collect();
    for gpu in gpus.iter_mut().filter(|gpu| gpu.not_offered.is_some()) {
        let twins_name = gpu.location.pci_id.and_then(|id| names.get(&id));
        gpu.model = twins_name.cloned().or(gpu.model.take());
    }
}

fn vendor(scan: &Scan, function: &Function) -> Option<GpuVendor> {
    match function.location.pci_id {
        Some(id) => gpu_vendor(function.class, id),
        None if !function.class.could_be_gpu() => None,
        None if function.driver.as_deref() == Some("amdgpu") => Some(GpuVendor::Amd),
        None => {
            let known_to_driver = scan.tree.exists(&nvidia::folder(function.address));
            known_to_driver.then_some(GpuVendor::Nvidia)
        }
    }
}

fn driver_problem(vendor: GpuVendor, driver: Option<&str>) -> Option<NotOffered> {
    match driver {
        Some(driver) if driver == vendor.driver() => None,
        Some(driver) if driver.contains("vfio") => Some(NotOffered::Vfio),
        _ => Some(NotOffered::NoDriver),
    }
}
