//! The emulated server, as QEMU's options.
//!
//! Each of two sockets is a NUMA node with two root ports. Under each port is a PCIe switch with a
//! GPU, a NIC and a drive. The NICs meet on a hub inside QEMU that leads nowhere else.

const SOCKETS: u32 = 2;
const CPUS_PER_SOCKET: u32 = 4;
const SWITCHES_PER_SOCKET: u32 = 2;

pub fn options() -> Vec<String> {
    let mut lines = vec![
        // With a thread for each CPU, the guest crawls on a host that has fewer.
        "-accel tcg,thread=single -machine q35 -cpu EPYC-Rome".to_owned(),
        "-nodefaults -nic none -display none -no-reboot".to_owned(),
        format!("-m {SOCKETS}G"),
        format!(
            "-smp sockets={SOCKETS},cores={},threads=2",
            CPUS_PER_SOCKET / 2
        ),
    ];
    lines.extend((0..SOCKETS).flat_map(socket));
    lines.push("-numa dist,src=0,dst=1,val=32".to_owned());
    let words = lines.iter().flat_map(|line| line.split(' '));
    words.map(str::to_owned).collect()
}

fn socket(node: u32) -> Vec<String> {
    let (first_cpu, last_cpu) = (node * CPUS_PER_SOCKET, (node + 1) * CPUS_PER_SOCKET - 1);
    let root_bus = (node + 1) * 0x40;
    let mut lines = vec![
        format!("-object memory-backend-ram,id=memory{node},size=1G"),
        format!("-numa node,nodeid={node},memdev=memory{node},cpus={first_cpu}-{last_cpu}"),
        format!("-device pxb-pcie,id=root{node},bus=pcie.0,bus_nr={root_bus},numa_node={node}"),
    ];
    let switches = node * SWITCHES_PER_SOCKET..(node + 1) * SWITCHES_PER_SOCKET;
    lines.extend(switches.flat_map(|number| switch(node, number)));
    lines
}

fn switch(node: u32, n: u32) -> Vec<String> {
    let chassis = n + 1;
    let port = |id, slot| {
        format!("-device xio3130-downstream,id={id}{n},bus=up{n},chassis={chassis},slot={slot}")
    };
    vec![
        format!("-device pcie-root-port,id=port{n},bus=root{node},chassis={chassis},slot=0"),
        format!("-device x3130-upstream,id=up{n},bus=port{n}"),
        port("gpu", 1),
        port("nic", 2),
        port("drive", 3),
        format!("-device ati-vga,bus=gpu{n},romfile="),
        format!("-netdev hubport,id=cable{n},hubid=0"),
        format!("-device igb,bus=nic{n},netdev=cable{n},romfile="),
        format!("-device nvme,bus=drive{n},serial=drive{n}"),
    ]
}
