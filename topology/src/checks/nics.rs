//! Each compute NIC's address, write ordering and interrupts.

use super::Exam;
use crate::Severity::{Info, Warning};
use crate::{Code, FunctionState, LinkLayer, Nic, PciAddress};

pub fn check(exam: &mut Exam) {
    let nothing = FunctionState::default();
    for (address, nic) in exam.nics().filter(|(_, nic)| nic.rdma && !nic.in_pod) {
        let state = exam.machine.function(address).unwrap_or(&nothing);
        if !nic.is_down() {
            roce_address(exam, nic, state);
            relaxed_ordering(exam, address, nic, state);
            interrupts(exam, address, nic, state);
        } else if exam.machine.gpus.is_empty() {
            // Beside GPUs, pairing says what a port that is down means.
            let finding = Info.finding(Code::NicDown, address, format!("{} is down.", nic.name()));
            exam.report(
                finding.fix("If the NIC should be in use, check its cable and switch port."),
            );
        }
    }
}

fn roce_address(exam: &mut Exam, nic: &Nic, state: &FunctionState) {
    // Virtual functions carry the addresses of a NIC that has them, and a CNI may hold its interface.
    let is_ours =
        nic.virtual_functions.is_none() && (nic.netdev.is_some() || exam.platform.partial);
    if nic.link_layer != Some(LinkLayer::Ethernet) || !is_ours {
        return;
    }
    let reason = "The ports' GID tables are not shown.";
    if exam.needs(Code::RoceNoAddress, state.roce_address, reason) == Some(false) {
        let message = format!(
            "{} has only link-local GIDs. RoCE cannot cross a router without an IP address, so \
             jobs fail to connect.",
            nic.name()
        );
        let fix = "Give its interface an address on its rail. If only pods get addresses, from a \
            CNI, add RoceNoAddress to checks.ignore.";
        exam.report(
            Warning
                .finding(Code::RoceNoAddress, &nic.address, message)
                .fix(fix),
        );
    }
}

fn relaxed_ordering(exam: &mut Exam, address: PciAddress, nic: &Nic, state: &FunctionState) {
    let code = Code::RelaxedOrderingOff;
    let reason = "The NICs' Device Control register is not shown: reading it takes root, and a virtual function has none.";
    if !exam.on_bare_metal(code) || exam.needs(code, state.relaxed_ordering, reason) != Some(false)
    {
        return;
    }
    let message = format!(
        "The PCIe bit for relaxed ordering is clear on {}. Each write then waits for the one \
         before it, which keeps a fast NIC well below its rate, most of all on EPYC.",
        nic.name()
    );
    let fix = format!(
        "Run `setpci -s {address} CAP_EXP+0x8.w=0010:0010` after each boot, and give UCX \
         `UCX_IB_PCI_RELAXED_ORDERING=on`. A ConnectX's firmware setting `PCI_WR_ORDERING=1` forces it \
         for programs that do not ask, but can corrupt NCCL's data, so leave that at 0 beside GPUs."
    );
    exam.report(Warning.finding(code, address, message).fix(fix));
}

fn interrupts(exam: &mut Exam, address: PciAddress, nic: &Nic, state: &FunctionState) {
    let (code, machine) = (Code::NicInterruptsFar, exam.machine);
    if machine.numa_nodes.len() < 2 {
        return;
    }
    let own = machine
        .cpu_node_of(&nic.location)
        .and_then(|id| machine.numa_node(id));
    let reason = "The NICs' interrupts or NUMA nodes are not shown.";
    if let Some((own, serving)) = exam.needs(code, own.zip(state.interrupt_node), reason)
        && own.id != serving
    {
        let message = format!(
            "{} is on NUMA node {}, and node {serving} serves its interrupts. Each then crosses \
             the link between sockets, which delays completions and TCP.",
            nic.name(),
            own.id
        );
        let fix = format!(
            "Run `for n in $(ls /sys/bus/pci/devices/{address}/msi_irqs); do echo {} > \
             /proc/irq/$n/smp_affinity_list; done`, and keep irqbalance from moving them.",
            own.cpus
        );
        exam.report(Warning.finding(code, address, message).fix(fix));
    }
}
