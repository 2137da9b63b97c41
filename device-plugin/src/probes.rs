//! `/healthz` and `/readyz`. They run on the thread that serves the kubelet, so an answer shows
//! that it is not stuck.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::state::{Shared, State};

pub async fn serve(shared: Arc<Shared>, port: u16) -> Result<()> {
    let routes = Router::new()
        .route("/healthz", get(async || "alive\n"))
        .route(
            "/readyz",
            get(async move || readiness(&shared.state.borrow())),
        );
    let addresses: [SocketAddr; 2] = [
        (Ipv6Addr::UNSPECIFIED, port).into(),
        (Ipv4Addr::UNSPECIFIED, port).into(),
    ];
    let listener = TcpListener::bind(&addresses[..]).await;
    Ok(axum::serve(
        listener.with_context(|| format!("cannot listen on port {port}"))?,
        routes,
    )
    .await?)
}

fn readiness(state: &State) -> (StatusCode, &'static str) {
    if state.inventory.is_none() {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "waiting for the agent's first scan\n",
        )
    } else if state.offer().is_some() && !state.holdings.registered {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "not registered with the kubelet\n",
        )
    } else if state.enforcement().is_some() && state.holdings.runtime.is_none() {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "connecting to the runtime\n",
        )
    } else {
        (StatusCode::OK, "ready\n")
    }
}
