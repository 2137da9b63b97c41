//! What is wrong in a scope, worst first.

use std::collections::HashSet;

use topo_api::{Problem, Scope};
use topo_collectives::verdict::Verdict;
use topo_crds::MemberPhase;
use topo_topology::alignment::{self, Alignment, restates};
use topo_topology::fabric::follows_from_leaf;
use topo_topology::{Code, Finding, Gpu, Severity};

use super::node::{Node, caused_by, is_serious};
use super::{QueryContext, holder_is_in};
use crate::model::Holder;
use crate::records::{Key, Trouble};

impl<'a> QueryContext<'a> {
    /// A job's findings repeat those of its pods, and a pod's those of its node. So a scope of many
    /// nodes has the pods' only for those in no job, and one node or pod only those of a job's that it causes.
    pub(super) fn problems(&self, scope: &Scope, nodes: &[Node<'_, 'a>]) -> Vec<Problem> {
        let (mut problems, mut down_leaves) = (Vec::new(), HashSet::new());
        for node in nodes {
            // A switch that is down is one problem, however many nodes it takes along.
            let mut own = self.node_problems(scope, node);
            own.retain(|it| {
                !Code::LeafDown.matches(&it.finding)
                    || down_leaves.insert(it.finding.subject.clone())
            });
            problems.append(&mut own);
        }
        if is_wide(scope) {
            let of_jobs = self.job_problems(scope, &problems);
            problems.extend(of_jobs);
        } else if let Some(pod) = self
            .key(scope, &scope.pod)
            .ok()
            .flatten()
            .filter(|_| nodes.is_empty())
        {
            problems = self.problems_without_gpus(&pod);
        }
        problems.sort_by(|a, b| order(a).cmp(&order(b)));
        problems
    }

    fn node_problems(&self, scope: &Scope, node: &Node<'_, 'a>) -> Vec<Problem> {
        let machine = &node.report.topology.machine;
        let gpus = Vec::from_iter(
            node.gpus()
                .filter(|gpu| node.is_in(scope, gpu) && !node.is_hidden(gpu)),
        );
        let gpus_of = |finding| {
            gpus.iter()
                .filter(move |gpu| node.concerns(gpu, finding) == Some(true))
        };
        // A node's other messages may name any namespace's pods.
        let shows_node = scope.namespace.is_none() && !self.allowed.is_restricted();
        let is_shown = |it: &&Finding| {
            shows_node
                || it.explains_outage()
                    && gpus.iter().any(|gpu| node.concerns(gpu, it) != Some(false))
        };
        let of_node = Vec::from_iter(machine.findings.iter().filter(is_shown));
        let mut all = Vec::new();
        for &finding in of_node
            .iter()
            .filter(|it| !is_wide(scope) || !follows_from_leaf(it, machine))
        {
            let holder = gpus_of(finding).find_map(|gpu| node.users_of(gpu).next());
            let mut finding = finding.clone();
            // An admin's reason may name anybody.
            if Code::PairWithheld.matches(&finding)
                && self.allowed.is_restricted()
                && holder.is_none()
            {
                finding.message = "An admin keeps the GPU from new pods.".to_owned();
            }
            all.push(problem(node, finding, holder));
        }
        all.extend(absence(node).map(|finding| problem(node, finding, None)));
        let is_listed = |holder: &&Holder| {
            holder_is_in(scope, holder) && (!is_wide(scope) || holder.job.is_none())
        };
        for holder in node.holders().filter(is_listed) {
            let is_news = |finding: &Finding| {
                let is_same = |known: &&Finding| {
                    (&known.code, &known.subject) == (&finding.code, &finding.subject)
                };
                Alignment::of(finding) != Alignment::Aligned
                    && !Code::NodeStale.matches(finding)
                    && !of_node.iter().any(is_same)
            };
            let own = match is_wide(scope) {
                true => holder.share.map(|share| {
                    share
                        .findings
                        .iter()
                        .filter(|it| is_serious(it))
                        .cloned()
                        .collect()
                }),
                false => holder
                    .view(node.report)
                    .map(|view| with_caused(view.findings.clone(), holder)),
            };
            all.extend(
                own.into_iter()
                    .flatten()
                    .filter(is_news)
                    .map(|finding| problem(node, finding, Some(holder))),
            );
            if !is_wide(scope) {
                all.extend(verdicts_on(node, holder));
            }
        }
        for gpu in &gpus {
            all.extend(
                node.live_findings(gpu)
                    .map(|(finding, holder)| problem(node, finding, holder)),
            );
            // A pod's own findings tell of the faults of what it holds.
            let is_explained = of_node
                .iter()
                .any(|it| node.concerns(gpu, it) == Some(true) && !Code::PairWithheld.matches(it));
            if !shows_node && !is_explained && node.holders_of(gpu).next().is_none() {
                all.extend(
                    node.report
                        .topology
                        .fault_of(gpu.address)
                        .map(|code| problem(node, fault(code, gpu), None)),
                );
            }
        }
        all
    }

