//! What only NVIDIA's own software can tell: MIG mode, NVLinks and errors, and how a container gets
//! the driver's libraries. That software runs in other processes, and nothing here waits for it.

mod cdi;
mod lookup;
mod spec;
mod toolkit;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use topo_drivers::nvml::{self, LatestReadings, Watcher};
use topo_drivers::program;
use topo_formats::NvidiaFacts;
use topo_topology::health::{HealthSignals, MaintenanceHolds, Nvml};
use topo_topology::read::NvmlGpu;
use topo_topology::{Code, Finding, Gpu, Machine, NotOffered, PciAddress, Severity};

use crate::discovery::trigger::RescanTrigger;
use lookup::{Answer, Driver, Lookup, Question};
use spec::{GpuFiles, Gpus};
use topo_drivers::host::Host;

const REFRESH: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(10);
/// How often `nvidia-ctk` may fail, as it can at boot, before the GPUs are offered without a spec.
const TOOLKIT_TRIES: u32 = 10;
const CHECK_TOOLKIT: &str = "Check that `nvidia-ctk cdi generate` works on the node.";
/// The GPU Operator makes this folder, and a file in it for each part that is ready.
const OPERATOR_PROGRESS: &str = "/run/nvidia/validations";

pub struct Nvidia {
    host: Host,
    watcher: Watcher,
    lookup: Lookup,
    generation: u64,
    facts: NvidiaFacts,
    toolkit_trouble: Option<Finding>,
    toolkit_failures: u32,
}

impl Nvidia {
    pub fn new(
        host: Host,
        cdi_folder: PathBuf,
        rescan: RescanTrigger,
        readings: LatestReadings,
    ) -> Self {
        let on_news = rescan.clone();
        Self {
            watcher: Watcher::new(host.clone(), readings, move || on_news.pull()),
            lookup: Lookup::new(host.clone(), cdi_folder, rescan),
            host,
            generation: 0,
            facts: NvidiaFacts::default(),
            toolkit_trouble: None,
            toolkit_failures: 0,
        }
    }

    /// None while there is no driver.
    pub fn facts(&self) -> Option<NvidiaFacts> {
        (self.facts != NvidiaFacts::default()).then(|| self.facts.clone())
    }

    pub fn recall(&mut self, facts: NvidiaFacts) {
        self.facts = facts;
    }

    /// Closes every handle, and forgets all that the driver's software has said.
    pub fn let_go(&mut self) {
        self.watcher.stop();
        self.stop_looking_up();
        self.facts = NvidiaFacts::default();
    }

    /// Takes in what has been said since the last scan, and returns NVML's view of the GPUs.
    pub fn collect(&mut self, timeout: Duration) -> &[NvmlGpu] {
        for gpu in self.watcher.collect(timeout) {
            self.facts.gpus.retain(|known| known.address != gpu.address);
            self.facts.gpus.push(gpu);
        }
        self.facts.gpus.sort_by_key(|gpu| gpu.address);
        if let Some(answer) = self.lookup.answer() {
            self.take_in(answer);
        }
        &self.facts.gpus
    }

    /// Has the machine's GPUs watched and their CDI devices looked for, and adds what is known of
    /// them to `signals`.
    pub fn follow(
        &mut self,
        machine: &Machine,
        banner: String,
        holds: &MaintenanceHolds,
        signals: &mut HealthSignals,
    ) {
        if banner != self.facts.driver {
            self.let_go();
            self.facts.driver = banner;
        }
        let is_bound = |gpu: &&Gpu| nvml::can_open(gpu);
        let bound: Vec<&Gpu> = machine.gpus.iter().filter(is_bound).collect();
        let addresses: Vec<PciAddress> = bound.iter().map(|gpu| gpu.address).collect();
        self.facts
            .gpus
            .retain(|gpu| addresses.contains(&gpu.address));
        let open = bound.iter().filter(|gpu| !holds.withholds_gpu(gpu));
        let open: BTreeSet<PciAddress> = open.map(|gpu| gpu.address).collect();
        self.watcher.watch(&open);

        let mut wanted = Gpus::new();
        for gpu in bound {
            let state = match open.contains(&gpu.address) {
                true => self.watcher.state(gpu.address),
                false => Nvml::Closed,
            };
            let (stage, vitals) = (
                self.stage(gpu, state),
                signals.gpus.entry(gpu.address).or_default(),
            );
            vitals.nvml = Some(state);
            vitals.starting = matches!(stage, Stage::AwaitsNvml | Stage::AwaitsCdi);
            if matches!(stage, Stage::AwaitsCdi | Stage::Ready) {
                wanted.extend(gpu.uuid.clone().map(|uuid| (uuid, GpuFiles::of(gpu))));
            }
        }
        for (&gpu, vitals) in &mut signals.gpus {
            self.watcher.count_errors(gpu, vitals);
        }
        // The toolkit opens every GPU, and an admin who withholds them all may unload the driver.
        match open.is_empty() {
            true => self.stop_looking_up(),
            false => self.look_up(addresses, wanted),
        }
    }

