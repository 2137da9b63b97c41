//! `kubectl topo ui`: serves the operator's page on this machine's loopback address.
//!
//! Other users and web sites can reach that too. So the page gets a secret that is good only here,
//! and the cluster's token never reaches the browser.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;
use topo_api::{Failure, FailureCause};
use topo_topology::sentence;

use crate::cluster::{Cluster, NO_CLUSTER};
use crate::operator::{Location, Operator, Refused, explain};
use crate::terminal;

/// They hold no data.
const PUBLIC: [&str; 4] = ["/", "/page.js", "/page.css", "/openapi.json"];

#[derive(clap::Args)]
pub struct Ui {
    /// The port on this machine. By default any free one.
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Print the address, and start no browser.
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    location: Location,
}

type Answer = axum::http::Response<Vec<u8>>;

struct Relay {
    operator: Operator,
    secret: String,
    /// The public files as they were at the start. With these, a page that is loaded while the operator is down keeps trying.
    files: HashMap<&'static str, Answer>,
}

impl Ui {
    pub fn run(self, cluster: &Cluster) -> Result<()> {
        cluster.session(NO_CLUSTER, async |config| {
            let operator = Operator::find(config, &self.location).await?;
            check_access(&operator).await?;
            let mut files = HashMap::new();
            for path in PUBLIC {
                files.insert(path, operator.send(path, HeaderMap::new()).await?);
            }
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await;
            let listener =
                listener.with_context(|| format!("cannot listen on port {}", self.port))?;
            let secret = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
            let address = format!("http://{}/#token={secret}", listener.local_addr()?);
            terminal::print(format!("{address}\n").as_bytes())?;
            terminal::tell("The page is there until you press Ctrl-C.");
            if !self.no_open && open::that_detached(&address).is_err() {
                terminal::tell("No browser starts, so open the address yourself.");
            }
            let routes = Router::new()
                .fallback(get(relay))
                .with_state(Arc::new(Relay {
                    operator,
                    secret,
                    files,
                }));
            Ok(axum::serve(listener, routes).await?)
        })
    }
}

/// A user whose namespaces have no GPU pod yet may watch for the first.
async fn check_access(operator: &Operator) -> Result<()> {
    let answer = operator.send("/api/v1/search", HeaderMap::new()).await?;
    let cause = serde_json::from_slice(answer.body())
        .ok()
        .and_then(|it: Failure| it.cause);
    ensure!(
        answer.status().is_success() || cause == Some(FailureCause::NoGpuPods),
        explain(&answer)
    );
    Ok(())
}

async fn relay(State(relay): State<Arc<Relay>>, uri: Uri, headers: HeaderMap) -> Response {
    let path = uri.path();
    if !PUBLIC.contains(&path) {
        if headers
            .get(header::AUTHORIZATION)
            .is_none_or(|given| *given != format!("Bearer {}", relay.secret))
        {
            return failure(
                StatusCode::UNAUTHORIZED,
                "Open the address that `kubectl topo ui` has printed, or paste the token from its end.".into(),
 None,
            );
        }
        if !stays_in_the_api(path) {
            return failure(
                StatusCode::NOT_FOUND,
                "There is no such route.".into(),
                None,
            );
        }
    }
    let encodings = headers
        .get(header::ACCEPT_ENCODING)
        .map(|value| (header::ACCEPT_ENCODING, value.clone()));
    let target = uri.path_and_query().map_or(path, |both| both.as_str());
    let answer = relay
        .operator
        .send(target, encodings.into_iter().collect())
        .await;
    let has_failed = !answer.as_ref().is_ok_and(|it| it.status().is_success());
    match relay
        .files
        .get(path)
        .filter(|_| has_failed)
        .cloned()
        .map_or(answer, Ok)
    {
        Ok(answer) if answer.status().is_server_error() => {
            failure(answer.status(), sentence(&explain(&answer)), None)
        }
        Ok(mut answer) => {
            // It came in chunks, and goes on whole.
            answer.headers_mut().remove(header::TRANSFER_ENCODING);
            answer.map(axum::body::Body::from)
        }
        Err(error) if error.is::<Refused>() => failure(
            StatusCode::UNAUTHORIZED,
            sentence(&format!("{error:#}")),
            Some(FailureCause::KubeconfigRefused),
        ),
        Err(error) => failure(
            StatusCode::BAD_GATEWAY,
            sentence(&format!("{error:#}")),
            None,
        ),
    }
}

/// The request goes to the API server with the user's rights, and must not climb out of the proxy's path.
fn stays_in_the_api(path: &str) -> bool {
    let is_plain = |part: &str| part != ".." && !part.contains('%');
    path.starts_with("/api/v1/") && path.split('/').all(is_plain)
}

fn failure(status: StatusCode, message: String, cause: Option<FailureCause>) -> Response {
    let body = serde_json::json!(Failure { message, cause }).to_string();
    (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_operators_routes_are_relayed() {
        assert!(stays_in_the_api("/api/v1/nodes/a.b..c"));
        for path in [
            "/metrics",
            "/api/v1/../../../secrets",
            "/api/v1/%2e%2e/x",
            "/api/v1/..%2fx",
        ] {
            assert!(!stays_in_the_api(path), "{path}");
        }
    }
}
