//! Streams the samples to the operator.

use std::convert::Infallible;
use std::path::PathBuf;

use futures::stream;
use kube::{Api, Client};
use tokio::sync::watch;
use topo_uplink::reports::Sent;
use topo_uplink::{Delivery, Uplink};

use crate::sampler::Measurements;

#[derive(clap::Args)]
pub struct Destination {
    /// The operator's Lease, in this pod's namespace, which says where samples go.
    #[arg(long, default_value = "topo-operator")]
    operator_lease: String,
    /// The token that the operator knows this agent by.
    #[arg(long, default_value = "/var/run/secrets/topo.io/token")]
    telemetry_token: PathBuf,
}

pub async fn send_samples(
    client: Client,
    destination: Destination,
    measurements: Measurements,
    is_connected: watch::Sender<bool>,
) -> Infallible {
    let next = async |(mut measurements, mut sent): (Measurements, Sent)| loop {
        measurements.changed().await.ok()?;
        let latest = measurements.borrow_and_update().clone();
        if let Some(measurement) = latest {
            let mut delivery = Delivery {
                sample: measurement.sample(),
                reports: measurement.reports.clone(),
            };
            sent.spare(&mut delivery.reports);
            return Some((delivery, (measurements, sent)));
        }
    };
    let uplink = Uplink {
        leases: Api::default_namespaced(client),
        lease: destination.operator_lease,
        token: || std::fs::read_to_string(&destination.telemetry_token),
        samples: || stream::unfold((measurements.clone(), Sent::default()), next),
        is_connected,
    };
    uplink.run().await
}
