//! Keeps the NVML process running on the right GPUs, and gathers what it says without ever
//! waiting for it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use topo_topology::health::{Nvml, Vitals};
use topo_topology::read::NvmlGpu;
use topo_topology::{Gpu, GpuVendor, NotOffered, PciAddress};

use super::child::{CONTROL_VARIABLE, ChildMessage, INTERVAL_VARIABLE, LIBRARY_VARIABLE, POLL};
use super::{LatestReadings, Library, location};
use crate::host::Host;
use crate::program;

const RETRY: Duration = Duration::from_secs(10);
const CRASH: &str = "NVML has crashed";
/// A process that is stuck in the driver outlives its killing. No more are started beside these.
const MOST_STUCK: usize = 4;
/// NVML may never notice that a GPU is back, so a process that finds one lost or hung is replaced.
const FIRST_RESTART: Duration = Duration::from_secs(60);
/// Each restart calls on the faulty GPU again, and may leave a process stuck, so the wait doubles.
const MOST_DOUBLINGS: u32 = 5;

/// Whether NVIDIA's driver has this GPU, so that NVML should know it.
pub fn can_open(gpu: &Gpu) -> bool {
    gpu.driver.as_deref() == Some(GpuVendor::Nvidia.driver())
        && gpu.not_offered != Some(NotOffered::NoDriver)
}

/// Watches NVIDIA GPUs through a child process.
pub struct Watcher {
    /// How long a new process may take to start, and then to answer for a GPU.
    pub start_timeout: Duration,
    host: Host,
    notify: Arc<dyn Fn() + Send + Sync>,
    readings: LatestReadings,
    process: Option<Process>,
    /// The process that takes over once NVML has started in it. Starting opens every GPU, so a faulty
    /// one can block that, and until then the old process goes on watching the others.
    next: Option<Process>,
    killed: Vec<Child>,
    restarts: Restarts,
    failed_at: Option<Instant>,
    /// Why no process runs, until one answers.
    failure: Option<String>,
    gpus: BTreeMap<PciAddress, Heard>,
}

struct Process {
    child: Child,
    reports: Receiver<ChildMessage>,
    started: Instant,
    /// Its GPUs, and when it last spoke of each.
    gpus: BTreeMap<PciAddress, Option<Instant>>,
}

#[derive(Default)]
struct Restarts {
    ailing_since: Option<Instant>,
    count: u32,
}

#[derive(Default)]
struct Heard {
    state: Option<Nvml>,
    /// Why the last subscription to its Xids failed.
    refusal: Option<String>,
    xids: BTreeMap<u32, u64>,
    double_bit_errors: u64,
}

impl Watcher {
    /// `notify` is called, from another thread, when there is news to [`collect`](Self::collect).
    pub fn new(
        host: Host,
        readings: LatestReadings,
        notify: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self {
            start_timeout: program::TIMEOUT,
            host,
            notify: Arc::new(notify),
            readings,
            process: None,
            next: None,
            killed: Vec::new(),
            restarts: Restarts::default(),
            failed_at: None,
            failure: None,
            gpus: BTreeMap::new(),
        }
    }

    /// Why NVML does not run.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// What NVML last said about the GPU.
    pub fn state(&self, gpu: PciAddress) -> Nvml {
        let state = self.gpus.get(&gpu).and_then(|heard| heard.state);
        state.unwrap_or(Nvml::Unknown)
    }

    /// The GPUs that answer but whose Xids go unseen, each with the cause.
    pub fn unheard(&self) -> impl Iterator<Item = (PciAddress, &str)> {
        let answering = self
            .gpus
            .iter()
            .filter(|(_, heard)| heard.state.is_some() && !heard.ails());
        answering.filter_map(|(&gpu, heard)| Some((gpu, heard.refusal.as_deref()?)))
    }

    /// Puts the GPU's Xids and ECC errors into its vitals.
    pub fn count_errors(&self, gpu: PciAddress, vitals: &mut Vitals) {
        if let Some(heard) = self.gpus.get(&gpu) {
            vitals.xids.clone_from(&heard.xids);
            vitals.double_bit_errors = heard.double_bit_errors;
            vitals.refuses_listeners = heard.refusal.is_some();
        }
    }

    /// Takes in what the process has said, and returns the GPUs that it has described. A GPU that has
    /// been silent for `timeout` is hung.
    pub fn collect(&mut self, timeout: Duration) -> Vec<NvmlGpu> {
        let mut described = self.receive(timeout);
        if self.switch_to_next(timeout) {
            described.extend(self.receive(timeout));
        }
        described
    }

