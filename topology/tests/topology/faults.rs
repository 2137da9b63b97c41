//! Unsteady links, what a fault calls for, and what is remembered of it.

use std::fs;

use topo_topology::health::{
    LinkCounter, MaintenanceHolds, NicDown, Nvml, RasCounts, RecoveryAction, Releases, Withholding,
};
use topo_topology::read::{self, Folder};
use topo_topology::{Allocation, NotOffered, Severity, Topology, join};

use crate::machines::*;
use crate::watched_node::{GRACE, Node, QUIET};

const HOUR: u64 = 3600;

/// Well past its boot. Pair N has NIC N, and the first pair is held.
fn node(machine: &str) -> Node {
    let mut node = Node::new(machine, (machine == "hgx-h100").then_some(Nvml::Well));
    let topology = node.scan(0);
    node.machine.nics.retain(|nic| {
        topology
            .pairs
            .iter()
            .any(|pair| pair.nics == [nic.address.clone()])
    });
    node.layout = topo_topology::Layout::plan(node.machine.clone(), &Default::default());
    node.allocations = vec![Allocation {
        pod_uid: Some("holder".into()),
        gpus: vec![topology.pairs[0].gpu],
        nics: topology.pairs[0].nics.clone(),
        ..Allocation::default()
    }];
    node.scan(HOUR);
    node
}

impl Node {
    fn flap(&mut self, nic: usize, seconds: u64) {
        self.set_link(nic, false);
        self.scan(60);
        self.scan(seconds);
        self.set_link(nic, true);
    }

    fn count(&mut self, counter: LinkCounter, value: u64) {
        let nic = self.machine.nics[0].address.clone();
        self.signals
            .links
            .entry(nic)
            .or_default()
            .insert(counter, value);
    }

    /// The first pair as `well`, `degraded CODE` or `out CAUSE`, and its remedy.
    fn first(&mut self, seconds: u64) -> String {
        let topology = self.scan(seconds);
        let (pair, degradation) = topology.degradations()[0];
        let state = match (&pair.cause, degradation) {
            (Some(cause), _) => format!("out {cause}"),
            (None, Some(finding)) => format!("degraded {}", finding.code),
            (None, None) => "well".to_owned(),
        };
        join(
            [state]
                .into_iter()
                .chain(pair.remedy.map(|it| it.to_string())),
            " ",
        )
    }

    /// The causes, the latest first, with a `!` for one that goes on.
    fn history(&mut self) -> String {
        let topology = self.scan(0);
        let episodes = self
            .ledger
            .devices(&topology)
            .into_iter()
            .flat_map(|device| device.history);
        join(
            episodes.map(|it| it.cause + if it.until.is_none() { "!" } else { "" }),
            " ",
        )
    }

    fn marks(&mut self) -> usize {
        let topology = self.scan(0);
        self.ledger
            .past_faults(&self.allocations[0], &topology.machine)
            .len()
    }

    fn release(&mut self, entries: &str) {
        self.holds = MaintenanceHolds::new(
            &Default::default(),
            &Default::default(),
            Withholding::default(),
            Releases::new(entries),
        );
    }

    fn passing_xid(&mut self, gpus: &[usize]) {
        gpus.iter().for_each(|&gpu| self.xid(gpu, 39));
        self.scan(1);
        self.scan(HOUR);
    }
}

fn advice(topology: &Topology) -> Vec<&str> {
    let errors = topology
        .machine
        .findings
        .iter()
        .filter(|it| it.severity == Severity::Error);
    errors.filter_map(|it| it.fix.as_deref()).collect()
}

#[test]
fn a_port_that_is_down_for_twenty_seconds_again_and_again_is_degraded_and_then_out() {
    let mut node = node("mi300x");
    let states = [(); 5].map(|()| {
        node.flap(0, 20);
        node.restart_agent();
        node.first(1)
    });
    assert_eq!(
        states[..3],
        ["well", "degraded NicFlapping", "out NicFlapping"]
    );
    let topology = node.scan(0);
    assert!(advice(&topology)[0].starts_with("Clean or replace its cable"));
    assert_eq!(
        [node.first(QUIET - 1), node.first(1), node.first(HOUR)],
        ["out NicFlapping", "degraded NicFlapping", "well"]
    );
    let topology = node.scan(0);
    let history = &node.ledger.devices(&topology)[0].history;
    assert_eq!(
        Vec::from_iter(history.iter().map(|it| it.count)),
        [None, Some(5)]
    );
    assert_eq!(node.marks(), 1);
}

