//! Claims blocks of the rails' address ranges. Each is a Lease, whose name no second node can take, and goes with its Node.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tokio::time::sleep;
use topo_formats::{IpvlanHolders, Store};
use tracing::warn;

use super::node::{Nodes, OwnNode};
use super::{if_found, persist};

const PREFIX: &str = "topo-addresses-";
/// A Node's name may be too long for a label.
const HOLDER_LABEL: &str = "topo.io/node-uid";
/// Somebody may have deleted a Lease, or a full range may have room again.
const RECHECK: Duration = Duration::from_secs(600);
/// For a block that pods use and the node does not hold, as while the Lease of its former Node is being collected.
const RECLAIM: Duration = Duration::from_secs(2);
/// After this many blocks that are taken, it is cheaper to list them all.
const BLIND_TRIES: usize = 8;
const PAGE_SIZE: u32 = 500;

#[derive(Debug, Clone, PartialEq)]
pub struct BlockDemand {
    pub count: usize,
    pub among: Range<u32>,
}

pub async fn claim_address_blocks(
    client: Client,
    name: &str,
    store: &Store,
    mut nodes: Nodes,
    mut demands: watch::Receiver<Option<BlockDemand>>,
    blocks: watch::Sender<Option<(BlockDemand, Vec<u32>)>>,
) -> Result<()> {
    let api = Api::<Lease>::default_namespaced(client);
    loop {
        let (node, demand) = (nodes.borrow().clone(), demands.borrow_and_update().clone());
        let uid = node.as_ref().map(|node| node.uid.clone());
        let mut pause = RECHECK;
        if let Some((node, demand)) = node.zip(demand) {
            let in_use = IpvlanHolders::blocks(store);
            let held = claim(&api, name, &node, &demand, &in_use).await;
            if let Some(lost) = in_use.iter().find(|block| !held.contains(block)) {
                warn!("pods have addresses of block {lost}, whose Lease is not this node's");
                pause = RECLAIM;
            }
            blocks.send_if_modified(|known| known.replace((demand, held)) != *known);
        }
        tokio::select! {
            changed = demands.changed() => changed?,
            changed = nodes.wait_for(|node| node.as_ref().map(|node| &node.uid) != uid.as_ref()) => drop(changed?),
            () = sleep(pause) => {}
        }
    }
}

/// Returns all that the node holds. It claims those that are `in_use` whatever the demand.
async fn claim(
    api: &Api<Lease>,
    name: &str,
    node: &OwnNode,
    demand: &BlockDemand,
    in_use: &BTreeSet<u32>,
) -> Vec<u32> {
    let take = async |block: u32| {
        let create = async || match api
            .create(&PostParams::default(), &lease(block, name, node))
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
            created => created.map(|_| Some(block)),
        };
        persist("claim an address block", create).await
    };
    let mut held = persist("list the node's address blocks", async || {
        list(api, Some(&node.uid)).await
    })
    .await;
    for block in in_use - &held {
        held.extend(take(block).await);
    }
    let mut taken = held.clone();
    for (tries, block) in candidates(name, demand.among.clone()).enumerate() {
        if held
            .iter()
            .filter(|block| demand.among.contains(block))
            .count()
            >= demand.count
        {
            break;
        }
        if tries == BLIND_TRIES {
            taken = persist("list the address blocks", async || list(api, None).await).await;
        }
        if !taken.contains(&block) {
            held.extend(take(block).await);
        }
    }
    held.into_iter().collect()
}

/// For an uninstall. An agent that has never been in the mode has no right to look.
pub async fn release_address_blocks(client: Client, node_uid: &str) -> kube::Result<()> {
    let api = Api::<Lease>::default_namespaced(client);
    let blocks = match list(&api, Some(node_uid)).await {
        Err(kube::Error::Api(status)) if status.code == 403 => BTreeSet::new(),
        blocks => blocks?,
    };
    for block in blocks {
        if_found(
            api.delete(&format!("{PREFIX}{block}"), &DeleteParams::default())
                .await,
        )?;
    }
    Ok(())
}

/// Those of one node, or of all.
async fn list(api: &Api<Lease>, node_uid: Option<&str>) -> kube::Result<BTreeSet<u32>> {
    let selector = node_uid.map_or(HOLDER_LABEL.to_owned(), |uid| {
        format!("{HOLDER_LABEL}={uid}")
    });
    // In pages, since the agent has little memory.
    let (mut page, mut blocks) = (
        ListParams::default().labels(&selector).limit(PAGE_SIZE),
        BTreeSet::new(),
    );
    loop {
        let leases = api.list_metadata(&page).await?;
        blocks.extend(
            leases
                .iter()
                .filter_map(|it| it.name_any().strip_prefix(PREFIX)?.parse::<u32>().ok()),
        );
        page.continue_token = leases.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(blocks);
        }
    }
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
