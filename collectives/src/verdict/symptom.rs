//! What one look at a job shows, and how to say it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use topo_topology::{Code, counted, join, ranges, some_of};

use super::index::RankIndex;
use super::{ContainerEvidence, Culprit, Verdict, VerdictKind, advice, ranking, slowness, stall};
use crate::WrongWay;
use crate::evidence::Evidence;

const MAX_CULPRITS: usize = 8;

/// At most one of each kind.
#[derive(Debug, Default)]
pub struct Symptoms {
    pub(super) stall: Option<Symptom>,
    pub(super) slowness: Option<Symptom>,
    pub(super) wrong_paths: Vec<Symptom>,
    has_profiler: bool,
    /// The profiler shows that every rank goes on, whatever RAS says.
    pub(super) is_advancing: bool,
    /// The log that has shown a wrong path is no longer known, so nothing shows that it is over.
    pub lacks_log: bool,
    /// A node has not told all that it knows, so what is absent here proves nothing.
    pub is_partial: bool,
    /// The latest samples show ranks at work that have logged a failure, so the next ones will tell.
    pub is_working: bool,
    /// Ranks may wait, and the next looks will tell.
    pub is_undecided: bool,
}

#[derive(Debug, Clone)]
pub struct Symptom {
    pub cause: Code,
    pub culprits: Vec<Culprit>,
    /// What the culprit does: a sentence without its subject.
    pub evidence: String,
    pub communicator: Option<u64>,
    /// Only for a link, whose ends the culprits are.
    pub channel: Option<u32>,
    pub is_guess: bool,
    /// How long it is known to have lasted.
    pub seconds: u32,
    /// When it began, in seconds since 1970, if its source says.
    pub since: Option<i64>,
    pub are_all_at_fault: bool,
    /// Its source shows every wait of every rank.
    pub is_complete: bool,
    /// A rank has failed, and none has timed out.
    pub is_failure: bool,
    /// A rank has failed or timed out, so the job will not get over it by waiting.
    pub is_final: bool,
    /// Its culprit has been late more than once.
    pub is_repeated: bool,
    pub quotes: Vec<String>,
}

impl Symptoms {
    /// A job that `serves` requests may wait for the next one inside an operation.
    pub fn of(containers: &[ContainerEvidence], serves: bool) -> Self {
        let index = RankIndex::new(containers);
        let has_profiler = !index.processes.is_empty();
        Self {
            stall: stall::find(&index, serves),
            slowness: slowness::find(&index),
            has_profiler,
            is_advancing: has_profiler
                && index
                    .processes
                    .iter()
                    .all(|it| it.is_running && !stall::is_still(it)),
            wrong_paths: WrongWay::ALL
                .into_iter()
                .filter_map(|way| wrong_path(containers, way))
                .collect(),
            ..Self::default()
        }
    }

    /// Whether a rank stands still or is slow.
    pub fn has_delay(&self) -> bool {
        self.stall.is_some() || self.slowness.is_some()
    }

    /// Adds what the other sources show of one set of pods that work together.
    pub fn weigh(&mut self, evidence: &Evidence, has_pod: impl Fn(&str) -> bool, serves: bool) {
        let is_own = |symptom: &mut Symptom| {
            symptom
                .culprits
                .first()
                .and_then(|it| it.pod.as_deref())
                .is_none_or(&has_pod)
        };
        let counted = self.stall.take_if(is_own);
        // RAS may be a few seconds ahead of the profiler, which then knows whom those ranks wait for.
        let is_early = self.has_profiler && counted.is_none();
        let is_overruled = |it: &Symptom| match it.cause {
            Code::RankAbsent => is_early,
            Code::RankStopped => self.is_advancing,
            _ => false,
        };
        let found = ranking::explain(evidence, counted, serves)
            .filter(|it| it.is_final || !is_overruled(it));
        let stalls = self.stall.take().into_iter().chain(found);
        self.stall = stalls.min_by_key(|it| (!it.is_final, it.is_guess, it.since));
        self.slowness = self
            .slowness
            .take()
            .map(|it| ranking::blame_hardware(it, evidence));
        self.wrong_paths
            .extend(ranking::disagreement(&evidence.setups));
    }
}

fn wrong_path(containers: &[ContainerEvidence], way: WrongWay) -> Option<Symptom> {
    let all = containers.iter().flat_map(|evidence| {
        evidence
            .report
            .detours
            .iter()
            .map(|detour| (&evidence.report.pod, detour))
    });
    let mut detours = Vec::from_iter(all.filter(|(_, detour)| detour.way == way));
    detours.sort_by_key(|(pod, detour)| (detour.rank, *pod));
    let others = match detours.len().checked_sub(1)? {
        0 => String::new(),
        count => format!(", as does that of {}", counted(count, "other rank")),
    };
    let culprits = detours
        .into_iter()
        .take(MAX_CULPRITS)
        .map(|(pod, detour)| Culprit {
            rank: Some(detour.rank),
            pod: Some(pod.clone()),
            gpu: detour.gpu,
            nics: Vec::from_iter(detour.nic.clone()),
            ..Culprit::default()
        });
    Some(Symptom::new(
        way.code(),
        culprits,
        format!("has traffic that {}{others}", way.description()),
    ))
}

