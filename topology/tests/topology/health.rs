//! When pairs turn unhealthy, and when they return.

use std::fs;
use std::time::Duration;

use topo_topology::health::{NicDown, Nvml, RecoveryAction, Rules, UpgradeEviction};
use topo_topology::read::{self, Folder};
use topo_topology::{NotOffered, Severity};

use crate::machines::*;
use crate::watched_node::{GRACE, Node, QUIET, SETTLE};

#[test]
fn a_lost_gpu_stays_listed_and_leaves_the_others_as_they_were() {
    type Loss = fn(&mut Node);
    let losses: [(&str, Loss); 5] = [
        ("1 GpuMissing", |node| drop(node.machine.gpus.remove(1))),
        ("1 GpuMissing", |node| node.gpu(1).off_bus = true),
        ("1 GpuLost", |node| node.gpu(1).nvml = Some(Nvml::Lost)),
        ("1 DriverHung", |node| node.gpu(1).nvml = Some(Nvml::Hung)),
        ("1 GpuNeedsRecovery", |node| {
            node.gpu(1).nvml = Some(Nvml::Needs(RecoveryAction::Reboot))
        }),
    ];
    for (expected, lose) in losses {
        let mut node = Node::nvidia(Nvml::Well);
        let (whole, before) = (node.clone(), node.scan(0));
        lose(&mut node);
        assert_eq!(node.after(0), [expected]);
        let topology = node.scan(86_400);
        assert_eq!(wiring(&topology), wiring(&before));
        assert_eq!(topology.pairs[1].id, before.pairs[1].id);
        assert_eq!(codes(&topology)[0], &expected[2..]);

        (node.machine, node.signals) = (whole.machine, whole.signals);
        assert!(codes(&node.scan(0)).contains(&"Recovering"));
        assert_eq!(node.seconds_to_return(), SETTLE);
        assert_eq!(node.scan(0), before);
    }
}

#[test]
fn the_xids_of_applications_take_out_nothing_unless_the_settings_say_so() {
    let mut node = Node::nvidia(Nvml::Well);
    for xid in [13, 31, 43, 45, 68, 94, 109] {
        node.xid(0, xid);
        assert_eq!(node.after(1), NONE);
    }
    node.rules.ignored_xids = [48].into();
    node.xid(0, 48);
    assert_eq!(node.after(1), NONE);
    node.xid(0, 13);
    assert_eq!(node.after(1), ["0 GpuXid"]);
}

#[test]
fn harmless_xids_take_out_nothing_and_an_nvlink_error_goes_by_the_recovery_action() {
    let mut node = Node::nvidia(Nvml::Well);
    let harmless = [37, 38, 44, 66, 67, 152, 153, 157]
        .into_iter()
        .chain(160..=165);
    for xid in harmless.chain(144..=150) {
        node.xid(0, xid);
        assert_eq!(node.after(1), NONE, "{xid}");
    }
    node.gpu(0).nvml = Some(Nvml::Needs(RecoveryAction::Reset));
    node.xid(1, 156);
    assert_eq!(node.after(1), ["0 GpuNeedsRecovery", "1 GpuXid"]);
}

#[test]
fn the_chart_ignores_the_same_xids_as_the_default_rules() {
    let values = include_str!("../../../charts/topo/values.yaml");
    let list = values.split_once("ignoredXids:").unwrap().1;
    let list = list.split_inclusive(']').next().unwrap();
    let xids: Vec<u32> = serde_json::from_str(list).unwrap();
    assert_eq!(xids, Vec::from_iter(Rules::default().ignored_xids));
}

#[test]
fn pairs_wait_for_fabric_manager_and_need_no_further_wait_at_boot() {
    let waiting = Some(Nvml::Needs(RecoveryAction::FabricManager));
    let mut node = Node::new("hgx-h100", waiting);
    let all = Vec::from_iter((0..8).map(|pair| format!("{pair} FabricNotReady")));
    assert_eq!([node.after(0), node.after(3600)], [all.clone(), all]);
    assert!(codes(&node.scan(0)).contains(&"FabricNotReady"));
    (0..8).for_each(|gpu| node.gpu(gpu).nvml = Some(Nvml::Well));
    assert_eq!(node.seconds_to_return(), 0);

    node.gpu(3).nvml = waiting;
    assert_eq!(node.after(1), ["3 FabricNotReady"]);
    node.gpu(3).nvml = Some(Nvml::Unknown);
    assert_eq!(node.after(3600), ["3 FabricNotReady"]);
    node.gpu(3).nvml = Some(Nvml::Well);
    assert_eq!(node.seconds_to_return(), SETTLE);
}

