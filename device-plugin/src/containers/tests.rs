//! The plugin's decisions against a model of the runtime. The cluster tests have the real one.

use std::sync::LazyLock;

use topo_formats::MoveErrors;
use topo_topology::{Grant, Pair, Policy};

use super::*;
use crate::fixtures::inventory;

static MI300X: LazyLock<Inventory> = LazyLock::new(|| inventory("mi300x"));
const FIRST_SLICE: &str = "1-15,129-143";

fn set(list: &str) -> CpuSet {
    list.parse().unwrap()
}

/// Each pod has one container, and both go by one name.
struct Node {
    topology: Topology,
    enforcement: Enforcement,
    known: Containers,
    running: BTreeMap<String, (Pod, Container)>,
}

impl Node {
    fn new(cpu_mode: CpuMode) -> Self {
        Self::of(MI300X.topology.clone(), cpu_mode)
    }

    fn of(topology: Topology, cpu_mode: CpuMode) -> Self {
        let enforcement = Enforcement {
            cpu_mode,
            reserved_cpus: Policy::default().reserved(&topology.machine),
            memlock: Some(u64::MAX),
            inherited_memlock: 8 << 20,
            ..Enforcement::default()
        };
        let mut known = Containers::new(None, topology.machine.cpus());
        known.hear_kubelet(CpuSet::default(), BTreeMap::new());
        let mut node = Self {
            topology,
            enforcement,
            known,
            running: BTreeMap::new(),
        };
        node.synchronize(true);
        node
    }

    fn call<T>(&mut self, call: impl FnOnce(&mut Containers, &Rules) -> T) -> T {
        let (topology, enforcement) = (&self.topology, &self.enforcement);
        call(
            &mut self.known,
            &Rules {
                topology,
                enforcement,
            },
        )
    }

    fn spec(&self, name: &str, pairs: &[usize], cpus: &str) -> (Pod, Container) {
        let pairs: Vec<&Pair> = pairs.iter().map(|&n| &self.topology.pairs[n]).collect();
        let pod = Pod {
            id: name.into(),
            uid: name.into(),
            name: name.into(),
            ..Pod::default()
        };
        let mut container = Container {
            id: name.into(),
            pod: name.into(),
            name: name.into(),
            runs: true,
            manifest: (!pairs.is_empty())
                .then(|| Grant::new(&self.topology, &pairs, true).manifest),
            ..Container::default()
        };
        container.cpu.cpuset.cpus = set(cpus);
        (pod, container)
    }

    /// A container to which the static policy has given `cpus`.
    fn guaranteed(&self, name: &str, pairs: &[usize], cpus: &str) -> (Pod, Container) {
        let (mut pod, mut container) = self.spec(name, pairs, cpus);
        (pod.is_guaranteed, container.cpu.is_whole) = (true, true);
        container.cpu.request = Some(set(cpus).len());
        (pod, container)
    }

    fn start(&mut self, name: &str, pairs: &[usize], cpus: &str) -> Option<Adjustment> {
        self.create(self.spec(name, pairs, cpus))
    }

    fn create(&mut self, (pod, mut container): (Pod, Container)) -> Option<Adjustment> {
        let (adjustment, updates) = self.call(|known, rules| {
            known.create(
                pod.clone(),
                Container {
                    runs: false,
                    ..container.clone()
                },
                rules,
            )
        });
        self.apply(updates);
        if let Some(adjustment) = &adjustment {
            container.cpu.cpuset = adjustment.cpuset.over(&container.cpu.cpuset);
            container.record = Some(adjustment.record.clone());
        }
        self.known.created(&container.id);
        self.known
            .observe(&container.id, container.cpu.cpuset.clone(), true);
        self.running.insert(container.id.clone(), (pod, container));
        adjustment
    }

    fn stop(&mut self, name: &str) {
        self.running.remove(name);
        let updates = self.call(|known, rules| {
            known.keep_status(name, &MoveErrors::default(), rules);
            known.stop(name, rules)
        });
        self.apply(updates);
        self.known.stop_pod(name);
    }

    fn kubelet_sets(&mut self, name: &str, cpus: &str) {
        let mut asked = CpuSettings::default();
        asked.cpuset.cpus = set(cpus);
        let mut updates = self.call(|known, rules| known.update(name, asked.clone(), rules));
        updates.insert(0, (name.to_owned(), asked.cpuset));
        self.apply(updates);
        self.known
            .observe(name, self.running[name].1.cpu.cpuset.clone(), false);
    }

