//! Offers a node's pairs to the kubelet, confines their containers through the runtime, and
//! reports who holds them.
//!
//! It works from the agent's inventory file alone, so it keeps starting pods while the agent or
//! the API server is down. Only a DRA claim needs both.

mod agent;
mod allocations;
mod containers;
mod dra;
mod file_watcher;
#[cfg(test)]
mod fixtures;
mod grants;
mod inventory;
mod kubelet;
mod network;
mod nri;
mod probes;
mod removal;
mod state;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use topo_formats::Store;
use tracing::warn;

use crate::allocations::Tracker;
use crate::grants::{profiler, workload};
use crate::kubelet::preference::PlanSources;
use crate::state::Shared;

/// Offers a node's GPU-NIC pairs to the kubelet.
#[derive(Parser)]
#[command(version)]
pub struct Options {
    /// The folder shared with the agent. It must have the same path on the host.
    #[arg(long, default_value = "/var/lib/topo")]
    state_dir: PathBuf,
    #[command(flatten)]
    kubelet: kubelet::Options,
    /// The folder that holds the container runtime's nri.sock.
    #[arg(long, default_value = "/var/run/nri")]
    nri_dir: PathBuf,
    #[command(flatten)]
    dra: dra::Paths,
    #[command(flatten)]
    profiler: profiler::Profiler,
    /// The port for /healthz and /readyz.
    #[arg(long, default_value_t = 8081)]
    port: u16,
    /// error, warn, info, debug or trace.
    #[arg(long, default_value_t = tracing::Level::INFO)]
    log_level: tracing::Level,
}

/// Serves until the process is told to end.
#[tokio::main(flavor = "current_thread")]
pub async fn run(options: Options) -> Result<()> {
    tracing_subscriber::fmt()
        .with_max_level(options.log_level)
        .init();
    let mut terminate = signal(SignalKind::terminate())?;
    let shared = Arc::new(Shared::new(Store::open(&options.state_dir)?));

    for name in [workload::PROGRAM, topo_profiler::LIBRARY] {
        if let Err(error) = workload::install(&options.state_dir, name) {
            warn!("cannot install {name}: {error:#}");
        }
    }
    let Options {
        kubelet,
        dra,
        profiler,
        ..
    } = &options;
    let plans = PlanSources {
        agent_socket: dra.claims_socket.clone(),
        pod_resources_dir: kubelet.pod_resources_dir.clone(),
    };

    let ending = async {
        tokio::select! {
            _ = terminate.recv() => {}
            never = shared.lead() => match never {},
        }
        shared.update(|state| state.leads = false);
        removal::linger(&shared).await;
    };
    // The inventory comes first, so that the plugin can list its pairs the moment it registers.
    tokio::select! {
        biased;
        stopped = inventory::follow(&shared) => stopped,
        stopped = kubelet::registration::keep(&shared, &kubelet.device_plugins_dir, &kubelet.socket_name, &plans) => stopped,
        stopped = dra::serve(&shared, dra, kubelet) => stopped,
        () = ending => Ok(()),
        stopped = nri::keep(&shared, &options.nri_dir, &kubelet.device_plugins_dir, profiler) => stopped,
        stopped = network::keep(&shared, &dra.claims_socket) => stopped,
        stopped = Tracker::run(&shared, kubelet, dra) => stopped,
        never = profiler.keep_files_small() => match never {},
        stopped = probes::serve(shared.clone(), options.port) => stopped,
    }
}
