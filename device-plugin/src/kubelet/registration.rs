//! Keeps the plugin registered with the kubelet for as long as it has something to offer.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::Server;
use topo_common::Backoff;
use topo_proto::device_plugin::device_plugin_server::DevicePluginServer;
use topo_proto::device_plugin::registration_client::RegistrationClient;
use topo_proto::device_plugin::{Device, RegisterRequest};
use tracing::{info, warn};

use crate::file_watcher::FileWatcher;
use crate::kubelet::offer::Offer;
use crate::kubelet::preference::PlanSources;
use crate::kubelet::service::{OPTIONS, Service, StreamEvent};
use crate::kubelet::socket;
use crate::state::Shared;

const KUBELET_SOCKET: &str = "kubelet.sock";
/// A restarting kubelet gives plugins about 200 ms before it kills some of their pods.
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_secs(5);
const KUBELET_TIMEOUT: Duration = Duration::from_secs(15);
/// Lets the last, empty list reach the kubelet, so that the node's capacity falls at once.
const FAREWELL: Duration = Duration::from_millis(200);

pub async fn keep(
    shared: &Arc<Shared>,
    folder: &Path,
    socket_name: &str,
    plans: &PlanSources,
) -> Result<()> {
    socket::sweep(folder, "topo-");
    let mut files = FileWatcher::watch(folder)?;
    let mut states = shared.state.subscribe();
    let mut backoff = Backoff::new(FIRST_RETRY, LAST_RETRY);
    loop {
        let offer = Offer::of(&states.borrow_and_update());
        let Some(offer) = offer else {
            states.changed().await?;
            continue;
        };
        let started = Instant::now();
        let ending = serve_once(shared, folder, socket_name, plans, offer).await;
        shared.update(|state| (state.registered, state.readmitting) = (false, true));
        shared.table_is_stale.notify_one();
        if started.elapsed() > LAST_RETRY {
            backoff.reset();
        }
        let wait = backoff.fail();
        match ending {
            Ok(reason) => info!("no longer registered with the kubelet: {reason}"),
            Err(error) if wait == LAST_RETRY => warn!("cannot register: {error:#}"),
            Err(_) => {}
        }
        tokio::select! {
            () = sleep(wait) => {}
            new_kubelet = files.of(KUBELET_SOCKET) => new_kubelet.map(|()| backoff.reset())?,
        }
    }
}

/// Serves from one registration until it ends, and says why it did.
async fn serve_once(
    shared: &Arc<Shared>,
    folder: &Path,
    name: &str,
    plans: &PlanSources,
    offer: Offer,
) -> Result<&'static str> {
    let (listener, _socket_file) = socket::bind(folder.join(name))?;
    // Dropping the sender ends the kubelet's stream, as it must end before the next registration.
    let (devices, listed) = watch::channel(offer.devices);
    let (stream_events, mut streams) = mpsc::unbounded_channel();
    let service = DevicePluginServer::new(Service::new(
        shared.clone(),
        plans.clone(),
        listed,
        stream_events,
    ));
    let server = Server::builder().serve_with_incoming(service, listener);

    let registered = async {
        let handshake = async {
            register(folder, name, &offer.resource).await?;
            streams.recv().await.context("the server has stopped")
        };
        timeout(KUBELET_TIMEOUT, handshake)
            .await
            .context("the kubelet does not answer")??;
        info!(resource = offer.resource, "registered with the kubelet");
        shared.update(|state| state.registered = true);
        shared.table_is_stale.notify_one();
        tokio::select! {
            () = closed(&mut streams) => Ok("the kubelet ended the stream"),
            withdrawn = list_until_withdrawn(shared, &offer.resource, &devices) => withdrawn,
        }
    };
    tokio::select! {
        ending = registered => ending,
        stopped = server => bail!("the server has stopped: {stopped:?}"),
    }
}

async fn register(folder: &Path, socket_name: &str, resource: &str) -> Result<()> {
    let address = format!("unix://{}", folder.join(KUBELET_SOCKET).display());
    let mut kubelet = RegistrationClient::connect(address.clone())
        .await
        .context(address)?;
    let request = RegisterRequest {
        version: "v1beta1".to_owned(),
        endpoint: socket_name.to_owned(),
        resource_name: resource.to_owned(),
        options: Some(OPTIONS),
    };
    kubelet.register(request).await?;
    Ok(())
}

async fn closed(streams: &mut mpsc::UnboundedReceiver<StreamEvent>) {
    let mut open = 1;
    while open > 0 {
        match streams.recv().await {
            Some(StreamEvent::Opened) => open += 1,
            Some(StreamEvent::Closed) | None => open -= 1,
        }
    }
}

async fn list_until_withdrawn(
    shared: &Shared,
    resource: &str,
    devices: &watch::Sender<Vec<Device>>,
) -> Result<&'static str> {
    let mut states = shared.state.subscribe();
    loop {
        let offer = Offer::of(&states.borrow_and_update());
        let Some(offer) = offer.filter(|offer| offer.resource == resource) else {
            devices.send_replace(Vec::new());
            sleep(FAREWELL).await;
            return Ok("the pairs are withdrawn");
        };
        if *devices.borrow() != offer.devices {
            devices.send_replace(offer.devices);
        }
        states.changed().await?;
    }
}
