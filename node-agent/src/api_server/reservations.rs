//! Reads the node's reservations for the device plugin.

use anyhow::Result;
use kube::api::GetParams;
use kube::core::Request;
use kube::{Client, Resource};
use serde::Deserialize;
use topo_crds::NodeTopology;
use topo_topology::placement::Reservation;

use super::if_found;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    reservations: Vec<Reservation>,
}

/// The operator writes them before it releases a pod. So a fresh read has that pod's, which a watch may not have yet.
pub async fn reservations(client: Client, node: &str) -> Result<Vec<Reservation>> {
    let request =
        Request::new(NodeTopology::url_path(&(), None)).get(node, &GetParams::default())?;
    let object = if_found(client.request::<Object>(request).await)?;
    Ok(object.unwrap_or_default().status.reservations)
}
