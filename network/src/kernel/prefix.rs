//! IP addresses and prefixes, as netlink carries them.

use std::fmt;
use std::net::IpAddr;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

pub(super) const AF_INET: u8 = 2;

impl Family {
    /// None for MPLS, multicast routing and the like.
    pub(super) fn from_code(code: u8) -> Option<Self> {
        match code {
            AF_INET => Some(Self::V4),
            10 => Some(Self::V6),
            _ => None,
        }
    }
}

pub fn ip(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Prefix {
    network: IpAddr,
    length: u8,
}

impl Prefix {
    /// None for the prefix that covers everything, which netlink leaves out.
    pub(super) fn new(network: Option<&[u8]>, length: u8) -> Option<Self> {
        let network = ip(network?)?;
        (length > 0).then_some(Self { network, length })
    }

    pub fn covers(self, address: IpAddr) -> bool {
        let common_bits = match (self.network, address) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        common_bits >= self.length.into()
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.network, self.length)
    }
}
