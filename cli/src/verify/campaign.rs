//! Chooses partners round by round, and tells from the results what is at fault.
//!
//! The nodes form a ring in the order of their leaf groups, so most traffic stays on its leaf. In two rounds each
//! sends to the next. A sender or receiver that has not passed then meets one that has.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::outcome::Outcome;

pub const MAX_ROUNDS: usize = 7;
const RING_ROUNDS: usize = 2;
/// How far along the ring a partner is looked for, each way. It spans the largest leaf.
const REACH: usize = 160;
/// With fewer nodes, each may just have a bad NIC.
const LEAF_QUORUM: usize = 3;
const SENDS: usize = 0;
const RECEIVES: usize = 1;

/// The nodes of one kind, which can be each other's partners.
pub struct Campaign {
    nodes: Vec<Node>,
    rounds: usize,
}

struct Node {
    group: Option<String>,
    /// By rail, as a sender and as a receiver.
    sides: BTreeMap<u32, [Side; 2]>,
    has_left: bool,
}

/// Its measurements, each with the partner.
#[derive(Default)]
struct Side(Vec<(usize, Outcome)>);

/// Nodes go by their position.
#[derive(Debug, Clone, PartialEq)]
pub struct Test {
    pub sender: usize,
    pub receiver: usize,
    pub rails: Vec<u32>,
}

