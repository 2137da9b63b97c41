//! Reaches the operator's HTTP API through the API server's proxy, with any kind of kubeconfig.

use std::pin::Pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::PostParams;
use kube::client::{Body, ConfigExt};
use kube::{Api, Client, Config, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::timeout;
use topo_formats::api::{Failure, TOKEN_HEADER};
use tower::{BoxError, Layer, ServiceExt};

use crate::cluster::{TIMEOUT, found, is_name};

/// Only a cluster's admins can write this object, so no tenant can have tokens sent to a Service of theirs.
const DEFINITION: &str = "nodetopologies.topo.io";
const ANNOTATION: &str = "topo.io/service";
/// The shortest that the API server issues.
const MINTED_SECONDS: u32 = 600;
/// How long a token is used before the kubeconfig is asked again.
const REUSE: Duration = Duration::from_secs(60);
const ASK_AN_ADMIN: &str = "an admin can add you to the Helm value ui.users";

#[derive(clap::Args)]
pub struct Location {
    /// The operator's Service, if not the one that Topo's chart has noted in the cluster.
    #[arg(long, value_name = "NAMESPACE/NAME")]
    service: Option<String>,
}

pub struct Operator {
    client: Client,
    config: Config,
    namespace: String,
    service: String,
    token: Mutex<Option<(Instant, HeaderValue)>>,
}

impl Operator {
    pub async fn find(mut config: Config, location: &Location) -> Result<Self> {
        // The page tries again by itself, and says so meanwhile.
        config.default_retry = false;
        let client = Client::try_from(config.clone())?;
        let place = match &location.service {
            Some(place) => place.clone(),
            None => timeout(TIMEOUT, noted_service(client.clone()))
                .await
                .context("the cluster does not answer")??,
        };
        let parts = place
            .split_once('/')
            .filter(|(namespace, name)| is_name(namespace) && is_name(name));
        let (namespace, service) =
            parts.with_context(|| format!("{place:?} is not NAMESPACE/NAME"))?;
        Ok(Self {
            client,
            config,
            namespace: namespace.to_owned(),
            service: service.to_owned(),
            token: Mutex::default(),
        })
    }

    /// `path` starts with a slash, and may have a query.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let response = self.send(path, HeaderMap::new()).await?;
        if response.status().is_success() {
            return serde_json::from_slice(response.body())
                .context("cannot read the operator's answer");
        }
        bail!(explain(&response))
    }

    pub async fn send(&self, path: &str, mut headers: HeaderMap) -> Result<Response<Vec<u8>>> {
        let exchange = async {
            headers.insert(TOKEN_HEADER, self.token().await?);
            self.through_proxy(path, headers).await
        };
        timeout(TIMEOUT, exchange)
            .await
            .context("the operator does not answer")?
    }

    async fn through_proxy(&self, path: &str, headers: HeaderMap) -> Result<Response<Vec<u8>>> {
        let Self {
            namespace, service, ..
        } = self;
        let mut request = Request::get(format!(
            "/api/v1/namespaces/{namespace}/services/https:{service}:https/proxy{path}"
        ))
        .body(Body::empty())?;
        *request.headers_mut() = headers;
        let response =
            found(self.client.send(request).await)?.context("the cluster has no such path")?;
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(
            head,
            body.collect_bytes().await?.into(),
        ))
    }

    /// The user's own, if there is one that the cluster itself knows; a gateway's may be unknown to it.
    async fn token(&self) -> Result<HeaderValue> {
        let mut last = self.token.lock().await;
        if let Some((_, token)) = last.as_ref().filter(|(time, _)| time.elapsed() < REUSE) {
            return Ok(token.clone());
        }
        let mut own = self.own_token().await?;
        if let Some(token) = own.clone() {
            let headers = HeaderMap::from_iter([(TOKEN_HEADER.parse()?, token)]);
            let answer = self.through_proxy("/api/v1/", headers).await?;
            own.take_if(|_| answer.status() == StatusCode::UNAUTHORIZED);
        }
        let token = match own {
            Some(token) => token,
            None => self.mint().await?,
        };
        Ok(last.insert((Instant::now(), token)).1.clone())
    }

    /// Lets the library fill in a request, as it knows token files, plugins and OIDC.
    async fn own_token(&self) -> Result<Option<HeaderValue>> {
        let Some(layer) = self
            .config
            .auth_layer()?
            .filter(|_| self.config.auth_info.impersonate.is_none())
        else {
            return Ok(None);
        };
        let look = |request: Request<Body>| {
            let header = request.headers().get(header::AUTHORIZATION).cloned();
            std::future::ready(Ok::<_, BoxError>(Response::new(header)))
        };
        // Boxed, since the compiler cannot see that the library's future may go to another thread.
        let filling: Pin<Box<dyn Future<Output = _> + Send>> = Box::pin(
            layer
                .layer(tower::service_fn(look))
                .oneshot(Request::new(Body::empty())),
        );
        let filled = filling.await;
        let header = filled
            .map_err(|error| anyhow!("cannot get your token: {error}"))?
            .into_body();
        Ok(header.filter(|header| header.as_bytes().starts_with(b"Bearer ")))
    }

    async fn mint(&self) -> Result<HeaderValue> {
        let account = format!("{}-viewer", self.service);
        let request = TokenRequest {
            spec: TokenRequestSpec {
                expiration_seconds: Some(MINTED_SECONDS.into()),
                ..TokenRequestSpec::default()
            }
            .into(),
            ..TokenRequest::default()
        };
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), &self.namespace);
        let answer = found(
            accounts
                .create_token_request(&account, &PostParams::default(), &request)
                .await,
        );
        let context = || {
            format!(
                "your kubeconfig has no token that the cluster accepts, and none can be made for {}/{account}",
                self.namespace
            )
        };
        let status = answer
            .with_context(context)?
            .and_then(|answer| answer.status)
            .with_context(context)?;
        let token: Option<String> = status.token.into();
        let mut header = HeaderValue::try_from(format!("Bearer {}", token.with_context(context)?))?;
        header.set_sensitive(true);
        Ok(header)
    }
}

async fn noted_service(client: Client) -> Result<String> {
    let definition = match Api::<CustomResourceDefinition>::all(client)
        .get_metadata(DEFINITION)
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 403 => {
            bail!("you may not look up where Topo runs; {ASK_AN_ADMIN}")
        }
        answer => found(answer)?.context("Topo is not installed in this cluster")?,
    };
    let service = definition.annotations().get(ANNOTATION);
    ensure!(
        service.is_some(),
        "this version of Topo's chart has no live view; upgrade it"
    );
    Ok(service.cloned().unwrap_or_default())
}

/// The operator's refusals and the API server's both have a message, and only the latter a kind.
fn explain(response: &Response<Vec<u8>>) -> String {
    let message = serde_json::from_slice(response.body()).map(|Failure { message }| message);
    let is_proxys = serde_json::from_slice::<serde_json::Value>(response.body())
        .is_ok_and(|body| body["kind"] == "Status");
    match message {
        Ok(message) if !is_proxys => message,
        Ok(_) if response.status() == StatusCode::FORBIDDEN => {
            format!("you may not reach the operator through the API server; {ASK_AN_ADMIN}")
        }
        Ok(message) => format!("the API server cannot reach the operator: {message}"),
        Err(_) => format!("the operator's answer is {}", response.status()),
    }
}
