//! The DRA driver. The scheduler picks the pairs, and the agent publishes them.

mod cdi;
mod claimed;
mod claims;
mod health;
mod service;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use tonic::transport::Server;
use topo_formats::claims::Claims;
use topo_formats::{DRA_DRIVER, StateFile};
use topo_proto::dra::dra_plugin_server::DraPluginServer;
use topo_proto::plugin_registration::registration_server::RegistrationServer;
use tracing::warn;
use uuid::Uuid;

pub use self::claimed::Claimed;
pub use self::claims::{Abandoned, unprepare};
use self::service::Service;
use crate::kubelet::{self, socket};
use crate::state::{Shared, State};

#[derive(Clone, clap::Args)]
pub struct Paths {
    /// Where the host's folder of generated CDI specs is mounted, writable.
    #[arg(long, default_value = "/var/run/cdi")]
    pub cdi_dir: PathBuf,
    /// Where the agent answers questions about claims, and moves NICs.
    #[arg(long, default_value = topo_formats::claims::SOCKET)]
    pub claims_socket: PathBuf,
}

/// A pod with a claim cannot end without its driver. So that stays once the node has had one, and
/// on a node that has left DRA it prepares nothing new.
pub async fn serve(shared: &Arc<Shared>, paths: &Paths, kubelet: &kubelet::Options) -> Result<()> {
    let prefix = format!("{DRA_DRIVER}-");
    socket::sweep(&kubelet.registry_dir, &prefix);
    if !shared.store.folder().join(Claims::NAME).exists() {
        shared.wait_until(State::offers_dra).await?;
        if let Err(error) = claims::begin_record(&shared.store) {
            warn!("cannot create the record of prepared claims: {error:#}");
        }
    }
    // Short, as a socket's path must be. The kubelet sends that path as the HTTP/2 authority, where
    // slashes are allowed only ahead of an `@`.
    let own = Uuid::new_v5(&Uuid::NAMESPACE_OID, kubelet.socket_name.as_bytes())
        .as_fields()
        .0;
    let (listener, _socket_file) = socket::bind(
        kubelet
            .registry_dir
            .join(format!("{prefix}{own:08x}@reg.sock")),
    )?;
    let service = Arc::new(Service {
        shared: shared.clone(),
        paths: paths.clone(),
    });
    let server = Server::builder()
        .add_routes(health::routes(shared.clone(), kubelet.node_name.clone()))
        .add_service(RegistrationServer::from_arc(service.clone()))
        .add_service(DraPluginServer::from_arc(service));
    bail!(
        "the DRA server has stopped: {:?}",
        server.serve_with_incoming(listener).await
    )
}
