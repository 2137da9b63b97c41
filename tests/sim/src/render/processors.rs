//! `/sys/devices/system/{cpu,node}` and the procfs files about CPUs and memory.

use topo_topology::{CpuSet, join};

use super::tree::Tree;
use crate::{Cpu, Processors};

const CPUS: &str = "sys/devices/system/cpu";
const NODES: &str = "sys/devices/system/node";

pub fn render(tree: &mut Tree, processors: &Processors, is_virtual: bool) {
    let all: CpuSet = processors.cpus.iter().map(|cpu| cpu.id).collect();
    let offline = processors
        .cpus
        .iter()
        .filter(|cpu| !cpu.online)
        .map(|cpu| cpu.id);
    tree.attribute(CPUS, "possible", &all);
    tree.attribute(CPUS, "present", &all);
    tree.attribute(CPUS, "online", online(processors, |_| true));
    tree.attribute(CPUS, "offline", offline.collect::<CpuSet>());
    tree.attribute(CPUS, "isolated", "");

    let features = match processors.model.split(' ').next() {
        Some("NVIDIA") => "CPU implementer\t: 0x41",
        _ if is_virtual => "flags\t\t: fpu x2apic hypervisor",
        _ => "flags\t\t: fpu x2apic",
    };
    let maker = match &processors.model {
        model if model.contains("AMD") => {
            "vendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 17\n"
        }
        model if model.contains("Intel") => {
            "vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 143\n"
        }
        _ => "",
    };
    let mut cpuinfo = String::new();
    for cpu in &processors.cpus {
        let directory = format!("{CPUS}/cpu{}", cpu.id);
        let node = format!("node{}", cpu.numa);
        tree.bus_device(&directory, "cpu", None);
        tree.attribute(&directory, "online", u8::from(cpu.online));
        tree.link(&directory, &node, &format!("{NODES}/{node}"));
        tree.link(
            &format!("{NODES}/{node}"),
            &format!("cpu{}", cpu.id),
            &directory,
        );
        // The kernel withdraws the topology and caches of an offline CPU.
        if cpu.online {
            topology_and_caches(tree, &directory, processors, cpu);
            cpuinfo += &format!(
                "processor\t: {}\n{maker}model name\t: {}\nphysical id\t: {}\ncore id\t\t: {}\n{features}\n\n",
                cpu.id, processors.model, cpu.socket, cpu.core
            );
        }
    }
    tree.bytes("proc/cpuinfo", cpuinfo);
    numa_nodes(tree, processors);
}

/// The online CPUs that `wanted` accepts.
pub fn online(processors: &Processors, wanted: impl Fn(&Cpu) -> bool) -> CpuSet {
    processors
        .cpus
        .iter()
        .filter(|cpu| cpu.online && wanted(cpu))
        .map(|cpu| cpu.id)
        .collect()
}

/// The set as 32-bit hex words, highest first, as wide as the machine.
pub fn mask(processors: &Processors, cpus: &CpuSet) -> String {
    let highest = processors.cpus.iter().map(|cpu| cpu.id).max().unwrap_or(0);
    cpus.to_mask(highest)
}

fn topology_and_caches(tree: &mut Tree, directory: &str, processors: &Processors, cpu: &Cpu) {
    let both_forms = |cpus: CpuSet| (mask(processors, &cpus), cpus);
    let core = both_forms(online(processors, |it| {
        (it.socket, it.core) == (cpu.socket, cpu.core)
    }));
    let package = both_forms(online(processors, |it| it.socket == cpu.socket));
    let l3 = both_forms(online(processors, |it| it.l3 == cpu.l3));

    let topology = format!("{directory}/topology");
    tree.attribute(&topology, "physical_package_id", cpu.socket);
    tree.attribute(&topology, "core_id", cpu.core);
    for (name, (mask, list)) in [
        ("core_cpus", &core),
        ("thread_siblings", &core),
        ("package_cpus", &package),
        ("core_siblings", &package),
    ] {
        tree.attribute(&topology, name, mask);
        tree.attribute(&topology, &format!("{name}_list"), list);
    }

    let caches = [
        Some((1, "Data", "32K", &core)),
        Some((1, "Instruction", "32K", &core)),
        Some((2, "Unified", "1024K", &core)),
        cpu.l3.map(|_| (3, "Unified", "32768K", &l3)),
    ];
    for (index, (level, kind, size, (mask, list))) in caches.into_iter().flatten().enumerate() {
        let cache = format!("{directory}/cache/index{index}");
        tree.attribute(&cache, "level", level);
        tree.attribute(&cache, "type", kind);
        tree.attribute(&cache, "size", size);
        tree.attribute(&cache, "shared_cpu_map", mask);
        tree.attribute(&cache, "shared_cpu_list", list);
    }
}

fn numa_nodes(tree: &mut Tree, processors: &Processors) {
    let nodes = &processors.numa_nodes;
    let all: CpuSet = nodes.iter().map(|node| node.id).collect();
    let with_cpus = processors
        .cpus
        .iter()
        .filter(|cpu| cpu.online)
        .map(|cpu| cpu.numa);
    let with_memory = nodes
        .iter()
        .filter(|node| node.memory_mib > 0)
        .map(|node| node.id);
    tree.attribute(NODES, "possible", &all);
    tree.attribute(NODES, "online", &all);
    tree.attribute(NODES, "has_cpu", with_cpus.collect::<CpuSet>());
    tree.attribute(NODES, "has_memory", with_memory.collect::<CpuSet>());

    let meminfo = |prefix: &str, mib: u64| {
        let kib = mib * 1024;
        format!("{prefix}MemTotal: {kib:14} kB\n{prefix}MemFree: {kib:15} kB")
    };
    for node in nodes {
        let directory = format!("{NODES}/node{}", node.id);
        let cpus = online(processors, |cpu| cpu.numa == node.id);
        tree.bus_device(&directory, "node", None);
        tree.attribute(&directory, "cpumap", mask(processors, &cpus));
        tree.attribute(&directory, "cpulist", cpus);
        tree.attribute(&directory, "distance", join(&node.distances, " "));
        let prefix = format!("Node {} ", node.id);
        tree.attribute(&directory, "meminfo", meminfo(&prefix, node.memory_mib));
    }
    tree.attribute(
        "proc",
        "meminfo",
        meminfo("", nodes.iter().map(|node| node.memory_mib).sum()),
    );
}
