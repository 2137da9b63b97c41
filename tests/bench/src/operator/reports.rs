//! The NodeTopologies that the nodes' agents would write.

use anyhow::Result;
use topo_crds::{Condition, Mode, NodeTopology, NodeTopologyStatus};
use topo_formats::DEFAULT_RESOURCE;
use topo_sim::{Description, Options};
use topo_topology::read::{self, Known, NvmlGpu};
use topo_topology::{
    Allocation, Code, GivenNic, Gpu, GpuVendor, Machine, PinnedBy, Policy, Severity, Topology,
};

use super::fleet::{Fault, GPUS_PER_NODE, Node, Pod, Workload};
use super::objects::{CONTAINER, LONG_AGO, NIC_RESOURCE};

const NVLINKS_PER_GPU: usize = 18;

/// One machine of each vendor.
pub struct Hardware {
    amd: Machine,
    nvidia: Machine,
}

impl Hardware {
    pub fn simulated() -> Result<Self> {
        Ok(Self {
            amd: simulated("mi300x")?,
            nvidia: simulated("hgx-h100")?,
        })
    }

    pub fn machine(&self, node: &Node) -> &Machine {
        match node.vendor {
            GpuVendor::Nvidia => &self.nvidia,
            _ => &self.amd,
        }
    }

    pub fn topology(&self, node: &Node) -> Topology {
        let mut machine = self.machine(node).clone();
        // No two real nodes are quite the same.
        for uuid in machine.gpus.iter_mut().filter_map(|gpu| gpu.uuid.as_mut()) {
            let own = format!("{:06x}", node.number);
            uuid.replace_range(uuid.len().saturating_sub(own.len()).., &own);
        }
        let mut topology = Topology::of(machine, &Policy::default());
        for nic in &mut topology.machine.nics {
            nic.neighbors.extend(
                nic.rail
                    .map(|rail| crate::fabric::neighbor(node.number, rail as usize)),
            );
        }
        topology
    }

    pub fn report(&self, node: &Node, workloads: &[Workload]) -> NodeTopology {
        let topology = self.topology(node);
        let held = |pod: &Pod| allocation(node, &topology, pod, &workloads[pod.workload]);
        let allocations = node.pods.iter().map(held).collect();
        let (mode, reason) = match node.offers_pairs {
            true => (Mode::Allocating, "Registered"),
            false => (Mode::Observing, "OtherPlugin"),
        };
        let condition = |kind, holds, reason| Condition {
            last_transition_time: Some(LONG_AGO.to_owned()),
            ..Condition::new(
                kind,
                holds,
                reason,
                "The bench speaks for the node's agent.",
            )
        };
        let status = NodeTopologyStatus {
            resource_name: Some(DEFAULT_RESOURCE.to_owned()),
            conditions: vec![
                condition("Ready", true, "Scanned"),
                condition("PairsOffered", node.offers_pairs, reason),
                condition("CpuSetEnforced", node.offers_pairs, reason),
            ],
            ..NodeTopologyStatus::new(topology, Some(mode), allocations)
        };
        NodeTopology::new(&node.name(), Some(status))
    }
}

fn simulated(name: &str) -> Result<Machine> {
    let root = tempfile::tempdir()?;
    Description::named(name)?.render(root.path(), &Options::default())?;
    let gpus = read::host(root.path(), &Known::default())?.gpus;
    let from_nvml = |gpu: &Gpu| NvmlGpu {
        address: gpu.address,
        memory_bytes: Some(80 << 30),
        nvlinks: vec![None; NVLINKS_PER_GPU],
        ..NvmlGpu::default()
    };
    let nvidia = gpus.iter().filter(|gpu| gpu.vendor == GpuVendor::Nvidia);
    let known = Known {
        nvml: nvidia.map(from_nvml).collect(),
        ..Known::default()
    };
    Ok(read::host(root.path(), &known)?)
}

fn allocation(node: &Node, topology: &Topology, pod: &Pod, workload: &Workload) -> Allocation {
    let pairs = &topology.pairs[pod.gpus.clone()];
    let shift = match pod.fault {
        Some(Fault::FarNics) => GPUS_PER_NODE / 2,
        _ => 0,
    };
    let nics_of = |gpu: usize| topology.pairs[(gpu + shift) % GPUS_PER_NODE].nics.clone();
    let nics = Vec::from_iter(pod.gpus.clone().flat_map(nics_of));
    let given = |resource: &str| {
        let given = nics.iter().map(|address| GivenNic {
            address: address.clone(),
            resource: Some(resource.to_owned()),
            virtual_function: None,
        });
        Some(given.collect())
    };
    let low_memlock = (pod.fault == Some(Fault::LowMemlock)).then(|| {
        let message = "The container can lock only 64 KiB of memory, too little for RDMA.";
        Severity::Warning.finding(Code::MemlockLow, CONTAINER, message)
    });
    let common = Allocation {
        namespace: workload.namespace.clone(),
        pod: workload.pod_name(pod),
        pod_uid: pod.uid.clone(),
        container: CONTAINER.to_owned(),
        resource: workload.resource.to_owned(),
        gpus: pairs.iter().map(|pair| pair.gpu).collect(),
        findings: Vec::from_iter(low_memlock),
        ..Allocation::default()
    };
    let numa_nodes = topology.machine.numa_nodes.iter();
    match node.offers_pairs {
        true => Allocation {
            pairs: pairs.iter().map(|pair| pair.id.clone()).collect(),
            given_nics: given(DEFAULT_RESOURCE),
            nics,
            cpus: pairs.iter().map(|pair| &pair.cpus).collect(),
            pinned_by: Some(PinnedBy::Topo),
            ..common
        },
        false => Allocation {
            given_nics: given(NIC_RESOURCE),
            cpus: numa_nodes.map(|numa_node| &numa_node.cpus).collect(),
            pinned_by: Some(PinnedBy::None),
            ..common
        },
    }
}