    fn apply(&mut self, updates: Vec<Update>) {
        for (id, change) in updates {
            let cpuset = &mut self.running.get_mut(&id).unwrap().1.cpu.cpuset;
            *cpuset = change.over(cpuset);
        }
    }

    fn synchronize(&mut self, is_new: bool) {
        let (pods, containers) = self.running.values().cloned().unzip();
        let updates = self.call(|known, rules| {
            known.synchronize(pods, containers, is_new, rules);
            known.updates(None, rules)
        });
        self.apply(updates);
    }

    fn settle(&mut self) {
        for _ in 0..2 {
            if self.call(|known, rules| known.needs_repair(rules)) {
                self.synchronize(false);
            }
        }
        assert!(!self.call(|known, rules| known.needs_repair(rules)));
    }

    fn restart_plugin(&mut self) {
        let report = self.known.report();
        let kubelet = self.known.allocatable.clone();
        self.known = Containers::new(report.strictest_mode, self.topology.machine.cpus());
        self.synchronize(true);
        self.known.hear_kubelet(kubelet, BTreeMap::new());
        self.settle();
    }

    fn use_static_policy(&mut self) {
        self.known.hear_kubelet(set("4-255"), BTreeMap::new());
    }

    fn cpus(&self, name: &str) -> String {
        self.running[name].1.cpu.cpuset.cpus.to_string()
    }

    /// The container's CPUs, who chose them, and its findings' codes.
    fn report(&mut self, name: &str) -> String {
        let status = self
            .call(|known, rules| Statuses::new(known, &MoveErrors::new(), rules).get(name, name))
            .unwrap();
        let codes: Vec<&String> = status
            .findings
            .iter()
            .map(|finding| &finding.code)
            .collect();
        format!("{} {:?} {codes:?}", status.cpus, status.pinned_by).replace('"', "")
    }
}

#[test]
fn pinned_confines_pair_containers_and_touches_no_other() {
    let mut node = Node::new(CpuMode::Pinned);
    let adjustment = node.start("job", &[0], "").unwrap();
    assert_eq!(adjustment.cpus_variable, Some(set(FIRST_SLICE)));
    assert_eq!(adjustment.memlock, Some(u64::MAX));
    assert_eq!(node.start("other", &[], ""), None);
    assert_eq!(node.report("job"), "1-15,129-143 Topo []");
}

#[test]
fn advisory_sets_the_variable_and_the_limit_but_no_cpus() {
    let mut node = Node::new(CpuMode::Advisory);
    let adjustment = node.start("job", &[0], "").unwrap();
    assert_eq!(
        (adjustment.cpus_variable, adjustment.memlock),
        (Some(set(FIRST_SLICE)), Some(u64::MAX))
    );
    assert_eq!(node.report("job"), "0-255 None []");
}

#[test]
fn a_milder_mode_gives_everyone_their_cpus_back_also_after_a_restart() {
    let mut node = Node::new(CpuMode::Exclusive);
    node.start("other", &[], "");
    node.start("job", &[0], "");
    assert_eq!(node.cpus("other"), "0,16-128,144-255");
    for (mode, job) in [(CpuMode::Pinned, FIRST_SLICE), (CpuMode::Advisory, "0-255")] {
        node.enforcement.cpu_mode = mode;
        node.restart_plugin();
        assert_eq!([node.cpus("job"), node.cpus("other")], [job, "0-255"]);
        assert_eq!(node.known.strictest_mode, mode);
    }
}

#[test]
fn a_bystander_is_never_created_on_cpus_that_the_kernel_may_refuse() {
    let mut node = Node::new(CpuMode::Exclusive);
    node.known.proven = set("0-63");
    node.start("job", &[0], "");
    assert_eq!(node.start("other", &[], ""), None);
    node.settle();
    assert_eq!(node.cpus("other"), "0,16-128,144-255");
}

#[test]
fn new_slices_do_not_make_confined_bystanders_look_foreign() {
    let mut node = Node::new(CpuMode::Exclusive);
    node.start("other", &[], "");
    node.start("job", &[0], "");
    node.running.remove("job");
    node.topology.pairs[0].cpus = set("8-15");
    node.restart_plugin();
    assert_eq!(node.cpus("other"), "0-255");
}

