//! The kernel's settings for CPUs and memory.

use super::{Exam, NODE, epyc};
use crate::Code;
use crate::Severity::Warning;

/// EPYC's C1 takes 1 µs and its C2 some hundreds.
const SLOW_WAKE_MICROSECONDS: u32 = 100;
/// What the firmware and a crash kernel may take from one node.
const RESERVED_GIBIBYTES: u64 = 4;

pub fn check(exam: &mut Exam) {
    governor(exam);
    if epyc::is_epyc(&exam.platform.processor) != Some(false) {
        idle_states(exam);
    }
    if exam.machine.numa_nodes.len() > 1 {
        uneven_memory(exam);
        numa_balancing(exam);
    }
}

fn governor(exam: &mut Exam) {
    let (code, governor) = (
        Code::GovernorSlow,
        exam.platform.processor.governor.as_deref(),
    );
    if exam.on_bare_metal(code)
        && let Some(governor) = exam.needs(code, governor, "The frequency governor is not shown.")
        && !matches!(governor, "performance" | "none")
    {
        let message = format!(
            "The frequency governor is {governor}. Cores slow down between bursts, which delays \
             kernel launches and messages."
        );
        let fix = "Run `cpupower frequency-set -g performance` after each boot.";
        exam.report(Warning.finding(code, NODE, message).fix(fix));
    }
}

fn idle_states(exam: &mut Exam) {
    let (code, wake) = (Code::DeepCStates, exam.platform.processor.wake_microseconds);
    if exam.on_bare_metal(code)
        && let Some(wake @ SLOW_WAKE_MICROSECONDS..) =
            exam.needs(code, wake, "The idle states are not shown.")
    {
        let message = format!(
            "An idle state that takes {wake} µs to leave is enabled. A thread that sleeps on a \
             message or a GPU answers that much later."
        );
        let fix = format!(
            "Run `cpupower idle-set -D {SLOW_WAKE_MICROSECONDS}` after each boot. If tuned holds the \
             latency down instead, add DeepCStates to checks.ignore."
        );
        exam.report(Warning.finding(code, NODE, message).fix(fix));
    }
}

fn uneven_memory(exam: &mut Exam) {
    let (code, nodes) = (Code::MemoryUneven, exam.platform.memory.iter());
    let ends = (nodes.clone().min_by_key(|node| node.gibibytes))
        .zip(nodes.max_by_key(|node| node.gibibytes));
    if let Some((least, most)) = exam.needs(code, ends, "The NUMA nodes' memory is not shown.")
        // One module of a node's 24 is about 4%.
        && most.gibibytes - least.gibibytes > RESERVED_GIBIBYTES.max(most.gibibytes / 32)
    {
        let message = format!(
            "NUMA node {} has {} GiB, and node {} has {}. Ranks there get less memory bandwidth or \
             spill onto another node, and the rest wait for them.",
            least.numa_node, least.gibibytes, most.numa_node, most.gibibytes
        );
        let fix = "Look for a missing or failed module with `dmidecode -t 17`, and fit every socket alike.";
        exam.report(Warning.finding(code, NODE, message).fix(fix));
    }
}

fn numa_balancing(exam: &mut Exam) {
    let (code, reason) = (Code::NumaBalancingOn, "kernel.numa_balancing is not shown.");
    if exam.needs(code, exam.platform.numa_balancing, reason) == Some(true) {
        let message = "Automatic NUMA balancing is on. The kernel unmaps pages to see who uses them, \
            which stalls the GPUs that have them mapped.";
        let fix = "Run `sysctl -w kernel.numa_balancing=0`, and put that in /etc/sysctl.d.";
        exam.report(Warning.finding(code, NODE, message).fix(fix));
    }
}
