//! Whether a board has all its GPUs, and each GPU all its NVLinks or xGMI links.

use super::{Exam, NODE};
use crate::Severity::{Info, Warning};
use crate::{Code, Gpu, GpuVendor, Machine, NotOffered};

const CODE: Code = Code::GpuLinksMissing;

pub fn check(exam: &mut Exam) {
    board(exam);
    interconnects(exam);
}

/// A virtual machine, or a file of one job, may have any part of a board.
fn board(exam: &mut Exam) {
    let gpus = exam.machine.gpus.iter();
    let count = gpus.filter(|gpu| designed_links(gpu, 1).is_some()).count();
    if matches!(count, 3 | 5..=7) && !exam.platform.virtual_machine && !exam.platform.partial {
        let message = format!(
            "The PCI bus has {count} GPUs of a model that comes on boards of {}. No job gets a whole board here.",
            count.next_power_of_two()
        );
        let fix = "Look for the missing GPUs in the kernel log and the BMC's log, and power-cycle the node.";
        exam.report(Warning.finding(Code::GpusTooFew, NODE, message).fix(fix));
    }
}

fn interconnects(exam: &mut Exam) {
    let machine = exam.machine;
    // MIG switches a GPU's NVLinks off.
    let is_working = |gpu: &&Gpu| {
        matches!(
            gpu.not_offered,
            None | Some(NotOffered::NoNic | NotOffered::TooFar)
        )
    };
    let gpus = Vec::from_iter(exam.gpus().filter(is_working));
    if gpus.len() < 2 {
        return;
    }
    let some_have_links = gpus.iter().any(|gpu| !gpu.interconnects.is_empty());
    for gpu in &gpus {
        let (driver_answered, reason) = match gpu.vendor {
            GpuVendor::Nvidia => (
                gpu.memory_bytes.is_some() && !exam.platform.partial,
                "Only NVML lists NVLinks, and it has not been asked. Topo's agent does so on a cluster's nodes.",
            ),
            GpuVendor::Amd => (
                gpu.partitions
                    .iter()
                    .any(|partition| partition.kfd_node.is_some()),
                "amdgpu's topology is not shown.",
            ),
        };
        let is_listed = driver_answered
            || !gpu.interconnects.is_empty()
            || some_have_links && exam.platform.partial;
        if exam.needs(CODE, is_listed.then_some(()), reason).is_none() {
            continue;
        }
        let twins = gpus
            .iter()
            .filter(|twin| twin.location.pci_id == gpu.location.pci_id);
        let of_twins = twins.clone().map(|twin| links(machine, twin)).max();
        // A virtual machine, or a file of one job, may have only some of a board's GPUs and links.
        let is_whole = !exam.platform.virtual_machine
            && !exam.platform.partial
            && gpus.len() == machine.gpus.len();
        let by_design = designed_links(gpu, twins.count()).filter(|_| is_whole);
        let (own, wanted) = (links(machine, gpu), by_design.max(of_twins).unwrap_or(0));
        if own >= wanted && gpu.vendor == GpuVendor::Amd && by_design.is_some() {
            // KFD lists every GPU of the hive, whatever the link to it does.
            let up = machine
                .function(gpu.address)
                .and_then(|state| state.links_up);
            exam.needs(
                CODE,
                up,
                "This amdgpu does not say which xGMI links are up; `amd-smi xgmi` does.",
            );
        }
        if own < wanted {
            let (noun, fix) = match gpu.vendor {
                GpuVendor::Nvidia => (
                    "NVLinks",
                    format!(
                        "See `nvidia-smi nvlink -s -i {}` and Fabric Manager's log, and reset the GPU. If \
                     links stay down, reseat its bridge or have the board repaired.",
                        gpu.address
                    ),
                ),
                GpuVendor::Amd => (
                    "xGMI links",
                    "See `amd-smi xgmi`, and power-cycle the node. If links stay \
                     down, reseat its bridge or have the board repaired."
                        .to_owned(),
                ),
            };
            let message = format!(
                "GPU {} has {own} of {wanted} {noun}. Collectives within the node run at the pace of \
                 its slowest GPU.",
                gpu.index
            );
            // A card may have been left without a bridge on purpose.
            let is_bare_card = own == 0 && designed_links(gpu, 1).is_none();
            let severity = if is_bare_card { Info } else { Warning };
            exam.report(severity.finding(CODE, gpu.address, message).fix(fix));
        }
    }
}

/// AMD's links differ in width by design, so there each peer counts once.
fn links(machine: &Machine, gpu: &Gpu) -> u32 {
    let weight = |links: Option<u32>| {
        links
            .filter(|_| gpu.vendor == GpuVendor::Nvidia)
            .unwrap_or(1)
    };
    let listed = gpu
        .interconnects
        .iter()
        .fold(0, |sum: u32, link| sum.saturating_add(weight(link.links)));
    let up = machine
        .function(gpu.address)
        .and_then(|state| state.links_up);
    listed.min(up.unwrap_or(listed))
}

/// For the models that come only on a board with all their links wired.
fn designed_links(gpu: &Gpu, gpus: usize) -> Option<u32> {
    match (gpu.vendor, gpu.location.pci_id?.device) {
        // A100 SXM4.
        (GpuVendor::Nvidia, 0x20b0 | 0x20b2) => Some(12),
        // H100 and H200 SXM5, B200, GB200.
        (GpuVendor::Nvidia, 0x2330 | 0x2335 | 0x2901 | 0x2941) => Some(18),
        // MI300X, MI325X, MI350X, MI355X.
        (GpuVendor::Amd, 0x74a1 | 0x74a5 | 0x75a0 | 0x75a3) => Some(gpus.min(8) as u32 - 1),
        _ => None,
    }
}
