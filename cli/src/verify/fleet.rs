//! Measures every rail of many idle nodes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Client, Resource, ResourceExt};
use tokio::signal::unix::{SignalKind, signal};
use topo_crds::{LEAF_GROUP_LABEL, NodeTopology, NodeTopologyStatus};
use topo_topology::{LinkLayer, Nic, Topology, counted, join, some_of};

use super::campaign::{Campaign, MAX_ROUNDS, Verdict};
use super::rails::{End, dead_rails};
use super::report::{Failure, Fault, NodeResult, RailResult, Report};
use super::reservation::Reservation;
use super::runner::{Ending, Match, Obstacle, Runner};
use crate::cluster::{Namespace, for_each, for_each_of};
use crate::find::undefined;
use crate::terminal::tell;

const RENEWAL: Duration = Duration::from_secs(30);

/// A node with GPUs that the selector picks.
struct Subject {
    name: String,
    group: Option<String>,
    topology: Topology,
    /// None if it has no healthy pair.
    end: Option<End>,
    /// Why it is not measured, or no longer.
    left_out: Option<LeftOut>,
}

enum LeftOut {
    Skipped(&'static str),
    Failed(String),
}

/// Only nodes of one kind are partners.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    gpu_model: Option<String>,
    gpus: usize,
    link_layer: Option<LinkLayer>,
    nic_model: Option<String>,
    rails: usize,
}

/// Of each kind, how many nodes there are, and the rails that any of them can use.
type Census = BTreeMap<Kind, (usize, BTreeSet<u32>)>;

impl Kind {
    /// How many rails it should have, if a NIC has never shown on its bus. Half as many is a design.
    fn usual_rails(&self, census: &Census) -> usize {
        let is_alike = |other: &Self| {
            *self
                == Self {
                    rails: self.rails,
                    ..other.clone()
                }
                && other.rails < 2 * self.rails
        };
        let alike = census.iter().filter(|(other, _)| is_alike(other));
        alike
            .max_by_key(|(_, (nodes, _))| nodes)
            .map_or(self.rails, |(other, _)| other.rails)
    }
}

pub fn measure(namespace: &Namespace, selector: Option<&str>, image: &str) -> Result<Report> {
    namespace.survey(async |client, scope| {
        let namespace = scope.unwrap_or(client.default_namespace());
        let mut subjects = subjects(&client, selector).await?;
        ensure!(
            !subjects.is_empty(),
            "no such node has GPUs and a NodeTopology"
        );
        let (mut interrupt, mut terminate) = (
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        );
        let idle = subjects.iter().filter(|it| it.left_out.is_none());
        let reservation = &Reservation::make(&client, namespace, idle.map(|it| &*it.name)).await?;
        let runner = Runner {
            client: &client,
            namespace,
            reservation,
            image,
        };
        let renew = async || loop {
            tokio::time::sleep(RENEWAL).await;
            reservation.renew().await;
        };
        let report = tokio::select! {
            report = run(&runner, &mut subjects) => report,
            never = renew() => never,
            _ = interrupt.recv() => Err(anyhow::anyhow!("interrupted")),
            _ = terminate.recv() => Err(anyhow::anyhow!("interrupted")),
        };
        if let Err(error) = runner.clear().await.and(reservation.release().await) {
            tell(&format!(
                "warning: cannot clean up ({error}); delete the ConfigMap {}",
                reservation.name
            ));
        }
        report
    })
}

/// In the order of their leaf groups.
async fn subjects(client: &Client, selector: Option<&str>) -> Result<Vec<Subject>> {
    let (mut groups, mut subjects) = (HashMap::new(), Vec::new());
    let selection = ListParams {
        label_selector: selector.map(str::to_owned),
        ..ListParams::default()
    };
    let note = |node: Node| {
        _ = groups.insert(
            node.name_any(),
            node.labels().get(LEAF_GROUP_LABEL).cloned(),
        )
    };
    for_each_of(client, &Node::url_path(&(), None), selection, note).await?;
    let keep = |object: NodeTopology| {
        let name = object.name_any();
        if let Some((group, status)) = groups
            .remove(&name)
            .zip(object.status)
            .filter(|(_, it)| !it.topology.machine.gpus.is_empty())
        {
            subjects.push(Subject {
                end: End::new(Some(name.clone()), &status).ok(),
                left_out: why_not_idle(&status).map(LeftOut::Skipped),
                topology: status.topology.outline(),
                name,
                group,
            });
        }
    };
    for_each(client, &NodeTopology::url_path(&(), None), keep)
        .await?
        .ok_or_else(|| undefined("NodeTopology"))?;
    subjects.sort_by(|a, b| (&a.group, &a.name).cmp(&(&b.group, &b.name)));
    Ok(subjects)
}

