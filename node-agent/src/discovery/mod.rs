//! Reads the machine again and again, on a thread of its own.
//!
//! Polling is the one way to see every change: sysfs sends no event for a port's state or a GPU's
//! partitions, and uevents do not reach a pod's network namespace.

mod change_detection;
mod held_nics;
mod neighbors;
mod nvidia;
mod trigger;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;
use topo_drivers::nvml::LatestReadings;
use topo_drivers::read_machine;
use topo_drivers::sysfs::{Hang, Sysfs};
use topo_formats::{AgentState, MovedNics, NvidiaFacts, Store};
use topo_topology::health::{HealthSignals, MaintenanceHolds};
use topo_topology::read::{self, Folder, Known, NvidiaInformation, Tree, VirtualFunction};
use topo_topology::{Code, Machine, NicAddress, PciAddress, Platform, Severity};

use self::change_detection::FileSamples;
use self::held_nics::HeldNics;
pub use self::neighbors::NeighborHandle;
use self::nvidia::Nvidia;
use self::trigger::RescanTrigger;
use crate::network::NicMover;
use crate::plugin_report::PluginReport;
use topo_drivers::host::Host;

const INTERVAL: Duration = Duration::from_secs(2);
/// In between, only what can change at any moment is read, unless that has changed.
const WHOLE_INTERVAL: Duration = Duration::from_secs(15);
/// For the settings that the checks judge. Reading configuration space keeps a core busy.
const PLATFORM_INTERVAL: Duration = Duration::from_secs(60);
/// However often a rescan is asked for, as in a storm of Xids.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
/// How long the first result waits for GPUs that are starting, so as not to report a passing state.
const START: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Scan {
    pub machine: Machine,
    pub virtual_functions: Vec<VirtualFunction>,
    pub signals: HealthSignals,
    pub nvidia: Option<NvidiaFacts>,
    /// Those that it was made under. A scan without any only shows that the machine can be read.
    pub settings: Option<ScanSettings>,
}

/// What the Node and the settings mean for scanning.
#[derive(Debug, Clone, PartialEq)]
pub struct ScanSettings {
    pub holds: MaintenanceHolds,
    pub driver_timeout: Duration,
}

/// The latest scan or the reason why it failed; None before the first. While nothing changes, the
/// same scan is sent again.
pub type Scans = watch::Receiver<Option<Result<Arc<Scan>, String>>>;

/// Gives the scanner its settings. It opens no GPU before the first.
pub struct ScannerHandle {
    settings: watch::Sender<Option<ScanSettings>>,
    rescan: RescanTrigger,
}

impl ScannerHandle {
    pub fn configure(&self, settings: ScanSettings) {
        if self.settings.send_replace(Some(settings.clone())) != Some(settings) {
            self.rescan.pull();
        }
    }
}

pub fn start(
    host: Host,
    store: Store,
    plugin: PluginReport,
    mover: Arc<NicMover>,
    cdi_folder: PathBuf,
    readings: LatestReadings,
) -> std::io::Result<(ScannerHandle, Scans)> {
    let (sender, scans) = watch::channel(None);
    let (settings, inbox) = watch::channel(None);
    let (rescan, rescans) = RescanTrigger::new();
    let mut scanner = Scanner {
        nvidia: Nvidia::new(host.clone(), cdi_folder, rescan.clone(), readings),
        sysfs: Sysfs::new(host.mount.clone()),
        host,
        store,
        known: Known::default(),
        plugin,
        mover,
        held_nics: HeldNics::default(),
        start_ends: None,
        reading: None,
        survey: None,
        last: None,
    };
    let run = move || loop {
        let settings = inbox.borrow().clone();
        let scan = scanner.next(settings).map_err(|error| error.to_string());
        if sender.send(Some(scan)).is_err() {
            return;
        }
        std::thread::sleep(SHORTEST_INTERVAL);
        let _ = rescans.recv_timeout(INTERVAL - SHORTEST_INTERVAL);
    };
    std::thread::Builder::new()
        .name("scanner".into())
        .spawn(run)?;
    Ok((ScannerHandle { settings, rescan }, scans))
}

