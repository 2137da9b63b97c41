//! Asks the kubelet who holds which device. The kubelet has no watch for that.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint};
use topo_proto::pod_resources::pod_resources_lister_client::PodResourcesListerClient;
use topo_proto::pod_resources::{
    AllocatableResourcesRequest, AllocatableResourcesResponse, ContainerDevices,
    ListPodResourcesRequest, PodResources,
};
use topo_topology::CpuSet;

const TIMEOUT: Duration = Duration::from_secs(10);

/// One answer of the kubelet.
#[derive(Default)]
pub struct Listing {
    pub asked_at: Option<Instant>,
    /// A pod that is deleted by force is gone from these at once, while its containers still run.
    pub pods: Vec<PodResources>,
    pub allocatable: AllocatableResourcesResponse,
}

impl Listing {
    pub fn has_pod(&self, namespace: &str, name: &str) -> bool {
        self.pods
            .iter()
            .any(|pod| pod.namespace == namespace && pod.name == name)
    }
}

pub struct Client(PodResourcesListerClient<Channel>);

impl Client {
    pub fn new(folder: &Path) -> Result<Self> {
        let socket = format!("unix://{}", folder.join("kubelet.sock").display());
        Ok(Self(PodResourcesListerClient::new(
            Endpoint::from_shared(socket)?.connect_lazy(),
        )))
    }

    pub async fn pods(&mut self) -> tonic::Result<Vec<PodResources>> {
        let answer = self.0.list(ListPodResourcesRequest {}).await?;
        Ok(answer.into_inner().pod_resources)
    }

    pub async fn list(&mut self) -> Result<Listing> {
        let ask = async {
            Ok(Listing {
                asked_at: Some(Instant::now()),
                pods: self.pods().await?,
                allocatable: self
                    .0
                    .get_allocatable_resources(AllocatableResourcesRequest {})
                    .await?
                    .into_inner(),
            })
        };
        timeout(TIMEOUT, ask)
            .await
            .ok()
            .context("the kubelet's PodResources API timed out after 10 s")?
    }
}

pub fn cpus<'a>(ids: impl IntoIterator<Item = &'a i64>) -> CpuSet {
    ids.into_iter()
        .filter_map(|&id| u32::try_from(id).ok())
        .collect()
}

pub fn by_resource(devices: &[ContainerDevices]) -> BTreeMap<&str, Vec<String>> {
    let mut merged: BTreeMap<&str, BTreeSet<&String>> = BTreeMap::new();
    for entry in devices.iter().filter(|entry| !entry.device_ids.is_empty()) {
        merged
            .entry(&entry.resource_name)
            .or_default()
            .extend(&entry.device_ids);
    }
    let sorted =
        |(resource, ids): (_, BTreeSet<&String>)| (resource, ids.into_iter().cloned().collect());
    merged.into_iter().map(sorted).collect()
}
