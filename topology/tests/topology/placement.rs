//! The nodes and rails for a whole job.

use std::collections::BTreeSet;

use fastrand::Rng;
use topo_topology::alignment::CrossRail;
use topo_topology::placement::{
    self, Cluster, Job, JobPlan, JobSize, Member, Node, NodeKind, Placement, PodSet, Slot,
};
use topo_topology::{Code, Pair, Severity, join, ranges};

use crate::machines::*;

/// A pair is `.` if free, `!` if free with a warning, `~` if free and degraded, and `x` if taken. The rack and the block may follow.
fn node(number: usize, drawing: &str) -> Node {
    let mut words = drawing.split(' ');
    let pairs = words.next().unwrap();
    let slot = |(rail, mark)| Slot {
        rail: rail as u32,
        numa_node: Some((2 * rail / pairs.len()) as u32),
        island: 0,
        is_free: mark != 'x',
        has_warning: mark == '!',
        is_degraded: mark == '~',
    };
    Node {
        name: number.to_string(),
        kind: NodeKind {
            pairs_per_rail: 1,
            ..NodeKind::default()
        },
        slots: pairs.chars().enumerate().map(slot).collect(),
        room: pairs.matches(['.', '!', '~']).count(),
        domains: words.map(|value| Some(value.to_owned())).collect(),
    }
}

fn cluster(drawings: &[impl AsRef<str>]) -> Vec<Node> {
    drawings
        .iter()
        .enumerate()
        .map(|(number, it)| node(number, it.as_ref()))
        .collect()
}

fn plan(
    all: &[Node],
    cross_rail: CrossRail,
    nodes: usize,
    pairs: usize,
) -> Result<JobPlan, String> {
    let labels = ["rack", "block"].map(String::from);
    let proposal = placement::plan(all, &labels, cross_rail, JobSize { nodes, pairs }).remove(0);
    proposal.plan.ok_or_else(|| proposal.obstacle.unwrap())
}

/// `NODES on RAILS`, or the obstacle.
fn outcome(all: &[Node], nodes: usize, pairs: usize) -> String {
    let words = |plan: JobPlan| format!("{} on {}", join(plan.nodes, " "), ranges(plan.rails));
    plan(all, CrossRail::Routed, nodes, pairs).map_or_else(|obstacle| obstacle, words)
}

#[test]
fn a_job_gets_common_rails_and_leaves_whole_nodes_and_blocks_free() {
    let all = cluster(&["........", "x.......", "....x..."]);
    assert_eq!(outcome(&all, 2, 2), "1 2 on 2-3");
    assert_eq!(outcome(&all, 1, 1), "1 on 1");
    assert_eq!(outcome(&all, 2, 4), "0 2 on 0-3");
    assert_eq!(outcome(&all, 1, 8), "0 on 0-7");
    assert_eq!(outcome(&cluster(&["!...", "x..!"]), 2, 1), "0 1 on 1");
}

#[test]
fn degraded_pairs_come_after_a_further_numa_node_and_before_a_further_rack() {
    assert_eq!(outcome(&cluster(&["~~!!!!!!"]), 1, 2), "0 on 2-3");
    assert_eq!(outcome(&cluster(&["~.~."]), 1, 2), "0 on 1,3");
    assert_eq!(outcome(&cluster(&["~.~."]), 1, 4), "0 on 0-3");
    assert_eq!(
        outcome(&cluster(&["~. a", "~. a", ".. b", ".. c"]), 2, 2),
        "0 1 on 0-1"
    );
}

#[test]
fn the_fewest_racks_come_before_packing_and_neighbours_follow_each_other() {
    let all = cluster(&["x... a", ".... b", "x... c", ".... b", ".... a"]);
    assert_eq!(outcome(&all, 2, 2), "0 4 on 2-3");
    assert_eq!(outcome(&all, 4, 2), "0 4 1 3 on 2-3");
}