    /// Those of a pod that waits or has ended.
    fn problems_without_gpus(&self, pod: &Key) -> Vec<Problem> {
        let key = self.model.job_of(pod);
        let own = self
            .model
            .share(pod)
            .map_or(&[][..], |share| &share.findings);
        let mut findings = own.to_vec();
        if let Some(job) = key.as_ref().and_then(|key| self.model.job(key)) {
            let names_it = |it: &&Verdict| {
                (it.is_open() || it.ended)
                    && it
                        .culprits
                        .iter()
                        .any(|it| it.pod.as_deref() == Some(&pod.name))
            };
            findings.extend(
                job.trouble
                    .verdicts
                    .iter()
                    .filter(names_it)
                    .map(Verdict::finding),
            );
            findings.extend(caused_by(&pod.name, own, job).into_iter().cloned());
        }
        if self
            .model
            .pod(pod)
            .is_some_and(|it| it.phase == MemberPhase::Pending)
        {
            findings.extend(alignment::pending(vec![&pod.name]).map(|blame| blame.finding));
        }
        let place = Scope {
            namespace: Some(pod.namespace.to_string()),
            job: key.map(|key| key.name.to_string()),
            pod: Some(pod.name.to_string()),
            node: None,
        };
        findings
            .into_iter()
            .map(|finding| Problem {
                finding,
                place: place.clone(),
                device: None,
            })
            .collect()
    }

    /// Without those that say again what is among `known`.
    fn job_problems(&self, scope: &Scope, known: &[Problem]) -> Vec<Problem> {
        let told = HashSet::<_>::from_iter(known.iter().filter_map(
            |Problem { finding, place, .. }| {
                Some((
                    Key::new(place.namespace.as_ref()?, place.pod.as_ref()?),
                    &finding.code,
                ))
            },
        ));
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
        let mut all = Vec::new();
        for (key, job) in jobs {
            let Trouble {
                verdicts,
                findings,
                causes,
                ..
            } = &*job.trouble;
            let counts = |it: &&Verdict| job.verdict.is_some_and(|(phase, _)| phase.counts(it));
            for verdict in verdicts.iter().filter(counts) {
                let culprit = verdict.culprits.first().cloned().unwrap_or_default();
                let subject = culprit.gpu.map(|gpu| gpu.to_string());
                all.push(self.job_problem(
                    &key,
                    verdict.finding(),
                    culprit.pod,
                    culprit.node,
                    subject,
                ));
            }
            for finding in findings {
                let culprits = Vec::from_iter(
                    causes
                        .iter()
                        .filter(|(_, codes)| codes.contains(&finding.code)),
                );
                let is_told = |pod: &str| {
                    let pod = key.sibling(pod);
                    let own = self
                        .model
                        .share(&pod)
                        .map_or(&[][..], |share| &share.findings);
                    told.contains(&(pod, &finding.code)) || restates(finding, own)
                };
                if culprits.is_empty() || !culprits.iter().all(|(pod, _)| is_told(pod)) {
                    let pod = key.sibling(&finding.subject);
                    let node = self.model.pod(&pod).and_then(|pod| pod.node.as_deref());
                    let own = self
                        .model
                        .share(&pod)
                        .into_iter()
                        .flat_map(|share| &share.findings);
                    let subject = own
                        .filter(|it| it.code == finding.code)
                        .map(|it| it.subject.clone())
                        .next();
                    all.push(self.job_problem(
                        &key,
                        finding.clone(),
                        Some(finding.subject.clone()),
                        node.map(str::to_owned),
                        subject,
                    ));
                }
            }
        }
        all
    }

