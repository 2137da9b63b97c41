//! Parsers against damaged input, and against the forms in which people save files.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;

use fastrand::Rng;
use topo_sim::Description;
use topo_topology::read::{self, Source};
use topo_topology::{CpuSet, Machine, PciAddress, join};

use crate::machines::*;

/// One GPU and one NIC on a switch, in the dialect of each version.
fn hwloc(version: u32) -> String {
    let (attribute, cache, rdma) = match version {
        1 => ("", r#"type="Cache" depth="3""#, 3),
        2 => (r#" version="2.0""#, r#"type="L3Cache""#, 3),
        _ => (r#" version="3.0""#, r#"type="L3Cache""#, 48),
    };
    let bridge = |address| format!(r#"<object type="Bridge" pci_busid="0000:{address}">"#);
    let (root, up, left, right) = (
        bridge("10:01.0"),
        bridge("11:00.0"),
        bridge("12:00.0"),
        bridge("12:01.0"),
    );
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology{attribute}>
<object type="Machine" cpuset="0x0000000f" nodeset="0x00000004">
<object type="NUMANode" os_index="2" cpuset="0x0000000f" nodeset="0x00000004"/>
<object {cache} cpuset="0x0000000f">
<object type="Core" cpuset="0x00000005"/><object type="Core" cpuset="0x0000000a"/>
</object>
<object type="Bridge" bridge_pci="0000:[10-14]">{root}{up}
{left}<object type="PCIDev" pci_busid="0000:13:00.0" pci_type="0302 [10de:2330] [0000:0000] a1"/></object>
{right}<object type="PCIDev" pci_busid="0000:14:00.0" pci_type="0200 [15b3:1021] [0000:0000] 00">
<object type="OSDev" name="mlx5_3" osdev_type="{rdma}"><info name="Port1State" value="4"/></object>
</object></object>
</object></object></object>
</object>
</topology>
"#
    )
}

fn nccl() -> String {
    fs::read_to_string(Description::directory().join("flat-vm.nccl.xml")).unwrap()
}

fn parse(content: impl AsRef<[u8]>) -> Machine {
    match read::bytes(content.as_ref()).unwrap() {
        Source::Machine(machine) => machine,
        Source::Saved(_) => panic!("taken for a saved object"),
    }
}

#[test]
fn every_version_of_hwloc_xml_gives_the_same_machine() {
    let topology = paired(parse(hwloc(2)));
    assert_eq!(wiring(&topology), ["13→14 PIX"]);
    assert_eq!(
        (
            topology.pairs[0].numa_node,
            topology.pairs[0].cpus.to_string()
        ),
        (Some(2), "1,3".into())
    );
    assert_eq!(topology.machine.nics[0].name(), "mlx5_3");
    assert_eq!(parse(hwloc(1)), parse(hwloc(2)));
    assert_eq!(parse(hwloc(3)), parse(hwloc(2)));
}

#[test]
fn files_that_say_nothing_about_drivers_get_pairs() {
    let without_devices: String = hwloc(2)
        .lines()
        .filter(|line| !line.contains("OSDev"))
        .collect();
    assert_eq!(wiring(&paired(parse(without_devices))), ["13→14 PIX"]);
    assert_eq!(paired(parse(nccl())).pairs.len(), 8);
}

#[test]
fn the_way_a_file_was_saved_makes_no_difference() {
    for text in [hwloc(2), nccl()] {
        let clean = parse(&text);
        let utf16: Vec<u8> = format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        assert_eq!(parse(utf16), clean);
        for variant in [
            text.replace('\n', "\r\n\r\n"),
            format!("\u{feff}{text}"),
            format!("$ cat <topology.xml\n\n{text}$ exit\n"),
            format!("<!-- not this <system> -->\n{text}"),
            text.to_uppercase().replace("MLX5", "mlx5"),
        ] {
            assert_eq!(parse(&variant), clean, "{variant}");
        }
    }
}

#[test]
fn xml_that_is_cut_off_anywhere_is_refused() {
    for text in [hwloc(2), nccl()] {
        for length in (0..text.trim_end().len()).step_by(7) {
            assert!(
                read::bytes(&text.as_bytes()[..length]).is_err(),
                "{length} bytes"
            );
        }
    }
}

#[test]
fn damaged_xml_gives_a_machine_or_one_line() {
    const PIECES: [&str; 10] = [
        "",
        "-1",
        "4294967295",
        "0xffffffff",
        "\"",
        "<",
        "/>",
        ",",
        "\n",
        "é",
    ];
    let (mut read_whole, mut refused) = (0, 0);
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let mut content = if rng.bool() {
            hwloc(rng.u32(1..=3))
        } else {
            nccl()
        }
        .into_bytes();
        for _ in 0..rng.usize(1..4) {
            let start = rng.usize(..content.len() - 8);
            content.splice(
                start..start + rng.usize(..8),
                PIECES[rng.usize(..PIECES.len())].bytes(),
            );
        }
        match read::bytes(&content) {
            Ok(Source::Machine(machine)) => {
                read_whole += usize::from(!paired(machine).pairs.is_empty())
            }
            Ok(Source::Saved(_)) => panic!("seed {seed}"),
            Err(error) => {
                assert!(!error.to_string().contains('\n'), "seed {seed}: {error}");
                refused += 1;
            }
        }
    }
    assert!(
        read_whole > 100 && refused > 100,
        "{read_whole} and {refused}"
    );
}

#[test]
fn nonsense_in_any_sysfs_file_never_fails_the_node() {
    const NONSENSE: [&str; 6] = [
        "",
        "-1",
        "99999999999999999999",
        "0-99999999",
        "NaN GT/s",
        "\u{0}\u{fffd}",
    ];
    let devices = [
        "{part: mi300x-cpx, numa: 0, path: '00:01.0/01:00.0'}",
        "{part: connectx3, numa: 1, path: '02:00.0'}",
    ];
    let root = render(&small(&devices, ""), 0);
    let (mut folders, mut files) = (vec![root.path().join("sys")], Vec::new());
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            match entry.file_type().unwrap() {
                kind if kind.is_dir() => folders.push(entry.path()),
                kind if kind.is_file() => files.push(entry.path()),
                _ => {}
            }
        }
    }
    files.sort();
    let rng = &mut Rng::with_seed(1);
    assert_eq!(paired(read_root(root.path())).pairs.len(), 8);
    for _ in 0..60 {
        let victims = rng.choose_multiple(files.iter(), files.len() / 20);
        let originals: Vec<_> = victims.iter().map(|file| fs::read(file).unwrap()).collect();
        victims
            .iter()
            .for_each(|file| fs::write(file, NONSENSE[rng.usize(..NONSENSE.len())]).unwrap());
        let topology = paired(read_root(root.path()));
        assert_eq!(topology.machine.numa_nodes.len(), 2);
        assert!(
            !topology.pairs.is_empty() || !topology.machine.findings.is_empty(),
            "{victims:?}"
        );
        victims
            .iter()
            .zip(originals)
            .for_each(|(file, content)| fs::write(file, content).unwrap());
    }
}

