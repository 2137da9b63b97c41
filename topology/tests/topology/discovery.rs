//! What is a GPU, where it sits, and what happens when the machine does not say.

use std::fs;

use topo_sim::Description;
use topo_topology::read::{self, Known, NvmlGpu, Overlay};
use topo_topology::{NotOffered, PathClass, Topology};

use crate::machines::*;

fn reasons(topology: &Topology) -> Vec<Option<NotOffered>> {
    topology
        .machine
        .gpus
        .iter()
        .map(|gpu| gpu.not_offered)
        .collect()
}

fn from_nvml(address: &str, mig: bool) -> NvmlGpu {
    NvmlGpu {
        address: address.parse().unwrap(),
        mig,
        ..NvmlGpu::default()
    }
}

#[test]
fn displays_switches_and_audio_functions_are_not_gpus() {
    assert_eq!(machine(&named("hgx-h100")).gpus.len(), 8);
    assert_eq!(machine(&named("pcie-4gpu-2nic")).gpus.len(), 4);
    let old_bmc = "{part: bmc-display, id: '1002:515e', path: '01:00.0'}";
    assert_eq!(machine(&small(&[old_bmc], "")).gpus, []);
}

#[test]
fn a_model_that_does_not_exist_yet_is_paired() {
    let gpu = "{part: mi210, id: '1002:7fff', numa: 0, path: '01:00.0', gpu: {model: AMD Instinct MI900X}}";
    let topology = topology(&small(
        &[gpu, "{part: thor2, numa: 0, path: '02:00.0'}"],
        "",
    ));
    assert_eq!(topology.pairs.len(), 1);
    assert_eq!(topology.machine.gpus[0].model.as_deref(), Some("MI900X"));
}

#[test]
fn gpus_and_nics_without_a_common_root_pair_within_their_numa_node() {
    let topology = topology(&named("gb200"));
    let places: Vec<_> = topology
        .pairs
        .iter()
        .map(|pair| (pair.path, pair.numa_node.unwrap()))
        .collect();
    assert_eq!(places, [0, 0, 1, 1].map(|node| (PathClass::Node, node)));
    assert_eq!(topology.machine.numa_nodes.len(), 34);
    assert_eq!(codes(&topology), ["ManyNumaNodes"]);
}

#[test]
fn a_gpu_on_a_numa_node_without_cpus_goes_with_the_nearest_that_has_some() {
    let mut machine = machine(&named("gb200"));
    machine.gpus[3].location.numa_node = Some(26);
    machine.numa_nodes[26].distances[1] = 40;
    let pair = paired(machine).pairs.remove(3);
    assert_eq!((pair.numa_node, pair.path), (Some(1), PathClass::Node));
}

#[test]
fn a_topology_file_gives_a_flat_vm_its_switches() {
    let mut description = named("flat-vm");
    let flat = topology(&description);
    assert_eq!(
        (flat.worst_path(), flat.pairs[0].rail),
        (Some(PathClass::Node), 0)
    );

    assert_eq!(codes(&flat), ["TopologyHidden"]);

    let overlay =
        Overlay::read(&Description::directory().join("flat-vm.nccl.xml"), "file").unwrap();
    let mut whole = machine(&description);
    assert!(overlay.apply(&mut whole));
    let whole = paired(whole);
    assert_eq!(
        (whole.worst_path(), rails(&whole)),
        (Some(PathClass::Pix), vec![3, 2, 1, 0, 7, 6, 5, 4])
    );
    assert_eq!(codes(&whole), ["OverlayApplied"]);

    description.remove("000c:00:00.0").unwrap();
    let mut smaller = machine(&description);
    overlay.apply(&mut smaller);
    assert!(smaller.findings[0].message.contains("lacks: 000c:00:00.0"));
    assert!(!overlay.apply(&mut machine(&named("pcie-4gpu-2nic"))));
}

#[test]
fn an_unknown_numa_node_stays_unknown_and_raises_no_alarm() {
    let topology = topology(&small(
        &[
            "{part: mi210, path: '00:05.0'}",
            "{part: efa, path: '00:06.0'}",
        ],
        "",
    ));
    let pair = &topology.pairs[0];
    assert_eq!(
        (pair.path, pair.numa_node, pair.cpus.len()),
        (PathClass::Unknown, None, 0)
    );
    assert_eq!(codes(&topology), ["TopologyHidden"]);
    assert_eq!(topology.machine.findings[0].severity.to_string(), "info");
}

#[test]
fn kernel_names_do_not_change_the_pairs() {
    let description = named("mi300x");
    let [first, second] = [1, 2].map(|seed| paired(read_root(render(&description, seed).path())));
    assert_ne!(
        first.machine.gpus[0].partitions,
        second.machine.gpus[0].partitions
    );
    assert_eq!(first.pairs, second.pairs);
}

