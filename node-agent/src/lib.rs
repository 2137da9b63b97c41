//! Reads a node's hardware, hands it to the device plugin, and publishes the NodeTopology.

mod api_server;
mod discovery;
mod http;
mod network;
mod plugin_report;
mod plugin_socket;
mod ras;
mod reconcile;
mod removal;
mod status;
mod telemetry;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use topo_common::MetricsToken;
use topo_drivers::host::Host;
use topo_drivers::nvml::LatestReadings;
use topo_formats::{Config, Store};
use topo_network::NeighborWatch;

use crate::api_server::{Destination, Outbox};
use crate::discovery::NeighborHandle;
use crate::network::NicMover;
use crate::plugin_report::PluginReport;
use crate::reconcile::{Agent, FabricView, Planner};
use crate::status::Announcer;

/// Reads a node's GPUs, NICs and CPUs, and publishes its NodeTopology.
#[derive(Parser)]
#[command(version)]
pub struct Options {
    /// The name of this node.
    #[arg(long, env = "NODE_NAME")]
    node_name: String,
    /// The name of this pod's DaemonSet. If that is gone when the agent ends, it clears up on the node.
    #[arg(long)]
    daemon_set: Option<String>,
    /// The key of a taint to take off the Node once its pairs are offered.
    #[arg(long, value_name = "KEY")]
    startup_taint: Option<String>,
    /// Where to answer the device plugin's questions about DRA claims, and move NICs for it.
    #[arg(long, default_value = topo_formats::claims::SOCKET)]
    claims_socket: PathBuf,
    /// The settings, as JSON.
    #[arg(long, default_value = "/etc/topo/settings.json")]
    settings: PathBuf,
    /// The machine's root, as the container runtime names it.
    #[arg(long, default_value = "/")]
    host_root: String,
    /// Where that root is mounted here.
    #[arg(long, default_value = "/host")]
    host_mount: PathBuf,
    /// The kubelet's --root-dir on the host, where DRA drivers keep their sockets.
    #[arg(long, default_value = "/var/lib/kubelet")]
    kubelet_root: String,
    /// The folder shared with the device plugin.
    #[arg(long, default_value = "/var/lib/topo")]
    state_dir: PathBuf,
    /// Where the host's folder of generated CDI specs is mounted, writable.
    #[arg(long, default_value = "/var/run/cdi")]
    cdi_dir: PathBuf,
    /// Sample the GPUs and NICs this often, for /metrics and the operator.
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=15))]
    sample_interval: Option<u64>,
    /// Learn which switch port each NIC is cabled to.
    #[arg(long)]
    discover_fabric: bool,
    #[command(flatten)]
    folders: telemetry::Folders,
    #[command(flatten)]
    network: network::Options,
    #[command(flatten)]
    destination: Destination,
    /// The file with the token that a scraper needs for the metrics of tenants' pods.
    #[arg(long, default_value = MetricsToken::FILE)]
    metrics_token: PathBuf,
    /// The port for /healthz, /readyz and /metrics.
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// error, warn, info, debug or trace.
    #[arg(long, default_value_t = tracing::Level::INFO)]
    log_level: tracing::Level,
}

/// Runs until the process is told to end.
#[tokio::main(flavor = "current_thread")]
pub async fn run(options: Options) -> Result<()> {
    tracing_subscriber::fmt()
        .with_max_level(options.log_level)
        .init();
    let mut terminate = signal(SignalKind::terminate())?;

    let settings_file = || options.settings.display().to_string();
    let config = std::fs::read(&options.settings).with_context(settings_file)?;
    let config = Config::parse(&config).with_context(settings_file)?;
    let host = Host::new(options.host_mount, options.host_root);
    let client = kube::Client::try_default().await?;

    let store = Store::open(&options.state_dir)?;
    let readings = LatestReadings::new(options.sample_interval.map(Duration::from_secs));
    let host_proc = options.network.host_proc.clone();
    let neighbors = NeighborWatch::new(
        host.mount.clone(),
        options.network.host_namespace(),
        store.clone(),
    );
    let neighbors = options
        .discover_fabric
        .then(|| NeighborHandle::start(neighbors))
        .transpose()?;
    let (plugin, mover) = (
        PluginReport::new(store.clone()),
        Arc::new(NicMover::new(options.network, store.clone())),
    );
    let (scanner, scans) = discovery::start(
        host.clone(),
        store.clone(),
        plugin.clone(),
        mover.clone(),
        options.cdi_dir,
        readings.clone(),
    )?;
    let collectives =
        telemetry::CollectivesReader::new(options.folders, store.clone(), plugin.clone());
    let questioner = ras::Questioner::new(host_proc, plugin.clone());
    let measurements = telemetry::start(&host, scans.clone(), readings, collectives)?;
    let (name, destination) = (&options.node_name, &options.destination);
    let (connection, is_connected) = watch::channel(false);
    let (node_sender, nodes) = watch::channel(None);
    let (survey_sender, survey) = watch::channel(None);
    let (report_sender, reports) = watch::channel(None);
    let (slice_sender, has_slice) = watch::channel(false);
    let (wiring_sender, wiring) = watch::channel(None);
    let (demand, demands) = watch::channel(None);
    let (block_sender, blocks) = watch::channel(None);
    let (outbox, events) = Outbox::new(name);
    let announcer = Announcer {
        reports: report_sender,
        outbox,
    };
    let planner = Planner {
        host,
        store: store.clone(),
        kubelet_root: options.kubelet_root,
        layout_is_checked: false,
        survey,
        fabric: FabricView {
            neighbors,
            wiring,
            demand,
            blocks,
            mover: mover.clone(),
        },
    };
    let agent = Agent::new(config, planner, plugin, scanner, announcer);
    let (startup_taint, token) = (
        options.startup_taint.as_deref(),
        MetricsToken(options.metrics_token),
    );
    let api = || client.clone();
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        stopped = agent.run(scans.clone(), nodes.clone()) => stopped,
        stopped = plugin_socket::serve(api(), name, mover.clone(), &options.claims_socket) => stopped,
        stopped = api_server::watch_node(api(), name, startup_taint, node_sender) => stopped,
        stopped = api_server::publish(api(), name, nodes.clone(), reports.clone(), wiring_sender) => stopped,
        stopped = api_server::claim_address_blocks(api(), name, &store, nodes.clone(), demands, block_sender) => stopped,
        stopped = api_server::publish_conditions(api(), name, nodes.clone(), reports.clone()) => stopped,
        stopped = api_server::publish_slice(api(), name, nodes.clone(), reports.clone(), slice_sender) => stopped,
        stopped = api_server::remove_startup_taint(api(), name, nodes, reports.clone(), has_slice) => stopped,
        never = api_server::send_events(api(), events) => match never {},
        never = destination.fetch_survey(api(), survey_sender) => match never {},
        never = destination.send_samples(api(), measurements.clone(), questioner, connection), if options.sample_interval.is_some() => match never {},
        stopped = http::serve(scans, reports, measurements.clone(), is_connected, token, options.port) => stopped,
    }?;
    if let Some(daemon_set) = &options.daemon_set
        && let Err(error) = removal::leave(client, name, daemon_set, &store, &mover).await
    {
        tracing::warn!("cannot tell whether Topo is being uninstalled: {error}");
    }
    Ok(())
}
