//! The best k of the free pairs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use topo_sim::random_machine;
use topo_topology::{ChooseError, Code, Gpu, Pair, PciAddress, Severity, Topology, choose};

use crate::machines::*;

fn ids<'a>(pairs: &[&'a Pair]) -> Vec<&'a str> {
    pairs.iter().map(|pair| pair.id.as_str()).collect()
}

/// The positions that a request gets from the pairs at `free`.
fn pick(topology: &Topology, free: &[usize], required: &[usize], count: usize) -> Vec<usize> {
    let at =
        |positions: &[usize]| Vec::from_iter(positions.iter().map(|&at| &topology.pairs[at].id));
    let chosen = choose(topology, &at(free), &at(required), count).unwrap();
    let position = |pair| {
        topology
            .pairs
            .iter()
            .position(|other| other == pair)
            .unwrap()
    };
    chosen.into_iter().map(position).collect()
}

#[test]
fn small_requests_pack_one_numa_node_and_leave_the_other_whole() {
    let topology = topology(&named("mi300x"));
    let mut free: Vec<usize> = (0..8).collect();
    for (count, expected) in [(1, &[0][..]), (1, &[1]), (2, &[2, 3]), (4, &[4, 5, 6, 7])] {
        assert_eq!(pick(&topology, &free, &[], count), expected);
        free.retain(|at| !expected.contains(at));
    }
    assert_eq!(
        pick(&topology, &[0, 1, 2, 3, 6, 7], &[], 2),
        [6, 7],
        "the tightest fit"
    );
    assert_eq!(pick(&topology, &[2, 3, 6, 7], &[], 4), [2, 3, 6, 7]);
    assert_eq!(pick(&topology, &[0, 1, 2, 4, 5], &[7], 2), [4, 7]);
}

