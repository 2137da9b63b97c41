//! Topo's side of the test: discovery, the drivers, health and samples, as the agent does them.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use topo_drivers::host::Host;
use topo_drivers::nvml::{self, LatestReadings, Watcher};
use topo_drivers::read_machine;
use topo_drivers::sysfs::{Hang, Sysfs};
use topo_topology::health::{HealthSignals, Ledger, MaintenanceHolds, Nvml, Rules};
use topo_topology::read::{self, Folder, Known, Tree};
use topo_topology::samples::GpuReading;
use topo_topology::{GpuVendor, Machine, PciAddress, Policy, Topology, printable};

use super::figures::{Series, answers, series};

const NVML_INTERVAL: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(50);
/// A read of sysfs that has taken this long counts as hung.
const SYSFS_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Node {
    host: Host,
    timeout: Duration,
    sysfs: Sysfs,
    /// For samples, in which a hung device has no values.
    counters: Sysfs,
    watcher: Watcher,
    nvml_readings: LatestReadings,
    known: Known,
    machine: Machine,
    signals: HealthSignals,
    readings: BTreeMap<PciAddress, Vec<GpuReading>>,
}

/// What Topo has made of the node.
pub struct Observation {
    pub topology: Topology,
    pub figures: BTreeMap<GpuVendor, BTreeMap<PciAddress, Series>>,
    pub problems: Vec<String>,
}

impl Node {
    /// Reads sysfs and procfs.
    pub fn discover(host: &Host, timeout: Duration) -> Result<Self> {
        let nvml_readings = LatestReadings::new(Some(NVML_INTERVAL));
        let mut watcher = Watcher::new(host.clone(), nvml_readings.clone(), || ());
        watcher.start_timeout = timeout;
        let mut node = Self {
            host: host.clone(),
            timeout,
            sysfs: Sysfs::new(host.mount.clone()),
            counters: Sysfs::without_memory(host.mount.clone()),
            watcher,
            nvml_readings,
            known: Known::default(),
            machine: Machine::default(),
            signals: HealthSignals::default(),
            readings: BTreeMap::new(),
        };
        node.read()?;
        Ok(node)
    }

    /// Without that of a GPU which only drives a display beside another vendor's.
    pub fn vendors(&self) -> BTreeSet<GpuVendor> {
        let gpus = Topology::of(self.machine.clone(), &Policy::default())
            .machine
            .gpus;
        let main = gpus
            .iter()
            .filter(|gpu| gpu.not_offered != Some(topo_topology::NotOffered::OtherVendor));
        main.map(|gpu| gpu.vendor).collect()
    }

    pub fn addresses(&self, vendor: GpuVendor) -> Vec<PciAddress> {
        let gpus = self.machine.gpus.iter().filter(|gpu| gpu.vendor == vendor);
        gpus.map(|gpu| gpu.address).collect()
    }

    pub fn versions(&self) -> BTreeMap<&'static str, String> {
        let files = [
            ("kernel", "proc/sys/kernel/osrelease"),
            ("amdgpu", "sys/module/amdgpu/version"),
            ("nvidia", "sys/module/nvidia/version"),
        ];
        let read = |(name, file)| Some((name, printable(&Folder(&self.host.mount).text(file)?)));
        let own = format!("{} {}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
        files
            .into_iter()
            .filter_map(read)
            .chain([("topo", own)])
            .collect()
    }

    /// Starts NVML, and waits until each GPU has answered or counts as hung.
    pub fn start_drivers(&mut self) {
        let gpus = self.nvidia_gpus();
        self.watcher.watch(&gpus);
        let is_awaited = |watcher: &Watcher| {
            watcher.failure().is_none()
                && gpus.iter().any(|&gpu| watcher.state(gpu) == Nvml::Unknown)
        };
        while is_awaited(&self.watcher) {
            sleep(POLL);
            self.collect();
        }
    }

