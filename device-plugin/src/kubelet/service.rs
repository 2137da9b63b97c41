//! The calls that the kubelet makes to a device plugin.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status};
use topo_formats::claims::Claims;
use topo_formats::{AllocationTable, Inventory};
use topo_proto::device_plugin::device_plugin_server::DevicePlugin;
use topo_proto::device_plugin::{
    AllocateRequest, AllocateResponse, ContainerAllocateResponse,
    ContainerPreferredAllocationResponse, Device, DevicePluginOptions, Empty, ListAndWatchResponse,
    PreferredAllocationRequest, PreferredAllocationResponse,
};
use topo_topology::AllocationApi;
use tracing::{error, info};

use super::preference::{PlanSources, prefer};
use crate::grants;
use crate::state::Shared;

const WAIT_FOR_KUBELET: Duration = Duration::from_secs(2);

pub const OPTIONS: DevicePluginOptions = DevicePluginOptions {
    // With it, no container could restart while the plugin is down.
    pre_start_required: false,
    get_preferred_allocation_available: true,
};

pub enum StreamEvent {
    Opened,
    Closed,
}

pub struct Service {
    shared: Arc<Shared>,
    plans: PlanSources,
    devices: watch::Receiver<Vec<Device>>,
    streams: mpsc::UnboundedSender<StreamEvent>,
}

impl Service {
    pub fn new(
        shared: Arc<Shared>,
        plans: PlanSources,
        devices: watch::Receiver<Vec<Device>>,
        streams: mpsc::UnboundedSender<StreamEvent>,
    ) -> Self {
        Self {
            shared,
            plans,
            devices,
            streams,
        }
    }

    fn inventory(&self) -> Result<Arc<Inventory>, Status> {
        let inventory = self.shared.inventory();
        inventory.ok_or_else(|| Status::unavailable("the node has not been scanned"))
    }
}

#[tonic::async_trait]
impl DevicePlugin for Service {
    type ListAndWatchStream = BoxStream<'static, Result<ListAndWatchResponse, Status>>;

    async fn get_device_plugin_options(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<DevicePluginOptions>, Status> {
        Ok(Response::new(OPTIONS))
    }

    async fn list_and_watch(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<Self::ListAndWatchStream>, Status> {
        let open = OpenStream::announce(self.streams.clone());
        let lists = WatchStream::new(self.devices.clone()).map(move |devices| {
            let _lives_as_long_as_the_stream = &open;
            Ok(ListAndWatchResponse { devices })
        });
        Ok(Response::new(Box::pin(lists)))
    }

    async fn get_preferred_allocation(
        &self,
        request: Request<PreferredAllocationRequest>,
    ) -> Result<Response<PreferredAllocationResponse>, Status> {
        let inventory = self.inventory()?;
        let mut container_responses = Vec::new();
        for request in request.into_inner().container_requests {
            let planned = self.plans.planned(&self.shared, &inventory, &request).await;
            let device_ids = prefer(&inventory.topology, &self.shared.table(), &planned, request);
            container_responses.push(ContainerPreferredAllocationResponse { device_ids });
        }
        Ok(Response::new(PreferredAllocationResponse {
            container_responses,
        }))
    }

    async fn allocate(
        &self,
        request: Request<AllocateRequest>,
    ) -> Result<Response<AllocateResponse>, Status> {
        let inventory = self.inventory()?;
        let table = self.shared.table();
        // Without its last report, a new plugin does not know which GPUs another one gave away.
        if !table.answered && table.failure.is_none() {
            let _ = timeout(WAIT_FOR_KUBELET, self.shared.refresh_table()).await;
        }
        let mut container_responses = Vec::new();
        for request in request.into_inner().container_requests {
            let pairs = request.device_ids;
            // A busy disk must not hold up the runtime's calls.
            let (shared, inventory, ids) = (self.shared.clone(), inventory.clone(), pairs.clone());
            let issued = spawn_blocking(move || grant(&shared, &inventory, &ids)).await;
            let response = issued.map_err(anyhow::Error::from).flatten();
            container_responses.push(response.map_err(|error| {
                error!(?pairs, "cannot allocate: {error:#}");
                Status::failed_precondition(format!("{error:#}"))
            })?);
            info!(?pairs, "allocated");
        }
        self.shared.table_is_stale.notify_one();
        Ok(Response::new(AllocateResponse {
            container_responses,
        }))
    }
}

fn grant(
    shared: &Shared,
    inventory: &Inventory,
    ids: &[String],
) -> Result<ContainerAllocateResponse> {
    let store = &shared.store;
    store.check_room()?;
    // The node's other pod may have prepared a claim a moment ago, or be about to.
    let _lock = store.lock::<Claims>()?;
    let table = AllocationTable {
        claimed: Claims::read(store)?.pairs(),
        ..AllocationTable::clone(&shared.table())
    };
    // Since the call began, the node may have left this API and a claim been admitted.
    let on_disk = store.read::<Inventory>().ok().flatten();
    let inventory = on_disk.as_ref().unwrap_or(inventory);
    grants::admit(inventory, &table, AllocationApi::DevicePlugin, ids)?;
    let (mut response, in_use) = (
        grants::issue(store.folder(), inventory, ids)?,
        shared.pairs_in_use(),
    );
    for id in ids.iter().filter(|id| in_use.contains(*id)) {
        info!(pair = id, "the container must wait for its pair");
        response
            .devices
            .push(grants::release::require(store.folder(), id)?);
    }
    Ok(response)
}

struct OpenStream(mpsc::UnboundedSender<StreamEvent>);

// Nobody listens to these events once the registration is over.
impl OpenStream {
    fn announce(events: mpsc::UnboundedSender<StreamEvent>) -> Self {
        let _ = events.send(StreamEvent::Opened);
        Self(events)
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        let _ = self.0.send(StreamEvent::Closed);
    }
}
