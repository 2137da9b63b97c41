//! Nodes of eight pairs in racks, and three ways to give them to a job.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result};
use fastrand::Rng;
use topo_sim::{Description, Options};
use topo_topology::Topology;
use topo_topology::alignment::CrossRail;
use topo_topology::placement::{self, Job, Node, PodSet, pairs_for};
use topo_topology::read::{self, Known};

use super::stream::Arrival;

const NODES_PER_RACK: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Policy {
    /// The scheduler's default, for pods whose CPUs go with their pairs. Each node chooses the pairs itself.
    LeastAllocated,
    /// The same, but the fullest node wins.
    MostAllocated,
    Topo,
    /// The same where no label names the racks.
    TopoNoRacks,
}

/// By node, the rails that one job has there.
#[derive(Default)]
pub struct Pods(BTreeMap<usize, BTreeSet<u32>>);

pub struct Cluster {
    topology: Topology,
    nodes: Vec<Node>,
    /// What a node chooses, by which pairs are free and how many are wanted.
    choices: HashMap<(Vec<bool>, usize), Vec<u32>>,
    /// The scheduler breaks ties at random.
    random: Rng,
}

impl Cluster {
    pub fn new(nodes: usize, policy: Policy) -> Result<Self> {
        let root = tempfile::tempdir()?;
        Description::named("mi300x")?.render(root.path(), &Options::default())?;
        let topology = Topology::of(
            read::host(root.path(), &Known::default())?,
            &Default::default(),
        );
        let node = |number: usize| {
            let rack = Some(format!("{:03}", number / NODES_PER_RACK));
            let rack = Vec::from_iter((policy != Policy::TopoNoRacks).then_some(rack));
            Node::new(
                &format!("{number:04}"),
                &topology,
                |_| false,
                usize::MAX,
                rack,
            )
        };
        Ok(Self {
            nodes: (0..nodes)
                .map(node)
                .collect::<Option<_>>()
                .context("no pairs")?,
            topology,
            choices: HashMap::new(),
            random: Rng::with_seed(1),
        })
    }

    /// None if the job cannot start now.
    pub fn start(&mut self, job: &Arrival, policy: Policy) -> Option<Pods> {
        let fitting = self.nodes.iter().map(|node| node.room / job.pairs);
        (fitting.sum::<usize>() >= job.pods).then_some(())?;
        let mut pods = Pods::default();
        if let Policy::Topo | Policy::TopoNoRacks = policy {
            for pod in self.plan(job)? {
                let rails = if job.pods > 1 {
                    pod.rails
                } else {
                    self.own_choice(pod.node, job.pairs)?
                };
                self.take(&mut pods, pod.node, rails);
            }
            return Some(pods);
        }
        for _ in 0..job.pods {
            let rooms = self
                .nodes
                .iter()
                .map(|node| node.room)
                .filter(|&room| room >= job.pairs);
            let best = if policy == Policy::MostAllocated {
                rooms.min()
            } else {
                rooms.max()
            }?;
            let equals =
                Vec::from_iter((0..self.nodes.len()).filter(|&at| self.nodes[at].room == best));
            let node = self.random.choice(equals)?;
            let rails = self.own_choice(node, job.pairs)?;
            self.take(&mut pods, node, rails);
        }
        Some(pods)
    }

    pub fn free(&mut self, pods: &Pods) {
        for (&node, rails) in &pods.0 {
            self.mark(node, rails, true);
        }
    }

    fn plan(&self, job: &Arrival) -> Option<Vec<placement::Assignment>> {
        let job = Job {
            sets: vec![PodSet {
                pods: job.pods,
                pairs: job.pairs,
                nodes: (0..self.nodes.len()).map(|at| (at, usize::MAX)).collect(),
            }],
            members: Vec::new(),
            may_share_nodes: true,
        };
        let nodes = Vec::from_iter(&self.nodes);
        placement::Cluster::new(&nodes, CrossRail::Routed)
            .place(&job)
            .ok()?
            .pop()
    }

    fn own_choice(&mut self, node: usize, pairs: usize) -> Option<Vec<u32>> {
        let node = &self.nodes[node];
        let case = (node.slots.iter().map(|slot| slot.is_free).collect(), pairs);
        if !self.choices.contains_key(&case) {
            let chosen = pairs_for(&self.topology, node, &[], pairs)?;
            self.choices
                .insert(case.clone(), chosen.iter().map(|pair| pair.rail).collect());
        }
        self.choices.get(&case).cloned()
    }

    fn take(&mut self, pods: &mut Pods, node: usize, rails: Vec<u32>) {
        let own = pods.0.entry(node).or_default();
        own.extend(rails);
        self.mark(node, own, false);
    }

    fn mark(&mut self, node: usize, rails: &BTreeSet<u32>, is_free: bool) {
        let node = &mut self.nodes[node];
        for slot in node
            .slots
            .iter_mut()
            .filter(|slot| rails.contains(&slot.rail))
        {
            slot.is_free = is_free;
        }
        node.room = node.slots.iter().filter(|slot| slot.is_free).count();
    }
}

impl Pods {
    /// A node with more of the job's pods must have the rails of those with fewer.
    pub fn have_common_rails(&self) -> bool {
        let mut sets = Vec::from_iter(self.0.values());
        sets.sort_by_key(|rails| rails.len());
        sets.windows(2).all(|two| two[0].is_subset(two[1]))
    }

    pub fn racks(&self) -> usize {
        BTreeSet::from_iter(self.0.keys().map(|node| node / NODES_PER_RACK)).len()
    }
}