fn why_not_idle(status: &NodeTopologyStatus) -> Option<&'static str> {
    [
        (!status.is_current(), "its agent is not ready"),
        (!status.offers_pairs(), "it offers no pairs"),
        (!status.allocations.is_empty(), "pods hold its GPUs"),
        (!status.reservations.is_empty(), "a job is planned on it"),
    ]
    .into_iter()
    .find_map(|(holds, reason)| holds.then_some(reason))
}

async fn run(runner: &Runner<'_>, subjects: &mut [Subject]) -> Result<Report> {
    let (taken, mut kinds) = (
        runner.reservation.nodes_of_others().await?,
        BTreeMap::<Kind, Vec<usize>>::new(),
    );
    for (at, subject) in subjects.iter_mut().enumerate() {
        if taken.contains(&subject.name) {
            subject.left_out = Some(LeftOut::Skipped("another run of verify has reserved it"));
        } else if subject.left_out.is_none() && subject.end.is_some() {
            kinds.entry(subject.kind()).or_default().push(at);
        }
    }
    let campaign = |members: Vec<usize>| {
        let nodes = members
            .iter()
            .map(|&at| (subjects[at].group.clone(), subjects[at].rails().collect()));
        (Campaign::new(nodes), members)
    };
    let mut campaigns = Vec::from_iter(kinds.into_values().map(campaign));
    for round in 1..=MAX_ROUNDS {
        play_round(round, runner, &mut campaigns, subjects).await?;
    }

    let mut census = Census::new();
    for subject in &*subjects {
        let (nodes, rails) = census.entry(subject.kind()).or_default();
        *nodes += 1;
        rails.extend(subject.rails());
    }
    let mut results = Vec::from_iter(subjects.iter().map(|it| it.result(&census)));
    for (campaign, members) in &campaigns {
        for (verdicts, &at) in campaign.verdicts().into_iter().zip(members) {
            for (rail, verdict) in verdicts {
                subjects[at].add(&mut results[at], rail, &verdict, |partner| {
                    &subjects[members[partner]].name
                });
            }
            results[at].rails.sort_by_key(|it| it.rail);
        }
    }
    if results.iter().all(|it| it.rails.is_empty()) {
        let reasons = results.iter().map(|it| {
            format!(
                "{} ({})",
                it.node,
                it.skipped.as_deref().unwrap_or_default()
            )
        });
        bail!("no node could be measured: {}", some_of(reasons));
    }
    Ok(Report::new(results))
}

async fn play_round(
    round: usize,
    runner: &Runner<'_>,
    campaigns: &mut [(Campaign, Vec<usize>)],
    subjects: &mut [Subject],
) -> Result<()> {
    let mut tests = Vec::new();
    for (kind, (campaign, _)) in campaigns.iter_mut().enumerate() {
        tests.extend(campaign.next_round().into_iter().map(|test| (kind, test)));
    }
    let matches = Vec::from_iter(tests.iter().filter_map(|(kind, test)| {
        let end = |at: usize| subjects[campaigns[*kind].1[at]].end.as_ref();
        Some(Match {
            sender: end(test.sender)?,
            receiver: end(test.receiver)?,
            rails: &test.rails,
        })
    }));
    if matches.is_empty() {
        return Ok(());
    }
    let count = matches.len();
    tell(&format!(
        "Round {round} of at most {MAX_ROUNDS}: {} between two nodes.",
        counted(count, "test")
    ));
    let endings = runner
        .play(round, &matches, |ended| {
            tell(&format!("  {ended} of {count} done"))
        })
        .await?;
    for ((kind, test), ending) in tests.iter().zip(endings) {
        let (campaign, members) = &mut campaigns[*kind];
        match ending {
            Ending::Measured(outcomes) => test
                .rails
                .iter()
                .for_each(|rail| campaign.record(test, *rail, &outcomes[rail])),
            Ending::Broken {
                is_sender,
                obstacle,
            } => {
                let node = if is_sender {
                    test.sender
                } else {
                    test.receiver
                };
                campaign.leave_out(node);
                subjects[members[node]].left_out = Some(match obstacle {
                    Obstacle::Busy => {
                        LeftOut::Skipped("other pods have taken the resources that its Job needs")
                    }
                    Obstacle::Error(cause) => LeftOut::Failed(cause),
                });
            }
        }
    }
    Ok(())
}

