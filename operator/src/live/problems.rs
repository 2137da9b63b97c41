//! What is wrong in a scope, worst first.

use std::collections::HashSet;

use topo_api::{Problem, Scope};
use topo_collectives::verdict::Verdict;
use topo_topology::fabric::follows_from_leaf;
use topo_topology::{Code, Finding, Severity};

use super::node::Node;
use super::{QueryContext, holder_is_in};
use crate::model::Holder;
use crate::records::Key;

impl<'a> QueryContext<'a> {
    /// A job's findings repeat those of its pods, and a pod's those of its node. So a scope of many
    /// nodes has the pods' only for those in no job, and one node or pod only those of a job's that it causes.
    pub(super) fn problems(&self, scope: &Scope, nodes: &[Node<'_, 'a>]) -> Vec<Problem> {
        let is_wide = scope.node.is_none() && scope.pod.is_none();
        let (mut problems, mut down_leaves) = (Vec::new(), HashSet::new());
        for node in nodes {
            let mut add = |finding, holder| {
                problems.push(Problem {
                    finding,
                    place: place(node, holder),
                })
            };
            // A node's messages may name any namespace's pods.
            let shows_node = scope.namespace.is_none() && !self.allowed.is_restricted();
            let of_node = if shows_node {
                &node.report.topology.machine.findings[..]
            } else {
                &[]
            };
            // A switch that is down is one problem, however many nodes it takes along.
            let machine = &node.report.topology.machine;
            let is_told = |it: &Finding| is_wide && follows_from_leaf(it, machine);
            let mut is_first = |it: &Finding| {
                !Code::LeafDown.matches(it) || down_leaves.insert(it.subject.clone())
            };
            for finding in of_node.iter().filter(|it| !is_told(it) && is_first(it)) {
                let gpu = node
                    .gpus()
                    .find(|gpu| finding.subject.parse().ok() == Some(gpu.address));
                add(
                    finding.clone(),
                    gpu.and_then(|gpu| node.holders_of(gpu).next()),
                );
            }
            if let Some(finding) = self.absence(node) {
                add(finding, None);
            }
            let is_listed = |holder: &&Holder| {
                holder_is_in(scope, holder) && (!is_wide || holder.job.is_none())
            };
            for holder in node.holders().filter(is_listed) {
                let is_news = |finding: &Finding| {
                    finding.severity != Severity::Info
                        && !of_node.iter().any(|known| {
                            (&known.code, &known.subject) == (&finding.code, &finding.subject)
                        })
                };
                let findings = match is_wide {
                    true => holder.share.map(|share| share.findings.clone()),
                    false => holder
                        .view(node.report)
                        .map(|view| with_caused(view.findings.clone(), holder)),
                };
                for finding in findings.into_iter().flatten().filter(is_news) {
                    add(finding, Some(holder));
                }
            }
            for gpu in node.gpus().filter(|gpu| node.is_in(scope, gpu)) {
                node.live_findings(gpu)
                    .for_each(|(finding, holder)| add(finding, holder));
            }
        }
        if is_wide {
            problems.extend(self.job_problems(scope));
        }
        problems.sort_by(|a, b| order(a).cmp(&order(b)));
        problems
    }

    fn job_problems(&self, scope: &Scope) -> impl Iterator<Item = Problem> {
        let is_in = |key: &Key| {
            self.allowed.includes(&key.namespace)
                && scope
                    .namespace
                    .as_ref()
                    .is_none_or(|wanted| **wanted == *key.namespace)
        };
        // A job that is asked for may have finished.
        let jobs = match self.key(scope, &scope.job).ok().flatten() {
            Some(key) => Vec::from_iter(self.model.job(&key).map(|job| (key, job))),
            None => Vec::from_iter(
                self.model
                    .live_jobs()
                    .filter(|(key, job)| {
                        is_in(key) && job.trouble.findings.len() + job.trouble.verdicts.len() > 0
                    })
                    .map(|(key, job)| (key.clone(), job)),
            ),
        };
        jobs.into_iter().flat_map(|(key, job)| {
            let verdicts = job
                .trouble
                .verdicts
                .iter()
                .filter(|verdict| {
                    verdict.is_open() || job.is_finished() && (verdict.ended || verdict.is_fatal())
                })
                .map(Verdict::finding);
            verdicts
                .chain(job.trouble.findings.iter().cloned())
                .map(move |finding| Problem {
                    finding,
                    place: Scope {
                        namespace: Some(key.namespace.to_string()),
                        job: Some(key.name.to_string()),
                        ..Scope::default()
                    },
                })
        })
    }

    fn absence(&self, node: &Node) -> Option<Finding> {
        let message =
            "Topo's pod on the node is not ready, so what is shown of it may be out of date.";
        let finding = Severity::Warning.finding(Code::NodeStale, "node", message);
        (!node.report.is_current).then(|| finding.fix("Look at the node, and at Topo's pod on it."))
    }
}

/// Adds the findings of the pod's job that the pod causes, and does not have itself.
fn with_caused(mut findings: Vec<Finding>, holder: &Holder) -> Vec<Finding> {
    let Some((_, job)) = holder.job else {
        return findings;
    };
    let names_it = |verdict: &&Verdict| {
        verdict.is_open()
            && verdict
                .culprits
                .iter()
                .any(|culprit| culprit.pod.as_deref() == Some(holder.name))
    };
    findings.extend(
        job.trouble
            .verdicts
            .iter()
            .filter(names_it)
            .map(Verdict::finding),
    );
    for code in job.trouble.causes.get(holder.name).into_iter().flatten() {
        if findings.iter().all(|own| own.code != *code) {
            let of_kind = job
                .trouble
                .findings
                .iter()
                .filter(|finding| finding.code == *code);
            findings.extend(
                of_kind
                    .min_by_key(|finding| finding.subject != holder.name)
                    .cloned(),
            );
        }
    }
    findings
}

fn place(node: &Node, holder: Option<&Holder>) -> Scope {
    Scope {
        node: Some(node.name.to_owned()),
        namespace: holder.map(|holder| holder.namespace.to_owned()),
        pod: holder.map(|holder| holder.name.to_owned()),
        job: holder.and_then(|holder| Some(holder.job?.0.name.to_string())),
    }
}

/// Of equal severity, what hurts a running pod comes first.
fn order(Problem { finding, place }: &Problem) -> impl Ord {
    let Scope {
        namespace,
        job,
        pod,
        node,
    } = place;
    (
        finding.severity,
        namespace.is_none(),
        namespace,
        job,
        node,
        pod,
        finding,
    )
}
