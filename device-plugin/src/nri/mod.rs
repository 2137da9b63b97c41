//! Keeps the plugin connected to the container runtime.
//!
//! During a rolling update both of a node's pods are connected, so that no container slips through
//! between them. The one that is called first leaves a mark, and the other adds nothing.

mod calls;
mod connection;
mod messages;
mod wire;

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout};
use topo_proto::nri::{Event, SynchronizeRequest};
use tracing::{info, warn};

use self::calls::Calls;
use self::connection::Connection;
use crate::folder::Arrivals;
use crate::state::Shared;

const SOCKET: &str = "nri.sock";
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_secs(5);
/// A runtime that is away for longer than this is not just restarting.
const RESTART_TIME: Duration = Duration::from_secs(5);
/// Lets a burst of containers settle before a repair.
const FIRST_REPAIR: Duration = Duration::from_millis(300);
const LAST_REPAIR: Duration = Duration::from_secs(60);

pub async fn keep(shared: &Shared, folder: &Path, device_plugins: &Path) -> Result<()> {
    let calls = &Calls {
        shared,
        device_plugins,
    };
    shared
        .wait_until(|state| state.enforcement().is_some())
        .await?;
    tokio::select! {
        stopped = stay_connected(calls, folder) => stopped,
        stopped = keep_repaired(calls, folder) => stopped,
    }
}

async fn stay_connected(calls: &Calls<'_>, folder: &Path) -> Result<()> {
    let mut arrivals = Arrivals::watch(folder)
        .inspect_err(|error| warn!("{error:#}"))
        .ok();
    let (mut retry, mut lost) = (FIRST_RETRY, None);
    loop {
        let opened = Connection::open(&folder.join(SOCKET), "topo", &calls::EVENTS).await;
        match opened {
            Ok((connection, running)) => {
                info!("connected to the runtime's NRI");
                let since = Instant::now();
                let Err(error) = serve(calls, connection, running).await;
                warn!("lost the runtime's NRI: {error:#}");
                if since.elapsed() > LAST_RETRY {
                    retry = FIRST_RETRY;
                }
                lost = Some(Instant::now());
            }
            Err(_) if lost.is_some_and(|since| since.elapsed() < RESTART_TIME) => {}
            Err(error) => calls.disconnected(error.root_cause().to_string()),
        }
        let new_runtime = async {
            match &mut arrivals {
                Some(arrivals) => arrivals.of(SOCKET).await,
                None => std::future::pending().await,
            }
        };
        retry = match timeout(retry, new_runtime).await {
            Ok(arrival) => arrival.map(|()| FIRST_RETRY)?,
            Err(_) => LAST_RETRY.min(retry * 2),
        };
    }
}

async fn serve(
    calls: &Calls<'_>,
    mut connection: Connection,
    running: SynchronizeRequest,
) -> Result<Infallible> {
    connection.answer(calls.synchronize(running, true)).await?;
    loop {
        let call = connection.next_call().await?;
        connection.answer(calls.answer(&call).await).await?;
    }
}

/// Reads what is really in force, and sends what no call of the runtime has carried.
///
/// NRI has a call for the latter, but it takes the runtime's two locks in the wrong order, and
/// containerd up to 2.3 can hang on it for good. A second, short registration does both jobs safely.
async fn keep_repaired(calls: &Calls<'_>, folder: &Path) -> Result<()> {
    let shared = calls.shared;
    shared.wait_until(|state| state.leads).await?;
    let mut pause = FIRST_REPAIR;
    loop {
        if !calls.needs_repair() {
            pause = FIRST_REPAIR;
            shared.containers_changed.notified().await;
            continue;
        }
        sleep(pause).await;
        if let Err(error) = repair(calls, &folder.join(SOCKET)).await {
            warn!("cannot check the containers' CPUs: {error:#}");
            pause = LAST_REPAIR.min(pause * 2);
        } else if shared.containers().has_refusals() {
            pause = LAST_REPAIR.min(pause * 2);
        }
    }
}

async fn repair(calls: &Calls<'_>, socket: &Path) -> Result<()> {
    if !calls.needs_repair() {
        return Ok(());
    }
    // No events at all would mean every one.
    let opened = Connection::open(socket, "topo-check", &[Event::RemovePodSandbox]).await;
    let (mut connection, running) = opened?;
    connection.answer(calls.synchronize(running, false)).await?;
    // Closing at once can beat the answer to the runtime's reader.
    let lingered = timeout(FIRST_REPAIR, async {
        loop {
            connection.next_call().await?;
            connection.answer(Vec::new()).await?;
        }
    });
    lingered.await.unwrap_or(Ok(()))
}
