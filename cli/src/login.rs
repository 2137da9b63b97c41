//! A kubeconfig's credentials, kept fresh for a command that runs for hours.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::http::{Request, Response, header};
use k8s_openapi::jiff::Timestamp;
use kube::client::middleware::AuthLayer;
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use tower::{BoxError, Layer, ServiceExt};

/// A plugin's certificate is replaced this long before it ends.
const MARGIN: Duration = Duration::from_secs(90);

pub struct Login {
    config: Config,
    /// It knows token files, plugins and OIDC.
    tokens: Option<AuthLayer>,
    client: Option<Client>,
}

impl Login {
    pub fn new(config: Config) -> Result<Self> {
        Ok(Self {
            tokens: config.auth_layer()?,
            config,
            client: None,
        })
    }

    /// Forgets all that plugins have said.
    pub fn again(&mut self) -> Result<()> {
        *self = Self::new(self.config.clone())?;
        Ok(())
    }

    /// A client, and the token of the user that it acts as.
    pub async fn current(&mut self) -> Result<(Client, Option<String>)> {
        let (token, mut config) = (self.token().await?, self.config.clone());
        // A refresh token may be good only once, so the client must not refresh too.
        if config.auth_info.auth_provider.take().is_some() {
            (config.auth_info.token, self.client) = (token.clone().map(Into::into), None);
        }
        let token = token.filter(|_| config.auth_info.impersonate.is_none());
        let lasts = |client: &Client| {
            client
                .valid_until()
                .is_none_or(|end| Timestamp::now() + MARGIN < end)
        };
        let client = self
            .client
            .take()
            .filter(lasts)
            .map_or_else(|| config.try_into(), Ok)?;
        Ok((self.client.insert(client).clone(), token))
    }

    /// Lets the library fill in a request, and reads that.
    async fn token(&self) -> Result<Option<String>> {
        let Some(tokens) = &self.tokens else {
            return Ok(None);
        };
        let look = |request: Request<Body>| {
            let header = request.headers().get(header::AUTHORIZATION);
            let token = header.and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "));
            std::future::ready(Ok::<_, BoxError>(Response::new(token.map(str::to_owned))))
        };
        // Boxed, since the compiler cannot see that the library's future may go to another thread.
        let filled: Pin<Box<dyn Future<Output = _> + Send>> = Box::pin(
            tokens
                .layer(tower::service_fn(look))
                .oneshot(Request::new(Body::empty())),
        );
        let answer = filled
            .await
            .map_err(|error| anyhow!("cannot get your token: {error}"))?;
        Ok(answer.into_body())
    }
}
