//! Learns from the operator what the cluster has, and streams the samples to it.

use std::convert::Infallible;
use std::iter::{from_fn, once};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::stream;
use kube::api::GetParams;
use kube::{Api, Client};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use topo_uplink::reports::Sent;
use topo_uplink::{Delivery, Reply, Uplink, VendorSurvey};

use super::RETRIES;
use crate::ras::Questioner;
use crate::telemetry::Measurements;

#[derive(clap::Args)]
pub struct Destination {
    /// The operator's Lease, in this pod's namespace, which says where samples go.
    #[arg(long, default_value = "topo-operator")]
    operator_lease: String,
    /// The token that the operator knows this agent by.
    #[arg(long, default_value = "/var/run/secrets/topo.io/token")]
    telemetry_token: PathBuf,
}

impl Destination {
    /// Reads the Lease until its holder has said whether the cluster has a vendor's allocator.
    pub async fn fetch_survey(
        &self,
        client: Client,
        survey: watch::Sender<Option<VendorSurvey>>,
    ) -> Infallible {
        let (leases, mut backoff) = (Api::default_namespaced(client), RETRIES);
        loop {
            let lease = leases
                .get_with(&self.operator_lease, &GetParams::any())
                .await;
            if let Some(found) = lease.ok().as_ref().and_then(VendorSurvey::of) {
                survey.send_replace(Some(found));
                return std::future::pending().await;
            }
            tokio::time::sleep(backoff.fail_with_jitter()).await;
        }
    }

    pub async fn send_samples(
        &self,
        client: Client,
        measurements: Measurements,
        questioner: Arc<Questioner>,
        is_connected: watch::Sender<bool>,
    ) -> Infallible {
        let next = async |(mut measurements, mut sent): (Measurements, Sent)| loop {
            measurements.changed().await.ok()?;
            let latest = measurements.borrow_and_update().clone();
            if let Some(measurement) = latest {
                let mut reports = measurement.reports.clone();
                sent.spare(&mut reports);
                return Some((
                    Delivery::Sample(measurement.sample(), reports),
                    (measurements, sent),
                ));
            }
        };
        let replies = questioner.replies.clone();
        let uplink = Uplink {
            leases: Api::default_namespaced(client),
            lease: self.operator_lease.clone(),
            token: || std::fs::read_to_string(&self.telemetry_token),
            samples: || {
                stream::select(
                    stream::unfold((measurements.clone(), Sent::default()), next),
                    stream::unfold((replies.subscribe(), Instant::now()), next_replies),
                )
            },
            ask: Some(Box::new(move |question| questioner.ask(question))),
            is_connected,
        };
        uplink.run().await
    }
}

/// They go at most once a second, which with the samples is all that the operator takes.
async fn next_replies(
    (mut replies, earliest): (Receiver<Reply>, Instant),
) -> Option<(Delivery, (Receiver<Reply>, Instant))> {
    let first = loop {
        match replies.recv().await {
            Err(RecvError::Lagged(_)) => continue,
            reply => break reply.ok()?,
        }
    };
    sleep_until(earliest).await;
    let all = once(first).chain(from_fn(|| replies.try_recv().ok()));
    let delivery = Delivery::Replies(all.take(Reply::AT_ONCE).collect());
    Some((delivery, (replies, Instant::now() + Duration::from_secs(1))))
}
