//! NVMe controllers and their namespaces.

use super::boot::Boot;
use super::functions::Function;
use super::tree::{Minors, Tree};

pub fn render(tree: &mut Tree, functions: &[Function], boot: Boot) {
    let bound = functions
        .iter()
        .filter(|function| function.device.is_bound_to("nvme"));
    for (number, function) in (0..).zip(boot.probe_order("nvme", bound)) {
        let Some(drive) = function
            .device
            .drive
            .as_ref()
            .filter(|_| !function.device.vanished)
        else {
            continue;
        };
        let name = format!("nvme{number}");
        let controller = tree.class_device(Some(&function.directory), "nvme", &name);
        tree.class_node(&controller, &name, Minors::Nvme, number);
        tree.attribute(&controller, "model", format!("{:40}", drive.model));
        tree.attribute(&controller, "address", function.address());
        tree.attribute(&controller, "transport", "pcie");
        tree.attribute(&controller, "state", "live");

        let disk = format!("{name}n1");
        let namespace = format!("{controller}/{disk}");
        tree.attribute(&namespace, "size", drive.gigabytes * 1_000_000_000 / 512);
        tree.attribute(&namespace, "dev", format!("259:{number}"));
        tree.link(&namespace, "device", &controller);
        tree.link(&namespace, "subsystem", "sys/class/block");
        tree.link("sys/class/block", &disk, &namespace);
        tree.link("sys/block", &disk, &namespace);
    }
}
