//! GPUs that lie further apart than the machine's shape makes them.

use std::collections::BTreeMap;

use super::devices::Devices;
use crate::Severity::Warning;
use crate::{Code, Finding, Gpu, NotOffered, counted, ranges};

const FIX: &str = "Run the pod again once the node has that many GPUs free close to each other.";
/// Every set of GPUs is tried. On a larger machine Topo's own choice is not sure to be the best.
const MAX_GPUS: usize = 16;

/// Some of a machine's GPUs, as bits.
type Set = u32;

/// A split is a fault only if as many other GPUs would avoid it at no cost in links, which count
/// for more than NUMA nodes when Topo chooses too.
pub fn findings(devices: &Devices) -> Vec<Finding> {
    let can_be_had = |gpu: &&Gpu| {
        devices.gpus.contains(gpu)
            || matches!(
                gpu.not_offered,
                None | Some(NotOffered::NoNic | NotOffered::TooFar)
            )
    };
    let all = Vec::from_iter(devices.topology.machine.gpus.iter().filter(can_be_had));
    let count = devices.gpus.len();
    if count < 2 || count == all.len() || all.len() > MAX_GPUS {
        return Vec::new();
    }
    let shape = Shape::new(devices, &all);
    let is_own = |&at: &usize| devices.gpus.contains(&all[at]);
    let own: Set = (0..all.len()).filter(is_own).map(|at| 1 << at).sum();
    let own_links = shape.links(own);
    let pairs: usize = devices.held.iter().map(|held| held.pairs.len()).sum();
    let would_do = |set: &Set| set.count_ones() == own.count_ones() && shape.pairs(*set) >= pairs;
    let needed = |places: &[Set], least_links: u64| {
        let used = spanned(places, own);
        let closer =
            (0..1 << all.len()).filter(|set| would_do(set) && spanned(places, *set) < used);
        let as_well_linked = closer.filter(|&set| shape.links(set) >= least_links);
        as_well_linked.map(|set| spanned(places, set)).min()
    };

    let gpus = ranges(devices.gpus.iter().map(|gpu| gpu.index));
    let split = |code, message| Warning.finding(code, &devices.spec.name, message).fix(FIX);
    let over_islands = needed(&shape.islands, own_links + 1).map(|needed| {
        let message = format!(
            "GPUs {gpus} are in {} {} islands where {needed} would hold them, so their traffic takes PCIe.",
            spanned(&shape.islands, own),
            devices.gpus[0].vendor.interconnect_name()
        );
        split(Code::IslandSplit, message)
    });
    let over_numa_nodes = needed(&shape.numa_nodes, own_links).map(|needed| {
        let message = format!(
            "GPUs {gpus} are on NUMA nodes {} where {} would hold them.",
            ranges(devices.numa_nodes()),
            counted(needed, "node")
        );
        split(Code::NumaSplit, message)
    });
    over_islands.into_iter().chain(over_numa_nodes).collect()
}

struct Shape {
    /// For each GPU, its connection to each earlier one.
    links: Vec<Vec<u32>>,
    /// How many pairs each GPU has.
    pairs: Vec<usize>,
    /// The GPUs that reach each other without PCIe, in one hop or more.
    islands: Vec<Set>,
    /// Empty unless every GPU's is known.
    numa_nodes: Vec<Set>,
}

impl Shape {
    fn new(devices: &Devices, gpus: &[&Gpu]) -> Self {
        let (mut links, mut pairs, mut islands) = (Vec::new(), Vec::new(), Vec::<Set>::new());
        let mut numa_nodes: BTreeMap<Option<u32>, Set> = BTreeMap::new();
        for (at, gpu) in gpus.iter().enumerate() {
            let own = Vec::from_iter(gpus[..at].iter().map(|other| gpu.connection_to(other)));
            let is_linked = |island: &mut Set| members(*island).any(|other| own[other] > 0);
            let joined: Set = islands.extract_if(.., is_linked).sum();
            islands.push(joined | 1 << at);
            links.push(own);
            let all_pairs = devices.topology.pairs.iter();
            pairs.push(all_pairs.filter(|pair| pair.gpu == gpu.address).count());
            *numa_nodes.entry(devices.numa_node(gpu)).or_default() |= 1 << at;
        }
        if numa_nodes.contains_key(&None) {
            numa_nodes.clear();
        }
        Self {
            links,
            pairs,
            islands,
            numa_nodes: numa_nodes.into_values().collect(),
        }
    }

    fn links(&self, set: Set) -> u64 {
        let to_earlier =
            |at: usize| members(set).filter_map(move |other| self.links[at].get(other));
        let links = members(set).flat_map(to_earlier);
        links.map(|&link: &u32| u64::from(link)).sum()
    }

    fn pairs(&self, set: Set) -> usize {
        members(set).map(|at| self.pairs[at]).sum()
    }
}

fn members(set: Set) -> impl Iterator<Item = usize> {
    (0..MAX_GPUS).filter(move |at| set >> at & 1 == 1)
}

/// How many of these places have a member of the set.
fn spanned(places: &[Set], set: Set) -> usize {
    places.iter().filter(|&place| place & set != 0).count()
}