#[test]
fn what_is_in_the_way_is_named_unless_rails_do_not_matter() {
    let all = cluster(&["..xx", "xx..", "..xx", "xxx."]);
    assert_eq!(
        outcome(&all, 4, 2),
        "Only 3 of 4 nodes can take 2 pairs now."
    );
    assert_eq!(
        outcome(&all, 3, 2),
        "3 nodes can take 2 pairs, but at most 2 of them have the same rails free (0-1)."
    );
    let flat = plan(&all, CrossRail::Flat, 3, 2).unwrap();
    assert_eq!(
        (join(flat.nodes, " "), flat.rails),
        ("0 1 2".into(), vec![])
    );
    assert_eq!(
        outcome(&all, usize::MAX, usize::MAX),
        format!("Only 0 of 4 nodes can take {} pairs now.", usize::MAX)
    );
}

#[test]
fn a_real_machines_partitions_stay_together_and_its_warnings_count() {
    let mut partitioned = topology(&named("mi300x-cpx"));
    let held = partitioned.pairs[0].id.clone();
    let nodes = |topology: &_| {
        ["a", "b"].map(|name| {
            let is_taken = |pair: &Pair| name == "a" && pair.id == held;
            Node::new(name, topology, is_taken, 64, Vec::new()).unwrap()
        })
    };
    let sound = nodes(&partitioned);
    assert_eq!(
        [7, 8, 16].map(|pairs| outcome(&sound, 2, pairs)),
        ["a b on 0", "a b on 1", "a b on 2-3"]
    );
    let finding = Severity::Warning.finding(Code::NicSlow, &partitioned.pairs[8].nics[0], "");
    partitioned.machine.findings.push(finding);
    assert_eq!(outcome(&nodes(&partitioned), 2, 8), "a b on 2");
}

/// Each set is a number of pods and their pairs, and each member a node and its rails.
fn job(all: &[Node], sets: &[(usize, usize)], members: &[(usize, &[u32])]) -> Job {
    let set = |&(pods, pairs)| PodSet {
        pods,
        pairs,
        nodes: (0..all.len()).map(|at| (at, 100)).collect(),
    };
    let member = |&(node, rails): &(usize, &[u32])| Member {
        node,
        rails: rails.to_vec(),
    };
    Job {
        sets: sets.iter().map(set).collect(),
        members: members.iter().map(member).collect(),
        may_share_nodes: true,
    }
}

fn draw(placement: &Placement) -> String {
    let pods = placement.iter().flatten();
    join(
        pods.map(|pod| format!("{}:{}", pod.node, ranges(pod.rails.iter().copied()))),
        " ",
    )
}

/// `NODE:RAILS` for each pod, or the obstacle.
fn placed(all: &[Node], job: &Job) -> String {
    let placement = Cluster::new(&Vec::from_iter(all), CrossRail::Routed).place(job);
    placement.map_or_else(|obstacle| obstacle, |placement| draw(&placement))
}

#[test]
fn pods_of_unequal_size_get_nested_rails_even_if_the_largest_must_give_way() {
    let all = cluster(&["........", "xxxxxx..", "xxxxxxx."]);
    assert_eq!(
        placed(&all, &job(&all, &[(1, 1), (1, 4), (1, 2)], &[])),
        "2:7 0:4-7 1:6-7"
    );
}

#[test]
fn a_replacement_gets_its_jobs_rails_in_its_jobs_rack() {
    let all = cluster(&["..xx a", "x... b", ".... a", "..x. a"]);
    let members: [(_, &[_]); 1] = [(0, &[2, 3])];
    assert_eq!(placed(&all, &job(&all, &[(1, 2)], &members)), "2:2-3");
    assert_eq!(placed(&all, &job(&all, &[(1, 3)], &members)), "2:0,2-3");
    let mut three = job(&all, &[(3, 2)], &members);
    three.may_share_nodes = false;
    assert_eq!(
        placed(&all, &three),
        "3 nodes can take 2 pairs, but too few of them have the job's rails 2-3 free."
    );
}