#[test]
fn an_error_is_over_once_the_driver_has_asked_for_nothing_for_the_quiet_period() {
    let mut node = Node::nvidia(Nvml::Well);
    node.xid(2, 95);
    for state in [
        Nvml::Needs(RecoveryAction::Reset),
        Nvml::Closed,
        Nvml::Unknown,
    ] {
        node.gpu(2).nvml = Some(state);
        assert_eq!([node.after(0), node.after(3600)], [["2 GpuXid"]; 2]);
    }
    node.gpu(2).nvml = Some(Nvml::Well);
    assert_eq!(node.seconds_to_return(), QUIET);
}

#[test]
fn under_an_old_driver_a_grave_error_lasts_until_the_gpu_can_have_been_reset() {
    let mut node = Node::nvidia(Nvml::Answers);
    node.xid(0, 39);
    assert_eq!(node.seconds_to_return(), QUIET);

    node.gpu(1).double_bit_errors = 1;
    node.scan(0);
    node.restart_agent();
    assert_eq!(
        [node.after(0), node.after(86_400)],
        [["1 GpuUncorrectableError"]; 2]
    );
    let [other, own] = [0, 1].map(|gpu| node.machine.gpus[gpu].address);
    let mut withhold = |entries: String| {
        node.order(&[], &[], &entries);
        node.gpu(1).nvml = Some(Nvml::Closed);
        node.scan(0);
        node.order(&[], &[], "");
        node.gpu(1).nvml = Some(Nvml::Answers);
        node.scan(0);
        node.after(QUIET)
    };
    for entries in [format!("{own}"), format!("all,{other}")] {
        assert_eq!(withhold(entries), ["1 GpuUncorrectableError"]);
    }
    assert_eq!(withhold(format!("all,{own}")), [""; 0]);
}

#[test]
fn each_relapse_doubles_the_wait_until_a_day_has_passed_without_one() {
    let mut node = Node::nvidia(Nvml::Well);
    node.rules.repeat_limit = 0;
    let mut relapse_after = |seconds| {
        node.gpu(0).off_bus = true;
        node.scan(seconds);
        node.gpu(0).off_bus = false;
        node.seconds_to_return() / SETTLE
    };
    assert_eq!(
        [60; 8].map(&mut relapse_after),
        [1, 2, 4, 8, 16, 32, 64, 64]
    );
    assert_eq!(relapse_after(86_400), 1);
}

#[test]
fn a_ras_counter_counts_when_it_changes_and_not_for_ever() {
    for name in ["mi300x", "mi210"] {
        let gpu = format!("{{part: {name}, numa: 0, path: '01:00.0'}}");
        let mut description = small(&[&gpu, "{part: thor2, numa: 0, path: '02:00.0'}"], "");
        let mut node = Node::of(&description, None);
        let mut show = |node: &mut Node, errors, resetting| {
            let gpu = description.gpu_mut("01:00.0").unwrap();
            (gpu.uncorrectable_errors, gpu.resetting) = (errors, resetting);
            let root = render(&description, 0);
            *node.gpu(0) = read::vitals(&Folder(root.path()), &node.machine.gpus[0]);
            node.after(1)
        };
        assert_eq!(
            show(&mut node, 0, true),
            NONE,
            "the counters may never work"
        );
        assert_eq!(show(&mut node, 0, false), NONE);
        assert_eq!(show(&mut node, 2, true), ["0 GpuResetting"]);
        assert_eq!(show(&mut node, 2, false), ["0 GpuUncorrectableError"]);
        assert_eq!(node.seconds_to_return(), QUIET);
        node.restart_agent();
        assert_eq!(show(&mut node, 2, false), NONE);
        assert_eq!(show(&mut node, 0, false), NONE, "the driver was reloaded");
        assert_eq!(show(&mut node, 1, false), ["0 GpuUncorrectableError"]);
    }
}

