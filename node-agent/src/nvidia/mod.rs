//! What only NVIDIA's own software can tell: MIG mode and NVLinks, and how a container gets the
//! driver's libraries.

mod cdi;
mod nvml;
mod toolkit;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use topo_topology::read::NvmlGpu;
use topo_topology::{Code, Finding, Gpu, GpuVendor, Machine, PciAddress, Severity};

use crate::host::Host;

/// Turning MIG mode on changes nothing in sysfs, so NVML is asked even when all looks the same.
const REFRESH: Duration = Duration::from_secs(30);

pub struct Nvidia {
    host: Host,
    nvml: nvml::Nvml,
    specs: cdi::Specs,
    last_refresh: Option<(Instant, Driver)>,
    gpus: Vec<NvmlGpu>,
    cdi_devices: BTreeMap<String, String>,
    findings: Vec<Finding>,
}

/// When this changes, all that NVIDIA's software has said is out of date.
#[derive(Debug, Clone, PartialEq)]
struct Driver {
    version: Option<String>,
    gpus: Vec<PciAddress>,
}

impl Nvidia {
    pub fn new(host: Host, cdi_folder: PathBuf) -> Self {
        Self {
            specs: cdi::Specs::new(host.clone(), cdi_folder),
            host,
            nvml: nvml::Nvml::default(),
            last_refresh: None,
            gpus: Vec::new(),
            cdi_devices: BTreeMap::new(),
            findings: Vec::new(),
        }
    }

    pub fn gpus(&self) -> &[NvmlGpu] {
        &self.gpus
    }

    pub fn cdi_devices(&self) -> &BTreeMap<String, String> {
        &self.cdi_devices
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Asks again if the driver or its GPUs have changed, or if it is time.
    pub fn refresh(&mut self, machine: &Machine) {
        let is_bound = |gpu: &&Gpu| gpu.driver.as_deref() == Some(GpuVendor::Nvidia.driver());
        let bound: Vec<&Gpu> = machine.gpus.iter().filter(is_bound).collect();
        let driver = Driver {
            version: std::fs::read_to_string(self.host.mount.join("proc/driver/nvidia/version"))
                .ok(),
            gpus: bound.iter().map(|gpu| gpu.address).collect(),
        };
        match &self.last_refresh {
            Some((time, last)) if *last == driver && time.elapsed() < REFRESH => return,
            Some((_, last)) if *last == driver => {}
            _ => {
                self.gpus.clear();
                self.specs.driver_changed();
            }
        }
        self.findings.clear();
        self.cdi_devices.clear();
        if !bound.is_empty() {
            self.ask_nvml();
            self.find_cdi_devices(&bound);
        }
        self.last_refresh = Some((Instant::now(), driver));
    }

    /// After a failure the last answer stays in force.
    fn ask_nvml(&mut self) {
        match self.nvml.ask(&self.host) {
            Ok(gpus) => self.gpus = gpus,
            Err(error) => {
                let message = format!("NVLinks and MIG mode may be unknown: {error:#}.");
                let finding = Severity::Warning.finding(Code::NvmlUnavailable, "node", message);
                self.findings
                    .push(finding.fix("Check that `nvidia-smi` works on the node."));
            }
        }
    }

    fn find_cdi_devices(&mut self, bound: &[&Gpu]) {
        let uuid = |gpu: &&Gpu| match self.gpus.iter().find(|nvml| nvml.address == gpu.address) {
            Some(nvml) if nvml.mig => None,
            nvml => nvml.and_then(|nvml| nvml.uuid.clone()).or(gpu.uuid.clone()),
        };
        let uuids: Vec<String> = bound.iter().filter_map(uuid).collect();
        match self.specs.devices(&uuids) {
            Ok(devices) => self.cdi_devices = devices,
            Err(error) => {
                let message = format!(
                    "There is no CDI spec for the GPUs, so pods get the driver's libraries only \
                     under NVIDIA's container runtime: {error:#}."
                );
                let finding =
                    Severity::Warning.finding(Code::NvidiaToolkitMissing, "node", message);
                self.findings
                    .push(finding.fix("Install the NVIDIA Container Toolkit on the node."));
            }
        }
    }
}
