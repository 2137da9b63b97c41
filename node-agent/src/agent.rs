//! The agent's loop: joins a scan, the Node and the plugin's report, and hands on the result.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::sync::watch;
use topo_crds::NodeTopologyStatus;
use topo_formats::{Config, Holdings, Inventory, Memory, Settings, StateFile, Store};
use topo_topology::read::Overlay;
use topo_topology::{Code, Finding, Layout, Machine, Severity};
use tracing::{info, warn};

use crate::cluster::Nodes;
use crate::enforcement::{self, RuntimeLimits};
use crate::host::Host;
use crate::scanner::{Scan, Scans};
use crate::{mode, report};

/// How often to look at the plugin's report, or for the chance to take over from another pod.
const TICK: Duration = Duration::from_millis(500);
/// Longer than NVML and the toolkit may take together.
const STALE: Duration = Duration::from_secs(120);

pub struct Agent {
    config: Config,
    host: Host,
    store: Store,
    reports: watch::Sender<Option<NodeTopologyStatus>>,
    memory: Memory,
    /// Whether the known layout has been checked against the hardware since the machine booted.
    layout_is_checked: bool,
    holdings: Holdings,
}

impl Agent {
    pub fn new(
        config: Config,
        host: Host,
        store: Store,
        reports: watch::Sender<Option<NodeTopologyStatus>>,
    ) -> Self {
        Self {
            config,
            host,
            store,
            reports,
            memory: Memory::default(),
            layout_is_checked: false,
            holdings: Holdings::default(),
        }
    }

    pub async fn run(mut self, mut scans: Scans, mut nodes: Nodes) -> Result<()> {
        let _lock = self.become_the_writer().await?;
        self.recall()?;
        let mut last_scan = Instant::now();
        loop {
            let has_news = tokio::select! {
                changed = scans.changed() => {
                    last_scan = Instant::now();
                    changed.map(|()| true).context("the scanner has stopped")?
                }
                changed = nodes.changed() => changed.map(|()| true)?,
                () = tokio::time::sleep(TICK) => false,
            };
            let is_stale = last_scan.elapsed() > STALE;
            if !(self.read_holdings() || has_news || is_stale) {
                continue;
            }
            if let Some(node) = &*nodes.borrow() {
                self.memory.node = Some(node.facts.clone());
            }
            let scan = scans.borrow().clone();
            let outcome = match scan {
                _ if is_stale => Err(anyhow!("a driver is blocking its scan of the machine")),
                None => continue,
                Some(Ok(scan)) => self.reconcile(scan),
                Some(Err(cause)) => Err(anyhow!("cannot read {}: {cause}", self.host.root)),
            };
            self.announce(outcome);
        }
    }

    async fn become_the_writer(&self) -> Result<File> {
        let mut lock = self.store.try_lock::<Inventory>()?;
        if lock.is_none() {
            info!("standing by while another of Topo's pods runs on this node");
        }
        loop {
            if let Some(lock) = lock {
                return Ok(lock);
            }
            tokio::time::sleep(TICK).await;
            lock = self.store.try_lock::<Inventory>()?;
        }
    }

    fn recall(&mut self) -> Result<()> {
        match self.store.read_any_boot::<Memory>() {
            Ok(found) => (self.memory, self.layout_is_checked) = found.unwrap_or_default(),
            Err(error) => {
                let path = self.store.folder().join(Memory::NAME);
                let aside = path.with_extension("unreadable");
                warn!(%error, "starting afresh; the file is kept as {}", aside.display());
                std::fs::rename(path, aside)?;
            }
        }
        Ok(())
    }

    /// Returns whether the report has changed. An unreadable one leaves the last in force.
    fn read_holdings(&mut self) -> bool {
        match self.store.read::<Holdings>() {
            Ok(Some(holdings)) if holdings != self.holdings => {
                self.holdings = holdings;
                true
            }
            _ => false,
        }
    }

