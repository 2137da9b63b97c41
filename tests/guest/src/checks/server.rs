//! The emulated server: how it is built, and how its NICs are brought up.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use topo_rig::wait_for;

use crate::shell::sh;

/// For anything that takes a moment on a real machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// What hangs off one PCIe switch.
pub struct Switch {
    pub rail: u32,
    pub numa_node: u32,
    pub gpu: &'static str,
    pub nic: &'static str,
    pub drive: &'static str,
    /// Its even share of the NUMA node's CPUs.
    pub cpus: &'static str,
}

#[rustfmt::skip]
pub const SWITCHES: [Switch; 4] = [
    Switch { rail: 0, numa_node: 0, gpu: "0000:43:00.0", nic: "0000:44:00.0", drive: "0000:45:00.0", cpus: "0-1" },
    Switch { rail: 1, numa_node: 0, gpu: "0000:48:00.0", nic: "0000:49:00.0", drive: "0000:4a:00.0", cpus: "2-3" },
    Switch { rail: 2, numa_node: 1, gpu: "0000:83:00.0", nic: "0000:84:00.0", drive: "0000:85:00.0", cpus: "4-5" },
    Switch { rail: 3, numa_node: 1, gpu: "0000:88:00.0", nic: "0000:89:00.0", drive: "0000:8a:00.0", cpus: "6-7" },
];

impl Switch {
    pub fn netdev(&self) -> String {
        format!("nic{}", self.rail)
    }

    pub fn rdma_device(&self) -> String {
        format!("rxe{}", self.rail)
    }

    pub fn ip(&self) -> String {
        format!("192.0.2.1{}", self.rail)
    }

    /// Soft RoCE ends when its interface changes namespace, where a NIC's own RDMA device would
    /// stay. So this is run wherever the interface arrives.
    pub fn soft_roce_script(&self) -> String {
        let (device, netdev) = (self.rdma_device(), self.netdev());
        format!("rdma link add {device} type rxe netdev {netdev}")
    }

    pub fn wait_until_active(&self) -> Result<()> {
        let device = self.rdma_device();
        wait_for(&format!("{device} to be active"), PATIENCE, || {
            let state =
                fs::read_to_string(format!("/sys/class/infiniband/{device}/ports/1/state"))?;
            ensure!(state.trim() == "4: ACTIVE", "it is {state}");
            Ok(())
        })
    }

    /// Sets the interface up as on a RoCE host, with a large MTU and a routing table of its own.
    fn configure(&self) -> Result<()> {
        let mut interfaces = fs::read_dir(format!("/sys/bus/pci/devices/{}/net", self.nic))?;
        let found = interfaces.next().context("a NIC has no interface")??;
        let (found, netdev, ip, rail) = (found.file_name(), self.netdev(), self.ip(), self.rail);
        sh(format!(
            "ip link set {found} name {netdev} mtu 4200 up
             ip address add {ip}/24 dev {netdev}
             ip address add 2001:db8:{rail}::1/64 dev {netdev} nodad
             ip route add 198.51.100.0/24 via 192.0.2.1 dev {netdev} metric 10{rail}
             ip route add 192.0.2.0/24 dev {netdev} src {ip} table 10{rail}
             ip route add default via 192.0.2.1 dev {netdev} table 10{rail}
             ip rule add from {ip} table 10{rail} priority 100{rail}",
            found = found.display()
        ))?;
        sh(self.soft_roce_script()).map(drop)
    }
}

/// Loads the drivers, and configures the NICs.
pub fn bring_up() -> Result<()> {
    sh("modprobe --all igb nvme rdma_rxe rdma_ucm")?;
    sh("ip link set lo up")?;
    // The NICs share a namespace and a hub, so each gets its siblings' packets.
    for setting in ["accept_local", "arp_ignore"] {
        fs::write(format!("/proc/sys/net/ipv4/conf/all/{setting}"), "1")?;
    }
    // Backwards, so that no verbs file has the number in its device's name.
    SWITCHES.iter().rev().try_for_each(Switch::configure)?;
    SWITCHES.iter().try_for_each(Switch::wait_until_active)
}
