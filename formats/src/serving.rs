//! What the programs' HTTP servers have in common.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

/// The content type of `/metrics`. It is not OpenMetrics, which promtool cannot check.
pub const METRICS_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A non-blocking listener on every address of the pod, which may lack IPv6.
pub fn listen(port: u16) -> io::Result<TcpListener> {
    let addresses: [SocketAddr; 2] = [
        (Ipv6Addr::UNSPECIFIED, port).into(),
        (Ipv4Addr::UNSPECIFIED, port).into(),
    ];
    let listener = TcpListener::bind(&addresses[..]).map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot listen on port {port}: {error}"),
        )
    })?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
