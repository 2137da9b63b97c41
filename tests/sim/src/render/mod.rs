//! Turns a description into the files that Linux and the vendors' drivers would show.

mod amd;
mod boot;
mod config_space;
mod disk;
mod drm;
mod functions;
mod hyper_v;
mod interfaces;
mod nvidia;
mod nvme;
mod pci;
mod pci_tree;
mod processors;
mod rdma;
mod settings;
mod tree;

use std::path::Path;

use anyhow::Result;

use crate::Description;
use boot::Boot;
pub use tree::DEVICE_MAJOR;
use tree::Tree;

/// How to render a machine.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Makes real character devices of [`DEVICE_MAJOR`], which takes root, and not plain files.
    pub device_nodes: bool,
    /// Decides the boot ID, the UUIDs, and which device gets which kernel name and minor.
    /// With 0, names and minors follow PCI order.
    pub seed: u64,
}

impl Description {
    /// Writes the machine's `sys/`, `proc/` and `dev/` under `root`.
    ///
    /// Rendering over an earlier rendering changes only what differs, so that a test can alter
    /// the hardware of a running node.
    pub fn render(&self, root: impl AsRef<Path>, options: &Options) -> Result<()> {
        self.check()?;
        let boot = Boot { seed: options.seed };
        let functions = functions::list(self)?;
        let mut tree = Tree::default();

        tree.directory("dev/char");
        tree.attribute("proc/sys/kernel/random", "boot_id", boot.uuid("boot"));
        let firmware = tree.class_device(None, "dmi", "id");
        tree.attribute(&firmware, "product_name", &self.product);

        tree.attribute(&firmware, "bios_version", "2.4");

        processors::render(&mut tree, &self.processors, self.hyper_v);
        settings::render(&mut tree, self, &functions);
        pci::render(&mut tree, self, &functions);
        let amd_gpus = drm::render(&mut tree, &functions, boot);
        amd::render(&mut tree, &self.processors, &amd_gpus, boot);
        nvidia::render(&mut tree, self, &functions, boot)?;
        interfaces::render(&mut tree, self, &functions, boot)?;
        rdma::render(&mut tree, self, &functions, boot)?;
        nvme::render(&mut tree, &functions, boot);
        disk::write(&tree, root.as_ref(), options.device_nodes)
    }
}