struct Scanner {
    host: Host,
    store: Store,
    sysfs: Sysfs,
    nvidia: Nvidia,
    known: Known,
    plugin: PluginReport,
    mover: Arc<NicMover>,
    held_nics: HeldNics,
    /// None before the first settings.
    start_ends: Option<Instant>,
    reading: Option<Reading>,
    survey: Option<Survey>,
    last: Option<Arc<Scan>>,
}

/// What the files said when they were last read in full.
struct Reading {
    time: Instant,
    known: Known,
    notes: Arc<FileSamples>,
    /// No driver kept a file from it.
    is_whole: bool,
    said: (Machine, HealthSignals, String, NvidiaInformation),
}

/// The platform, and the machine that it was read for.
struct Survey {
    time: Instant,
    machine: Machine,
    platform: Platform,
}

impl Scanner {
    fn next(&mut self, settings: Option<ScanSettings>) -> Result<Arc<Scan>> {
        if settings.is_some() && self.start_ends.is_none() {
            let state = self.store.read::<AgentState>().ok().flatten();
            let facts = state.and_then(|state| state.nvidia);
            // After an earlier agent on this boot there are pairs on offer, whose faults cannot wait.
            let start = facts.as_ref().map_or(START, |_| Duration::ZERO);
            self.start_ends = Some(Instant::now() + start);
            self.nvidia.recall(facts.unwrap_or_default());
        }
        let scan = match settings {
            Some(settings) if !settings.holds.forbid_watching() => self.scan(settings)?,
            settings => self.stand_by(settings)?,
        };
        let last = self.last.take();
        let is_starting = scan.signals.gpus.values().any(|gpu| gpu.starting)
            && self.start_ends.is_some_and(|end| Instant::now() < end);
        let kept = last.filter(|last| **last == scan || is_starting && last.settings.is_none());
        Ok(self
            .last
            .insert(kept.unwrap_or_else(|| Arc::new(scan)))
            .clone())
    }

    /// Leaves the drivers alone, once the machine has been read at all.
    fn stand_by(&mut self, settings: Option<ScanSettings>) -> Result<Scan> {
        self.nvidia.let_go();
        let scan = match &self.last {
            Some(last) => Scan::clone(last),
            None => {
                let (mut machine, ..) = self.read()?;
                read::find_device_files(&self.host.mount, &mut machine);
                Scan {
                    machine,
                    ..Scan::default()
                }
            }
        };
        // The same driver may be loaded again, and number the GPUs anew.
        self.known.information = NvidiaInformation::default();
        Ok(Scan {
            virtual_functions: self.virtual_functions(&scan.machine),
            nvidia: None,
            settings,
            ..scan
        })
    }

    fn scan(&mut self, settings: ScanSettings) -> Result<Scan> {
        self.known.nvml = self.nvidia.collect(settings.driver_timeout).to_vec();
        let (mut machine, mut signals, banner) = self.read()?;
        machine.platform = Some(Box::new(self.platform(&machine)?));
        self.nvidia
            .follow(&machine, banner, &settings.holds, &mut signals);
        for Hang { device, path } in self.sysfs.hangs(settings.driver_timeout) {
            signals.hung.extend(device.parse::<PciAddress>());
            let message = format!("A read of /{path} does not return.");
            let finding = Severity::Error.finding(Code::DriverHung, device, message);
            let fix = "Look for its errors in the kernel log. If that lasts, reboot the node.";
            machine.findings.push(finding.fix(fix));
        }
        read::find_device_files(&self.host.mount, &mut machine);
        self.nvidia.annotate(&mut machine, &signals);
        Ok(Scan {
            virtual_functions: self.virtual_functions(&machine),
            machine,
            signals,
            nvidia: self.nvidia.facts(),
            settings: Some(settings),
        })
    }

