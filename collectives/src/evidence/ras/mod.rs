//! The answers of NCCL's RAS, which tell how many operations each rank has launched, and which ranks are silent.

mod json;
mod poller;
mod text;

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, Read};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub use self::json::{Counts, Rank};
pub use self::poller::{Activity, Poller};
use self::text::Text;
use super::{Absence, Absentee, Wait};
use crate::verdict::Culprit;

/// Of communicators, and of the absentees of each. Those with the fewest absentees are kept.
const MAX_WAITS: usize = 16;
const MAX_ABSENTEES: usize = 16;
const LONGEST_LINE: u64 = 4096;

/// What one answer shows. A culprit's `node` is its process's address.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// It is the same for two answers between which the job has not advanced, as far as they tell.
    pub digest: u64,
    /// It was text, which tells nothing of the communicators whose counts are equal.
    pub is_text: bool,
    /// The operations that some ranks have launched and others have not. That is normal for a moment.
    pub waits: Vec<Wait>,
}

/// Why something is no answer.
#[derive(Debug, thiserror::Error)]
pub enum AnswerError {
    /// Its JSON has another form, or ends early.
    #[error("it is not an answer of NCCL's RAS")]
    Json(#[from] serde_json::Error),
    /// Its text does.
    #[error("it is not a whole answer of NCCL's RAS")]
    Text,
}

/// One GPU of one process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Process {
    /// The address by which its peers know it.
    pub host: IpAddr,
    /// In its container.
    pub pid: u32,
    /// The GPU's number among those that its container sees.
    pub device: u32,
}

/// What matters of one communicator.
#[derive(Default)]
pub struct Communicator {
    hash: u64,
    size: u32,
    /// The operation that some lack, with how many of its kind the foremost have launched.
    awaited: Option<(String, u64)>,
    /// How many have. Text does not list them all.
    waiters: u32,
    ranks: Vec<(u32, Option<Process>, Standing)>,
    digest: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Level,
    Behind,
    Missing,
}

