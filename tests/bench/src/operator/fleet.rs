//! What the cluster holds, and the verdicts that this calls for.
//!
//! Every node has eight GPUs, all in use, and there are four pods to a node. One job has two in five
//! nodes to itself. Each of the other workloads has the same one or two GPUs on the nodes of a rack.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;
use fastrand::Rng;
use serde_json::Value;
use topo_formats::DEFAULT_RESOURCE;
use topo_topology::GpuVendor;
use topo_topology::alignment::Alignment;

use super::reports::Hardware;

pub const GPUS_PER_NODE: usize = 8;
pub const NAMESPACES: usize = 20;
/// Its position among the workloads.
pub const LARGE_JOB: usize = 0;
const PODS_PER_NODE: usize = 4;
const NODES_PER_RACK: usize = 8;

pub struct Fleet {
    pub hardware: Hardware,
    pub nodes: Vec<Node>,
    pub workloads: Vec<Workload>,
}

pub struct Node {
    pub number: usize,
    pub vendor: GpuVendor,
    /// Otherwise the vendor's plugin hands out its GPUs, and Topo looks on.
    pub offers_pairs: bool,
    pub pods: Vec<Pod>,
}

pub struct Workload {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    pub size: usize,
    pub resource: &'static str,
    pub gpus_per_pod: usize,
    /// The `ownerReferences` of its pods, once it is stored.
    pub owners: Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Job,
    Deployment,
    StatefulSet,
}

pub struct Pod {
    pub workload: usize,
    pub rank: usize,
    /// How many pods have had its place before it.
    pub generation: usize,
    pub uid: Option<String>,
    pub gpus: Range<usize>,
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Another plugin gave it the NICs of the other socket.
    FarNics,
    /// Its spec names a NIC that it does not have.
    WrongVariable,
    /// Its node reports that it cannot lock enough memory.
    LowMemlock,
}

impl Fleet {
    pub fn of(nodes: usize) -> Result<Self> {
        let whole_nodes = (nodes * 2048).div_ceil(5000);
        let (shared_nodes, small_pods) = (nodes - whole_nodes, nodes * PODS_PER_NODE - whole_nodes);
        let mut fleet = Self {
            hardware: Hardware::simulated()?,
            nodes: Vec::new(),
            workloads: Vec::new(),
        };
        let (mut rng, mut workloads) = (Rng::with_seed(1), HashMap::new());
        for number in 0..nodes {
            let rack = number / NODES_PER_RACK;
            let mut node = Node {
                number,
                vendor: match rack * NODES_PER_RACK < nodes / 2 {
                    true => GpuVendor::Nvidia,
                    false => GpuVendor::Amd,
                },
                offers_pairs: rack * NODES_PER_RACK < whole_nodes || !rack.is_multiple_of(4),
                pods: Vec::new(),
            };
            let pods = number.checked_sub(whole_nodes).map_or(1, |position| {
                small_pods / shared_nodes + usize::from(position < small_pods % shared_nodes)
            });
            for gpus in shares(pods) {
                let place = (pods > 1).then(|| (rack, gpus.clone()));
                let workload = *workloads.entry(place).or_insert_with(|| {
                    let position = fleet.workloads.len();
                    let workload = Workload::new(position, node.resource(), gpus.len());
                    fleet.workloads.push(workload);
                    position
                });
                node.pods.push(Pod {
                    workload,
                    rank: fleet.workloads[workload].size,
                    generation: 0,
                    uid: None,
                    gpus,
                    fault: (!node.offers_pairs && rng.u8(..6) == 0).then_some(Fault::FarNics),
                });
                fleet.workloads[workload].size += 1;
            }
            fleet.nodes.push(node);
        }
        Ok(fleet)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.nodes.iter().flat_map(|node| &node.pods)
    }
}

/// Divides a node's GPUs among its pods, the larger shares first.
fn shares(pods: usize) -> impl Iterator<Item = Range<usize>> {
    let start = move |pod: usize| pod * (GPUS_PER_NODE / pods) + pod.min(GPUS_PER_NODE % pods);
    (0..pods).map(move |pod| start(pod)..start(pod + 1))
}

pub fn namespace(number: usize) -> String {
    format!("team-{}", number % NAMESPACES)
}

impl Node {
    pub fn name(&self) -> String {
        format!("gpu-{:05}.fleet.example", self.number)
    }

    pub fn agent(&self) -> String {
        format!("topo-node-{:05}", self.number)
    }

    pub fn rack(&self) -> String {
        format!("rack-{}", self.number / NODES_PER_RACK)
    }

    pub fn resource(&self) -> &'static str {
        match (self.offers_pairs, self.vendor) {
            (true, _) => DEFAULT_RESOURCE,
            (false, GpuVendor::Nvidia) => "nvidia.com/gpu",
            (false, _) => "amd.com/gpu",
        }
    }
}

impl Workload {
    fn new(position: usize, resource: &'static str, gpus_per_pod: usize) -> Self {
        let (kind, purpose) = match position % 4 {
            0 => (Kind::Job, "training"),
            2 => (Kind::StatefulSet, "embedding"),
            _ => (Kind::Deployment, "inference"),
        };
        Self {
            kind,
            namespace: namespace(position / 4),
            name: format!("model-{position}-{purpose}"),
            size: 0,
            resource,
            gpus_per_pod,
            owners: Value::Null,
        }
    }

    /// No two pods have the same, in whichever namespace.
    pub fn pod_name(&self, pod: &Pod) -> String {
        let (name, rank, generation) = (&self.name, pod.rank, pod.generation);
        match self.kind {
            Kind::Job => format!("{name}-{rank}-{generation:05}"),
            Kind::Deployment => format!("{}-{rank}x{generation:03}", self.replica_set()),
            Kind::StatefulSet => format!("{name}-{rank}"),
        }
    }

    pub fn replica_set(&self) -> String {
        format!("{}-{}", self.name, super::objects::TEMPLATE_HASH)
    }
}

impl Pod {
    pub fn verdict(&self) -> Alignment {
        match self.fault {
            None => Alignment::Aligned,
            Some(Fault::LowMemlock) => Alignment::Degraded,
            Some(Fault::FarNics | Fault::WrongVariable) => Alignment::Misaligned,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_full_fleet_has_the_size_that_the_targets_name() -> Result<()> {
        let fleet = Fleet::of(5000)?;
        assert_eq!(fleet.pods().count(), 20_000);
        let gpus = fleet.pods().map(|pod| pod.gpus.len());
        assert_eq!(gpus.sum::<usize>(), 40_000);
        assert_eq!(fleet.workloads[LARGE_JOB].size, 2048);
        let misaligned = fleet.pods().filter(|pod| pod.fault.is_some()).count();
        assert!((400..1000).contains(&misaligned), "{misaligned}");
        Ok(())
    }
}