#[test]
fn cpu_sets_survive_their_text_forms() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..300 {
        let cpus: BTreeSet<u32> = (0..rng.usize(..80)).map(|_| rng.u32(..128)).collect();
        let set: CpuSet = cpus.iter().copied().collect();
        assert!(set.iter().eq(cpus.iter().copied()));
        assert_eq!(set.to_string().parse(), Ok(set.clone()));
        let bits = cpus.iter().fold(0_u128, |bits, cpu| bits | 1 << cpu);
        let words = [96, 64, 32, 0].map(|shift| format!("{:08x}", (bits >> shift) as u32));
        assert_eq!(CpuSet::from_mask(&words.join(",")), Ok(set));
    }
    for text in ["3-1", "a", "0-4294967295", "1-2-3"] {
        assert!(text.parse::<CpuSet>().is_err(), "{text}");
    }
}

#[test]
fn pci_addresses_are_read_as_every_tool_writes_them() {
    for text in ["0000:1b:00.0", "1b:00.0", "00000000:1B:00.0"] {
        assert_eq!(
            text.parse::<PciAddress>().unwrap().to_string(),
            "0000:1b:00.0"
        );
    }
    assert_eq!(
        "10000:e1:00.0".parse::<PciAddress>().unwrap().domain,
        0x10000
    );
    assert!("1b:00".parse::<PciAddress>().is_err());
}

