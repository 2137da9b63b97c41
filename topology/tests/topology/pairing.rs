//! Pairs and CPU slices.

use std::collections::BTreeSet;

use fastrand::Rng;
use topo_sim::{Description, random_machine};
use topo_topology::{CpuSet, Machine, NotOffered, PathClass, Policy, Topology};

use crate::machines::*;

fn slices(topology: &Topology) -> Vec<String> {
    topology
        .pairs
        .iter()
        .map(|pair| pair.cpus.to_string())
        .collect()
}

#[test]
fn near_gpus_share_a_nic_and_say_so() {
    let topology = topology(&named("pcie-4gpu-2nic"));
    assert_eq!(
        wiring(&topology),
        ["17→19 PIX", "18→19 PIX", "97→99 PIX", "98→99 PIX"]
    );
    assert!(topology.pairs.iter().all(|pair| pair.shared_nic));
}

#[test]
fn a_far_pair_is_offered_with_a_finding_up_to_the_limit() {
    let mut description = named("pcie-4gpu-2nic");
    description.remove("99:00.0").unwrap();
    let far = topology(&description);
    assert_eq!(wiring(&far)[2..], ["97→19 SYS", "98→19 SYS"]);
    assert_eq!(codes(&far), ["FarPair", "FarPair", "NicShared"]);

    let policy = Policy {
        max_path: PathClass::Node,
        ..Policy::default()
    };
    let limited = Topology::of(machine(&description), &policy);
    assert_eq!(limited.pairs.len(), 2);
    assert_eq!(
        limited.machine.gpus[3].not_offered,
        Some(NotOffered::TooFar)
    );
}

#[test]
fn slices_are_whole_cores_in_few_l3_groups_clear_of_the_reserved() {
    let machine = machine(&named("mi300x"));
    let expected = [
        "1-15,129-143",
        "16-30,144-158",
        "32-46,160-174",
        "48-62,176-190",
        "65-79,193-207",
    ];
    assert_eq!(slices(&paired(machine.clone()))[..5], expected);

    let reserving = |cpus: &str| {
        let policy = Policy {
            reserved_cpus: cpus.parse().ok(),
            ..Policy::default()
        };
        Topology::of(machine.clone(), &policy)
    };
    assert_eq!(slices(&reserving(""))[0], "0-15,128-143");
    assert_eq!(slices(&reserving("128-135"))[0], "8-21,136-149");
    let starved = reserving("0-61");
    assert_eq!(
        codes(&starved),
        [&["NoCpuSlice"; 4][..], &["SmtOn"]].concat()
    );
    assert_eq!(slices(&starved)[4], "64-79,192-207");
}

#[test]
fn a_small_numa_node_borrows_from_its_socket() {
    let text = "product: NPS4
processors: {model: AMD, sockets: 2, coresPerSocket: 16, coresPerL3: 4, numaPerSocket: 4, gibPerNode: 8}
devices:
  - {part: mi210, numa: 1, path: '01:00.0'}
  - {part: mi210, numa: 3, path: '02:00.0'}
  - {part: thor2, numa: 1, path: '03:00.0'}";
    assert_eq!(
        slices(&topology(&Description::parse(text).unwrap())),
        ["1-7", "8-10,12-15"]
    );
}

#[test]
fn on_any_machine_slices_are_equal_disjoint_and_on_the_gpus_socket() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let gpus = rng.u8(1..=10);
        let topology = paired(random_machine(rng, gpus, 1));
        let nodes = &topology.machine.numa_nodes;
        let pairs: Vec<_> = topology
            .pairs
            .iter()
            .filter(|pair| !pair.cpus.is_empty())
            .collect();
        let union: CpuSet = pairs.iter().map(|pair| &pair.cpus).collect();
        for pair in &pairs {
            assert_eq!(pair.cpus.len() * pairs.len(), union.len(), "seed {seed}");
            let socket = nodes[pair.numa_node.unwrap_or(0) as usize].socket;
            let own_socket = nodes.iter().filter(|node| node.socket == socket);
            let cores = own_socket.flat_map(|node| &node.cores).skip(1);
            let whole_cores: CpuSet = cores.filter(|core| core.overlaps(&pair.cpus)).collect();
            assert_eq!(pair.cpus, whole_cores, "seed {seed}");
        }
    }
}

#[test]
fn with_a_nic_for_each_gpu_no_assignment_has_better_paths() {
    fn least_cost(machine: &Machine, gpu: usize, used: u32) -> u32 {
        let Some(from) = machine.gpus.get(gpu) else {
            return 0;
        };
        let unused = machine
            .nics
            .iter()
            .enumerate()
            .filter(|(nic, _)| used >> nic & 1 == 0);
        let total = |(index, nic): (usize, &topo_topology::Nic)| {
            let class = machine.route(&from.location, &nic.location).class;
            class.cost() + least_cost(machine, gpu + 1, used | 1 << index)
        };
        unused.map(total).min().unwrap()
    }
    let mut checked = 0;
    for seed in 0..300 {
        let machine = random_machine(&mut Rng::with_seed(seed), 4, 1);
        if machine.nics.len() >= 4 {
            let topology = paired(machine.clone());
            let cost: u32 = topology.pairs.iter().map(|pair| pair.path.cost()).sum();
            assert_eq!(cost, least_cost(&machine, 0, 0), "seed {seed}");
            let nics: Vec<_> = topology.pairs.iter().flat_map(|pair| &pair.nics).collect();
            assert_eq!(BTreeSet::from_iter(&nics).len(), nics.len(), "seed {seed}");
            checked += 1;
        }
    }
    assert!(checked > 100);
}

#[test]
fn where_all_nics_are_equally_near_they_are_shared_evenly_in_pci_order() {
    let mut checked = 0;
    for seed in 0..400 {
        let machine = random_machine(&mut Rng::with_seed(seed), 8, 1);
        if machine.gpus[0].location.numa_node.is_none() {
            let topology = paired(machine);
            let nics = &topology.machine.nics;
            let users = |nic| {
                topology
                    .pairs
                    .iter()
                    .filter(|pair| pair.nics.contains(nic))
                    .count()
            };
            let loads: BTreeSet<usize> = nics.iter().map(|nic| users(&nic.address)).collect();
            assert!(
                loads.last().unwrap() - loads.first().unwrap() <= 1,
                "seed {seed}"
            );
            assert!(
                topology
                    .pairs
                    .iter()
                    .all(|pair| pair.nics.len() == (nics.len() / 8).max(1))
            );
            assert!(rails(&topology).is_sorted(), "seed {seed}");
            checked += 1;
        }
    }
    assert!(checked > 20);
}
