//! Keeps the NVML process running on the right GPUs, and gathers what it says without ever
//! waiting for it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use topo_topology::PciAddress;
use topo_topology::health::{Nvml, Vitals};
use topo_topology::read::{NVIDIA_DRIVER_ROOTS, NvmlGpu};

use super::nvml::{INTERVAL_VARIABLE, LIBRARY_VARIABLE, POLL, Report};
use super::{RETRY, Tray, program};
use crate::host::Host;
use crate::scanner::Bell;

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
/// A process that is stuck in the driver outlives its killing. No more are started beside these.
const MOST_STUCK: usize = 4;
/// NVML may never notice that a GPU is back, so a process that finds one lost or hung is replaced.
const FIRST_RESTART: Duration = Duration::from_secs(60);
/// Each restart is a gap in which the other GPUs' Xids go unseen, so the wait doubles.
const MOST_DOUBLINGS: u32 = 5;

pub struct Watcher {
    host: Host,
    bell: Bell,
    tray: Tray,
    process: Option<Process>,
    killed: Vec<Child>,
    restarts: Restarts,
    /// When and why the last process failed, until another one answers.
    failure: Option<(Instant, String)>,
    gpus: BTreeMap<PciAddress, Heard>,
}

struct Process {
    child: Child,
    reports: Receiver<Report>,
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
    pub fn new(host: Host, bell: Bell, tray: Tray) -> Self {
        Self {
            host,
            bell,
            tray,
            process: None,
            killed: Vec::new(),
            restarts: Restarts::default(),
            failure: None,
            gpus: BTreeMap::new(),
        }
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_ref().map(|(_, cause)| cause.as_str())
    }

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

    pub fn count_errors(&self, gpu: PciAddress, vitals: &mut Vitals) {
        if let Some(heard) = self.gpus.get(&gpu) {
            vitals.xids.clone_from(&heard.xids);
            vitals.double_bit_errors = heard.double_bit_errors;
            vitals.refuses_listeners = heard.refusal.is_some();
        }
    }

    /// Takes in what the process has said, and returns the GPUs that it has described.
    pub fn collect(&mut self, timeout: Duration) -> Vec<NvmlGpu> {
        let mut described = Vec::new();
        while let Some(process) = &mut self.process {
            match process.reports.try_recv() {
                Ok(Report::Description(gpu)) => described.push(gpu),
                Ok(Report::State(gpu, state)) => {
                    process
                        .gpus
                        .entry(gpu)
                        .and_modify(|heard| *heard = Some(Instant::now()));
                    self.failure = None;
                    self.heard(gpu).state = Some(state);
                }
                Ok(Report::Subscription(gpu, outcome)) => self.heard(gpu).refusal = outcome.err(),
                Ok(Report::Xid(gpu, xid)) => *self.heard(gpu).xids.entry(xid).or_default() += 1,
                Ok(Report::DoubleBitEcc(gpu)) => self.heard(gpu).double_bit_errors += 1,
                Ok(Report::Reading(_)) => {}
                Ok(Report::Failure(cause)) => self.fail(format!("NVML failed: {cause}")),
                Err(TryRecvError::Disconnected) => self.fail("NVML has crashed".to_owned()),
                Err(TryRecvError::Empty) => {
                    for gpu in process.silent_gpus(timeout) {
                        self.heard(gpu).state = Some(Nvml::Hung);
                    }
                    break;
                }
            }
        }
        described
    }

    /// Sees to it that these GPUs are open, and no others.
    pub fn watch(&mut self, gpus: &BTreeSet<PciAddress>) {
        if self
            .process
            .as_ref()
            .is_some_and(|process| !process.gpus.keys().eq(gpus))
        {
            self.kill();
        }
        self.killed
            .retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        for (gpu, heard) in &mut self.gpus {
            heard.state.take_if(|_| !gpus.contains(gpu));
        }
        // More stuck processes would only use up the room for one that watches the other GPUs.
        if self.killed.is_empty() {
            let ails = self.gpus.values().any(Heard::ails);
            if self.restarts.is_due(ails, Instant::now()) {
                self.kill();
            }
        }
        let must_wait = self
            .failure
            .as_ref()
            .is_some_and(|(time, _)| time.elapsed() < RETRY);
        if gpus.is_empty() {
            self.failure = None;
        } else if self.process.is_none() && !must_wait {
            match self.start(gpus) {
                Ok(process) => self.process = Some(process),
                Err(error) => self.fail(format!("{error:#}")),
            }
        }
    }

    /// Closes every GPU.
    pub fn stop(&mut self) {
        self.watch(&BTreeSet::new());
    }

