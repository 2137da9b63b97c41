//! The pods of a job whose ranks work together, and what their nodes, logs and statuses show.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use topo_collectives::evidence::ras::Activity;
use topo_collectives::evidence::{Evidence, Failure, Notes};
use topo_collectives::verdict::{Culprit, GpuUse, activity};
use topo_topology::Gpu;
use topo_topology::samples::{Traffic, throttled};

use crate::live::{Members, Node, QueryContext};
use crate::model::{JobPod, TeamKey};
use crate::records::Key;

/// A sample may be this many seconds late before its node counts as silent.
const SLACK: i64 = 3;
/// For this many seconds after a pod is deleted, its peers' errors are taken to follow from that.
const AFTER_DELETION: i64 = 60;

pub struct Team<'n, 's, 'a> {
    context: &'s QueryContext<'a>,
    /// Those that have ended come first.
    pub pods: Vec<JobPod<'a>>,
    /// The others, if they hold GPUs.
    pub members: Members<'n, 's, 'a>,
    failures: Vec<&'a Failure>,
    /// When pods were deleted that may have gone since.
    deletions: Vec<i64>,
    /// Those of nodes that report.
    pub gpus: Vec<GpuUse<'a>>,
    pub activity: Activity,
}

/// Whether a node's samples come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contact {
    Sampled,
    /// They have been overdue since this time.
    Silent(i64),
    /// None has come to this operator.
    Unknown,
}

pub fn contact(context: &QueryContext, node: &str) -> Contact {
    let interval = context.model.settings().sample_interval.unwrap_or(0);
    match context
        .samples
        .get(node)
        .map(|it| it.received + it.interval(interval))
    {
        Some(due) if context.now <= due + SLACK => Contact::Sampled,
        Some(due) => Contact::Silent(due),
        None if context.model.is_unreachable(node) => {
            Contact::Silent(context.now - Evidence::LIFETIME)
        }
        None => Contact::Unknown,
    }
}

pub fn teams<'n, 's, 'a>(
    context: &'s QueryContext<'a>,
    job: &'a Key,
    pods: &[JobPod<'a>],
    members: &Members<'n, 's, 'a>,
) -> BTreeMap<TeamKey, Team<'n, 's, 'a>> {
    let empty = || Team {
        context,
        pods: Vec::new(),
        members: Vec::new(),
        failures: Vec::new(),
        deletions: Vec::new(),
        gpus: Vec::new(),
        activity: Activity::Unclear,
    };
    let by_name = BTreeMap::from_iter(members.iter().map(|member| (member.1.name, *member)));
    let mut teams = BTreeMap::new();
    for pod in pods {
        let team = teams.entry(pod.team.clone()).or_insert_with(empty);
        team.members
            .extend(by_name.get(pod.name).filter(|_| pod.pod.ended.is_none()));
        team.pods.push(pod.clone());
    }
    for (key, failure) in context.model.failures(job, pods) {
        teams
            .entry(key.clone())
            .or_insert_with(empty)
            .failures
            .push(failure);
    }
    for (key, time) in context.model.deletions(job, pods) {
        teams
            .get_mut(key)
            .into_iter()
            .for_each(|team| team.deletions.push(time));
    }
    for team in teams.values_mut() {
        let sampled = team
            .members
            .iter()
            .filter(|(node, _)| contact(context, node.name) == Contact::Sampled);
        team.gpus = sampled
            .flat_map(|&(node, holder)| {
                node.gpus_of(holder)
                    .map(|gpu| gpu_use(node, holder.name, gpu))
            })
            .collect();
        team.activity = activity(&team.gpus);
    }
    teams
}

fn gpu_use<'a>(node: &Node, pod: &'a str, gpu: &Gpu) -> GpuUse<'a> {
    let (sample, both_ways) = (node.sample(gpu), |traffic: Traffic| {
        traffic.tx.saturating_add(traffic.rx)
    });
    GpuUse {
        pod,
        gpu: gpu.address,
        percent: sample.and_then(|sample| sample.utilization_percent),
        network: node
            .pair(gpu)
            .and_then(|pair| Traffic::total(pair.nics.iter().map(|nic| node.traffic(nic))))
            .map(both_ways),
        links: sample.and_then(|sample| sample.links).map(both_ways),
    }
}

/// The codes of what is wrong with a GPU's hardware.
pub fn hardware_codes(node: &Node, gpu: &Gpu) -> BTreeSet<String> {
    let heat = node.sample(gpu).and_then(|sample| throttled(gpu, sample));
    node.device_codes(gpu)
        .into_iter()
        .chain(heat.map(|finding| finding.code))
        .collect()
}

