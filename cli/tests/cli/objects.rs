//! What the node's agent and the operator would say of simulated machines.

use topo_sim::Description;
use topo_topology::alignment::{ContainerSpec, PodSpec, PodView};
use topo_topology::read::{self, Known};
use topo_topology::{Allocation, Pair, PinnedBy, Policy, Topology};

use crate::rendered;

pub fn topology(machine: &str) -> Topology {
    let folder = rendered(&Description::named(machine).unwrap());
    let machine = read::host(&folder.path().join("machine"), &Known::default()).unwrap();
    Topology::of(machine, &Policy::default())
}

/// The container `main` with these pairs.
pub fn holding(pairs: &[Pair]) -> Allocation {
    Allocation {
        container: "main".into(),
        resource: "topo.io/gpu-nic-pair".into(),
        pairs: pairs.iter().map(|pair| pair.id.clone()).collect(),
        gpus: pairs.iter().map(|pair| pair.gpu).collect(),
        nics: pairs.iter().flat_map(|pair| pair.nics.clone()).collect(),
        cpus: pairs.iter().map(|pair| &pair.cpus).collect(),
        pinned_by: Some(PinnedBy::Topo),
        ..Allocation::default()
    }
}

/// A container named `init` is an init container.
pub fn view(topology: &Topology, held: &[&Allocation]) -> PodView {
    let container = |held: &&Allocation| ContainerSpec {
        name: held.container.clone(),
        init: held.container == "init",
        ..ContainerSpec::default()
    };
    let spec = PodSpec {
        reaches_host_nics: true,
        containers: held.iter().map(container).collect(),
    };
    PodView::new(topology, &spec, held).unwrap()
}