#[test]
fn a_flap_counts_once_whether_a_look_or_a_counter_shows_it() {
    let mut node = node("hgx-h100");
    node.count(LinkCounter::LinkDowned, 200);
    assert_eq!(node.first(1), "well");
    node.flap(0, 5);
    node.count(LinkCounter::LinkDowned, 201);
    assert_eq!(node.first(1), "well");
    // Somebody has cleared the counter.
    node.count(LinkCounter::LinkDowned, 0);
    assert_eq!(node.first(1), "well");
    node.count(LinkCounter::LinkDowned, 1);
    assert_eq!(node.first(1), "degraded NicFlapping");

    let mut lenient = node.clone();
    lenient.rules.nic_down = NicDown::Warn;
    let states = [node, lenient].map(|mut node| {
        node.count(LinkCounter::LinkDowned, u64::MAX);
        node.first(1)
    });
    assert_eq!(states, ["out NicFlapping", "degraded NicFlapping"]);
}

#[test]
fn a_link_that_never_stops_flapping_calls_for_an_inspection_until_it_is_released() {
    let mut node = node("mi300x");
    (0..15).for_each(|_| {
        node.flap(0, 5);
        node.scan(1);
    });
    assert_eq!(node.first(0), "out NicFlapping Inspection");
    let mut mended = node.clone();
    mended.scan(QUIET);
    assert_eq!(mended.first(0), "degraded NicFlapping");
    node.release(&format!("{}@1", node.machine.nics[0].address));
    assert_eq!(
        [node.first(0), node.history()],
        ["well", "NicFlapping NicFlapped"]
    );
}

#[test]
fn moves_into_pods_boots_and_upgrades_are_no_flaps_and_a_tenant_quarantines_no_nic() {
    let mut node = node("mi300x");
    for _ in 0..6 {
        node.flap(0, 5);
        node.machine.nics[0].in_pod ^= true;
        node.scan(1);
        node.scan(HOUR / 10);
    }
    node.order(&[], &["amd-gpu-driver-upgrade"], "");
    node.count(LinkCounter::CarrierDown, 0);
    node.scan(1);
    node.order(&[], &[], "");
    node.scan(HOUR);
    node.count(LinkCounter::CarrierDown, 9);
    node.scan(1);
    node.reboot();
    for downs in 0..4 {
        node.count(LinkCounter::CarrierDown, downs);
        node.scan(30);
    }
    assert_eq!([node.first(HOUR / 10), node.history()], ["well", ""]);

    node.machine.nics[0].in_pod = true;
    for round in 1..=5 {
        node.scan(HOUR);
        node.scan(HOUR);
        node.count(LinkCounter::CarrierDown, 10 * round);
        assert_eq!(node.first(1), "out NicFlapping");
    }
    assert_eq!(node.first(2 * HOUR), "well");
}

#[test]
fn each_error_counter_has_its_limit() {
    use LinkCounter::*;
    for (counter, most, seconds, state) in [
        (SymbolErrors, 120, HOUR, "out NicErrors"),
        (IntegrityErrors, 0, HOUR, "out NicErrors"),
        (BufferOverruns, 0, HOUR, "out NicErrors"),
        (Recoveries, 5, 60, "degraded NicErrors"),
        (ReceiveErrors, 600, 60, "degraded NicErrors"),
    ] {
        let mut node = node("hgx-h100");
        for round in 0..4 {
            node.count(counter, 5000 + round * most);
            assert_eq!(node.first(seconds), "well", "{counter:?}");
        }
        node.count(counter, 5001 + 3 * most);
        assert_eq!(node.first(seconds - 1), state);
        assert_eq!(node.first(HOUR), "well");
    }
}

