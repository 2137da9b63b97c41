//! Joins pods with their nodes' reports, publishes PodTopologies and JobTopologies, plans where new pods go, and acts on faults.
//!
//! Watches in `cluster` reduce objects to `records`. The `model` holds those and decides,
//! with no I/O, what must be written. The `engine` carries that out while this replica leads.
//! The `server` takes the agents' samples, and answers users with the `live` view of both.
//! `diagnosis` turns that view into the jobs' verdicts.

mod cluster;
mod diagnosis;
mod engine;
mod http;
mod live;
mod metadata;
mod metrics;
mod model;
mod records;
mod server;
mod settings;
mod workload;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use topo_common::MetricsToken;
use tracing::{info, warn};

use crate::cluster::{Election, Evictor, Survey, Webhook, Writer};
use crate::engine::Engine;
use crate::metrics::Metrics;
use crate::model::{Model, SharedModel};
use crate::server::{Ports, Server};
use crate::settings::{PlacementMode, Settings};

/// How many changes may wait for the model before the watches stop reading.
const BACKLOG: usize = 256;

/// Publishes a PodTopology for every GPU pod and a JobTopology for every workload of them.
#[derive(Parser)]
#[command(version)]
struct Options {
    #[command(flatten)]
    settings: Settings,
    /// The name of the Lease that the replicas contend for, in Topo's namespace. The operator's Service and its webhook's
    /// configuration have that name too.
    #[arg(long, default_value = "topo-operator")]
    lease: String,
    /// This replica's name, which no other may have.
    #[arg(long, env = "POD_NAME")]
    identity: String,
    #[command(flatten)]
    ports: Ports,
    /// The port for /healthz, /readyz and /metrics.
    #[arg(long, default_value_t = 8081)]
    metrics_port: u16,
    /// The file with the bearer token that /metrics needs for the series on pods and jobs.
    #[arg(long, value_name = "FILE", default_value = MetricsToken::FILE)]
    metrics_token: PathBuf,
    /// error, warn, info, debug or trace.
    #[arg(long, default_value_t = tracing::Level::INFO)]
    log_level: tracing::Level,
}

/// Runs the operator with the process's arguments, until it is told to stop.
#[tokio::main(flavor = "current_thread")]
pub async fn run() -> Result<()> {
    let options = Options::parse();
    tracing_subscriber::fmt()
        .with_max_level(options.log_level)
        .init();
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };

    let config = kube::Config::infer().await?;
    let client = kube::Client::try_from(config.clone())?;
    let settings = Arc::new(options.settings);
    let metrics = Arc::new(Metrics::default());
    let model = SharedModel::new(Model::new(settings.clone()));
    let (change_sender, changes) = mpsc::channel(BACKLOG);
    let (synced_sender, mut synced) = watch::channel(false);
    let (term_sender, term) = watch::channel(None);
    let host = format!("{}.{}.svc", options.lease, settings.namespace);
    let server = Server::bind(&options.ports, options.identity, host)?;
    let webhook = Webhook::new(client.clone(), &options.lease);
    let certify = webhook.publish_certificate(term.clone(), server.endpoint());
    let survey = Survey::default();
    let mut election = Election::new(
        client.clone(),
        &settings.namespace,
        options.lease,
        server.endpoint(),
        survey.result(),
    );
    let serve = server.run(
        client.clone(),
        model.clone(),
        metrics.clone(),
        term.clone(),
        election.rival(),
    );
    // Only a replica that knows the cluster stands, so that a new leader can write at once.
    let stand = async {
        synced.wait_for(|&synced| synced).await?;
        survey.result().wait_for(Option::is_some).await?;
        info!("the cluster's objects are read");
        election.contend(term_sender).await
    };
    let engine = Engine {
        model: model.clone(),
        writer: Writer::new(client.clone(), Evictor::new(config)?),
        metrics: metrics.clone(),
        synced: synced_sender,
        term: term.clone(),
    };
    let token = MetricsToken(options.metrics_token);
    let stopped = tokio::select! {
            stopped = engine.run(changes, shutdown) => stopped,
            stopped = cluster::watch_all(client, &settings, &metrics, &survey, change_sender) => stopped,
            stopped = stand => stopped,
    never = certify, if settings.placement != PlacementMode::Off => match never {},
            stopped = serve => stopped,
            stopped = http::serve(model, metrics.clone(), token, options.metrics_port) => stopped,
        };
    let has_led = term.borrow().is_some_and(|end| Instant::now() < end);
    let has_left_pods = match has_led {
        true => webhook.release_impatient_pods(&settings).await,
        false => Ok(false),
    };
    election.resign().await;
    let complain = |error: &anyhow::Error| warn!("cannot look for pods at the gate: {error}");
    let has_left_pods = has_left_pods.inspect_err(complain).unwrap_or(true);
    if let Err(error) = webhook.release_all_if_removed(has_left_pods).await {
        complain(&error);
    }
    stopped
}