fn refusal(content: impl AsRef<[u8]>) -> String {
    read::bytes(content.as_ref()).unwrap_err().to_string()
}

#[test]
fn links_cannot_have_one_large_file_read_without_end() {
    let root = tempfile::tempdir().unwrap();
    let (devices, device) = (
        root.path().join("sys/bus/pci/devices"),
        root.path().join("device"),
    );
    fs::create_dir_all(&devices).unwrap();
    fs::create_dir(&device).unwrap();
    fs::write(device.join("class"), vec![b'x'; 4 << 20]).unwrap();
    for bus in 0..100 {
        symlink(
            "../../../../device",
            devices.join(format!("0000:{bus:02x}:00.0")),
        )
        .unwrap();
    }
    let error = read::source(root.path()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "over the limit of 256 MiB read from a capture"
    );
}

#[test]
fn a_text_that_is_copied_for_each_device_or_pair_is_bounded() {
    let long = "0".repeat(1000);
    let machine = parse(hwloc(2).replace("0000:[10", &format!("{long}:[10")));
    assert_eq!(
        machine.gpus[0].location.host_bridge.as_deref(),
        Some(&long[..80])
    );
    assert_eq!(
        refusal(hwloc(2).replace("mlx5_3", &long)),
        "over the limit of 255 bytes for a NIC's name"
    );
}

#[test]
fn no_cpu_is_in_two_cores_or_caches() {
    let cache = r#"<object type="L3Cache" cpuset="0x1"/><object type="Core""#;
    for text in [
        hwloc(2).replace("0x0000000a", "0x0000000b"),
        hwloc(2).replacen(r#"<object type="Core""#, cache, 1),
    ] {
        assert_eq!(refusal(text), "cores or caches overlap");
    }

    let root = render(&small(&[], ""), 0);
    let siblings = "sys/devices/system/cpu/cpu1/topology/thread_siblings_list";
    fs::write(root.path().join(siblings), "0-2").unwrap();
    let cores = &read_root(root.path()).numa_nodes[0].cores;
    assert_eq!(join(cores, " "), "0 1-2 3");
}

#[test]
fn a_saved_machine_has_no_more_cores_or_caches_than_cpus() {
    let (all, mut machine) = ("0-16383".parse::<CpuSet>().unwrap(), parse(hwloc(2)));
    machine.numa_nodes[0].l3_groups = vec![all.clone(); 20_000];
    let error = |machine| read::checked(machine).unwrap_err().to_string();
    assert_eq!(error(machine.clone()), "over the limit of 16384 L3 caches");
    machine.numa_nodes[0].cores = vec![all; 2];
    assert_eq!(error(machine), "over the limit of 16384 CPUs");
}

#[test]
fn a_partition_has_one_card_however_many_its_folder_lists() {
    let root = render(&small(&["{part: mi300x, numa: 0, path: '01:00.0'}"], ""), 0);
    let clean = read_root(root.path()).gpus;
    fs::create_dir(
        root.path()
            .join("sys/bus/pci/devices/0000:01:00.0/drm/card9"),
    )
    .unwrap();
    assert_eq!(read_root(root.path()).gpus, clean);
}
