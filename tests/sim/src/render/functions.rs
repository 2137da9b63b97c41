//! Lists the PCI functions other than bridges: those described, and their virtual functions.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::hyper_v;
use crate::{Address, Description, Device};

/// A device, and its place in sysfs.
pub struct Function {
    pub device: Device,
    pub directory: String,
    /// For a virtual function: its physical function, and its number there.
    pub virtual_of: Option<(Address, u16)>,
}

impl Function {
    pub fn address(&self) -> Address {
        self.device.address()
    }
}

/// Every function in address order.
pub fn list(description: &Description) -> Result<Vec<Function>> {
    let place = |device: Device, virtual_of| Function {
        directory: directory(description, &device, device.path.bridges.len() + 1),
        device,
        virtual_of,
    };
    let mut functions = Vec::new();
    for device in &description.devices {
        functions.push(place(device.clone(), None));
        let count = device.nic.as_ref().map_or(0, |nic| nic.virtual_functions);
        for index in 0..count {
            let parent = Some((device.address(), index));
            functions.push(place(virtual_function(device, index), parent));
        }
    }
    functions.sort_by_key(Function::address);
    let mut addresses = BTreeSet::new();
    for address in functions.iter().map(Function::address) {
        ensure!(
            addresses.insert(address),
            "a virtual function would take the address {address}"
        );
    }
    Ok(functions)
}

/// The sysfs directory of the function that is `hops` along the path to `device`.
pub fn directory(description: &Description, device: &Device, hops: usize) -> String {
    let mut directory = String::new();
    for hop in device.path.hops().take(hops) {
        if directory.is_empty() {
            let parent = if description.hyper_v {
                hyper_v::pass_through_directory(hop)
            } else {
                "sys/devices".to_owned()
            };
            let own_bus = format!("{:04x}:{:02x}", hop.domain, hop.bus);
            directory = format!(
                "{parent}/pci{}",
                device.host_bridge.as_ref().unwrap_or(&own_bus)
            );
        }
        directory += &format!("/{hop}");
    }
    directory
}

fn virtual_function(physical: &Device, index: u16) -> Device {
    let mut device = physical.clone();
    let address = physical.address();
    // The two ports of a card come first; each then has a block of routing IDs.
    device.path.device = address.plus(2 + 126 * u16::from(address.function) + index);
    device.id.device = if physical.id.vendor == 0x15b3 {
        0x101e
    } else {
        physical.id.device.wrapping_add(1)
    };
    device.link = None;
    device.vpd.clear();
    if let Some(nic) = &mut device.nic {
        nic.virtual_functions = 0;
        nic.rdma_name = None;
        for port in &mut nic.ports {
            port.netdev = None;
        }
    }
    device
}
