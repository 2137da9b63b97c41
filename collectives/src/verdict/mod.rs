//! Names the rank or link that holds up a job.
//!
//! [`Symptoms`] are what one look at a job shows. A [`VerdictTracker`] makes [`Verdict`]s of those that last.

mod advice;
mod index;
mod ranking;
mod silence;
mod slowness;
mod stall;
mod symptom;
mod tracker;

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topo_topology::{Finding, PciAddress, Severity, is_false};

pub use self::index::ContainerEvidence;
pub use self::silence::{GpuUse, TALKING, activity};
pub use self::stall::STILL_SECONDS;
pub use self::symptom::Symptoms;
pub use self::tracker::{Thresholds, VerdictTracker};
use crate::evidence::Evidence;

/// What holds up a job, or has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    /// `Waiting`, which is no alarm and becomes `Hung` if it lasts; `Failed`; `Straggler`; or `WrongPath`.
    pub kind: VerdictKind,
    /// A stable name for what was found, such as `RankAbsent` or `LinkBlocked`.
    pub cause: String,
    /// The evidence fits other causes too, or several culprits.
    #[serde(default, skip_serializing_if = "is_false")]
    pub suspected: bool,
    /// When it began, in the form of RFC 3339. Empty if saved evidence does not say.
    pub since: String,
    /// When the job got over it, or its pods ended. Absent while it holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// It held until its pods ended.
    #[serde(default, skip_serializing_if = "is_false")]
    pub ended: bool,
    /// The evidence.
    pub message: String,
    /// The lines that show it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quotes: Vec<String>,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// The hash of the communicator in which it shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub communicator: Option<String>,
    /// For a link: its channel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<u32>,
    /// Up to eight, the likeliest first. For a link, its sender and its receiver.
    #[serde(default)]
    pub culprits: Vec<Culprit>,
}

/// The kinds of verdict, worst first.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum VerdictKind {
    /// Ranks have waited for longer than `collectives.hangAfter`, or until their own timeout.
    Hung,
    /// A rank has failed.
    Failed,
    /// A rank or a link slows the others.
    Straggler,
    /// Traffic takes a slower way than the hardware has.
    WrongPath,
    /// Ranks wait, as they also do for one that writes a checkpoint.
    Waiting,
}

/// One rank, and where it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Culprit {
    /// Its rank in its largest communicator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// Its pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// Its process there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// Its node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Its GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<PciAddress>,
    /// The NICs of that GPU's pair, or for a wrong path the one in use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nics: Vec<String>,
    /// The switch ports that those NICs are cabled to, as `SWITCH port PORT`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub switch_ports: Vec<String>,
    /// The codes of what is wrong with that hardware, or with its pod's if its GPU is not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<String>,
}

impl Verdict {
    /// How many a job keeps.
    pub const KEPT: usize = 5;

    /// The verdicts on saved evidence, in which any wait is a hang.
    pub fn all_of(evidence: &Evidence) -> Vec<Self> {
        let outcome = ranking::explain(evidence, None, false).map(|it| (it.outcome(), it));
        let disagreement =
            ranking::disagreement(&evidence.setups).map(|it| (VerdictKind::WrongPath, it));
        let all = outcome.into_iter().chain(disagreement);
        all.map(|(kind, symptom)| symptom.verdict(kind, symptom.since))
            .collect()
    }

    /// Whether it still holds.
    pub fn is_open(&self) -> bool {
        self.until.is_none()
    }

    /// Whether it says that the job has hung or failed.
    pub fn is_fatal(&self) -> bool {
        matches!(self.kind, VerdictKind::Hung | VerdictKind::Failed)
    }

    /// When it began, in seconds since 1970.
    pub fn start(&self) -> Option<i64> {
        seconds(&self.since)
    }

    /// When it ceased to hold.
    pub fn stop(&self) -> Option<i64> {
        seconds(self.until.as_ref()?)
    }

    /// For when its pods have ended, and no process is left to look at.
    pub fn end(&mut self, now: i64) {
        (self.until, self.ended) = (Some(symptom::time(now)), true);
        self.fix = advice::afterwards(&self.cause)
            .map(str::to_owned)
            .or(self.fix.take());
    }

    /// Whether somebody should be told.
    pub fn is_alarm(&self) -> bool {
        self.kind != VerdictKind::Waiting
    }

    /// As a line among other problems, with its kind for a code.
    pub fn finding(&self) -> Finding {
        let first = self.culprits.first().and_then(|culprit| culprit.rank);
        Finding {
            severity: match self.kind {
                VerdictKind::Hung | VerdictKind::Failed => Severity::Error,
                VerdictKind::Straggler | VerdictKind::WrongPath => Severity::Warning,
                VerdictKind::Waiting => Severity::Info,
            },
            code: self.kind.to_string(),
            subject: first.map_or("job".to_owned(), |rank| format!("rank {rank}")),
            message: match &self.until {
                Some(until) => format!("Ended at {until}. {}", self.message),
                None => self.message.clone(),
            },
            fix: self.fix.clone(),
        }
    }
}

fn seconds(time: &str) -> Option<i64> {
    Some(time.parse::<jiff::Timestamp>().ok()?.as_second())
}

impl fmt::Display for VerdictKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
