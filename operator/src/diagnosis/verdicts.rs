//! From a job's reports and samples to its verdicts. There is no I/O here.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use topo_collectives::WrongWay;
use topo_collectives::evidence::Evidence;
use topo_collectives::evidence::ras::Activity;
use topo_collectives::verdict::{
    ContainerEvidence, Culprit, Symptoms, Thresholds, Verdict, VerdictKind, VerdictTracker,
};
use topo_topology::NicAddress;
use topo_uplink::{Question, Reply};

use super::ras::Ras;
use super::team::{Contact, Team, contact, hardware_codes, teams};
use crate::live::{Members, QueryContext, members};
use crate::model::{JobPod, TeamKey};
use crate::records::Key;

const BUSY_PERCENT: u8 = 50;
/// A job that gives no reason for more is looked at this many seconds apart.
const SLOW_ROUND: i64 = 5;
/// The nodes' clocks differ by less than this many seconds.
const SKEW: i64 = 2;

/// What is remembered of the jobs.
#[derive(Default)]
pub struct Trackers {
    jobs: HashMap<Key, JobState>,
    /// By pod UID.
    asked: HashMap<String, Asked>,
    questions: Vec<(Arc<str>, Question)>,
}

#[derive(Default)]
struct JobState {
    tracker: VerdictTracker,
    teams: BTreeMap<TeamKey, TeamState>,
    /// What has happened up to this time has had its verdict.
    settled: i64,
    next_look: Option<i64>,
}

#[derive(Default)]
struct TeamState {
    latest_start: Option<i64>,
    worked_after: Option<i64>,
    ras: Ras,
}

struct Asked {
    job: Key,
    team: TeamKey,
    pod: String,
    node: Arc<str>,
    time: i64,
}

impl Trackers {
    /// Each with the node to send it to.
    pub fn take_questions(&mut self) -> impl Iterator<Item = (Arc<str>, Question)> {
        self.questions.drain(..)
    }

    /// An agent speaks only for the pods on its own node.
    pub fn take_reply(&mut self, node: &str, reply: Reply, now: i64) {
        if let Some(asked) = self
            .asked
            .get(&reply.question.pod_uid)
            .filter(|it| *it.node == *node)
            && let Some(job) = self.jobs.get_mut(&asked.job)
            && let Some(team) = job.teams.get_mut(&asked.team)
        {
            team.ras.take(&asked.pod, reply, now);
            job.next_look = Some(now);
        }
    }
}

/// The jobs to evaluate in this second.
pub fn due_jobs(
    context: &QueryContext,
    gone_quiet: &[Arc<str>],
    trackers: &mut Trackers,
) -> HashSet<Key> {
    let model = context.model;
    let reporting = context
        .samples
        .reports()
        .filter_map(|report| model.job_of(&Key::new(&report.namespace, &report.pod)));
    let troubled = model
        .open_verdicts()
        .map(|(job, _)| job)
        .chain(model.jobs_with_failures());
    let mut jobs = HashSet::from_iter(reporting.chain(troubled.cloned()));
    jobs.extend(gone_quiet.iter().flat_map(|node| model.jobs_on(node)));
    if context.now % SLOW_ROUND == 0 {
        let with_ranks = model.live_jobs().filter(|(_, job)| {
            job.gpus > job.members || job.members > 1 && !job.trouble.is_independent
        });
        jobs.extend(with_ranks.map(|(key, _)| key.clone()));
        trackers.jobs.retain(|job, _| jobs.contains(job));
        trackers
            .asked
            .retain(|_, it| context.now - it.time < 4 * SLOW_ROUND);
    }
    let awaited = trackers.jobs.iter_mut().filter_map(|(job, state)| {
        state
            .next_look
            .take_if(|time| *time <= context.now)
            .and(Some(job))
    });
    jobs.extend(awaited.cloned());
    jobs
}

