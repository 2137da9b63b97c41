//! The conditions on Nodes and pods through which other tools learn of faults.

use topo_topology::health::{DeviceHealth, Remedy};
use topo_topology::join;

use crate::{Condition, NodeTopologyStatus};

/// On a pod: one of its pairs has a fault.
pub const PAIR_FAULTY: &str = "topo.io/PairFaulty";

/// The type of the Node condition that calls for a remedy.
pub fn remedy_condition(remedy: Remedy) -> String {
    format!("Topo{remedy}Required")
}

/// The conditions that the agent keeps on its Node. One without GPUs has none.
pub fn node_conditions(status: &NodeTopologyStatus) -> Vec<Condition> {
    let condition = |remedy: Remedy| {
        let devices = status
            .device_health
            .iter()
            .filter(|it| it.remedy == Some(remedy));
        let faults = Vec::from_iter(
            devices.filter_map(|it: &DeviceHealth| Some((&it.device, it.lasting_fault()?))),
        );
        let kind = remedy_condition(remedy);
        match faults.first() {
            None => Condition::new(&kind, false, "NoFault", "No GPU or NIC needs this."),
            Some((_, first)) => {
                let each = faults
                    .iter()
                    .map(|(device, fault)| format!("{device}: {}.", fault.reason));
                Condition::new(&kind, true, &first.cause, join(each, " "))
            }
        }
    };
    let has_gpus = !status.topology.machine.gpus.is_empty();
    Remedy::ALL
        .into_iter()
        .filter(|_| has_gpus)
        .map(condition)
        .collect()
}
