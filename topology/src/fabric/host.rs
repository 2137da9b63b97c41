//! One machine's cables.

use std::collections::{HashMap, HashSet};

use super::Neighbor;
use crate::Nic;

/// A node, or a host in a file.
#[derive(Debug, Clone, Copy)]
pub struct Host<'a> {
    /// Its name.
    pub name: &'a str,
    /// Only those with a rail count.
    pub nics: &'a [Nic],
    /// The name that its leaf group has had so far.
    pub group: Option<&'a str>,
    /// Its NICs without a link are listed too. A scan of the fabric does not find those.
    pub is_whole: bool,
    /// Its ports are known to be as its NICs say.
    pub is_current: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Cable<'a> {
    pub nic: &'a Nic,
    /// The one that the NIC should be on.
    pub rail: u32,
    pub to: &'a Neighbor,
    /// A position in [`Cables::leaves`].
    pub leaf: usize,
}

pub(super) struct Cables<'a> {
    /// In the hosts' order.
    pub of_host: Vec<Vec<Cable<'a>>>,
    /// One port of each.
    pub leaves: Vec<&'a Neighbor>,
    /// For each leaf, how many hosts reach it.
    pub hosts_on: Vec<usize>,
}

impl Cable<'_> {
    /// A port that waits for a subnet manager has its link.
    pub fn is_down(&self) -> bool {
        self.to.down
            || self.nic.is_down() && !self.nic.ports.iter().any(|port| port.awaits_subnet_manager)
    }
}

impl Host<'_> {
    /// How many rails it has, if that is known.
    pub(super) fn rails(&self) -> Option<usize> {
        self.is_whole
            .then(|| self.nics.iter().filter(|nic| nic.rail.is_some()).count())
    }
}

impl<'a> Cables<'a> {
    pub fn of(hosts: &[Host<'a>]) -> Self {
        let (mut positions, mut leaves) = (HashMap::new(), Vec::new());
        let (mut of_host, by_name) = (Vec::new(), switches_with_an_id_for_each_port(hosts));
        for host in hosts {
            let mut own = Vec::new();
            for (nic, rail) in host
                .nics
                .iter()
                .filter_map(|nic| Some((nic, nic.expected_rail.or(nic.rail)?)))
            {
                for to in &nic.neighbors {
                    let leaf = *positions
                        .entry(
                            to.name
                                .as_ref()
                                .filter(|name| by_name.contains(name))
                                .ok_or(&to.switch),
                        )
                        .or_insert_with(|| {
                            leaves.push(to);
                            leaves.len() - 1
                        });
                    own.push(Cable {
                        nic,
                        rail,
                        to,
                        leaf,
                    });
                }
            }
            of_host.push(own);
        }
        let mut hosts_on = vec![0; leaves.len()];
        for leaf in of_host.iter().flat_map(|own| distinct(own, |it| it.leaf)) {
            hosts_on[leaf] += 1;
        }
        Self {
            of_host,
            leaves,
            hosts_on,
        }
    }
}

/// Their names. NX-OS gives each port's MAC as its chassis ID. Switches that merely share a name repeat their IDs or their ports.
fn switches_with_an_id_for_each_port<'a>(hosts: &[Host<'a>]) -> HashSet<&'a String> {
    let mut by_name = HashMap::<&String, Vec<&Neighbor>>::new();
    for to in hosts
        .iter()
        .flat_map(|host| host.nics)
        .flat_map(|nic| &nic.neighbors)
    {
        if let Some(name) = &to.name {
            by_name.entry(name).or_default().push(to);
        }
    }
    by_name.retain(|_, cables| {
        let count = |of: fn(&Neighbor) -> &String| {
            HashSet::<_>::from_iter(cables.iter().map(|it| of(it))).len()
        };
        let ids = count(|it| &it.switch);
        2 * ids > cables.len() && ids == count(|it| &it.port)
    });
    by_name.into_keys().collect()
}

/// Sorted.
pub(super) fn distinct<T: Ord>(cables: &[Cable], of: impl Fn(&Cable) -> T) -> Vec<T> {
    let mut all = Vec::from_iter(cables.iter().map(of));
    all.sort_unstable();
    all.dedup();
    all
}
