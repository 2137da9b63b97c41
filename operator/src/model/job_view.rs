//! A JobTopology, from the pods that have been in its job.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use topo_crds::{JobPhase, JobTopologyStatus, Member, MemberPhase, Owner};
use topo_topology::Finding;
use topo_topology::alignment::{self, Blame, CrossRail, Peer, Share};

use super::domains::Domains;
use super::placement;
use crate::records::Pod;
use crate::settings::Settings;
use crate::workload::{Coupling, Membership, ranks};

/// A job of bare pods has as many owners as pods, and its view stays while any of these does.
const MAX_OWNERS: usize = 16;

#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub name: &'a str,
    pub pod: &'a Pod,
    pub membership: &'a Membership,
    pub share: Option<&'a Share>,
    /// Why it has no plan.
    pub obstacle: Option<&'a str>,
}

impl Candidate<'_> {
    fn is_live(&self) -> bool {
        self.pod.ended.is_none()
    }
}

/// With its owners. It has every member, and may be too large to store.
pub fn of(
    candidates: Vec<Candidate>,
    domains: &Domains,
    settings: &Settings,
    cross_rail: CrossRail,
) -> Option<(JobTopologyStatus, Vec<Owner>)> {
    let pods = current_attempt(candidates);
    let workload = pods.first()?.membership.workload.clone();
    let ranks = ranks(&Vec::from_iter(
        pods.iter().map(|pod| &pod.membership.position),
    ));
    let is_independent = is_independent(&pods);

    let ranked = Vec::from_iter(pods.iter().copied().zip(ranks));
    let mut blames = alignment::roll_up(&peers(&ranked));
    if !is_independent {
        let works_alone =
            |(pod, _): &(Candidate, _)| pod.membership.coupling == Coupling::Independent;
        let coupled = Vec::from_iter(ranked.iter().copied().filter(|pod| !works_alone(pod)));
        let groups = coupled
            .chunk_by(|(a, _), (b, _)| a.membership.position.group == b.membership.position.group);
        blames
            .extend(groups.flat_map(|group| compare(&peers(group), domains, settings, cross_rail)));
    }
    // Replicas that work alone do not wait for each other.
    if !is_independent || pods.iter().all(|pod| pod.share.is_none()) {
        // A job of which nothing is known is not aligned, even if it is over.
        let is_unseen = pods.iter().all(|pod| pod.share.is_none());
        let waiting = pods
            .iter()
            .filter(|pod| pod.share.is_none() && (pod.is_live() || is_unseen));
        blames.extend(alignment::pending(waiting.map(|pod| pod.name).collect()));
    }

    let mut causes: HashMap<&str, BTreeSet<&String>> = HashMap::new();
    for Blame { finding, pods } in &blames {
        for pod in pods {
            causes.entry(pod).or_default().insert(&finding.code);
        }
    }
    let members = ranked
        .iter()
        .map(|(pod, rank)| member(pod, *rank, causes.get(pod.name)))
        .collect();
    let findings: Vec<Finding> = blames.into_iter().map(|blame| blame.finding).collect();
    let status = JobTopologyStatus {
        placement: placement::view::of(&pods),
        ..JobTopologyStatus::new(workload, phase(&pods), is_independent, members, findings)
    };
    Some((status, owners(&pods).cloned().collect()))
}

/// In the order of their ranks, and without the pods that later ones have taken over from: those
/// of an earlier run, a failed try, or a task that was over before another began.
fn current_attempt(mut pods: Vec<Candidate>) -> Vec<Candidate> {
    let newest = pods.iter().map(|pod| pod.pod.created).max().unwrap_or(0);
    pods.retain(|Candidate { pod, .. }| {
        pod.created == newest || pod.ended.is_none_or(|ended| ended > newest)
    });
    pods.sort_by_key(|pod| {
        let position = &pod.membership.position;
        let precedence = position
            .is_indexed()
            .then_some((!pod.is_live(), Reverse(pod.pod.created)));
        (position, precedence, pod.name)
    });
    pods.dedup_by(|later, first| {
        let position = &later.membership.position;
        !later.is_live() && position.is_indexed() && *position == first.membership.position
    });
    pods
}

fn is_independent(pods: &[Candidate]) -> bool {
    let mut shares = pods.iter().filter_map(|pod| pod.share).peekable();
    match pods.iter().map(|pod| pod.membership.coupling).max() {
        Some(Coupling::InStep) => false,
        Some(Coupling::IfNetworked) => {
            shares.peek().is_some() && shares.all(|share| share.nics == 0)
        }
        _ => true,
    }
}

fn peers<'a>(ranked: &[(Candidate<'a>, Option<u32>)]) -> Vec<Peer<'a>> {
    let peer = |(pod, rank): &(Candidate<'a>, _)| {
        Some(Peer {
            pod: pod.name,
            rank: *rank,
            node: pod.pod.node.as_deref()?,
            share: pod.share?,
        })
    };
    ranked.iter().filter_map(peer).collect()
}

fn compare<'a>(
    peers: &[Peer<'a>],
    domains: &Domains,
    settings: &Settings,
    cross_rail: CrossRail,
) -> Vec<Blame<'a>> {
    let nodes = peers.iter().map(|peer| peer.node).collect();
    let spread = domains
        .findings(&nodes, &settings.domain_labels)
        .into_iter();
    let mut blames = alignment::compare(peers, cross_rail);
    blames.extend(spread.map(|finding| Blame {
        finding,
        pods: Vec::new(),
    }));
    blames
}

fn member(candidate: &Candidate, rank: Option<u32>, causes: Option<&BTreeSet<&String>>) -> Member {
    let Candidate {
        name,
        pod,
        membership,
        share,
        ..
    } = *candidate;
    let plan = pod.scheduling.plan.as_ref();
    Member {
        pod: name.to_owned(),
        rank,
        role: membership.position.role.clone(),
        group: membership.position.group,
        phase: pod.phase,
        node: pod.node.as_deref().map(str::to_owned),
        gpus: share.map(|share| share.gpus).filter(|&gpus| gpus > 0),
        model: share.and_then(|share| share.model.clone()),
        rails: share.map(|share| share.rails.clone()).unwrap_or_default(),
        planned_node: plan.and_then(|plan| plan.node.clone()),
        planned_rails: plan.map(|plan| plan.rails.clone()).unwrap_or_default(),
        path: share.and_then(|share| share.path),
        alignment: share.map(|share| share.alignment),
        findings: causes
            .into_iter()
            .flatten()
            .map(|&code| code.clone())
            .collect(),
    }
}

fn phase(pods: &[Candidate]) -> JobPhase {
    if pods.iter().any(|pod| pod.pod.phase == MemberPhase::Running) {
        JobPhase::Running
    } else if pods.iter().any(Candidate::is_live) {
        JobPhase::Pending
    } else {
        JobPhase::Finished
    }
}

/// An ended pod's owner may be gone, and the garbage collector would keep taking it off the list.
fn owners<'a>(pods: &[Candidate<'a>]) -> impl Iterator<Item = &'a Owner> {
    let has_live = pods.iter().any(Candidate::is_live);
    let pods = pods.iter().filter(|pod| pod.is_live() || !has_live);
    BTreeSet::from_iter(pods.map(|pod| &pod.membership.owner))
        .into_iter()
        .take(MAX_OWNERS)
}
