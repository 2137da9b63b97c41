//! Routes.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr};
use std::{fmt, iter};

use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE};
use serde::{Deserialize, Serialize};

use super::message::{Message, number_at};
use super::prefix::{AF_INET, Prefix, ip};
use super::socket::tolerate;
use super::{Family, Link, Namespace};

const RTM_NEWROUTE: u16 = 24;
const RTM_DELROUTE: u16 = 25;
const RTM_GETROUTE: u16 = 26;

const RTA_DST: u16 = 1;
const RTA_SRC: u16 = 2;
const RTA_OIF: u16 = 4;
const RTA_GATEWAY: u16 = 5;
const RTA_PRIORITY: u16 = 6;
const RTA_PREFSRC: u16 = 7;
const RTA_MULTIPATH: u16 = 9;
const RTA_CACHEINFO: u16 = 12;
const RTA_TABLE: u16 = 15;
const RTA_VIA: u16 = 18;
const RTA_EXPIRES: u16 = 23;
const RTA_NH_ID: u16 = 30;

const RTN_UNICAST: u8 = 1;
const RTPROT_KERNEL: u8 = 2;
const RTPROT_STATIC: u8 = 4;
const RT_SCOPE_LINK: u8 = 253;
const RTPROT_RA: u8 = 9;
const RTNH_F_ONLINK: u8 = 4;
const RTM_F_CLONED: u32 = 0x200;
const RT_TABLE_DEFAULT: u32 = 253;
const RT_TABLE_MAIN: u32 = 254;
const RT_TABLE_LOCAL: u32 = 255;
const USER_HZ: u32 = 100;

// Offsets in `struct rtmsg`.
const FAMILY: usize = 0;
const DESTINATION_LENGTH: usize = 1;
const SOURCE_LENGTH: usize = 2;
const TOS: usize = 3;
const PROTOCOL: usize = 5;
const SCOPE: usize = 6;
const TYPE: usize = 7;
const FLAGS: usize = 8;
// In `struct rtnexthop`.
const HOP_FLAGS: usize = 2;
const HOP_INDEX: usize = 4;
// In `struct rta_cacheinfo`.
const EXPIRES: usize = 8;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Route(Message<12>);

impl Route {
    /// Turns a route as the kernel lists it into one that it accepts.
    fn new(listed: Message<12>) -> Option<Self> {
        let flags = listed.header_number(FLAGS);
        let ticks = listed.get(RTA_CACHEINFO);
        let ticks = ticks.and_then(|info| number_at(info, EXPIRES));
        // A nexthop object dies when its interface leaves. The listing spells its hops out.
        let mut message = listed
            .without(RTA_NH_ID)
            .without(RTA_CACHEINFO)
            .with_header_number(FLAGS, flags & u32::from(RTNH_F_ONLINK));
        if let Some(ticks) = ticks.filter(|ticks| ticks.cast_signed() > 0) {
            message = message.with_number(RTA_EXPIRES, ticks.div_ceil(USER_HZ));
        }
        let route = Self(message).map_hops(|mut hop| {
            hop.header[HOP_FLAGS] &= RTNH_F_ONLINK;
            hop
        });
        let is_automatic = route.is_from_kernel() && route.table() == RT_TABLE_LOCAL;
        (route.family().is_some() && flags & RTM_F_CLONED == 0 && !is_automatic).then_some(route)
    }

    /// From `source` to its subnet, in the main table. With a `prefix_length` of 0 it is a default route.
    pub fn v4(source: Ipv4Addr, prefix_length: u8, gateway: Option<Ipv4Addr>) -> Self {
        let subnet = source.to_bits() & !u32::MAX.unbounded_shr(prefix_length.into());
        let mut message = Message::new([0; 12])
            .with(RTA_DST, subnet.to_be_bytes())
            .with(RTA_PREFSRC, source.octets());
        let header = &mut message.header;
        (header[FAMILY], header[DESTINATION_LENGTH]) = (AF_INET, prefix_length);
        (header[PROTOCOL], header[TYPE]) = (RTPROT_STATIC, RTN_UNICAST);
        match gateway {
            Some(gateway) => message = message.with(RTA_GATEWAY, gateway.octets()),
            None => header[SCOPE] = RT_SCOPE_LINK,
        }
        Self(message).in_table(RT_TABLE_MAIN)
    }

    pub fn in_table(self, table: u32) -> Self {
        Self(self.0.with_number(RTA_TABLE, table))
    }

    pub fn family(&self) -> Option<Family> {
        Family::from_code(self.0.header[FAMILY])
    }

    /// None for a default route.
    pub fn destination(&self) -> Option<Prefix> {
        Prefix::new(self.0.get(RTA_DST), self.0.header[DESTINATION_LENGTH])
    }

    pub fn preferred_source(&self) -> Option<IpAddr> {
        ip(self.0.get(RTA_PREFSRC)?)
    }

    pub fn table(&self) -> u32 {
        self.0.number(RTA_TABLE).unwrap_or(RT_TABLE_MAIN)
    }

    /// Its table, unless that is one of the three that every namespace consults.
    pub fn custom_table(&self) -> Option<u32> {
        Some(self.table()).filter(|table| !(RT_TABLE_DEFAULT..=RT_TABLE_LOCAL).contains(table))
    }

    pub fn metric(&self) -> u32 {
        self.0.number(RTA_PRIORITY).unwrap_or_default()
    }

