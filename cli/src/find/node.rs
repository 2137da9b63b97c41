//! A node's NodeTopology.

use anyhow::{Result, bail, ensure};
use kube::Api;
use topo_crds::NodeTopology;

use super::{SUGGESTED, a_few};
use crate::cluster::{Cluster, get, is_name, names};

pub fn node(cluster: &Cluster, node: &str) -> Result<NodeTopology> {
    ensure!(
        is_name(node),
        "{node:?} is not a node's name; a file or folder goes after --from"
    );
    let unconfigured = "cannot load a kubeconfig (--from reads a file or this host)";
    cluster.ask(unconfigured, async |client| {
        let api = Api::<NodeTopology>::all(client);
        if let Some(object) = get(&api, node).await? {
            ensure!(
                object.status.is_some(),
                "the agent on {node} has not reported yet"
            );
            return Ok(object);
        }
        let Ok(Some(others)) = names(&api, SUGGESTED + 1).await else {
            bail!("the cluster has no NodeTopology {node}; is Topo installed?");
        };
        match a_few(&others).as_str() {
            "" => bail!("no node has a NodeTopology; check that Topo's pods are running"),
            names => bail!("there is no NodeTopology {node}; the cluster has {names}"),
        }
    })
}
