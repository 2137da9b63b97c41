//! The calls that the kubelet makes to a DRA driver. It repeats one that fails.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tonic::{Request, Response, Status};
use topo_formats::DRA_DRIVER;
use topo_formats::claims::{Assignment, Query, Question};
use topo_proto::dra::dra_plugin_server::DraPlugin;
use topo_proto::dra::{
    self, ClaimsRequest, Device, PrepareResponse, Prepared, UnprepareResponse, Unprepared,
};
use topo_proto::plugin_registration::registration_server::Registration;
use topo_proto::plugin_registration::{Empty, PluginInfo, RegistrationStatus};
use tracing::{error, info, warn};

use super::{Paths, claims};
use crate::agent;
use crate::state::{NriStatus, Shared};

const KUBELET_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Service {
    pub shared: Arc<Shared>,
    pub paths: Paths,
}

impl Service {
    async fn prepare(&self, claim: &dra::Claim) -> Result<Vec<Device>> {
        let query = Query {
            namespace: claim.namespace.clone(),
            name: claim.name.clone(),
            uid: claim.uid.clone(),
        };
        // The scheduler knows nothing of the pairs that pods have from a device plugin.
        let refreshed = timeout(KUBELET_TIMEOUT, self.shared.refresh_table());
        let question = Question::Pairs(query.clone());
        let assignment = agent::ask::<Assignment>(&self.paths.claims_socket, &question);
        let (assignment, refreshed) = tokio::join!(assignment, refreshed);
        let assignment = assignment.context("Topo's agent")?;
        refreshed.context("the kubelet's PodResources API timed out after 10 s")?;
        // What the spec must hold depends on whether the runtime has NRI.
        let runtime = self.shared.wait_until(|state| !state.awaits_runtime());
        let runtime = timeout(KUBELET_TIMEOUT, runtime).await;
        runtime.context("timed out waiting for the container runtime's NRI")??;
        let (shared, cdi) = (self.shared.clone(), self.paths.cdi_dir.clone());
        spawn_blocking(move || {
            let state = shared.state.borrow().clone();
            claims::prepare(
                &shared.store,
                &cdi,
                &state.table,
                state.nri == NriStatus::Connected,
                &query,
                &assignment,
            )
        })
        .await?
    }

    /// Logs the outcome, and returns the error for the kubelet. That is empty if there is none.
    fn conclude<T>(&self, verb: &str, claim: &dra::Claim, outcome: &Result<T>) -> String {
        self.shared.table_is_stale.notify_one();
        match outcome {
            Ok(_) => {
                info!(claim.namespace, claim.name, "{verb}d");
                String::new()
            }
            Err(error) => {
                warn!(claim.namespace, claim.name, "cannot {verb}: {error:#}");
                format!("{error:#}")
            }
        }
    }
}

#[tonic::async_trait]
impl DraPlugin for Service {
    async fn node_prepare_resources(
        &self,
        request: Request<ClaimsRequest>,
    ) -> Result<Response<PrepareResponse>, Status> {
        let mut response = PrepareResponse::default();
        for claim in request.into_inner().claims {
            let outcome = self.prepare(&claim).await;
            let error = self.conclude("prepare", &claim, &outcome);
            let devices = outcome.unwrap_or_default();
            response
                .claims
                .insert(claim.uid, Prepared { devices, error });
        }
        Ok(Response::new(response))
    }

    async fn node_unprepare_resources(
        &self,
        request: Request<ClaimsRequest>,
    ) -> Result<Response<UnprepareResponse>, Status> {
        let mut response = UnprepareResponse::default();
        for claim in request.into_inner().claims {
            let (store, cdi, uid) = (
                self.shared.store.clone(),
                self.paths.cdi_dir.clone(),
                claim.uid.clone(),
            );
            let outcome = spawn_blocking(move || claims::unprepare(&store, &cdi, &uid)).await;
            let error = self.conclude(
                "unprepare",
                &claim,
                &outcome.map_err(anyhow::Error::from).flatten(),
            );
            response.claims.insert(claim.uid, Unprepared { error });
        }
        Ok(Response::new(response))
    }
}

#[tonic::async_trait]
impl Registration for Service {
    /// Each new kubelet asks.
    async fn get_info(&self, _: Request<Empty>) -> Result<Response<PluginInfo>, Status> {
        self.shared.update(|state| state.readmitting = true);
        Ok(Response::new(PluginInfo {
            kind: "DRAPlugin".to_owned(),
            name: DRA_DRIVER.to_owned(),
            supported_versions: [
                "v1.DRAPlugin",
                "v1.DRAResourceHealth",
                "v1alpha1.DRAResourceHealth",
            ]
            .map(String::from)
            .into(),
        }))
    }

    async fn notify_registration_status(
        &self,
        request: Request<RegistrationStatus>,
    ) -> Result<Response<Empty>, Status> {
        let status = request.into_inner();
        if status.plugin_registered {
            info!("registered with the kubelet as a DRA driver");
        } else {
            error!(
                "the kubelet refuses the DRA driver, which needs 1.34 or later: {}",
                status.error
            );
        }
        self.shared
            .update(|state| state.dra_registered = status.plugin_registered);
        self.shared.table_is_stale.notify_one();
        Ok(Response::new(Empty {}))
    }
}