#[test]
fn a_gpu_whose_configuration_space_is_all_ones_is_off_the_bus() {
    let root = render(&named("mi300x"), 0);
    let gpu = &read_root(root.path()).gpus[0];
    let is_off_bus = |config: &[u8]| {
        let file = format!("sys/bus/pci/devices/{}/config", gpu.address);
        fs::write(root.path().join(file), config).unwrap();
        read::vitals(&Folder(root.path()), gpu).off_bus
    };
    assert!(is_off_bus(&[0xff; 64]));
    assert!(
        !is_off_bus(&[0xff, 0xff, 0xff, 0xff, 6, 0, 0x10, 0]),
        "a virtual function"
    );
    assert!(!is_off_bus(&[]));
}

#[test]
fn a_nic_may_be_down_for_the_grace_period() {
    let mut node = Node::nvidia(Nvml::Well);
    for _ in 0..3 {
        node.set_link(0, false);
        assert_eq!(codes(&node.scan(0))[0], "NicDown");
        assert_eq!(node.after(GRACE - 1), NONE);
        node.set_link(0, true);
        assert_eq!(node.after(1), NONE);
    }
    node.set_link(0, false);
    node.scan(0);
    node.restart_agent();
    assert_eq!(node.after(GRACE), ["0 NicDown", "1 NicDown"]);
    node.set_link(0, true);
    assert_eq!(node.seconds_to_return(), SETTLE);
}

#[test]
fn a_nic_that_comes_up_late_at_boot_has_neither_grace_nor_wait() {
    let mut node = Node::new("pcie-4gpu-2nic", Some(Nvml::Well));
    node.set_link(0, false);
    assert_eq!(node.after(0), ["0 NicDown", "1 NicDown"]);
    node.set_link(0, true);
    assert_eq!(node.after(0), NONE);
}

#[test]
fn a_pair_carries_on_while_one_of_its_nics_is_up() {
    let devices = [
        "{part: mi210, numa: 0, path: '01:00.0'}",
        "{part: thor2, numa: 0, path: '02:00.0'}",
        "{part: thor2, numa: 0, path: '03:00.0'}",
    ];
    let mut node = Node::of(&small(&devices, ""), None);
    node.scan(0);
    for (nic, expected) in [(0, &NONE[..]), (1, &["0 NicDown"])] {
        node.set_link(nic, false);
        assert_eq!(node.after(0), NONE);
        assert_eq!(node.after(GRACE), expected);
    }
}

#[test]
fn a_nic_that_was_down_on_its_way_into_a_pod_is_healthy_there() {
    let mut node = Node::nvidia(Nvml::Well);
    node.set_link(0, false);
    node.scan(0);
    let nic = &mut node.machine.nics[0];
    (nic.in_pod, nic.rdma) = (true, false);
    assert_eq!([node.after(1), node.after(3600)], [NONE; 2]);
}

#[test]
fn warn_keeps_a_pair_whose_link_is_down_but_not_one_whose_nic_is_gone() {
    let mut node = Node::nvidia(Nvml::Well);
    node.rules.nic_down = NicDown::Warn;
    node.set_link(0, false);
    assert_eq!([node.after(0), node.after(GRACE)], [NONE; 2]);
    assert_eq!(node.ledger.changes().len(), 2, "it is told of all the same");
    node.machine.nics.remove(0);
    assert_eq!(node.after(0), ["0 NicMissing", "1 NicMissing"]);
}

