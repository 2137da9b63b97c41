//! Reads the machine again and again, on a thread of its own, since drivers can block a read.
//!
//! Polling is the one way to see every change: sysfs sends no event for a port's state or a GPU's
//! partitions, and uevents do not reach a pod's network namespace.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;
use topo_formats::{MovedNics, Store};
use topo_topology::read::{self, Known, ReadError};
use topo_topology::{Machine, NicAddress};

use crate::host::Host;
use crate::nvidia::Nvidia;

const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Scan {
    pub machine: Machine,
    /// By GPU UUID, the CDI device that brings NVIDIA's libraries.
    pub cdi_devices: BTreeMap<String, String>,
}

/// The latest scan or the reason why it failed; None before the first.
pub type Scans = watch::Receiver<Option<Result<Scan, String>>>;

pub fn start(host: Host, store: Store, cdi_folder: PathBuf) -> std::io::Result<Scans> {
    let (sender, scans) = watch::channel(None);
    let mut scanner = Scanner {
        nvidia: Nvidia::new(host.clone(), cdi_folder),
        host,
        store,
        known: Known::default(),
    };
    std::thread::Builder::new()
        .name("scanner".into())
        .spawn(move || {
            while sender
                .send(Some(scanner.scan().map_err(|error| error.to_string())))
                .is_ok()
            {
                std::thread::sleep(INTERVAL);
            }
        })?;
    Ok(scans)
}

struct Scanner {
    host: Host,
    store: Store,
    nvidia: Nvidia,
    known: Known,
}

impl Scanner {
    fn scan(&mut self) -> Result<Scan, ReadError> {
        // A NIC is on record before it leaves and until it is back, and may do either during a scan.
        let mut moved = self.moved_nics();
        let mut machine = read::host(&self.host.mount, &self.known)?;
        self.known.nics.clone_from(&machine.nics);
        self.nvidia.refresh(&machine);
        if self.known.nvml != self.nvidia.gpus() {
            self.known.nvml = self.nvidia.gpus().to_vec();
            machine = read::host(&self.host.mount, &self.known)?;
        }
        read::find_device_files(&self.host.mount, &mut machine);
        self.nvidia.annotate(&mut machine);
        moved.extend(self.moved_nics());
        for nic in &mut machine.nics {
            nic.in_pod = moved.contains(&nic.address);
        }
        Ok(Scan {
            machine,
            cdi_devices: self.nvidia.cdi_devices().clone(),
        })
    }

    fn moved_nics(&self) -> Vec<NicAddress> {
        let record = self.store.read::<MovedNics>().ok().flatten();
        record.unwrap_or_default().nics.into_keys().collect()
    }
}
