//! Gets objects from the cluster that kubectl would talk to.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use topo_crds::NodeTopology;
use topo_topology::join;

const TIMEOUT: Duration = Duration::from_secs(30);
const NODES_SUGGESTED: u32 = 5;

#[derive(clap::Args)]
pub struct Cluster {
    /// The kubeconfig file to use.
    #[arg(long, value_name = "FILE", conflicts_with = "from")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use.
    #[arg(long, value_name = "NAME", conflicts_with = "from")]
    context: Option<String>,
}

impl Cluster {
    pub fn node_topology(&self, node: &str) -> Result<NodeTopology> {
        let is_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.');
        ensure!(
            node.starts_with(|c: char| c.is_ascii_alphanumeric()) && node.chars().all(is_name),
            "{node:?} is not a node's name; a file or folder goes after --from"
        );
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(async {
            let config = self.config().await.map_err(without_repeats);
            let config = config.context("no cluster to ask (--from reads a file or this host)")?;
            let server = config.cluster_url.to_string();
            let api = Api::all(Client::try_from(config)?);
            let answer = tokio::time::timeout(TIMEOUT, get(&api, node)).await;
            answer.with_context(|| format!("{server} does not answer"))?
        })
    }

    async fn config(&self) -> Result<Config> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        })
    }
}

async fn get(api: &Api<NodeTopology>, node: &str) -> Result<NodeTopology> {
    match api.get(node).await {
        Ok(mut object) => {
            ensure!(
                object.status.is_some(),
                "the agent on {node} has not reported yet"
            );
            object.metadata.managed_fields = None;
            Ok(object)
        }
        Err(kube::Error::Api(status)) if status.code == 404 => {
            let Ok(others) = api
                .list_metadata(&ListParams::default().limit(NODES_SUGGESTED))
                .await
            else {
                bail!("the cluster has no NodeTopology {node}; is Topo installed?");
            };
            let has_more = others
                .metadata
                .continue_
                .as_ref()
                .is_some_and(|token| !token.is_empty());
            let names = others
                .iter()
                .map(ResourceExt::name_any)
                .chain(has_more.then(|| "…".into()));
            match join(names, ", ").as_str() {
                "" => bail!("no node has a NodeTopology; check that Topo's pods are running"),
                names => bail!("there is no NodeTopology {node}; the cluster has {names}"),
            }
        }
        Err(kube::Error::Api(status)) => bail!("{}", status.message),
        Err(error) => Err(without_repeats(error.into()).context("cannot reach the cluster")),
    }
}

/// The client's errors each repeat their cause, and the last says it best.
fn without_repeats(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<kube::Error>() {
        Some(_) => anyhow!("{}", error.root_cause()),
        None => anyhow!("{error}"),
    }
}