impl Symptom {
    pub fn new(cause: Code, culprits: impl IntoIterator<Item = Culprit>, evidence: String) -> Self {
        let culprits = Vec::from_iter(culprits.into_iter().take(MAX_CULPRITS));
        Self {
            cause,
            culprits,
            evidence,
            communicator: None,
            channel: None,
            is_guess: false,
            seconds: 0,
            since: None,
            are_all_at_fault: false,
            is_complete: false,
            is_failure: false,
            is_final: false,
            is_repeated: false,
            quotes: Vec::new(),
        }
    }

    /// The kind of verdict, if the job will not get over it.
    pub fn outcome(&self) -> VerdictKind {
        if self.is_failure {
            VerdictKind::Failed
        } else {
            VerdictKind::Hung
        }
    }

    pub fn verdict(&self, kind: VerdictKind, since: Option<i64>) -> Verdict {
        Verdict {
            kind,
            cause: self.cause.name(),
            suspected: self.is_guess || self.is_ambiguous(),
            since: since.map(time).unwrap_or_default(),
            until: None,
            ended: false,
            message: self.message(),
            quotes: self.quotes.clone(),
            fix: Some(advice::fix(self.cause).to_owned()),
            communicator: self.communicator.map(|hash| format!("{hash:#x}")),
            channel: self.channel,
            culprits: self.culprits.clone(),
        }
    }

    /// Whether only one of its culprits need be guilty.
    pub fn is_ambiguous(&self) -> bool {
        self.culprits.len() > 1
            && self.channel.is_none()
            && WrongWay::of(self.cause).is_none()
            && !self.are_all_at_fault
    }

    fn message(&self) -> String {
        let subject = match &self.culprits[..] {
            [] => "The job".to_owned(),
            [from, to] if self.channel.is_some() => {
                format!("The link from {} to {}", describe(from), describe(to))
            }
            all @ [first, ..] if self.is_ambiguous() => {
                let ranks = BTreeSet::from_iter(all.iter().filter_map(|culprit| culprit.rank));
                let place = place(&Culprit {
                    pod: first.pod.clone(),
                    node: first.node.clone(),
                    ..Culprit::default()
                });
                let place = if all.iter().all(|other| other.pod == first.pod) {
                    place
                } else {
                    String::new()
                };
                match ranks.len() == all.len() {
                    true => format!("One of the ranks {}{place}", ranges(ranks)),
                    false => format!("One of {}{place}", counted(all.len(), "GPU")),
                }
            }
            [first, others @ ..] => {
                let mut text = describe(first);
                text[..1].make_ascii_uppercase();
                match self.are_all_at_fault && !others.is_empty() {
                    true => format!("{text}, like {},", some_of(others.iter().map(name))),
                    false => text,
                }
            }
        };
        let sick = self
            .culprits
            .iter()
            .find(|culprit| !culprit.findings.is_empty());
        let hardware = sick.map(|culprit| {
            format!(
                " The hardware of {} has {}.",
                name(culprit),
                join(&culprit.findings, ", ")
            )
        });
        format!(
            "{subject} {}.{}",
            self.evidence,
            hardware.unwrap_or_default()
        )
    }
}

pub fn time(seconds: i64) -> String {
    Timestamp::from_second(seconds)
        .unwrap_or_default()
        .to_string()
}

fn name(culprit: &Culprit) -> String {
    match culprit {
        Culprit {
            rank: Some(rank), ..
        } => format!("rank {rank}"),
        Culprit { pid: Some(pid), .. } => format!("process {pid}"),
        Culprit { gpu: Some(_), .. } => "a GPU".to_owned(),
        Culprit { pod: Some(pod), .. } => format!("pod {pod}"),
        Culprit {
            node: Some(host), ..
        } => format!("host {host}"),
        _ => "a rank".to_owned(),
    }
}

fn describe(culprit: &Culprit) -> String {
    match culprit {
        Culprit {
            rank: None,
            pid: None,
            gpu: None,
            pod: Some(_),
            node: Some(node),
            ..
        } => format!("{} on {node}", name(culprit)),
        Culprit {
            rank: None,
            pid: None,
            gpu: None,
            ..
        } => name(culprit),
        _ => name(culprit) + &place(culprit),
    }
}

fn place(culprit: &Culprit) -> String {
    let pod = culprit.pod.iter().map(|pod| format!("pod {pod}"));
    let host = join(
        pod.chain(culprit.node.iter().map(|node| format!("on {node}"))),
        " ",
    );
    let parts = [
        Some(host).filter(|host| !host.is_empty()),
        culprit.gpu.map(|gpu| format!("GPU {gpu}")),
        (!culprit.nics.is_empty()).then(|| format!("NIC {}", join(&culprit.nics, "+"))),
        (!culprit.switch_ports.is_empty())
            .then(|| format!("cabled to {}", join(&culprit.switch_ports, " and "))),
    ];
    match join(parts.into_iter().flatten(), ", ") {
        text if text.is_empty() => text,
        text => format!(" ({text})"),
    }
}