impl<'a> Team<'_, '_, 'a> {
    pub fn has_pod(&self, name: &str) -> bool {
        self.pods.iter().any(|it| it.name == name)
    }

    pub fn has_several_ranks(&self) -> bool {
        self.members.len() > 1 || self.pods.iter().any(|it| it.gpus > 1) || self.pods.len() > 1
    }

    pub fn spans_nodes(&self) -> bool {
        HashSet::<_>::from_iter(self.members.iter().map(|(node, _)| node.name)).len() > 1
    }

    pub fn is_sampled(&self, pod: &JobPod) -> bool {
        pod.pod
            .node
            .as_ref()
            .is_some_and(|node| contact(self.context, node) == Contact::Sampled)
    }

    /// When the latest of its containers that run has started.
    pub fn latest_start(&self) -> Option<i64> {
        self.pods.iter().filter_map(|it| it.pod.running_since).max()
    }

    /// A time after which its hardware has shown it at work.
    pub fn worked_after(&self) -> Option<i64> {
        let interval = self.context.model.settings().sample_interval?;
        let samples = self.members.iter().filter_map(|(node, _)| node.samples);
        samples
            .map(|it| it.received - it.interval(interval))
            .min()
            .filter(|_| self.activity == Activity::Working)
    }

    /// An agent speaks only for the pods on its own node.
    pub fn notes_of(&self, pod: &JobPod<'a>) -> impl Iterator<Item = &'a Notes> + use<'a> {
        let (uid, samples) = (
            &pod.pod.uid,
            pod.pod
                .node
                .as_ref()
                .and_then(|node| self.context.samples.get(node)),
        );
        let reports = samples.into_iter().flat_map(|samples| &samples.reports);
        reports
            .filter(move |report| report.pod_uid == *uid)
            .filter_map(|report| report.notes.as_deref())
    }

    /// What has happened up to `settled` counts no more. `is_alive` tells whether all ranks have answered since a time.
    pub fn evidence(&self, settled: i64, is_alive: impl Fn(i64) -> bool) -> Evidence {
        let deletions = BTreeSet::from_iter(
            self.deletions
                .iter()
                .copied()
                .chain(self.pods.iter().filter_map(JobPod::deletion)),
        );
        // A controller deletes the others in the second in which the first has failed.
        let margin = i64::from(!self.failures.is_empty());
        let is_timely = |time: Option<i64>| {
            time.is_some_and(|time| {
                time > settled
                    && deletions
                        .range(time.saturating_sub(AFTER_DELETION)..=time.saturating_sub(margin))
                        .next()
                        .is_none()
            })
        };
        let logs = self
            .pods
            .iter()
            .flat_map(|pod| self.notes_of(pod).map(|notes| (Some(pod.name), notes)));
        let mut evidence = Notes::evidence(logs, is_timely);
        let running = HashSet::<_>::from_iter(self.members.iter().map(|(_, holder)| holder.name));
        evidence
            .setups
            .retain(|(who, _)| who.pod.as_deref().is_some_and(|pod| running.contains(pod)));
        evidence.failures.extend(
            self.failures
                .iter()
                .filter(|it| is_timely(it.time))
                .map(|&it| it.clone()),
        );
        for JobPod { name, pod, .. } in self
            .pods
            .iter()
            .filter(|it| it.gpus > 0 && self.activity != Activity::Working)
        {
            let is_wanted = pod.running_since.is_some()
                || pod.failure.as_ref().is_some_and(|it| is_timely(it.time));
            if let Some(node) = pod.node.as_deref().filter(|_| is_wanted)
                && let Contact::Silent(since) = contact(self.context, node)
                && !is_alive(since)
            {
                evidence.silent.push(Culprit {
                    pod: Some((*name).to_owned()),
                    node: Some(node.to_owned()),
                    ..Culprit::default()
                });
                evidence.is_node_lost |= self.context.model.is_unreachable(node);
            }
        }
        evidence
    }

    /// Its GPUs whose hardware has findings, each with whether that is a fault.
    pub fn findings(&self) -> Vec<(Culprit, bool)> {
        let gpus = self.members.iter().flat_map(|&(node, holder)| {
            node.gpus_of(holder)
                .map(move |gpu| (node, holder.name, gpu))
        });
        let finding = |(node, pod, gpu): (&Node, &str, &Gpu)| {
            let who = Culprit {
                pod: Some(pod.to_owned()),
                gpu: Some(gpu.address),
                ..Culprit::default()
            };
            (who, node.report.topology.fault_of(gpu.address).is_some())
        };
        gpus.filter(|(node, _, gpu)| !hardware_codes(node, gpu).is_empty())
            .map(finding)
            .collect()
    }
}
