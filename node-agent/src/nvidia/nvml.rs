//! Asks the host's NVML about its GPUs, from a short-lived process. A handle that stays open keeps
//! the driver from being unloaded, and a library that hangs or crashes takes its process with it.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use nvml_wrapper::Device;
use topo_topology::read::{NVIDIA_DRIVER_ROOTS, NvmlGpu};

use super::program::Runner;
use crate::host::Host;

/// Set to the library's path, this makes the agent's program print NVML's answer and exit.
pub const QUERY_VARIABLE: &str = "TOPO_QUERY_NVML";
const LIBRARY: &str = "libnvidia-ml.so.1";
const LIBRARY_FOLDERS: [&str; 7] = [
    "/usr/lib64",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/lib64",
    "/lib/x86_64-linux-gnu",
    "/lib/aarch64-linux-gnu",
    "/usr/lib",
];
/// Twice what Blackwell has. A link that does not exist is just an error.
const MAX_NVLINKS: u32 = 36;

pub fn ask(host: &Host, runner: &mut Runner) -> Result<Vec<NvmlGpu>> {
    let mut query = Command::new(std::env::current_exe()?);
    query.env(QUERY_VARIABLE, find_library(host)?);
    Ok(serde_json::from_slice(&runner.output("NVML", query)?)?)
}

/// The other side of [`ask`].
pub fn answer(library: &Path) -> ExitCode {
    let print = |gpus| Ok(serde_json::to_writer(std::io::stdout(), &gpus)?);
    match query(library).and_then(print) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn find_library(host: &Host) -> Result<PathBuf> {
    let in_root = |root: &&str| {
        let driver = Host::new(host.find(root)?, String::new());
        LIBRARY_FOLDERS
            .iter()
            .find_map(|folder| driver.find(&format!("{folder}/{LIBRARY}")))
    };
    let found = NVIDIA_DRIVER_ROOTS.iter().find_map(in_root);
    found.with_context(|| format!("the node has no {LIBRARY}"))
}

fn query(library: &Path) -> Result<Vec<NvmlGpu>> {
    let nvml = nvml_wrapper::Nvml::builder()
        .lib_path(library.as_os_str())
        .init()?;
    let devices = (0..nvml.device_count()?).flat_map(|index| nvml.device_by_index(index));
    Ok(devices.filter_map(|device| describe(&device)).collect())
}

fn describe(device: &Device) -> Option<NvmlGpu> {
    let far_end = |number| {
        let link = device.link_wrapper_for(number);
        let address = || link.remote_pci_info().ok()?.bus_id.parse().ok();
        link.is_active().ok()?.then(address)
    };
    Some(NvmlGpu {
        address: device.pci_info().ok()?.bus_id.parse().ok()?,
        name: device.name().ok(),
        uuid: device.uuid().ok(),
        minor: device.minor_number().ok(),
        memory_bytes: device.memory_info().ok().map(|memory| memory.total),
        mig: device.mig_mode().is_ok_and(|mode| mode.current != 0),
        nvlinks: (0..MAX_NVLINKS).filter_map(far_end).collect(),
    })
}