/// The job's verdicts, if they have changed.
pub fn evaluate<'a>(
    context: &QueryContext<'a>,
    job: &'a Key,
    trackers: &mut Trackers,
) -> Option<Vec<Verdict>> {
    let (model, now) = (context.model, context.now);
    let thresholds = Thresholds {
        interval: model.settings().sample_interval?,
        hang_after: model
            .settings()
            .hang_after
            .0
            .as_secs()
            .try_into()
            .unwrap_or(u32::MAX),
    };
    let pods = model.job_pods(job);
    // The view of a job that has just failed may have gone with its workload.
    let has_view = model.job(job).is_some() || pods.iter().all(|it| it.pod.ended.is_some());
    let serves = pods
        .first()
        .filter(|_| has_view && !model.is_superseded(job))?
        .membership
        .serves();
    let (nodes, mut verdicts) = (context.nodes_of(job), model.verdicts(job).to_vec());
    let mut members = members(&nodes, job);
    // Between two runs of a container, its node still reports the last one.
    members.retain(|(_, holder)| {
        holder
            .pod
            .and_then(|pod| pod.running_since)
            .is_some_and(|start| start <= now)
    });
    let teams = teams(context, job, &pods, &members);

    let state = trackers.jobs.entry(job.clone()).or_default();
    let stops = verdicts
        .iter()
        .filter(|it| it.is_fatal())
        .filter_map(Verdict::stop);
    state.settled = stops
        .map(|time| time + SKEW)
        .fold(state.settled.max(now - Evidence::LIFETIME), i64::max);
    state.teams.retain(|key, _| teams.contains_key(key));
    state.next_look = None;
    let mut symptoms = counted(
        context,
        &members,
        teams.values(),
        &mut state.tracker,
        serves,
    );
    symptoms.lacks_log = lacks_log(&verdicts, &members);
    for (key, team) in &teams {
        let own = state.teams.entry(key.clone()).or_default();
        own.follow(team);
        if team.has_several_ranks() && team.latest_start().is_some() && !model.settings().no_ras {
            for (JobPod { name, pod, .. }, address) in own.ras.questions(team, now) {
                let Some(node) = pod.node.clone() else {
                    continue;
                };
                trackers.questions.push((
                    node.clone(),
                    Question {
                        pod_uid: pod.uid.clone(),
                        address,
                    },
                ));
                trackers.asked.insert(
                    pod.uid.clone(),
                    Asked {
                        job: job.clone(),
                        team: key.clone(),
                        pod: (*name).to_owned(),
                        node,
                        time: now,
                    },
                );
            }
            let next = own.ras.poller.next_question(team.activity, now);
            state.next_look = Some(state.next_look.map_or(next, |other| other.min(next)));
            symptoms.is_undecided |= own.ras.poller.is_undecided(team.activity);
        }
        let evidence = own.evidence(team, state.settled, symptoms.has_delay(), serves);
        symptoms.is_working |= team.activity == Activity::Working && !evidence.is_quiet();
        symptoms.weigh(&evidence, |pod| team.has_pod(pod), serves);
    }
    state
        .tracker
        .look(symptoms, &mut verdicts, thresholds, now, |culprit| {
            locate(&pods, &members, culprit)
        });
    state.next_look = state
        .tracker
        .is_following()
        .then_some(now + 1)
        .or(state.next_look);
    (verdicts != model.verdicts(job)).then_some(verdicts)
}

impl TeamState {
    /// What RAS has said is of ranks that may have been replaced.
    fn follow(&mut self, team: &Team) {
        let before = std::mem::replace(&mut self.latest_start, team.latest_start());
        if self.latest_start > before || self.latest_start.is_none() {
            self.ras = Ras::default();
        }
        self.worked_after = self
            .worked_after
            .max(team.worked_after())
            .max(self.ras.poller.advanced_after());
    }

    /// A failure after which the ranks have gone on is over.
    fn evidence(&self, team: &Team, settled: i64, has_delay: bool, serves: bool) -> Evidence {
        let settled = settled.max(self.worked_after.map_or(0, |time| time - SKEW));
        let mut evidence = team.evidence(settled, |time| self.ras.poller.has_heard_all_since(time));
        evidence
            .waits
            .extend(self.ras.waits(team, &evidence, serves));
        if has_delay || !evidence.is_quiet() {
            evidence.findings = team.findings();
        }
        evidence
    }
}

