//! Policy routing rules.

use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;

use netlink_packet_core::NLM_F_CREATE;
use serde::{Deserialize, Serialize};

use super::message::Message;
use super::prefix::{AF_INET, Prefix};
use super::socket::tolerate;
use super::{Family, Namespace};

const RTM_NEWRULE: u16 = 32;
const RTM_DELRULE: u16 = 33;
const RTM_GETRULE: u16 = 34;

const FRA_SRC: u16 = 2;
const FRA_IIFNAME: u16 = 3;
const FRA_PRIORITY: u16 = 6;
const FRA_SUPPRESS_PREFIXLEN: u16 = 14;
const FRA_TABLE: u16 = 15;
const FRA_OIFNAME: u16 = 17;
const FRA_PROTOCOL: u16 = 21;

const FR_ACT_TO_TBL: u8 = 1;
const FIB_RULE_INVERT: u32 = 2;
const MAIN_TABLE_PRIORITY: u32 = 32766;
/// As a rule's incoming interface, it stands for the namespace's own packets.
const LOOPBACK: &str = "lo";

// Offsets in `struct fib_rule_hdr`.
const FAMILY: usize = 0;
const SOURCE_LENGTH: usize = 2;
const TOS: usize = 3;
const ACTION: usize = 7;
const FLAGS: usize = 8;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rule(Message<12>);

impl Rule {
    /// Turns a rule as the kernel lists it into one that it accepts.
    fn new(listed: Message<12>) -> Option<Self> {
        let flags = listed.header_number(FLAGS) & FIB_RULE_INVERT;
        // A listing leaves priority 0 out, but a request without one gets any.
        let priority = listed.number(FRA_PRIORITY).unwrap_or(0);
        let message = listed.with_header_number(FLAGS, flags);
        Some(Self(message.with_number(FRA_PRIORITY, priority)))
            .filter(|rule| rule.family().is_some())
    }

    /// Sends what comes from `source` to a table, whose number is also its priority.
    pub fn from_source(source: Ipv4Addr, table: u32) -> Self {
        let mut message = Message::new([0; 12]).with(FRA_SRC, source.octets());
        let header = &mut message.header;
        (header[FAMILY], header[SOURCE_LENGTH], header[ACTION]) = (AF_INET, 32, FR_ACT_TO_TBL);
        Self(
            message
                .with_number(FRA_TABLE, table)
                .with_number(FRA_PRIORITY, table),
        )
    }

    pub fn family(&self) -> Option<Family> {
        Family::from_code(self.0.header[FAMILY])
    }

    pub fn priority(&self) -> u32 {
        self.0.number(FRA_PRIORITY).unwrap_or_default()
    }

    pub fn table(&self) -> Option<u32> {
        self.0.number(FRA_TABLE)
    }

    pub fn source(&self) -> Option<Prefix> {
        Prefix::new(self.0.get(FRA_SRC), self.0.header[SOURCE_LENGTH])
    }

    /// The interfaces that it selects by.
    pub fn interfaces(&self) -> Vec<String> {
        let names = [FRA_IIFNAME, FRA_OIFNAME].map(|kind| self.0.text(kind));
        let names = names.into_iter().flatten();
        names.filter(|name| name != LOOPBACK).collect()
    }

    pub fn is_inverted(&self) -> bool {
        self.0.header_number(FLAGS) & FIB_RULE_INVERT != 0
    }

    /// Whether a default route in its table takes ordinary packets before the main table sees them.
    pub fn overrides_main_table(&self) -> bool {
        let is_selector = |kind| match kind {
            FRA_PRIORITY | FRA_TABLE | FRA_PROTOCOL | FRA_SUPPRESS_PREFIXLEN => false,
            FRA_IIFNAME => !self.interfaces().is_empty(),
            _ => true,
        };
        let is_selective = self.0.header[TOS] != 0 || self.0.kinds().any(is_selector);
        let suppressed = self.0.number(FRA_SUPPRESS_PREFIXLEN);
        self.priority() < MAIN_TABLE_PRIORITY
            && is_selective == self.is_inverted()
            && suppressed.is_none_or(|length| length.cast_signed() < 0)
    }

    /// Whether they differ in nothing but who made them.
    pub fn is_same(&self, other: &Self) -> bool {
        self.0.clone().without(FRA_PROTOCOL) == other.0.clone().without(FRA_PROTOCOL)
    }
}

impl Namespace {
    pub fn rules(&self) -> io::Result<Vec<Rule>> {
        let request = Message::new([0; 12]);
        self.socket.dump(RTM_GETRULE, &request, Rule::new)
    }

    /// Adds it even if it is there: the kernel's own check takes a narrower rule for the same.
    pub fn add_rule(&self, rule: &Rule) -> io::Result<()> {
        self.socket.change(RTM_NEWRULE, NLM_F_CREATE, &rule.0)
    }

    pub fn delete_rule(&self, rule: &Rule) -> io::Result<()> {
        let deleted = self.socket.change(RTM_DELRULE, 0, &rule.0);
        tolerate(ErrorKind::NotFound, deleted)
    }
}
