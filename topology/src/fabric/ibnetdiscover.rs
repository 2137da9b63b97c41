//! Reads the output of `ibnetdiscover`.
//!
//! It knows a host only by its adapters' descriptions, such as `gpu-7 mlx5_3`, and a rail only by such a name.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::neighbor::text;
use super::votes::QUORUM;
use super::{Fabric, Host, Neighbor};
use crate::{Code, Location, Nic, NicAddress, Severity, counted};

/// Of one host.
const MAX_PORTS: usize = 256;
/// Of the whole fabric.
const MAX_ADAPTER_NAMES: usize = 256;

/// Why a text cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum Error {
    #[error(
        "it lists no switch with an adapter on it; save the output of `ibnetdiscover` without options"
    )]
    Foreign,
    #[error("line {0} is not a whole line of `ibnetdiscover`")]
    Line(usize),
    #[error("it is cut short, or has lost lines: it has no entry for the switch {0}")]
    Cut(String),
    #[error(
        "it is past the limit of {MAX_PORTS} ports for a host, or of {MAX_ADAPTER_NAMES} different names for adapters"
    )]
    Limit,
}

/// An adapter's port, as its switch lists it.
struct Port<'a> {
    adapter: &'a str,
    number: u32,
    description: &'a str,
    to: Neighbor,
}

/// A name's letters, and the number that it ends in.
type AdapterName<'a> = (&'a str, Option<u32>);
/// By name, each with its ports.
type Hosts<'a> = BTreeMap<&'a str, Vec<(&'a str, &'a Port<'a>)>>;

/// The fabric that the text describes.
pub fn read(text: &str) -> Result<Fabric, Error> {
    let ports = ports(text)?;
    let (hosts, unnamed) = by_host(&ports);
    if hosts.values().any(|own| own.len() > MAX_PORTS) {
        return Err(Error::Limit);
    }
    let hosts = without_servers(hosts);
    let mut names = BTreeMap::<_, usize>::new();
    hosts
        .values()
        .flatten()
        .for_each(|(name, _)| *names.entry(order(name)).or_default() += 1);
    if names.len() > MAX_ADAPTER_NAMES {
        return Err(Error::Limit);
    }
    // A name that only an odd host has must not shift the others' rails.
    let mut names = Vec::from_iter(names);
    names.sort_by_key(|(_, count)| *count < QUORUM);
    let rails = BTreeMap::from_iter(names.into_iter().map(|(name, _)| name).zip(0..));

    let machines = Vec::from_iter(
        hosts
            .iter()
            .map(|(name, own)| (plain(name), nics(own, &rails))),
    );
    let hosts = machines.iter().map(|(name, nics)| Host {
        name,
        nics,
        group: None,
        is_whole: false,
        is_current: false,
    });
    let mut fabric = Fabric::of(&Vec::from_iter(hosts));
    if unnamed > 0 {
        let message = format!(
            "The adapters on {} do not say which host is theirs, so those cables are not checked.",
            counted(unnamed, "port")
        );
        let finding = Severity::Info.finding(Code::HostsUnnamed, "fabric", message);
        fabric
            .findings
            .push(finding.fix("Give each host a name of its own, and run rdma-ndd on it."));
    }
    Ok(fabric)
}

/// Each cable is listed at both of its ends, and the switches' entries say all.
fn ports(text: &str) -> Result<Vec<Port<'_>>, Error> {
    let (mut ports, mut switch) = (Vec::new(), None);
    let (mut listed, mut named) = (HashSet::new(), Vec::new());
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        let (kind, id) = (
            line.split_whitespace().next().unwrap_or_default(),
            line.split('"').nth(1),
        );
        let description = || {
            line.split_once('#')?
                .1
                .split_once('"')?
                .1
                .rsplit_once('"')
                .map(|(own, _)| own)
        };
        let is = |word: &str| kind.eq_ignore_ascii_case(word) && id.is_some();
        if is("Switch") {
            let entry = id.and_then(|id| guid(id, 'S')).zip(description());
            listed.insert(switch.insert(entry.ok_or(Error::Line(number))?).0);
        } else if is("Ca") || is("Rt") {
            switch = None;
        } else if line.starts_with('[') && !listed.is_empty() {
            // What follows the output, such as a shell's prompt, may begin with a bracket too.
            let Some(own) = bracketed(line) else { continue };
            let (id, description) = id.zip(description()).ok_or(Error::Line(number))?;
            named.extend(guid(id, 'S'));
            if let (Some((switch, name)), Some(_)) = (switch, guid(id, 'H')) {
                let far = line
                    .split('"')
                    .nth(2)
                    .and_then(bracketed)
                    .ok_or(Error::Line(number))?;
                ports.push(Port {
                    adapter: id,
                    number: far,
                    description,
                    to: Neighbor::infiniband(switch, name.as_bytes(), own),
                });
            }
        }
    }
    match named.into_iter().find(|switch| !listed.contains(switch)) {
        Some(switch) => Err(Error::Cut(format!("{switch:#018x}"))),
        None if ports.is_empty() => Err(Error::Foreign),
        None => Ok(ports),
    }
}

