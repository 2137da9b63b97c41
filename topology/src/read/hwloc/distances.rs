//! Distance matrices: between NUMA nodes, and NVLink or xGMI bandwidth between GPUs.

use std::collections::BTreeMap;

use super::devices::{Endpoint, Endpoints};
use super::of_type;
use crate::read::xml::Element;
use crate::{Gpu, Interconnect, NumaNode};

struct Matrix {
    indexes: Vec<u64>,
    values: Vec<u64>,
}

impl Matrix {
    /// Versions 2 and 3. An index in a matrix of mixed objects is written `PCIDev:449`.
    fn read(element: &Element) -> Option<Self> {
        let numbers = |name| -> Option<Vec<u64>> {
            let parts = element.children_named(name);
            let words = parts.flat_map(|part| part.text.split_whitespace());
            words
                .map(|word| word.rsplit(':').next()?.parse().ok())
                .collect()
        };
        Self::square(numbers("indexes")?, numbers("u64values")?)
    }

    /// Version 1 gives multiples of a base, for the nodes in the file's order.
    fn read_latencies(objects: &[&Element]) -> Option<Self> {
        let element = objects.first()?.children_named("distances").next()?;
        let base: f64 = element.parsed("latency_base")?;
        let value =
            |latency: &Element| Some((latency.parsed::<f64>("value")? * base).round() as u64);
        let indexes = of_type(objects, "NUMANode").map(|node| node.parsed("os_index"));
        let values = element.children_named("latency").map(value);
        Self::square(
            indexes.collect::<Option<_>>()?,
            values.collect::<Option<_>>()?,
        )
    }

    fn square(indexes: Vec<u64>, values: Vec<u64>) -> Option<Self> {
        let is_square = !indexes.is_empty() && indexes.len().checked_pow(2) == Some(values.len());
        is_square.then_some(Self { indexes, values })
    }

    /// Each row with its index, as pairs of the column's index and the value.
    fn rows(&self) -> impl Iterator<Item = (u64, impl Iterator<Item = (u64, u32)>)> {
        let rows = self
            .indexes
            .iter()
            .zip(self.values.chunks(self.indexes.len()));
        rows.map(|(&from, row)| {
            let values = row
                .iter()
                .map(|&value| value.try_into().unwrap_or(u32::MAX));
            (from, self.indexes.iter().copied().zip(values))
        })
    }
}

fn matrices(topology: &Element) -> impl Iterator<Item = &Element> {
    let is_matrix = |child: &&Element| child.name.starts_with("distances2");
    topology.children.iter().filter(is_matrix)
}

pub fn add_numa_distances(topology: &Element, objects: &[&Element], nodes: &mut [NumaNode]) {
    let is_latency = |matrix: &&Element| {
        let is_unnamed = matrix.attribute("name").is_none();
        matrix.has("type", "NUMANode") && (is_unnamed || matrix.has("name", "NUMALatency"))
    };
    let modern = matrices(topology).find(is_latency).and_then(Matrix::read);
    let Some(matrix) = modern.or_else(|| Matrix::read_latencies(objects)) else {
        return;
    };
    let ids: Vec<u64> = nodes.iter().map(|node| node.id.into()).collect();
    for (from, row) in matrix.rows() {
        let row: BTreeMap<u64, u32> = row.collect();
        let distances: Option<Vec<u32>> = ids.iter().map(|id| row.get(id).copied()).collect();
        if let (Ok(position), Some(distances)) = (ids.binary_search(&from), distances) {
            nodes[position].distances = distances;
        }
    }
}

pub fn add_interconnects(topology: &Element, endpoints: &Endpoints, gpus: &mut [Gpu]) {
    let is_bandwidth = |matrix: &&Element| {
        matrix.has("name", "NVLinkBandwidth") || matrix.has("name", "XGMIBandwidth")
    };
    for matrix in matrices(topology)
        .filter(is_bandwidth)
        .filter_map(Matrix::read)
    {
        for (from, row) in matrix.rows() {
            let is_source =
                |gpu: &&mut Gpu| endpoints.get(&from) == Some(&Endpoint::Gpu(gpu.address));
            let Some(gpu) = gpus.iter_mut().find(is_source) else {
                continue;
            };
            let mut by_peer = BTreeMap::<_, u32>::new();
            for (to, bandwidth) in row.filter(|&(_, bandwidth)| bandwidth > 0) {
                let peer = match endpoints.get(&to) {
                    Some(&Endpoint::Gpu(peer)) if peer != gpu.address => Some(peer),
                    Some(Endpoint::OtherDevice) => None,
                    _ => continue,
                };
                let total = by_peer.entry(peer).or_default();
                *total = total.saturating_add(bandwidth);
            }
            let interconnect = |(peer, bandwidth)| Interconnect {
                peer,
                links: None,
                megabytes_per_second: Some(bandwidth),
            };
            gpu.interconnects = by_peer.into_iter().map(interconnect).collect();
        }
    }
}