#[test]
fn sysfs_gives_each_links_counters_and_each_devices_serial() {
    for (name, file, counter, serials) in [
        (
            "hgx-h100",
            "infiniband/NAME/ports/1/counters/link_downed",
            LinkCounter::LinkDowned,
            0,
        ),
        (
            "mi300x",
            "net/INTERFACE/carrier_down_count",
            LinkCounter::CarrierDown,
            8,
        ),
    ] {
        let root = render(&named(name), 0);
        let topology = paired(read_root(root.path()));
        let nic = topology.machine.nic(&topology.pairs[0].nics[0]).unwrap();
        let file = file
            .replace("NAME", &nic.name())
            .replace("INTERFACE", nic.netdev.as_deref().unwrap_or_default());
        let file = root
            .path()
            .join(format!("sys/bus/pci/devices/{}/{file}", nic.address));
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "7\n").unwrap();
        let signals = read::health_signals(&Folder(root.path()), &topology.machine);
        assert_eq!(signals.links[&nic.address], [(counter, 7)].into());
        assert_eq!(
            signals.serials.len(),
            serials + topology.machine.nics.iter().filter(|it| it.rdma).count()
        );
    }
}

#[test]
fn each_fault_has_one_piece_of_advice_and_a_remedy_once_it_lasts() {
    type Damage = fn(&mut Node);
    let needs = |action| Some(Nvml::Needs(action));
    let cases: [(Damage, _, u64, &str, &str); 9] = [
        (
            |node| node.xid(0, 48),
            needs(RecoveryAction::Reset),
            0,
            "out GpuXid GpuReset",
            "nvidia-smi -r",
        ),
        (
            |node| node.xid(0, 48),
            Some(Nvml::Answers),
            0,
            "out GpuXid GpuReset",
            "nvidia-smi -r",
        ),
        (
            |node| node.xid(0, 79),
            Some(Nvml::Answers),
            0,
            "out GpuXid Reboot",
            "reboot",
        ),
        (
            |node| node.xid(0, 48),
            Some(Nvml::Well),
            0,
            "out GpuXid",
            "returns by itself",
        ),
        (
            |node| node.xid(0, 64),
            needs(RecoveryAction::Replacement),
            0,
            "out GpuXid Inspection",
            "replaced",
        ),
        (
            |node| node.gpu(0).off_bus = true,
            Some(Nvml::Lost),
            4,
            "out GpuMissing Reboot",
            "reboot",
        ),
        (
            |node| {
                node.xid(0, 79);
                node.machine.gpus.remove(0);
            },
            Some(Nvml::Lost),
            0,
            "out GpuXid Reboot",
            "reboot",
        ),
        (
            |_| {},
            Some(Nvml::Hung),
            60,
            "out DriverHung Reboot",
            "reboot",
        ),
        (
            |node| {
                node.set_link(0, false);
                node.scan(0);
                node.now += std::time::Duration::from_secs(GRACE);
            },
            Some(Nvml::Well),
            60,
            "out NicDown Inspection",
            "cable",
        ),
    ];
    for (damage, nvml, seconds, state, word) in cases {
        let mut node = node("hgx-h100");
        node.gpu(0).nvml = nvml;
        damage(&mut node);
        node.scan(0);
        if seconds > 0 {
            assert_eq!(node.scan(seconds - 1).pairs[0].remedy, None, "{state}");
        }
        node.restart_agent();
        assert_eq!(node.first(1), state);
        let topology = node.scan(0);
        assert!(
            matches!(advice(&topology)[..], [only] if only.contains(word)),
            "{:?}",
            advice(&topology)
        );
        assert_eq!(
            node.ledger.devices(&topology)[0].remedy,
            topology.pairs[0].remedy
        );
        assert_eq!(topology.pairs.iter().filter(|pair| pair.healthy).count(), 7);
    }
}