/// Of `S-2c5eab0300b87b40`, if it has that letter.
fn guid(id: &str, letter: char) -> Option<u64> {
    let digits = id
        .strip_prefix([letter, letter.to_ascii_lowercase()])?
        .strip_prefix('-')?;
    u64::from_str_radix(digits, 16).ok()
}

fn bracketed(text: &str) -> Option<u32> {
    text.strip_prefix('[')?.split_once(']')?.0.parse().ok()
}

/// With the number of ports whose host is not known.
fn by_host<'a>(ports: &'a [Port<'a>]) -> (Hosts<'a>, usize) {
    let (mut hosts, mut unnamed) = (Hosts::new(), 0);
    for port in ports {
        match Vec::from_iter(port.description.split_whitespace())[..] {
            [host, name]
                if !host.starts_with("localhost")
                    && name.ends_with(|c: char| c.is_ascii_digit()) =>
            {
                hosts.entry(host).or_default().push((name, port));
            }
            // Each switch has one, for SHARP.
            [.., "Aggregation", "Node"] => {}
            _ => unnamed += 1,
        }
    }
    // Two adapters of one name are in different hosts.
    hosts.retain(|_, own| {
        let mut adapters = HashMap::new();
        let is_one = own.iter().all(|(name, port)| {
            *adapters.entry(order(name)).or_insert(port.adapter) == port.adapter
        });
        unnamed += if is_one { 0 } else { own.len() };
        is_one
    });
    (hosts, unnamed)
}

/// A management or storage server has few adapters, cabled wherever there is room. So has a whole group that has lost leaves.
fn without_servers(mut hosts: Hosts) -> Hosts {
    let median = |mut sizes: Vec<usize>| {
        sizes.sort_unstable();
        sizes.get(sizes.len() / 2).copied().unwrap_or(0)
    };
    let mut on_leaf = HashMap::<&str, Vec<usize>>::new();
    for own in hosts.values() {
        own.iter()
            .for_each(|&(_, port)| on_leaf.entry(&port.to.switch).or_default().push(own.len()));
    }
    let on_leaf = HashMap::<_, _>::from_iter(
        on_leaf
            .into_iter()
            .map(|(leaf, sizes)| (leaf, median(sizes))),
    );
    let usual = median(hosts.values().map(Vec::len).collect());
    hosts.retain(|_, own| {
        2 * own.len() > usual
            || own
                .iter()
                .all(|(_, port)| own.len() >= on_leaf[&*port.to.switch])
    });
    hosts
}

/// NVIDIA's driver package calls `mlx5_0` `HCA-1`.
fn order(name: &str) -> AdapterName<'_> {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let number: Option<u32> = name[stem.len()..].parse().ok();
    match number.and_then(|it| it.checked_sub(1)) {
        Some(number) if stem.eq_ignore_ascii_case("HCA-") => ("mlx5_", Some(number)),
        _ => (stem, number),
    }
}

fn nics(ports: &[(&str, &Port)], rails: &BTreeMap<AdapterName, u32>) -> Vec<Nic> {
    let mut nics = BTreeMap::new();
    for (name, port) in ports {
        let rail = rails[&order(name)];
        let nic = nics.entry(rail).or_insert_with(|| Nic {
            rdma_device: Some(plain(name)),
            rail: Some(rail),
            ..Nic::new(NicAddress::Named(plain(name)), Location::default())
        });
        let link = (port.number > 1).then(|| port.number.to_string());
        nic.neighbors.push(Neighbor {
            link,
            ..port.to.clone()
        });
    }
    nics.into_values().collect()
}

fn plain(name: &str) -> String {
    text(name.as_bytes()).unwrap_or_default()
}
