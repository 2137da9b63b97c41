//! `/healthz`, `/readyz` and `/metrics`. They run on the thread of the agent's loop, so an answer
//! shows that it is not stuck. Neither probe depends on the API server or on a GPU's health.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::watch;
use topo_crds::NodeTopologyStatus;

use crate::metrics;
use crate::scanner::Scans;

pub async fn serve(
    scans: Scans,
    reports: watch::Receiver<Option<NodeTopologyStatus>>,
    port: u16,
) -> Result<()> {
    let latest = scans.clone();
    let metrics = async move || {
        let scan = latest.borrow().clone().and_then(Result::ok);
        let text = metrics::render(
            reports.borrow().as_ref(),
            scan.as_ref().map(|scan| &scan.signs),
        );
        text.map(|text| ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let readiness = async move || match &*scans.borrow() {
        Some(Ok(_)) => (StatusCode::OK, "ready\n".to_owned()),
        Some(Err(cause)) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the scan failed: {cause}\n"),
        ),
        None => (StatusCode::SERVICE_UNAVAILABLE, "scanning\n".to_owned()),
    };
    let routes = Router::new()
        .route("/healthz", get(async || "alive\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics));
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
