//! An agent answers to a leader's messages, and comes back at once when it is asked to.

#![cfg(test)]

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::{SinkExt, StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use kube::client::Body;
use prost::Message as _;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::{Message, http};
use topo_proto::telemetry::{Question, Welcome};
use topo_topology::samples::Sample;
use topo_uplink::{LeaderEndpoint, RENEW, SERVER_NAME, Uplink, cryptography};

/// On each stream it takes a sample, asks about a pod, and asks for a renewal.
async fn serve() -> LeaderEndpoint {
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
        let acceptor = TlsAcceptor::from(Arc::new(config));
        for number in 0..2 {
            let stream = acceptor
                .accept(listener.accept().await.unwrap().0)
                .await
                .unwrap();
            let mut socket = tokio_tungstenite::accept_async(stream).await.unwrap();
            let mut welcome = Welcome {
                spread_seconds: 30,
                questions: Vec::new(),
            };
            socket
                .send(Message::binary(welcome.encode_to_vec()))
                .await
                .unwrap();
            assert!(socket.next().await.unwrap().unwrap().is_binary());
            welcome.questions.push(Question {
                pod_uid: format!("pod-{number}"),
                address: None,
            });
            socket
                .send(Message::binary(welcome.encode_to_vec()))
                .await
                .unwrap();
            socket
                .close(Some(CloseFrame {
                    code: RENEW.into(),
                    reason: "".into(),
                }))
                .await
                .unwrap();
        }
    });
    LeaderEndpoint {
        identity: "leader".into(),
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
async fn a_renewed_stream_goes_on_without_a_break() {
    let (sender, mut asked) = mpsc::unbounded_channel();
    let (is_connected, mut connected) = watch::channel(true);
    let uplink = Uplink {
        ask: Some(Box::new(move |question| {
            sender.send(question.pod_uid).unwrap()
        })),
        leases: leases(&serve().await),
        lease: "topo-operator".into(),
        token: || Ok("token".into()),
        samples: || stream::iter([Sample::default()]),
        is_connected,
    };
    let both = async { [asked.recv().await.unwrap(), asked.recv().await.unwrap()] };
    tokio::select! {
        biased;
        both = timeout(Duration::from_secs(60), both) => assert_eq!(both.unwrap(), ["pod-0", "pod-1"]),
        _ = connected.wait_for(|is_connected| !is_connected) => panic!("it has counted as disconnected"),
        never = uplink.run() => match never {},
    }
}
