//! Reaches the operator's HTTP API through the API server's proxy, with any kind of kubeconfig.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::PostParams;
use kube::client::Body;
use kube::{Api, Client, Config, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::timeout;
use topo_api::{Failure, TOKEN_HEADER};

use crate::cluster::{TIMEOUT, found, is_name};
use crate::login::Login;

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
    namespace: String,
    service: String,
    credentials: Mutex<(Login, Option<Pass>)>,
}

/// The cluster takes none of the kubeconfig's credentials for the live view.
#[derive(Debug)]
pub struct Refused(String);

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What the API server and the operator each take.
#[derive(Clone)]
struct Pass {
    client: Client,
    token: HeaderValue,
    since: Instant,
}

impl Operator {
    pub async fn find(mut config: Config, location: &Location) -> Result<Self> {
        // The page tries again by itself, and says so meanwhile.
        config.default_retry = false;
        let mut login = Login::new(config)?;
        let place = match &location.service {
            Some(place) => place.clone(),
            None => timeout(TIMEOUT, noted_service(login.current().await?.0))
                .await
                .context("the cluster does not answer")??,
        };
        let parts = place
            .split_once('/')
            .filter(|(namespace, name)| is_name(namespace) && is_name(name));
        let (namespace, service) =
            parts.with_context(|| format!("{place:?} is not NAMESPACE/NAME"))?;
        Ok(Self {
            namespace: namespace.to_owned(),
            service: service.to_owned(),
            credentials: Mutex::new((login, None)),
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

    pub async fn send(&self, path: &str, headers: HeaderMap) -> Result<Response<Vec<u8>>> {
        let exchange = async {
            let answer = self
                .through_proxy(&self.pass(false).await?, path, headers.clone())
                .await?;
            match answer.status() {
                StatusCode::UNAUTHORIZED => {
                    self.through_proxy(&self.pass(true).await?, path, headers)
                        .await
                }
                _ => Ok(answer),
            }
        };
        timeout(TIMEOUT, exchange)
            .await
            .context("the operator does not answer")?
    }

    async fn through_proxy(
        &self,
        pass: &Pass,
        path: &str,
        mut headers: HeaderMap,
    ) -> Result<Response<Vec<u8>>> {
        headers.insert(TOKEN_HEADER, pass.token.clone());
        let Self {
            namespace, service, ..
        } = self;
        let mut request = Request::get(format!(
            "/api/v1/namespaces/{namespace}/services/https:{service}:https/proxy{path}"
        ))
        .body(Body::empty())?;
        *request.headers_mut() = headers;
        let response =
            found(pass.client.send(request).await)?.context("the cluster has no such path")?;
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(
            head,
            body.collect_bytes().await?.into(),
        ))
    }

    /// With the user's own token, if there is one that the cluster itself knows; a gateway's may be
    /// unknown to it.
    async fn pass(&self, was_refused: bool) -> Result<Pass> {
        let (login, last) = &mut *self.credentials.lock().await;
        if was_refused {
            login.again()?;
        } else if let Some(pass) = last.as_ref().filter(|pass| pass.since.elapsed() < REUSE) {
            return Ok(pass.clone());
        }
        let (client, own) = login.current().await?;
        let with = |token: String| {
            let mut token = HeaderValue::try_from(format!("Bearer {token}"))?;
            token.set_sensitive(true);
            anyhow::Ok(Pass {
                client: client.clone(),
                token,
                since: Instant::now(),
            })
        };
        if let Some(pass) = own.map(with).transpose()? {
            let answer = self
                .through_proxy(&pass, "/api/v1/", HeaderMap::new())
                .await?;
            if answer.status() != StatusCode::UNAUTHORIZED {
                return Ok(last.insert(pass).clone());
            }
        }
        Ok(last.insert(with(self.mint(client.clone()).await?)?).clone())
    }

    async fn mint(&self, client: Client) -> Result<String> {
        let account = format!("{}-viewer", self.service);
        let request = TokenRequest {
            spec: TokenRequestSpec {
                expiration_seconds: Some(MINTED_SECONDS.into()),
                ..TokenRequestSpec::default()
            },
            ..TokenRequest::default()
        };
        let accounts = Api::<ServiceAccount>::namespaced(client, &self.namespace);
        let answer = accounts
            .create_token_request(&account, &PostParams::default(), &request)
            .await;
        let context = || {
            format!(
                "your kubeconfig has no token that the cluster accepts, and none can be made for {}/{account}",
                self.namespace
            )
        };
        let answer = match answer {
            Err(kube::Error::Api(status)) if matches!(status.code, 401 | 403) => {
                return Err(anyhow!(status.message).context(Refused(context())));
            }
            answer => found(answer).with_context(context)?,
        };
        let status = answer
            .and_then(|answer| answer.status)
            .with_context(context)?;
        Ok(status.token)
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
pub fn explain(response: &Response<Vec<u8>>) -> String {
    let message = serde_json::from_slice(response.body()).map(|Failure { message, .. }| message);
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
