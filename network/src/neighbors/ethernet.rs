//! Listens for LLDP on each RoCE NIC, wherever its interface is.

use std::path::PathBuf;
use std::time::Duration;

use topo_formats::Store;
use topo_topology::fabric::{Neighbor, NeighborTable, lldp};
use topo_topology::{LinkLayer, Nic, NicAddress};

use super::packet_socket::PacketSocket;
use crate::Ledger;
use crate::kernel::{Link, Namespace};

/// A bond's members can change or lose their links with no change to its NIC.
const REFRESH: Duration = Duration::from_secs(30);
/// Of each link, at each look. The kernel drops the rest of a flood.
const MAX_FRAMES: usize = 16;

pub struct Listeners {
    host_namespace: PathBuf,
    store: Store,
    /// When the links were last listed, and how the NICs were then.
    listed: Option<(Duration, Vec<Target>)>,
    all: Vec<Listener>,
}

#[derive(PartialEq)]
struct Target {
    nic: NicAddress,
    netdev: Option<String>,
    is_in_pod: bool,
    is_down: bool,
}

struct Listener {
    nic: NicAddress,
    link: Link,
    is_member: bool,
    /// A socket keeps its namespace alive, and with that the NIC from the host. So it goes with the namespace's file.
    pod: Option<(Namespace, PathBuf)>,
    socket: PacketSocket,
}

impl Listeners {
    pub fn new(host_namespace: PathBuf, store: Store) -> Self {
        Self {
            host_namespace,
            store,
            listed: None,
            all: Vec::new(),
        }
    }

    pub fn receive(&mut self, nics: &[Nic], table: &mut NeighborTable, now: Duration) {
        let roce = nics
            .iter()
            .filter(|nic| nic.link_layer == Some(LinkLayer::Ethernet));
        let targets = Vec::from_iter(roce.map(|nic| Target {
            nic: nic.address.clone(),
            netdev: nic.netdev.clone(),
            is_in_pod: nic.in_pod,
            is_down: nic.is_down(),
        }));
        let before = self.all.len();
        self.all.retain(|it| {
            it.socket.is_bound() && it.pod.as_ref().is_none_or(|(pod, path)| pod.is_at(path))
        });
        let holds = self
            .listed
            .as_ref()
            .is_some_and(|(time, known)| now < *time + REFRESH && *known == targets);
        if !holds || self.all.len() < before {
            self.open(&targets);
            self.listed = Some((now, targets));
        }
        let mut frame = [0; lldp::MAX_FRAME];
        for listener in &self.all {
            let heard =
                std::iter::from_fn(|| Some(lldp::parse(listener.socket.receive(&mut frame)?)));
            for (neighbor, life) in heard.take(MAX_FRAMES).flatten() {
                let link = listener.is_member.then(|| listener.link.name.clone());
                table.hear(&listener.nic, Neighbor { link, ..neighbor }, life, now);
            }
        }
    }

    /// Whether a neighbour on that link would be heard. One on a member that has left its bond counts as silent.
    pub fn hear(&self, nic: &NicAddress, member: Option<&str>) -> bool {
        let mut own = self.all.iter().filter(|it| it.nic == *nic);
        let link = own
            .clone()
            .find(|it| it.is_member.then_some(&*it.link.name) == member);
        link.map_or_else(
            || own.any(|it| it.link.has_carrier),
            |it| it.link.has_carrier,
        )
    }

    pub fn is_member_down(&self, nic: &NicAddress, member: Option<&str>) -> bool {
        self.all
            .iter()
            .any(|it| it.nic == *nic && Some(&*it.link.name) == member && !it.link.has_carrier)
    }

    /// An interface that cannot be opened stays silent, and is tried again.
    fn open(&mut self, targets: &[Target]) {
        let mut old = std::mem::take(&mut self.all);
        let (in_pods, on_host): (Vec<_>, Vec<_>) = targets.iter().partition(|it| it.is_in_pod);
        let mut listen = |nic: &NicAddress, link: &Link, namespace: &Namespace, is_in_pod: bool| {
            let known = old.iter().position(|it| {
                (&it.nic, it.link.index, it.pod.is_some()) == (nic, link.index, is_in_pod)
            });
            match known {
                Some(at) => Some(old.swap_remove(at).socket),
                None => namespace
                    .run(|| PacketSocket::open(link.index, lldp::PROTOCOL, lldp::NEAREST_BRIDGE))
                    .ok(),
            }
        };
        if !on_host.is_empty()
            && let Ok(host) = Namespace::open(&self.host_namespace)
        {
            let links = host.links().unwrap_or_default();
            for Target { nic, netdev, .. } in on_host {
                for (link, is_member) in netdev.iter().flat_map(|name| cabled_links(name, &links)) {
                    let socket = listen(nic, link, &host, false);
                    self.all.extend(socket.map(|socket| Listener {
                        nic: nic.clone(),
                        link: link.clone(),
                        is_member,
                        pod: None,
                        socket,
                    }));
                }
            }
        }
        let in_pod = |Target { nic, .. }: &Target| {
            let record = self.store.read::<Ledger>().ok()??.nics.remove(nic)?;
            let pod = Namespace::open(&record.namespace).ok()?;
            let link = record.interface?.find(&pod).ok()??;
            let socket = listen(nic, &link, &pod, true)?;
            Some(Listener {
                nic: nic.clone(),
                link,
                is_member: false,
                pod: Some((pod, record.namespace)),
                socket,
            })
        };
        let moved = Vec::from_iter(in_pods.into_iter().filter_map(in_pod));
        self.all.extend(moved);
    }
}

/// The interface itself, or a bond's members. Each comes with whether it is such a member.
fn cabled_links<'a>(name: &str, links: &'a [Link]) -> Vec<(&'a Link, bool)> {
    match links.iter().find(|link| link.name == name) {
        Some(bond) if bond.is_bond() => links
            .iter()
            .filter(|it| it.master == Some(bond.index))
            .map(|it| (it, true))
            .collect(),
        own => Vec::from_iter(own.map(|link| (link, false))),
    }
}