#[test]
fn degraded_pairs_go_last_even_where_they_are_the_tightest_fit() {
    let mut topology = topology(&named("mi300x"));
    let above = *topology.machine.gpus[1].location.pcie_path.last().unwrap();
    topology.machine.findings.extend([
        Severity::Warning.finding(Code::NicSlow, &topology.pairs[0].nics[0], ""),
        Severity::Warning.finding(Code::PcieLinkSlow, above, ""),
        Severity::Warning.finding(Code::NicInterruptsFar, &topology.pairs[2].nics[0], ""),
    ]);
    let all = Vec::from_iter(0..8);
    assert_eq!(pick(&topology, &all, &[], 2), [2, 3]);
    assert_eq!(pick(&topology, &all, &[1], 2), [1, 2]);
    assert_eq!(pick(&topology, &[0, 1, 2, 4], &[], 2), [2, 4]);
    assert_eq!(pick(&topology, &all, &[], 7), [0, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn linked_gpus_come_before_a_common_numa_node() {
    let mut description = named("mi300x");
    for (position, device) in description
        .devices
        .iter_mut()
        .filter_map(|it| it.gpu.as_mut())
        .enumerate()
    {
        device.hive = Some(position as u32 % 2);
    }
    let all: Vec<usize> = (0..8).collect();
    assert_eq!(pick(&topology(&description), &all, &[], 4), [0, 2, 4, 6]);
}

#[test]
fn partitions_come_from_few_gpus_and_fill_broken_ones_first() {
    let topology = topology(&named("mi300x-cpx"));
    let free: Vec<usize> = (0..8).chain(13..16).chain(16..24).collect();
    assert_eq!(pick(&topology, &free, &[], 2), [13, 14]);
    assert_eq!(pick(&topology, &free, &[], 4), [0, 1, 2, 3]);
    assert_eq!(
        pick(&topology, &free, &[], 10),
        [0, 1, 2, 3, 4, 5, 6, 7, 13, 14]
    );
}

#[test]
fn impossible_requests_are_errors() {
    let topology = topology(&named("pcie-4gpu-2nic"));
    let all = ids(&topology.pairs.iter().collect::<Vec<_>>());
    assert_eq!(
        choose(&topology, &all, &NONE, 5),
        Err(ChooseError::TooFew { wanted: 5, free: 4 })
    );
    assert_eq!(
        choose(&topology, &all, &all, 3),
        Err(ChooseError::TooManyRequired {
            wanted: 3,
            required: 4
        })
    );
    assert_eq!(
        choose(&topology, &["x"], &NONE, 1),
        Err(ChooseError::UnknownPair("x".into()))
    );
    assert_eq!(choose(&topology, &all, &NONE, 0), Ok(Vec::new()));
}

#[test]
fn the_choice_is_the_best_of_all_subsets() {
    // Seeds, GPUs and the most partitions of each.
    for (seeds, gpus, partitions) in [
        (0..400, 7, 1),
        (0..400, 4, 3),
        (0..60, 6, 2),
        (0..12, 16, 1),
    ] {
        for seed in seeds {
            let rng = &mut Rng::with_seed(seed);
            let topology = paired(random_machine(rng, gpus, partitions));
            let (free, required, count) = request(rng, &topology, gpus < 16);
            let chosen = choose(&topology, &ids(&free), &ids(&required), count).unwrap();
            assert_eq!(chosen.len(), count);
            assert!(required.iter().all(|pair| chosen.contains(pair)));
            assert!(chosen.iter().all(|pair| free.contains(pair)));

            let pairs = topology.degradations().into_iter();
            let degraded = Vec::from_iter(pairs.filter_map(|(pair, it)| it.and(Some(pair))));
            // Degraded pairs are no remainder worth keeping together, while there are others.
            let mut sound = free.clone();
            sound.retain(|pair| required.contains(pair) || !degraded.contains(pair));
            let free = if sound.len() >= count { sound } else { free };
            let judge = Judge::new(&topology, &free);
            let subsets =
                (0_u32..1 << free.len()).filter(|bits| bits.count_ones() as usize == count);
            let members = |bits: u32| {
                (0..free.len())
                    .filter(move |at| bits >> at & 1 == 1)
                    .map(|at| free[at])
            };
            let allowed = subsets.map(|bits| Vec::from_iter(members(bits)));
            let allowed = allowed.filter(|set| required.iter().all(|pair| set.contains(pair)));
            let score = |set: &[&Pair]| {
                (
                    set.iter().filter(|pair| degraded.contains(pair)).count(),
                    judge.score(set),
                )
            };
            let best = allowed.map(|set| score(&set)).min().unwrap();
            assert_eq!(score(&chosen), best, "seed {seed}, {gpus} GPUs");
        }
    }
}

#[test]
fn beyond_sixteen_gpus_the_choice_is_valid_and_repeatable() {
    for seed in 0..20 {
        let rng = &mut Rng::with_seed(seed);
        let topology = paired(random_machine(rng, 28, 3));
        let (mut free, required, count) = request(rng, &topology, true);
        let chosen = choose(&topology, &ids(&free), &ids(&required), count).unwrap();
        assert_eq!(chosen.len(), count, "seed {seed}");
        assert!(required.iter().all(|pair| chosen.contains(pair)));
        rng.shuffle(&mut free);
        assert_eq!(
            choose(&topology, &ids(&free), &ids(&required), count).unwrap(),
            chosen
        );
    }
}

fn request<'a>(
    rng: &mut Rng,
    topology: &'a Topology,
    some_busy: bool,
) -> (Vec<&'a Pair>, Vec<&'a Pair>, usize) {
    let mut free: Vec<&Pair> = topology.pairs.iter().collect();
    rng.shuffle(&mut free);
    if some_busy {
        free.truncate(rng.usize(free.len() / 2..=free.len()));
    }
    let count = rng.usize(1..=free.len());
    let required = if rng.bool() {
        0
    } else {
        rng.usize(..=count.min(4))
    };
    (free.clone(), free[..required].to_vec(), count)
}

/// The criteria, written out plainly and with no thought for speed.
struct Judge<'a> {
    free: &'a [&'a Pair],
    gpus: BTreeMap<PciAddress, Facts<'a>>,
    best_link: u32,
}