    pub fn is_default(&self) -> bool {
        let selectors = &self.0.header[DESTINATION_LENGTH..=TOS];
        selectors == [0; 3] && self.0.header[TYPE] == RTN_UNICAST
    }

    pub fn is_main_default(&self) -> bool {
        self.is_default() && self.table() == RT_TABLE_MAIN
    }

    pub fn is_from_kernel(&self) -> bool {
        self.0.header[PROTOCOL] == RTPROT_KERNEL
    }

    pub fn is_advertised(&self) -> bool {
        self.0.header[PROTOCOL] == RTPROT_RA
    }

    /// The interface of each hop.
    pub fn links(&self) -> Vec<u32> {
        let hops = self.hops().map(|hop| hop.header_number(HOP_INDEX));
        hops.chain(self.0.number(RTA_OIF)).collect()
    }

    pub fn uses(&self, link: &Link) -> bool {
        self.links().contains(&link.index)
    }

    pub fn has_gateway(&self) -> bool {
        !self.gateways().is_empty()
    }

    /// Whether two routes of one interface take the same packets the same way.
    pub fn does_the_job_of(&self, other: &Self) -> bool {
        let job = |route: &Self| {
            let selectors = [FAMILY, SOURCE_LENGTH, TOS, TYPE].map(|at| route.0.header[at]);
            let prefixes = (route.destination(), route.0.get(RTA_SRC).and_then(ip));
            let rank = (route.table(), route.metric());
            (selectors, prefixes, rank, route.gateways())
        };
        job(self) == job(other)
    }

    /// Whether they differ in nothing but the time that they have left.
    pub fn is_same(&self, other: &Self) -> bool {
        self.permanent().0 == other.permanent().0
    }

    pub fn permanent(&self) -> Self {
        Self(self.0.clone().without(RTA_EXPIRES))
    }

    pub fn with_metric(self, metric: u32) -> Self {
        Self(self.0.with_number(RTA_PRIORITY, metric))
    }

    /// The same with every hop on `link`.
    pub fn through(&self, link: &Link) -> Self {
        let route = self.clone();
        match self.0.get(RTA_MULTIPATH) {
            Some(_) => route.map_hops(|hop| hop.with_header_number(HOP_INDEX, link.index)),
            None => Self(route.0.with_number(RTA_OIF, link.index)),
        }
    }

    /// The same with gateways that need no route of their own.
    fn on_link(&self) -> Self {
        let message = self.0.clone();
        Self(message.with_header_number(FLAGS, RTNH_F_ONLINK.into())).map_hops(|mut hop| {
            hop.header[HOP_FLAGS] |= RTNH_F_ONLINK;
            hop
        })
    }

    fn gateways(&self) -> Vec<Vec<u8>> {
        fn gateway<const N: usize>(hop: &Message<N>) -> Option<Vec<u8>> {
            hop.get(RTA_GATEWAY).or(hop.get(RTA_VIA)).map(Vec::from)
        }
        let hops = self.hops().filter_map(|hop| gateway(&hop));
        hops.chain(gateway(&self.0)).collect()
    }

    /// The hops of a multipath route. Each begins with its length.
    fn hops(&self) -> impl Iterator<Item = Message<8>> {
        let mut rest = self.0.get(RTA_MULTIPATH).unwrap_or_default();
        iter::from_fn(move || {
            let length = u16::from_ne_bytes(*rest.first_chunk()?);
            let hop;
            (hop, rest) = rest.split_at_checked(length.into())?;
            Message::decode(hop).ok()
        })
    }

    /// `change` must keep a hop's length.
    fn map_hops(self, change: impl Fn(Message<8>) -> Message<8>) -> Self {
        let hops: Vec<_> = self.hops().flat_map(|hop| change(hop).encode()).collect();
        if hops.is_empty() {
            return self;
        }
        Self(self.0.with(RTA_MULTIPATH, hops.concat()))
    }
}

/// Its destination.
impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.destination(), self.family()) {
            (Some(prefix), _) => prefix.fmt(f),
            (None, Some(Family::V6)) => f.write_str("::/0"),
            (None, _) => f.write_str("0.0.0.0/0"),
        }
    }
}

impl Namespace {
    /// Routes of every table, but for the local ones that follow from addresses.
    pub fn routes(&self, is_wanted: impl Fn(&Route) -> bool) -> io::Result<Vec<Route>> {
        let pick = |found| Route::new(found).filter(&is_wanted);
        self.socket.dump(RTM_GETROUTE, &Message::new([0; 12]), pick)
    }

    /// Adds a route behind any others of its destination and metric.
    pub fn add_route(&self, route: &Route) -> io::Result<()> {
        let add = |route: &Route| {
            let flags = NLM_F_CREATE | NLM_F_APPEND;
            let added = self.socket.change(RTM_NEWROUTE, flags, &route.0);
            tolerate(ErrorKind::AlreadyExists, added)
        };
        match add(route) {
            // A route outlives the one that led to its gateway, but cannot be made without it.
            Err(error) if is_unreachable(&error) => add(&route.on_link()),
            added => added,
        }
    }

    pub fn delete_route(&self, route: &Route) -> io::Result<()> {
        self.socket.change(RTM_DELROUTE, 0, &route.0)
    }
}

fn is_unreachable(error: &io::Error) -> bool {
    [ErrorKind::NetworkUnreachable, ErrorKind::HostUnreachable].contains(&error.kind())
}
