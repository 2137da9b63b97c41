//! Gets objects from the cluster that kubectl would talk to.

use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::{ListMeta, Request};
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub const TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_SIZE: u32 = 200;
pub const NO_CLUSTER: &str = "cannot load a kubeconfig";

#[derive(clap::Args)]
pub struct Cluster {
    /// The kubeconfig file to use.
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use.
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl Cluster {
    /// Runs `question` within the time limit. `unconfigured` is the error if there is no cluster.
    pub fn ask<T>(
        &self,
        unconfigured: &'static str,
        question: impl AsyncFnOnce(Client) -> Result<T>,
    ) -> Result<T> {
        self.session(unconfigured, async |config| {
            let server = config.cluster_url.to_string();
            let answer = tokio::time::timeout(TIMEOUT, question(Client::try_from(config)?)).await;
            answer.with_context(|| format!("{server} does not answer"))?
        })
    }

    /// Runs `work` for as long as it takes.
    pub fn session<T>(
        &self,
        unconfigured: &'static str,
        work: impl AsyncFnOnce(Config) -> Result<T>,
    ) -> Result<T> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(async {
            // The library's errors each repeat their cause.
            let config = self.config().await.map_err(|error| anyhow!("{error}"));
            work(config.context(unconfigured)?).await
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

#[derive(clap::Args)]
pub struct Namespace {
    /// The namespace, if not the kubeconfig context's.
    #[arg(short, long, global = true, value_name = "NAME")]
    namespace: Option<String>,
    /// Look in every namespace, whatever -n says.
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    #[command(flatten)]
    pub cluster: Cluster,
}

impl Namespace {
    /// The one that the command line names.
    pub fn given(&self) -> Option<&str> {
        self.namespace
            .as_deref()
            .filter(|name| !name.is_empty() && !self.all_namespaces)
    }

    /// Runs `question` within the time limit, with a client and the namespace's name; none for all.
    pub fn ask<T>(
        &self,
        question: impl AsyncFnOnce(Client, Option<&str>) -> Result<T>,
    ) -> Result<T> {
        self.cluster.ask(NO_CLUSTER, async |client| {
            self.within(client, question).await
        })
    }

    /// The same for a long list, whose pages each have the time limit.
    pub fn survey<T>(
        &self,
        work: impl AsyncFnOnce(Client, Option<&str>) -> Result<T>,
    ) -> Result<T> {
        self.cluster.session(NO_CLUSTER, async |config| {
            self.within(config.try_into()?, work).await
        })
    }

    async fn within<T>(
        &self,
        client: Client,
        work: impl AsyncFnOnce(Client, Option<&str>) -> Result<T>,
    ) -> Result<T> {
        let name = self
            .given()
            .unwrap_or(client.default_namespace())
            .to_owned();
        ensure!(is_name(&name), "{name:?} is not a namespace's name");
        work(client, Some(name.as_str()).filter(|_| !self.all_namespaces)).await
    }
}

/// Whether the text may be an object's name, and so can go into a URL as it is.
pub fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.');
    text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(is_allowed)
}

/// The object as `kubectl get` prints it, if there is one.
pub async fn get<K>(api: &Api<K>, name: &str) -> Result<Option<K>>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let mut object = found(api.get(name).await)?;
    if let Some(object) = &mut object {
        object.meta_mut().managed_fields = None;
    }
    Ok(object)
}

/// The first names. None if the cluster does not know the kind.
pub async fn names<K>(api: &Api<K>, limit: usize) -> Result<Option<Vec<String>>>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let first = ListParams::default().limit(limit.try_into()?);
    let list = found(api.list_metadata(&first).await)?;
    Ok(list.map(|list| list.iter().map(ResourceExt::name_any).collect()))
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    items: Vec<T>,
}

/// Hands over each object at `url`, a page at a time. None if the cluster does not know the kind.
pub async fn for_each<T: DeserializeOwned>(
    client: &Client,
    url: &str,
    take: impl FnMut(T),
) -> Result<Option<()>> {
    for_each_of(client, url, ListParams::default(), take).await
}

/// The same for those that `selection` picks.
pub async fn for_each_of<T: DeserializeOwned>(
    client: &Client,
    url: &str,
    selection: ListParams,
    mut take: impl FnMut(T),
) -> Result<Option<()>> {
    let mut next = selection.limit(PAGE_SIZE);
    loop {
        let answer = tokio::time::timeout(
            TIMEOUT,
            client.request::<Page<T>>(Request::new(url).list(&next)?),
        );
        let Some(page) = found(answer.await.context("the cluster does not answer")?)? else {
            return Ok(None);
        };
        page.items.into_iter().for_each(&mut take);
        next.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if next.continue_token.is_none() {
            return Ok(Some(()));
        }
    }
}

/// None for "not found", and any other failure in one line.
pub fn found<T>(answer: kube::Result<T>) -> Result<Option<T>> {
    match answer {
        Ok(value) => Ok(Some(value)),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        Err(kube::Error::Api(status)) => Err(anyhow!("{}", status.message.trim())),
        Err(kube::Error::SerdeError(error)) => Err(anyhow!(
            "cannot read the cluster's answer, which may be from another version of Topo: {error}"
        )),
        Err(error) => {
            // The client's errors each repeat their cause, and the last says it best.
            let error = anyhow::Error::from(error);
            Err(anyhow!("cannot reach the cluster: {}", error.root_cause()))
        }
    }
}
