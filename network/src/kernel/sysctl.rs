//! An interface's sysctls, which the kernel resets when it changes namespace.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Namespace;

/// What several interfaces on one subnet rely on. The greater of an interface's own value and
/// that of `all` is in force.
const MULTI_RAIL: [&str; 6] = [
    "ipv4.accept_local",
    "ipv4.arp_accept",
    "ipv4.arp_announce",
    "ipv4.arp_filter",
    "ipv4.arp_ignore",
    "ipv4.rp_filter",
];
const ACCEPT_RA: &str = "ipv6.accept_ra";
const ADDR_GEN_MODE: &str = "ipv6.addr_gen_mode";
/// What decides which addresses an interface gives itself.
const AUTOCONFIGURATION: [&str; 4] = [
    ACCEPT_RA,
    ADDR_GEN_MODE,
    "ipv6.autoconf",
    "ipv6.disable_ipv6",
];

/// Values by names such as `ipv4.arp_ignore`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sysctls(BTreeMap<String, i32>);

impl Sysctls {
    /// For an interface that answers and asks for its own address alone, even beside others on its subnet.
    pub fn of_one_rail() -> Self {
        let values = [
            ("ipv4.accept_local", 1),
            ("ipv4.arp_announce", 2),
            ("ipv4.arp_ignore", 1),
            // Its address may have been on another NIC a moment ago.
            ("ipv4.arp_notify", 1),
            ("ipv4.rp_filter", 2),
            (ACCEPT_RA, 0),
        ];
        Self(values.map(|(name, value)| (name.to_owned(), value)).into())
    }

    /// The values that have the same effect in a namespace without these values for `all`.
    pub fn in_force(&self, all: &Self) -> Self {
        let in_force = |(name, &own): (&String, &i32)| match all.0.get(name) {
            Some(&all) if MULTI_RAIL.contains(&name.as_str()) => (name.clone(), own.max(all)),
            _ => (name.clone(), own),
        };
        Self(self.0.iter().map(in_force).collect())
    }

    pub fn accept_advertisements(&self) -> bool {
        self.0.get(ACCEPT_RA).is_some_and(|&value| value != 0)
    }

    pub fn ignoring_advertisements(mut self) -> Self {
        self.0
            .entry(ACCEPT_RA.into())
            .and_modify(|value| *value = 0);
        self
    }
}

impl Namespace {
    pub fn sysctls(&self, interface: &str) -> io::Result<Sysctls> {
        self.run(|| {
            let mut values = BTreeMap::new();
            for name in MULTI_RAIL.into_iter().chain(AUTOCONFIGURATION) {
                values.extend(read(interface, name)?.map(|value| (name.to_owned(), value)));
            }
            Ok(Sysctls(values))
        })
    }

    pub fn set_sysctls(&self, interface: &str, values: &Sysctls) -> io::Result<()> {
        self.run(|| {
            for (name, &value) in &values.0 {
                if read(interface, name)?.is_none_or(|current| current == value) {
                    continue;
                }
                match fs::write(path(interface, name), value.to_string()) {
                    // One mode needs a secret that stays behind. Its address is carried anyway.
                    Err(error) if name == ADDR_GEN_MODE && is_invalid(&error) => {}
                    written => written?,
                }
            }
            Ok(())
        })
    }
}

fn is_invalid(error: &io::Error) -> bool {
    error.kind() == ErrorKind::InvalidInput
}

/// None where there is no IPv6.
fn read(interface: &str, name: &str) -> io::Result<Option<i32>> {
    match fs::read_to_string(path(interface, name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text?.trim().parse().map(Some).map_err(io::Error::other),
    }
}

/// This folder shows the namespace of the thread that looks.
fn path(interface: &str, name: &str) -> PathBuf {
    let name = name.replacen('.', &format!("/conf/{interface}/"), 1);
    format!("/proc/sys/net/{name}").into()
}
