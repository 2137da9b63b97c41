//! What a pod has got, and whether that is good.

use std::sync::LazyLock;

use topo_topology::Severity::{Error, Info, Warning};
use topo_topology::alignment::{
    Alignment, ContainerSpec, CrossRail, Peer, PodSpec, PodView, Share, compare, imex,
};
use topo_topology::{
    Allocation, Code, GivenNic, Interconnect, Location, Machine, Pair, PinnedBy, Topology, choose,
    join,
};

use crate::machines::{NONE, named, paired, topology};

const HCA: &str = "NCCL_IB_HCA";
const VISIBLE: &str = "NVIDIA_VISIBLE_DEVICES";
pub const ALL: [usize; 8] = [0, 1, 2, 3, 4, 5, 6, 7];
pub static H100: LazyLock<Topology> = LazyLock::new(|| topology(&named("hgx-h100")));
static MI300X: LazyLock<Topology> = LazyLock::new(|| topology(&named("mi300x")));

/// A pod with one container. It names GPUs by index and NICs by rail.
pub struct Pod<'a> {
    topology: &'a Topology,
    spec: ContainerSpec,
    held: Allocation,
}

pub fn vendor<'a>(topology: &'a Topology, gpus: &[usize], rails: &[usize]) -> Pod<'a> {
    let Machine { nics, .. } = &topology.machine;
    let given = |&rail: &usize| {
        let nic = nics.iter().find(|nic| nic.rail == Some(rail as u32));
        GivenNic {
            address: nic.unwrap().address.clone(),
            resource: Some("rdma/shared".into()),
            virtual_function: None,
        }
    };
    let held = Allocation {
        resource: "nvidia.com/gpu".into(),
        gpus: Vec::from_iter(gpus.iter().map(|&at| topology.machine.gpus[at].address)),
        given_nics: Some(rails.iter().map(given).collect()),
        ..Allocation::default()
    };
    let spec = ContainerSpec::default();
    Pod {
        topology,
        spec,
        held,
    }
}

pub fn pairs<'a>(topology: &'a Topology, positions: &[usize]) -> Pod<'a> {
    granted(topology, positions.iter().map(|&at| &topology.pairs[at]))
}

fn granted<'a>(topology: &'a Topology, pairs: impl IntoIterator<Item = &'a Pair>) -> Pod<'a> {
    let mut pod = vendor(topology, &[], &[]).blind();
    for pair in pairs {
        pod.held.pairs.push(pair.id.clone());
        pod.held.gpus.push(pair.gpu);
        pod.held.nics.extend(pair.nics.clone());
        pod.held.cpus = pod.held.cpus.union(&pair.cpus);
    }
    pod.held.pinned_by = Some(PinnedBy::Topo);
    pod
}

impl Pod<'_> {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// The node cannot tell what other plugins have given it.
    pub fn blind(self) -> Self {
        self.with(|pod| pod.held.given_nics = None)
    }

    fn sets(self, name: &str, value: &str) -> Self {
        self.with(|pod| pod.spec.variables.push((name.into(), value.into())))
    }

    fn runs_on(self, cpus: &str, by: PinnedBy) -> Self {
        self.with(|pod| (pod.held.cpus, pod.held.pinned_by) = (cpus.parse().unwrap(), Some(by)))
    }

    pub fn view(&self) -> PodView {
        let spec = PodSpec {
            reaches_host_nics: false,
            containers: vec![self.spec.clone()],
        };
        let view = PodView::new(self.topology, &spec, &[&self.held]);
        let outline = self.topology.clone().outline();
        assert_eq!(PodView::new(&outline, &spec, &[&self.held]), view);
        view.unwrap()
    }

    fn verdict(&self) -> String {
        let view = self.view();
        let codes = view.findings.iter().map(|finding| finding.code.clone());
        join([view.alignment.to_string()].into_iter().chain(codes), " ")
    }
}

#[track_caller]
fn check<const N: usize>(cases: [(Pod, &str); N]) {
    let (pods, wanted): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(Vec::from_iter(pods.iter().map(Pod::verdict)), wanted);
}

/// Eight GPUs with NVLink bridges between these GPUs.
fn bridged(bridges: &[(usize, usize)]) -> Topology {
    let mut machine = H100.clone().into_machine();
    for (a, b) in bridges.iter().flat_map(|&(a, b)| [(a, b), (b, a)]) {
        let peer = Some(machine.gpus[b].address);
        machine.gpus[a].interconnects.push(Interconnect {
            peer,
            links: Some(18),
            ..Interconnect::default()
        });
    }
    paired(machine)
}