/// Of one rail of one node.
#[derive(Debug, PartialEq)]
pub enum Verdict<'a> {
    /// With the lower of its rates as a sender and as a receiver.
    Passed(u32),
    /// It fails with a partner that passes with others.
    Nic(&'a Outcome),
    /// No node of its group passes.
    Leaf(&'a Outcome),
    /// It and this receiver pass, but not with each other.
    Path(usize, &'a Outcome),
    /// It fails, and no partner is known to be good.
    Unclear(&'a Outcome),
    Unmeasured,
}

impl Side {
    fn best(&self) -> Option<u32> {
        self.0
            .iter()
            .filter(|(_, it)| matches!(it, Outcome::Passed(_)))
            .filter_map(|(_, it)| it.gbps())
            .max()
    }

    fn failures(&self) -> impl Iterator<Item = &(usize, Outcome)> {
        self.0
            .iter()
            .filter(|(_, it)| !matches!(it, Outcome::Passed(_)))
    }
}

impl Campaign {
    /// Each node's leaf group and rails, with those of a group together.
    pub fn new(nodes: impl IntoIterator<Item = (Option<String>, BTreeSet<u32>)>) -> Self {
        let node = |(group, rails): (_, BTreeSet<u32>)| Node {
            group,
            sides: rails
                .into_iter()
                .map(|rail| (rail, Default::default()))
                .collect(),
            has_left: false,
        };
        Self {
            nodes: nodes.into_iter().map(node).collect(),
            rounds: 0,
        }
    }

    /// No node is in two of its tests. It is empty once all is known that can be.
    pub fn next_round(&mut self) -> Vec<Test> {
        let mut tests = Vec::new();
        while tests.is_empty() && self.rounds < MAX_ROUNDS {
            tests = if self.rounds < RING_ROUNDS {
                self.ring(self.rounds)
            } else {
                self.retests()
            };
            self.rounds += 1;
        }
        tests
    }

    pub fn record(&mut self, test: &Test, rail: u32, outcome: &Outcome) {
        for (node, role, partner) in [
            (test.sender, SENDS, test.receiver),
            (test.receiver, RECEIVES, test.sender),
        ] {
            if let Some(sides) = self.nodes[node].sides.get_mut(&rail) {
                sides[role].0.push((partner, outcome.clone()));
            }
        }
    }

    /// It gets no further test.
    pub fn leave_out(&mut self, node: usize) {
        self.nodes[node].has_left = true;
    }

    /// By node and rail.
    pub fn verdicts(&self) -> Vec<BTreeMap<u32, Verdict<'_>>> {
        let (working, mut failing) = (self.working_leaves(), BTreeMap::<_, usize>::new());
        for (at, node) in self.nodes.iter().enumerate() {
            for &rail in node
                .sides
                .keys()
                .filter(|&&rail| self.first_failure(at, rail).is_some())
            {
                *failing.entry((&node.group, rail)).or_default() += 1;
            }
        }
        let verdict = |at: usize, rail: u32| {
            let (leaf, sides) = ((&self.nodes[at].group, rail), &self.nodes[at].sides[&rail]);
            let proof = [SENDS, RECEIVES]
                .into_iter()
                .find_map(|role| self.proof(at, rail, role, &working));
            let detour = sides[SENDS].failures().find(|(partner, _)| {
                self.passes(at, rail, SENDS) && self.passes(*partner, rail, RECEIVES)
            });
            match (self.first_failure(at, rail), proof, detour) {
                (Some(outcome), ..)
                    if !working.contains(&leaf) && failing[&leaf] >= LEAF_QUORUM =>
                {
                    Verdict::Leaf(outcome)
                }
                (_, Some(outcome), _) => Verdict::Nic(outcome),
                (Some(outcome), ..) => Verdict::Unclear(outcome),
                (.., Some((partner, outcome))) => Verdict::Path(*partner, outcome),
                _ => sides[SENDS]
                    .best()
                    .min(sides[RECEIVES].best())
                    .map_or(Verdict::Unmeasured, Verdict::Passed),
            }
        };
        let of_node = |(at, node): (usize, &Node)| {
            node.sides
                .keys()
                .map(|&rail| (rail, verdict(at, rail)))
                .collect()
        };
        self.nodes.iter().enumerate().map(of_node).collect()
    }

    /// With an odd number of nodes, the ring's last link is left to the retests.
    fn ring(&self, round: usize) -> Vec<Test> {
        let count = self.nodes.len();
        let test = |sender: usize| {
            let receiver = (sender + 1) % count;
            let [from, to] = [sender, receiver].map(|at| &self.nodes[at]);
            let rails = Vec::from_iter(
                from.sides
                    .keys()
                    .copied()
                    .filter(|rail| to.sides.contains_key(rail)),
            );
            (!from.has_left && !to.has_left && !rails.is_empty()).then_some(Test {
                sender,
                receiver,
                rails,
            })
        };
        (round..count - count % 2)
            .step_by(2)
            .filter_map(test)
            .collect()
    }

    fn retests(&self) -> Vec<Test> {
        let (count, working) = (self.nodes.len(), self.working_leaves());
        let open_rails = |at: usize, role| {
            let rails = self.nodes[at].sides.keys().copied();
            Vec::from_iter(rails.filter(|&rail| {
                !self.passes(at, rail, role) && self.proof(at, rail, role, &working).is_none()
            }))
        };
        let open =
            Vec::from_iter((0..count).map(|at| [SENDS, RECEIVES].map(|role| open_rails(at, role))));
        let mut is_busy = Vec::from_iter(self.nodes.iter().map(|node| node.has_left));
        let mut tests = Vec::new();
        for (at, role) in (0..count).flat_map(|at| [(at, SENDS), (at, RECEIVES)]) {
            if is_busy[at] || open[at][role].is_empty() {
                continue;
            }
            let near = (1..count.min(REACH))
                .flat_map(|step| [(at + step) % count, (at + count - step) % count]);
            let offers = near.filter(|&other| !is_busy[other]).map(|other| {
                let worth =
                    |&rail: &u32| Some((rail, self.worth(at, other, rail, role, &working)?));
                (
                    other,
                    Vec::from_iter(open[at][role].iter().filter_map(worth)),
                )
            });
            let best =
                offers
                    .filter(|(_, rails)| !rails.is_empty())
                    .min_by_key(|(other, rails)| {
                        (
                            Reverse(rails.iter().map(|(_, worth)| worth).sum::<usize>()),
                            open[*other].iter().any(|rails| !rails.is_empty()),
                        )
                    });
            if let Some((other, rails)) = best {
                let (sender, receiver) = if role == SENDS {
                    (at, other)
                } else {
                    (other, at)
                };
                tests.push(Test {
                    sender,
                    receiver,
                    rails: rails.into_iter().map(|(rail, _)| rail).collect(),
                });
                (is_busy[at], is_busy[other]) = (true, true);
            }
        }
        tests
    }

    /// How much a test with `other` would tell. None if nothing.
    fn worth(
        &self,
        at: usize,
        other: usize,
        rail: u32,
        role: usize,
        working: &Leaves,
    ) -> Option<usize> {
        let (own, theirs) = (
            &self.nodes[at].sides[&rail][role],
            &self.nodes[other].sides.get(&rail)?[1 - role],
        );
        match theirs.best() {
            _ if own.0.iter().any(|(partner, _)| *partner == other) => None,
            None if own.0.is_empty() && theirs.0.is_empty() => Some(8),
            Some(_) if self.is_witness(at, other, rail, working) => Some(4),
            Some(_) => (own.0.len() < 2).then_some(2),
            None => (own.0.len() < 2).then_some(1),
        }
    }

    fn passes(&self, at: usize, rail: u32, role: usize) -> bool {
        self.nodes[at].sides[&rail][role].best().is_some()
    }

    /// Of a side that has never passed.
    fn first_failure(&self, at: usize, rail: u32) -> Option<&Outcome> {
        let failed = self.nodes[at].sides[&rail]
            .iter()
            .filter(|side| side.best().is_none());
        failed
            .flat_map(Side::failures)
            .map(|(_, outcome)| outcome)
            .next()
    }

    /// A failure that was none of the partner's.
    fn proof(&self, at: usize, rail: u32, role: usize, working: &Leaves) -> Option<&Outcome> {
        let side = Some(&self.nodes[at].sides[&rail][role]).filter(|side| side.best().is_none())?;
        let is_good = |other: usize| {
            self.passes(other, rail, 1 - role) && self.is_witness(at, other, rail, working)
        };
        side.failures()
            .find(|(partner, _)| is_good(*partner))
            .map(|(_, outcome)| outcome)
    }

    /// Between two groups the spine may be at fault, so a partner on the same leaf is better if that leaf works.
    fn is_witness(&self, at: usize, other: usize, rail: u32, working: &Leaves) -> bool {
        let group = &self.nodes[at].group;
        *group == self.nodes[other].group || !working.contains(&(group, rail))
    }

    fn working_leaves(&self) -> Leaves<'_> {
        let sides = self.nodes.iter().flat_map(|node| {
            node.sides
                .iter()
                .map(move |(rail, sides)| ((&node.group, *rail), sides))
        });
        sides
            .filter(|(_, sides)| sides.iter().any(|side| side.best().is_some()))
            .map(|(leaf, _)| leaf)
            .collect()
    }
}

/// By group and rail.
type Leaves<'a> = HashSet<(&'a Option<String>, u32)>;