#[test]
fn a_reboot_that_has_not_helped_is_not_asked_for_again() {
    let mut node = node("mi300x");
    node.rules.repeat_limit = 0;
    node.gpu(0).off_bus = true;
    node.scan(0);
    assert_eq!(node.first(4), "out GpuMissing Reboot");
    node.reboot();
    assert_eq!(
        [node.first(30), node.history()],
        ["out GpuMissing", "GpuMissing"]
    );
    assert_eq!(
        [node.first(600), node.history()],
        ["out GpuMissing Inspection", "GpuMissing! GpuMissing"]
    );
    assert!(advice(&node.scan(0))[0].starts_with("A reboot has not mended it."));

    node.gpu(0).off_bus = false;
    assert_eq!(
        [node.first(1), node.first(1), node.history()],
        ["well", "well", "GpuMissing GpuMissing"]
    );
    node.gpu(0).off_bus = true;
    node.scan(0);
    assert_eq!(node.first(4), "out GpuMissing Reboot");

    node.reboot();
    node.gpu(0).off_bus = false;
    assert_eq!(node.first(60), "well");
    node.gpu(0).off_bus = true;
    node.scan(60);
    assert_eq!(
        node.first(4),
        "out GpuMissing Inspection",
        "it has worked for a moment only"
    );
}

#[test]
fn a_reboot_answers_the_call_for_it_while_an_upgrade_has_failed() {
    let mut node = node("hgx-h100");
    node.gpu(0).off_bus = true;
    node.scan(0);
    node.scan(4);
    node.order(
        &[("nvidia.com/gpu-driver-upgrade-state", "upgrade-failed")],
        &[],
        "",
    );
    assert_eq!(node.history(), "GpuMissing!");
    node.reboot();
    assert_eq!(node.history(), "GpuMissing");
}

#[test]
fn work_on_a_device_or_its_driver_calls_for_no_reboot_and_costs_no_strike() {
    type Step = fn(&mut Node);
    let withhold: Step = |node| node.order(&[], &[], "all");
    let cases: [(Step, Step); 4] = [
        (withhold, |node| {
            node.machine.gpus[0].not_offered = Some(NotOffered::NoDriver)
        }),
        (withhold, |node| node.gpu(0).off_bus = true),
        (withhold, |node| drop(node.machine.nics.remove(0))),
        (
            |node| {
                node.order(
                    &[("network.nvidia.com/operator.mofed.wait", "true")],
                    &[],
                    "",
                )
            },
            |node| node.machine.nics[0].rdma = false,
        ),
    ];
    for (begin, work) in cases {
        let mut node = node("mi300x");
        node.rules.repeat_limit = 1;
        let whole = node.clone();
        begin(&mut node);
        node.scan(1);
        work(&mut node);
        node.scan(1);
        assert_eq!(node.scan(HOUR).pairs[0].remedy, None);
        (node.machine, node.signals, node.holds) = (whole.machine, whole.signals, whole.holds);
        assert_eq!(
            [node.first(1), node.first(60), node.history()],
            ["well", "well", ""]
        );
    }
}

#[test]
fn only_the_time_in_which_a_fault_is_seen_makes_it_a_lasting_one() {
    let mut hung = node("hgx-h100");
    for (state, seconds, expected) in [
        (Nvml::Hung, 0, "out DriverHung"),
        (Nvml::Unknown, HOUR, "out DriverHung"),
        (Nvml::Hung, 0, "out DriverHung"),
        (Nvml::Hung, 60, "out DriverHung Reboot"),
        (Nvml::Unknown, 1, "out DriverHung Reboot"),
        (Nvml::Hung, 1, "out DriverHung Reboot"),
    ] {
        hung.gpu(0).nvml = Some(state);
        assert_eq!(hung.first(seconds), expected);
    }

    let mut down = node("mi300x");
    down.set_link(0, false);
    (0..3).for_each(|_| drop(down.scan(HOUR)));
    down.machine.nics[0].rdma = false;
    assert_eq!(
        [down.first(1), down.first(60)],
        ["out NicNoRdma Inspection", "out NicNoRdma Reboot"]
    );

    let mut upgraded = node("mi300x");
    upgraded.gpu(0).off_bus = true;
    upgraded.scan(1);
    upgraded.order(&[], &["amd-gpu-driver-upgrade"], "");
    upgraded.scan(1);
    upgraded.order(&[], &[], "");
    assert_eq!(
        [upgraded.first(HOUR), upgraded.first(599), upgraded.first(1)],
        ["out GpuMissing", "out GpuMissing", "out GpuMissing Reboot"]
    );
}

