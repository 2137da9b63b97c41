//! The BIOS settings of AMD's EPYC processors.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Exam, NODE};
use crate::Severity::{Info, Warning};
use crate::{Code, Machine, Processor, counted};

const CHECKS: [Code; 6] = [
    Code::NpsTooHigh,
    Code::L3AsNuma,
    Code::SmtOn,
    Code::X2apicOff,
    Code::MemoryChannelsUneven,
    Code::MemoryEncrypted,
];
/// The share of its peak that memory sustains.
const SUSTAINED: f64 = 0.8;
/// The most CPUs that the kernel can address without x2APIC.
const XAPIC_CPUS: usize = 255;

/// The settings of one generation of processors that Linux cannot see.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct BiosChecklist {
    /// Such as `EPYC 7002 (Rome)`.
    pub processor: &'static str,
    /// What to look at. None has been checked.
    pub settings: Vec<BiosSetting>,
}

/// One line of the checklist.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct BiosSetting {
    /// Its name in most BIOS menus.
    pub name: &'static str,
    /// What it should be.
    pub advice: &'static str,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Generation {
    Naples,
    Rome,
    Milan,
    Siena,
    Genoa,
    Turin,
}

use Generation::{Genoa, Milan, Naples, Rome, Siena, Turin};

impl Generation {
    /// The model number's last digit, which the clouds' own models keep too.
    fn of(processor: &Processor) -> Option<Self> {
        let Some(name) = &processor.name else {
            return Self::by_numbers(processor);
        };
        let (_, number) = name.split_once("EPYC ")?;
        match number.as_bytes() {
            [b'7', _, _, b'1', ..] => Some(Naples),
            [b'7', _, _, b'2', ..] => Some(Rome),
            [b'7', _, _, b'3', ..] => Some(Milan),
            [b'8', _, _, b'4', ..] => Some(Siena),
            [b'9', _, _, b'4', ..] => Some(Genoa),
            [b'9', _, _, b'5', ..] => Some(Turin),
            _ => Self::by_numbers(processor),
        }
    }

    fn by_numbers(processor: &Processor) -> Option<Self> {
        match (processor.family?, processor.model?) {
            (0x17, 0x00..=0x0f) => Some(Naples),
            (0x17, 0x30..=0x3f) => Some(Rome),
            (0x19, 0x00..=0x0f | 0x30..=0x3f) => Some(Milan),
            (0x19, 0x10..=0x1f | 0xa0..=0xaf) => Some(Genoa),
            (0x1a, 0x00..=0x1f) => Some(Turin),
            _ => None,
        }
    }

    /// Its name, a socket's memory channels, and each one's peak in GB/s.
    fn facts(self) -> (&'static str, usize, f64) {
        match self {
            Naples => ("EPYC 7001 (Naples)", 8, 21.3),
            Rome => ("EPYC 7002 (Rome)", 8, 25.6),
            Milan => ("EPYC 7003 (Milan)", 8, 25.6),
            Siena => ("EPYC 8004 (Siena)", 6, 38.4),
            Genoa => ("EPYC 9004 (Genoa)", 12, 38.4),
            Turin => ("EPYC 9005 (Turin)", 12, 48.0),
        }
    }

    fn checklist(self) -> BiosChecklist {
        let settings = [
            (
                matches!(self, Rome | Milan),
                "Preferred I/O",
                "The bus of the NIC, if the node has only one",
            ),
            (true, "Determinism", "Manual, and Power"),
            (self >= Rome, "APBDIS", "1, with the fixed SoC P-state P0"),
            (
                self >= Rome,
                "DF C-states",
                "Disabled for the lowest latency, or else Auto",
            ),
            (
                true,
                "cTDP and package power limit",
                "Manual, both at the model's maximum",
            ),
            (true, "TSME", "Disabled"),
        ];
        let own = settings.into_iter().filter(|(applies, ..)| *applies);
        BiosChecklist {
            processor: self.facts().0,
            settings: own
                .map(|(_, name, advice)| BiosSetting { name, advice })
                .collect(),
        }
    }
}

