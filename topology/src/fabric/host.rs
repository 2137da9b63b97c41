//! One machine's cables.

use std::collections::HashMap;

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
        let mut of_host = Vec::new();
        for host in hosts {
            let mut own = Vec::new();
            for (nic, rail) in host
                .nics
                .iter()
                .filter_map(|nic| Some((nic, nic.expected_rail.or(nic.rail)?)))
            {
                for to in &nic.neighbors {
                    let leaf = *positions.entry(&to.switch).or_insert_with(|| {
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

/// Sorted.
pub(super) fn distinct<T: Ord>(cables: &[Cable], of: impl Fn(&Cable) -> T) -> Vec<T> {
    let mut all = Vec::from_iter(cables.iter().map(of));
    all.sort_unstable();
    all.dedup();
    all
}