    /// The place has the pod and the node only while they can be opened.
    fn job_problem(
        &self,
        job: &Key,
        finding: Finding,
        pod: Option<String>,
        node: Option<String>,
        subject: Option<String>,
    ) -> Problem {
        let node = node
            .and_then(|name| Node::new(self, &name))
            .filter(Node::is_visible);
        Problem {
            finding,
            device: node
                .as_ref()
                .zip(subject)
                .and_then(|(node, subject)| node.device(&subject)),
            place: Scope {
                namespace: Some(job.namespace.to_string()),
                job: Some(job.name.to_string()),
                pod: pod.filter(|pod| self.model.pod(&job.sibling(pod)).is_some()),
                node: node.map(|node| node.name.to_owned()),
            },
        }
    }
}

fn is_wide(scope: &Scope) -> bool {
    scope.node.is_none() && scope.pod.is_none()
}

fn absence(node: &Node) -> Option<Finding> {
    let message =
        "Topo's pod on the node is not ready, so what is shown of the node may be out of date.";
    let finding = Severity::Warning.finding(Code::NodeStale, "node", message);
    (!node.report.is_current).then(|| finding.fix("Look at the node, and at Topo's pod on it."))
}

/// For a viewer who may not read the node's own findings.
fn fault(code: &str, gpu: &Gpu) -> Finding {
    Finding {
        severity: Severity::Error,
        code: code.to_owned(),
        subject: gpu.address.to_string(),
        message: "The GPU or its NIC has a fault.".to_owned(),
        fix: None,
    }
}

/// The open verdicts that name a pod.
fn verdicts_on(node: &Node, holder: &Holder) -> Vec<Problem> {
    let verdicts = holder
        .job
        .into_iter()
        .flat_map(|(_, job)| &job.trouble.verdicts);
    let of_verdict = |verdict: &Verdict| {
        let culprit = verdict
            .culprits
            .iter()
            .find(|it| it.pod.as_deref() == Some(holder.name))?;
        Some(Problem {
            device: culprit.gpu.and_then(|gpu| node.device(&gpu.to_string())),
            ..problem(node, verdict.finding(), Some(holder))
        })
    };
    verdicts
        .filter(|it| it.is_open())
        .filter_map(of_verdict)
        .collect()
}

/// Adds the findings of the pod's job that the pod causes, and does not have itself.
fn with_caused(mut findings: Vec<Finding>, holder: &Holder) -> Vec<Finding> {
    let caused = holder
        .job
        .map(|(_, job)| caused_by(holder.name, &findings, job));
    findings.extend(caused.into_iter().flatten().cloned());
    findings
}

fn problem(node: &Node, finding: Finding, holder: Option<&Holder>) -> Problem {
    Problem {
        device: node.device(&finding.subject),
        finding,
        place: Scope {
            node: Some(node.name.to_owned()),
            namespace: holder.map(|holder| holder.namespace.to_owned()),
            pod: holder.map(|holder| holder.name.to_owned()),
            job: holder.and_then(|holder| Some(holder.job?.0.name.to_string())),
        },
    }
}

/// Of equal severity, what hurts a running pod comes first.
fn order(Problem { finding, place, .. }: &Problem) -> impl Ord {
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
