//! What a plan needs to know of a node.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::alignment::CrossRail;
use crate::{LinkLayer, Pair, Severity, Topology};

/// A label's value. A node that lacks the label is a domain of its own, since it may be anywhere.
pub(super) type Domain<'a> = Result<&'a str, &'a str>;

/// A node that offers pairs.
#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    /// Its name.
    pub name: String,
    /// Which nodes it can work with.
    pub kind: NodeKind,
    /// Its pairs, in the topology's order.
    pub slots: Vec<Slot>,
    /// How many pairs the scheduler would give a new pod here, which may be fewer than are free.
    pub room: usize,
    /// Its value of each label that names a domain, such as a rack.
    pub domains: Vec<Option<String>>,
}

/// Nodes of one kind can take each other's pods.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub struct NodeKind {
    /// The GPUs' model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The link layer of the paired NICs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link_layer: Option<LinkLayer>,
    /// How many pairs a rail has. It is above 1 for partitions, and for GPUs that share a NIC.
    pub pairs_per_rail: usize,
}

/// One pair.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Slot {
    /// Its rail.
    pub rail: u32,
    /// Its NUMA node.
    pub numa_node: Option<u32>,
    /// The group of GPUs that NVLink or xGMI joins it with.
    pub island: u32,
    /// It is healthy, and no pod holds it or has been promised it.
    pub is_free: bool,
    /// A finding is about its GPU, one of its NICs, or the node as a whole.
    pub has_warning: bool,
    /// It is slow or unsteady.
    pub is_degraded: bool,
}

impl NodeKind {
    /// Whether it matters which rails a job has on such nodes.
    pub fn has_rails(&self, cross_rail: CrossRail) -> bool {
        cross_rail != CrossRail::Flat && self.link_layer != Some(LinkLayer::Efa)
    }
}

impl Node {
    /// None for a node without pairs.
    pub fn new(
        name: &str,
        topology: &Topology,
        is_taken: impl Fn(&Pair) -> bool,
        room: usize,
        domains: Vec<Option<String>>,
    ) -> Option<Self> {
        let (machine, pairs) = (&topology.machine, &topology.pairs);
        let rails = pairs.chunk_by(|a, b| a.rail == b.rail);
        let mut nics = pairs.iter().flat_map(|pair| &pair.nics);
        let kind = NodeKind {
            model: topology.main_gpu()?.model.clone(),
            link_layer: nics.find_map(|nic| machine.nic(nic)?.link_layer),
            pairs_per_rail: rails.map(<[Pair]>::len).max()?,
        };
        let islands = crate::choose::islands_of(&machine.gpus);
        let island = |pair: &Pair| machine.gpus.iter().position(|gpu| gpu.address == pair.gpu);
        let slots = Vec::from_iter(topology.degradations().into_iter().map(
            |(pair, degradation)| Slot {
                rail: pair.rail,
                numa_node: pair.numa_node,
                island: island(pair).map_or(0, |gpu| islands[gpu] as u32),
                is_free: pair.healthy && !is_taken(pair),
                has_warning: has_warning(topology, pair),
                is_degraded: degradation.is_some(),
            },
        ));
        Some(Self {
            name: name.to_owned(),
            kind,
            room: room.min(slots.iter().filter(|slot| slot.is_free).count()),
            slots,
            domains,
        })
    }

    pub(super) fn domain(&self, label: usize) -> Domain<'_> {
        let value = self.domains.get(label).and_then(Option::as_deref);
        value.ok_or(&self.name)
    }

    /// Whether a free pair on these rails has one, or any if none are given.
    pub(super) fn has_warning(&self, rails: &[u32]) -> bool {
        let mut warned = self
            .slots
            .iter()
            .filter(|slot| slot.has_warning && slot.is_free);
        warned.any(|slot| rails.is_empty() || rails.contains(&slot.rail))
    }

    /// How many of the free pairs on these rails are degraded.
    pub(super) fn degraded(&self, rails: &[u32]) -> usize {
        let slots = self.slots.iter();
        slots
            .filter(|slot| slot.is_degraded && slot.is_free && rails.contains(&slot.rail))
            .count()
    }

    pub(super) fn is_wholly_free(&self) -> bool {
        self.room == self.slots.len()
    }
}

fn has_warning(topology: &Topology, pair: &Pair) -> bool {
    let findings = topology.machine.findings.iter();
    findings
        .filter(|it| it.severity != Severity::Info)
        .any(|it| {
            pair.has(&it.subject) || !topology.pairs.iter().any(|other| other.has(&it.subject))
        })
}

/// Each kind's nodes, by name.
pub(super) fn by_kind(nodes: &[Node]) -> BTreeMap<&NodeKind, Vec<&Node>> {
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        pools.entry(&node.kind).or_default().push(node);
    }
    pools
        .values_mut()
        .for_each(|pool| pool.sort_by_key(|node| &node.name));
    pools
}
