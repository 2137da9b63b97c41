//! The administrator's client for the API server. Tests poll, and each start of `kubectl` costs a
//! tenth of a second of CPU time.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jsonpath_rust::JsonPath;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::{Method, Request, StatusCode};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::network::HUB_ADDRESS;
use super::plan::Plan;
use super::{Cluster, PATIENCE};
use crate::{files, tls, wait_for};

/// For each kind: its name, its plural, its API, and whether it is in a namespace.
#[rustfmt::skip]
const KINDS: [(&str, &str, &str, bool); 16] = [
    ("configmap", "configmaps", "api/v1", true),
    ("crd", "customresourcedefinitions", "apis/apiextensions.k8s.io/v1", false),
    ("daemonset", "daemonsets", "apis/apps/v1", true),
    ("deployment", "deployments", "apis/apps/v1", true),
    ("event", "events", "api/v1", true),
    ("job", "jobs", "apis/batch/v1", true),
    ("jobset", "jobsets", "apis/jobset.x-k8s.io/v1alpha2", true),
    ("jobtopology", "jobtopologies", "apis/topo.io/v1alpha1", true),
    ("lease", "leases", "apis/coordination.k8s.io/v1", true),
    ("node", "nodes", "api/v1", false),
    ("nodetopology", "nodetopologies", "apis/topo.io/v1alpha1", false),
    ("pod", "pods", "api/v1", true),
    ("podtopology", "podtopologies", "apis/topo.io/v1alpha1", true),
    ("resourceslice", "resourceslices", "apis/resource.k8s.io/v1", false),
    ("serviceaccount", "serviceaccounts", "api/v1", true),
    ("trainjob", "trainjobs", "apis/trainer.kubeflow.org/v1alpha1", true),
];

pub(super) fn client(plan: &Plan) -> Result<Agent> {
    let pem = |name| files::read(plan.credential(name));
    let certificate = |name| anyhow::Ok([Certificate::from_pem(&pem(name)?)?]);
    let key = PrivateKey::from_pem(&pem("admin.key")?)?;
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&certificate("ca.crt")?))
        .client_cert(Some(ClientCert::new_with_certs(
            &certificate("admin.crt")?,
            key,
        )))
        .unversioned_rustls_crypto_provider(tls::provider());
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .proxy(None)
        .http_status_as_error(false)
        .timeout_global(Some(Duration::from_secs(60)));
    Ok(config.build().into())
}

/// These methods name an object as `[NAMESPACE:]KIND/NAME`, and a list as `[NAMESPACE:]KINDS[?QUERY]`.
/// The namespace is `default` unless it is given.
impl Cluster {
    /// An object or a list.
    pub fn object(&self, object: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.raw(&url_path(object)?)?)?)
    }

    /// What a JSONPath without its `$` selects, with spaces between the values as kubectl prints them.
    pub fn field(&self, object: &str, path: &str) -> Result<String> {
        let object = self.object(object)?;
        let found = object.query(&format!("${path}"))?.into_iter();
        let text = |value: &Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        };
        Ok(Vec::from_iter(found.map(text)).join(" "))
    }

    /// The names in a list.
    pub fn names(&self, list: &str) -> Result<Vec<String>> {
        let names = self.field(list, ".items[*].metadata.name")?;
        Ok(names.split_whitespace().map(str::to_owned).collect())
    }

    /// The body at any path of the API server.
    pub fn raw(&self, path: &str) -> Result<String> {
        self.request(Method::GET, path, None)?
            .with_context(|| format!("{path} is not found"))
    }

    /// Adds an object to a list.
    pub fn create(&self, list: &str, object: &Value) -> Result<()> {
        let created = self.request(Method::POST, &url_path(list)?, Some(object))?;
        created.map(drop).context("its namespace is not found")
    }

    /// Applies a JSON merge patch.
    pub fn patch(&self, object: &str, patch: &Value) -> Result<()> {
        let patched = self.request(Method::PATCH, &url_path(object)?, Some(patch))?;
        patched
            .map(drop)
            .with_context(|| format!("{object} is not found"))
    }

    /// Sets a node's label, or removes it.
    pub fn label(&self, node: &str, key: &str, value: Option<&str>) -> Result<()> {
        self.patch(
            &format!("node/{node}"),
            &json!({"metadata": {"labels": {key: value}}}),
        )
    }

    /// Deletes an object or all that a list has now, and waits until they are gone.
    pub fn delete(&self, object: &str) -> Result<()> {
        let (path, found) = (url_path(object)?, self.object(object)?);
        let items = found["items"].as_array();
        let items = items.map_or(std::slice::from_ref(&found), Vec::as_slice);
        let options = json!({"propagationPolicy": "Background"});
        self.request(Method::DELETE, &path, Some(&options))?;
        wait_for(&format!("{object} to be gone"), PATIENCE, || {
            let now = self.request(Method::GET, &path, None)?.unwrap_or_default();
            // A controller may have made another of the same name.
            let mut uids = items
                .iter()
                .filter_map(|item| item["metadata"]["uid"].as_str());
            ensure!(!uids.any(|uid| now.contains(uid)), "it is still there");
            Ok(())
        })
    }

    /// None if the server does not find it.
    fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Option<String>> {
        let form = match method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = Request::builder()
            .method(&method)
            .uri(format!("https://{HUB_ADDRESS}:6443{path}"))
            .header("content-type", form)
            .body(body.map(Value::to_string).unwrap_or_default())?;
        self.hub().in_network(|| {
            let answer = self.client.run(request);
            let mut answer = answer.with_context(|| format!("{method} {path}"))?;
            let text = answer.body_mut().read_to_string()?;
            match answer.status() {
                StatusCode::NOT_FOUND => Ok(None),
                status if status.is_success() => Ok(Some(text)),
                status => bail!("{method} {path} gives {status}: {text}"),
            }
        })
    }
}

fn url_path(object: &str) -> Result<String> {
    let (head, rest) = object.split_at(object.find(['/', '?']).unwrap_or(object.len()));
    let (namespace, kind) = head.split_once(':').unwrap_or(("default", head));
    let known = KINDS
        .iter()
        .find(|(one, many, ..)| [*one, *many].contains(&kind));
    let (_, plural, api, is_namespaced) = known.with_context(|| format!("no kind {kind}"))?;
    Ok(match is_namespaced {
        true => format!("/{api}/namespaces/{namespace}/{plural}{rest}"),
        false => format!("/{api}/{plural}{rest}"),
    })
}