#[test]
fn a_container_that_is_starting_gets_its_update_once_it_runs() {
    let mut node = Node::new(CpuMode::Exclusive);
    let (pod, container) = node.spec("other", &[], "");
    node.call(|known, rules| {
        known.create(
            pod.clone(),
            Container {
                runs: false,
                ..container.clone()
            },
            rules,
        )
    });
    node.start("job", &[0], "");
    node.running.insert("other".into(), (pod, container));
    node.known.observe("other", Pinning::default(), true);
    assert!(
        !node.call(|known, rules| known.lags_the_rules(rules)),
        "no pod can force a registration"
    );
    node.start("next", &[], "");
    assert_eq!(node.cpus("other"), "0,16-128,144-255");

    node.enforcement.cpu_mode = CpuMode::Pinned;
    assert!(node.call(|known, rules| known.lags_the_rules(rules)));
}

#[test]
fn a_limit_that_another_plugin_has_set_stays() {
    let mut node = Node::new(CpuMode::Pinned);
    let raised = [(0, 8 << 20), (1, 1 << 30)].map(|(pair, limit)| {
        let (pod, mut container) = node.spec(&pair.to_string(), &[pair], "");
        container.memlock = Some(limit);
        node.create((pod, container)).unwrap().memlock
    });
    assert_eq!(raised, [Some(u64::MAX), None]);
}

#[test]
fn the_kubelets_cpus_stay_the_kubelets() {
    let mut node = Node::new(CpuMode::Pinned);
    node.use_static_policy();
    node.start("job", &[0], "0-255");
    node.kubelet_sets("job", "0-255");
    assert_eq!(node.cpus("job"), FIRST_SLICE);

    let adjustment = node.create(node.guaranteed("far", &[7], "1-2")).unwrap();
    assert_eq!(
        (adjustment.cpuset, adjustment.cpus_variable),
        (Pinning::default(), Some(set("1-2")))
    );
    node.settle();
    assert_eq!(node.report("far"), "1-2 Kubelet [CpusFar]");
    assert_eq!(node.report("job"), "3-15,129-143 Topo [CpuSliceTaken]");
    node.stop("far");
    assert_eq!(node.cpus("job"), FIRST_SLICE);
}

#[test]
fn strictly_reserved_cpus_are_given_to_nobody() {
    let mut node = Node::new(CpuMode::Exclusive);
    node.use_static_policy();
    node.start("other", &[], "4-255");
    node.start("job", &[0], "4-255");
    assert_eq!(node.cpus("job"), "4-15,129-143");
    node.restart_plugin();
    node.stop("job");
    assert_eq!(node.cpus("other"), "4-255");
}

#[test]
fn with_every_cpu_reserved_a_container_is_not_confined_and_is_told() {
    let mut node = Node::new(CpuMode::Pinned);
    node.topology.pairs[0].cpus = set("");
    node.enforcement.reserved_cpus = set("0-255");
    node.start("job", &[0], "");
    assert_eq!(node.report("job"), "0-255 None [NoCpuSlice]");
}

#[test]
fn a_resize_widens_a_running_container() {
    let mut node = Node::new(CpuMode::Pinned);
    node.start("job", &[0], "");
    let asked = CpuSettings {
        limit: Some(32),
        ..CpuSettings::default()
    };
    node.running.get_mut("job").unwrap().1.cpu.limit = asked.limit;
    let updates = node.call(|known, rules| known.update("job", asked, rules));
    node.apply(updates);
    node.settle();
    assert_eq!(
        node.report("job"),
        "1-15,31,129-143,159 Topo [CpuSetWidened]"
    );
}

#[test]
fn a_container_that_was_missed_is_pinned_and_reported() {
    let mut node = Node::new(CpuMode::Pinned);
    node.running
        .insert("job".into(), node.spec("job", &[0], ""));
    node.known.observe("job", Pinning::default(), true);
    node.settle();
    assert_eq!(node.report("job"), "1-15,129-143 Topo [StartedWithoutNri]");
}

#[test]
fn an_update_that_the_runtime_drops_is_reported() {
    let mut node = Node::new(CpuMode::Pinned);
    node.start("job", &[0], "");
    for _ in 0..2 {
        node.running.get_mut("job").unwrap().1.cpu.cpuset.cpus = set("0-7");
        node.synchronize(false);
    }
    assert_eq!(node.report("job"), "0-7 None [CpuSetNotApplied]");
}

