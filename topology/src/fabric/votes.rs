//! Which rails each leaf of a group carries, and which cables dissent.

use std::collections::{BTreeMap, BTreeSet};

use super::groups::Member;
use super::host::{Cable, Cables, distinct};
use super::{Cabling, Host};

/// Fewer hosts cannot outvote one of them.
pub const QUORUM: usize = 3;

/// Those of one group.
pub struct Votes {
    /// The hosts that have the group's usual number of rails. Another number shifts a host's rails.
    pub voters: Vec<Member>,
    /// By rail, how many of them know its leaf.
    turnout: BTreeMap<u32, usize>,
    /// By leaf and rail.
    counts: BTreeMap<(usize, u32), usize>,
    pub rails_of: BTreeMap<usize, Vec<u32>>,
    pub leaves_of: BTreeMap<u32, Vec<usize>>,
}

/// The rails that share a leaf, anywhere in the fabric.
pub type RailSets<'a> = BTreeSet<&'a [u32]>;

impl Votes {
    pub fn of(members: &[Member], hosts: &[Host], cables: &Cables) -> Self {
        let mut sizes = BTreeMap::<_, usize>::new();
        members
            .iter()
            .for_each(|it| *sizes.entry(hosts[it.host].rails()).or_default() += 1);
        let usual = sizes
            .into_iter()
            .max_by_key(|(_, count)| *count)
            .and_then(|(rails, _)| rails);
        let voters = Vec::from_iter(
            members
                .iter()
                .copied()
                .filter(|it| hosts[it.host].rails() == usual),
        );

        let (mut turnout, mut counts) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
        for own in voters.iter().map(|it| &cables.of_host[it.host]) {
            distinct(own, |it| it.rail)
                .into_iter()
                .for_each(|rail| *turnout.entry(rail).or_default() += 1);
            distinct(own, |it| (it.leaf, it.rail))
                .into_iter()
                .for_each(|vote| *counts.entry(vote).or_default() += 1);
        }
        let (mut rails_of, mut leaves_of) =
            (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for (&(leaf, rail), &count) in &counts {
            // Where a rail's own leaf is unheard of, the few cables that have strayed from it are all of its turnout.
            let has_most_of_rail = turnout[&rail] >= QUORUM
                && 2 * count > turnout[&rail]
                && 4 * count > cables.hosts_on[leaf].min(voters.len());
            // A rail may be spread over several leaves.
            let has_most_of_leaf = count >= QUORUM && 2 * count > cables.hosts_on[leaf];
            if has_most_of_rail || has_most_of_leaf {
                rails_of.entry(leaf).or_default().push(rail);
                leaves_of.entry(rail).or_default().push(leaf);
            }
        }
        Self {
            voters,
            turnout,
            counts,
            rails_of,
            leaves_of,
        }
    }

    pub fn carries(&self, leaf: usize, rail: u32) -> bool {
        self.rails_of
            .get(&leaf)
            .is_some_and(|rails| rails.contains(&rail))
    }

    /// Whether the group has no leaf for this rail, and few cables of it.
    pub fn lacks(&self, rail: u32) -> bool {
        !self.leaves_of.contains_key(&rail)
            && self
                .turnout
                .get(&rail)
                .is_none_or(|&count| 2 * count < self.voters.len())
    }

    /// Those of one voter's cables that are on a wrong leaf.
    pub fn dissent<'a>(
        &self,
        host: &Host,
        own: &[Cable<'a>],
        sets: &RailSets,
        down: &BTreeSet<usize>,
    ) -> Vec<Cable<'a>> {
        // In a file, rails go by the NICs' names, which this host then has of its own.
        let is_known = |cable: &Cable| sets.iter().any(|set| set.contains(&cable.rail));
        // The driver numbers the adapters that it finds, so the loss of one shifts the names of those after it.
        let reached = own.iter().map(|cable| {
            self.rails_of
                .get(&cable.leaf)
                .and_then(|rails| rails.first())
        });
        let is_shifted =
            own.len() < self.leaves_of.len() && reached.is_sorted_by(|a, b| a.is_some() && a < b);
        if !host.is_whole && (is_shifted || !own.iter().all(is_known)) {
            return Vec::new();
        }
        let is_outvoted =
            |cable: &Cable| 2 * self.counts[&(cable.leaf, cable.rail)] < self.turnout[&cable.rail];
        // Its own leaf is unheard of, but it has the place of a rail that elsewhere has a leaf apart.
        let displaces = |cable: &Cable| {
            self.rails_of
                .get(&cable.leaf)
                .into_iter()
                .flatten()
                .any(|rail| {
                    own.iter()
                        .all(|it| (it.leaf, it.rail) != (cable.leaf, *rail))
                        && sets
                            .iter()
                            .any(|set| set.contains(&cable.rail) && !set.contains(rail))
                })
        };
        let is_wrong = |cable: &&Cable| match self.leaves_of.get(&cable.rail) {
            // It is among the first on a switch that replaces one which is down.
            Some(leaves)
                if !self.rails_of.contains_key(&cable.leaf)
                    && leaves.iter().any(|leaf| down.contains(leaf)) =>
            {
                false
            }
            Some(leaves) => !leaves.contains(&cable.leaf) && is_outvoted(cable),
            None => self.lacks(cable.rail) && displaces(cable),
        };
        own.iter().filter(is_wrong).copied().collect()
    }

    /// `dissent` has each voter's wrong cables.
    pub fn cabling(&self, hosts: &[Host], cables: &Cables, dissent: &[Vec<Cable>]) -> Cabling {
        let is_most = |count: usize| 2 * count > self.voters.len();
        let on_one_leaf = |voter: &&Member| {
            let own = &cables.of_host[voter.host];
            let (rails, reached) = (
                distinct(own, |it| it.rail).len(),
                distinct(own, |it| (it.leaf, it.rail)),
            );
            rails > 1
                && hosts[voter.host].rails().is_none_or(|all| all == rails)
                && reached
                    .chunk_by(|a, b| a.0 == b.0)
                    .any(|leaf| leaf.len() == rails)
        };
        let heard = self
            .turnout
            .iter()
            .filter(|&(&rail, &count)| count >= QUORUM && !self.lacks(rail))
            .count();
        let dissenters = dissent.iter().filter(|own| !own.is_empty()).count();
        let (wrong, all) = (
            dissent.iter().flatten().count(),
            self.counts.values().sum::<usize>(),
        );
        let is_patternless = 2 * self.leaves_of.len() < heard
            || is_most(dissenters) && 4 * wrong > all
            || 4 * dissenters > 3 * self.voters.len();
        if is_most(self.voters.iter().filter(on_one_leaf).count()) || is_patternless {
            Cabling::Flat
        } else if self.leaves_of.is_empty() {
            Cabling::Unknown
        } else {
            Cabling::RailOptimized
        }
    }
}
