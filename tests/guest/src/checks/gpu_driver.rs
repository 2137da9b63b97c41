//! The one thing that is made up: QEMU has no GPU that amdgpu drives, so its display adapters are
//! dressed as if it did. Their place in the tree and all their attributes stay the kernel's.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;

use crate::server::{SWITCHES, Switch};
use crate::shell::sh;

/// The name of the GPU's file in `/dev/dri`.
pub fn render_node(switch: &Switch) -> String {
    format!("renderD{}", minor(switch))
}

fn minor(switch: &Switch) -> u32 {
    128 + switch.rail
}

/// Gives each GPU a `driver` link and a render node, with nothing behind them.
pub fn pretend() -> Result<()> {
    sh("mkdir /dev/dri && mknod /dev/kfd c 60 0")?;
    for switch in &SWITCHES {
        let (gpu, node) = (switch.gpu, render_node(switch));
        let in_sysfs = format!("/sys/bus/pci/devices/{gpu}");
        let (real, dressed) = (format!("/run/real/{gpu}"), format!("/run/dressed/{gpu}"));
        sh(format!("mkdir -p {real} {dressed}/drm/{node}"))?;
        sh(format!("mount --bind {in_sysfs} {real}"))?;
        for entry in fs::read_dir(&real)? {
            let entry = entry?;
            symlink(entry.path(), Path::new(&dressed).join(entry.file_name()))?;
        }
        symlink("/sys/bus/pci/drivers/amdgpu", format!("{dressed}/driver"))?;
        sh(format!("mount --bind {dressed} {in_sysfs}"))?;
        sh(format!("mknod /dev/dri/{node} c 226 {}", minor(switch)))?;
    }
    Ok(())
}
