//! Snapshots of a machine's files.

use std::fs;
use std::io::Read;
use std::path::Path;

use topo_sim::Description;
use topo_topology::Machine;
use topo_topology::read::snapshot::Pseudonyms;
use topo_topology::read::{self, Input, Source};

use crate::machines::{codes, named, paired, read_file, read_root, render};

fn snapshot(path: &Path) -> Vec<u8> {
    Input::open(path)
        .unwrap()
        .snapshot()
        .unwrap()
        .unwrap_or_else(|| panic!("{} does not read back", path.display()))
}

fn read_back(snapshot: &[u8]) -> Machine {
    let Source::Machine(machine) = read::bytes(snapshot).unwrap() else {
        panic!()
    };
    machine
}

fn without_uuids(mut machine: Machine) -> Machine {
    machine
        .gpus
        .iter_mut()
        .for_each(|gpu| gpu.uuid = gpu.uuid.as_ref().map(|_| String::new()));
    machine
}

#[test]
fn every_machine_reads_back_the_same_from_a_small_file() {
    let roots = Vec::from_iter(
        Description::names()
            .unwrap()
            .iter()
            .map(|name| render(&named(name), 3)),
    );
    let captures = topo_sim::corpus_machines()
        .into_iter()
        .filter(|path| path.extension().unwrap() == "gz");
    for path in roots
        .iter()
        .map(|root| root.path().to_owned())
        .chain(captures)
    {
        let packed = snapshot(&path);
        assert!(
            packed.len() < 100 << 10,
            "{}: {}",
            path.display(),
            packed.len()
        );
        assert_eq!(
            without_uuids(read_back(&packed)),
            without_uuids(read_file(&path))
        );
    }
}

#[test]
fn findings_survive_and_identifiers_do_not() {
    let mut description = named("hgx-b200");
    description.devices.push(topo_sim::Device::parse("{part: connectx7-roce, path: 'fe:01.0/ff:00.0', nic: {ports: [{netdev: enxb83fd2c0ffee}]}}").unwrap());
    description.default_route = Some("enxb83fd2c0ffee".into());
    description
        .devices
        .iter_mut()
        .for_each(|device| drop(device.vpd.insert("SN".into(), "SECRET".into())));
    let (nic, port) = description
        .devices
        .iter()
        .find(|device| device.nic.is_some())
        .map(|nic| (nic.address(), *nic.path.bridges.last().unwrap()))
        .unwrap();
    description.bridges.entry(port).or_default().acs_control = 0x1d;
    let root = render(&description, 9);
    let append = |path: String, more: &str| {
        let path = root.path().join(path);
        fs::write(
            &path,
            [fs::read(&path).unwrap_or_default(), more.into()].concat(),
        )
        .unwrap();
    };
    append("proc/cmdline".into(), " ip=::::SECRET root=UUID=SECRET");
    append("proc/driver/nvidia/version".into(), " (builder@SECRET)");
    let config = root
        .path()
        .join(format!("sys/bus/pci/devices/{port}/config"));
    let mut space = fs::read(&config).unwrap();
    space[0x140..0x146].copy_from_slice(b"SECRET");
    fs::write(config, space).unwrap();
    let numa_node = root
        .path()
        .join(format!("sys/bus/pci/devices/{nic}/numa_node"));
    fs::remove_file(&numa_node)
        .and_then(|()| fs::create_dir(&numa_node))
        .unwrap();

    let (original, packed) = (paired(read_root(root.path())), snapshot(root.path()));
    assert!(
        ["AcsRedirect", "DeviceUnreadable"]
            .iter()
            .all(|code| codes(&original).contains(code))
    );
    assert_eq!(
        paired(read_back(&packed)).machine.findings,
        original.machine.findings
    );

    let mut unpacked = Vec::new();
    flate2::read::GzDecoder::new(&packed[..])
        .read_to_end(&mut unpacked)
        .unwrap();
    let text = String::from_utf8_lossy(&unpacked);
    let guid =
        fs::read_to_string(root.path().join("sys/class/infiniband/mlx5_0/node_guid")).unwrap();
    let uuid = original.machine.gpus[0].uuid.as_deref().unwrap();
    for secret in [
        "SECRET",
        "SN0000",
        "b83fd2c0ffee",
        guid.trim(),
        &guid[10..19],
        uuid,
    ] {
        assert!(!text.contains(secret), "{secret}");
    }
}

#[test]
fn an_identifier_keeps_its_form_and_its_number() {
    let mut names = Pseudonyms::default();
    assert_eq!(
        names.apply("GPU-8c2f1d4e-AA10-4b7c-9e3d-0123456789ab enxb83fd2c0ffee/é rocexb83fd20300c0ffee enx12 0000:05:00.0"),
        "GPU-00000000-0000-0000-0000-000000000001 enx000000000002/é rocex0000000000000003 enx12 0000:05:00.0"
    );
    assert_eq!(
        names.apply("upper_enxB83FD2C0FFEE"),
        "upper_enx000000000002"
    );
}

#[test]
fn a_snapshot_of_version_1_still_opens() {
    let machine =
        read_file(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/v1/snapshot.tar.gz"));
    let topology = paired(machine);
    assert_eq!(
        (topology.pairs.len(), codes(&topology)),
        (
            2,
            vec![
                "AcsRedirect",
                "DeviceUnreadable",
                "NoCpuSlice",
                "NoCpuSlice"
            ]
        )
    );
}