fn digest(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Answer {
    /// Whether a file that starts so is an answer.
    pub fn is_one(start: &[u8]) -> bool {
        let has = |text: &str| memchr::memmem::find(start, text.as_bytes()).is_some();
        has("\"communicators_count\"") || has("Job summary") && has(" runtime version ")
    }

    /// Reads JSON or text, past any lines before it.
    pub fn read(mut input: impl BufRead) -> Result<Self, AnswerError> {
        let (mut text, mut line) = (Text::default(), Vec::new());
        while !input.fill_buf().is_ok_and(|it| it.starts_with(b"{")) {
            line.clear();
            match input
                .by_ref()
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut line)
            {
                Ok(1..) => text.read(line.trim_ascii_end()),
                Ok(0) => return text.finish().ok_or(AnswerError::Text),
                Err(_) => return Err(AnswerError::Text),
            }
        }
        Ok(Self::of(&json::read(input)?))
    }

    /// From communicators that list all their ranks.
    pub fn of(communicators: &[Communicator]) -> Self {
        Self::new(communicators, 0)
    }

    /// Whether a rank does not answer.
    pub fn lacks_ranks(&self) -> bool {
        let mut absentees = self.waits.iter().flat_map(|wait| &wait.absentees);
        absentees.any(|it| it.absence == Absence::Stopped)
    }

    /// A job knows a process by its rank in its largest communicator. In one below `least_size`, a rank's number is not that.
    fn new(communicators: &[Communicator], least_size: u32) -> Self {
        let mut troubled = Vec::from_iter(
            communicators
                .iter()
                .filter(|it| it.absent().next().is_some()),
        );
        let ranks = troubled
            .iter()
            .filter(|it| it.awaited.is_some())
            .flat_map(|it| &it.ranks);
        let level = ranks.filter(|(.., it)| *it == Standing::Level);
        let ahead = HashSet::<_>::from_iter(level.filter_map(|(_, process, _)| *process));
        let mut known_as = HashMap::new();
        for communicator in communicators
            .iter()
            .filter(|it| !troubled.is_empty() && it.size >= least_size)
        {
            for (rank, process) in communicator
                .ranks
                .iter()
                .filter_map(|(rank, process, _)| Some((*rank, (*process)?)))
            {
                let known = known_as.entry(process).or_insert((communicator.size, rank));
                if communicator.size > known.0 {
                    *known = (communicator.size, rank);
                }
            }
        }
        let largest = communicators
            .iter()
            .map(|it| it.size)
            .fold(least_size, u32::max);
        let wait = |communicator: &Communicator| {
            let absentee =
                |&(own, process, standing): &(u32, Option<Process>, Standing)| Absentee {
                    who: Culprit {
                        rank: process
                            .and_then(|it| Some(known_as.get(&it)?.1))
                            .or((communicator.size == largest).then_some(own)),
                        pid: process.map(|it| it.pid),
                        node: process.map(|it| it.host.to_string()),
                        ..Culprit::default()
                    },
                    device: process.map(|it| it.device),
                    absence: if standing == Standing::Missing {
                        Absence::Stopped
                    } else {
                        Absence::NotEntered
                    },
                    is_waiting: standing == Standing::Behind
                        && process.is_some_and(|it| ahead.contains(&it)),
                };
            let mut absent = Vec::from_iter(communicator.absent());
            absent.sort_by_cached_key(|(rank, process, it)| {
                (
                    *it != Standing::Missing,
                    process.is_some_and(|it| ahead.contains(&it)),
                    *rank,
                )
            });
            communicator.wait(
                absent
                    .into_iter()
                    .take(MAX_ABSENTEES)
                    .map(absentee)
                    .collect(),
            )
        };
        let is_last_word =
            |it: &Communicator| it.size == largest && it.missing() * 2 > it.size as usize;
        let may_be_over = troubled.iter().any(|it| is_last_word(it));
        let waits_elsewhere = |(_, process, it): &(u32, Option<Process>, Standing)| {
            *it == Standing::Behind && process.is_some_and(|it| ahead.contains(&it))
        };
        troubled.sort_by_cached_key(|it| {
            (
                it.absent().all(waits_elsewhere),
                it.absent().count(),
                it.hash,
            )
        });
        let waits = troubled
            .into_iter()
            .take(MAX_WAITS)
            .map(wait)
            .map(|it| Wait {
                may_be_over: it.may_be_over || may_be_over,
                ..it
            });
        Self {
            digest: communicators
                .iter()
                .map(|it| it.digest)
                .fold(0, u64::wrapping_add),
            is_text: false,
            waits: waits.collect(),
        }
    }
}

impl Communicator {
    fn absent(&self) -> impl Iterator<Item = &(u32, Option<Process>, Standing)> {
        self.ranks.iter().filter(|(.., it)| *it != Standing::Level)
    }

    fn missing(&self) -> usize {
        self.absent()
            .filter(|(.., it)| *it == Standing::Missing)
            .count()
    }

    fn wait(&self, absentees: Vec<Absentee>) -> Wait {
        let name = self.awaited.as_ref().map(|(name, _)| name.as_str());
        let operation = self
            .awaited
            .as_ref()
            .map(|(name, count)| format!("{name} number {count} of "));
        let missing = self.missing();
        Wait {
            operation: format!(
                "{}communicator {:#x}",
                operation.unwrap_or_default(),
                self.hash
            ),
            communicator: Some(self.hash),
            waiters: self.waiters,
            absentees,
            is_broadcast: missing == 0
                && match name {
                    Some(text::ANY_KIND) => self.absent().all(|(rank, ..)| *rank == 0),
                    name => name == Some("Broadcast"),
                },
            may_be_over: missing * 2 > self.size as usize,
            ..Wait::default()
        }
    }
}