/// What the profiler's counters show, or without those the hardware's.
fn counted<'t, 'n: 't, 's: 'n, 'a: 's>(
    context: &QueryContext,
    members: &Members,
    teams: impl Iterator<Item = &'t Team<'n, 's, 'a>>,
    tracker: &mut VerdictTracker,
    serves: bool,
) -> Symptoms {
    let contacts = Vec::from_iter(members.iter().map(|(node, _)| contact(context, node.name)));
    let sampled = members
        .iter()
        .zip(&contacts)
        .filter(|(_, contact)| **contact == Contact::Sampled);
    let containers = Vec::from_iter(sampled.flat_map(|((node, holder), _)| {
        let is_busy = node
            .gpus_of(holder)
            .filter_map(|gpu| node.sample(gpu))
            .any(|sample| sample.utilization_percent >= Some(BUSY_PERCENT));
        node.reports_of(holder)
            .map(move |report| ContainerEvidence { report, is_busy })
    }));
    let reports = || containers.iter().map(|evidence| evidence.report);
    // Ranks of which nothing is known yet would seem to be missing.
    let is_blind = members.is_empty()
        || contacts.contains(&Contact::Unknown)
        || reports().any(|report| report.is_new);
    let mut symptoms = Symptoms::of(if is_blind { &[] } else { &containers }, serves);
    symptoms.is_partial = is_blind || contacts.iter().any(|contact| *contact != Contact::Sampled);
    let uses_sockets = reports()
        .flat_map(|report| &report.detours)
        .any(|detour| detour.way == WrongWay::Sockets);
    if !is_blind && !uses_sockets && reports().all(|report| report.progress.is_empty()) {
        let shows_network = reports().any(|report| !report.contacts.is_empty());
        for team in teams.filter(|team| team.spans_nodes()) {
            tracker.listen(&mut symptoms, &team.gpus, shows_network, serves);
        }
    }
    symptoms
}

/// Whether the log that has shown a wrong path is no longer known.
fn lacks_log(verdicts: &[Verdict], members: &Members) -> bool {
    let wrong = verdicts
        .iter()
        .filter(|verdict| verdict.is_open() && verdict.kind == VerdictKind::WrongPath);
    wrong
        .filter_map(|verdict| verdict.culprits.first()?.pod.as_deref())
        .any(|pod| {
            members.iter().any(|(node, holder)| {
                holder.name == pod
                    && node
                        .reports_of(holder)
                        .all(|report| report.journal.is_none())
            })
        })
}

fn locate(pods: &[JobPod], members: &Members, culprit: &mut Culprit) {
    let Some(own) = pods
        .iter()
        .rfind(|it| culprit.pod.as_deref() == Some(it.name))
    else {
        return;
    };
    culprit.node = own.pod.node.as_deref().map(str::to_owned);
    let Some((node, holder)) = members.iter().find(|(_, holder)| holder.name == own.name) else {
        return;
    };
    // A log may name any GPU.
    culprit
        .gpu
        .take_if(|named| node.gpus_of(holder).all(|gpu| gpu.address != *named));
    let gpus = Vec::from_iter(
        node.gpus_of(holder)
            .filter(|gpu| culprit.gpu.is_none_or(|own| own == gpu.address)),
    );
    if let ([gpu], []) = (&gpus[..], &culprit.nics[..]) {
        let name = |nic: &NicAddress| Some(node.report.topology.machine.nic(nic)?.name());
        culprit.nics = node.route(gpu).nics.iter().filter_map(name).collect();
    }
    let nics = node.report.topology.machine.nics.iter();
    let neighbors = nics
        .filter(|nic| culprit.nics.contains(&nic.name()))
        .flat_map(|nic| &nic.neighbors);
    culprit.switch_ports = neighbors.map(ToString::to_string).collect();
    let codes = std::collections::BTreeSet::from_iter(
        gpus.into_iter().flat_map(|gpu| hardware_codes(node, gpu)),
    );
    culprit.findings = codes.into_iter().collect();
}