    fn start(&self, gpus: &BTreeSet<PciAddress>) -> Result<Process> {
        ensure!(self.killed.len() < MOST_STUCK, "NVML does not answer");
        let mut child = Command::new(std::env::current_exe()?)
            .env(LIBRARY_VARIABLE, find_library(&self.host)?)
            .envs(
                self.tray
                    .interval
                    .map(|interval| (INTERVAL_VARIABLE, interval.as_secs().to_string())),
            )
            .args(gpus.iter().map(PciAddress::to_string))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .context("NVML does not start")?;
        let output = child.stdout.take().context("NVML has no output")?;
        let (sender, reports) = mpsc::channel();
        let (bell, tray) = (self.bell.clone(), self.tray.clone());
        std::thread::spawn(move || relay(output, sender, &bell, &tray));
        Ok(Process {
            child,
            reports,
            started: Instant::now(),
            gpus: gpus.iter().map(|&gpu| (gpu, None)).collect(),
        })
    }

    fn heard(&mut self, gpu: PciAddress) -> &mut Heard {
        self.gpus.entry(gpu).or_default()
    }

    fn fail(&mut self, cause: String) {
        self.kill();
        self.failure = Some((Instant::now(), cause));
        self.gpus.values_mut().for_each(|heard| heard.state = None);
    }

    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            // It may have ended by itself.
            let _ = process.child.kill();
            self.killed.push(process.child);
        }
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
    fn silent_gpus(&self, timeout: Duration) -> Vec<PciAddress> {
        let is_silent = |heard: &Option<Instant>| match heard {
            Some(time) => time.elapsed() > POLL + timeout,
            None => self.started.elapsed() > program::TIMEOUT.max(timeout),
        };
        let silent = self.gpus.iter().filter(|(_, heard)| is_silent(heard));
        silent.map(|(&gpu, _)| gpu).collect()
    }
}

/// Rings for what should not wait for the next scan.
fn relay(output: ChildStdout, reports: Sender<Report>, bell: &Bell, tray: &Tray) {
    let mut states = BTreeMap::new();
    let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
    for report in lines.filter_map(|line| serde_json::from_slice(&line).ok()) {
        let is_news = match report {
            Report::Reading(reading) => {
                tray.put(*reading);
                continue;
            }
            Report::State(gpu, state) => states.insert(gpu, state) != Some(state),
            Report::Description(_) | Report::Subscription(..) => false,
            Report::Xid(..) | Report::DoubleBitEcc(_) | Report::Failure(_) => true,
        };
        if reports.send(report).is_err() {
            return;
        }
        if is_news {
            bell.ring();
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

#[cfg(test)]
mod tests {
    use super::*;

    const GPU: &str = "0000:17:00.0";

    /// A watcher that has heard these reports from a process that is still running.
    fn having_heard(reports: impl IntoIterator<Item = Report>) -> (Watcher, Sender<Report>) {
        let host = Host::new("/nonexistent".into(), "/".into());
        let mut watcher = Watcher::new(host, Bell::new().0, Tray::default());
        let (sender, inbox) = mpsc::channel();
        reports
            .into_iter()
            .for_each(|report| sender.send(report).unwrap());
        watcher.process = Some(Process {
            child: Command::new("cat").stdin(Stdio::piped()).spawn().unwrap(),
            reports: inbox,
            started: Instant::now(),
            gpus: [(GPU.parse().unwrap(), None)].into(),
        });
        watcher.collect(RETRY);
        (watcher, sender)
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
    fn a_process_is_ended_once_a_gpu_has_ailed_for_long() {
        let gpu = GPU.parse().unwrap();
        for (state, stays) in [(Nvml::Well, true), (Nvml::Lost, false), (Nvml::Hung, false)] {
            let (mut watcher, _sender) = having_heard([Report::State(gpu, state)]);
            watcher.watch(&[gpu].into());
            assert!(watcher.process.is_some());
            watcher.restarts.ailing_since = Some(Instant::now() - FIRST_RESTART);
            watcher.watch(&[gpu].into());
            assert_eq!(watcher.process.is_some(), stays, "{state:?}");
        }
    }

    #[test]
    fn a_gpu_is_unheard_until_a_subscription_succeeds() {
        let gpu = GPU.parse().unwrap();
        let refusal = Report::Subscription(gpu, Err("no".into()));
        let (mut watcher, sender) = having_heard([refusal, Report::State(gpu, Nvml::Well)]);
        assert_eq!(Vec::from_iter(watcher.unheard()), [(gpu, "no")]);
        sender.send(Report::Subscription(gpu, Ok(()))).unwrap();
        watcher.collect(RETRY);
        assert_eq!(watcher.unheard().count(), 0);
    }
}