/// None if the source does not name the processor.
pub fn is_epyc(processor: &Processor) -> Option<bool> {
    match (&processor.name, processor.vendor.as_deref()) {
        (Some(name), _) => Some(name.contains("EPYC")),
        (None, Some(Processor::AMD)) => Some(Generation::of(processor).is_some()),
        (None, vendor) => vendor.map(|_| false),
    }
}

pub fn check(exam: &mut Exam) {
    let processor = &exam.platform.processor;
    let is_epyc = is_epyc(processor);
    if is_epyc == Some(false) {
        return;
    }
    let can_tell = CHECKS.map(|code| {
        exam.on_bare_metal(code)
            && exam
                .needs(code, is_epyc, "The processor is not named.")
                .is_some()
    });
    if can_tell.contains(&false) {
        return;
    }
    let generation = Generation::of(processor);
    let reason = "Topo does not know this generation of EPYC.";
    if let Some(generation) = exam.needs(Code::NpsTooHigh, generation, reason) {
        nodes_per_socket(exam, generation);
    }
    if let Some(generation) = exam.needs(Code::MemoryChannelsUneven, generation, reason) {
        channels(exam, generation);
    }
    l3_as_numa(exam);
    smt(exam);
    x2apic(exam);
    encryption(exam);
    exam.checkup.bios = generation.map(Generation::checklist);
}

fn sockets(machine: &Machine) -> Option<usize> {
    let sockets: Option<BTreeSet<u32>> = machine.cpu_nodes().map(|node| node.socket).collect();
    // No EPYC machine has more than two sockets, or more than four nodes in each by NPS.
    let must_be_two = (machine.cpu_nodes().count() > 4).then_some(2);
    sockets
        .map(|sockets| sockets.len())
        .filter(|&count| count > 0)
        .or(must_be_two)
}

/// With L3 as NUMA, the nodes that share memory channels are at a distance of 11.
fn nps(machine: &Machine) -> Option<usize> {
    let first = machine.cpu_nodes().next()?;
    let sharing = first
        .distances
        .iter()
        .filter(|&&distance| distance <= 11)
        .count();
    let nps = machine.cpu_nodes().count().div_ceil(sockets(machine)?) / sharing.max(1);
    (1..=4).contains(&nps).then_some(nps)
}

fn nodes_per_socket(exam: &mut Exam, generation: Generation) {
    let (code, (_, channels, per_channel)) = (Code::NpsTooHigh, generation.facts());
    // Its four dies are not a setting.
    if generation == Naples || exam.nics().next().is_none() {
        return;
    }
    let Some(nps @ 2..) = exam.needs(
        code,
        nps(exam.machine),
        "The NUMA nodes do not tell which NPS is set.",
    ) else {
        return;
    };
    let rates = exam.nics().filter_map(|(_, nic)| nic.rate_gbps);
    let Some(rate) = exam.needs(code, rates.reduce(f64::max), "No NIC's rate is known.") else {
        return;
    };
    let sustained = |nps: usize| SUSTAINED * per_channel * (channels / nps) as f64;
    let both_ways = 2.0 * rate / 8.0;
    if sustained(nps) < both_ways {
        let message = format!(
            "NPS{nps} leaves a NUMA node {}, good for about {:.0} GB/s, and a NIC of {rate} Gb/s \
             moves {both_ways:.0} GB/s both ways. Traffic through host memory cannot reach the NIC's rate.",
            counted(channels / nps, "memory channel"),
            sustained(nps)
        );
        let choice = if sustained(2) < both_ways {
            "NPS1"
        } else {
            "NPS1 or NPS2"
        };
        let fix = format!("In the BIOS, set NUMA Nodes Per Socket to {choice}.");
        exam.report(Warning.finding(code, NODE, message).fix(fix));
    }
}

