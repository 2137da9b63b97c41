//! Which containers hold pairs through claims.

use std::collections::{BTreeMap, BTreeSet};

use topo_formats::DRA_DRIVER;
use topo_formats::claims::{Claims, device_name};
use topo_proto::pod_resources::{ContainerResources, PodResources};
use topo_topology::{Allocation, Pair, PinnedBy, Topology};

use crate::holdings;

/// `shown` has the pairs of the containers that the runtime has now. It counts most, then what was
/// reported `before`: the kubelet lists a whole claim for a container that has one request of it.
pub fn allocations(
    topology: &Topology,
    pod: &PodResources,
    record: &Claims,
    mut shown: BTreeMap<String, Vec<String>>,
    before: &[Allocation],
) -> Vec<Allocation> {
    let own = Vec::from_iter(
        record
            .claims
            .values()
            .filter(|claim| claim.namespace == pod.namespace),
    );
    let is_prepared = |id: &String| own.iter().any(|claim| claim.pairs().any(|held| held == id));
    let pod_uid = |ids: &[String]| {
        let claims = own
            .iter()
            .filter(|claim| claim.pairs().any(|id| ids.contains(id)));
        let mut pods = claims.flat_map(|claim| &claim.pods);
        pods.find(|(_, name)| **name == pod.name)
            .map(|(uid, _)| uid.clone())
    };
    for container in &pod.containers {
        let reported = before.iter().find(|held| {
            (&*held.resource, &held.namespace, &held.pod, &held.container)
                == (DRA_DRIVER, &pod.namespace, &pod.name, &container.name)
                && held.pairs.iter().all(is_prepared)
        });
        shown
            .entry(container.name.clone())
            .or_insert_with(|| match reported {
                Some(held) => held.pairs.clone(),
                None => listed(topology, container),
            });
    }
    let allocation = |(name, ids): (String, Vec<String>)| {
        let pairs: Vec<&Pair> = topology
            .pairs
            .iter()
            .filter(|pair| ids.contains(&pair.id))
            .collect();
        let listed = pod
            .containers
            .iter()
            .filter(|container| container.name == name);
        let cpus = holdings::cpus(listed.flat_map(|container| &container.cpu_ids));
        (!pairs.is_empty()).then(|| Allocation {
            namespace: pod.namespace.clone(),
            pod: pod.name.clone(),
            pod_uid: pod_uid(&ids),
            container: name.clone(),
            resource: DRA_DRIVER.to_owned(),
            pairs: pairs.iter().map(|pair| pair.id.clone()).collect(),
            gpus: sorted(pairs.iter().map(|pair| pair.gpu)),
            nics: sorted(pairs.iter().flat_map(|pair| pair.nics.clone())),
            pinned_by: (!cpus.is_empty()).then_some(PinnedBy::Kubelet),
            cpus,
            ..Allocation::default()
        })
    };
    shown.into_iter().filter_map(allocation).collect()
}

fn listed(topology: &Topology, container: &ContainerResources) -> Vec<String> {
    let devices = container
        .dynamic_resources
        .iter()
        .flat_map(|claim| &claim.claim_resources);
    let own = devices.filter(|device| device.driver_name == DRA_DRIVER);
    let pairs = own.filter_map(|device| {
        topology
            .pairs
            .iter()
            .find(|pair| device_name(pair) == device.device_name)
    });
    pairs.map(|pair| pair.id.clone()).collect()
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    BTreeSet::from_iter(items).into_iter().collect()
}