    /// Sees to it that these GPUs are queried, and no others. NVML keeps every GPU of the machine open
    /// unless there is none to query.
    pub fn watch(&mut self, gpus: &BTreeSet<PciAddress>) {
        self.killed
            .retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        for (gpu, heard) in &mut self.gpus {
            heard.state.take_if(|_| !gpus.contains(gpu));
        }
        if gpus.is_empty() {
            (self.failure, self.failed_at) = (None, None);
            return self.kill_all();
        }
        let ails = self.gpus.values().any(Heard::ails);
        // More stuck processes would only use up the room for one that watches the other GPUs.
        let must_restart = self.killed.is_empty() && self.restarts.is_due(ails, Instant::now());
        let fits = |process: &Process| !must_restart && process.gpus.keys().eq(gpus);
        let unfit = self.next.take_if(|next| !fits(next));
        self.kill(unfit);

        let must_wait = self.failed_at.is_some_and(|time| time.elapsed() < RETRY);
        if self.next.is_none() && !self.process.as_ref().is_some_and(fits) && !must_wait {
            match self.start(gpus) {
                Ok(next) => self.next = Some(next),
                Err(error) => self.fail_to_start(gpus, format!("{error:#}")),
            }
        }
    }

    /// Closes every GPU.
    pub fn stop(&mut self) {
        self.watch(&BTreeSet::new());
    }

    fn receive(&mut self, timeout: Duration) -> Vec<NvmlGpu> {
        let mut described = Vec::new();
        while let Some(process) = &mut self.process {
            match process.reports.try_recv() {
                Ok(ChildMessage::Description(gpu)) => described.push(gpu),
                Ok(ChildMessage::State(gpu, state)) => {
                    process
                        .gpus
                        .entry(gpu)
                        .and_modify(|heard| *heard = Some(Instant::now()));
                    self.failure = None;
                    self.heard(gpu).state = Some(state);
                }
                Ok(ChildMessage::Subscription(gpu, outcome)) => {
                    self.heard(gpu).refusal = outcome.err()
                }
                Ok(ChildMessage::Xid(gpu, xid)) => {
                    *self.heard(gpu).xids.entry(xid).or_default() += 1
                }
                Ok(ChildMessage::DoubleBitEcc(gpu)) => self.heard(gpu).double_bit_errors += 1,
                Ok(ChildMessage::Started | ChildMessage::Reading(_)) => {}
                Ok(ChildMessage::Failure(cause)) => self.fail(format!("NVML failed: {cause}")),
                Err(TryRecvError::Disconnected) => self.fail(CRASH.to_owned()),
                Err(TryRecvError::Empty) => {
                    for gpu in process.silent_gpus(timeout, self.start_timeout) {
                        self.heard(gpu).state = Some(Nvml::Hung);
                    }
                    break;
                }
            }
        }
        described
    }

    /// Tells whether the next process has started, and so has taken over.
    fn switch_to_next(&mut self, timeout: Duration) -> bool {
        let Some(next) = &self.next else {
            return false;
        };
        let cause = match next.reports.try_recv() {
            Ok(ChildMessage::Failure(cause)) => format!("NVML failed: {cause}"),
            Err(TryRecvError::Disconnected) => CRASH.to_owned(),
            Err(TryRecvError::Empty) => {
                for gpu in next.silent_gpus(timeout, self.start_timeout) {
                    if !self.is_watching(gpu) {
                        self.heard(gpu).state = Some(Nvml::Hung);
                    }
                }
                return false;
            }
            Ok(_) => {
                let old = std::mem::replace(&mut self.process, self.next.take());
                self.kill(old);
                if let Some(process) = &mut self.process {
                    process.started = Instant::now();
                }
                return true;
            }
        };
        let gpus = next.gpus.keys().copied().collect();
        self.fail_to_start(&gpus, cause);
        false
    }