#[cfg(test)]
mod tests {
    use super::*;

    const RAILS: u32 = 4;

    /// The rounds that it takes, and each rail that does not pass as `NODE RAIL VERDICT`.
    fn run(
        nodes: usize,
        group_size: usize,
        works: impl Fn(&Test, u32) -> bool,
    ) -> (usize, Vec<String>) {
        let mut campaign = Campaign::new(
            (0..nodes).map(|at| (Some((at / group_size).to_string()), (0..RAILS).collect())),
        );
        let mut rounds = 0;
        while let tests @ [_, ..] = &campaign.next_round()[..] {
            rounds += 1;
            assert_eq!(
                BTreeSet::from_iter(tests.iter().flat_map(|it| [it.sender, it.receiver])).len(),
                2 * tests.len()
            );
            for (test, &rail) in tests
                .iter()
                .flat_map(|test| test.rails.iter().map(move |rail| (test, rail)))
            {
                campaign.record(
                    test,
                    rail,
                    &if works(test, rail) {
                        Outcome::Passed(390)
                    } else {
                        Outcome::Slow(9)
                    },
                );
            }
        }
        let all = campaign
            .verdicts()
            .into_iter()
            .enumerate()
            .flat_map(|(at, own)| own.into_iter().map(move |(rail, it)| (at, rail, it)));
        let faults = all.filter(|(.., it)| *it != Verdict::Passed(390));
        (
            rounds,
            faults
                .map(|(at, rail, it)| format!("{at} {rail} {it:?}").replace("(Slow(9))", ""))
                .collect(),
        )
    }

    #[test]
    fn a_sound_fleet_of_any_size_takes_two_rounds_or_three() {
        for nodes in [2, 3, 4, 7, 32, 33, 5000] {
            assert_eq!(
                run(nodes, 32, |_, _| true),
                (2 + nodes % 2, Vec::new()),
                "{nodes}"
            );
        }
        assert_eq!(run(1, 32, |_, _| true).1[0], "0 0 Unmeasured");
    }

    #[test]
    fn every_bad_nic_and_leaf_is_found_and_no_partner_is_blamed() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let group_size = random.usize(8..=32);
            let nodes = group_size * random.usize(2..5) + random.usize(..2) * 7;
            let leaf = (random.usize(..2 * nodes / group_size), random.u32(..RAILS));
            // Each is bad as a sender, as a receiver, or as both.
            let nics = BTreeMap::from_iter((0..random.usize(..4)).map(|_| {
                (
                    (random.usize(..nodes), random.u32(..RAILS)),
                    random.u8(1..=3),
                )
            }));
            let is_bad = |at: usize, rail, side: u8| {
                (at / group_size, rail) == leaf
                    || nics.get(&(at, rail)).is_some_and(|sides| sides & side != 0)
            };
            let (_, found) = run(nodes, group_size, |test, rail| {
                !is_bad(test.sender, rail, 1) && !is_bad(test.receiver, rail, 2)
            });
            let all = (0..nodes).flat_map(|at| (0..RAILS).map(move |rail| (at, rail)));
            let name = |(at, rail)| {
                format!(
                    "{at} {rail} {}",
                    if (at / group_size, rail) == leaf {
                        "Leaf"
                    } else {
                        "Nic"
                    }
                )
            };
            assert_eq!(
                found,
                Vec::from_iter(all.filter(|&(at, rail)| is_bad(at, rail, 3)).map(name)),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn broken_uplinks_are_blamed_on_no_nic() {
        let (_, found) = run(8, 4, |test, rail| {
            rail != 1 || test.sender / 4 == test.receiver / 4
        });
        assert_eq!(found, ["3 1 Path(4, Slow(9))", "7 1 Path(0, Slow(9))"]);
    }

    #[test]
    fn of_three_nodes_the_bad_one_is_found_and_of_two_neither() {
        let works = |bad: usize| {
            move |test: &Test, rail| rail != 2 || ![test.sender, test.receiver].contains(&bad)
        };
        for bad in 0..3 {
            assert_eq!(run(3, 4, works(bad)).1, [format!("{bad} 2 Nic")]);
        }
        assert_eq!(run(2, 4, works(0)).1, ["0 2 Unclear", "1 2 Unclear"]);
    }
}
