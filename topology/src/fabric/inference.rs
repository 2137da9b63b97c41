//! The whole fabric, from every host's cables.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::groups::{self, Member};
use super::host::{Cable, Cables};
use super::votes::{QUORUM, RailSets, Votes};
use super::{Cabling, Host, NodeWiring, findings};
use crate::Finding;

/// The leaf groups, and what is wrong with their cables and switches.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Fabric {
    /// By name.
    pub groups: Vec<Group>,
    /// The worst first.
    pub findings: Vec<Finding>,
    /// In the hosts' order. None for one that knows no neighbour.
    #[serde(skip)]
    pub wirings: Vec<Option<NodeWiring>>,
}

/// Nodes that share their leaves.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Group {
    /// The value of its nodes' label.
    pub name: String,
    /// Whether its leaves follow the rails.
    pub cabling: Cabling,
    /// By name.
    pub nodes: Vec<String>,
    /// By rail.
    pub leaves: Vec<Leaf>,
}

/// A switch with NICs on it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Leaf {
    /// Those that it carries. Empty unless its group is rail-optimised.
    pub rails: Vec<u32>,
    /// Its name, or else its ID.
    pub name: String,
    /// Its GUID or chassis ID.
    pub switch: String,
    /// How many of the group's cables end on it.
    pub ports: usize,
}

impl Fabric {
    /// It needs no plan: what most hosts have is taken to be right.
    pub fn of(hosts: &[Host]) -> Self {
        let cables = Cables::of(hosts);
        let members = groups::find(&cables);
        let votes = Vec::from_iter(members.iter().map(|own| Votes::of(own, hosts, &cables)));
        let sets = RailSets::from_iter(
            votes
                .iter()
                .flat_map(|own| own.rails_of.values())
                .map(Vec::as_slice),
        );
        let down = down_leaves(hosts, &cables);
        let mut fabric = Self {
            findings: down
                .iter()
                .map(|&leaf| findings::leaf_down(cables.leaves[leaf]))
                .collect(),
            wirings: vec![None; hosts.len()],
            ..Self::default()
        };
        for (members, votes) in members.iter().zip(&votes) {
            let dissent = votes.voters.iter().map(|voter| match voter.is_sure {
                true => votes.dissent(
                    &hosts[voter.host],
                    &cables.of_host[voter.host],
                    &sets,
                    &down,
                ),
                false => Vec::new(),
            });
            fabric.add_group(members, votes, hosts, &cables, &Vec::from_iter(dissent));
        }

        let first_leaf = |group: usize| {
            fabric.groups[group]
                .leaves
                .first()
                .map_or("", |leaf| &leaf.name)
        };
        let names = groups::names(&members, hosts, first_leaf);
        for ((group, members), name) in fabric.groups.iter_mut().zip(&members).zip(names) {
            for &Member { host, .. } in members {
                let wiring = fabric.wirings[host].get_or_insert_default();
                let own = cables.of_host[host]
                    .iter()
                    .filter(|it| down.contains(&it.leaf));
                wiring.down_leaves = BTreeSet::from_iter(own.map(|it| it.to.switch.clone()))
                    .into_iter()
                    .collect();
                (wiring.leaf_group, wiring.cabling) = (name.clone(), group.cabling);
            }
            group.name = name;
        }
        // To a node, such a leaf is one that is silent, or down.
        if hosts.iter().all(|host| !host.is_whole) {
            fabric
                .findings
                .extend(missing_leaves(&fabric.groups, &votes));
        }
        fabric.groups.sort_by(|a, b| a.name.cmp(&b.name));
        fabric.findings.sort();
        fabric
    }