    fn start(&self, gpus: &BTreeSet<PciAddress>) -> Result<Process> {
        ensure!(self.killed.len() < MOST_STUCK, "NVML does not answer");
        let interval = self.readings.interval;
        let mut child = Command::new(std::env::current_exe()?)
            .env(LIBRARY_VARIABLE, Library::find(&self.host)?.file)
            .envs(location::fabric_control(&self.host).map(|file| (CONTROL_VARIABLE, file)))
            .envs(interval.map(|interval| (INTERVAL_VARIABLE, interval.as_secs().to_string())))
            .args(gpus.iter().map(PciAddress::to_string))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the process that calls NVML")?;
        let output = child
            .stdout
            .take()
            .context("cannot read the output of the process that calls NVML")?;
        let (sender, reports) = mpsc::channel();
        let (notify, readings) = (self.notify.clone(), self.readings.clone());
        std::thread::spawn(move || relay(output, sender, &*notify, &readings));
        Ok(Process {
            child,
            reports,
            started: Instant::now(),
            gpus: gpus.iter().map(|&gpu| (gpu, None)).collect(),
        })
    }

    fn is_watching(&self, gpu: PciAddress) -> bool {
        self.process
            .as_ref()
            .is_some_and(|process| process.gpus.contains_key(&gpu))
    }

    fn heard(&mut self, gpu: PciAddress) -> &mut Heard {
        self.gpus.entry(gpu).or_default()
    }

    /// The old process stays if it watches all these GPUs.
    fn fail_to_start(&mut self, gpus: &BTreeSet<PciAddress>, cause: String) {
        if !gpus.iter().all(|&gpu| self.is_watching(gpu)) {
            return self.fail(cause);
        }
        let next = self.next.take();
        self.kill(next);
        self.failed_at = Some(Instant::now());
    }

    fn fail(&mut self, cause: String) {
        self.kill_all();
        (self.failure, self.failed_at) = (Some(cause), Some(Instant::now()));
        self.gpus.values_mut().for_each(|heard| heard.state = None);
    }

    fn kill_all(&mut self) {
        for process in [self.process.take(), self.next.take()] {
            self.kill(process);
        }
    }