struct Facts<'a> {
    gpu: &'a Gpu,
    pair: &'a Pair,
    /// Names of its island, NUMA node, root port and switch.
    groups: [String; 4],
}

type Score = (Vec<usize>, Reverse<Vec<usize>>, Reverse<Vec<usize>>);

impl<'a> Judge<'a> {
    fn new(topology: &'a Topology, free: &'a [&'a Pair]) -> Self {
        let all = &topology.machine.gpus;
        let gpus: Vec<&Gpu> = all
            .iter()
            .filter(|gpu| free.iter().any(|pair| pair.gpu == gpu.address))
            .collect();
        let facts = |&gpu: &&'a Gpu| {
            let mut island = BTreeSet::from([gpu.address]);
            for (a, b) in gpus
                .iter()
                .flat_map(|_| &gpus)
                .flat_map(|a| gpus.iter().map(move |b| (a, b)))
            {
                if island.contains(&a.address) && a.connection_to(b) > 0 {
                    island.insert(b.address);
                }
            }
            let path = &gpu.location.pcie_path;
            let is_shared = |bridge| {
                all.iter()
                    .filter(|it| it.location.pcie_path.contains(bridge))
                    .count()
                    > 1
            };
            let known = [
                Some(format!("{island:?}")),
                gpu.location.numa_node.map(|node| node.to_string()),
                path.first().map(ToString::to_string),
                path.iter()
                    .rfind(|bridge| is_shared(bridge))
                    .map(ToString::to_string),
            ];
            let pair = free.iter().find(|pair| pair.gpu == gpu.address).unwrap();
            let groups = known.map(|name| name.unwrap_or(gpu.address.to_string()));
            (gpu.address, Facts { gpu, pair, groups })
        };
        Self {
            free,
            best_link: couples(&gpus)
                .map(|(a, b)| a.connection_to(b))
                .max()
                .unwrap_or(0),
            gpus: gpus.iter().map(facts).collect(),
        }
    }

    fn score(&self, chosen: &[&Pair]) -> Score {
        let taken = |facts: &Facts| {
            chosen
                .iter()
                .filter(|pair| pair.gpu == facts.gpu.address)
                .count()
        };
        let used: Vec<&Facts> = self
            .gpus
            .values()
            .filter(|facts| taken(facts) > 0)
            .collect();
        let distinct =
            |level: usize| BTreeSet::from_iter(used.iter().map(|facts| &facts.groups[level])).len();
        let costs = vec![
            couples(&used)
                .map(|(a, b)| (self.best_link - a.gpu.connection_to(b.gpu)) as usize)
                .sum(),
            distinct(1),
            distinct(2),
            distinct(3),
            used.iter()
                .map(|facts| facts.pair.path.cost() as usize)
                .sum(),
            used.iter().filter(|facts| facts.pair.shared_nic).count(),
            used.len(),
        ];

        let left = self
            .free
            .iter()
            .filter(|pair| chosen.iter().all(|other| other.id != pair.id));
        let left: Vec<&Facts> = left.map(|pair| &self.gpus[&pair.gpu]).collect();
        let together = |same: &dyn Fn(&Facts, &Facts) -> bool| {
            couples(&left).filter(|(a, b)| same(a, b)).count()
        };
        let mut compactness = vec![together(&|a, b| a.gpu.address == b.gpu.address)];
        compactness
            .extend((0..3).map(|level| together(&|a, b| a.groups[level] == b.groups[level])));

        let mut by_rail: Vec<&Facts> = self.gpus.values().collect();
        by_rail.sort_by_key(|facts| facts.pair.rail);
        (
            costs,
            Reverse(compactness),
            Reverse(by_rail.into_iter().map(taken).collect()),
        )
    }
}

fn couples<T: Copy>(items: &[T]) -> impl Iterator<Item = (T, T)> {
    (0..items.len()).flat_map(move |a| (0..a).map(move |b| (items[a], items[b])))
}
