//! Takes connections. Only the leader serves them; any other replica passes them on to it, so that
//! a plain Service and `kubectl port-forward` work whichever replica they choose.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::http::Extensions;
use axum::{Extension, Router};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use topo_uplink::LeaderEndpoint;
use tower::Layer;
use tracing::{debug, warn};

use crate::cluster::{Term, end_of};

const MAX_CONNECTIONS: usize = 30_000;
/// The most that one address gets once half of those are in use.
const MAX_OF_ONE_ADDRESS: usize = 64;
const HANDSHAKE: Duration = Duration::from_secs(10);
/// A connection ends after one to two of these, also one that is idle.
const LIFETIME: Duration = Duration::from_secs(3600);
/// Room for the largest tokens that identity providers issue.
const MAX_HEADER_BYTES: u32 = 64 << 10;

/// The address that a request has come from. That is another replica's, if it has passed it on.
pub fn source_of(request: &Extensions) -> IpAddr {
    request
        .get::<Arc<Slot>>()
        .map_or(Ipv6Addr::UNSPECIFIED.into(), |slot| slot.1)
}

#[derive(Default)]
struct Connections {
    total: usize,
    by_address: HashMap<IpAddr, usize>,
}

/// Counts as a connection until it is dropped. A request has it, so that a WebSocket can keep it.
pub struct Slot(Arc<Mutex<Connections>>, IpAddr);

impl Slot {
    fn take(connections: &Arc<Mutex<Connections>>, address: IpAddr) -> Option<Self> {
        let mut open = connections.lock().unwrap_or_else(PoisonError::into_inner);
        let limit = match open.by_address.get(&address) {
            Some(&own) if own >= MAX_OF_ONE_ADDRESS => MAX_CONNECTIONS / 2,
            _ => MAX_CONNECTIONS,
        };
        if open.total >= limit {
            return None;
        }
        open.total += 1;
        *open.by_address.entry(address).or_default() += 1;
        Some(Self(connections.clone(), address))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut open = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        open.total -= 1;
        if let Some(own @ 2..) = open.by_address.remove(&self.1) {
            open.by_address.insert(self.1, own - 1);
        }
    }
}

pub struct Listener {
    pub routes: Router,
    pub tls: Option<watch::Receiver<TlsAcceptor>>,
    pub term: watch::Receiver<Term>,
    pub leader: watch::Receiver<Option<LeaderEndpoint>>,
    pub own: watch::Receiver<LeaderEndpoint>,
}

impl Listener {
    pub async fn admit(self, socket: std::net::TcpListener) -> Result<()> {
        let (shared, socket) = (Arc::new(self), TcpListener::from_std(socket)?);
        let connections = Arc::default();
        loop {
            let (stream, source) = match socket.accept().await {
                Ok((stream, peer)) => (stream, peer.ip()),
                Err(error) => {
                    warn!("cannot take a connection: {error}");
                    sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            let (listener, Some(slot)) = (shared.clone(), Slot::take(&connections, source)) else {
                continue;
            };
            tokio::spawn(async move {
                let lifetime = LIFETIME.mul_f64(1.0 + fastrand::f64());
                if let Ok(Err(error)) =
                    timeout(lifetime, listener.handle(stream, slot.into())).await
                {
                    debug!("a connection has failed: {error:#}");
                }
            });
        }
    }

    async fn handle(&self, stream: TcpStream, slot: Arc<Slot>) -> Result<()> {
        stream.set_nodelay(true)?;
        if self.term.borrow().is_none_or(|end| end <= Instant::now()) {
            return self.pass_on(stream).await;
        }
        match self.tls.as_ref().map(|tls| tls.borrow().clone()) {
            Some(tls) => {
                let stream = Box::pin(timeout(HANDSHAKE, tls.accept(stream))).await??;
                self.serve(Box::new(stream), slot).await
            }
            None => self.serve(Box::new(stream), slot).await,
        }
    }

    async fn serve(&self, stream: Box<dyn Stream>, slot: Arc<Slot>) -> Result<()> {
        let mut http = Builder::new(TokioExecutor::new());
        http.http1()
            .timer(TokioTimer::new())
            .max_buf_size(MAX_HEADER_BYTES as usize);
        http.http2()
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_concurrent_streams(32);
        let service = TowerToHyperService::new(Extension(slot).layer(self.routes.clone()));
        tokio::select! {
            served = http.serve_connection_with_upgrades(TokioIo::new(stream), service) => served.map_err(anyhow::Error::from_boxed),
            () = end_of(self.term.clone()) => Ok(()),
        }
    }

    /// Each replica knows a leader that came after its own last term, so none passes it in a circle.
    async fn pass_on(&self, mut stream: TcpStream) -> Result<()> {
        let mut leader = self.leader.clone();
        let port = |endpoint: &LeaderEndpoint| {
            if self.tls.is_some() {
                endpoint.https
            } else {
                endpoint.http
            }
        };
        let address = leader.borrow_and_update().as_ref().map(port);
        // A new pod may have the address of the leader that it replaces.
        let address = address
            .filter(|address| *address != port(&self.own.borrow()))
            .context("no replica leads")?;
        let mut onward = timeout(HANDSHAKE, TcpStream::connect(address)).await??;
        onward.set_nodelay(true)?;
        tokio::select! {
            copied = copy_bidirectional(&mut stream, &mut onward) => Ok(copied.map(drop)?),
            _ = leader.changed() => Ok(()),
        }
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_gets_at_most_half_of_the_connections() {
        let connections = Arc::default();
        let take = |last| Slot::take(&connections, IpAddr::from([10, 0, 0, last]));
        let slots = [1, 2].map(|last| Vec::from_iter(std::iter::from_fn(|| take(last))));
        assert_eq!(
            slots.each_ref().map(Vec::len),
            [MAX_CONNECTIONS / 2, MAX_OF_ONE_ADDRESS]
        );
        drop(slots);
        assert!(connections.lock().unwrap().by_address.is_empty());
    }
}
