//! What drivers say in sysfs about the use of GPUs and ports.

use std::fs;
use std::time::Duration;

use fastrand::Rng;
use topo_sim::{Activity, Work};
use topo_topology::LinkLayer;
use topo_topology::read::{Folder, amd_readings, port_reading};
use topo_topology::samples::{Count, GpuReading, GpuSample, Throttle};

use crate::machines::{named, read_root, render};

const GPU: &str = "0000:05:00.0";
const WORK: Work = Work {
    percent: 80,
    bytes_per_second: 4096,
    is_hot: false,
};

/// A table in which all is unknown but these fields, each an offset, a width and a value.
fn table(revision: u8, fields: &[(usize, usize, u64)]) -> Vec<u8> {
    let mut bytes = [&400u16.to_le_bytes()[..], &[1, revision], &[0xff; 396]].concat();
    for &(offset, width, value) in fields {
        bytes[offset..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
    bytes
}

/// A table of revision 1.9. Each field is its number, its width and its values.
fn list(fields: &[(u64, usize, &[u64])]) -> Vec<u8> {
    let mut bytes = [[0, 0, 1, 9], (fields.len() as u32).to_le_bytes()].concat();
    for &(number, width, values) in fields {
        let kind = u64::from(width.ilog2()) * 2;
        bytes.extend((kind << 20 | number << 10 | values.len() as u64).to_le_bytes());
        bytes.extend(
            values
                .iter()
                .flat_map(|value| value.to_le_bytes()[..width].to_vec()),
        );
    }
    let size = bytes.len() as u16;
    bytes[..2].copy_from_slice(&size.to_le_bytes());
    bytes
}

fn reader() -> impl Fn(&[u8]) -> GpuReading {
    let root = tempfile::tempdir().unwrap();
    move |table| {
        let folder = root.path().join("sys/bus/pci/devices").join(GPU);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("gpu_metrics"), table).unwrap();
        amd_readings(&Folder(root.path()), &[GPU.parse().unwrap()]).remove(0)
    }
}

fn levels(GpuReading { levels, .. }: &GpuReading) -> [Option<u32>; 3] {
    [
        levels.temperature_celsius,
        levels.power_watts,
        levels.utilization_percent.map(u32::from),
    ]
}

#[test]
fn every_revision_of_an_mi300s_table_gives_the_same_reading() {
    let fixed = [
        (4, 72, 104),
        (5, 136, 176),
        (6, 88, 128),
        (7, 96, 136),
        (8, 96, 136),
    ];
    let fixed = fixed.map(|(revision, pcie, links)| {
        table(
            revision,
            &[
                (4, 2, 61),
                (10, 2, 540),
                (12, 2, 87),
                (pcie, 8, 800),
                (links + 8, 8, 2),
                (links + 72, 8, 3),
            ],
        )
    });
    let listed = list(&[
        (900, 1, &[1, 2, 3]),
        (4, 2, &[87]),
        (0, 2, &[61]),
        (3, 2, &[540]),
        (23, 8, &[800]),
        (29, 8, &[u64::MAX, 2]),
        (30, 8, &[u64::MAX, 3]),
    ]);
    for reading in fixed.iter().chain([&listed]).map(|table| reader()(table)) {
        assert_eq!(levels(&reading), [61, 540, 87].map(Some));
        assert_eq!(reading.levels.pcie_bytes_per_second, Some(100_000_000));
        let links = Vec::from_iter(
            reading
                .links
                .iter()
                .map(|link| (link.number, link.received, link.sent)),
        );
        assert_eq!(links, [(1, 2048, 3072)]);
    }
}

#[test]
fn an_mi200s_table_names_the_throttler_and_has_no_traffic() {
    for (bits, wanted) in [
        (0, Throttle::None),
        (1, Throttle::Power),
        (1 << 36, Throttle::None),
        (1 << 37 | 1, Throttle::Thermal),
        (1 << 46, Throttle::Hardware),
    ] {
        let reading = reader()(&table(
            3,
            &[(6, 2, 61), (22, 2, 300), (16, 2, 87), (112, 8, bits)],
        ));
        assert_eq!(levels(&reading), [61, 300, 87].map(Some));
        assert_eq!(
            (reading.levels.throttle, reading.links),
            (Some(wanted), vec![])
        );
    }
}

#[test]
fn a_table_that_is_blank_cut_short_or_of_another_revision_gives_nothing() {
    let nothing = GpuReading {
        levels: GpuSample::new(GPU.parse().unwrap()),
        ..GpuReading::default()
    };
    let busy = |revision, percent| table(revision, &[(12, 2, percent)]);
    for table in [
        table(7, &[]),
        busy(7, 101),
        busy(10, 50),
        busy(7, 50)[..399].to_vec(),
        Vec::new(),
    ] {
        assert_eq!(reader()(&table), nothing);
    }
}

#[test]
fn a_damaged_table_gives_no_impossible_use() {
    let (read, mut rng) = (reader(), Rng::with_seed(1));
    for _ in 0..2000 {
        let mut bytes = match rng.bool() {
            true => table(rng.u8(..11), &[(12, 2, 50)]),
            false => list(&[(4, 2, &[50]), (29, 8, &[1; 8]), (30, 8, &[1; 8])]),
        };
        for _ in 0..rng.u8(1..6) {
            let position = rng.usize(..40);
            bytes[position] = rng.u8(..);
        }
        assert!(read(&bytes).levels.utilization_percent <= Some(100));
    }
}

#[test]
fn each_xgmi_link_leads_to_another_gpu_of_the_hive() {
    let root = render(&named("mi300x"), 3);
    Activity::new(root.path())
        .advance(Duration::from_secs(1), |_| WORK)
        .unwrap();
    let gpus = Vec::from_iter(read_root(root.path()).gpus.iter().map(|gpu| gpu.address));
    for reading in amd_readings(&Folder(root.path()), &gpus) {
        let mut ends = Vec::from_iter(reading.links.iter().flat_map(|link| link.peer));
        ends.push(reading.levels.address);
        ends.sort();
        assert_eq!(ends, gpus);
    }
}

#[test]
fn every_drivers_port_counts_in_bytes() {
    for name in ["mi300x", "hgx-h100", "flat-vm"] {
        let root = render(&named(name), 0);
        Activity::new(root.path())
            .advance(Duration::from_secs(1), |_| WORK)
            .unwrap();
        let nics = read_root(root.path()).nics;
        assert!(!nics.is_empty());
        for nic in nics.iter().filter(|nic| nic.rdma_device.is_some()) {
            let reading = port_reading(&Folder(root.path()), nic, 1);
            let counts = Vec::from_iter(reading.iter().map(|&(count, _, value)| (count, value)));
            assert_eq!(
                counts[..2],
                [(Count::Sent, 4096), (Count::Received, 4096)],
                "{name}"
            );
            assert!(counts.len() > 2, "{name}");
        }
    }
}

#[test]
fn an_older_table_has_its_links_in_the_firmwares_order() {
    let root = render(&named("mi300x"), 0);
    let gpus = Vec::from_iter(read_root(root.path()).gpus.iter().map(|gpu| gpu.address));
    let peer = |revision, link: usize| {
        let table = table(revision, &[(136 + 8 * link, 8, 1), (200 + 8 * link, 8, 1)]);
        fs::write(
            root.path()
                .join(format!("sys/bus/pci/devices/{GPU}/gpu_metrics")),
            table,
        )
        .unwrap();
        amd_readings(&Folder(root.path()), &gpus)[0].links[0]
            .peer
            .unwrap()
    };
    assert_eq!([peer(7, 1), peer(7, 4)], [peer(8, 3), peer(8, 7)]);
}

#[test]
fn a_counter_that_has_stopped_does_not_pass_for_no_errors() {
    let root = render(&named("hgx-h100"), 0);
    Activity::new(root.path())
        .advance(Duration::from_secs(1), |_| WORK)
        .unwrap();
    let nics = read_root(root.path()).nics;
    let nic = nics
        .iter()
        .find(|nic| nic.link_layer == Some(LinkLayer::Infiniband))
        .unwrap();
    let counts_errors = |value: &str| {
        let file = format!(
            "sys/class/infiniband/{}/ports/1/counters/link_downed",
            nic.name()
        );
        fs::write(root.path().join(file), value).unwrap();
        port_reading(&Folder(root.path()), nic, 1)
            .iter()
            .any(|(count, ..)| *count == Count::Errors)
    };
    assert_eq!([counts_errors("254"), counts_errors("255")], [true, false]);
}
