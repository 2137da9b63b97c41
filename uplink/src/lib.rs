//! How a node's samples reach the operator.
//!
//! The operator's leader puts a [`LeaderEndpoint`] on its Lease. An agent's [`Uplink`] reads that, connects
//! over TLS to nobody but the holder of the endpoint's certificate, and shows a token that is good
//! for nothing else. The stream is a WebSocket, since a gRPC connection takes the leader three times the memory.

mod client;
mod endpoint;
mod questions;
pub mod reports;
mod vendors;
pub mod wire;

use std::sync::Arc;

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};

pub use client::{Delivery, Ending, Socket, Uplink};
pub use endpoint::LeaderEndpoint;
pub use questions::{Question, Reply};
pub use vendors::VendorSurvey;

/// The audience of the agents' tokens, which the API server itself does not accept.
pub const AUDIENCE: &str = "topo.io/telemetry";
/// The route of the stream.
pub const PATH: &str = "/agents/v1/samples";
/// The WebSocket's close code for a stream that the leader wants opened again at once.
pub const RENEW: u16 = 1012;
/// The name in the leader's certificate.
pub const SERVER_NAME: &str = "topo-operator";

/// The algorithms of both ends.
#[allow(
    deprecated,
    reason = "the client of the API server has this one already"
)]
pub fn cryptography() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}
