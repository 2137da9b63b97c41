//! A pod's PodTopology.

use anyhow::{Context, Result, bail, ensure};
use kube::api::ListParams;
use kube::{Api, Client, Resource, ResourceExt};
use topo_crds::PodTopology;
use topo_topology::join;

use super::{SUGGESTED, in_several, namespace_has, undefined};
use crate::cluster::{Namespace, for_each_of, get, is_name, names};
use crate::pending;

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
        let Some(namespace) = namespace else {
            return anywhere(&client, name).await;
        };
        let api = Api::<PodTopology>::namespaced(client.clone(), namespace);
        if let Some(object) = get(&api, name).await? {
            return Ok(object);
        }
        if let Some(cause) = pending::explain(client.clone(), namespace, name).await {
            let obstacle = pending::obstacle(client, namespace, name).await;
            let reasons = join([cause].into_iter().chain(obstacle), ". ");
            bail!("the pod {name} is Pending and has no PodTopology yet, because {reasons}");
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

async fn anywhere(client: &Client, name: &str) -> Result<PodTopology> {
    let (url, named) = (
        PodTopology::url_path(&(), None),
        ListParams::default().fields(&format!("metadata.name={name}")),
    );
    let mut pods = Vec::<PodTopology>::new();
    for_each_of(client, &url, named, |pod| pods.push(pod))
        .await?
        .ok_or_else(|| undefined("PodTopology"))?;
    if pods.len() > 1 {
        return Err(in_several(
            name,
            &Vec::from_iter(pods.iter().filter_map(ResourceExt::namespace)),
        ));
    }
    let mut pod = pods.pop().with_context(|| format!("no namespace has a PodTopology {name}: the pod may hold no GPU, or not be scheduled yet"))?;
    pod.metadata.managed_fields = None;
    Ok(pod)
}