#[test]
fn the_errors_before_a_reset_call_for_no_inspection_after_it() {
    let mut node = node("hgx-h100");
    node.gpu(0).nvml = Some(Nvml::Needs(RecoveryAction::Reset));
    for _ in 0..2 {
        node.xid(0, 48);
        assert_eq!(node.first(HOUR), "out GpuXid GpuReset");
    }
    node.gpu(0).nvml = Some(Nvml::Well);
    assert_eq!([node.first(1), node.first(QUIET)], ["out GpuXid", "well"]);
}

#[test]
fn outages_of_a_switch_quarantine_no_nic() {
    let mut node = node("mi300x");
    for _ in 0..5 {
        node.flap(0, 300);
        node.scan(1);
        node.scan(HOUR);
    }
    assert_eq!(node.first(0), "well");
}

#[test]
fn a_repeat_offender_stays_out_over_a_reboot_until_it_is_released_or_replaced() {
    let mut node = node("hgx-h100");
    node.passing_xid(&[0]);
    node.scan(24 * HOUR);
    for _ in 0..2 {
        node.passing_xid(&[0]);
        assert_eq!(node.first(0), "well");
        node.reboot();
    }
    node.passing_xid(&[0]);
    node.reboot();
    assert_eq!(node.first(100 * HOUR), "out RepeatedFaults Inspection");
    assert_eq!(
        node.history(),
        "RepeatedFaults! GpuXid GpuXid GpuXid GpuXid"
    );
    assert!(matches!(advice(&node.scan(0))[..], [only] if only.contains("kubectl topo release")));

    let mut replaced = node.clone();
    replaced.machine.gpus[0].uuid = Some("GPU-new".into());
    assert_eq!([replaced.first(0), replaced.history()], ["well", ""]);

    node.release(&format!("nonsense, {}@monday", node.machine.gpus[0].address).to_uppercase());
    assert_eq!(
        [node.first(0), node.history()],
        ["well", "RepeatedFaults GpuXid GpuXid GpuXid GpuXid"]
    );
    (0..3).for_each(|_| node.passing_xid(&[0]));
    assert_eq!(
        node.first(0),
        "out RepeatedFaults Inspection",
        "an entry releases once"
    );
}

#[test]
fn faults_that_many_devices_have_at_once_quarantine_none() {
    let mut node = node("hgx-h100");
    for _ in 0..4 {
        (0..3).for_each(|gpu| node.xid(gpu, 39));
        node.scan(1);
        node.passing_xid(&[3]);
        node.scan(HOUR);
    }
    assert_eq!(node.after(0), NONE);
}

#[test]
fn a_pod_stays_marked_for_a_fault_in_its_time_only() {
    let mut node = node("mi300x");
    let mut errors = |count| {
        let counts = RasCounts {
            uncorrectable: count,
            ..RasCounts::default()
        };
        node.gpu(0).ras.insert("umc".into(), counts);
        assert_eq!(
            [node.first(1), node.first(HOUR)],
            ["out GpuUncorrectableError", "well"]
        );
        node.marks()
    };
    assert_eq!(
        [errors(1), errors(2)],
        [0, 1],
        "the first was there before Topo"
    );
    node.gpu(0).ras.clear();
    node.reboot();
    assert_eq!(node.marks(), 1);
    node.allocations[0].pod_uid = Some("next".into());
    assert_eq!(node.marks(), 0);
}

#[test]
fn the_reason_for_withholding_stands_with_the_pair() {
    let mut node = node("mi300x");
    let withheld = Withholding::new(
        "05:00.0,all",
        "\u{feff}a note\r\nALL: reset\r\n 0000:05:00.0: RMA: 7.\u{1b}\r\n",
    );
    node.holds = MaintenanceHolds::new(
        &Default::default(),
        &Default::default(),
        withheld,
        Releases::default(),
    );
    let reasons = node
        .scan(0)
        .pairs
        .into_iter()
        .filter_map(|pair| pair.reason);
    assert_eq!(
        Vec::from_iter(reasons.take(2)),
        [
            "an admin has withheld it: RMA: 7",
            "an admin has withheld it: reset"
        ]
    );
}
