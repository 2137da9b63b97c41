//! Topo's own figures, in the form in which the vendors' tools are read.

use std::collections::BTreeMap;

use topo_drivers::smi::{Figure, Value};
use topo_topology::health::{Nvml, RecoveryAction, Vitals};
use topo_topology::read::NvmlGpu;
use topo_topology::samples::{GpuReading, LinkReading};
use topo_topology::{Gpu, GpuVendor};

/// Every value that each figure of one GPU has had during the test.
pub type Series = BTreeMap<Figure, Vec<Value>>;

/// Whether NVML gives a GPU's figures.
pub fn answers(state: Nvml) -> bool {
    matches!(state, Nvml::Well | Nvml::Answers | Nvml::Needs(_))
}

/// A GPU that is not bound to its vendor's driver has no `vitals`.
pub fn series(
    gpu: &Gpu,
    nvml: Option<&NvmlGpu>,
    vitals: Option<&Vitals>,
    readings: &[GpuReading],
) -> Series {
    let is_present = |vitals: &&Vitals| match gpu.vendor {
        GpuVendor::Amd => !vitals.off_bus && !gpu.partitions.is_empty(),
        GpuVendor::Nvidia => vitals.nvml.is_some_and(answers),
    };
    let Some(vitals) = vitals.filter(is_present) else {
        return [(Figure::Present, vec![false.into()])].into();
    };
    let of_vendor = match gpu.vendor {
        GpuVendor::Amd => of_amd(gpu, vitals),
        GpuVendor::Nvidia => of_nvidia(gpu, nvml, vitals),
    };
    let common = [
        (Figure::Present, Some(true.into())),
        (
            Figure::PciId,
            gpu.location.pci_id.map(|id| Value::Text(id.to_string())),
        ),
        (Figure::MemoryBytes, number(gpu.memory_bytes)),
    ];
    let all = common.into_iter().chain(of_vendor);
    let mut series = Series::new();
    for (figure, value) in all.chain(readings.iter().flat_map(of_reading)) {
        if let Some(value) = value {
            series.entry(figure).or_default().push(value);
        }
    }
    series
}

fn number(number: Option<impl TryInto<u64>>) -> Option<Value> {
    number?.try_into().ok().map(Value::Number)
}

fn of_amd(gpu: &Gpu, vitals: &Vitals) -> Vec<(Figure, Option<Value>)> {
    let errors = vitals.ras.get("umc").map(|counts| counts.uncorrectable);
    vec![
        (Figure::Partitions, number(Some(gpu.partitions.len()))),
        (Figure::NumaNode, number(gpu.location.numa_node)),
        (Figure::UncorrectableErrors, number(errors)),
    ]
}

fn of_nvidia(gpu: &Gpu, nvml: Option<&NvmlGpu>, vitals: &Vitals) -> Vec<(Figure, Option<Value>)> {
    let remedy = match vitals.nvml {
        Some(Nvml::Needs(remedy)) => Some(remedy),
        _ => None,
    };
    let is_fabric_ready = match remedy {
        Some(remedy) => (remedy == RecoveryAction::FabricManager).then_some(false),
        None => Some(true),
    };
    let lanes = gpu.location.link.as_ref().and_then(|link| link.width);
    vec![
        (
            Figure::Product,
            nvml.and_then(|nvml| nvml.name.as_deref()).map(Value::from),
        ),
        (Figure::Uuid, gpu.uuid.as_deref().map(Value::from)),
        (
            Figure::DeviceMinor,
            number(nvml.and_then(|nvml| nvml.minor)),
        ),
        (Figure::Mig, nvml.map(|nvml| nvml.mig.into())),
        (Figure::PcieLanes, number(lanes)),
        (Figure::Nvlinks, number(nvml.map(|nvml| nvml.nvlinks.len()))),
        (
            Figure::NvlinkDomain,
            Some(Value::domain(gpu.nvlink_domain.as_deref())),
        ),
        (Figure::FabricReady, is_fabric_ready.map(Value::from)),
        (Figure::DriverRequest, Some(Value::request(remedy))),
    ]
}

fn of_reading(GpuReading { levels, links, .. }: &GpuReading) -> [(Figure, Option<Value>); 10] {
    let total =
        |bytes: fn(&LinkReading) -> u64| links.iter().map(bytes).reduce(u64::saturating_add);
    [
        (
            Figure::UtilizationPercent,
            number(levels.utilization_percent),
        ),
        (Figure::MemoryUsedBytes, number(levels.memory_used_bytes)),
        (Figure::PowerWatts, number(levels.power_watts)),
        (
            Figure::TemperatureCelsius,
            number(levels.temperature_celsius),
        ),
        (Figure::Throttle, levels.throttle.map(Value::from)),
        (
            Figure::PcieTxBytesPerSecond,
            number(levels.pcie.map(|pcie| pcie.tx)),
        ),
        (
            Figure::PcieRxBytesPerSecond,
            number(levels.pcie.map(|pcie| pcie.rx)),
        ),
        (
            Figure::PcieBytesPerSecond,
            number(levels.pcie_bytes_per_second),
        ),
        (Figure::LinkTxBytes, number(total(|link| link.sent))),
        (Figure::LinkRxBytes, number(total(|link| link.received))),
    ]
}
