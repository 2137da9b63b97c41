//! A machine whose health is followed over time.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use topo_sim::Description;
use topo_topology::health::{
    HealthSignals, Ledger, MaintenanceHolds, Now, Nvml, Releases, Rules, Vitals, Withholding,
};
use topo_topology::{Allocation, Layout, Machine, Policy, Topology};

use crate::machines::*;

pub const SETTLE: u64 = 10;
pub const GRACE: u64 = 30;
pub const QUIET: u64 = 120;

/// A machine and its agent, under the default rules.
#[derive(Clone)]
pub struct Node {
    pub machine: Machine,
    pub layout: Layout,
    pub signals: HealthSignals,
    pub holds: MaintenanceHolds,
    pub rules: Rules,
    pub ledger: Ledger,
    pub now: Duration,
    /// How long its earlier boots have lasted.
    past: Duration,
    pub allocations: Vec<Allocation>,
}

impl Node {
    pub fn new(name: &str, nvml: Option<Nvml>) -> Self {
        Self::of(&named(name), nvml)
    }

    pub fn of(description: &Description, nvml: Option<Nvml>) -> Self {
        let machine = machine(description);
        let vitals = Vitals {
            nvml,
            ..Vitals::default()
        };
        let gpus = machine.gpus.iter().map(|gpu| (gpu.address, vitals.clone()));
        Self {
            layout: Layout::plan(machine.clone(), &Policy::default()),
            signals: HealthSignals {
                gpus: gpus.collect(),
                ..HealthSignals::default()
            },
            machine,
            holds: MaintenanceHolds::default(),
            rules: Rules::default(),
            ledger: Ledger::default(),
            now: Duration::from_secs(100),
            past: Duration::ZERO,
            allocations: Vec::new(),
        }
    }

    /// Four GPUs, of which the first two share the first NIC.
    pub fn nvidia(nvml: Nvml) -> Self {
        let mut node = Self::new("pcie-4gpu-2nic", Some(nvml));
        assert_eq!(node.after(0), NONE);
        node
    }

    pub fn gpu(&mut self, index: usize) -> &mut Vitals {
        let address = self.machine.gpus[index].address;
        self.signals.gpus.get_mut(&address).unwrap()
    }

    pub fn xid(&mut self, index: usize, xid: u32) {
        *self.gpu(index).xids.entry(xid).or_default() += 1;
    }

    pub fn set_link(&mut self, index: usize, up: bool) {
        self.machine.nics[index].ports[0].up = Some(up);
    }

    pub fn order(&mut self, labels: &[(&str, &str)], taints: &[&str], withhold: &str) {
        let labels: BTreeMap<_, _> = labels
            .iter()
            .map(|&(key, value)| (key.into(), value.into()))
            .collect();
        self.holds = MaintenanceHolds::new(
            &labels,
            &taints.iter().map(|&key| key.into()).collect(),
            Withholding::new(withhold, ""),
            Releases::default(),
        );
    }

    pub fn reboot(&mut self) {
        self.restart_agent();
        self.ledger = self.ledger.clone().after_boot();
        self.past += std::mem::take(&mut self.now);
    }

    pub fn restart_agent(&mut self) {
        /// As in a state file, where serde reads no numbers as keys.
        #[derive(serde::Deserialize)]
        struct File {
            #[serde(flatten)]
            ledger: Ledger,
        }
        let file: File =
            serde_json::from_slice(&serde_json::to_vec(&self.ledger).unwrap()).unwrap();
        self.ledger = file.ledger;
        for vitals in self.signals.gpus.values_mut() {
            vitals.xids.clear();
            vitals.double_bit_errors = 0;
        }
    }

    pub fn scan(&mut self, seconds_later: u64) -> Topology {
        self.now += Duration::from_secs(seconds_later);
        self.layout = self
            .layout
            .update(self.machine.clone(), &Policy::default(), &[]);
        let mut topology = self.layout.topology();
        let now = Now {
            uptime: self.now,
            time: Timestamp::UNIX_EPOCH + self.past + self.now,
        };
        self.ledger
            .observe(&topology, &self.signals, &self.holds, &self.rules, now);
        self.ledger
            .note_holders(&topology.machine, &self.allocations, now);
        self.ledger
            .judge(&mut topology, &self.holds, &self.rules, self.now);
        topology
    }

    /// The unhealthy pairs as `POSITION CAUSE`.
    pub fn after(&mut self, seconds: u64) -> Vec<String> {
        let pairs = self.scan(seconds).pairs.into_iter().enumerate();
        let unhealthy = pairs.filter(|(_, pair)| !pair.healthy);
        unhealthy
            .map(|(position, pair)| format!("{position} {}", pair.cause.unwrap()))
            .collect()
    }

    /// How long it takes from now until every pair is healthy.
    pub fn seconds_to_return(&mut self) -> u64 {
        (0..10_000)
            .find(|&second| self.after(second.min(1)).is_empty())
            .unwrap()
    }
}
