//! PCI addresses, paths and IDs in their written forms.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result};
use serde::Deserialize;

/// A PCI function's address, written `0000:05:00.0`, or `05:00.0` in domain 0.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[serde(try_from = "String")]
pub struct Address {
    /// The domain, which may need more than 16 bits.
    pub domain: u32,
    /// The bus.
    pub bus: u8,
    /// The device number, below 32.
    pub slot: u8,
    /// The function, below 8.
    pub function: u8,
}

impl Address {
    /// Bus, slot and function packed as on the wire.
    pub(crate) fn routing_id(self) -> u16 {
        u16::from(self.bus) << 8 | u16::from(self.slot) << 3 | u16::from(self.function)
    }

    /// The address `distance` routing IDs further on, which is how SR-IOV places functions.
    pub(crate) fn plus(self, distance: u16) -> Self {
        let [bus, rest] = self.routing_id().wrapping_add(distance).to_be_bytes();
        Self {
            domain: self.domain,
            bus,
            slot: rest >> 3,
            function: rest & 7,
        }
    }

    /// Whether both are functions of one device.
    pub(crate) fn shares_slot(self, other: Self) -> bool {
        (self.domain, self.bus, self.slot) == (other.domain, other.bus, other.slot)
    }

    fn parse_in(text: &str, default_domain: u32) -> Result<Self> {
        let parse = || {
            let (rest, function) = text.split_once('.')?;
            let mut fields = rest.rsplitn(3, ':');
            Some(Self {
                function: function.parse().ok().filter(|&function| function < 8)?,
                slot: u8::from_str_radix(fields.next()?, 16)
                    .ok()
                    .filter(|&slot| slot < 32)?,
                bus: u8::from_str_radix(fields.next()?, 16).ok()?,
                domain: match fields.next() {
                    Some(domain) => u32::from_str_radix(domain, 16).ok()?,
                    None => default_domain,
                },
            })
        };
        parse().with_context(|| format!("{text:?} is not a PCI address"))
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse_in(text, 0)
    }
}

impl TryFrom<String> for Address {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            domain,
            bus,
            slot,
            function,
        } = self;
        write!(f, "{domain:04x}:{bus:02x}:{slot:02x}.{function}")
    }
}

/// The way from a root bus to a device, written `00:01.1/01:00.0/02:00.0/03:00.0`.
/// An address without a domain has that of the one before it.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq)]
#[serde(try_from = "String")]
pub struct PciPath {
    /// The root port, then each switch's upstream and downstream port. Empty on a flat bus.
    pub bridges: Vec<Address>,
    /// The device itself.
    pub device: Address,
}

impl PciPath {
    pub(crate) fn hops(&self) -> impl Iterator<Item = Address> {
        self.bridges.iter().copied().chain([self.device])
    }
}

impl FromStr for PciPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut bridges: Vec<Address> = Vec::new();
        for hop in text.split('/') {
            let domain = bridges.last().map_or(0, |previous| previous.domain);
            bridges.push(Address::parse_in(hop, domain)?);
        }
        let device = bridges.pop().context("the PCI path is empty")?;
        Ok(Self { bridges, device })
    }
}

impl TryFrom<String> for PciPath {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

/// A vendor and device ID, written `10de:2330`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq)]
#[serde(try_from = "String")]
pub struct PciId {
    /// Who made it.
    pub vendor: u16,
    /// The maker's number for it.
    pub device: u16,
}

impl TryFrom<String> for PciId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let hex = |field| u16::from_str_radix(field, 16).ok();
        text.split_once(':')
            .and_then(|(vendor, device)| {
                Some(Self {
                    vendor: hex(vendor)?,
                    device: hex(device)?,
                })
            })
            .with_context(|| format!("{text:?} is not a PCI ID such as 10de:2330"))
    }
}
