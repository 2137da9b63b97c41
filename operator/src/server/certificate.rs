//! The replica's certificate. It signs itself, and is trusted for being on the Lease and the webhook's configuration.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use rcgen::{CertificateParams, KeyPair};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use topo_uplink::{SERVER_NAME, cryptography};

/// How far a node's clock may be off.
const SKEW: Duration = Duration::from_secs(24 * 3600);

pub struct Certificate {
    pub pem: String,
    pub acceptor: TlsAcceptor,
}

impl Certificate {
    pub fn new(host: &str, lifetime: Duration) -> Result<Self> {
        let (key, now) = (KeyPair::generate()?, SystemTime::now());
        let mut params = CertificateParams::new([SERVER_NAME, host].map(str::to_owned))?;
        (params.not_before, params.not_after) =
            ((now - SKEW).into(), (now + lifetime + SKEW).into());
        let certificate = params.self_signed(&key)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.into())?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        // No agent resumes a session.
        config.send_tls13_tickets = 0;
        Ok(Self {
            pem: certificate.pem(),
            acceptor: Arc::new(config).into(),
        })
    }
}