    /// It has no name yet. `dissent` has each voter's wrong cables.
    fn add_group(
        &mut self,
        members: &[Member],
        votes: &Votes,
        hosts: &[Host],
        cables: &Cables,
        dissent: &[Vec<Cable>],
    ) {
        let cabling = votes.cabling(hosts, cables, dissent);
        let has_rails = cabling == Cabling::RailOptimized;
        let mut ports = BTreeMap::<usize, usize>::new();
        for cable in members.iter().flat_map(|it| &cables.of_host[it.host]) {
            *ports.entry(cable.leaf).or_default() += 1;
        }
        for (voter, wrong) in votes.voters.iter().zip(dissent).filter(|_| has_rails) {
            for (cable, miscabling) in wrong
                .iter()
                .zip(findings::miscablings(wrong, votes, cables))
            {
                let subject = format!("{}/{}", hosts[voter.host].name, cable.nic.name());
                self.findings.push(miscabling.finding(subject));
                self.wirings[voter.host]
                    .get_or_insert_default()
                    .miscabled
                    .push(miscabling);
                // A stray cable does not make its switch one of the group's.
                if !votes.rails_of.contains_key(&cable.leaf) {
                    ports.entry(cable.leaf).and_modify(|count| *count -= 1);
                }
            }
        }
        let leaf = |(leaf, ports): (usize, usize)| Leaf {
            rails: votes
                .rails_of
                .get(&leaf)
                .filter(|_| has_rails)
                .cloned()
                .unwrap_or_default(),
            name: cables.leaves[leaf].switch_name().to_owned(),
            switch: cables.leaves[leaf].switch.clone(),
            ports,
        };
        let mut leaves =
            Vec::from_iter(ports.into_iter().filter(|(_, ports)| *ports > 0).map(leaf));
        let mut nodes = Vec::from_iter(members.iter().map(|it| hosts[it.host].name.to_owned()));
        leaves.sort();
        nodes.sort();
        self.groups.push(Group {
            name: String::new(),
            cabling,
            nodes,
            leaves,
        });
    }
}

/// Those on which most hosts' links are down. One host with many NICs on a leaf proves nothing.
fn down_leaves(hosts: &[Host], cables: &Cables) -> BTreeSet<usize> {
    let mut counts = vec![(0, 0); cables.leaves.len()];
    for (_, own) in hosts
        .iter()
        .zip(&cables.of_host)
        .filter(|(host, _)| host.is_current)
    {
        let mut leaves = BTreeMap::<usize, bool>::new();
        for cable in own.iter().filter(|it| it.nic.rdma && !it.nic.missing) {
            *leaves.entry(cable.leaf).or_default() |= !cable.is_down();
        }
        for (leaf, is_up) in leaves {
            let (down, all) = &mut counts[leaf];
            (*down, *all) = (*down + usize::from(!is_up), *all + 1);
        }
    }
    (0..counts.len())
        .filter(|&leaf| counts[leaf].0 >= QUORUM && 2 * counts[leaf].0 > counts[leaf].1)
        .collect()
}

/// A group has some of the rails of the commonest kind that has all of its own. Other servers may name their adapters otherwise.
fn missing_leaves(groups: &[Group], votes: &[Votes]) -> Vec<Finding> {
    let ordered = groups
        .iter()
        .zip(votes)
        .filter(|(group, _)| group.cabling == Cabling::RailOptimized);
    let rails_of = |votes: &Votes| BTreeSet::from_iter(votes.leaves_of.keys().copied());
    let mut kinds = BTreeMap::<_, usize>::new();
    ordered
        .clone()
        .for_each(|(_, votes)| *kinds.entry(rails_of(votes)).or_default() += 1);
    let of_group = |(group, votes): (&Group, &Votes)| {
        let own = rails_of(votes);
        let usual = kinds
            .iter()
            .filter(|(rails, _)| rails.is_superset(&own))
            .max_by_key(|(rails, count)| (**count, rails.len()));
        let lacking = usual
            .into_iter()
            .flat_map(|(rails, _)| rails)
            .filter(|&&rail| votes.lacks(rail));
        Vec::from_iter(lacking.map(|&rail| findings::leaf_missing(group, rail)))
    };
    ordered.flat_map(of_group).collect()
}
