//! What only NVIDIA's own software can tell: MIG mode and NVLinks, and how a container gets the
//! driver's libraries.

mod cdi;
mod nvml;
mod program;
mod toolkit;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use topo_topology::read::NvmlGpu;
use topo_topology::{Code, Finding, Gpu, GpuVendor, Machine, NotOffered, PciAddress, Severity};

use crate::host::Host;
pub use nvml::{QUERY_VARIABLE, answer};

/// Turning MIG mode on changes nothing in sysfs, so NVML is asked even when all looks the same.
const REFRESH: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(10);
/// The GPU Operator makes this folder, and a file in it for each part that is ready.
const OPERATOR_PROGRESS: &str = "/run/nvidia/validations";

pub struct Nvidia {
    host: Host,
    nvml_runner: program::Runner,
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
    /// The GPU Operator is still setting up the driver's files or the toolkit.
    is_starting: bool,
}

impl Nvidia {
    pub fn new(host: Host, cdi_folder: PathBuf) -> Self {
        Self {
            specs: cdi::Specs::new(host.clone(), cdi_folder),
            host,
            nvml_runner: program::Runner::default(),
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

    /// Adds the findings. While the libraries are about to come, it also withdraws the GPUs: the
    /// kubelet would replay a grant without them for the pod's life.
    pub fn annotate(&self, machine: &mut Machine) {
        machine.findings.extend(self.findings.iter().cloned());
        let is_starting = self
            .last_refresh
            .as_ref()
            .is_some_and(|(_, driver)| driver.is_starting);
        if is_starting && self.cdi_devices.is_empty() {
            let usable =
                |gpu: &&mut Gpu| gpu.vendor == GpuVendor::Nvidia && gpu.not_offered.is_none();
            for gpu in machine.gpus.iter_mut().filter(usable) {
                gpu.not_offered = Some(NotOffered::Unreadable);
            }
        }
    }

    /// Asks again if the driver or its GPUs have changed, or if it is time.
    pub fn refresh(&mut self, machine: &Machine) {
        let is_bound = |gpu: &&Gpu| gpu.driver.as_deref() == Some(GpuVendor::Nvidia.driver());
        let bound: Vec<&Gpu> = machine.gpus.iter().filter(is_bound).collect();
        let driver = Driver {
            version: std::fs::read_to_string(self.host.mount.join("proc/driver/nvidia/version"))
                .ok(),
            gpus: bound.iter().map(|gpu| gpu.address).collect(),
            is_starting: self
                .host
                .find(OPERATOR_PROGRESS)
                .is_some_and(|folder| !folder.join("toolkit-ready").exists()),
        };
        let interval = if self.findings.is_empty() {
            REFRESH
        } else {
            RETRY
        };
        match &self.last_refresh {
            Some((time, last)) if *last == driver && time.elapsed() < interval => return,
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
            self.find_cdi_devices(&bound, driver.is_starting);
        }
        self.last_refresh = Some((Instant::now(), driver));
    }

    /// After a failure the last answer stays in force.
    fn ask_nvml(&mut self) {
        match nvml::ask(&self.host, &mut self.nvml_runner) {
            Ok(gpus) => self.gpus = gpus,
            Err(error) => {
                let message = format!("NVLinks and MIG mode may be unknown: {error:#}.");
                let finding = Severity::Warning.finding(Code::NvmlUnavailable, "node", message);
                self.findings
                    .push(finding.fix("Check that `nvidia-smi` works on the node."));
            }
        }
    }

    fn find_cdi_devices(&mut self, bound: &[&Gpu], is_starting: bool) {
        let uuid = |gpu: &&Gpu| match self.gpus.iter().find(|nvml| nvml.address == gpu.address) {
            Some(nvml) if nvml.mig => None,
            Some(nvml) => nvml.uuid.clone().or(gpu.uuid.clone()),
            None if self.gpus.is_empty() && gpu.not_offered.is_none() => gpu.uuid.clone(),
            None => None,
        };
        let uuids: Vec<String> = bound.iter().filter_map(uuid).collect();
        match self.specs.devices(&uuids) {
            Ok(devices) => self.cdi_devices = devices,
            Err(_) if is_starting => {
                let message =
                    "The GPUs are withheld until NVIDIA's GPU Operator has set up its toolkit.";
                let finding =
                    Severity::Warning.finding(Code::NvidiaToolkitMissing, "node", message);
                self.findings
                    .push(finding.fix("If that lasts, look at the operator's pods on this node."));
            }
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

#[cfg(test)]
mod tests {
    use topo_sim::{Description, Options};
    use topo_topology::read;

    use super::*;

    #[test]
    fn gpus_wait_for_the_gpu_operator_but_not_for_a_toolkit_that_will_never_come() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        Description::named("pcie-4gpu-2nic")
            .unwrap()
            .render(root, &Options::default())
            .unwrap();
        let mut nvidia = Nvidia::new(Host::new(root.to_owned(), "/".into()), root.join("cdi"));
        let mut offered = || {
            let mut machine = read::host(root, &read::Known::default()).unwrap();
            nvidia.refresh(&machine);
            nvidia.annotate(&mut machine);
            assert!(
                machine
                    .findings
                    .iter()
                    .any(|found| Code::NvidiaToolkitMissing.matches(found))
            );
            machine
                .gpus
                .iter()
                .filter(|gpu| gpu.not_offered.is_none())
                .count()
        };
        assert_eq!(offered(), 4);
        std::fs::create_dir_all(root.join("run/nvidia/validations")).unwrap();
        assert_eq!(offered(), 0);
        std::fs::write(root.join("run/nvidia/validations/toolkit-ready"), "").unwrap();
        assert_eq!(offered(), 4);
    }
}