impl Subject {
    fn kind(&self) -> Kind {
        let nics = self
            .topology
            .machine
            .nics
            .iter()
            .filter(|nic| nic.rail.is_some());
        Kind {
            gpu_model: self.topology.main_gpu().and_then(|gpu| gpu.model.clone()),
            gpus: self.topology.machine.gpus.len(),
            link_layer: nics.clone().find_map(|nic| nic.link_layer),
            nic_model: nics
                .clone()
                .find_map(|nic| Some(nic.location.pci_id?.to_string())),
            rails: nics.count(),
        }
    }

    fn rails(&self) -> impl Iterator<Item = u32> {
        self.end.iter().flat_map(|end| end.rails.keys().copied())
    }

    fn nic(&self, rail: u32) -> Option<&Nic> {
        self.topology
            .machine
            .nics
            .iter()
            .find(|nic| nic.rail == Some(rail))
    }

    /// What is known without a measurement.
    fn result(&self, census: &Census) -> NodeResult {
        let mut result = NodeResult {
            node: self.name.clone(),
            leaf_group: self.group.clone(),
            ..NodeResult::default()
        };
        if let Some(LeftOut::Skipped(reason)) = self.left_out {
            result.skipped = Some(reason.to_owned());
            return result;
        }
        let kind = self.kind();
        let mut dead = dead_rails(&self.topology, |rail| census[&kind].1.contains(&rail));
        let absent = kind.rails as u32..kind.usual_rails(census) as u32;
        dead.extend(absent.map(|rail| {
            (
                rail,
                "the node has fewer NICs than others like it".to_owned(),
            )
        }));
        for (rail, cause) in dead {
            let failure = Failure {
                fault: Fault::Dead,
                message: format!("rail {rail} is dead ({cause})"),
            };
            result.rails.push(RailResult {
                rail,
                gbps: None,
                failure: Some(failure),
            });
        }
        if self.end.is_none() && result.rails.is_empty() {
            result.skipped = Some("none of its pairs is on offer".to_owned());
        }
        result
    }

    fn add<'a>(
        &self,
        result: &mut NodeResult,
        rail: u32,
        verdict: &Verdict,
        name_of: impl Fn(usize) -> &'a String,
    ) {
        let nic = self.nic(rail).map(Nic::name).unwrap_or_default();
        let neighbors = self.nic(rail).map_or(&[][..], |nic| &nic.neighbors);
        let (fault, message, outcome) = match (verdict, &self.left_out) {
            (&Verdict::Passed(gbps), _) => {
                return result.rails.push(RailResult {
                    rail,
                    gbps: Some(gbps),
                    failure: None,
                });
            }
            (Verdict::Nic(outcome), _) => {
                let cable = neighbors
                    .first()
                    .map(|to| format!(", or its cable to {to}"))
                    .unwrap_or_default();
                (Fault::Nic, format!("NIC {nic}{cable}"), outcome)
            }
            (Verdict::Leaf(outcome), _) if neighbors.is_empty() => (
                Fault::Leaf,
                format!("rail {rail} fails on all nodes beside it too"),
                outcome,
            ),
            (Verdict::Leaf(outcome), _) => (
                Fault::Leaf,
                format!(
                    "leaf {}",
                    join(neighbors.iter().map(|it| it.switch_name()), " or ")
                ),
                outcome,
            ),
            (Verdict::Path(partner, outcome), _) => (
                Fault::Path,
                format!("the network path to {} on rail {rail}", name_of(*partner)),
                outcome,
            ),
            (_, Some(LeftOut::Skipped(_))) => return,
            (Verdict::Unclear(outcome), _) => (
                Fault::Unclear,
                format!("NIC {nic} or its partners"),
                outcome,
            ),
            (Verdict::Unmeasured, Some(LeftOut::Failed(cause))) => {
                let failure = Failure {
                    fault: Fault::Unmeasured,
                    message: cause.clone(),
                };
                return result.rails.push(RailResult {
                    rail,
                    gbps: None,
                    failure: Some(failure),
                });
            }
            (Verdict::Unmeasured, None) => {
                return result.skipped = Some("no idle node like it can be its partner".to_owned());
            }
        };
        let failure = Failure {
            fault,
            message: format!("{message}: {outcome}"),
        };
        result.rails.push(RailResult {
            rail,
            gbps: outcome.gbps(),
            failure: Some(failure),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_with_a_nic_too_few_lacks_a_rail_and_one_with_half_as_many_does_not() {
        let kind = |rails| Kind {
            gpu_model: None,
            gpus: 8,
            link_layer: None,
            nic_model: None,
            rails,
        };
        let census = Census::from(
            [(4, 2), (7, 1), (8, 5), (9, 1)]
                .map(|(rails, nodes)| (kind(rails), (nodes, BTreeSet::new()))),
        );
        assert_eq!(
            [4, 7, 8].map(|rails| kind(rails).usual_rails(&census)),
            [4, 8, 8]
        );
    }
}
