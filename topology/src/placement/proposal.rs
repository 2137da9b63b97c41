//! Where a job that does not exist yet would go.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::node::by_kind;
use super::{Cluster, Job, Node, NodeKind, PodSet};
use crate::alignment::CrossRail;

/// A job with one pod on each of its nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobSize {
    /// How many nodes it needs.
    pub nodes: usize,
    /// How many pairs it needs on each.
    pub pairs: usize,
}

/// What one kind of node offers a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Proposal {
    /// The kind of node.
    #[serde(flatten)]
    pub kind: NodeKind,
    /// Where the job fits best. Absent if it does not fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<JobPlan>,
    /// What is in the way, in a sentence. Absent if the job fits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

/// The nodes and rails for a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobPlan {
    /// The rails on each node. Empty where rails do not matter.
    pub rails: Vec<u32>,
    /// The nodes, with those of one domain next to each other. Empty for a user who may not see every node.
    pub nodes: Vec<String>,
    /// By label, how many domains the nodes are in. A node without the label counts as one.
    pub domains: BTreeMap<String, u32>,
    /// How many of the nodes have a warning.
    pub nodes_with_warnings: u32,
}

/// One proposal for each kind of node, since a job on several kinds is misaligned.
/// `labels` names the entries of [`Node::domains`].
pub fn plan(
    nodes: &[Node],
    labels: &[String],
    cross_rail: CrossRail,
    job: JobSize,
) -> Vec<Proposal> {
    let propose = |(kind, pool): (&NodeKind, Vec<&Node>)| {
        let outcome = plan_on(&Cluster::new(&pool, cross_rail), labels, job);
        Proposal {
            kind: kind.clone(),
            obstacle: outcome.as_ref().err().cloned(),
            plan: outcome.ok(),
        }
    };
    by_kind(nodes).into_iter().map(propose).collect()
}

fn plan_on(cluster: &Cluster, labels: &[String], size: JobSize) -> Result<JobPlan, String> {
    let job = Job {
        sets: vec![PodSet {
            pods: size.nodes,
            pairs: size.pairs,
            nodes: (0..cluster.nodes.len()).map(|at| (at, 1)).collect(),
        }],
        ..Job::default()
    };
    let pods = cluster.place(&job)?.concat();
    let nodes = Vec::from_iter(pods.iter().map(|pod| cluster.nodes[pod.node]));
    let rails = pods
        .first()
        .map(|pod| pod.rails.clone())
        .unwrap_or_default();
    let domains = cluster.levels.labels().iter().map(|&label| {
        let values = BTreeSet::from_iter(nodes.iter().map(|node| node.domain(label)));
        (labels[label].clone(), values.len() as u32)
    });
    Ok(JobPlan {
        nodes: nodes.iter().map(|node| node.name.clone()).collect(),
        domains: domains.collect(),
        nodes_with_warnings: nodes.iter().filter(|node| node.has_warning(&rails)).count() as u32,
        rails,
    })
}
