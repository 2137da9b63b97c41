//! What the whole fabric says of one node, and what that changes there.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::findings;
use crate::{Code, Finding, Machine, Nic, NicAddress, Severity, Topology};

/// A node's place in the fabric.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeWiring {
    /// The name of the nodes that share its leaves.
    pub leaf_group: String,
    /// How that group is cabled: `RailOptimized`, `Flat`, or `Unknown` with too few nodes.
    pub cabling: Cabling,
    /// Its cables that end on a wrong switch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub miscabled: Vec<Miscabling>,
    /// The IDs of those of its leaves to which most nodes have lost their links.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub down_leaves: Vec<String>,
}

/// Whether a group's leaves follow the rails.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Cabling {
    /// Each rail has its leaf.
    RailOptimized,
    /// One leaf has all of a node's rails, or the cables follow no pattern.
    Flat,
    /// Too few nodes know their neighbours.
    #[default]
    Unknown,
}

/// A cable that ends on a wrong switch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Miscabling {
    /// The NIC's address.
    pub nic: NicAddress,
    /// The ID of that switch.
    pub switch: String,
    /// The rail that the switch carries in the node's group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rail: Option<u32>,
    /// Where the cable ends.
    pub message: String,
    /// Which cable belongs in which port.
    pub fix: String,
}

impl Miscabling {
    pub(super) fn finding(&self, subject: impl ToString) -> Finding {
        Severity::Warning
            .finding(Code::NicMiscabled, subject, &self.message)
            .fix(&self.fix)
    }
}

impl NodeWiring {
    /// Adds the findings, and puts swapped NICs on the rails that they reach. What the NICs no longer bear out is left out.
    pub fn apply(&self, topology: &mut Topology) {
        let machine = &topology.machine;
        let reaches = |nic: &Nic, switch: &str| nic.neighbors.iter().any(|it| it.switch == switch);
        let miscabled = Vec::from_iter(self.miscabled.iter().filter(|it| {
            machine
                .nic(&it.nic)
                .is_some_and(|nic| reaches(nic, &it.switch))
        }));
        let down = machine
            .nics
            .iter()
            .flat_map(|nic| nic.neighbors.iter().filter(|it| it.down || nic.is_down()));
        let down = down
            .filter(|it| self.down_leaves.contains(&it.switch))
            .map(findings::leaf_down);
        let mut all = Vec::from_iter(miscabled.iter().map(|it| it.finding(&it.nic)).chain(down));
        all.append(&mut topology.machine.findings);
        all.sort();
        all.dedup();
        topology.machine.findings = all;

        let machine = &mut topology.machine;
        for at in 0..machine.findings.len() {
            if follows_from_leaf(&machine.findings[at], machine) {
                machine.findings[at].fix = Some(
                    "Check its switch: most nodes have lost their links to that switch.".to_owned(),
                );
            }
        }
        use_true_rails(topology, &miscabled);
    }
}

/// Whether the finding is of a NIC that is down with its whole switch, which has a finding of its own.
pub fn follows_from_leaf(finding: &Finding, machine: &Machine) -> bool {
    let is_down = |switch: &str| {
        machine
            .findings
            .iter()
            .any(|it| Code::LeafDown.matches(it) && it.subject == switch)
    };
    let nic = || machine.nic(&finding.subject.parse().ok()?);
    Code::NicDown.matches(finding)
        && nic().is_some_and(|nic| nic.neighbors.iter().any(|it| is_down(it.switch_name())))
}

/// Only where the node still has each rail once, as everything that goes by rails relies on.
fn use_true_rails(topology: &mut Topology, miscabled: &[&Miscabling]) {
    let true_rail = |nic: &Nic| {
        let rail = |switch: &String| {
            miscabled
                .iter()
                .find(|it| (&it.nic, &it.switch) == (&nic.address, switch))?
                .rail
        };
        let mut rails = nic.neighbors.iter().map(|it| rail(&it.switch));
        let first = rails.next()??;
        rails
            .all(|other| other == Some(first))
            .then_some((nic.rail?, first))
    };
    let moves = BTreeMap::from_iter(topology.machine.nics.iter().filter_map(true_rail));
    let mut reached = Vec::from_iter(moves.values());
    reached.sort_unstable();
    if !reached.into_iter().eq(moves.keys()) {
        return;
    }
    for nic in &mut topology.machine.nics {
        if let Some(&rail) = nic.rail.and_then(|own| moves.get(&own)) {
            nic.expected_rail = nic.rail.replace(rail);
        }
    }
    // A pair of several NICs goes by its first, and moves only if that changes places with another pair's first.
    let is_a_pairs = |rail: &u32| topology.pairs.iter().any(|pair| pair.rail == *rail);
    if moves
        .iter()
        .all(|(from, to)| is_a_pairs(from) == is_a_pairs(to))
    {
        for pair in &mut topology.pairs {
            pair.rail = moves.get(&pair.rail).copied().unwrap_or(pair.rail);
        }
    }
}
