//! Adds to a node's topology what is known of the fabric, and gets the addresses of its rails.

use std::sync::Arc;

use tokio::sync::watch;
use topo_formats::{AgentState, NetworkMode, Settings};
use topo_topology::fabric::NodeWiring;
use topo_topology::health::MaintenanceHolds;
use topo_topology::{Code, Finding, Nic, NicRole, Severity, Topology};

use crate::api_server::BlockDemand;
use crate::discovery::NeighborHandle;
use crate::network::NicMover;

pub struct FabricView {
    /// None with discovery off.
    pub neighbors: Option<NeighborHandle>,
    /// The outer None: the API server has not said yet.
    pub wiring: watch::Receiver<Option<Option<NodeWiring>>>,
    pub demand: watch::Sender<Option<BlockDemand>>,
    /// The address blocks that the node holds, with the demand that they answer.
    pub blocks: watch::Receiver<Option<(BlockDemand, Vec<u32>)>>,
    pub mover: Arc<NicMover>,
}

impl FabricView {
    pub async fn changed(&mut self) {
        let heard = async {
            match &mut self.neighbors {
                Some(neighbors) => neighbors.heard.changed().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            Ok(()) = heard => {}
            Ok(()) = self.wiring.changed() => {}
            Ok(()) = self.blocks.changed() => {}
            else => std::future::pending().await,
        }
    }

    pub fn add_cabling(
        &self,
        topology: &mut Topology,
        holds: &MaintenanceHolds,
        state: &mut AgentState,
    ) {
        let mut known = std::mem::take(&mut state.neighbors);
        let Some(neighbors) = &self.neighbors else {
            state.wiring = None;
            return;
        };
        known.extend(neighbors.heard.borrow().clone());
        let has_gpus = !topology.machine.gpus.is_empty();
        let is_compute =
            |nic: &&mut Nic| has_gpus && (nic.role == NicRole::Compute || nic.rail.is_some());
        let mut nics = Vec::new();
        for nic in topology.machine.nics.iter_mut().filter(is_compute) {
            nic.neighbors = known.remove(&nic.address).unwrap_or_default();
            nics.push(nic.clone());
        }
        let heard = nics.iter().filter(|nic| !nic.neighbors.is_empty());
        state.neighbors = heard
            .map(|nic| (nic.address.clone(), nic.neighbors.clone()))
            .collect();
        neighbors.follow(nics, holds.drivers_may_go());

        if let Some(wiring) = &*self.wiring.borrow() {
            state.wiring.clone_from(wiring);
        }
        if let Some(wiring) = &state.wiring {
            wiring.apply(topology);
        }
    }

    /// Returns the finding of a node whose pods get no interfaces all the same.
    pub fn provide_addresses(&self, topology: &Topology, settings: &Settings) -> Option<Finding> {
        let (plan, is_wanted) = (
            &settings.address_plan,
            settings.network_mode == NetworkMode::Ipvlan,
        );
        let demand = BlockDemand {
            count: plan.blocks_needed(topology),
            among: plan.blocks(),
        };
        let demand = Some(demand).filter(|it| is_wanted && it.count > 0);
        self.demand
            .send_if_modified(|known| std::mem::replace(known, demand.clone()) != *known);
        let (answered, blocks) = self.blocks.borrow().clone().unzip();
        let mut blocks = blocks.unwrap_or_default();
        blocks.retain(|block| plan.blocks().contains(block));
        self.mover.set_pools(plan.pools(topology, &blocks));

        if demand.is_some() && topology.machine.exclusive_rdma {
            let message = "The node's RDMA namespace mode is exclusive, so a pod cannot use an ipvlan interface.";
            let fix = "Boot the node with ib_core.netns_mode=1, or set network.mode to move.";
            return Some(
                Severity::Warning
                    .finding(Code::RoceNotSetUp, "node", message)
                    .fix(fix),
            );
        }
        let (message, fix) = match plan.rail_without_range(topology).filter(|_| is_wanted) {
            Some(rail) => (
                format!("network.ranges has no range for rail {rail}"),
                "Give one range for each rail, or one for all.",
            ),
            None if demand == answered && blocks.len() < demand?.count => (
                "Other nodes hold all the addresses of network.ranges".to_owned(),
                "Shorten the ranges' prefixes, and keep their first addresses.",
            ),
            None => return None,
        };
        let message = format!("{message}, so pods here lack RoCE interfaces.");
        Some(
            Severity::Error
                .finding(Code::NoRailAddresses, "node", message)
                .fix(fix),
        )
    }
}
