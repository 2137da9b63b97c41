//! The bench's own client of the API server.

use anyhow::{Context, Result};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use kube::{Client, Config};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use topo_crds::NodeTopology;
use topo_rig::Cluster;
use topo_testbed::PATIENCE;

pub const TOPO: &str = "/apis/topo.io/v1alpha1";
const PAGE: u32 = 250;

/// Does `work` as the administrator. No request waits longer than [`PATIENCE`] for its answer.
pub fn session<T: Send>(
    cluster: &Cluster,
    work: impl AsyncFnOnce(&Api) -> Result<T> + Send,
) -> Result<T> {
    cluster.hub().in_network(|| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build()?.block_on(async {
            let kubeconfig = Kubeconfig::read_from(cluster.kubeconfig())?;
            let options = KubeConfigOptions::default();
            let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
            // No proxy can be reached from inside.
            config.proxy_url = None;
            config.read_timeout = Some(PATIENCE);
            let client = config.try_into()?;
            work(&Api { client }).await
        })
    })
}

pub struct Api {
    pub client: Client,
}

impl Api {
    /// Returns the object as it is stored.
    pub async fn create(&self, object: &Value) -> Result<Value> {
        let collection = collection(object);
        let request = collection.create(&by("bench"), serde_json::to_vec(object)?)?;
        let answer = self.client.request(request).await;
        answer.with_context(|| format!("cannot create {}/{}", collection.url_path, name(object)))
    }

    /// Gives a pod as [`create`](Self::create) returned it the status that its kubelet would.
    pub async fn set_status(&self, mut pod: Value, status: Value) -> Result<()> {
        pod["status"] = status;
        // The API server keeps its own, and need not read them.
        pod["metadata"]["managedFields"].take();
        let (name, body) = (name(&pod), serde_json::to_vec(&pod)?);
        let request = collection(&pod).replace_subresource("status", name, &by("kubelet"), body)?;
        let answer = self.client.request_text(request).await;
        answer
            .map(drop)
            .with_context(|| format!("cannot start the pod {name}"))
    }

    /// Writes a status in the way of the node's agent.
    pub async fn report(&self, report: &NodeTopology) -> Result<()> {
        let name = report.metadata.name.as_deref().unwrap_or_default();
        let apply = PatchParams::apply("topo-node-agent").force();
        let request = Request::new(format!("{TOPO}/nodetopologies")).patch_subresource(
            "status",
            name,
            &apply,
            &Patch::Apply(report),
        )?;
        let answer = self.client.request_text(request).await;
        answer
            .map(drop)
            .with_context(|| format!("cannot write the report of {name}"))
    }

    /// Removes a pod at once, and then its view as the garbage collector would.
    pub async fn delete_pod(&self, namespace: &str, name: &str) -> Result<()> {
        for (root, plural) in [("/api/v1", "pods"), (TOPO, "podtopologies")] {
            let path = format!("{root}/namespaces/{namespace}/{plural}");
            let at_once = DeleteParams::default().grace_period(0);
            let request = Request::new(&path).delete(name, &at_once)?;
            let answer = self.client.request_text(request).await;
            answer.with_context(|| format!("cannot delete {path}/{name}"))?;
        }
        Ok(())
    }

    /// Shows `visit` the JSON of every object of one of Topo's kinds, and returns the longest's size.
    pub async fn read_all(
        &self,
        plural: &str,
        mut visit: impl FnMut(&str) -> Result<()>,
    ) -> Result<usize> {
        #[derive(Deserialize)]
        struct Page {
            metadata: kube::core::ListMeta,
            items: Vec<Box<RawValue>>,
        }
        let (mut params, mut largest) = (ListParams::default().limit(PAGE), 0);
        loop {
            let request = Request::new(format!("{TOPO}/{plural}")).list(&params)?;
            let page = self.client.request::<Page>(request).await;
            let page = page.with_context(|| format!("cannot list {plural}"))?;
            for item in page.items {
                largest = largest.max(item.get().len());
                visit(item.get())?;
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(largest);
            }
        }
    }
}

/// What an object's dependents carry in their `ownerReferences`.
pub fn controlled_by(owner: &Value) -> Value {
    json!([{
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": true,
        "blockOwnerDeletion": true,
    }])
}

fn by(manager: &str) -> PostParams {
    PostParams {
        field_manager: Some(manager.to_owned()),
        ..PostParams::default()
    }
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn collection(object: &Value) -> Request {
    let root = match object["apiVersion"].as_str().unwrap_or_default() {
        "v1" => "/api/v1".to_owned(),
        version => format!("/apis/{version}"),
    };
    let kind = object["kind"].as_str().unwrap_or_default();
    let plural = kind.to_lowercase().replace("topology", "topologie") + "s";
    Request::new(match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{root}/namespaces/{namespace}/{plural}"),
        None => format!("{root}/{plural}"),
    })
}
