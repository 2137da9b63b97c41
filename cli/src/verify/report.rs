//! The result of measuring many nodes.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;
use topo_topology::{counted, join};

use crate::output::{Format, Row, optional, sections, table};

#[derive(Serialize)]
pub struct Report {
    pub passed: bool,
    pub nodes: Vec<NodeResult>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeResult {
    pub node: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaf_group: Option<String>,
    /// Why it was left out, through no fault of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
    pub rails: Vec<RailResult>,
}

#[derive(Serialize)]
pub struct RailResult {
    pub rail: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gbps: Option<u32>,
    #[serde(flatten)]
    pub failure: Option<Failure>,
}

#[derive(Serialize)]
pub struct Failure {
    pub fault: Fault,
    pub message: String,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub enum Fault {
    Dead,
    Nic,
    Leaf,
    Path,
    Unclear,
    Unmeasured,
}

impl NodeResult {
    fn has_failed(&self) -> bool {
        self.rails.iter().any(|rail| rail.failure.is_some())
    }

    fn row(&self, rails: &BTreeSet<u32>) -> Row<String> {
        let cell = |&number: &u32| {
            let rail = self.rails.iter().find(|it| it.rail == number);
            let text = rail.map(|it| {
                if it.failure.is_some() {
                    "FAIL".to_owned()
                } else {
                    optional(it.gbps)
                }
            });
            (format!("RAIL {number}"), text.unwrap_or_default())
        };
        let mut causes = Vec::from_iter(
            self.rails
                .iter()
                .filter_map(|it| Some(it.failure.as_ref()?.message.clone())),
        );
        causes.dedup();
        causes.extend(
            self.skipped
                .iter()
                .map(|reason| format!("skipped: {reason}")),
        );
        let result = if causes.is_empty() {
            "ok".to_owned()
        } else {
            join(causes, "; ")
        };
        let names = [
            ("NODE".to_owned(), self.node.clone()),
            ("LEAF GROUP".to_owned(), optional(self.leaf_group.as_ref())),
        ];
        names
            .into_iter()
            .chain(rails.iter().map(cell))
            .chain([("RESULT".to_owned(), result)])
            .collect()
    }
}

impl Report {
    /// Those that have failed come last, where a terminal still shows them.
    pub fn new(mut nodes: Vec<NodeResult>) -> Self {
        nodes.sort_by_cached_key(|it| {
            (
                it.has_failed(),
                it.skipped.is_some(),
                it.leaf_group.clone(),
                it.node.clone(),
            )
        });
        Self {
            passed: !nodes.iter().any(NodeResult::has_failed),
            nodes,
        }
    }

    pub fn write(&self, format: Option<Format>) -> Result<String> {
        if let Some(format) = format {
            return format.write(self);
        }
        let rails =
            BTreeSet::from_iter(self.nodes.iter().flat_map(|it| &it.rails).map(|it| it.rail));
        let failed = self.nodes.iter().filter(|it| it.has_failed()).count();
        let skipped = self
            .nodes
            .iter()
            .filter(|it| !it.has_failed() && it.skipped.is_some())
            .count();
        let passed = counted(self.nodes.len() - failed - skipped, "node");
        Ok(sections([
            table(&Vec::from_iter(self.nodes.iter().map(|it| it.row(&rails))))?,
            format!("{passed} passed, {failed} failed, {skipped} skipped. Rates are in Gb/s.\n"),
        ]))
    }
}
