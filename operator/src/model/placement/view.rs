//! What a JobTopology says of its plan.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use topo_crds::{JobPlacement, JobTopologyStatus, Member, MemberPhase, PlacementState};
use topo_topology::placement::{self, JobSize};
use topo_topology::{Code, Pair, counted, named_rails};

use super::Model;
use crate::model::job_view::Candidate;
use crate::records::{Gate, Key};
use crate::settings::PlacementMode;

const DECISION_TIME: Duration = Duration::from_secs(1);

/// None if no pod has been at Topo's gate.
pub fn of(pods: &[Candidate]) -> Option<JobPlacement> {
    let states = Vec::from_iter(pods.iter().map(|pod| (pod, state(pod))));
    states
        .iter()
        .any(|(_, state)| state.is_some())
        .then_some(())?;
    let ungated = |pod: &Candidate| {
        let cause =
            "was created without Topo's scheduling gate, which happens while the operator is down";
        (
            PlacementState::Unplanned,
            Some(format!("{} {cause}.", pod.name)),
        )
    };
    let states = states
        .into_iter()
        .map(|(pod, state)| state.unwrap_or_else(|| ungated(pod)));
    let (state, message) = states.min_by_key(|(state, message)| (*state, message.is_none()))?;
    let plans = pods
        .iter()
        .filter_map(|pod| pod.pod.scheduling.plan.as_ref());
    let rails = BTreeSet::from_iter(plans.flat_map(|plan| &plan.rails).copied());
    Some(JobPlacement {
        state,
        rails: rails.into_iter().collect(),
        message,
    })
}

fn state(candidate: &Candidate) -> Option<(PlacementState, Option<String>)> {
    let Candidate {
        name,
        pod,
        share,
        obstacle,
        ..
    } = *candidate;
    let waiting = |message: &str| Some((PlacementState::Waiting, Some(message.to_owned())));
    let plan = match pod.scheduling.gate {
        Gate::WithOthers => {
            return waiting(
                "Its pods wait at another scheduling gate, which must be removed before Topo's.",
            );
        }
        Gate::Last => {
            return waiting(
                obstacle
                    .unwrap_or("Its pods wait for their peers, or for their plan to be stored."),
            );
        }
        Gate::None => pod.scheduling.plan.as_ref()?,
    };
    let Some(planned) = &plan.node else {
        let obstacle = plan.obstacle.as_deref().unwrap_or_default();
        return Some((
            PlacementState::Unplanned,
            Some(format!("{name} has no plan. {obstacle}")),
        ));
    };
    let not_kept = |message| Some((PlacementState::NotKept, Some(message)));
    let rails = share.map_or(&[][..], |share| &share.rails);
    match pod.node.as_deref() {
        Some(node) if node != planned => not_kept(format!(
            "The scheduler put {name} on {node}, and not on {planned}."
        )),
        Some(node) if !plan.allows(rails.iter().copied()) => not_kept(format!(
            "{name} got {} on {node}, and not {}. By then a planned pair was taken or had a fault, or the kubelet chose otherwise.{}",
            named_rails(rails),
            named_rails(&plan.rails),
            if plan.required {
                " The pod cannot run there, so delete it."
            } else {
                ""
            },
        )),
        Some(_) if share.is_some_and(|share| share.gpus > 0) => Some((PlacementState::Kept, None)),
        _ => {
            let is_stuck = pod.scheduling.is_unschedulable && pod.node.is_none();
            Some((
                PlacementState::Planned,
                is_stuck.then(|| format!("The scheduler finds no node that fits {name}.")),
            ))
        }
    }
}

impl Model {
    /// Most pods leave the gate within moments, which is not worth a write of their job's view.
    pub(in crate::model) fn awaits_decision(&self, job: &Key, now: Instant) -> Option<Instant> {
        let pods = self
            .pods_by_job
            .get(job)
            .filter_map(|key| self.pods.get(key));
        let undecided = pods
            .filter(|it| it.pod.scheduling.gate == Gate::Last && it.progress.obstacle.is_none());
        let since = undecided
            .map(|it| it.progress.since)
            .min()?
            .max(self.placer.leads_since?);
        // Its pods may keep coming for long, and its view must show them meanwhile.
        let is_fresh = self.job_views.get(job).is_none() || Some(since) == self.placer.leads_since;
        Some(since + DECISION_TIME).filter(|&end| is_fresh && now < end)
    }

    /// Has the fix of `RailsDiffer` name what would work for a running job whose nodes all offer pairs.
    pub(in crate::model) fn advise_on_rails(&self, job: &Key, status: &mut JobTopologyStatus) {
        let Some(finding) = status
            .findings
            .iter_mut()
            .find(|it| Code::RailsDiffer.matches(it))
        else {
            return;
        };
        let is_odd = |member: &&Member| member.findings.contains(&finding.code);
        let group = status
            .members
            .iter()
            .find(is_odd)
            .map(|member| member.group);
        let members = status.members.iter().filter(|it| {
            Some(it.group) == group
                && matches!(it.phase, MemberPhase::Pending | MemberPhase::Running)
        });
        let mut own = BTreeMap::<_, BTreeSet<_>>::new();
        for key in members.map(|member| job.sibling(&member.pod)) {
            if let Some((pod, node)) = self
                .pod(&key)
                .and_then(|pod| Some((pod, pod.node.as_deref()?)))
            {
                own.entry(node).or_default().extend(
                    self.allocations(&key, pod)
                        .into_iter()
                        .flat_map(|held| &held.pairs),
                );
            }
        }
        let without_job = |(name, own): (&&str, &BTreeSet<&String>)| {
            let report = self
                .nodes
                .report(name)
                .filter(|report| report.is_allocating)?;
            let is_taken = |pair: &Pair| {
                !own.contains(&pair.id) && report.allocations.iter().any(|held| held.holds(pair))
            };
            placement::Node::new(name, &report.topology, is_taken, usize::MAX, Vec::new())
        };
        let nodes: Option<Vec<_>> = own.iter().map(without_job).collect();
        let pairs = own
            .values()
            .map(BTreeSet::len)
            .max()
            .filter(|&pairs| pairs > 0);
        let Some((nodes, pairs)) = nodes.zip(pairs) else {
            return;
        };
        let size = JobSize {
            nodes: nodes.len(),
            pairs,
        };
        let mut proposals = placement::plan(&nodes, &[], self.cross_rail(), size).into_iter();
        let room = match proposals.find_map(|it| it.plan) {
            Some(plan) => format!("All its nodes could give it {}.", named_rails(&plan.rails)),
            None => format!(
                "Its nodes have no common rails for {}; `kubectl topo plan --pairs {pairs} --nodes {}` looks for others.",
                counted(pairs, "pair"),
                size.nodes
            ),
        };
        let way = match self.settings.placement {
            PlacementMode::Off => "Set placement.mode to prefer, and start the job again.",
            _ => {
                "Restart the job with the pod annotation topo.io/placement=require, so that it runs only on common rails."
            }
        };
        finding.fix = Some(format!(
            "{room} {way} If its pods do not talk to each other, annotate them topo.io/independent=true."
        ));
    }
}