#[test]
fn partitions_are_pairs_of_one_physical_gpu() {
    let topology = topology(&named("mi300x-cpx"));
    assert_eq!((topology.machine.gpus.len(), topology.pairs.len()), (8, 64));
    let last = &topology.pairs[63];
    assert_eq!(
        (last.id.as_str(), last.rail, last.numa_node),
        ("0000:e7:00.0-p7", 7, Some(1))
    );
    assert_eq!(last.cpus.len(), 2, "one core of the GPU's fifteen");
    assert_eq!(topology.machine.gpus[0].interconnects.len(), 7);
    assert_eq!(codes(&topology), ["SmtOn"]);
}

#[test]
fn unusable_gpus_are_listed_with_their_reason() {
    let mut description = named("pcie-4gpu-2nic");
    description.device_mut("17:00.0").unwrap().driver = None;
    description.device_mut("18:00.0").unwrap().driver = Some("vfio-pci".into());

    let known = Known {
        nvml: vec![from_nvml("97:00.0", true), from_nvml("98:00.0", false)],
        ..Known::default()
    };
    let topology = paired(read::host(render(&description, 0).path(), &known).unwrap());

    use NotOffered::{Mig, NoDriver, Vfio};
    assert_eq!(
        reasons(&topology),
        [Some(NoDriver), Some(Vfio), Some(Mig), None]
    );
    assert_eq!(codes(&topology), ["GpuNoDriver", "GpuMig", "GpuVfio"]);
    assert_eq!(wiring(&topology), ["98→99 PIX"]);
}

#[test]
fn a_node_offers_one_vendors_gpus() {
    let devices = [
        "{part: mi210, numa: 0, path: '01:00.0'}",
        "{part: a100-pcie, numa: 0, path: '02:00.0'}",
        "{part: thor2, numa: 0, path: '03:00.0'}",
    ];
    assert_eq!(
        reasons(&topology(&small(&devices, ""))),
        [Some(NotOffered::OtherVendor), None]
    );
}

#[test]
fn an_unreadable_device_gives_a_finding_and_the_rest_works() {
    for (file, pairs) in [
        ("sys/bus/pci/devices/0000:17:00.0/class", 3),
        ("sys/bus/pci/devices/0000:17:00.0/vendor", 4),
        ("sys/bus/pci/devices/0000:17:00.0/numa_node", 4),
        ("proc/driver/nvidia/gpus/0000:17:00.0/information", 3),
    ] {
        let root = render(&named("pcie-4gpu-2nic"), 0);
        let path = root.path().join(file);
        fs::remove_file(&path).unwrap();
        // Root may read any file, but nobody can read a folder.
        fs::create_dir(&path).unwrap();
        let topology = paired(read_root(root.path()));
        let finding = &topology.machine.findings[0];
        assert_eq!(
            (finding.code.as_str(), finding.subject.as_str()),
            ("DeviceUnreadable", "0000:17:00.0")
        );
        assert_eq!(topology.pairs.len(), pairs, "{file}");
    }
}

#[test]
fn a_numa_node_that_does_not_exist_is_not_believed() {
    let root = render(&named("pcie-4gpu-2nic"), 0);
    fs::write(
        root.path()
            .join("sys/bus/pci/devices/0000:97:00.0/numa_node"),
        "77",
    )
    .unwrap();
    let topology = paired(read_root(root.path()));
    assert_eq!(codes(&topology)[0], "DeviceUnreadable");
    assert_eq!(topology.pairs[2].numa_node, Some(1), "its local CPUs tell");
}

#[test]
fn sparse_numa_nodes_and_offline_cpus_are_read_as_they_are() {
    let text = "product: Sparse\nprocessors: {model: AMD, sockets: 2, coresPerSocket: 4, threadsPerCore: 2, \
        coresPerL3: 2, gibPerNode: 8, numaIds: [0, 8], cpulessNodes: {250: 16}, offline: [5, 13, 14]}";
    let machine = machine(&Description::parse(text).unwrap());
    let [_, second, memory] = &machine.numa_nodes[..] else {
        panic!("{:?}", machine.numa_nodes);
    };
    assert_eq!(
        format!(
            "{} {} {:?} {:?}",
            second.id, second.cpus, second.cores, second.l3_groups
        ),
        "8 4,6-7,12,15 [4,12, 6, 7,15] [4,12, 6-7,15]"
    );
    assert_eq!((memory.id, memory.cpus.len()), (250, 0));
    assert_eq!(machine.numa_distance(8, 250), Some(80));
}

#[test]
fn links_and_the_nearest_drive_are_published() {
    let mut description = named("hgx-h100");
    description
        .device_mut("19:00.0")
        .unwrap()
        .link
        .as_mut()
        .unwrap()
        .current_width = Some(8);
    let machine = topology(&description).machine;
    let link = machine.nics[0].location.link.unwrap();
    assert_eq!(
        (link.speed, link.width, link.max_width),
        (Some(32.0), Some(8), Some(16))
    );
    assert_eq!(
        machine.gpus[0].location.link.unwrap().speed,
        None,
        "it changes with the load"
    );
    for gpu in &machine.gpus {
        assert_eq!(gpu.nearest_drive.unwrap().bus, gpu.address.bus + 2);
    }
}