#[test]
fn pods_share_nodes_only_when_they_must_and_a_replacement_fills_its_gap() {
    let all = cluster(&["...x", "x..."]);
    assert_eq!(placed(&all, &job(&all, &[(2, 1)], &[])), "0:1 1:1");
    assert_eq!(placed(&all, &job(&all, &[(4, 1)], &[])), "0:1 0:2 0:0 1:1");
    let mut few_cpus = job(&all, &[(4, 1)], &[]);
    few_cpus.sets[0].nodes = vec![(0, 2), (1, 2)];
    assert_eq!(placed(&all, &few_cpus), "0:1 0:2 1:1 1:2");
    let nodes = Vec::from_iter(&all);
    assert!(
        Cluster::new(&nodes, CrossRail::Isolated)
            .place(&few_cpus)
            .is_err()
    );

    let all = cluster(&["xx..", ".x..", "...."]);
    let members: [(_, &[_]); 3] = [(0, &[0]), (0, &[1]), (1, &[1])];
    assert_eq!(placed(&all, &job(&all, &[(1, 1)], &members)), "1:0");
}

#[test]
fn of_a_job_that_does_not_fit_as_many_pods_as_possible_get_common_rails() {
    let all = cluster(&["..xx", "xx..", "xx.."]);
    let (nodes, job) = (Vec::from_iter(&all), job(&all, &[(usize::MAX, 2)], &[]));
    assert_eq!(
        draw(&Cluster::new(&nodes, CrossRail::Routed).place_most(&job)),
        "1:2-3 2:2-3"
    );
}

#[test]
fn linked_gpus_come_before_packing() {
    let mut all = cluster(&["x......."]);
    for slot in &mut all[0].slots {
        slot.island = slot.rail.div_ceil(2);
    }
    assert_eq!(outcome(&all, 1, 2), "0 on 1-2");
}

#[test]
fn any_placement_is_nested_and_within_what_is_free_and_allowed() {
    let (mut random, mut shared) = (Rng::with_seed(2), 0);
    for _ in 0..2000 {
        let pairs = |random: &mut Rng| {
            String::from_iter((0..6).map(|_| random.choice(['.', '.', '.', 'x']).unwrap()))
        };
        let drawings = Vec::from_iter((0..random.usize(1..7)).map(|_| pairs(&mut random)));
        let all = cluster(&drawings);
        let sets = Vec::from_iter(
            (0..random.usize(1..4)).map(|_| (random.usize(1..4), random.usize(1..4))),
        );
        let mut job = job(&all, &sets, &[]);
        for (_, fit) in job.sets.iter_mut().flat_map(|set| &mut set.nodes) {
            *fit = random.choice([0, 2, 100, 100]).unwrap();
        }
        let Ok(placement) = Cluster::new(&Vec::from_iter(&all), CrossRail::Routed).place(&job)
        else {
            continue;
        };
        let case = format!("{job:?} on {drawings:?}: {}", draw(&placement));
        let mut used = vec![BTreeSet::new(); all.len()];
        for (set, pods) in job.sets.iter().zip(&placement) {
            assert_eq!(pods.len(), set.pods, "{case}");
            for pod in pods {
                let neighbours = pods.iter().filter(|other| other.node == pod.node).count();
                assert!(
                    pod.rails.len() == set.pairs && neighbours <= set.nodes[pod.node].1,
                    "{case}"
                );
                let mut take = |&rail: &u32| {
                    all[pod.node].slots[rail as usize].is_free && used[pod.node].insert(rail)
                };
                assert!(pod.rails.iter().all(&mut take), "{case}");
            }
        }
        used.sort_by_key(BTreeSet::len);
        assert!(
            used.windows(2).all(|two| two[0].is_subset(&two[1])),
            "{case}"
        );
        shared +=
            usize::from(used.iter().filter(|it| !it.is_empty()).count() < placement.concat().len());
    }
    assert!(shared > 100, "{shared}");
}