#[test]
fn where_another_plugin_sets_cpus_topo_sets_none_until_it_has_gone() {
    let mut node = Node::new(CpuMode::Exclusive);
    assert_eq!(
        node.start("theirs", &[0], "64-71").unwrap().cpuset,
        Pinning::default()
    );
    assert_eq!(node.start("other", &[], "72"), None);
    node.restart_plugin();
    node.start("job", &[1], "");
    assert_eq!(
        [node.report("theirs"), node.report("job")],
        ["64-71 Other []", "0-255 None []"]
    );

    node.stop("theirs");
    node.stop("other");
    assert_eq!(node.cpus("job"), "16-30,144-158");
}

#[test]
fn a_container_that_fails_twice_once_adjusted_is_let_through() {
    let mut node = Node::new(CpuMode::Pinned);
    node.start("neighbour", &[1], "");
    let mut attempt = || {
        let (pod, container) = node.spec("job", &[0], "");
        let (adjustment, updates) = node.call(|known, rules| known.create(pod, container, rules));
        assert_eq!(updates, [], "no other container pays for it");
        node.call(|known, rules| known.stop("job", rules));
        let made = adjustment.unwrap();
        assert!(made.memlock.is_some(), "the failures may have any cause");
        made.cpuset != Pinning::default()
    };
    assert_eq!([attempt(), attempt(), attempt()], [true, true, false]);
}

#[test]
fn what_the_nodes_other_topo_pod_has_adjusted_is_not_adjusted_again() {
    let (mut old, mut new) = (Node::new(CpuMode::Pinned), Node::new(CpuMode::Pinned));
    old.start("job", &[0], "");
    assert_eq!(new.create(old.running["job"].clone()), None);
    new.known.hear_kubelet(CpuSet::default(), BTreeMap::new());
    assert_eq!(new.report("job"), "1-15,129-143 Topo []");
}

#[test]
fn annotations_are_read_as_people_type_them() {
    let mut node = Node::new(CpuMode::Pinned);
    let mut with = |name, pair, cpus: &str, memory: &str| {
        let (mut pod, container) = node.spec(name, &[pair], "");
        pod.annotations = PodAnnotations::read(|key| match key {
            "topo.io/cpus" => Some(cpus),
            "topo.io/memory" => Some(memory),
            _ => Some(memory).filter(|value| *value == "yes"),
        });
        let mems = node.create((pod, container)).unwrap().cpuset.mems;
        format!("{} mems={mems}", node.report(name))
    };
    assert_eq!(
        with("a", 4, " NUMA\n", "Local"),
        "65-127,193-255 Topo [] mems=1"
    );
    assert_eq!(
        with("b", 0, "none", "yes"),
        "0-255 None [AnnotationInvalid, AnnotationInvalid] mems="
    );
}

#[test]
fn only_a_roce_pod_without_an_interface_is_warned() {
    let report = |machine, exclusive_rdma, change: fn(&mut Pod)| {
        let mut node = Node::of(inventory(machine).topology, CpuMode::Advisory);
        node.topology.machine.exclusive_rdma = exclusive_rdma;
        let (mut pod, container) = node.spec("job", &[0], "");
        pod.network = Some("/run/netns/job".into());
        change(&mut pod);
        node.create((pod, container));
        node.report("job")
            .split_once('[')
            .unwrap()
            .1
            .replace(']', "")
    };
    assert_eq!(report("two-cpus", false, |_| {}), "RoceInterfaceMissing");
    assert_eq!(report("two-cpus", false, |pod| pod.network = None), "");
    assert_eq!(
        report("two-cpus", false, |pod| pod.has_site_network = true),
        ""
    );
    assert_eq!(report("pcie-4gpu-2nic", false, |_| {}), "");
    assert_eq!(report("pcie-4gpu-2nic", true, |_| {}), "RdmaDeviceHidden");
}

#[test]
fn a_nic_moves_only_to_a_pod_that_has_all_its_pairs() {
    let mut node = Node::of(inventory("pcie-4gpu-2nic").topology, CpuMode::Advisory);
    node.topology.machine.exclusive_rdma = true;
    node.enforcement.network_mode = NetworkMode::Move;
    for (name, pairs) in [("whole", &[0, 1][..]), ("half", &[2])] {
        let (mut pod, container) = node.spec(name, pairs, "");
        pod.network = Some(name.into());
        node.create((pod, container));
    }
    let loans = node.call(|known, rules| known.loans(rules));
    let [loan] = &loans[..] else {
        panic!("{loans:?}")
    };
    assert_eq!(
        (
            loan.pod_uid.as_str(),
            &loan.interface,
            loan.rdma_device.is_some()
        ),
        ("whole", &None, true)
    );
    assert!(node.report("half").ends_with("[NicNotMoved]"));
}

