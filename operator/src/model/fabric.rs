//! Each node's place in the fabric, from all nodes' neighbours.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use topo_crds::LEAF_GROUP_LABEL;
use topo_topology::Nic;
use topo_topology::alignment::CrossRail;
use topo_topology::fabric::{Cabling, Fabric, Group, Host, NodeWiring};

use super::write::NextStep;
use super::{Action, Model, Subject};
use crate::records::{Key, NodeReport};

/// A switch's ports change together, and one inference then serves all.
const GATHER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Wirings {
    wanted: HashMap<Arc<str>, NodeWiring>,
    groups: Vec<Group>,
    /// Every leaf group is flat.
    is_flat: bool,
    /// Nothing is written until then.
    pub next_round: Option<Instant>,
}

/// Whether two reports of a node differ in what the inference goes by.
pub fn differ(old: &NodeReport, new: &NodeReport) -> bool {
    fn facts(nic: &Nic) -> impl PartialEq {
        (
            nic.expected_rail.or(nic.rail),
            &nic.rdma_device,
            &nic.neighbors,
            &nic.ports,
        )
    }
    let [before, after] = [old, new].map(|report| &report.topology.machine.nics);
    before
        .iter()
        .chain(after)
        .any(|nic| !nic.neighbors.is_empty())
        && (old.is_current != new.is_current
            || !before.iter().map(facts).eq(after.iter().map(facts)))
}

impl Model {
    pub(super) fn infer_fabric(&mut self, now: Instant) {
        let mut reports = Vec::from_iter(self.nodes.reports());
        reports.sort_unstable_by_key(|(name, _)| *name);
        let hosts = reports.iter().map(|(name, report)| Host {
            name,
            nics: &report.topology.machine.nics,
            group: self
                .wirings
                .wanted
                .get(*name)
                .or(report.wiring.as_ref())
                .map(|it| &*it.leaf_group),
            is_whole: true,
            is_current: report.is_current,
        });
        let fabric = Fabric::of(&Vec::from_iter(hosts));
        let mut wanted = HashMap::new();
        for ((name, report), wiring) in reports.into_iter().zip(fabric.wirings) {
            if report.wiring != wiring {
                self.queue.add(Subject::Wiring(Key::new("", name)), now);
            }
            wanted.extend(wiring.map(|wiring| (name.clone(), wiring)));
        }
        let flat = |all: &HashMap<Arc<str>, NodeWiring>| {
            let mut names = Vec::from_iter(
                all.iter()
                    .filter(|(_, it)| it.cabling == Cabling::Flat)
                    .map(|(name, _)| name.clone()),
            );
            names.sort_unstable();
            names
        };
        let (before, after) = (flat(&self.wirings.wanted), flat(&wanted));
        // A node that knows no neighbour may have rails.
        let with_pairs = self
            .nodes
            .reports()
            .filter(|(_, report)| !report.topology.pairs.is_empty())
            .count();
        self.wirings = Wirings {
            wanted,
            groups: fabric.groups,
            is_flat: after.len() >= with_pairs.max(1),
            next_round: None,
        };
        if before != after {
            self.reconsider_jobs(now);
        }
    }

    pub(super) fn cabling_changed(&mut self, now: Instant) {
        self.wirings.next_round.get_or_insert(now + GATHER);
    }

    pub(super) fn reconsider_wiring(&mut self, node: &Key, now: Instant) {
        if self
            .nodes
            .report(&node.name)
            .is_some_and(|it| it.wiring.as_ref() != self.wirings.wanted.get(&node.name))
        {
            self.queue.add(Subject::Wiring(node.clone()), now);
        }
    }

    pub(super) fn plan_wiring(&self, node: &Key) -> NextStep {
        let wanted = self.wirings.wanted.get(&node.name);
        match self.nodes.report(&node.name) {
            // The next round queues it again.
            _ if self.wirings.next_round.is_some() => NextStep::Nothing,
            Some(report) if report.wiring.as_ref() != wanted => {
                NextStep::Do(Action::PutWiring(wanted.cloned().map(Box::new)))
            }
            _ => NextStep::Nothing,
        }
    }

    /// By the Node's label, which a cloud may have given its value.
    pub fn leaf_group(&self, node: &str) -> Option<&str> {
        self.placer.node(node)?.label(LEAF_GROUP_LABEL)
    }

    pub fn leaf_groups(&self) -> &[Group] {
        &self.wirings.groups
    }

    /// For a plan, which may use any node.
    pub fn cross_rail(&self) -> CrossRail {
        self.cross_rail_if(self.wirings.is_flat)
    }

    pub(super) fn cross_rail_among<'a>(
        &self,
        mut nodes: impl Iterator<Item = &'a Arc<str>>,
    ) -> CrossRail {
        self.cross_rail_if(nodes.all(|node| {
            self.wirings
                .wanted
                .get(node)
                .is_some_and(|it| it.cabling == Cabling::Flat)
        }))
    }

    /// Only an admin can know that rails are isolated.
    fn cross_rail_if(&self, is_flat: bool) -> CrossRail {
        match self.settings.cross_rail {
            CrossRail::Routed if is_flat => CrossRail::Flat,
            set => set,
        }
    }
}
