//! An agent that gives up on a slow leader leaves no stream behind.

#![cfg(test)]

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use k8s_openapi::api::coordination::v1::Lease;
use kube::client::Body;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tonic::codegen::http;
use tonic::{Request, Response, Status, Streaming};
use topo_proto::telemetry::telemetry_server::{Telemetry, TelemetryServer};
use topo_proto::telemetry::{Sample, Welcome};
use topo_topology::samples;
use topo_uplink::{LeaderEndpoint, SERVER_NAME, Uplink, cryptography};

/// Hands its streams to the test, and never answers.
struct SlowLeader(mpsc::UnboundedSender<Streaming<Sample>>);

#[tonic::async_trait]
impl Telemetry for SlowLeader {
    type ReportStream = BoxStream<'static, Result<Welcome, Status>>;

    async fn report(
        &self,
        request: Request<Streaming<Sample>>,
    ) -> Result<Response<Self::ReportStream>, Status> {
        self.0.send(request.into_inner()).unwrap();
        std::future::pending().await
    }
}

async fn serve(leader: SlowLeader) -> LeaderEndpoint {
    let issued = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
    let config = ServerConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![issued.cert.der().clone()], key.into())
        .unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        let (stream, _) = listener.accept().await.unwrap();
        let stream = TlsAcceptor::from(Arc::new(config)).accept(stream).await;
        let service = TowerToHyperService::new(TelemetryServer::new(leader));
        Builder::new(TokioExecutor::new())
            .serve_connection(TokioIo::new(stream.unwrap()), service)
            .await
    });
    LeaderEndpoint {
        identity: "slow".into(),
        http: address,
        https: address,
        certificate: issued.cert.pem(),
    }
}

fn leases(endpoint: &LeaderEndpoint) -> kube::Api<Lease> {
    let mut lease = Lease::default();
    lease.spec.get_or_insert_default().holder_identity = Some(endpoint.identity.clone());
    endpoint.put_on(&mut lease);
    let api_server = tower::service_fn(move |_| {
        let body = Body::from(json!(lease).to_string().into_bytes());
        async { Ok::<_, Infallible>(http::Response::new(body)) }
    });
    kube::Api::default_namespaced(kube::Client::new(api_server, "topo"))
}

#[tokio::test]
async fn an_attempt_that_is_given_up_sends_no_more() {
    let (sender, mut streams) = mpsc::unbounded_channel();
    let uplink = Uplink {
        ask: None,
        leases: leases(&serve(SlowLeader(sender)).await),
        lease: "topo-operator".into(),
        token: || Ok("token".into()),
        samples: || {
            stream::unfold((), async |()| {
                sleep(Duration::from_millis(10)).await;
                Some((samples::Sample::default(), ()))
            })
        },
        is_connected: watch::Sender::default(),
    };
    let mut stream = tokio::select! {
        never = uplink.run() => match never {},
        stream = streams.recv() => stream.unwrap(),
    };
    let end = async { while let Ok(Some(_)) = stream.message().await {} };
    assert!(timeout(Duration::from_secs(20), end).await.is_ok());
}