#[test]
fn pods_that_share_a_nic_each_get_an_ipvlan_interface_and_keep_it_through_a_change_of_mode() {
    let mut node = Node::of(inventory("pcie-4gpu-2nic").topology, CpuMode::Advisory);
    node.topology
        .machine
        .nics
        .iter_mut()
        .for_each(|nic| nic.link_layer = Some(topo_topology::LinkLayer::Ethernet));
    node.enforcement.network_mode = NetworkMode::Ipvlan;
    for (name, pair) in [("first", 0), ("second", 1)] {
        let (mut pod, container) = node.spec(name, &[pair], "");
        pod.network = Some(name.into());
        node.create((pod, container));
    }
    let loans = node.call(|known, rules| known.loans(rules));
    assert!(matches!(&loans[..], [a, b] if a.nic == b.nic && a.is_ipvlan && b.is_ipvlan));
    node.enforcement.network_mode = NetworkMode::Move;
    node.restart_plugin();
    assert_eq!(node.call(|known, rules| known.loans(rules)), loans);
}

#[test]
fn switching_to_move_takes_no_interface_from_under_a_running_job() {
    let mut node = Node::new(CpuMode::Pinned);
    let (mut pod, container) = node.spec("job", &[0], "");
    pod.network = Some("job".into());
    node.create((pod, container));
    node.enforcement.network_mode = NetworkMode::Move;
    node.restart_plugin();
    assert_eq!(node.call(|known, rules| known.loans(rules)), []);
}

#[test]
fn cpus_that_the_kubelet_has_given_to_a_whole_pod_are_no_others() {
    let mut node = Node::new(CpuMode::Pinned);
    node.known.hear_kubelet(
        set("4-255"),
        [((String::new(), "whole".into()), set("4-7"))].into(),
    );
    node.start("job", &[0], "0-3,8-255");
    let (mut pod, container) = node.spec("whole", &[1], "4-7");
    pod.is_guaranteed = true;
    node.create((pod, container));
    assert_eq!(
        [node.cpus("job"), node.cpus("whole")],
        ["1-3,8-15,129-143", "4-7"]
    );
}

#[test]
fn after_any_history_exclusive_sets_are_apart_and_nothing_is_lost() {
    let online = set("0-255");
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut node = Node::new(CpuMode::Exclusive);
        let is_static = seed % 2 == 1;
        if is_static {
            node.use_static_policy();
        }
        let given = |node: &Node| -> CpuSet {
            let own = node.running.values().filter(|(pod, _)| pod.is_guaranteed);
            own.map(|(_, container)| &container.cpu.cpuset.cpus)
                .collect()
        };
        let pool = |node: &Node| {
            if is_static {
                online.without(&given(node)).to_string()
            } else {
                String::new()
            }
        };
        node.start("system", &[], &pool(&node));
        for _ in 0..40 {
            let slot = random.usize(..12);
            let (name, pairs) = (slot.to_string(), Vec::from_iter((slot < 8).then_some(slot)));
            match (node.running.contains_key(&name), random.u8(..4)) {
                (true, 0) if is_static && slot < 10 => node.kubelet_sets(&name, &pool(&node)),
                (true, _) => node.stop(&name),
                (false, _) if is_static && slot >= 10 => {
                    let cpus = format!("{}-{}", slot * 13, slot * 13 + 5);
                    node.create(node.guaranteed(&name, &[], &cpus));
                }
                (false, 0) => {
                    node.running
                        .insert(name.clone(), node.spec(&name, &pairs, &pool(&node)));
                    node.restart_plugin();
                }
                (false, _) => drop(node.start(&name, &pairs, &pool(&node))),
            }
            let shared = || {
                node.running
                    .values()
                    .filter(|(pod, _)| !pod.is_guaranteed)
                    .map(|(_, found)| found)
            };
            let slices = shared().filter_map(|container| Some(&container.manifest.as_ref()?.cpus));
            let left = online.without(&slices.collect());
            for container in shared() {
                let expected = container
                    .manifest
                    .as_ref()
                    .map_or(&left, |manifest| &manifest.cpus);
                let cpus = Some(&container.cpu.cpuset.cpus).filter(|cpus| !cpus.is_empty());
                assert_eq!(
                    *cpus.unwrap_or(&online),
                    expected.without(&given(&node)),
                    "seed {seed}"
                );
            }
        }
    }
}
