//! A pod's PodTopology.

use anyhow::{Result, bail, ensure};
use kube::Api;
use topo_crds::PodTopology;

use super::{SUGGESTED, namespace_has, undefined};
use crate::cluster::{Namespace, get, is_name, names};

/// What people and `kubectl get -o name` put before a pod's name.
const KINDS: [&str; 5] = ["pod", "pods", "po", "podtopology", "podtopology.topo.io"];

pub fn pod(namespace: &Namespace, given: &str) -> Result<PodTopology> {
    let name = match given.split_once('/') {
        Some((kind, name)) if KINDS.contains(&kind.to_ascii_lowercase().as_str()) => name,
        _ => given,
    };
    ensure!(
        is_name(name),
        "{given:?} is not a pod's name; a workload goes after `kubectl topo job`"
    );
    namespace.ask(async |client, namespace| {
        let api = Api::<PodTopology>::namespaced(client, namespace);
        if let Some(object) = get(&api, name).await? {
            return Ok(object);
        }
        let missing = format!(
            "there is no PodTopology {name} in namespace {namespace}: the pod may hold no GPU, or \
             not be scheduled yet"
        );
        match names(&api, SUGGESTED + 1).await {
            Ok(Some(others)) => bail!("{missing}; {}", namespace_has(&others)),
            Ok(None) => Err(undefined("PodTopology")),
            Err(_) => bail!(missing),
        }
    })
}
