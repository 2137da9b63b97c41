//! IP addresses of interfaces.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr};

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use serde::{Deserialize, Serialize};

use super::message::Message;
use super::prefix::{AF_INET, ip};
use super::socket::tolerate;
use super::{Family, Link, Namespace};

const RTM_NEWADDR: u16 = 20;
const RTM_GETADDR: u16 = 22;

const IFA_ADDRESS: u16 = 1;
const IFA_LOCAL: u16 = 2;
const IFA_CACHEINFO: u16 = 6;
const IFA_FLAGS: u16 = 8;

const IFA_F_TEMPORARY: u32 = 0x01;
const IFA_F_NODAD: u32 = 0x02;
const IFA_F_OPTIMISTIC: u32 = 0x04;
const IFA_F_DADFAILED: u32 = 0x08;
const INFINITY_LIFE_TIME: u32 = u32::MAX;

// Offsets in `struct ifaddrmsg`.
const FAMILY: usize = 0;
const PREFIX_LENGTH: usize = 1;
const INDEX: usize = 4;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Address(Message<8>);

impl Address {
    pub fn v4(ip: Ipv4Addr, prefix_length: u8) -> Self {
        let mut message = Message::new([0; 8]);
        (message.header[FAMILY], message.header[PREFIX_LENGTH]) = (AF_INET, prefix_length);
        Self(
            message
                .with(IFA_LOCAL, ip.octets())
                .with(IFA_ADDRESS, ip.octets()),
        )
    }

    pub fn link(&self) -> u32 {
        self.0.header_number(INDEX)
    }

    pub fn family(&self) -> Option<Family> {
        Family::from_code(self.0.header[FAMILY])
    }

    pub fn ip(&self) -> Option<IpAddr> {
        ip(self.0.get(IFA_LOCAL).or(self.0.get(IFA_ADDRESS))?)
    }

    /// Whether it is the kind that IPv6 gives every interface.
    pub fn is_link_local(&self) -> bool {
        matches!(self.ip(), Some(IpAddr::V6(ip)) if ip.is_unicast_link_local())
    }

    /// The kernel makes privacy addresses anew, and a duplicate was never in use.
    pub fn is_worth_keeping(&self) -> bool {
        self.family() == Some(Family::V4) || self.flags() & (IFA_F_TEMPORARY | IFA_F_DADFAILED) == 0
    }

    pub fn skips_duplicate_detection(&self) -> bool {
        self.flags() & IFA_F_NODAD != 0
    }

    pub fn is_same(&self, other: &Self) -> bool {
        let key = |address: &Self| (address.ip(), address.0.header[PREFIX_LENGTH]);
        key(self) == key(other)
    }

    /// The same without an end to its life. A deprecated address stays so.
    pub fn permanent(&self) -> Self {
        let preferred = match self.0.number(IFA_CACHEINFO) {
            Some(0) => 0,
            _ => INFINITY_LIFE_TIME,
        };
        let lifetimes = [preferred, INFINITY_LIFE_TIME, 0, 0].map(u32::to_ne_bytes);
        Self(self.0.clone().with(IFA_CACHEINFO, lifetimes.concat()))
    }

    fn flags(&self) -> u32 {
        self.0.number(IFA_FLAGS).unwrap_or_default()
    }

    fn request(&self, link: &Link, more_flags: u32) -> Message<8> {
        let flags = self.flags() & !IFA_F_OPTIMISTIC | more_flags;
        let request = self.0.clone().with_header_number(INDEX, link.index);
        request.with_number(IFA_FLAGS, flags)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip().map_or(Ok(()), |ip| ip.fmt(f))
    }
}

impl Namespace {
    pub fn addresses(&self) -> io::Result<Vec<Address>> {
        let pick = |found| Some(Address(found)).filter(|address| address.family().is_some());
        self.socket.dump(RTM_GETADDR, &Message::new([0; 8]), pick)
    }

    /// Adds an address that is usable at once. IPv6's duplicate detection would wait for a
    /// carrier, and until then no route could name the address as its source.
    pub fn add_address(&self, link: &Link, address: &Address) -> io::Result<()> {
        let send = |flags, more_address_flags| {
            let request = address.request(link, more_address_flags);
            let sent = self.socket.change(RTM_NEWADDR, flags, &request);
            tolerate(ErrorKind::AlreadyExists, sent)
        };
        if address.family() == Some(Family::V4) {
            return send(NLM_F_CREATE | NLM_F_EXCL, 0);
        }
        send(NLM_F_CREATE | NLM_F_EXCL, IFA_F_NODAD)?;
        send(NLM_F_REPLACE, 0)
    }
}