    /// Keeps the readings that there are now, and returns the GPUs that have one taken since `since`.
    fn sample_since(&mut self, since: Instant) -> BTreeSet<PciAddress> {
        self.collect();
        let is_readable = |gpu: &PciAddress| {
            let vitals = self.signals.gpus.get(gpu);
            vitals.is_some_and(|vitals| !vitals.off_bus && !vitals.resetting)
        };
        let amd = Vec::from_iter(
            self.addresses(GpuVendor::Amd)
                .into_iter()
                .filter(is_readable),
        );
        let amd = self
            .counters
            .read(move |tree| read::amd_readings(tree, &amd));
        let amd = amd
            .into_iter()
            .flatten()
            .map(|reading| (Instant::now(), reading));
        let mut fresh = BTreeSet::new();
        for (time, reading) in amd.chain(self.nvml_readings.take()) {
            let gpu = reading.levels.address;
            fresh.extend((time >= since).then_some(gpu));
            self.readings.entry(gpu).or_default().push(reading);
        }
        fresh
    }

    pub fn sample(&mut self) {
        self.sample_since(Instant::now());
    }

    /// Waits for a new reading of each GPU that answers.
    pub fn sample_every_gpu(&mut self) {
        // NVML stamps a reading when it ends, so the next one may have begun before now.
        let (since, mut awaited) = (Instant::now() + NVML_INTERVAL / 2, self.nvidia_gpus());
        loop {
            let fresh = self.sample_since(since);
            awaited.retain(|&gpu| answers(self.watcher.state(gpu)) && !fresh.contains(&gpu));
            if awaited.is_empty() || since.elapsed() > self.timeout {
                return;
            }
            sleep(POLL);
        }
    }

    /// Reads the machine again with what NVML has said, pairs it, and checks the pairs' health.
    pub fn finish(mut self) -> Result<Observation> {
        self.read()?;
        let mut problems = Vec::from_iter(self.watcher.failure().map(str::to_owned));
        for gpu in self.nvidia_gpus() {
            let vitals = self.signals.gpus.entry(gpu).or_default();
            vitals.nvml = Some(self.watcher.state(gpu));
            self.watcher.count_errors(gpu, vitals);
            if vitals.nvml == Some(Nvml::Hung) {
                problems.push(format!("NVML does not answer for {gpu}"));
            }
        }
        for (gpu, cause) in self.watcher.unheard() {
            problems.push(format!("NVML refuses to report the Xids of {gpu}: {cause}"));
        }
        let hangs = |sysfs: &Sysfs| {
            if !sysfs.hangs(Duration::ZERO).is_empty() {
                sleep(SYSFS_TIMEOUT);
            }
            sysfs.hangs(SYSFS_TIMEOUT)
        };
        for Hang { device, path } in [&self.sysfs, &self.counters].into_iter().flat_map(hangs) {
            self.signals.hung.extend(device.parse::<PciAddress>());
            problems.push(format!("a read of /{path} does not return"));
        }

        let mut figures: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        for gpu in &self.machine.gpus {
            let nvml = self.known.nvml.iter().find(|it| it.address == gpu.address);
            let readings = self
                .readings
                .get(&gpu.address)
                .map_or(&[][..], Vec::as_slice);
            let series = series(gpu, nvml, self.signals.gpus.get(&gpu.address), readings);
            figures
                .entry(gpu.vendor)
                .or_default()
                .insert(gpu.address, series);
        }

        read::find_device_files(&self.host.mount, &mut self.machine);
        let mut topology = Topology::of(self.machine, &Policy::default());
        // The node may have been up for weeks, so no port counts as still training.
        let rules = Rules {
            port_wait: Duration::ZERO,
            ..Rules::default()
        };
        let (mut ledger, holds) = (Ledger::default(), MaintenanceHolds::default());
        ledger.observe(&topology, &self.signals, &holds, &rules, Default::default());
        ledger.judge(&mut topology, &holds, &rules, Duration::ZERO);
        Ok(Observation {
            topology,
            figures,
            problems,
        })
    }

    fn nvidia_gpus(&self) -> BTreeSet<PciAddress> {
        let gpus = self.machine.gpus.iter().filter(|gpu| nvml::can_open(gpu));
        gpus.map(|gpu| gpu.address).collect()
    }

    fn collect(&mut self) {
        let timeout = self.timeout.min(Rules::default().driver_timeout);
        for gpu in self.watcher.collect(timeout) {
            self.known.nvml.retain(|known| known.address != gpu.address);
            self.known.nvml.push(gpu);
        }
    }

    fn read(&mut self) -> Result<()> {
        let known = self.known.clone();
        let said = self
            .sysfs
            .read(move |tree| read_machine(tree, known.clone()))?;
        (self.machine, self.signals, _, self.known.information) =
            said.with_context(|| self.host.mount.display().to_string())?;
        Ok(())
    }
}
