//! The settings and errors of each GPU, NIC, drive and bridge.

use std::collections::BTreeMap;

use super::{config_space, label, network, number, short};
use crate::read::Known;
use crate::read::identify::quantity;
use crate::read::sysfs::gpu_metrics::Metrics;
use crate::read::sysfs::nvidia::vbios;
use crate::read::sysfs::pci::file;
use crate::read::tree::Tree;
use crate::{FunctionState, Gpu, GpuVendor, Machine, NicAddress, PciAddress, PcieErrors};

/// Each four bytes of configuration space cost a bus cycle, and most lists end within these.
const USUAL_CONFIG_BYTES: u64 = 0x400;
const BUSY_PERCENT: u32 = 50;

#[derive(Default)]
struct States(BTreeMap<PciAddress, FunctionState>);

impl States {
    fn of(&mut self, address: PciAddress) -> &mut FunctionState {
        self.0.entry(address).or_insert_with(|| blank(address))
    }
}

fn blank(address: PciAddress) -> FunctionState {
    FunctionState {
        address,
        ..FunctionState::default()
    }
}

pub fn read(tree: &dyn Tree, machine: &Machine, known: &Known) -> Vec<FunctionState> {
    let mut states = States::default();
    for (address, location) in machine.pci_devices() {
        for hop in machine.hops(address, location) {
            states.of(hop.below);
            if let Some(port) = hop.port.filter(|port| !states.0.contains_key(port)) {
                states.of(port).acs_control = acs_control(tree, port);
            }
        }
    }
    for gpu in &machine.gpus {
        states.of(gpu.address).translated = is_translated(tree, gpu.address);
        link_speeds(tree, machine, gpu, &mut states);
        match gpu.vendor {
            _ if gpu.not_offered.is_some() => {}
            GpuVendor::Amd => amd_gpu(tree, gpu, states.of(gpu.address)),
            GpuVendor::Nvidia => {
                states.of(gpu.address).firmware =
                    vbios(tree, known, gpu.address).as_deref().map(short)
            }
        }
    }
    for nic in &machine.nics {
        let NicAddress::Pci(address) = nic.address else {
            continue;
        };
        let state = states.of(address);
        let space = tree.read_start(&file(address, "config"), 0x100);
        state.relaxed_ordering = config_space::relaxed_ordering(&space.unwrap_or_default());
        state.translated = is_translated(tree, address);
        state.interrupt_node = network::interrupt_node(tree, machine, address, &nic.location);
        if let Some(name) = &nic.rdma_device {
            let device = file(address, &format!("infiniband/{name}"));
            state.firmware = label(tree, &format!("{device}/fw_ver"));
            state.roce_address = network::has_roce_address(tree, nic, &device);
        }
    }
    let with_errors = states.0.into_values().map(|state| FunctionState {
        errors: errors(tree, state.address),
        ..state
    });
    with_errors
        .filter(|state| *state != blank(state.address))
        .collect()
}

fn acs_control(tree: &dyn Tree, port: PciAddress) -> Option<u16> {
    let read = |bytes| tree.read_start(&file(port, "config"), bytes).ok();
    let usual = read(USUAL_CONFIG_BYTES)?;
    let may_go_on = usual.len() as u64 == USUAL_CONFIG_BYTES;
    config_space::acs_control(&usual).or_else(|| {
        config_space::acs_control(&may_go_on.then(|| read(config_space::WHOLE as u64))??)
    })
}

fn is_translated(tree: &dyn Tree, device: PciAddress) -> Option<bool> {
    let group = file(device, "iommu_group");
    if tree.link(&group).is_none() {
        return tree.exists("sys/kernel/iommu_groups").then_some(false);
    }
    Some(tree.text(&format!("{group}/type"))?.starts_with("DMA"))
}

fn errors(tree: &dyn Tree, address: PciAddress) -> Option<PcieErrors> {
    let total = |kind| {
        let text = tree.text(&file(address, &format!("aer_dev_{kind}")))?;
        let line = text.lines().find(|line| line.starts_with("TOTAL_ERR_"))?;
        let count: u64 = line.split_whitespace().nth(1)?.parse().ok()?;
        Some(count.checked_ilog10().map(|digits| 10u64.pow(digits)))
    };
    Some(PcieErrors {
        correctable: total("correctable")?,
        nonfatal: total("nonfatal").flatten(),
        fatal: total("fatal").flatten(),
    })
}

fn amd_gpu(tree: &dyn Tree, gpu: &Gpu, state: &mut FunctionState) {
    let table = tree
        .read(&file(gpu.address, "gpu_metrics"))
        .unwrap_or_default();
    state.firmware = label(tree, &file(gpu.address, "vbios_version"));
    state.links_up = Metrics::parse(&table).and_then(|metrics| metrics.links_up());
}

/// A link at full speed is sound. Less counts only under load, which amdgpu alone shows.
fn link_speeds(tree: &dyn Tree, machine: &Machine, gpu: &Gpu, states: &mut States) {
    let is_busy = || number(tree, &file(gpu.address, "gpu_busy_percent")) >= Some(BUSY_PERCENT);
    for hop in machine.gpu_hops(gpu.address, &gpu.location) {
        let speed = || quantity(&tree.text(&file(hop.below, "current_link_speed"))?);
        let full = speed().filter(|&speed| hop.best_speed().is_some_and(|best| speed >= best));
        // It must be busy before and after, or it may just have woken or gone idle.
        let loaded = || is_busy().then(speed)?.filter(|_| is_busy());
        states.of(hop.below).speed_under_load = full.or_else(loaded);
    }
}
