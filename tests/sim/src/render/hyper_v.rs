//! Where Hyper-V's VMBus devices are in sysfs.

use crate::Address;

const VMBUS: &str = "sys/devices/LNXSYSTM:00/LNXSYBUS:00/ACPI0004:00/VMBUS:00";

/// The device that carries a root bus. Linux takes the PCI domain from its GUID's second field.
pub fn pass_through_directory(on_root_bus: Address) -> String {
    let Address { domain, bus, .. } = on_root_bus;
    format!("{VMBUS}/000000{bus:02x}-{domain:04x}-0000-3130-444532333330")
}

/// The device behind a synthetic NIC.
pub fn netvsc_directory(index: usize) -> String {
    format!("{VMBUS}/000d3a6e-{index:04x}-000d-3a6e-4548000d3a6e")
}
