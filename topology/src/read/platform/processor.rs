//! The processor's name, features, governor and idle states.

use super::{label, number, short};
use crate::read::tree::{Tree, trimmed};
use crate::{Machine, Processor, field};

const CPUS: &str = "sys/devices/system/cpu";
/// Enough for the first CPU. The kernel makes up the rest only when it is read.
const FIRST_CPU_BYTES: u64 = 8192;

/// The start of `/proc/cpuinfo`.
pub struct CpuInfo(String);

impl CpuInfo {
    pub fn read(tree: &dyn Tree) -> Self {
        let start = tree.read_start("proc/cpuinfo", FIRST_CPU_BYTES);
        Self(trimmed(&start.unwrap_or_default()))
    }

    fn field(&self, key: &str) -> Option<&str> {
        field(&self.0, key)
    }

    pub fn has_flag(&self, flag: &str) -> Option<bool> {
        Some(
            self.field("flags")?
                .split_whitespace()
                .any(|own| own == flag),
        )
    }
}

pub fn read(tree: &dyn Tree, machine: &Machine, cpuinfo: &CpuInfo) -> Processor {
    let arm = cpuinfo.field("CPU implementer").map(|_| Processor::ARM);
    // Tools set all cores alike, so one of each L3 group stands for the rest.
    let groups = machine.numa_nodes.iter().flat_map(|node| {
        let whole = node.l3_groups.is_empty().then_some(&node.cpus);
        node.l3_groups.iter().chain(whole)
    });
    let cpus = Vec::from_iter(groups.filter_map(|group| group.first()));
    Processor {
        vendor: cpuinfo.field("vendor_id").or(arm).map(short),
        name: cpuinfo
            .field("model name")
            .or(cpuinfo.field("cpu"))
            .map(short),
        family: cpuinfo
            .field("cpu family")
            .and_then(|text| text.parse().ok()),
        model: cpuinfo.field("model").and_then(|text| text.parse().ok()),
        x2apic: cpuinfo.has_flag("x2apic"),
        governor: governor(tree, &cpus),
        wake_microseconds: wake_time(tree, &cpus),
    }
}

fn governor(tree: &dyn Tree, cpus: &[u32]) -> Option<String> {
    let of = |cpu| label(tree, &format!("{CPUS}/cpu{cpu}/cpufreq/scaling_governor"));
    let worst = cpus
        .iter()
        .filter_map(of)
        .min_by_key(|name| name == "performance");
    worst.or_else(|| {
        tree.exists(&format!("{CPUS}/cpufreq"))
            .then(|| "none".into())
    })
}

fn wake_time(tree: &dyn Tree, cpus: &[u32]) -> Option<u32> {
    let deepest = |cpu| {
        let folder = format!("{CPUS}/cpu{cpu}/cpuidle");
        let latency = |state| {
            let read = |name| number::<u32>(tree, &format!("{folder}/state{state}/{name}"));
            match read("disable") {
                Some(1..) => Some(0),
                _ => read("latency"),
            }
        };
        tree.numbered(&folder, "state")
            .into_iter()
            .filter_map(latency)
            .max()
    };
    let has_no_driver = || {
        tree.text(&format!("{CPUS}/cpuidle/current_driver"))
            .as_deref()
            == Some("none")
    };
    cpus.iter()
        .filter_map(deepest)
        .max()
        .or_else(|| has_no_driver().then_some(0))
}