    /// Adds the findings, and withdraws the GPUs whose libraries are about to come: the kubelet
    /// would replay a grant without them for the pod's life.
    pub fn annotate(&self, machine: &mut Machine, signals: &HealthSignals) {
        for gpu in &mut machine.gpus {
            if signals
                .gpus
                .get(&gpu.address)
                .is_some_and(|vitals| vitals.starting)
            {
                gpu.not_offered.get_or_insert(NotOffered::Unreadable);
            }
        }
        machine.findings.extend(self.toolkit_trouble.clone());
        machine
            .findings
            .extend(self.watcher.unheard().map(|(gpu, cause)| {
                let message =
                    format!("Topo cannot see this GPU's Xid errors, because NVML refuses to report them: {cause}.");
                let finding = Severity::Warning.finding(Code::NvmlUnavailable, gpu, message);
                finding.fix("Watch the kernel log for its Xids.")
            }));
        machine.findings.extend(self.watcher.failure().map(|cause| {
            let message = format!(
                "Topo cannot see Xid errors, and NVLinks and MIG mode may be unknown: {cause}."
            );
            let finding = Severity::Warning.finding(Code::NvmlUnavailable, "node", message);
            finding.fix("Check that `nvidia-smi` works on the node.")
        }));
    }

    fn stage(&self, gpu: &Gpu, state: Nvml) -> Stage {
        let is_looked_up = gpu
            .uuid
            .as_ref()
            .is_some_and(|uuid| self.facts.cdi_devices.contains_key(uuid));
        match state {
            // The toolkit leaves such a GPU out, and then no spec would do for the others.
            Nvml::Lost | Nvml::Hung => Stage::Unusable,
            _ if gpu.not_offered == Some(NotOffered::Mig) => Stage::Unusable,
            _ if is_looked_up => Stage::Ready,
            Nvml::Closed => Stage::Unusable,
            Nvml::Unknown if self.watcher.failure().is_none() => Stage::AwaitsNvml,
            _ if gpu.uuid.is_none() => Stage::Unusable,
            _ => Stage::AwaitsCdi,
        }
    }

    fn look_up(&mut self, gpus: Vec<PciAddress>, wanted: Gpus) {
        let progress = self.host.find(OPERATOR_PROGRESS);
        let driver = Driver {
            generation: self.generation,
            gpus,
            is_starting: progress.is_some_and(|folder| !folder.join("toolkit-ready").exists()),
        };
        let interval = self.toolkit_trouble.as_ref().map_or(REFRESH, |_| RETRY);
        self.lookup.ask(
            Question {
                driver,
                gpus: wanted,
            },
            interval,
        );
    }

    fn take_in(&mut self, Answer { question, devices }: Answer) {
        if question.driver.generation != self.generation {
            return;
        }
        let error = match devices {
            Ok(devices) => {
                self.forget_toolkit();
                return self.facts.cdi_devices.extend(devices);
            }
            Err(error) => error,
        };
        if question.driver.is_starting {
            self.forget_toolkit();
            self.toolkit_trouble = Some(awaits_operator());
            return;
        }
        let is_installed = toolkit::find(&self.host).is_some();
        self.toolkit_failures = self.toolkit_failures.saturating_add(is_installed.into());
        if is_installed && self.toolkit_failures < TOOLKIT_TRIES {
            // A GPU that is on offer without a spec has nothing to lose by staying so.
            self.facts.cdi_devices.retain(|_, name| name.is_none());
            self.toolkit_trouble = Some(awaits_toolkit(&error));
        } else {
            let without = question.gpus.into_keys().map(|uuid| (uuid, None));
            self.facts.cdi_devices = without.collect();
            self.toolkit_trouble = Some(no_spec(&error, is_installed));
        }
    }

    /// Kills the toolkit, and makes what it has said or is about to say void.
    fn stop_looking_up(&mut self) {
        self.lookup.call_off();
        self.generation += 1;
        self.forget_toolkit();
    }

    fn forget_toolkit(&mut self) {
        self.facts.cdi_devices.clear();
        self.toolkit_trouble = None;
        self.toolkit_failures = 0;
    }
}

