//! Real machines, against what an independent script computed for them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use topo_sim::corpus;
use topo_topology::{Gpu, Machine, NicRole, PathClass, Topology};

use crate::machines::{codes, named, paired, read_file, topology, wiring};

#[test]
fn the_published_mi300x_machine_pairs_as_amd_says() {
    let published = [
        "05→09", "2b→23", "5b→53", "65→69", "7d→8f", "a5→9c", "d5→cd", "e7→f1",
    ];
    let files = [
        "sysfs/amd-mi300x-pollara.tar.gz",
        "hwloc/amd-mi300x-pollara.xml",
    ];
    let real = files
        .into_iter()
        .filter_map(corpus)
        .map(|path| paired(read_file(&path)));
    for topology in real.chain([topology(&named("mi300x"))]) {
        assert_eq!(
            wiring(&topology),
            published.map(|pair| format!("{pair} PXB"))
        );
        let numa_nodes: Vec<_> = topology
            .pairs
            .iter()
            .flat_map(|pair| pair.numa_node)
            .collect();
        assert_eq!(numa_nodes, [0, 0, 0, 0, 1, 1, 1, 1]);
        assert!(matches!(codes(&topology)[..], [] | ["SmtOn"]));
    }
}

#[test]
fn every_machine_agrees_with_its_expected_file() {
    let mut checked = 0;
    for kind in ["sysfs", "kfd", "hwloc", "nccl"] {
        let Some(folder) = corpus(kind) else { return };
        for file in fs::read_dir(folder).unwrap() {
            let path = file.unwrap().path().display().to_string();
            if let Some(stem) = path.strip_suffix(".xml").or(path.strip_suffix(".tar.gz")) {
                println!("{path}");
                let expected = fs::read(format!("{stem}.expected.json")).unwrap();
                check(
                    &paired(read_file(Path::new(&path))),
                    &serde_json::from_slice(&expected).unwrap(),
                );
                checked += 1;
            }
        }
    }
    assert!(checked > 0, "the corpus is empty");
}

fn check(topology: &Topology, expected: &Value) {
    let machine = &topology.machine;
    let l3_groups: BTreeSet<_> = machine
        .numa_nodes
        .iter()
        .flat_map(|node| &node.l3_groups)
        .collect();
    assert_eq!(json!(machine.numa_nodes.len()), expected["numa_nodes"]);
    assert_eq!(
        json!(Some(l3_groups.len()).filter(|&count| count > 0)),
        expected["l3_groups"]
    );
    assert_eq!(
        json!(Vec::from_iter(
            machine.drives.iter().map(|drive| drive.address)
        )),
        expected["nvme"]
    );

    let list = |key: &str| expected[key].as_array().cloned().unwrap_or_default();
    assert_eq!(machine.nics.len(), list("nics").len());
    for (nic, expected) in machine.nics.iter().zip(list("nics")) {
        let found = json!([nic.address, nic.location.numa_node, nic.rdma_device]);
        assert_eq!(
            found,
            json!([expected["address"], expected["numa"], expected["name"]])
        );
        assert_eq!(
            nic.rdma && nic.is_down(),
            expected["down"] == true,
            "{}",
            nic.address
        );
    }
    assert_eq!(machine.gpus.len(), list("gpus").len());
    for (gpu, expected) in machine.gpus.iter().zip(list("gpus")) {
        check_gpu(machine, gpu, &expected);
        check_pair(topology, gpu, &expected);
    }
    for rail in list("rails") {
        let pair = topology
            .pairs
            .iter()
            .find(|pair| json!(pair.gpu) == rail["gpu"]);
        assert_eq!(json!(pair.unwrap().nics), json!([rail["nic"]]));
    }
}

fn check_gpu(machine: &Machine, gpu: &Gpu, expected: &Value) {
    assert_eq!(
        json!([gpu.address, gpu.location.numa_node]),
        json!([expected["address"], expected["numa"]])
    );
    assert_eq!(
        json!(Some(gpu.partitions.len()).filter(|&count| count > 1)),
        expected["partitions"]
    );

    let routes = || {
        machine
            .nics
            .iter()
            .map(|nic| (machine.route(&gpu.location, &nic.location), &nic.address))
    };
    let best = routes()
        .map(|(route, _)| route)
        .min_by_key(|route| route.cost());
    let class = best.map(|route| route.class);
    // The script calls one root bus PHB. On a VM that puts every device there and gives it no
    // NUMA node, the bus says nothing about the real path.
    let is_hidden = gpu.location.pcie_path.is_empty() && gpu.location.numa_node.is_none();
    if is_hidden && expected["best_class"] == "PHB" {
        assert_eq!(class, Some(PathClass::Unknown));
    } else {
        assert_eq!(json!(class), expected["best_class"], "{}", gpu.address);
    }
    let nearest = routes().filter(|(route, _)| Some(route.class) == class);
    assert_eq!(
        json!(Vec::from_iter(nearest.map(|(_, nic)| nic))),
        expected["nearest_nics"]
    );
    let fewest_hops = routes().filter(|(route, _)| Some(*route) == best);
    assert_eq!(
        json!(Vec::from_iter(fewest_hops.map(|(_, nic)| nic))),
        expected["fewest_hops_nics"]
    );
}

/// A GPU has its nearest NICs, unless Topo leaves each of those out for a reason that it states.
fn check_pair(topology: &Topology, gpu: &Gpu, expected: &Value) {
    let nearest = expected["nearest_nics"].as_array().unwrap();
    let mut candidates = topology
        .machine
        .nics
        .iter()
        .filter(|nic| nearest.contains(&json!(nic.address)));
    let is_left_out = |nic: &topo_topology::Nic| {
        nic.reason.is_some() && (nic.role != NicRole::Compute || nic.is_down())
    };
    if !candidates.all(is_left_out) {
        let pair = topology
            .pairs
            .iter()
            .find(|pair| pair.gpu == gpu.address)
            .unwrap();
        assert!(
            pair.nics.iter().all(|nic| nearest.contains(&json!(nic))),
            "{pair:?}"
        );
    }
}

#[test]
fn links_between_gpus_are_read_from_every_format() {
    // How many other GPUs the first one reaches.
    for (file, peers) in [
        ("hwloc/nvidia-dgx2h.xml", 15),
        ("hwloc/lenovo-sd665-4gpu.xml", 3),
        ("hwloc/cray-mi250x-slingshot.xml", 7),
        ("kfd/mi210-two-hives.tar.gz", 3),
        ("kfd/mi300x-cpx.tar.gz", 7),
        ("nccl/rccl-mi300x.xml", 7),
        ("nccl/azure-ncv4-a100.xml", 0),
    ] {
        let Some(path) = corpus(file) else { return };
        let gpus = read_file(&path).gpus;
        let reached = gpus[1..]
            .iter()
            .filter(|other| gpus[0].connection_to(other) > 0);
        assert_eq!(reached.count(), peers, "{file}");
    }
}
