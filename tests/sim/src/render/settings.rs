//! The firmware's and the kernel's settings, as on a machine that has been tuned.

use super::functions::Function;
use super::processors::online;
use super::tree::Tree;
use crate::{Description, Processors};

const KERNEL: &str = "6.8.0-60-generic";
const INTERRUPTS_PER_NIC: usize = 4;
/// Twelve channels, or a multiple, suit every processor here.
const MODULES_PER_SOCKET: usize = 12;

pub fn render(tree: &mut Tree, description: &Description, functions: &[Function]) {
    tree.attribute("proc/sys/kernel", "osrelease", KERNEL);
    tree.attribute("proc/sys/kernel", "numa_balancing", 0);
    tree.attribute("proc", "cmdline", "root=/dev/sda1 ro iommu=pt");
    tree.attribute(
        "boot",
        &format!("config-{KERNEL}"),
        "CONFIG_PCI_P2PDMA=y\nCONFIG_DMABUF_MOVE_NOTIFY=y",
    );
    tree.directory("sys/module");
    power(tree, &description.processors);
    memory_modules(tree, &description.processors);
    for (number, function) in functions
        .iter()
        .enumerate()
        .filter(|(_, it)| !it.device.vanished)
    {
        let group = format!("sys/kernel/iommu_groups/{number}");
        tree.attribute(&group, "type", "identity");
        tree.link(&function.directory, "iommu_group", &group);
        if function.device.nic.is_some() {
            let near = online(&description.processors, |cpu| {
                function.device.numa.is_none_or(|node| node == cpu.numa)
            });
            for (interrupt, cpu) in
                (100 + number * INTERRUPTS_PER_NIC..).zip(near.iter().take(INTERRUPTS_PER_NIC))
            {
                tree.attribute(
                    &format!("{}/msi_irqs", function.directory),
                    &interrupt.to_string(),
                    "msix",
                );
                tree.attribute(
                    &format!("proc/irq/{interrupt}"),
                    "effective_affinity_list",
                    cpu,
                );
            }
        }
    }
}

fn power(tree: &mut Tree, processors: &Processors) {
    for cpu in online(processors, |_| true).iter() {
        let cpu = format!("sys/devices/system/cpu/cpu{cpu}");
        tree.attribute(&format!("{cpu}/cpufreq"), "scaling_governor", "performance");
        for (state, latency, disabled) in [(1, 1, 0), (2, 800, 1)] {
            let state = format!("{cpu}/cpuidle/state{state}");
            tree.attribute(&state, "latency", latency);
            tree.attribute(&state, "disable", disabled);
        }
    }
}

/// SMBIOS structures of type 17, each with its slot's name and a serial number.
fn memory_modules(tree: &mut Tree, processors: &Processors) {
    let sockets = processors
        .cpus
        .iter()
        .map(|cpu| cpu.socket as usize + 1)
        .max()
        .unwrap_or(1);
    let module = |slot: usize| {
        let mut fields = vec![0; 0x28];
        (fields[0], fields[1], fields[0x0d], fields[0x12]) = (17, 0x28, 0x40, 0x22);
        [fields, format!("DIMM{slot}\0SN{slot:08}\0\0").into()].concat()
    };
    let end = vec![127, 4, 0, 0, 0, 0];
    let table = (0..sockets * MODULES_PER_SOCKET).map(module).chain([end]);
    tree.bytes(
        "sys/firmware/dmi/tables/DMI",
        Vec::from_iter(table.flatten()),
    );
}
