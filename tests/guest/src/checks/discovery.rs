//! Topo's reading of the real sysfs, against lstopo's and against how the server is built.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use topo_topology::read::{self, Known};
use topo_topology::{CpuSet, Location, Machine, PathClass, join};

use crate::server::SWITCHES;
use crate::{lstopo, node, same};

pub fn agrees_with_lstopo() -> Result<()> {
    let machine = read::host(Path::new("/"), &Known::default())?;
    same("findings", machine.findings.as_slice(), &[])?;
    Facts::of(&machine).ensure_equal(&lstopo::facts()?)
}

pub fn pairs_follow_the_switches() -> Result<()> {
    let topology = node::topology()?;
    same("pairs", topology.pairs.len(), SWITCHES.len())?;
    for (pair, switch) in topology.pairs.iter().zip(&SWITCHES) {
        same("GPU", pair.gpu, switch.gpu.parse()?)?;
        same("NICs", &pair.nics, &vec![switch.nic.parse()?])?;
        same("path", pair.path, PathClass::Pix)?;
        same("rail", pair.rail, switch.rail)?;
        same("NUMA node", pair.numa_node, Some(switch.numa_node))?;
        same("slice", &pair.cpus, &switch.cpus.parse()?)?;
        ensure!(pair.healthy, "{} is unhealthy: {:?}", pair.id, pair.reason);

        let nic = topology.machine.nic(&pair.nics[0]).context("no such NIC")?;
        same("RDMA device", &nic.rdma_device, &Some(switch.rdma_device()))?;
        let gpu = topology.machine.gpu(pair.gpu).context("no such GPU")?;
        same("drive", gpu.nearest_drive, Some(switch.drive.parse()?))?;
    }
    Ok(())
}

/// Statements about a machine, in words that do not depend on who read it.
#[derive(Default)]
pub struct Facts(BTreeSet<String>);

impl Facts {
    pub fn numa_node(&mut self, id: u32, socket: Option<u32>, cpus: &[u32], distances: &[u32]) {
        self.0.extend([
            format!("node {id} is in socket {socket:?}"),
            format!("node {id} has the CPUs {cpus:?}"),
            format!("node {id} has the distances {distances:?}"),
        ]);
    }

    pub fn core(&mut self, node: u32, cpus: &[u32]) {
        self.0.insert(format!("node {node} has a core {cpus:?}"));
    }

    pub fn l3_group(&mut self, node: u32, cpus: &[u32]) {
        self.0.insert(format!("node {node} has an L3 {cpus:?}"));
    }

    /// `chain` runs from the root port down to the device itself.
    pub fn device(&mut self, kind: &str, chain: &[&str], node: Option<u32>, netdev: Option<&str>) {
        let chain = join(chain, " > ");
        let fact = format!("{kind} {chain} is on node {node:?} with the interface {netdev:?}");
        self.0.insert(fact);
    }

    fn of(machine: &Machine) -> Self {
        let mut facts = Self::default();
        let list = |cpus: &CpuSet| Vec::from_iter(cpus.iter());
        for node in &machine.numa_nodes {
            facts.numa_node(node.id, node.socket, &list(&node.cpus), &node.distances);
            for core in &node.cores {
                facts.core(node.id, &list(core));
            }
            for group in &node.l3_groups {
                facts.l3_group(node.id, &list(group));
            }
        }
        let mut device = |kind, address: String, location: &Location, netdev| {
            let bridges = location.pcie_path.iter().map(ToString::to_string);
            let chain: Vec<String> = bridges.chain([address]).collect();
            let chain: Vec<&str> = chain.iter().map(String::as_str).collect();
            facts.device(kind, &chain, location.numa_node, netdev);
        };
        for gpu in &machine.gpus {
            device("GPU", gpu.address.to_string(), &gpu.location, None);
        }
        for nic in &machine.nics {
            let netdev = nic.netdev.as_deref();
            device("NIC", nic.address.to_string(), &nic.location, netdev);
        }
        for drive in &machine.drives {
            device("drive", drive.address.to_string(), &drive.location, None);
        }
        facts
    }

    fn ensure_equal(&self, lstopo: &Self) -> Result<()> {
        let only_topo = self.0.difference(&lstopo.0);
        let only_lstopo = lstopo.0.difference(&self.0);
        let differences: Vec<String> = (only_topo.map(|fact| format!("only Topo: {fact}")))
            .chain(only_lstopo.map(|fact| format!("only lstopo: {fact}")))
            .collect();
        ensure!(differences.is_empty(), "{}", differences.join("\n"));
        Ok(())
    }
}