    fn platform(&mut self, machine: &Machine) -> Result<Platform> {
        let holds =
            |last: &&Survey| last.time.elapsed() < PLATFORM_INTERVAL && last.machine == *machine;
        if let Some(last) = self.survey.as_ref().filter(holds) {
            return Ok(last.platform.clone());
        }
        let (subject, known) = (machine.clone(), self.known.clone());
        let mut platform = self
            .sysfs
            .glance(move |tree| read::platform(tree, &subject, &known))?;
        match &self.survey {
            // The errors of a device that hangs cannot be read, just when they matter.
            Some(last) if !self.sysfs.hangs(Duration::ZERO).is_empty() => {
                platform.clone_from(&last.platform)
            }
            Some(last) => platform.remember(&last.platform),
            None => {}
        }
        self.survey = Some(Survey {
            time: Instant::now(),
            machine: machine.clone(),
            platform: platform.clone(),
        });
        Ok(platform)
    }

    fn virtual_functions(&self, machine: &Machine) -> Vec<VirtualFunction> {
        read::virtual_functions(&Folder(&self.host.mount), &machine.nics)
    }

    /// What sysfs and procfs say, with the banner of NVIDIA's driver.
    fn read(&mut self) -> Result<(Machine, HealthSignals, String)> {
        self.learn_of_absent_nics();
        let (mut machine, mut signals, banner) = loop {
            let (machine, signals, banner, information) = self.current_reading()?.said.clone();
            self.known.information = information;
            // A NIC is on record before it leaves, but that may have been during this scan.
            if !self.learn_of_absent_nics() {
                break (machine, signals, banner);
            }
        };
        for (nic, error) in self.mover.not_back() {
            let message = format!("The NIC is not back on the host: {}.", error.cause);
            machine.findings.push(
                Severity::Error
                    .finding(Code::NicNotReturned, &nic, message)
                    .fix(error.fix),
            );
            signals.not_returned.insert(nic);
        }

        // What could not be read of a NIC that hangs is not known yet.
        let hangs = self.sysfs.hangs(Duration::ZERO);
        let hangs = |nic: &NicAddress| hangs.iter().any(|hang| hang.device == nic.to_string());
        let whole = machine.nics.iter().filter(|nic| !hangs(&nic.address));
        self.known.nics = whole.cloned().collect();

        Ok((machine, signals, banner))
    }

    fn current_reading(&mut self) -> Result<&Reading> {
        let holds = |last: &Reading| {
            let notes = last.notes.clone();
            last.is_whole
                && last.time.elapsed() < WHOLE_INTERVAL
                && last.known == self.known
                && self
                    .sysfs
                    .glance(move |tree| notes.still_hold(tree))
                    .unwrap_or(false)
        };
        if let Some(last) = self.reading.take().filter(holds) {
            return Ok(self.reading.insert(last));
        }
        let known = self.known.clone();
        let whole =
            move |tree: &dyn Tree| FileSamples::of(tree, |tree| read_machine(tree, known.clone()));
        let (notes, said) = self.sysfs.read(whole)?;
        Ok(self.reading.insert(Reading {
            time: Instant::now(),
            known: self.known.clone(),
            notes: Arc::new(notes),
            said: said?,
            is_whole: self.sysfs.hangs(Duration::ZERO).is_empty(),
        }))
    }

    /// Reads the plugin's files, and tells whether they name a NIC that they did not before.
    fn learn_of_absent_nics(&mut self) -> bool {
        self.held_nics
            .follow(&self.plugin.read().table, Instant::now());
        let moved = MovedNics::addresses(&self.store);
        let grows = |known: &mut Vec<NicAddress>, now| {
            let before = std::mem::replace(known, now);
            known.iter().any(|nic| !before.contains(nic))
        };
        grows(&mut self.known.moved, moved)
            | grows(&mut self.known.held, self.held_nics.addresses())
    }
}
