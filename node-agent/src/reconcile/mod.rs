//! The agent's loop: joins a scan, the Node and the plugin's report, and hands on the result.

mod driver_files;
mod enforcement;
mod fabric;
mod mode;
mod planner;
mod storage;

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use topo_formats::{AgentState, AllocationReport, Config, Inventory, Store};
use topo_topology::health::{MaintenanceHolds, Now, Rules};
use tracing::info;

pub use self::fabric::FabricView;
use self::planner::NodePlan;
pub use self::planner::Planner;
use crate::api_server::Nodes;
use crate::discovery::{Scan, ScanSettings, ScannerHandle, Scans};
use crate::plugin_report::PluginReport;
use crate::status::{self, Announcer};

/// How often to look at the plugin's report and the clock, or for the chance to take over from
/// another pod.
pub const TICK: Duration = Duration::from_millis(500);
/// How often to plan without news, since the topology file or the state folder may have changed.
const REFRESH: Duration = Duration::from_secs(30);
const STALE: Duration = Duration::from_secs(60);
/// A plugin that is away for longer than this is not just restarting.
const PLUGIN_RESTART_TIME: Duration = Duration::from_secs(30);

pub struct Agent {
    config: Config,
    store: Store,
    plugin: PluginReport,
    scanner: ScannerHandle,
    planner: Planner,
    announcer: Announcer,
    state: AgentState,
    report: AllocationReport,
    /// When a plugin last had the lock on that report.
    plugin_seen: Instant,
    /// The last writes failed, or had little room.
    is_unwritable: bool,
    /// None when there is news.
    current: Option<Current>,
}

/// The plan in force, and what its pairs are judged by.
struct Current {
    made: Instant,
    scan: Arc<Scan>,
    plan: NodePlan,
    holds: MaintenanceHolds,
    rules: Rules,
}

impl Agent {
    pub fn new(
        config: Config,
        planner: Planner,
        plugin: PluginReport,
        scanner: ScannerHandle,
        announcer: Announcer,
    ) -> Self {
        Self {
            config,
            store: planner.store.clone(),
            plugin,
            scanner,
            planner,
            announcer,
            state: AgentState::default(),
            report: AllocationReport::default(),
            plugin_seen: Instant::now(),
            is_unwritable: false,
            current: None,
        }
    }

    pub async fn run(mut self, mut scans: Scans, mut nodes: Nodes) -> Result<()> {
        let _lock = self.become_the_writer().await?;
        (self.state, self.planner.layout_is_checked) = self.recall().await;
        let mut last_scan = Instant::now();
        loop {
            tokio::select! {
                changed = scans.changed() => {
                    changed.context("the scanner has stopped")?;
                    last_scan = Instant::now();
                }
                changed = nodes.changed() => {
                    changed?;
                    if let Some(node) = &*nodes.borrow() {
                        self.state.node = Some(node.facts.clone());
                        self.current = None;
                    }
                }
                Ok(()) = self.planner.survey.changed() => self.current = None,
                () = self.planner.fabric.changed() => self.current = None,
                () = tokio::time::sleep(TICK) => {}
            }
            self.read_report();
            let scan = scans.borrow().clone();
            let outcome = match scan {
                _ if last_scan.elapsed() > STALE => {
                    Err(anyhow!("its scan of the machine is stuck"))
                }
                None => Ok(()),
                Some(Ok(scan)) => self.reconcile(scan),
                Some(Err(cause)) => Err(anyhow!("cannot read {}: {cause}", self.planner.host.root)),
            };
            if let Err(error) = outcome {
                self.current = None;
                self.announcer.announce_failure(&error);
            }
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

    /// A disk that has damaged a file may also have turned read-only, and a crash would tell no one.
    async fn recall(&self) -> (AgentState, bool) {
        loop {
            match storage::recall(&self.store) {
                Ok(recalled) => return recalled,
                Err(error) => self.announcer.announce_failure(&error),
            }
            tokio::time::sleep(TICK).await;
        }
    }

    fn read_report(&mut self) {
        if !matches!(self.store.try_lock::<AllocationReport>(), Ok(Some(_))) {
            self.plugin_seen = Instant::now();
        }
        let mut report = AllocationReport::clone(&self.plugin.read());
        // The kubelet notices a dead device plugin, but the scheduler goes by the ResourceSlice.
        if self.plugin_seen.elapsed() > PLUGIN_RESTART_TIME {
            (report.registered, report.dra_registered) = (false, false);
        }
        if report != self.report {
            self.report = report;
            self.current = None;
        }
    }

    fn reconcile(&mut self, scan: Arc<Scan>) -> Result<()> {
        self.current.take_if(|current| {
            !Arc::ptr_eq(&current.scan, &scan)
                || !current.plan.is_settled
                || current.made.elapsed() > REFRESH
        });
        let is_new = self.current.is_none();
        if is_new {
            self.current = self.plan(scan)?;
        }
        let Some(Current {
            scan,
            plan,
            holds,
            rules,
            ..
        }) = &self.current
        else {
            return Ok(());
        };
        let (health, now) = (&mut self.state.health, now());
        let (before, machine) = (health.clone(), &plan.inventory.topology.machine);
        health.observe(&plan.inventory.topology, &scan.signals, holds, rules, now);
        if self.report.table.answered {
            health.note_holders(machine, &self.report.table.allocations, now);
        }
        let room = self.store.check_room();
        if !is_new && *health == before && room.is_err() == self.is_unwritable {
            return Ok(());
        }
        let mut inventory = plan.inventory.clone();
        health.judge(&mut inventory.topology, holds, rules, now.uptime);
        let written = (self.store.write(&self.state)).and_then(|()| self.store.write(&inventory));
        let unwritable = room.and(written).as_ref().err().map(storage::unwritable);
        self.is_unwritable = unwritable.is_some();
        // The plugin sees the same disk, and withholds the free pairs by itself.
        inventory.allocating &= !self.is_unwritable;
        let observe_reason = unwritable.as_ref().or(plan.observe_reason.as_ref());
        let node = self.state.node.clone().unwrap_or_default();
        let status = status::of(
            &inventory,
            &self.report,
            &node,
            &self.state.health,
            observe_reason,
        );
        self.announcer.announce(status, &self.state.health);
        Ok(())
    }

    /// Gives nothing before the Node has been seen once: it might show another allocator.
    fn plan(&mut self, scan: Arc<Scan>) -> Result<Option<Current>> {
        let Some(node) = self.state.node.clone() else {
            return Ok(None);
        };
        let settings = self.config.for_node(&node.labels)?;
        let holds = node.holds();
        self.scanner.configure(ScanSettings {
            holds: holds.clone(),
            driver_timeout: settings.health.driver_timeout,
        });
        let Some(followed) = &scan.settings else {
            return Ok(None);
        };
        // An order that is lifted stands until a scan has looked at the GPUs again.
        let holds = holds.and(&followed.holds);
        let plan = self
            .planner
            .plan(&scan, &node, &settings, &self.report, &mut self.state);
        Ok(Some(Current {
            made: Instant::now(),
            scan,
            plan,
            holds,
            rules: settings.health,
        }))
    }
}

fn now() -> Now {
    Now {
        uptime: clock_gettime(ClockId::Boottime)
            .try_into()
            .unwrap_or_default(),
        time: Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default(),
    }
}
