//! Keeps the plugin connected to the container runtime.
//!
//! During a rolling update both of a node's pods are connected, so that no container slips through
//! between them. The one that is called first leaves a record, and the other adds nothing.

mod calls;
mod connection;
mod creation;
mod messages;
mod repair;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, timeout};
use topo_common::Backoff;
use topo_proto::nri::SynchronizeRequest;
use tracing::{info, warn};

use self::calls::Calls;
use self::connection::Connection;
use crate::file_watcher::FileWatcher;
use crate::grants::profiler::Profiler;
use crate::state::{Shared, State};

const SOCKET: &str = "nri.sock";
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_secs(5);
/// A runtime that is away for longer than this is not just restarting.
const RESTART_TIME: Duration = Duration::from_secs(5);
/// The first answer to the runtime can repin containers only if the kubelet's CPU policy is known.
const WAIT_FOR_KUBELET: Duration = Duration::from_secs(1);

pub async fn keep(
    shared: &Shared,
    folder: &Path,
    device_plugins: &Path,
    profiler: &Profiler,
) -> Result<()> {
    let (calls, socket) = (
        &Calls {
            shared,
            device_plugins,
            profiler,
        },
        &folder.join(SOCKET),
    );
    shared.wait_until(State::needs_runtime).await?;
    let _ = timeout(WAIT_FOR_KUBELET, async {
        while !shared.containers().knows_kubelet() {
            shared.containers_changed.notified().await;
        }
    })
    .await;

    let mut files = FileWatcher::watch(folder)
        .inspect_err(|error| warn!("{error:#}"))
        .ok();
    let (mut backoff, mut lost) = (Backoff::new(FIRST_RETRY, LAST_RETRY), None);
    loop {
        match open(calls, socket).await {
            Ok((connection, running)) => {
                let since = Instant::now();
                if let Err(error) = serve(calls, socket, connection, running).await {
                    warn!("lost the NRI connection to the container runtime: {error:#}");
                }
                if since.elapsed() > LAST_RETRY {
                    backoff.reset();
                }
                lost = Some(Instant::now());
            }
            Err(_) if lost.is_some_and(|since| since.elapsed() < RESTART_TIME) => {}
            Err(error) => calls.disconnected(error.root_cause().to_string()),
        }
        let new_runtime = async {
            match &mut files {
                Some(files) => files.of(SOCKET).await,
                None => std::future::pending().await,
            }
        };
        if let Ok(arrival) = timeout(backoff.fail(), new_runtime).await {
            arrival.map(|()| backoff.reset())?;
        }
    }
}

async fn open(calls: &Calls<'_>, socket: &Path) -> Result<(Connection, SynchronizeRequest)> {
    let mut opening = std::pin::pin!(Connection::open(socket, "topo", &calls::EVENTS));
    if let Ok(opened) = timeout(RESTART_TIME, &mut opening).await {
        return opened;
    }
    calls.disconnected("the runtime does not answer".to_owned());
    opening.await
}

async fn serve(
    calls: &Calls<'_>,
    socket: &Path,
    mut connection: Connection,
    running: SynchronizeRequest,
) -> Result<()> {
    let runtime = connection.runtime.clone();
    info!(
        runtime.runtime_name,
        runtime.runtime_version, "connected to the runtime's NRI"
    );
    connection.answer(calls.synchronize(running, true)).await?;
    let answering = async {
        loop {
            let call = connection.next_call().await?;
            match calls.answer(&call).await {
                Ok(payload) => connection.answer(payload).await?,
                Err(reason) => connection.refuse(reason).await?,
            }
        }
    };
    tokio::select! {
        lost = answering => lost,
        stopped = repair::keep(calls, socket, &runtime) => stopped,
    }
}