/// How far a GPU is on its way to being offered.
enum Stage {
    AwaitsNvml,
    AwaitsCdi,
    Ready,
    Unusable,
}

fn toolkit_finding(message: impl Into<String>, fix: &str) -> Finding {
    Severity::Warning
        .finding(Code::NvidiaToolkitMissing, "node", message)
        .fix(fix)
}

fn awaits_operator() -> Finding {
    toolkit_finding(
        "The GPUs are withheld until NVIDIA's GPU Operator has set up its toolkit.",
        "If that lasts, look at the GPU Operator's pods on this node.",
    )
}

fn awaits_toolkit(error: &anyhow::Error) -> Finding {
    let message =
        format!("There is no CDI spec for the GPUs yet, and Topo tries again: {error:#}.");
    toolkit_finding(message, CHECK_TOOLKIT)
}

fn no_spec(error: &anyhow::Error, is_installed: bool) -> Finding {
    let message = format!(
        "There is no CDI spec for the GPUs, so pods get the driver's libraries only under NVIDIA's \
         container runtime: {error:#}."
    );
    match is_installed {
        true => toolkit_finding(message, CHECK_TOOLKIT),
        false => toolkit_finding(message, "Install the NVIDIA Container Toolkit on the node."),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::mpsc::Receiver;

    use topo_sim::{Description, Options};
    use topo_topology::read;

    use super::*;

    /// Four GPUs, with neither NVML nor the toolkit.
    struct Node {
        root: tempfile::TempDir,
        nvidia: Nvidia,
        rescans: Receiver<()>,
        holds: MaintenanceHolds,
    }

    impl Node {
        fn new() -> Self {
            let root = tempfile::tempdir().unwrap();
            let description = Description::named("pcie-4gpu-2nic").unwrap();
            description
                .render(root.path(), &Options::default())
                .unwrap();
            let (rescan, rescans) = RescanTrigger::new();
            let host = Host::new(root.path().to_owned(), "/".into());
            Self {
                nvidia: Nvidia::new(
                    host,
                    root.path().join("cdi"),
                    rescan,
                    LatestReadings::default(),
                ),
                root,
                rescans,
                holds: MaintenanceHolds::default(),
            }
        }

        fn create(&self, file: &str) {
            let file = self.root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }

        fn offered_by_scan(&mut self) -> usize {
            self.nvidia.collect(RETRY);
            let mut machine = read::host(self.root.path(), &read::Known::default()).unwrap();
            let mut signals = HealthSignals::default();
            self.nvidia
                .follow(&machine, "580".into(), &self.holds, &mut signals);
            self.nvidia.annotate(&mut machine, &signals);
            let gpus = machine.gpus.iter();
            gpus.filter(|gpu| gpu.not_offered.is_none()).count()
        }

        fn offered_before_and_after_the_lookup(&mut self) -> [usize; 2] {
            let before = self.offered_by_scan();
            self.rescans.recv_timeout(program::TIMEOUT).unwrap();
            [before, self.offered_by_scan()]
        }
    }

    #[test]
    fn gpus_wait_for_the_gpu_operator_but_not_for_a_toolkit_that_will_never_come() {
        let mut node = Node::new();
        assert_eq!(node.offered_before_and_after_the_lookup(), [0, 4]);
        node.create("run/nvidia/validations/driver-ready");
        assert_eq!(node.offered_before_and_after_the_lookup(), [4, 0]);
        node.create("run/nvidia/validations/toolkit-ready");
        assert_eq!(node.offered_before_and_after_the_lookup(), [0, 4]);
    }

    #[test]
    fn gpus_wait_while_a_toolkit_that_fails_is_tried_again() {
        let mut node = Node::new();
        node.create("usr/bin/nvidia-ctk");
        for attempt in 1..=TOOLKIT_TRIES {
            // A new question is asked without the pause.
            node.nvidia.generation += 1;
            let after = if attempt < TOOLKIT_TRIES { 0 } else { 4 };
            assert_eq!(node.offered_before_and_after_the_lookup(), [0, after]);
        }
    }

    #[test]
    fn nothing_is_looked_up_while_every_gpu_is_withheld() {
        let mut node = Node::new();
        assert_eq!(node.offered_before_and_after_the_lookup(), [0, 4]);
        node.holds = topo_formats::NodeFacts {
            withhold: "all".into(),
            ..Default::default()
        }
        .holds();
        node.nvidia.generation += 1;
        node.offered_by_scan();
        assert!(
            node.rescans
                .recv_timeout(Duration::from_millis(200))
                .is_err()
        );
        node.holds = MaintenanceHolds::default();
        assert_eq!(node.offered_before_and_after_the_lookup(), [0, 4]);
    }
}