    fn kill(&mut self, process: Option<Process>) {
        if let Some(mut process) = process {
            // It may have ended by itself.
            let _ = process.child.kill();
            self.killed.push(process.child);
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.kill_all();
    }
}

impl Restarts {
    fn is_due(&mut self, ails: bool, now: Instant) -> bool {
        if !ails {
            *self = Self::default();
            return false;
        }
        let waited = now.duration_since(*self.ailing_since.get_or_insert(now));
        let is_due = waited >= FIRST_RESTART * (1 << self.count.min(MOST_DOUBLINGS));
        if is_due {
            (self.ailing_since, self.count) = (Some(now), self.count + 1);
        }
        is_due
    }
}

impl Heard {
    fn ails(&self) -> bool {
        matches!(self.state, Some(Nvml::Lost | Nvml::Hung))
    }
}

impl Process {
    fn silent_gpus(&self, timeout: Duration, start_timeout: Duration) -> Vec<PciAddress> {
        let is_silent = |heard: &Option<Instant>| match heard {
            Some(time) => time.elapsed() > POLL + timeout,
            None => self.started.elapsed() > start_timeout.max(timeout),
        };
        let silent = self.gpus.iter().filter(|(_, heard)| is_silent(heard));
        silent.map(|(&gpu, _)| gpu).collect()
    }
}

/// Notifies of what should not wait for the next scan.
fn relay(
    output: ChildStdout,
    reports: Sender<ChildMessage>,
    notify: &dyn Fn(),
    readings: &LatestReadings,
) {
    let mut states = BTreeMap::new();
    let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
    for report in lines.filter_map(|line| serde_json::from_slice(&line).ok()) {
        let is_news = match report {
            ChildMessage::Reading(reading) => {
                readings.put(*reading);
                continue;
            }
            ChildMessage::State(gpu, state) => states.insert(gpu, state) != Some(state),
            ChildMessage::Started
            | ChildMessage::Description(_)
            | ChildMessage::Subscription(..) => false,
            ChildMessage::Xid(..) | ChildMessage::DoubleBitEcc(_) | ChildMessage::Failure(_) => {
                true
            }
        };
        if reports.send(report).is_err() {
            return;
        }
        if is_news {
            notify();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPUS: [&str; 2] = ["0000:17:00.0", "0000:18:00.0"];

    fn gpus() -> [PciAddress; 2] {
        GPUS.map(|gpu| gpu.parse().unwrap())
    }

    /// A process for both GPUs that has said this so far.
    fn process(
        reports: impl IntoIterator<Item = ChildMessage>,
    ) -> (Option<Process>, Sender<ChildMessage>) {
        let (sender, inbox) = mpsc::channel();
        reports
            .into_iter()
            .for_each(|report| sender.send(report).unwrap());
        let process = Process {
            child: Command::new("cat").stdin(Stdio::piped()).spawn().unwrap(),
            reports: inbox,
            started: Instant::now(),
            gpus: gpus().map(|gpu| (gpu, None)).into(),
        };
        (Some(process), sender)
    }

    /// A watcher that has heard these reports from a process that is still running. It cannot start
    /// another, since its machine has no NVML.
    fn having_heard(
        reports: impl IntoIterator<Item = ChildMessage>,
    ) -> (Watcher, Sender<ChildMessage>) {
        let host = Host::new("/nonexistent".into(), "/".into());
        let mut watcher = Watcher::new(host, LatestReadings::default(), || ());
        let sender;
        (watcher.process, sender) = process(reports);
        watcher.collect(RETRY);
        (watcher, sender)
    }

    fn states(watcher: &mut Watcher) -> [Nvml; 2] {
        watcher.collect(RETRY);
        watcher.watch(&gpus().into());
        gpus().map(|gpu| watcher.state(gpu))
    }

    fn reports(states: [Nvml; 2]) -> [ChildMessage; 2] {
        [0, 1].map(|index| ChildMessage::State(gpus()[index], states[index]))
    }

    #[test]
    fn restarts_come_ever_more_rarely_until_the_gpus_are_well() {
        let (mut restarts, start) = (Restarts::default(), Instant::now());
        let is_due = |&minute: &u32| restarts.is_due(minute != 100, start + FIRST_RESTART * minute);
        assert_eq!(
            Vec::from_iter((0..105).filter(is_due)),
            [1, 3, 7, 15, 31, 63, 95, 102, 104]
        );
    }

    #[test]
    fn a_restart_is_tried_once_a_gpu_has_ailed_for_long_and_its_failure_costs_nothing() {
        for (state, is_tried) in [(Nvml::Well, false), (Nvml::Lost, true), (Nvml::Hung, true)] {
            let (mut watcher, _sender) = having_heard(reports([state, Nvml::Well]));
            states(&mut watcher);
            assert_eq!(watcher.failed_at, None);
            watcher.restarts.ailing_since = Some(Instant::now() - FIRST_RESTART);
            assert_eq!(states(&mut watcher), [state, Nvml::Well]);
            assert_eq!(watcher.failed_at.is_some(), is_tried, "{state:?}");
            assert_eq!(watcher.failure(), None);
        }
    }

    #[test]
    fn the_old_process_watches_until_nvml_has_started_in_the_new_one() {
        let (before, after) = ([Nvml::Hung, Nvml::Well], [Nvml::Well; 2]);
        let (mut watcher, old) = having_heard(reports(before));
        let new;
        (watcher.next, new) = process([]);
        watcher.next.as_mut().unwrap().started -= program::TIMEOUT * 2;
        old.send(ChildMessage::Xid(gpus()[1], 79)).unwrap();
        assert_eq!(states(&mut watcher), before);
        assert_eq!(watcher.gpus[&gpus()[1]].xids, [(79, 1)].into());

        new.send(ChildMessage::Started).unwrap();
        assert_eq!(states(&mut watcher), before);
        assert!(old.send(ChildMessage::Started).is_err());
        for report in reports(after) {
            new.send(report).unwrap();
        }
        assert_eq!(states(&mut watcher), after);
    }

    #[test]
    fn every_gpu_is_hung_while_the_only_process_cannot_start() {
        let (mut watcher, _sender) = having_heard([]);
        watcher.next = watcher.process.take();
        assert_eq!(states(&mut watcher), [Nvml::Unknown; 2]);
        watcher.next.as_mut().unwrap().started -= program::TIMEOUT * 2;
        assert_eq!(states(&mut watcher), [Nvml::Hung; 2]);
    }

    #[test]
    fn a_gpu_is_unheard_until_a_subscription_succeeds() {
        let [gpu, _] = gpus();
        let refusal = ChildMessage::Subscription(gpu, Err("no".into()));
        let (mut watcher, sender) = having_heard([refusal, ChildMessage::State(gpu, Nvml::Well)]);
        assert_eq!(Vec::from_iter(watcher.unheard()), [(gpu, "no")]);
        sender
            .send(ChildMessage::Subscription(gpu, Ok(())))
            .unwrap();
        watcher.collect(RETRY);
        assert_eq!(watcher.unheard().count(), 0);
    }
}
