//! The card and render nodes of displays and GPUs.

use super::boot::Boot;
use super::functions::Function;
use super::tree::{Minors, Tree};

const FIRST_RENDER_MINOR: u32 = 128;
/// A GPU that can be partitioned registers this many DRM devices, however many are in use.
const MOST_PARTITIONS: u32 = 8;

/// Returns the AMD GPUs in the order in which they were probed, each with its first render
/// minor. Its partitions have the minors that follow.
pub fn render<'a>(
    tree: &mut Tree,
    functions: &'a [Function],
    boot: Boot,
) -> Vec<(&'a Function, u32)> {
    let bound_to = |driver| {
        functions
            .iter()
            .filter(move |it| it.device.is_bound_to(driver))
    };
    let mut next_card = 0;
    for display in bound_to("ast").chain(bound_to("mgag200")) {
        if !display.device.vanished {
            node(tree, &display.directory, "card", next_card);
        }
        next_card += 1;
    }

    let mut next_render = FIRST_RENDER_MINOR;
    let mut next_platform_device = 0;
    let mut gpus = Vec::new();
    for function in boot.probe_order("amdgpu", bound_to("amdgpu")) {
        let mut parents = vec![function.directory.clone()];
        if function
            .device
            .gpu
            .as_ref()
            .is_some_and(|gpu| gpu.partitions.is_some())
        {
            for _ in 1..MOST_PARTITIONS {
                parents.push(format!(
                    "sys/devices/platform/amdgpu_xcp_{next_platform_device}"
                ));
                next_platform_device += 1;
            }
        }
        if !function.device.vanished {
            gpus.push((function, next_render));
            for (offset, parent) in (0..).zip(&parents) {
                if offset > 0 {
                    tree.bus_device(parent, "platform", None);
                }
                node(tree, parent, "card", next_card + offset);
                node(tree, parent, "renderD", next_render + offset);
            }
        }
        next_card += parents.len() as u32;
        next_render += parents.len() as u32;
    }
    gpus
}

fn node(tree: &mut Tree, parent: &str, prefix: &str, minor: u32) {
    let name = format!("{prefix}{minor}");
    let directory = tree.class_device(Some(parent), "drm", &name);
    tree.class_node(&directory, &format!("dri/{name}"), Minors::Drm, minor);
}