#[test]
fn capacity_counts_aligned_blocks_within_what_the_scheduler_gives() {
    let mut all = cluster(&["........", "x......x", "........"]);
    all[2].room = 0;
    let room = placement::capacity(&all).remove(0);
    assert_eq!(
        (room.nodes, room.free_nodes, room.pairs, room.free_pairs),
        (3, 1, 24, 14)
    );
    assert_eq!(
        Vec::from_iter(room.aligned_pods.iter().map(|it| it.pods)),
        [14, 6, 2, 1]
    );
}

fn subsets(of: usize, size: usize) -> impl Iterator<Item = Vec<usize>> {
    let masks = (0_u32..1 << of).filter(move |mask| mask.count_ones() as usize == size);
    masks.map(move |mask| (0..of).filter(|bit| mask >> bit & 1 == 1).collect())
}

/// The criteria in their order, or None if a rail is taken.
fn score(all: &[Node], nodes: &[usize], rails: &[usize]) -> Option<[usize; 7]> {
    let nodes = nodes.iter().map(|&at| &all[at]);
    let count = |holds: &dyn Fn(&Node) -> bool| nodes.clone().filter(|node| holds(node)).count();
    let domains =
        |label: usize| BTreeSet::from_iter(nodes.clone().map(|node| &node.domains[label])).len();
    let broken = |node: &Node| {
        let blocks = [0..2, 2..4, 4..6, 0..4].into_iter();
        let is_broken = |block: &std::ops::Range<usize>| {
            let used = rails.iter().filter(|rail| block.contains(rail)).count();
            node.slots[block.clone()].iter().all(|slot| slot.is_free)
                && (1..block.len()).contains(&used)
        };
        blocks.filter(is_broken).count()
    };
    (count(&|node| rails.iter().any(|&rail| !node.slots[rail].is_free)) == 0).then(|| {
        [
            BTreeSet::from_iter(rails.iter().map(|&rail| all[0].slots[rail].numa_node)).len(),
            domains(0),
            domains(1),
            count(&|node| rails.iter().any(|&rail| node.slots[rail].has_warning)),
            count(&|node| node.room == 6 && rails.len() < 6),
            nodes.clone().map(broken).sum(),
            nodes.clone().map(|node| node.room - rails.len()).sum(),
        ]
    })
}

#[test]
fn no_choice_of_nodes_and_rails_beats_the_plan() {
    let (mut random, mut planned) = (Rng::with_seed(1), 0);
    for _ in 0..600 {
        let drawings = Vec::from_iter((0..random.usize(1..9)).map(|_| {
            let marks = random.choice([".", "...x", ".....!x"]).unwrap().as_bytes();
            let pairs =
                String::from_iter((0..6).map(|_| char::from(*random.choice(marks).unwrap())));
            let rack = random.u8(..4);
            format!("{pairs} {rack} {}", rack / 2)
        }));
        let (all, nodes, pairs) = (cluster(&drawings), random.usize(1..6), random.usize(1..7));
        let choices = subsets(all.len(), nodes)
            .flat_map(|nodes| subsets(6, pairs).map(move |rails| (nodes.clone(), rails)));
        let best = choices
            .filter_map(|(nodes, rails)| Some((score(&all, &nodes, &rails)?, rails)))
            .min();
        let found = plan(&all, CrossRail::Routed, nodes, pairs)
            .ok()
            .map(|plan| {
                let chosen =
                    BTreeSet::from_iter(plan.nodes.iter().map(|name| name.parse().unwrap()));
                assert_eq!(chosen.len(), nodes);
                let rails = Vec::from_iter(plan.rails.iter().map(|&rail| rail as usize));
                (score(&all, &Vec::from_iter(chosen), &rails).unwrap(), rails)
            });
        assert_eq!(found, best, "{nodes} x {pairs} on {drawings:?}");
        planned += usize::from(found.is_some());
    }
    assert!((200..500).contains(&planned), "{planned}");
}
