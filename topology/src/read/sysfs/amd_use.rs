//! What amdgpu says about the use of its GPUs.

use std::collections::BTreeMap;

use super::gpu_metrics::{Field, Metrics};
use super::pci;
use crate::PciAddress;
use crate::read::tree::Tree;
use crate::samples::{GpuReading, GpuSample, LinkReading, Residency, Throttle};

/// Reads these GPUs. A link's other end is known only if it is one of them.
pub fn amd_readings(tree: &dyn Tree, gpus: &[PciAddress]) -> Vec<GpuReading> {
    let cablings = Vec::from_iter(gpus.iter().map(|&gpu| Cabling::read(tree, gpu)));
    let read = |(&gpu, own): (&PciAddress, &Option<Cabling>)| {
        let peer = |link| {
            let (own, node) = (own.as_ref()?, own.as_ref()?.ends.get(&link)?);
            let is_it = |other: &Cabling| other.hive == own.hive && other.node == *node;
            let position = cablings
                .iter()
                .position(|other| other.as_ref().is_some_and(is_it))?;
            Some(gpus[position])
        };
        reading(tree, gpu, peer)
    };
    gpus.iter().zip(&cablings).map(read).collect()
}

fn reading(
    tree: &dyn Tree,
    gpu: PciAddress,
    peer: impl Fn(u32) -> Option<PciAddress>,
) -> GpuReading {
    let number = |name| tree.text(&pci::file(gpu, name))?.parse::<u64>().ok();
    let table = tree
        .read(&pci::file(gpu, "gpu_metrics"))
        .unwrap_or_default();
    let metrics = Metrics::parse(&table);
    let get = |field| metrics.as_ref()?.get(field);
    let small = |field| get(field)?.try_into().ok();
    let link = |number: usize| {
        let bytes = |field| metrics.as_ref()?.element(field, number)?.checked_mul(1024);
        Some(LinkReading {
            number: number as u32,
            peer: metrics.as_ref()?.port_of(number).and_then(&peer),
            sent: bytes(Field::LinkKilobytesWritten)?,
            received: bytes(Field::LinkKilobytesRead)?,
        })
    };
    let throttlers = [
        (Throttle::Hardware, Field::ProchotCycles),
        (Throttle::Power, Field::PowerCycles),
        (Throttle::Thermal, Field::SocketHeatCycles),
        (Throttle::Thermal, Field::RegulatorHeatCycles),
        (Throttle::Thermal, Field::MemoryHeatCycles),
    ];
    let busy = get(Field::BusyPercent).or_else(|| number("gpu_busy_percent"));
    GpuReading {
        levels: GpuSample {
            utilization_percent: busy
                .filter(|&percent| percent <= 100)
                .map(|percent| percent as u8),
            memory_used_bytes: number("mem_info_vram_used"),
            power_watts: small(Field::SocketWatts),
            temperature_celsius: small(Field::HotspotCelsius),
            throttle: get(Field::ThrottleBits)
                .map(|bits| throttle_of_bits(bits, get(Field::HotspotCelsius))),
            pcie_bytes_per_second: get(Field::PcieMegabits)
                .and_then(|megabits| megabits.checked_mul(125_000)),
            ..GpuSample::new(gpu)
        },
        links: metrics
            .iter()
            .flat_map(Metrics::links)
            .filter_map(link)
            .collect(),
        residency: get(Field::Cycles).map(|cycles| Residency {
            cycles,
            throttlers: Vec::from_iter(
                throttlers
                    .into_iter()
                    .filter_map(|(reason, field)| Some((reason, get(field)?))),
            ),
        }),
    }
}

/// The low half is for power and current, 32 to 45 for heat, and 46 and 47 are PROCHOT.
fn throttle_of_bits(mut bits: u64, hotspot_celsius: Option<u64>) -> Throttle {
    // Radeon cards set the bit of their hottest spot even when they are cold.
    if hotspot_celsius.is_some_and(|celsius| celsius < 85) {
        bits &= !(1 << 36);
    }
    Throttle::worst([
        (Throttle::Power, bits & 0xffff_ffff != 0),
        (Throttle::Thermal, bits >> 32 & 0x3fff != 0),
        (Throttle::Hardware, bits >> 46 & 0b11 != 0),
    ])
}

/// Where a GPU's xGMI links lead, in the numbers that its hive gives its members.
struct Cabling {
    hive: Option<String>,
    node: u32,
    /// By link, the member at its other end.
    ends: BTreeMap<u32, u32>,
}

impl Cabling {
    /// Each line is `NODE:LINK -> NODE:LINK`.
    fn read(tree: &dyn Tree, gpu: PciAddress) -> Option<Self> {
        let end = |text: &str| {
            let (node, link) = text.trim().split_once(':')?;
            u32::from_str_radix(node, 16)
                .ok()
                .zip(u32::from_str_radix(link, 16).ok())
        };
        let text = tree.text(&pci::file(gpu, "xgmi_port_num"))?;
        let lines = text.lines().filter_map(|line| line.split_once("->"));
        let links = Vec::from_iter(lines.filter_map(|(near, far)| end(near).zip(end(far))));
        Some(Self {
            hive: tree.text(&pci::file(gpu, "xgmi_hive_info/xgmi_hive_id")),
            node: links.first()?.0.0,
            ends: links
                .iter()
                .map(|&((_, link), (node, _))| (link, node))
                .collect(),
        })
    }
}
