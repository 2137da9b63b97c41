//! What is known of a job that hangs or has failed, in one form whatever its source.

pub mod flight_recorder;
mod notes;
mod pickle;
pub mod ras;
mod watchdog;

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use topo_topology::printable;

pub use self::notes::{Notes, Setup};
pub(crate) use self::watchdog::{Position, Timeout};
use crate::verdict::Culprit;

/// Of a line that is quoted, in bytes.
const LONGEST_QUOTE: usize = 400;

/// All of it, for one job.
#[derive(Debug, Clone, Default)]
pub struct Evidence {
    /// The operations in which ranks wait.
    pub waits: Vec<Wait>,
    /// In the order in which they were found.
    pub failures: Vec<Failure>,
    /// The ranks that have waited until their timeout.
    pub timed_out: BTreeSet<u32>,
    /// How each host has set up the network.
    pub setups: Vec<(Culprit, Setup)>,
    /// The pods whose nodes have stopped reporting.
    pub silent: Vec<Culprit>,
    /// Kubernetes has lost one of those nodes too.
    pub is_node_lost: bool,
    /// The job's GPUs whose hardware has findings, each with whether that is a fault.
    pub findings: Vec<(Culprit, bool)>,
}

/// One operation that some ranks have entered, and that does not end.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    /// Such as `operation 57 (ALLREDUCE) of process group 0`.
    pub operation: String,
    /// The communicator's hash.
    pub communicator: Option<u64>,
    /// How many ranks wait.
    pub waiters: u32,
    /// The ranks that they wait for.
    pub absentees: Vec<Absentee>,
    /// An idle server waits in such an operation for its next request.
    pub is_broadcast: bool,
    /// Most ranks have gone, as they also have while the last one saves a job's result.
    pub may_be_over: bool,
    /// The source shows every wait of every rank, so each absentee that waits for nobody is at fault.
    pub is_complete: bool,
    /// When it began, in seconds since 1970.
    pub since: Option<i64>,
    /// A line that shows it.
    pub quote: Option<String>,
}

/// A rank that others wait for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Absentee {
    /// Who it is.
    pub who: Culprit,
    /// Its GPU's number among those that its container sees.
    pub device: Option<u32>,
    /// How it is missed.
    pub absence: Absence,
    /// It waits for others itself.
    pub is_waiting: bool,
}

/// How a rank is missed. The surest comes first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Absence {
    /// Its process does not answer.
    Stopped,
    /// It has called this instead.
    Different(String),
    /// Its peers have finished an operation that it has not.
    Unfinished,
    /// It has queued the operation, and its GPU has not begun it.
    NotStarted,
    /// It has not entered the operation.
    NotEntered,
    /// It is a member that has not timed out.
    NotWaiting,
    /// Nothing is known of it.
    Unheard,
}

/// Something that has gone wrong with one rank, pod or node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// What it is.
    pub kind: FailureKind,
    /// Whom it befell.
    pub who: Culprit,
    /// The address at the other end.
    pub peer: Option<String>,
    /// Otherwise the program may have caught it and gone on.
    pub is_fatal: bool,
    /// In seconds since 1970.
    pub time: Option<i64>,
    /// The line that tells of it.
    pub quote: String,
}

/// The kinds of failure. One that tends to cause others comes before them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum FailureKind {
    /// Its pod was evicted or preempted.
    Evicted,
    /// The kernel has killed it for memory.
    HostMemory,
    /// It could not allocate memory on its GPU.
    GpuMemory,
    /// A call to CUDA or HIP has failed.
    GpuError,
    /// A signal has ended it.
    Killed,
    /// It could not register memory with its NIC.
    Registration,
    /// Its NIC could not reach the memory.
    Dma,
    /// Its NIC could not connect to another.
    Connection,
    /// Its NIC has had no acknowledgement from another.
    Transfer,
    /// It has ended with an error.
    Exit,
}

impl FailureKind {
    /// Of a process that has ended badly, by a signal or without one.
    pub fn of_signal(signal: Option<u32>) -> Self {
        match signal {
            // PyTorch's watchdog aborts a rank that has timed out, and a launcher ends the others.
            None | Some(0 | 6 | 15 | 32..) => Self::Exit,
            Some(_) => Self::Killed,
        }
    }
}

impl Failure {
    /// One that Kubernetes tells of.
    pub fn of_pod(kind: FailureKind, time: i64, quote: String) -> Self {
        Self {
            kind,
            who: Culprit::default(),
            peer: None,
            is_fatal: true,
            time: Some(time),
            quote,
        }
    }
}

impl Evidence {
    /// For this many seconds a failure or a timeout stands for the state of a job that shows nothing newer.
    pub const LIFETIME: i64 = 600;

    /// Whether nothing waits, has failed or is silent.
    pub fn is_quiet(&self) -> bool {
        self.waits.is_empty() && self.failures.is_empty() && self.silent.is_empty()
    }
}

/// A tenant's text, made fit to be shown.
pub fn quote(text: &str) -> String {
    printable(text[..text.floor_char_boundary(LONGEST_QUOTE)].trim())
}

fn rank(rank: u32) -> Culprit {
    Culprit {
        rank: Some(rank),
        ..Culprit::default()
    }
}

/// The ranks whose call is not the commonest, each with its call. In a tie all are odd.
fn odd_calls<'a>(calls: &[(u32, &'a str)]) -> Vec<(u32, &'a str)> {
    let mut counts = HashMap::<_, usize>::new();
    for (_, call) in calls {
        *counts.entry(*call).or_default() += 1;
    }
    let most = counts.values().copied().max().unwrap_or(0);
    let is_tie = counts.values().filter(|&&count| count == most).count() > 1;
    calls
        .iter()
        .copied()
        .filter(|(_, call)| is_tie || counts[call] < most)
        .collect()
}

/// Whether ranks may rightly give an operation different sizes, and finish it at different times.
fn is_uneven(operation: &str) -> bool {
    let name = operation.to_ascii_lowercase().replace('_', "");
    !["allreduce", "allgather", "reducescatter", "barrier"]
        .iter()
        .any(|even| name.contains(even))
}
