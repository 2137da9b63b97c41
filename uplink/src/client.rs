//! An agent's end of the stream.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::{Stream, StreamExt, stream};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::GetParams;
use tokio::net::TcpStream;
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Streaming};
use topo_collectives::Report;
use topo_proto::telemetry::telemetry_client::TelemetryClient;
use topo_proto::telemetry::{self, Welcome};
use topo_topology::samples::Sample;
use tracing::{info, warn};

use crate::{LeaderEndpoint, Question, RENEW, Reply, SERVER_NAME, cryptography, reports, wire};

const CONNECTING: Duration = Duration::from_secs(20);
/// A leader whose node is lost closes no connection, and is found out by pings.
const PING_INTERVAL: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const SHORTEST_SPREAD: Duration = Duration::from_secs(2);
const LONGEST_SPREAD: Duration = Duration::from_secs(30);

/// One message of a stream.
pub enum Delivery {
    /// The node's devices, and its containers' collectives.
    Sample(Sample, Vec<Report>),
    /// At most [`Reply::AT_ONCE`].
    Replies(Vec<Reply>),
}

impl From<Sample> for Delivery {
    fn from(sample: Sample) -> Self {
        Self::Sample(sample, Vec::new())
    }
}

impl Delivery {
    fn encode(&self, takes_questions: bool) -> telemetry::Sample {
        match self {
            Self::Sample(sample, reports) => telemetry::Sample {
                containers: reports::encode(reports),
                takes_questions,
                ..wire::encode(sample)
            },
            Self::Replies(replies) => telemetry::Sample {
                replies: replies.iter().map(Reply::encode).collect(),
                ..telemetry::Sample::default()
            },
        }
    }
}

/// Keeps a stream to the operator's leader.
pub struct Uplink<T, S> {
    /// Those of the operator's namespace.
    pub leases: Api<Lease>,
    /// The name of the operator's.
    pub lease: String,
    /// Reads the current token.
    pub token: T,
    /// Gives the samples from now on. None is kept for a leader that is away.
    pub samples: S,
    /// Whether a leader takes them.
    pub is_connected: watch::Sender<bool>,
    /// Takes the leader's questions. Without it, the leader asks none.
    pub ask: Option<Box<dyn Fn(Question) + Send + Sync>>,
}

impl<T, S, Samples> Uplink<T, S>
where
    T: Fn() -> io::Result<String>,
    S: Fn() -> Samples,
    Samples: Stream<Item: Into<Delivery> + Send> + Send + 'static,
{
    /// Never ends. All agents lose a leader at once, so each comes back at a random time.
    pub async fn run(self) -> Infallible {
        let (mut spread, mut last_trouble) = (SHORTEST_SPREAD, None);
        loop {
            let mut samples = (self.samples)().boxed();
            // A node that has nothing to say needs no connection.
            let first = samples.next().await;
            // The connection's own task sends them, and would go on after this one has given up.
            let (attempt, given_up) = oneshot::channel::<()>();
            let samples = stream::iter(first).chain(samples).take_until(given_up);
            let opened = timeout(CONNECTING, self.open(samples)).await;
            match opened.context("no answer").flatten() {
                Ok((welcome, mut answers)) => {
                    info!("the operator takes the samples");
                    self.is_connected.send_replace(true);
                    if self
                        .pass_questions(&mut answers)
                        .await
                        .is_err_and(|end| end.code() == RENEW)
                    {
                        continue;
                    }
                    self.is_connected.send_replace(false);
                    (spread, last_trouble) =
                        (Duration::from_secs(welcome.spread_seconds.into()), None);
                }
                Err(error) => {
                    self.is_connected.send_replace(false);
                    let trouble = format!("{error:#}");
                    if last_trouble.as_ref() != Some(&trouble) {
                        warn!("cannot send samples to the operator: {trouble}");
                    }
                    (spread, last_trouble) = (spread * 3 / 2, Some(trouble));
                }
            }
            drop(attempt);
            spread = spread.clamp(SHORTEST_SPREAD, LONGEST_SPREAD);
            // Those that try again leave the first half to those that have not tried yet.
            let earliest = spread / 2 * u32::from(last_trouble.is_some());
            sleep(earliest + (spread - earliest).mul_f64(fastrand::f64())).await;
        }
    }

    async fn pass_questions(&self, answers: &mut Streaming<Welcome>) -> Result<(), tonic::Status> {
        while let Some(message) = answers.message().await? {
            let questions = message.questions.into_iter().filter_map(Question::decode);
            self.ask
                .iter()
                .for_each(|ask| questions.clone().for_each(ask));
        }
        Ok(())
    }

    /// Opens one stream, and returns the first answer with the rest.
    pub async fn open(
        &self,
        samples: impl Stream<Item: Into<Delivery>> + Send + 'static,
    ) -> Result<(Welcome, Streaming<Welcome>)> {
        // From the API server's cache, so that thousands of agents cost etcd nothing.
        let lease = self.leases.get_with(&self.lease, &GetParams::any()).await;
        let lease = lease.map_err(|error| anyhow!("cannot read its Lease: {error}"))?;
        let endpoint = LeaderEndpoint::of(&lease).context("no replica leads")?;
        let address = endpoint.https;
        let channel = connect(endpoint).await;
        let channel =
            channel.map_err(|error| anyhow!("cannot reach {address}: {}", error.root_cause()))?;

        let token = (self.token)().context("cannot read the token")?;
        let takes_questions = self.ask.is_some();
        let mut request =
            Request::new(samples.map(move |delivery| delivery.into().encode(takes_questions)));
        request
            .metadata_mut()
            .insert("authorization", format!("Bearer {}", token.trim()).parse()?);
        let refused = |status: tonic::Status| anyhow!("{}", status.message());
        let mut answers = TelemetryClient::new(channel)
            .report(request)
            .await
            .map_err(refused)?
            .into_inner();
        let welcome = answers.message().await.map_err(refused)?;
        Ok((welcome.context("it has ended the stream")?, answers))
    }
}

async fn connect(endpoint: LeaderEndpoint) -> Result<Channel> {
    let mut trusted = RootCertStore::empty();
    trusted.add(CertificateDer::from_pem_slice(
        endpoint.certificate.as_bytes(),
    )?)?;
    let mut config = ClientConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(trusted)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let (tls, name) = (
        TlsConnector::from(Arc::new(config)),
        ServerName::try_from(SERVER_NAME)?,
    );
    let address = endpoint.https;
    let connector = tower::service_fn(move |_| {
        let (tls, name) = (tls.clone(), name.clone());
        async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            tls.connect(name, stream).await.map(TokioIo::new)
        }
    });
    // The scheme is plain since the connector, and not tonic, does the TLS.
    let endpoint = Endpoint::from_shared(format!("http://{SERVER_NAME}"))?
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .keep_alive_while_idle(true);
    Ok(endpoint.connect_with_connector(connector).await?)
}
