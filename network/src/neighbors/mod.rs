//! Learns which switch port each NIC is cabled to. It sends nothing on Ethernet, and nothing past the first switch on InfiniBand.

mod ethernet;
mod infiniband;
mod packet_socket;
mod umad;

use std::path::PathBuf;
use std::time::Instant;

use topo_formats::Store;
use topo_topology::fabric::{NeighborTable, Neighbors};
use topo_topology::{Nic, NicAddress};

use self::ethernet::Listeners;
use self::infiniband::Queries;
pub use self::umad::infiniband_neighbor;

/// Follows the neighbours of a node's NICs. It needs `CAP_NET_RAW` and `CAP_SYS_ADMIN`.
pub struct NeighborWatch {
    start: Instant,
    table: NeighborTable,
    listeners: Listeners,
    queries: Queries,
}

impl NeighborWatch {
    /// `root` has the host's `sys` and `dev`, and `store` says which NICs are in which pods.
    pub fn new(root: PathBuf, host_namespace: PathBuf, store: Store) -> Self {
        Self {
            start: Instant::now(),
            table: NeighborTable::default(),
            listeners: Listeners::new(host_namespace.clone(), store),
            queries: Queries::new(root, host_namespace),
        }
    }

    /// Takes in what has arrived, and asks where that is due. A NIC that is new starts with the neighbours that it lists.
    /// While `drivers_may_go` it opens nothing, and remembers.
    pub fn look(&mut self, nics: &[Nic], drivers_may_go: bool) -> Neighbors {
        let now = self.start.elapsed();
        self.table.follow(nics, now);
        let open = if drivers_may_go { &[] } else { nics };
        self.listeners.receive(open, &mut self.table, now);
        self.queries.ask(open, &mut self.table, now);
        let is_deaf = |nic: &NicAddress, link: Option<&str>| {
            !self.listeners.hear(nic, link) && !self.queries.reach(nic, link)
        };
        self.table.age(is_deaf, now);
        let mut all = self.table.neighbors();
        for (nic, neighbors) in &mut all {
            for neighbor in neighbors {
                neighbor.down = self.listeners.is_member_down(nic, neighbor.link.as_deref());
            }
        }
        all
    }
}
