//! Requests to the kernel over netlink.

use std::cell::Cell;
use std::io::{self, ErrorKind};

use netlink_packet_core::{
    DefaultMessage, Emitable, NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST,
    NetlinkMessage, NetlinkPayload,
};
use netlink_sys::SocketAddr;

use super::message::Message;

/// The kernel fills a datagram of a dump up to this size.
const DATAGRAM_SIZE: usize = 32 << 10;
const DUMP_ATTEMPTS: usize = 20;

/// A netlink socket. It belongs to the namespace that it was opened in, and keeps that alive.
pub struct Socket {
    socket: netlink_sys::Socket,
    sequence: Cell<u32>,
}

impl Socket {
    pub fn open(protocol: isize) -> io::Result<Self> {
        let socket = netlink_sys::Socket::new(protocol)?;
        socket.connect(&SocketAddr::new(0, 0))?;
        socket.set_ext_ack(true)?;
        Ok(Self {
            socket,
            sequence: Cell::new(0),
        })
    }

    /// Makes one request, and gives the answer if there is more to it than success.
    pub fn ask<const N: usize>(
        &self,
        kind: u16,
        flags: u16,
        request: &Message<N>,
    ) -> io::Result<Option<Message<N>>> {
        let mut answer = None;
        self.exchange(kind, flags | NLM_F_ACK, request, |found| {
            answer = Some(found);
        })?;
        Ok(answer)
    }

    pub fn change<const N: usize>(
        &self,
        kind: u16,
        flags: u16,
        request: &Message<N>,
    ) -> io::Result<()> {
        self.ask(kind, flags, request).map(drop)
    }

    /// Lists objects. `pick` sees them one by one, as a node can have very many routes.
    pub fn dump<const N: usize, T>(
        &self,
        kind: u16,
        request: &Message<N>,
        pick: impl Fn(Message<N>) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        for _ in 0..DUMP_ATTEMPTS {
            let mut picked = Vec::new();
            let collect = |found| picked.extend(pick(found));
            if self.exchange(kind, NLM_F_DUMP, request, collect)? & NLM_F_DUMP_INTR == 0 {
                return Ok(picked);
            }
        }
        Err(io::Error::other(
            "the netlink dump keeps changing while it is read",
        ))
    }

    /// Sends a request and reads to the end of its answers. Gives the union of their flags.
    fn exchange<const N: usize>(
        &self,
        kind: u16,
        flags: u16,
        request: &Message<N>,
        mut receive: impl FnMut(Message<N>),
    ) -> io::Result<u16> {
        let sequence = self.send(kind, flags, request)?;
        let mut seen = 0;
        let mut datagram = Vec::with_capacity(DATAGRAM_SIZE);
        loop {
            datagram.clear();
            match self.socket.recv(&mut datagram, 0) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                received => received?,
            };
            let mut rest = datagram.as_slice();
            while !rest.is_empty() {
                let answer = NetlinkMessage::<DefaultMessage>::deserialize(rest);
                let (header, payload) = answer.map_err(io::Error::other)?.into_parts();
                let length = (header.length as usize).next_multiple_of(4);
                rest = rest.get(length..).unwrap_or_default();
                if header.sequence_number != sequence {
                    continue;
                }
                seen |= header.flags;
                let verdict = match payload {
                    NetlinkPayload::InnerMessage(body) => {
                        receive(Message::decode(body.payload())?);
                        continue;
                    }
                    NetlinkPayload::Error(end) => verdict(end.code, end.extended_ack_message()),
                    NetlinkPayload::Done(end) => {
                        verdict(end.code.unwrap_or(0), end.extended_ack_message())
                    }
                    _ => continue,
                };
                return verdict.map(|()| seen);
            }
        }
    }

    fn send<const N: usize>(&self, kind: u16, flags: u16, body: &Message<N>) -> io::Result<u32> {
        let sequence = self.sequence.get().wrapping_add(1);
        self.sequence.set(sequence);
        let mut message = NetlinkMessage::from(DefaultMessage::new(kind, body.encode()?));
        message.header.flags = flags | NLM_F_REQUEST;
        message.header.sequence_number = sequence;
        let mut bytes = Vec::new();
        message.emit(&mut bytes).map_err(io::Error::other)?;
        self.socket.send(&bytes, 0)?;
        Ok(sequence)
    }
}

fn verdict(code: i32, explanation: Option<&str>) -> io::Result<()> {
    if code >= 0 {
        return Ok(());
    }
    let error = io::Error::from_raw_os_error(code.saturating_neg());
    Err(match explanation {
        Some(explanation) => io::Error::new(error.kind(), format!("{explanation}: {error}")),
        None => error,
    })
}

/// Counts an error of this kind as success, for a change that someone else may have made.
pub fn tolerate(kind: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == kind => Ok(()),
        other => other,
    }
}
