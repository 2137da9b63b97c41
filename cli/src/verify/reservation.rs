//! A ConfigMap that names the nodes of one run, and owns all else that the run makes.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use topo_topology::join;

use crate::cluster::found;

/// On a run's objects: the name of its ConfigMap.
pub const RUN_LABEL: &str = "topo.io/verify";
/// A run that has not renewed it for this long was killed.
const LIFE: SignedDuration = SignedDuration::from_mins(5);

pub struct Reservation {
    api: Api<ConfigMap>,
    pub name: String,
    uid: String,
}

impl Reservation {
    pub async fn make<'a>(
        client: &Client,
        namespace: &str,
        nodes: impl Iterator<Item = &'a str>,
    ) -> Result<Self> {
        let (api, name) = (
            Api::<ConfigMap>::namespaced(client.clone(), namespace),
            format!("topo-verify-{:08x}", getrandom::u32()?),
        );
        let object = serde_json::from_value(json!({
            "metadata": {"name": name, "labels": {RUN_LABEL: name}},
            "data": {"nodes": join(nodes, "\n"), "renewed": Timestamp::now()},
        }))?;
        let made = found(api.create(&PostParams::default(), &object).await)?;
        let uid = made
            .and_then(|it| it.uid())
            .with_context(|| format!("there is no namespace {namespace}"))?;
        Ok(Self { api, name, uid })
    }

    /// Each run looks only after it has made its own, so of two that want a node at least one sees the other.
    /// It also clears up after those that were killed.
    pub async fn nodes_of_others(&self) -> Result<BTreeSet<String>> {
        let (client, runs) = (
            self.api.clone().into_client(),
            ListParams::default().labels(RUN_LABEL),
        );
        let listed = match Api::<ConfigMap>::all(client.clone()).list(&runs).await {
            Err(kube::Error::Api(status)) if status.code == 403 => self.api.list(&runs).await,
            listed => listed,
        };
        let mut nodes = BTreeSet::new();
        for run in found(listed)?
            .into_iter()
            .flatten()
            .filter(|it| it.uid().as_ref() != Some(&self.uid))
        {
            let value = |key: &str| run.data.as_ref().and_then(|data| data.get(key));
            let Some(renewed) = value("renewed").and_then(|it| it.parse::<Timestamp>().ok()) else {
                continue;
            };
            if Timestamp::now().duration_since(renewed) < LIFE {
                nodes.extend(
                    value("nodes")
                        .into_iter()
                        .flat_map(|all| all.lines())
                        .map(str::to_owned),
                );
            } else if run.namespace().as_deref() == self.api.namespace() {
                found(
                    self.api
                        .delete(&run.name_any(), &DeleteParams::background())
                        .await,
                )?;
            }
        }
        Ok(nodes)
    }

    /// One that fails is made up for by the next.
    pub async fn renew(&self) {
        let patch = Patch::Merge(json!({"data": {"renewed": Timestamp::now()}}));
        let _ = self
            .api
            .patch_metadata(&self.name, &PatchParams::default(), &patch)
            .await;
    }

    pub fn owner_references(&self) -> Value {
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": self.name, "uid": self.uid}])
    }

    pub async fn release(&self) -> Result<()> {
        found(
            self.api
                .delete(&self.name, &DeleteParams::background())
                .await,
        )
        .map(drop)
    }
}
