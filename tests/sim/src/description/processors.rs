//! CPUs and NUMA nodes, and the shorthand for the regular ways to lay them out.

use std::collections::BTreeMap;

use anyhow::{Error, Result, ensure};
use serde::Deserialize;

/// Every CPU and NUMA node of a machine. In YAML it is written as a [`Layout`].
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "Layout")]
pub struct Processors {
    /// The processor's name. Its first word, such as `AMD`, selects the root ports' vendor.
    pub model: String,
    /// The logical CPUs.
    pub cpus: Vec<Cpu>,
    /// The NUMA nodes, by rising ID.
    pub numa_nodes: Vec<NumaNode>,
}

/// A logical CPU.
#[derive(Clone, Debug, PartialEq)]
pub struct Cpu {
    /// The kernel's number for it.
    pub id: u32,
    /// Its socket.
    pub socket: u32,
    /// Its core within the socket, which its SMT siblings share.
    pub core: u32,
    /// Its L3 cache within the machine, if it has one.
    pub l3: Option<u32>,
    /// Its NUMA node.
    pub numa: u32,
    /// Whether the kernel runs it.
    pub online: bool,
}

/// A NUMA node.
#[derive(Clone, Debug, PartialEq)]
pub struct NumaNode {
    /// The kernel's number for it.
    pub id: u32,
    /// Its memory, which may be none.
    pub memory_mib: u64,
    /// Its distance to each node, in the order of [`Processors::numa_nodes`].
    pub distances: Vec<u32>,
}

/// Equal sockets, numbered as x86 firmware does: every core's first thread, then the second ones.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Layout {
    /// The processor's name.
    pub model: String,
    /// The number of sockets.
    pub sockets: u32,
    /// The cores of each socket.
    pub cores_per_socket: u32,
    /// The threads of each core; 1 if not given.
    pub threads_per_core: Option<u32>,
    /// Numbers a core's threads consecutively instead, as hypervisors do.
    pub adjacent_threads: bool,
    /// The cores that share an L3 cache; the whole socket if not given.
    pub cores_per_l3: Option<u32>,
    /// The NUMA nodes of each socket, 4 for NPS4; 1 if not given.
    pub numa_per_socket: Option<u32>,
    /// The IDs of the nodes that have CPUs, if they do not count up from 0.
    pub numa_ids: Option<Vec<u32>>,
    /// The memory of each node that has CPUs.
    pub gib_per_node: u64,
    /// The nodes without CPUs: each one's ID and its memory in GiB.
    pub cpuless_nodes: BTreeMap<u32, u64>,
    /// The CPUs that are offline.
    pub offline: Vec<u32>,
}

impl TryFrom<Layout> for Processors {
    type Error = Error;

    fn try_from(layout: Layout) -> Result<Self> {
        let threads = layout.threads_per_core.unwrap_or(1);
        let cores = layout.sockets * layout.cores_per_socket;
        let cores_per_l3 = layout.cores_per_l3.unwrap_or(layout.cores_per_socket);
        let numa_per_socket = layout.numa_per_socket.unwrap_or(1);
        ensure!(
            cores * threads > 0,
            "a machine needs sockets, cores and threads"
        );
        ensure!(
            layout.cores_per_socket.is_multiple_of(numa_per_socket)
                && layout.cores_per_socket.is_multiple_of(cores_per_l3),
            "a socket's cores must divide evenly into NUMA nodes and L3 groups"
        );
        let node_count = layout.sockets * numa_per_socket;
        let numa_ids = layout
            .numa_ids
            .clone()
            .unwrap_or_else(|| (0..node_count).collect());
        ensure!(
            numa_ids.len() == node_count as usize,
            "numaIds must name {node_count} nodes"
        );

        let cpus = (0..cores * threads).map(|id| {
            let core = if layout.adjacent_threads {
                id / threads
            } else {
                id % cores
            };
            Cpu {
                id,
                socket: core / layout.cores_per_socket,
                core: core % layout.cores_per_socket,
                l3: Some(core / cores_per_l3),
                numa: numa_ids[(core * node_count / cores) as usize],
                online: !layout.offline.contains(&id),
            }
        });

        let with_cpus = numa_ids.iter().zip(0..);
        let nodes: BTreeMap<u32, (Option<u32>, u64)> = with_cpus
            .map(|(&id, index)| (id, (Some(index / numa_per_socket), layout.gib_per_node)))
            .chain(
                layout
                    .cpuless_nodes
                    .iter()
                    .map(|(&id, &gib)| (id, (None, gib))),
            )
            .collect();
        ensure!(
            nodes.len() == numa_ids.len() + layout.cpuless_nodes.len(),
            "two NUMA nodes have the same ID"
        );
        let numa_nodes = nodes.iter().map(|(&id, &(socket, gib))| NumaNode {
            id,
            memory_mib: gib * 1024,
            distances: nodes
                .iter()
                .map(
                    |(&other, &(other_socket, _))| match (socket, other_socket) {
                        _ if other == id => 10,
                        (Some(ours), Some(theirs)) if ours == theirs => 12,
                        (Some(_), Some(_)) => 32,
                        _ => 80,
                    },
                )
                .collect(),
        });
        Ok(Self {
            cpus: cpus.collect(),
            numa_nodes: numa_nodes.collect(),
            model: layout.model,
        })
    }
}
