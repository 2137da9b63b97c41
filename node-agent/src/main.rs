//! Reads a node's hardware, hands it to the device plugin, and publishes the NodeTopology.

mod agent;
mod cluster;
mod enforcement;
mod host;
mod mode;
mod nvidia;
mod probes;
mod report;
mod scanner;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use topo_formats::{Config, Store};

use crate::agent::Agent;
use crate::host::Host;

/// Reads a node's GPUs, NICs and CPUs, and publishes its NodeTopology.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The name of this node.
    #[arg(long, env = "NODE_NAME")]
    node_name: String,
    /// The settings, as JSON.
    #[arg(long, default_value = "/etc/topo/settings.json")]
    settings: PathBuf,
    /// The machine's root, as the container runtime names it.
    #[arg(long, default_value = "/")]
    host_root: String,
    /// Where that root is mounted here.
    #[arg(long, default_value = "/host")]
    host_mount: PathBuf,
    /// The folder shared with the device plugin.
    #[arg(long, default_value = "/var/lib/topo")]
    state_dir: PathBuf,
    /// Where the host's folder of generated CDI specs is mounted, writable.
    #[arg(long, default_value = "/var/run/cdi")]
    cdi_dir: PathBuf,
    /// The port for /healthz and /readyz.
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// error, warn, info, debug or trace.
    #[arg(long, default_value_t = tracing::Level::INFO)]
    log_level: tracing::Level,
}

fn main() -> Result<ExitCode> {
    match std::env::var_os(nvidia::QUERY_VARIABLE) {
        Some(library) => Ok(nvidia::answer(library.as_ref())),
        None => run(Options::parse()).map(|()| ExitCode::SUCCESS),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run(options: Options) -> Result<()> {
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
    let scans = scanner::start(host.clone(), store.clone(), options.cdi_dir)?;
    let (node_sender, nodes) = watch::channel(None);
    let (report_sender, reports) = watch::channel(None);
    let agent = Agent::new(config, host, store, report_sender);
    let name = &options.node_name;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        stopped = agent.run(scans.clone(), nodes.clone()) => stopped,
        stopped = cluster::watch_node(client.clone(), name, node_sender) => stopped,
        stopped = cluster::publish(client, name, nodes, reports) => stopped,
        stopped = probes::serve(scans, options.port) => stopped,
    }
}
