//! GPUs that lie further apart than the machine's shape makes them.

use std::collections::BTreeMap;

use super::devices::Devices;
use super::fewest_bins;
use crate::Severity::Warning;
use crate::{Code, Finding, Gpu, NotOffered, counted, ranges};

const FIX: &str = "Run the pod again once the node has that many GPUs free side by side.";

pub fn findings(devices: &Devices) -> Vec<Finding> {
    let [first, _, ..] = devices.gpus[..] else {
        return Vec::new();
    };
    let can_be_had = |gpu: &&Gpu| {
        devices.gpus.contains(gpu)
            || matches!(
                gpu.not_offered,
                None | Some(NotOffered::NoNic | NotOffered::TooFar)
            )
    };
    let all = Vec::from_iter(devices.topology.machine.gpus.iter().filter(can_be_had));
    let islands = islands(&all);
    let is_used = |island: &&Vec<&Gpu>| island.iter().any(|gpu| devices.gpus.contains(gpu));
    let (count, used) = (devices.gpus.len(), islands.iter().filter(is_used).count());
    let (name, gpus) = (
        &devices.spec.name,
        ranges(devices.gpus.iter().map(|gpu| gpu.index)),
    );

    let mut findings = Vec::new();
    if let Some(needed) =
        fewest_bins(islands.iter().map(Vec::len), count).filter(|&needed| needed < used)
    {
        let message = format!(
            "GPUs {gpus} are in {used} {} islands where {needed} would hold them, so their traffic takes PCIe.",
            first.vendor.interconnect_name()
        );
        findings.push(Warning.finding(Code::IslandSplit, name, message).fix(FIX));
    }

    // A link between GPUs is worth more than one NUMA node, so it may call for two.
    let numa_nodes_needed = |choice: &Vec<&Gpu>| {
        let mut sizes = BTreeMap::new();
        for gpu in choice {
            *sizes.entry(devices.numa_node(gpu)?).or_default() += 1;
        }
        fewest_bins(sizes.into_values(), count)
    };
    let needed = match used {
        1 => islands.iter().filter_map(numa_nodes_needed).min(),
        _ => numa_nodes_needed(&all),
    };
    let nodes = devices.numa_nodes();
    if let Some(needed) = needed.filter(|&needed| needed < nodes.len()) {
        let message = format!(
            "GPUs {gpus} are on NUMA nodes {} where {} would hold them.",
            ranges(nodes),
            counted(needed, "node")
        );
        findings.push(Warning.finding(Code::NumaSplit, name, message).fix(FIX));
    }
    findings
}

/// The sets of GPUs that reach each other without PCIe, in one hop or more.
fn islands<'a>(gpus: &[&'a Gpu]) -> Vec<Vec<&'a Gpu>> {
    let mut islands: Vec<Vec<&Gpu>> = Vec::new();
    for &gpu in gpus {
        let is_linked =
            |island: &mut Vec<&Gpu>| island.iter().any(|other| gpu.connection_to(other) > 0);
        let joined = islands
            .extract_if(.., is_linked)
            .flatten()
            .chain([gpu])
            .collect();
        islands.push(joined);
    }
    islands
}