fn l3_as_numa(exam: &mut Exam) {
    let (code, machine) = (Code::L3AsNuma, exam.machine);
    let nodes = machine.cpu_nodes();
    let has_caches = nodes.clone().all(|node| !node.l3_groups.is_empty());
    let Some(sockets) = exam.needs(
        code,
        sockets(machine).filter(|_| has_caches),
        "The L3 caches are not shown.",
    ) else {
        return;
    };
    // A small model at NPS4 has one group in each node too.
    let is_finer_than_nps = nps(machine).is_none_or(|nps| nps * sockets < nodes.clone().count());
    if is_finer_than_nps
        && nodes.clone().all(|node| node.l3_groups.len() == 1)
        && !machine.gpus.is_empty()
    {
        let message = format!(
            "Each of the {} L3 groups is a NUMA node. Few cores and little memory then count as a \
             GPU's own, so NCCL crowds its threads onto them, and the kubelet cannot align large pods.",
            nodes.count()
        );
        let fix = "In the BIOS, disable ACPI SRAT L3 Cache As NUMA Domain. `kubectl topo pin` keeps \
            MPI ranks within L3 groups without it.";
        exam.report(Warning.finding(code, NODE, message).fix(fix));
    }
}

fn smt(exam: &mut Exam) {
    let cores = exam.machine.cpu_nodes().flat_map(|node| &node.cores);
    let threads = cores.map(|core| core.len()).max();
    if let Some(threads @ 2..) = exam.needs(Code::SmtOn, threads, "The cores are not shown.") {
        let message = format!(
            "Each core runs {threads} threads. That helps data loaders, and slows compute-bound or \
             polling threads that share a core."
        );
        let fix = "For compute-bound jobs, disable SMT Control in the BIOS.";
        exam.report(Info.finding(Code::SmtOn, NODE, message).fix(fix));
    }
}

fn x2apic(exam: &mut Exam) {
    let cpus = exam.machine.cpus().len();
    // With more, it must be on. The flag alone proves nothing, since it also takes the IOMMU.
    if cpus == XAPIC_CPUS || cpus > XAPIC_CPUS && exam.platform.processor.x2apic == Some(false) {
        let message = format!(
            "The kernel runs {cpus} CPUs, and x2APIC is not in use. Without it, CPUs past the 255th \
             stay off or get no interrupts, which unbalances every binding."
        );
        let fix = "In the BIOS, set Local APIC Mode to x2APIC and enable the IOMMU; boot with `iommu=pt`.";
        exam.report(Warning.finding(Code::X2apicOff, NODE, message).fix(fix));
    }
}

fn channels(exam: &mut Exam, generation: Generation) {
    let code = Code::MemoryChannelsUneven;
    let facts = exam.platform.memory_modules.zip(sockets(exam.machine));
    let reason = "The firmware's table of memory modules was not read, which takes root.";
    let Some((modules, sockets)) = exam.needs(code, facts, reason) else {
        return;
    };
    let (modules, channels) = (modules as usize, generation.facts().1 * sockets);
    if !modules.is_multiple_of(channels) {
        let message = format!(
            "The machine has {} for {channels} channels. Memory bandwidth falls with each channel \
             that is empty or unlike the rest.",
            counted(modules, "memory module")
        );
        let fix = format!(
            "Fit {} equal modules. `dmidecode -t 17` lists the empty slots.",
            modules.next_multiple_of(channels)
        );
        exam.report(Warning.finding(code, NODE, message).fix(fix));
    }
}

fn encryption(exam: &mut Exam) {
    let reason = "The processor's flags do not say whether the kernel uses SME.";
    if exam.needs(
        Code::MemoryEncrypted,
        exam.platform.memory_encrypted,
        reason,
    ) == Some(true)
    {
        let message = "The kernel encrypts memory (SME). That adds latency, and GPU drivers then \
            copy through bounce buffers or refuse peer-to-peer.";
        let fix = "Boot with `mem_encrypt=off`, or disable SMEE in the BIOS, unless your policy requires it.";
        exam.report(
            Warning
                .finding(Code::MemoryEncrypted, NODE, message)
                .fix(fix),
        );
    }
}
