//! Holds back a node's first pairs while its ports come up.
//!
//! A pod keeps its NICs for life, so one that starts between two ports would stay on the first.
//! An unused port looks just like one that is training, so the wait is bounded, and once it is
//! over it does not start again before the next boot.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Rules;
use crate::{Code, Finding, Machine, Nic, NicAddress, Pair, PciAddress, Severity, Topology};

/// A port that has a link is known to be cabled, so it is worth this many times the wait.
const SUBNET_MANAGER_WAITS: u32 = 5;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PortWait {
    /// The GPUs whose pairs may still have to wait.
    new_gpus: BTreeSet<PciAddress>,
    /// How far each NIC has got.
    stages: BTreeMap<NicAddress, Stage>,
    /// When one last got further.
    last_progress: Duration,
    /// The time is up for NICs below this stage.
    given_up_below: Stage,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Stage {
    #[default]
    NoDriver,
    NoLink,
    AwaitsSubnetManager,
    Up,
}

impl Stage {
    fn of(nic: &Nic) -> Self {
        match nic {
            Nic { rdma: false, .. } => Self::NoDriver,
            _ if nic.ports.iter().any(|port| port.awaits_subnet_manager) && nic.is_down() => {
                Self::AwaitsSubnetManager
            }
            _ if nic.is_down() => Self::NoLink,
            _ => Self::Up,
        }
    }
}

impl PortWait {
    pub fn is_over(&self) -> bool {
        self.new_gpus.is_empty()
    }

    pub fn note_new_gpu(&mut self, gpu: PciAddress) {
        self.new_gpus.insert(gpu);
    }

    /// Ends the wait for the healthy pairs, unless a port that others wait for could still move them.
    pub fn note_offered(&mut self, topology: &Topology) {
        let is_waiting = |pair| !self.awaited(pair, &topology.machine).is_empty();
        if self.given_up_below == Stage::NoDriver && topology.pairs.iter().any(is_waiting) {
            return;
        }
        // With `nicDown: warn` a pair is healthy before any port is up, and the first could still move it.
        let has_link = |pair: &Pair| {
            let mut own = pair.nics.iter().filter_map(|nic| topology.machine.nic(nic));
            pair.nics.is_empty() || own.any(|nic| !nic.is_down())
        };
        for pair in topology
            .pairs
            .iter()
            .filter(|pair| pair.healthy && has_link(pair))
        {
            self.new_gpus.remove(&pair.gpu);
        }
        if self.is_over() {
            *self = Self::default();
        }
    }

    pub fn observe(&mut self, machine: &Machine, rules: &Rules, now: Duration) {
        if self.is_over() {
            return;
        }
        for nic in &machine.nics {
            let stage = Stage::of(nic);
            if self.stages.get(&nic.address) < Some(&stage) {
                self.stages.insert(nic.address.clone(), stage);
                self.last_progress = now;
            }
        }
        self.given_up_below = match now.saturating_sub(self.last_progress) {
            waited if waited < rules.port_wait => Stage::NoDriver,
            waited if waited < longest_wait(rules) => Stage::AwaitsSubnetManager,
            _ => Stage::Up,
        };
    }

    /// The NICs that the pair waits for. One whose NICs are all down is left to the rule for that.
    pub fn awaited<'a>(&self, pair: &Pair, machine: &'a Machine) -> Vec<&'a Nic> {
        let own = || pair.nics.iter().filter_map(|nic| machine.nic(nic));
        if !self.new_gpus.contains(&pair.gpu) || own().all(Nic::is_down) {
            return Vec::new();
        }
        let others = pair
            .awaited_nics
            .iter()
            .filter(|nic| !pair.nics.contains(nic));
        own()
            .chain(others.filter_map(|nic| machine.nic(nic)))
            .filter(|nic| {
                !nic.missing && (self.given_up_below..Stage::Up).contains(&Stage::of(nic))
            })
            .collect()
    }

    pub fn findings(&self, topology: &Topology, rules: &Rules) -> Vec<Finding> {
        let awaited = topology
            .pairs
            .iter()
            .flat_map(|pair| self.awaited(pair, &topology.machine));
        let nics = BTreeMap::from_iter(awaited.map(|nic| (&nic.address, nic)));
        let finding = |nic: &Nic| {
            let (state, wait) = match Stage::of(nic) {
                Stage::NoDriver => ("has no RDMA device yet", rules.port_wait),
                Stage::AwaitsSubnetManager => ("waits for the subnet manager", longest_wait(rules)),
                _ => ("has no link yet", rules.port_wait),
            };
            let message = format!(
                "{} {state}. The pairs that it would improve are offered when it is up, or {} s after \
                 the last port came up.",
                nic.name(),
                wait.as_secs()
            );
            let fix =
                "If the port is unused, add it to nics.exclude, so that no pair waits for it.";
            Severity::Info
                .finding(Code::NicTraining, &nic.address, message)
                .fix(fix)
        };
        nics.into_values().map(finding).collect()
    }
}

fn longest_wait(rules: &Rules) -> Duration {
    rules.port_wait.saturating_mul(SUBNET_MANAGER_WAITS)
}