    /// Gives no status before the Node has been seen once: it might show another allocator.
    fn reconcile(&mut self, mut scan: Scan) -> Result<Option<NodeTopologyStatus>> {
        let Some(node) = &self.memory.node else {
            return Ok(None);
        };
        let settings = self.config.for_node(&node.labels)?;
        let traces = mode::traces(node, &settings, &self.holdings.other_allocators);
        self.memory.other_allocators.extend(traces);
        let restraint = mode::restraint(node, &settings, &self.memory, &self.holdings);
        self.memory.allocating = restraint.is_none();

        let topology_file = self.apply_overlay(&settings, &mut scan.machine);
        let enforcement = enforcement::fit(
            &settings,
            &mut scan.machine,
            RuntimeLimits::of_this_process(),
        );
        let layout = self.lay_out(scan.machine, &settings);
        let inventory = Inventory {
            resource_name: settings.resource_name,
            allocating: restraint.is_none(),
            inject_nics: settings.inject_nics,
            host_root: self.host.root.clone(),
            topology_file,
            cdi_devices: scan.cdi_devices,
            enforcement: Some(enforcement),
            topology: layout.topology(),
        };
        self.memory.layout = Some(layout);
        self.store.write(&self.memory)?;
        self.store.write(&inventory)?;
        Ok(Some(report::status(
            &inventory,
            &self.holdings,
            restraint.as_ref(),
        )))
    }

    /// Returns the file's path if it fits the machine.
    fn apply_overlay(&self, settings: &Settings, machine: &mut Machine) -> Option<String> {
        let file = settings
            .topology_file
            .as_ref()
            .filter(|_| !machine.gpus.is_empty())?;
        let found = self.host.find(file).filter(|path| path.is_file());
        let found = found.context("the node has no such file");
        match found.and_then(|path| Ok(Overlay::read(&path, file)?)) {
            Ok(overlay) => overlay.apply(machine).then(|| file.clone()),
            Err(error) => {
                let message = format!("This topology file is not used: {error}.");
                let finding = Severity::Warning.finding(Code::OverlayUnusable, file, message);
                machine
                    .findings
                    .push(finding.fix("Correct the file, or pairing.topologyFile."));
                None
            }
        }
    }

    fn lay_out(&mut self, machine: Machine, settings: &Settings) -> Layout {
        let is_checked = std::mem::replace(&mut self.layout_is_checked, true);
        match &self.memory.layout {
            Some(known) if is_checked || known.covers(&machine) => {
                known.update(machine, &settings.policy, &self.holdings.held_pairs())
            }
            _ => Layout::plan(machine, &settings.policy),
        }
    }

    fn announce(&self, outcome: Result<Option<NodeTopologyStatus>>) {
        let last = self.reports.borrow().clone();
        let status = outcome.unwrap_or_else(|error| {
            Some(report::not_ready(
                last.clone(),
                format!("The agent is failing: {error:#}."),
            ))
        });
        if let Some(status) = status.filter(|status| last.as_ref() != Some(status)) {
            log_findings(last.as_ref(), &status);
            let summary = &status.summary;
            let conditions = status.conditions.iter().take(2);
            let state = topo_topology::join(conditions.map(|condition| &condition.message), " ");
            info!(
                summary.gpus,
                summary.pairs, summary.free, summary.findings, "{state}"
            );
            self.reports.send_replace(Some(status));
        }
    }
}

/// The object shows only the present, so the log is where a fault that has passed can be found.
fn log_findings(before: Option<&NodeTopologyStatus>, now: &NodeTopologyStatus) {
    let before = before.map_or(&[][..], |status| &status.topology.machine.findings);
    let now = &now.topology.machine.findings;
    for Finding { code, subject, .. } in before.iter().filter(|finding| !now.contains(finding)) {
        info!("{code} {subject} is over");
    }
    for finding in now.iter().filter(|finding| !before.contains(finding)) {
        let Finding {
            code,
            subject,
            message,
            ..
        } = finding;
        match finding.severity {
            Severity::Info => info!("{code} {subject}: {message}"),
            Severity::Warning | Severity::Error => warn!("{code} {subject}: {message}"),
        }
    }
}