#[test]
fn a_view_shows_each_gpus_way_to_the_network() {
    let h100 = &*H100;
    let function = "0000:9b:00.2".parse().ok();
    let view = vendor(h100, &[4], &[0, 4])
        .with(|pod| pod.held.given_nics.as_mut().unwrap()[1].virtual_function = function)
        .sets(HCA, "=mlx5_30")
        .runs_on("60-63", PinnedBy::Kubelet)
        .view();
    let container = serde_json::to_value(&view.containers[0]).unwrap();
    for (field, value) in [
        ("/gpus/0/nics", r#"["0000:9b:00.0"]"#),
        ("/gpus/0/path", r#""PIX""#),
        ("/gpus/0/rail", "4"),
        ("/gpus/0/nearestDrive/address", r#""0000:9c:00.0""#),
        ("/nics/0/resource", r#""rdma/shared""#),
        ("/nics/1/virtualFunction", r#""0000:9b:00.2""#),
        ("/numaNodes", "[1]"),
        ("/cpus", r#""60-63""#),
    ] {
        assert_eq!(container.pointer(field).unwrap().to_string(), value);
    }
    let codes = Vec::from_iter(view.findings.iter().map(|finding| &finding.code));
    assert_eq!(
        codes,
        ["NicsUnknown"],
        "a virtual function's name is not known"
    );
}

#[test]
fn a_gpu_wants_its_own_nic_or_none() {
    let h100 = &*H100;
    let (roce, grace) = (&*MI300X, &topology(&named("gb200")));
    let bare = &paired(Machine {
        nics: Vec::new(),
        ..h100.machine.clone()
    });
    let privileged = |node| vendor(node, &[5], &[]).with(|pod| pod.spec.privileged = true);
    check([
        (pairs(h100, &ALL), "Aligned"),
        (pairs(grace, &[0]), "Aligned"),
        (vendor(h100, &[0], &[]), "Aligned NoRdma"),
        (vendor(h100, &[0], &[1]), "Misaligned NicFar"),
        (vendor(h100, &[0], &[7]), "Misaligned NicFar"),
        (vendor(h100, &[0, 1], &[0]), "Misaligned NicFar"),
        (vendor(h100, &[6], &ALL), "Aligned"),
        (vendor(grace, &[0], &[1]), "Aligned"),
        (vendor(grace, &[0], &[2]), "Misaligned NicFar"),
        (vendor(roce, &[0], &[0]), "Degraded RoceInterfaceMissing"),
        (privileged(h100), "Aligned"),
        (privileged(roce), "Aligned NoRdma"),
        (vendor(h100, &[0], &[]).blind(), "Unknown NicsUnknown"),
        (vendor(bare, &[0], &[]).blind(), "Aligned NoComputeNic"),
        (vendor(h100, &[], &[7]), "Unknown GpusUnknown"),
    ]);
}

#[test]
fn a_variable_is_a_fault_when_it_contradicts_the_devices() {
    let h100 = &*H100;
    let uuid = h100.machine.gpus[1].uuid.as_deref().unwrap();
    let one = |name, value| vendor(h100, &[1], &ALL).sets(name, value);
    let without = |value| vendor(h100, &[1], &[]).sets(HCA, value);
    let conflict = "Misaligned VariableConflict";
    let far = "Misaligned VariableConflict NicFar";
    let none = "Misaligned VariableConflict NoRdma";
    check([
        (one(HCA, "mlx5"), "Aligned"),
        (one(HCA, "=mlx5_1:1"), "Aligned"),
        (one(HCA, "mlx5_0"), far),
        (one(HCA, "^mlx5_1"), far),
        (one(HCA, "bnxt"), none),
        (pairs(h100, &[1]).sets(HCA, "mlx5_0"), none),
        (without("mlx5"), "Misaligned NoRdma"),
        (without("^mlx5"), "Aligned NoRdma"),
        (one("UCX_NET_DEVICES", "eth0"), "Aligned"),
        (one("UCX_NET_DEVICES", "mlx5_0:1"), conflict),
        (one(VISIBLE, uuid), "Aligned"),
        (one(VISIBLE, "1"), "Aligned"),
        (one(VISIBLE, "0,1"), conflict),
        (one(VISIBLE, "all"), conflict),
        (vendor(h100, &ALL, &ALL).sets(VISIBLE, "all"), "Aligned"),
    ]);
}

#[test]
fn cpus_are_far_only_when_something_has_put_them_there() {
    use PinnedBy::{Kubelet, None, Other, Topo};
    let h100 = &*H100;
    let on = |gpus: &[usize], cpus, by| vendor(h100, gpus, &ALL).runs_on(cpus, by);
    check([
        (on(&[0], "2-9", Kubelet), "Aligned"),
        (on(&[0], "50-59", Kubelet), "Misaligned CpusFar"),
        (on(&[0], "60-69", Other), "Misaligned CpusFar"),
        (on(&ALL, "2-9", Kubelet), "Misaligned CpusFar"),
        (on(&[0], "0-223", None), "Aligned CpusUnpinned"),
        (on(&ALL, "0-223", None), "Aligned"),
        (on(&[0], "", Other), "Aligned"),
        (on(&[0], "1-99", Topo), "Aligned"),
    ]);
}

#[test]
fn a_split_is_a_fault_only_without_need() {
    let (h100, amd) = (&*H100, &*MI300X);
    let beside = &bridged(&[(0, 1), (2, 3), (4, 5), (6, 7)]);
    let across = &bridged(&[(0, 4), (1, 5), (2, 6), (3, 7)]);
    check([
        (pairs(h100, &[0, 3]), "Aligned"),
        (pairs(h100, &[3, 4]), "Misaligned NumaSplit"),
        (pairs(h100, &[2, 3, 4, 5, 6]), "Aligned"),
        (pairs(amd, &[0, 1, 2, 7]), "Misaligned NumaSplit"),
        (pairs(beside, &[1, 2]), "Misaligned IslandSplit"),
        (pairs(beside, &[3, 4]), "Misaligned IslandSplit NumaSplit"),
        (pairs(beside, &[0, 1, 2]), "Aligned"),
        (pairs(beside, &[0, 1, 4, 5]), "Misaligned NumaSplit"),
        (pairs(across, &[0, 4]), "Aligned"),
        (pairs(across, &[0, 1, 4, 5]), "Aligned"),
        (pairs(across, &[0, 1, 2, 3]), "Misaligned IslandSplit"),
    ]);
}

#[test]
fn a_sick_device_degrades_its_holder_alone_and_names_no_other_pod() {
    let mut machine = H100.clone().into_machine();
    machine.nics[0].rate_gbps = Some(200.0);
    let mut sick = paired(machine);
    let (gpus, findings) = (&sick.machine.gpus, &mut sick.machine.findings);
    findings.push(Error.finding(Code::GpuXid, gpus[1].address, "Xid 79."));
    findings.push(Error.finding(Code::GpuDoubleBooked, gpus[2].address, "rival/secret"));
    findings.push(Warning.finding(Code::NvmlUnavailable, gpus[4].address, "No NVML."));
    // As for a NIC that is in no pair, the node has no finding on this one.
    sick.machine.nics[3].ports[0].up = Some(false);
    sick.withhold_taken(&[Allocation {
        pod: "secret".into(),
        ..Allocation::default()
    }]);
    let sick = &sick;
    check([
        (pairs(sick, &[0]), "Degraded NicSlow"),
        (pairs(sick, &[1]), "Degraded GpuXid"),
        (pairs(sick, &[2]), "Degraded GpuDoubleBooked"),
        (vendor(sick, &[3], &[3]), "Degraded NicDown"),
        (vendor(sick, &[4], &ALL), "Aligned"),
        (vendor(sick, &[1], &[7]), "Misaligned GpuXid NicFar"),
    ]);
    assert!(!format!("{:?}", pairs(sick, &ALL).view()).contains("secret"));
}

#[test]
fn a_hidden_topology_raises_no_alarm() {
    let flat = &topology(&named("flat-vm"));
    let mut machine = flat.clone().into_machine();
    let gpus = machine.gpus.iter_mut().map(|gpu| &mut gpu.location);
    for location in gpus.chain(machine.nics.iter_mut().map(|nic| &mut nic.location)) {
        *location = Location::default();
    }
    let (blank, unknown) = (&paired(machine), "Unknown TopologyHidden");
    let truly_near = flat.machine.nics[3].name();
    check([
        (vendor(flat, &[0], &[3]), "Aligned"),
        (vendor(flat, &[0], &ALL).sets(HCA, &truly_near), "Aligned"),
        (vendor(blank, &[0], &ALL).sets(HCA, &truly_near), unknown),
        (vendor(blank, &[0, 7], &[3]), unknown),
        (pairs(blank, &[0]).runs_on("90", PinnedBy::Other), unknown),
    ]);
}

#[test]
fn topos_own_choice_is_never_split_and_is_far_only_where_its_node_says_so() {
    for seed in 0..1000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (gpus, partitions) = (random.u8(2..=8), random.u32(1..=3));
        let mut node = paired(topo_sim::random_machine(&mut random, gpus, partitions));
        // It would rather split a pod than give it a degraded pair.
        let degraded = Vec::from_iter(
            node.degradations()
                .into_iter()
                .filter_map(|(_, it)| Some(it?.code.clone())),
        );
        node.machine
            .findings
            .retain(|it| !degraded.contains(&it.code));
        let node = &node;
        let free = Vec::from_iter(node.pairs.iter().map(|pair| &pair.id));
        for count in [0; 3].map(|_| random.usize(1..=free.len())) {
            let view = granted(node, choose(node, &free, &NONE, count).unwrap()).view();
            let findings = view.findings.iter();
            for alarm in findings.filter(|finding| Alignment::of(finding) < Alignment::Unknown) {
                let mut known = node.machine.findings.iter();
                let is_known =
                    known.any(|far| Code::FarPair.matches(far) && far.subject == alarm.subject);
                assert!(
                    Code::NicFar.matches(alarm) && is_known
                        || node.machine.findings.contains(alarm),
                    "seed {seed}, {count} pairs: {alarm:?}"
                );
            }
        }
    }
}

#[test]
fn a_missing_imex_channel_is_a_fault_only_where_nccl_will_want_one() {
    let severity = |words: &str| {
        let value_of = |name: &str| {
            let mut assignments = words.split(' ').filter_map(|word| word.split_once('='));
            Some(assignments.find(|(key, _)| *key == name)?.1)
        };
        imex::missing_channel("main", value_of).map(|finding| finding.severity)
    };
    let (note, warning) = (Some(Info), Some(Warning));
    for (words, expected) in [
        ("", note),
        ("PET_NNODES=1 NVIDIA_IMEX_CHANNELS=all", note),
        ("PET_NNODES=1:4", warning),
        ("LWS_GROUP_SIZE=2 NCCL_P2P_LEVEL=NVL", warning),
        ("NCCL_MNNVL_ENABLE=1 NCCL_P2P_DISABLE=1", warning),
        ("PET_NNODES=2 NCCL_MNNVL_ENABLE=0", None),
        ("NCCL_CUMEM_ENABLE=0", None),
        ("NCCL_P2P_DISABLE=1", None),
        ("NCCL_P2P_LEVEL=LOC", None),
        ("PET_NNODES=2 NVIDIA_IMEX_CHANNELS=0", note),
    ] {
        assert_eq!(severity(words), expected, "{words}");
    }

    // As a node without NRI reports it, which sees no variables.
    let noted = imex::missing_channel("main", |_| None);
    let lacking = || pairs(&H100, &[0]).with(|pod| pod.held.findings.extend(noted.clone()));
    let excused = || lacking().sets("NCCL_MNNVL_ENABLE", "0");
    check([
        (lacking(), "Aligned ImexChannelMissing"),
        (excused(), "Aligned"),
        (lacking().with(|pod| pod.spec.privileged = true), "Aligned"),
    ]);
    let blamed = |members: &[Pod]| {
        let shares = Vec::from_iter(members.iter().map(|pod| Share::of(&pod.view())));
        let peers = shares.iter().zip(["p0", "p1"]).map(|(share, pod)| Peer {
            pod,
            rank: None,
            node: "a",
            share,
        });
        let blames = compare(&Vec::from_iter(peers), CrossRail::Routed);
        let said = blames
            .iter()
            .map(|it| format!("{} {:?}", it.finding.code, it.pods));
        join(said, ", ")
    };
    assert_eq!(blamed(&[lacking()]), "");
    assert_eq!(blamed(&[excused(), excused()]), "");
    assert_eq!(
        blamed(&[pairs(&H100, &[0]), lacking()]),
        r#"ImexChannelMissing ["p1"]"#
    );
}
