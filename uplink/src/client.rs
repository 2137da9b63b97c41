//! An agent's end of the stream.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::GetParams;
use prost::Message as _;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};
use topo_collectives::Report;
use topo_proto::telemetry::{self, Welcome};
use topo_topology::samples::Sample;
use tracing::{info, warn};

use crate::{
    LeaderEndpoint, PATH, Question, RENEW, Reply, SERVER_NAME, cryptography, reports, wire,
};

const CONNECTING: Duration = Duration::from_secs(20);
/// A leader whose node is lost closes no connection, and is found out by pings.
const PING_INTERVAL: Duration = Duration::from_secs(15);
const SILENCE: Duration = Duration::from_secs(25);
const SHORTEST_SPREAD: Duration = Duration::from_secs(2);
const LONGEST_SPREAD: Duration = Duration::from_secs(30);

/// An open stream.
pub type Socket = WebSocketStream<TlsStream<TcpStream>>;

/// Why a stream has ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    /// The leader wants it opened again at once.
    Renewal,
    /// The leader has closed it, for this reason.
    Closed(String),
    /// The connection has broken, or the leader is silent.
    Lost,
}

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
    fn encode(&self) -> Message {
        let message = match self {
            Self::Sample(sample, reports) => telemetry::Sample {
                containers: reports::encode(reports),
                ..wire::encode(sample)
            },
            Self::Replies(replies) => telemetry::Sample {
                replies: replies.iter().map(Reply::encode).collect(),
                ..telemetry::Sample::default()
            },
        };
        Message::binary(message.encode_to_vec())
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
    /// Takes the leader's questions. Without it, they go unanswered.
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
            let opened = timeout(CONNECTING, self.open()).await;
            match opened.context("no answer").flatten() {
                Ok((welcome, socket)) => {
                    info!("the operator takes the samples");
                    self.is_connected.send_replace(true);
                    match self.feed(socket, stream::iter(first).chain(samples)).await {
                        Ending::Renewal => continue,
                        Ending::Closed(reason) => {
                            warn!("the operator has ended the stream of samples: {reason}")
                        }
                        Ending::Lost => {}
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
            spread = spread.clamp(SHORTEST_SPREAD, LONGEST_SPREAD);
            // Those that try again leave the first half to those that have not tried yet.
            let earliest = spread / 2 * u32::from(last_trouble.is_some());
            sleep(earliest + (spread - earliest).mul_f64(fastrand::f64())).await;
        }
    }

    /// Opens one stream, and returns it with the leader's first message.
    pub async fn open(&self) -> Result<(Welcome, Socket)> {
        // From the API server's cache, so that thousands of agents cost etcd nothing.
        let lease = self.leases.get_with(&self.lease, &GetParams::any()).await;
        let lease = lease.map_err(|error| anyhow!("cannot read its Lease: {error}"))?;
        let endpoint = LeaderEndpoint::of(&lease).context("no replica leads")?;
        let connection = connect(&endpoint).await;
        let connection = connection
            .map_err(|error| anyhow!("cannot reach {}: {}", endpoint.https, error.root_cause()))?;

        let token = (self.token)().context("cannot read the token")?;
        let request = ClientRequestBuilder::new(format!("wss://{SERVER_NAME}{PATH}").parse()?)
            .with_header("authorization", format!("Bearer {}", token.trim()));
        let config = WebSocketConfig::default()
            .read_buffer_size(wire::READ_BYTES)
            .write_buffer_size(0);
        let mut socket = match client_async_with_config(request, connection, Some(config)).await {
            Err(tungstenite::Error::Http(refusal)) => {
                let reason = String::from_utf8_lossy(refusal.body().as_deref().unwrap_or_default());
                bail!("{}: {reason}", refusal.status())
            }
            opened => opened?.0,
        };
        match socket.next().await.transpose()? {
            Some(Message::Binary(first)) => Ok((Welcome::decode(first)?, socket)),
            _ => bail!("it has ended the stream"),
        }
    }

    /// Sends the samples and passes the questions on, for as long as the stream lasts.
    pub async fn feed(&self, socket: Socket, samples: impl Stream<Item: Into<Delivery>>) -> Ending {
        let (outgoing, mut incoming) = socket.split();
        let pings = stream::repeat(())
            .then(|()| sleep(PING_INTERVAL))
            .map(|()| Message::Ping(Default::default()));
        let send = async {
            let messages = stream::select(samples.map(|delivery| delivery.into().encode()), pings);
            // The leader's reason may still be on its way.
            let _ = messages.map(Ok).forward(outgoing).await;
            std::future::pending().await
        };
        let receive = async {
            while let Ok(Some(Ok(message))) = timeout(SILENCE, incoming.next()).await {
                match message {
                    Message::Close(Some(frame)) if u16::from(frame.code) == RENEW => {
                        return Ending::Renewal;
                    }
                    Message::Close(Some(frame)) => return Ending::Closed(frame.reason.to_string()),
                    Message::Binary(bytes) => {
                        self.pass_questions(Welcome::decode(bytes).unwrap_or_default())
                    }
                    _ => {}
                }
            }
            Ending::Lost
        };
        tokio::select! {
            ending = send => ending,
            ending = receive => ending,
        }
    }

    fn pass_questions(&self, message: Welcome) {
        if let Some(ask) = &self.ask {
            message
                .questions
                .into_iter()
                .filter_map(Question::decode)
                .for_each(ask);
        }
    }
}

async fn connect(endpoint: &LeaderEndpoint) -> Result<TlsStream<TcpStream>> {
    let mut trusted = RootCertStore::empty();
    trusted.add(CertificateDer::from_pem_slice(
        endpoint.certificate.as_bytes(),
    )?)?;
    let config = ClientConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(trusted)
        .with_no_client_auth();
    let stream = TcpStream::connect(endpoint.https).await?;
    stream.set_nodelay(true)?;
    Ok(TlsConnector::from(Arc::new(config))
        .connect(ServerName::try_from(SERVER_NAME)?, stream)
        .await?)
}
