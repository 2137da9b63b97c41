//! Claims blocks of the rails' address ranges. Each is a Lease, whose name no second node can take, and goes with its Node.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tokio::time::sleep;

use super::node::{Nodes, OwnNode};
use super::{if_found, persist};

const PREFIX: &str = "topo-addresses-";
/// A Node's name may be too long for a label.
const HOLDER_LABEL: &str = "topo.io/node-uid";
/// Somebody may have deleted a Lease, or a full range may have room again.
const RECHECK: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, PartialEq)]
pub struct BlockDemand {
    pub count: usize,
    pub among: Range<u32>,
}

pub async fn claim_address_blocks(
    client: Client,
    name: &str,
    mut nodes: Nodes,
    mut demands: watch::Receiver<Option<BlockDemand>>,
    blocks: watch::Sender<Option<(BlockDemand, Vec<u32>)>>,
) -> Result<()> {
    let api = Api::<Lease>::default_namespaced(client);
    loop {
        let (node, demand) = (nodes.borrow().clone(), demands.borrow_and_update().clone());
        let uid = node.as_ref().map(|node| node.uid.clone());
        if let Some((node, demand)) = node.zip(demand) {
            let before = blocks
                .borrow()
                .clone()
                .map(|(_, held)| held)
                .unwrap_or_default();
            let held = claim(&api, name, &node, &demand, before).await;
            blocks.send_if_modified(|known| known.replace((demand, held)) != *known);
        }
        tokio::select! {
            changed = demands.changed() => changed?,
            changed = nodes.wait_for(|node| node.as_ref().map(|node| &node.uid) != uid.as_ref()) => drop(changed?),
            () = sleep(RECHECK) => {}
        }
    }
}

/// Pods may still have addresses from the blocks that it had `before`, so those come first.
async fn claim(
    api: &Api<Lease>,
    name: &str,
    node: &OwnNode,
    demand: &BlockDemand,
    before: Vec<u32>,
) -> Vec<u32> {
    let leases = persist("list the node's address blocks", async || {
        own(api, &node.uid).await
    })
    .await;
    let mut held = Vec::from_iter(
        leases
            .iter()
            .filter_map(|it| it.strip_prefix(PREFIX)?.parse().ok()),
    );
    held.retain(|block| demand.among.contains(block));
    for block in before
        .into_iter()
        .filter(|it| demand.among.contains(it))
        .chain(candidates(name, demand.among.clone()))
    {
        if held.len() >= demand.count {
            break;
        }
        let create = async || match api
            .create(&PostParams::default(), &lease(block, name, node))
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            created => created.map(|_| true),
        };
        if !held.contains(&block) && persist("claim an address block", create).await {
            held.push(block);
        }
    }
    held.sort_unstable();
    held
}

/// For an uninstall. An agent that has never been in the mode has no right to look.
pub async fn release_address_blocks(client: Client, node_uid: &str) -> kube::Result<()> {
    let api = Api::<Lease>::default_namespaced(client);
    let names = match own(&api, node_uid).await {
        Err(kube::Error::Api(status)) if status.code == 403 => Vec::new(),
        names => names?,
    };
    for name in names {
        if_found(api.delete(&name, &DeleteParams::default()).await)?;
    }
    Ok(())
}

async fn own(api: &Api<Lease>, node_uid: &str) -> kube::Result<Vec<String>> {
    let selector = ListParams::default().labels(&format!("{HOLDER_LABEL}={node_uid}"));
    Ok(api
        .list_metadata(&selector)
        .await?
        .iter()
        .map(ResourceExt::name_any)
        .collect())
}

/// Every block once. Each node begins elsewhere, so that few ask for the same.
fn candidates(node: &str, among: Range<u32>) -> impl Iterator<Item = u32> {
    let mut hasher = DefaultHasher::new();
    node.hash(&mut hasher);
    let first = among.start + (hasher.finish() % among.len().max(1) as u64) as u32;
    (first..among.end).chain(among.start..first)
}

fn lease(block: u32, name: &str, node: &OwnNode) -> Lease {
    Lease {
        metadata: ObjectMeta {
            name: Some(format!("{PREFIX}{block}")),
            labels: Some([(HOLDER_LABEL.to_owned(), node.uid.clone())].into()),
            owner_references: Some(vec![node.as_owner(name)]),
            ..ObjectMeta::default()
        },
        spec: Some(LeaseSpec {
            holder_identity: Some(name.to_owned()),
            ..LeaseSpec::default()
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_tries_every_block_once() {
        for (node, among) in [("a", 1..7), ("b", 1..7), ("c", 1..2), ("d", 0..0)] {
            let mut all = Vec::from_iter(candidates(node, among.clone()));
            all.sort_unstable();
            assert_eq!(all, Vec::from_iter(among));
        }
    }
}