#[test]
fn an_admin_names_what_to_withhold_in_any_spelling() {
    let mut node = Node::nvidia(Nvml::Well);
    let uuid = node.scan(0).pairs[3].id.to_uppercase();
    node.order(&[], &[], &format!(" 17:00.0 ,,00000000:97:00.0\n{uuid}"));
    assert_eq!(
        node.after(0),
        ["0 PairWithheld", "2 PairWithheld", "3 PairWithheld"]
    );
    assert!(!codes(&node.scan(0)).contains(&"WithholdUnmatched"));
    node.order(&[], &[], "All");
    assert_eq!(node.after(0).len(), 4);
    node.order(
        &[],
        &[],
        &format!("19:00.0,é-p\u{1b},{}", "x".repeat(100_000)),
    );
    assert_eq!(node.after(0), NONE);
    let finding = &node.scan(0).machine.findings[0];
    assert_eq!(finding.code, "WithholdUnmatched");
    assert!(finding.message.contains("0000:19:00.0") && finding.message.len() < 200);

    let mut partitioned = Node::new("mi300x-cpx", None);
    partitioned.order(&[], &[], "05:00.0-P3");
    assert_eq!(partitioned.after(0), ["3 PairWithheld"]);
    partitioned.order(&[], &[], "E7:00.0");
    assert_eq!(partitioned.after(0).len(), 8);
}

#[test]
fn pairs_are_withdrawn_while_an_operator_works_on_the_driver_and_not_while_it_waits() {
    let state = "nvidia.com/gpu-driver-upgrade-state";
    let mut node = Node::nvidia(Nvml::Well);
    for (label, withdrawn) in [
        ((state, "upgrade-required"), 0),
        ((state, "pod-deletion-required"), 4),
        ((state, "upgrade-failed"), 4),
        ((state, "upgrade-done"), 0),
        (("network.nvidia.com/operator.mofed.wait", "true"), 4),
        (("network.nvidia.com/operator.mofed.wait", "false"), 0),
        (
            ("nvidia.com/ofed-driver-upgrade-state", "drain-required"),
            4,
        ),
        (
            ("nvidia.com/gpu.deploy.dcgm", "x_paused-for-driver-upgrade"),
            4,
        ),
        (("nvidia.com/gpu.deploy.device-plugin", "false"), 0),
    ] {
        node.order(&[label], &["nvidia.com/gpu"], "");
        assert_eq!(node.after(0).len(), withdrawn, "{label:?}");
    }

    node.order(&[], &["amd-gpu-driver-upgrade"], "");
    assert_eq!(node.after(0)[0], "0 DriverUpgrade");
    node.order(&[], &[], "");
    node.machine.gpus[0].not_offered = Some(NotOffered::NoDriver);
    assert_eq!(node.after(60), ["0 GpuNoDriver"]);
    node.machine.gpus[0].not_offered = None;
    assert_eq!(
        node.after(0),
        NONE,
        "a driver that loads late is no relapse"
    );
}

#[test]
fn faults_are_seen_while_an_upgrade_waits_for_jobs() {
    let state = |value| ("nvidia.com/gpu-driver-upgrade-state", value);
    for waiting in ["cordon-required", "wait-for-jobs-required"].map(state) {
        let mut node = Node::nvidia(Nvml::Well);
        node.order(&[waiting], &[], "");
        node.xid(0, 79);
        assert_eq!(node.after(0)[..2], ["0 GpuXid", "1 DriverUpgrade"]);

        let watching = node.holds.clone();
        node.order(
            &[
                waiting,
                ("nvidia.com/ofed-driver-upgrade-state", "drain-required"),
            ],
            &[],
            "",
        );
        assert!(node.holds.forbid_watching() && watching.and(&node.holds).forbid_watching());
    }
}

#[test]
fn a_failed_upgrade_is_a_warning_that_names_the_label() {
    let mut node = Node::nvidia(Nvml::Well);
    node.order(
        &[("nvidia.com/gpu-driver-upgrade-state", "upgrade-failed")],
        &[],
        "",
    );
    let findings = node.scan(0).machine.findings;
    let finding = findings
        .iter()
        .find(|found| found.code == "DriverUpgrade")
        .unwrap();
    assert_eq!(finding.severity, Severity::Warning);
    assert!(finding.message.contains("upgrade-state=upgrade-failed"));
}

