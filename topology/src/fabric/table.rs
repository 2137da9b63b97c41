//! What a node has heard of its neighbours, and for how long that holds.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Neighbor;
use crate::{Nic, NicAddress};

/// Whatever a switch says. A port that has just come up also has this long to be heard again.
const SHORTEST_LIFE: Duration = Duration::from_secs(120);
/// A link whose neighbour changes more often than this has several senders, and none is believed.
const MOST_CHANGES: (usize, Duration) = (4, Duration::from_secs(600));

/// Of each NIC.
pub type Neighbors = BTreeMap<NicAddress, Vec<Neighbor>>;

/// One neighbour for each link. Times count from any fixed moment.
#[derive(Debug, Default)]
pub struct NeighborTable(BTreeMap<NicAddress, BTreeMap<Option<String>, Entry>>);

#[derive(Debug)]
struct Entry {
    neighbor: Neighbor,
    expires: Duration,
    changes: Vec<Duration>,
}

impl NeighborTable {
    /// Keeps to these NICs. One that is new starts with the neighbours that it lists.
    pub fn follow(&mut self, nics: &[Nic], now: Duration) {
        self.0
            .retain(|known, _| nics.iter().any(|nic| nic.address == *known));
        for nic in nics {
            let recalled = nic
                .neighbors
                .iter()
                .map(|it| (it.link.clone(), Entry::new(it.clone(), now)));
            self.0
                .entry(nic.address.clone())
                .or_insert_with(|| recalled.collect());
        }
    }

    /// Takes in an announcement or an answer that holds for `life`.
    pub fn hear(&mut self, nic: &NicAddress, neighbor: Neighbor, life: Duration, now: Duration) {
        let Some(links) = self.0.get_mut(nic) else {
            return;
        };
        let entry = links
            .entry(neighbor.link.clone())
            .or_insert_with(|| Entry::new(neighbor.clone(), now));
        if entry.neighbor != neighbor {
            entry.changes.truncate(MOST_CHANGES.0);
            entry.changes.insert(0, now);
        }
        (entry.neighbor, entry.expires) = (neighbor, now + life.max(SHORTEST_LIFE));
    }

    /// Forgets those that have fallen silent, unless `is_deaf` says that nothing can be heard on their link.
    pub fn age(&mut self, is_deaf: impl Fn(&NicAddress, Option<&str>) -> bool, now: Duration) {
        for (nic, links) in &mut self.0 {
            links.retain(|link, entry| {
                entry
                    .changes
                    .retain(|&time| now.saturating_sub(time) < MOST_CHANGES.1);
                if is_deaf(nic, link.as_deref()) {
                    entry.expires = entry.expires.max(now + SHORTEST_LIFE);
                }
                now < entry.expires
            });
        }
    }

    /// It has an entry for every NIC.
    pub fn neighbors(&self) -> Neighbors {
        let of_nic = |(nic, links): (&NicAddress, &BTreeMap<_, Entry>)| {
            let steady = links
                .values()
                .filter(|it| it.changes.len() <= MOST_CHANGES.0);
            (nic.clone(), steady.map(|it| it.neighbor.clone()).collect())
        };
        self.0.iter().map(of_nic).collect()
    }
}

impl Entry {
    fn new(neighbor: Neighbor, now: Duration) -> Self {
        Self {
            neighbor: Neighbor {
                down: false,
                ..neighbor
            },
            expires: now + SHORTEST_LIFE,
            changes: Vec::new(),
        }
    }
}
