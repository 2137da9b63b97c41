//! A node whose ports come up one after another.

use std::time::Duration;

use fastrand::Rng;
use topo_sim::random_machine;
use topo_topology::health::{HealthSignals, Ledger, MaintenanceHolds, Now, Rules};
use topo_topology::{Layout, Machine, Pair, Policy, Port, Topology};

use crate::machines::*;

const DOWN: u8 = 1;
const INITIALIZING: u8 = 2;
const ACTIVE: u8 = 4;
const WAIT: u64 = 120;

struct Node {
    cabled: Machine,
    machine: Machine,
    layout: Option<Layout>,
    ledger: Ledger,
    rules: Rules,
    now: Duration,
}

impl Node {
    /// With every port down, long after the kernel's start.
    fn new(cabled: Machine) -> Self {
        let mut node = Self {
            machine: cabled.clone(),
            cabled,
            layout: None,
            ledger: Ledger::default(),
            rules: Rules::default(),
            now: Duration::from_secs(5000),
        };
        node.set(0..node.machine.nics.len(), DOWN);
        node
    }

    fn set(&mut self, nics: impl IntoIterator<Item = usize>, state: u8) {
        for nic in nics {
            let mut changed = self.cabled.nics[nic].clone();
            changed.ports = vec![Port::new(1, Some(state))];
            changed.rate_gbps.take_if(|_| state != ACTIVE);
            self.machine.nics[nic] = changed;
        }
    }

    /// By an agent that has restarted in the meantime.
    fn scan(&mut self, seconds_later: u64) -> Topology {
        self.now += Duration::from_secs(seconds_later);
        self.ledger = serde_json::from_value(serde_json::to_value(&self.ledger).unwrap()).unwrap();
        let (machine, policy) = (self.machine.clone(), Policy::default());
        let layout = match &self.layout {
            Some(known) => known.update(machine, &policy, &[]),
            None => Layout::plan(machine, &policy),
        };
        let mut topology = self.layout.insert(layout).topology();
        let (holds, rules) = (MaintenanceHolds::default(), self.rules.clone());
        self.ledger.observe(
            &topology,
            &HealthSignals::default(),
            &holds,
            &rules,
            Now {
                uptime: self.now,
                ..Now::default()
            },
        );
        self.ledger.judge(&mut topology, &holds, &rules, self.now);
        topology
    }

    fn offered(&mut self, seconds_later: u64) -> Vec<Pair> {
        let mut pairs = self.scan(seconds_later).pairs;
        pairs.retain(|pair| pair.healthy);
        pairs
    }
}

#[test]
fn in_any_order_of_ports_no_pair_is_offered_before_it_has_its_own_nics() {
    let servers = ["hgx-h100", "mi300x", "gb200", "gb300", "pcie-4gpu-2nic"];
    let mut machines = Vec::from(servers.map(|name| machine(&named(name))));
    machines.push(read_file(&layout("pcie-roce.tar.gz")));
    machines.extend((0..20).map(|seed| random_machine(&mut Rng::with_seed(seed), 4, 1)));
    for (number, cabled) in machines.into_iter().enumerate() {
        let complete = paired(cabled.clone());
        for seed in 0..3 {
            let (mut node, mut rng) = (Node::new(cabled.clone()), Rng::with_seed(seed));
            let mut order = Vec::from_iter(0..cabled.nics.len());
            rng.shuffle(&mut order);
            // The agent starts before the first port is up, or between two.
            node.set(order.drain(..rng.usize(..order.len())), ACTIVE);
            let mut offered = node.offered(0);
            for nic in order {
                for pair in &offered {
                    let own = &complete.pair(&pair.id).unwrap().nics;
                    assert_eq!(&pair.nics, own, "machine {number}, seed {seed}");
                    assert!(
                        own.iter()
                            .all(|nic| !node.machine.nic(nic).unwrap().is_down())
                    );
                }
                node.set([nic], ACTIVE);
                offered = node.offered(rng.u64(1..WAIT));
            }
            assert_eq!(offered, complete.pairs, "machine {number}, seed {seed}");
        }
    }
}

fn without_first_port(state: u8) -> Node {
    let mut node = Node::new(machine(&named("pcie-4gpu-2nic")));
    node.set([0], state);
    node.set([1], ACTIVE);
    node
}

#[test]
fn a_port_that_never_comes_up_delays_only_its_own_pairs_and_not_for_ever() {
    for (state, wait, said) in [
        (DOWN, WAIT, "no link"),
        (INITIALIZING, 5 * WAIT, "subnet manager"),
    ] {
        let mut node = without_first_port(state);
        let waiting = node.scan(0);
        let causes = Vec::from_iter(waiting.pairs.iter().map(|pair| pair.cause.as_deref()));
        assert_eq!(
            causes,
            [Some("NicTraining"), Some("NicTraining"), None, None]
        );
        let mut findings = waiting.machine.findings.iter();
        assert!(findings.any(|it| it.code == "NicTraining" && it.message.contains(said)));
        assert_eq!(node.offered(wait - 1).len(), 2);
        assert_eq!(node.offered(1).len(), 4);
        assert!(!codes(&node.scan(1)).contains(&"NicTraining"));
    }
}

#[test]
fn a_driver_that_takes_its_nics_one_by_one_is_waited_for() {
    let mut node = without_first_port(DOWN);
    (node.machine.nics[0].rdma, node.machine.nics[0].ports) = (false, Vec::new());
    assert_eq!(node.offered(0).len(), 2);
    node.set([0], DOWN);
    assert_eq!(node.offered(WAIT - 1).len(), 2);
    assert_eq!(node.offered(WAIT - 1).len(), 2);
    node.set([0], ACTIVE);
    assert_eq!(wiring(&node.scan(1)), wiring(&paired(node.cabled.clone())));
}

#[test]
fn after_a_reboot_a_pair_waits_for_its_second_plane() {
    let mut node = Node::new(machine(&named("gb300")));
    node.layout = Some(Layout::plan(node.cabled.clone(), &Policy::default()));
    node.set([0], ACTIVE);
    assert_eq!(node.offered(0), []);
    node.set([1], ACTIVE);
    assert_eq!(node.offered(5).len(), 1);
}

#[test]
fn a_pair_that_has_been_offered_never_waits_again() {
    let mut node = without_first_port(DOWN);
    node.scan(0);
    assert_eq!(node.offered(WAIT).len(), 4);
    node.set([0], INITIALIZING);
    assert_eq!(node.offered(1).len(), 4);
}

#[test]
fn an_upgrade_withdraws_no_pair_beside_an_unused_port() {
    let mut node = without_first_port(DOWN);
    node.scan(0);
    let mut stored = serde_json::to_value(&node.ledger).unwrap();
    stored.as_object_mut().unwrap().remove("portWait").unwrap();
    node.ledger = serde_json::from_value(stored).unwrap();
    assert_eq!(node.offered(1).len(), 4);
}

#[test]
fn the_first_port_draws_no_other_pairs_where_a_dark_one_is_only_a_warning() {
    let mut node = Node::new(machine(&named("hgx-h100")));
    node.rules.nic_down = topo_topology::health::NicDown::Warn;
    let complete = paired(node.cabled.clone());
    assert_eq!(node.offered(0).len(), 8);
    let first = &complete.pairs[0].nics[0];
    node.set(
        node.cabled
            .nics
            .iter()
            .position(|nic| nic.address == *first),
        ACTIVE,
    );
    for pair in node.offered(5) {
        assert_eq!(pair.nics, complete.pair(&pair.id).unwrap().nics);
    }
}