#[test]
fn time_in_which_a_gpu_is_not_watched_is_not_quiet() {
    let gaps: [fn(&mut Node); 2] = [
        |node| node.gpu(0).nvml = Some(Nvml::Unknown),
        |node| node.order(&[], &["amd-gpu-driver-upgrade"], ""),
    ];
    for stop_watching in gaps {
        let mut node = Node::nvidia(Nvml::Well);
        node.xid(0, 39);
        node.scan(0);
        stop_watching(&mut node);
        node.scan(1);
        node.scan(QUIET);
        node.gpu(0).nvml = Some(Nvml::Well);
        node.order(&[], &[], "");
        assert_eq!(node.seconds_to_return(), QUIET);
    }
}

#[test]
fn a_return_is_soon_forgotten_but_a_fault_is_not() {
    let mut node = Node::nvidia(Nvml::Well);
    node.xid(0, 39);
    node.gpu(1).off_bus = true;
    node.scan(0);
    for (seconds, changes) in [(QUIET, 2), (60, 2), (600, 1)] {
        assert_eq!(node.after(seconds), ["1 GpuMissing"]);
        assert_eq!(node.ledger.changes().len(), changes);
    }
}

#[test]
fn a_gpu_that_has_left_the_bus_is_missing_even_if_its_driver_hangs() {
    let mut node = Node::nvidia(Nvml::Well);
    node.signals.hung.insert(node.machine.gpus[0].address);
    assert_eq!(node.after(0), ["0 DriverHung"]);
    node.gpu(0).off_bus = true;
    assert_eq!(node.after(0), ["0 GpuMissing"]);
}

#[test]
fn a_nic_that_is_not_returned_takes_out_its_pair_whatever_the_other_nics_do() {
    let devices = [
        "{part: mi210, numa: 0, path: '01:00.0'}",
        "{part: thor2, numa: 0, path: '02:00.0'}",
        "{part: thor2, numa: 0, path: '03:00.0'}",
    ];
    let mut node = Node::of(&small(&devices, ""), None);
    node.machine.nics[1].in_pod = true;
    assert_eq!(node.after(0), NONE);
    node.signals.not_returned = [node.machine.nics[1].address.clone()].into();
    assert_eq!(node.after(0), ["0 NicNotReturned"]);
    node.signals.not_returned.clear();
    assert_eq!(node.seconds_to_return(), SETTLE);
}

#[test]
fn in_exclusive_mode_the_rdma_device_of_a_held_nic_may_be_out_of_sight() {
    for (netns_mode, is_held, is_healthy) in
        [("N", true, true), ("N", false, false), ("Y", true, false)]
    {
        let mut node = Node::nvidia(Nvml::Well);
        let nic = node.machine.nics[0].address.clone();
        let root = render(&named("pcie-4gpu-2nic"), 0);
        let sys = root.path().join("sys");
        fs::write(sys.join("module/ib_core/parameters/netns_mode"), netns_mode).unwrap();
        fs::remove_dir_all(sys.join(format!("bus/pci/devices/{nic}/infiniband"))).unwrap();
        let known = read::Known {
            held: Vec::from_iter(is_held.then_some(nic)),
            ..Default::default()
        };
        node.machine = read::host(root.path(), &known).unwrap();
        assert_eq!(
            node.after(0).is_empty(),
            is_healthy,
            "{netns_mode} {is_held}"
        );
    }
}

#[test]
fn nvidias_information_is_read_until_it_has_a_uuid_and_again_under_a_new_driver() {
    let root = render(&named("pcie-4gpu-2nic"), 0);
    let file = root
        .path()
        .join("proc/driver/nvidia/gpus/0000:17:00.0/information");
    let mut known = read::Known::default();
    for (banner, written, seen) in [
        ("580", "GPU-???", None),
        ("580", "GPU-a", Some("GPU-a")),
        ("580", "GPU-b", Some("GPU-a")),
        ("590", "GPU-b", Some("GPU-b")),
    ] {
        fs::write(&file, format!("GPU UUID: {written}\nDevice Minor: 0\n")).unwrap();
        known.information = known.information.renewed(&Folder(root.path()), banner);
        let machine = read::host(root.path(), &known).unwrap();
        assert_eq!(machine.gpus[0].uuid.as_deref(), seen);
    }
}

