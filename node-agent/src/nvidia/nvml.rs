//! Asks the host's NVML about its GPUs. The library is closed again each time, because an open
//! handle keeps the driver from being unloaded or a GPU from being reset.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nvml_wrapper::Device;
use topo_topology::read::{NVIDIA_DRIVER_ROOTS, NvmlGpu};

use crate::host::Host;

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
/// Without persistence mode, NVML takes seconds per GPU to start.
const TIMEOUT: Duration = Duration::from_secs(30);
/// Twice what Blackwell has. A link that does not exist is just an error.
const MAX_NVLINKS: u32 = 36;

#[derive(Default)]
pub struct Nvml {
    /// A call that has not returned. No second one is started beside it.
    unanswered: Option<Receiver<Result<Vec<NvmlGpu>>>>,
}

impl Nvml {
    pub fn ask(&mut self, host: &Host) -> Result<Vec<NvmlGpu>> {
        let (answer, patience) = match self.unanswered.take() {
            Some(answer) => (answer, Duration::ZERO),
            None => (start(find_library(host)?)?, TIMEOUT),
        };
        match answer.recv_timeout(patience) {
            Ok(gpus) => gpus,
            Err(RecvTimeoutError::Disconnected) => bail!("the call to NVML failed"),
            Err(RecvTimeoutError::Timeout) => {
                self.unanswered = Some(answer);
                bail!("NVML does not answer")
            }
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

fn start(library: PathBuf) -> Result<Receiver<Result<Vec<NvmlGpu>>>> {
    let (sender, answer) = mpsc::channel();
    std::thread::Builder::new()
        .name("nvml".into())
        .spawn(move || sender.send(query(&library)))?;
    Ok(answer)
}

fn query(library: &Path) -> Result<Vec<NvmlGpu>> {
    let nvml = nvml_wrapper::Nvml::builder()
        .lib_path(library.as_os_str())
        .init();
    let nvml = nvml.context("NVML does not start")?;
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
