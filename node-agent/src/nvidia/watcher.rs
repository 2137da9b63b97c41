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

use super::nvml::{LIBRARY_VARIABLE, POLL, Report};
use super::{RETRY, program};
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

pub struct Watcher {
    host: Host,
    bell: Bell,
    process: Option<Process>,
    killed: Vec<Child>,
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
struct Heard {
    state: Option<Nvml>,
    xids: BTreeMap<u32, u64>,
    double_bit_errors: u64,
}

impl Watcher {
    pub fn new(host: Host, bell: Bell) -> Self {
        Self {
            host,
            bell,
            process: None,
            killed: Vec::new(),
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

    pub fn count_errors(&self, gpu: PciAddress, vitals: &mut Vitals) {
        if let Some(heard) = self.gpus.get(&gpu) {
            vitals.xids.clone_from(&heard.xids);
            vitals.double_bit_errors = heard.double_bit_errors;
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
                Ok(Report::Xid(gpu, xid)) => *self.heard(gpu).xids.entry(xid).or_default() += 1,
                Ok(Report::DoubleBitEcc(gpu)) => self.heard(gpu).double_bit_errors += 1,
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
            .args(gpus.iter().map(PciAddress::to_string))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .context("NVML does not start")?;
        let output = child.stdout.take().context("NVML has no output")?;
        let (sender, reports) = mpsc::channel();
        let bell = self.bell.clone();
        std::thread::spawn(move || relay(output, sender, &bell));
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
fn relay(output: ChildStdout, reports: Sender<Report>, bell: &Bell) {
    let mut states = BTreeMap::new();
    let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
    for report in lines.filter_map(|line| serde_json::from_slice(&line).ok()) {
        let is_news = match report {
            Report::State(gpu, state) => states.insert(gpu, state) != Some(state),
            Report::Description(_) => false,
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