#[test]
fn under_random_faults_a_pair_is_out_when_it_must_be_and_never_flaps() {
    let start = Node::nvidia(Nvml::Well);
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut node = start.clone();
        // Its agent restarts at random, which must change nothing.
        let mut twin = start.clone();
        let mut not_before = [Duration::ZERO; 3];
        let mut down_since = None;
        for _ in 0..100 {
            let (gpu, action, seconds) = (random.usize(..2), random.u8(..14), random.u64(..40));
            for node in [&mut node, &mut twin] {
                match action {
                    0 => node.xid(gpu, 48),
                    1 => node.xid(3, 13),
                    2 => node.gpu(gpu).nvml = Some(Nvml::Lost),
                    3 => node.set_link(0, false),
                    4..8 => node.gpu(gpu).nvml = Some(Nvml::Well),
                    8..10 => node.set_link(0, true),
                    _ => {}
                }
            }
            let topology = node.scan(seconds);
            assert_eq!(twin.scan(seconds), topology, "seed {seed}");
            if random.bool() {
                twin.restart_agent();
            }
            let ledger = node.ledger.clone();
            node.scan(0);
            assert_eq!(node.ledger, ledger, "seed {seed}");

            let (now, later) = (node.now, Duration::from_secs);
            let is_down = node.machine.nics[0].is_down();
            down_since = is_down.then(|| down_since.unwrap_or(now));
            if down_since.is_some_and(|since| now >= since + later(GRACE)) {
                not_before[2] = now + later(SETTLE);
            }
            if action == 0 {
                not_before[gpu] = now + later(QUIET);
            }
            for gpu in 0..2 {
                if node.gpu(gpu).nvml == Some(Nvml::Lost) {
                    not_before[gpu] = not_before[gpu].max(now + later(SETTLE));
                }
                let must_be_out = now < not_before[gpu].max(not_before[2]);
                assert!(!(must_be_out && topology.pairs[gpu].healthy), "seed {seed}");
            }
            assert_eq!(
                topology.pairs[2..],
                start.layout.topology().pairs[2..],
                "seed {seed}"
            );
        }
        (node.machine, node.signals) = (start.machine.clone(), start.signals.clone());
        node.scan(0);
        let out = node.after(64 * QUIET);
        assert!(
            out.iter().all(|it| it.ends_with("RepeatedFaults")),
            "seed {seed}"
        );
        assert!(
            node.ledger
                .devices(&start.layout.topology())
                .iter()
                .all(|it| it.history.len() <= 8)
        );
    }
}

#[test]
fn gpus_are_left_alone_for_partitioning_and_resets_but_not_for_a_plugin_that_is_off() {
    let mut node = Node::nvidia(Nvml::Well);
    let mut forbids = |labels: &[(&str, &str)], taints: &[&str]| {
        node.order(labels, taints, "");
        node.holds.forbid_watching()
    };
    assert!(forbids(&[], &["amd-dcm"]));
    assert!(forbids(&[("nvidia.com/gpu.deploy.client", "false")], &[]));
    assert!(!forbids(
        &[("nvidia.com/gpu.deploy.device-plugin", "false")],
        &[]
    ));
}

#[test]
fn pods_are_evicted_for_an_upgrade_that_unloads_the_driver_and_not_for_a_restart_of_its_pod() {
    use UpgradeEviction::{Ahead, All, Controlled, None};
    let stages = |states: &str| {
        let stages = states.split(' ').scan(None, |stage, state| {
            let state = format!("{state}-required");
            *stage = stage.next(
                |key| (key == "nvidia.com/gpu-driver-upgrade-state").then_some(&*state),
                |_| false,
            );
            Some(*stage)
        });
        Vec::from_iter(stages)
    };
    let whole = "upgrade cordon wait-for-jobs pod-deletion pod-restart validation";
    assert_eq!(
        stages(whole),
        [None, Ahead, Ahead, Controlled, Controlled, None]
    );
    assert_eq!(stages("upgrade pod-restart validation"), [None; 3]);
    let tainted = |taint| None.next(|_| Option::None, |key| key == taint);
    assert_eq!(
        ["amd-gpu-driver-upgrade", "amd-dcm"].map(tainted),
        [All, None]
    );
}
