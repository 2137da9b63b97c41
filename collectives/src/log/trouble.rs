//! The lines that tell of a timeout or a failure: PyTorch's, the launchers', and the library's warnings.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};

use super::cursor::Cursor;
use super::header;
use crate::evidence::{Failure, FailureKind, Notes, Position, Setup, Timeout, quote};
use crate::verdict::Culprit;

#[derive(Clone, Copy)]
enum Mark {
    Timeout,
    Status,
    Error(FailureKind),
    Warning,
    /// torchrun's summary, whose next lines name the first rank that failed.
    RootCause,
    Srun,
    Mpirun,
    Folded,
}

/// How Ray ends a line that stands for several.
const FOLDED: &str = "x across cluster]";

const MARKS: [(&str, Mark); 16] = [
    (
        "Watchdog caught collective operation timeout",
        Mark::Timeout,
    ),
    ("ast enqueued work: ", Mark::Status),
    ("ast enqueued NCCL work: ", Mark::Status),
    ("CUDA out of memory", Mark::Error(FailureKind::GpuMemory)),
    ("HIP out of memory", Mark::Error(FailureKind::GpuMemory)),
    ("CUDA error: ", Mark::Error(FailureKind::GpuError)),
    ("HIP error: ", Mark::Error(FailureKind::GpuError)),
    (
        "Memory access fault by GPU",
        Mark::Error(FailureKind::GpuError),
    ),
    (" NCCL WARN ", Mark::Warning),
    ("Root Cause (first observed failure)", Mark::RootCause),
    ("  host      : ", Mark::RootCause),
    ("  rank      : ", Mark::RootCause),
    ("  exitcode  : ", Mark::RootCause),
    ("srun: error: ", Mark::Srun),
    ("noticed that process rank ", Mark::Mpirun),
    (FOLDED, Mark::Folded),
];

static FINDER: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    // Only this kind of match is searched with vector instructions.
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(MARKS.map(|(text, _)| text))
        .ok()
});

#[derive(Default)]
pub struct Troubles {
    pub notes: Notes,
    pub changes: u64,
    /// By their position among the failures, the host, process and device of those from a warning.
    pub speakers: HashMap<usize, (String, u32, u32)>,
    failures: HashMap<(FailureKind, Who), usize>,
    positions: HashMap<(u32, Option<String>), usize>,
    /// Within torchrun's summary.
    root_cause: Option<Culprit>,
    /// The failures and positions that have yet to be given a time.
    undated: HashSet<Undated>,
}

/// A rank, a host and a process, as far as a line names them.
type Who = (Option<u32>, Option<String>, Option<u32>);

#[derive(PartialEq, Eq, Hash)]
enum Undated {
    Failure(usize),
    Position(usize),
}

pub fn is_folded(line: &[u8]) -> bool {
    contains(line, FOLDED)
}

pub fn has_mark(line: &[u8]) -> bool {
    FINDER.as_ref().is_some_and(|finder| finder.is_match(line))
}

impl Troubles {
    /// How many failures and positions it holds.
    pub fn count(&self) -> usize {
        self.notes.failures.len() + self.notes.positions.len()
    }

    /// Leaves only what it knows of the network.
    pub fn clear(&mut self) {
        let notes = Notes {
            setups: std::mem::take(&mut self.notes.setups),
            ..Notes::default()
        };
        *self = Self {
            notes,
            changes: self.changes + 1,
            ..Self::default()
        };
    }

    pub fn read(&mut self, line: &[u8]) {
        let Some(found) = FINDER.as_ref().and_then(|finder| finder.find(line)) else {
            return;
        };
        let ((text, mark), rest) = (
            MARKS[found.pattern().as_usize()],
            Cursor(&line[found.end()..]),
        );
        let kept = match mark {
            Mark::Timeout => self.timeout(line, rest),
            Mark::Status => self.status(line, rest),
            Mark::Error(kind) => {
                let kind = if rest.0.starts_with(b"out of memory") {
                    FailureKind::GpuMemory
                } else {
                    kind
                };
                let is_fatal = is_uncaught(line) || text.starts_with("Memory");
                self.fail(kind, rank_of(line), line, is_fatal).map(drop)
            }
            Mark::Warning => self.warning(line, rest),
            Mark::RootCause => self.root_cause(text, line, rest),
            Mark::Srun => self.srun(line, rest),
            Mark::Mpirun => self.mpirun(line, rest),
            Mark::Folded => None,
        };
        self.notes.is_folded |= is_folded(line);
        self.changes += u64::from(kept.is_some());
    }

    pub fn setup(&mut self, host: &str) -> &mut Setup {
        self.notes.setups.entry(host.to_owned()).or_default()
    }

    /// Gives what has been kept since the last call this time, which is asked for only if there is any.
    pub fn date(&mut self, time: impl FnOnce() -> Option<i64>) {
        let time = (!self.undated.is_empty()).then(time).flatten();
        for undated in self.undated.drain() {
            match undated {
                Undated::Failure(failure) => self.notes.failures[failure].time = time,
                Undated::Position(position) => self.notes.positions[position].time = time,
            }
        }
    }

    fn timeout(&mut self, line: &[u8], mut rest: Cursor) -> Option<()> {
        let number = number_after(&mut rest, "SeqNum=").unwrap_or(0);
        rest.skip_past("OpType=")?;
        let operation = rest.take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let timeout = Timeout {
            number,
            operation: quote(&String::from_utf8_lossy(operation)),
            elements: number_after(&mut rest.clone(), "NumelIn=").unwrap_or(0) as u64,
            seconds: (number_after(&mut rest, "Timeout(ms)=").unwrap_or(0) / 1000) as u32,
            quote: quoted(line),
        };
        let position = self.position(watchdog_rank(line)?, None);
        position
            .timeout
            .is_none()
            .then(|| position.timeout = Some(timeout))
    }

    /// It names the group of a timeout that its rank has just told of.
    fn status(&mut self, line: &[u8], mut rest: Cursor) -> Option<()> {
        let (rank, queued) = (watchdog_rank(line)?, number_after(&mut rest, "")?);
        let completed = number_after(&mut rest, "work: ")?;
        let mut tag = Cursor(line);
        let name = tag
            .skip_past("PG GUID ")
            .or_else(|| tag.skip_past("[PG "))
            .map(|()| tag.word());
        let group = name.map(|name| quote(&String::from_utf8_lossy(name).replace('(', " (")));
        let unnamed = self
            .positions
            .get(&(rank, None))
            .filter(|_| !contains(line, "dump signal"));
        let timeout = unnamed.and_then(|&at| self.notes.positions[at].timeout.take());
        let position = self.position(rank, group);
        position.counts.get_or_insert((queued, completed));
        position.timeout = position.timeout.take().or(timeout);
        Some(())
    }

    fn position(&mut self, rank: u32, group: Option<String>) -> &mut Position {
        let all = &mut self.notes.positions;
        let at = *self
            .positions
            .entry((rank, group.clone()))
            .or_insert_with(|| {
                self.undated.insert(Undated::Position(all.len()));
                all.push(Position {
                    rank,
                    group,
                    ..Position::default()
                });
                all.len() - 1
            });
        &mut all[at]
    }

    /// Most warnings are harmless, or only follow another rank's failure.
    fn warning(&mut self, line: &[u8], rest: Cursor) -> Option<()> {
        let has = |text| contains(rest.0, text);
        let status = || {
            number_after(&mut rest.clone(), "status=")
                .or(number_after(&mut rest.clone(), "with error "))
        };
        let kind = match () {
            () if has("Got completion") => {
                match (status(), has("RETRY_EXC_ERR"), has("LOC_PROT_ERR")) {
                    (Some(12), ..) | (_, true, _) => FailureKind::Transfer,
                    (Some(4), ..) | (.., true) => FailureKind::Dma,
                    _ => return None,
                }
            }
            () if has("ibv_modify_qp failed") => FailureKind::Connection,
            () if has("Call to ibv_reg_") && has("Cannot allocate memory") => {
                FailureKind::Registration
            }
            () if has("uda failure") && has("out of memory") => FailureKind::GpuMemory,
            () => return None,
        };
        let speaker = header::of_warning(line)?;
        let host = String::from_utf8_lossy(speaker.host).into_owned();
        let word_after = |text| {
            let mut rest = rest;
            rest.skip_past(text)?;
            let word =
                rest.take_while(|byte| byte.is_ascii_alphanumeric() || b"_.-:".contains(&byte));
            Some(quote(&String::from_utf8_lossy(word)))
        };
        let nic = word_after(" hca ").or(word_after("on dev "));
        let who = Culprit {
            node: Some(host.clone()),
            pid: Some(speaker.pid),
            nics: Vec::from_iter(nic.and_then(|name| Some(name.split(':').next()?.to_owned()))),
            ..Culprit::default()
        };
        let at = self.fail(kind, who, line, kind != FailureKind::GpuMemory)?;
        self.notes.failures[at].peer = word_after("from peer ").or(word_after("remote GID "));
        self.speakers
            .insert(at, (host, speaker.pid, speaker.device));
        Some(())
    }

    fn root_cause(&mut self, mark: &str, line: &[u8], mut rest: Cursor) -> Option<()> {
        match mark.split_whitespace().next()? {
            "Root" => self.root_cause = Some(Culprit::default()),
            "host" => {
                self.root_cause.as_mut()?.node = Some(quote(&String::from_utf8_lossy(rest.word())))
            }
            "rank" => self.root_cause.as_mut()?.rank = rest.number(),
            _ => {
                let (who, code) = (self.root_cause.take()?, number_after(&mut rest, "")?);
                return self.exit(who, (code < 0).then(|| code.unsigned_abs() as u32), line);
            }
        }
        None
    }

    /// `HOST: task N: WHAT`. Several tasks that end together are the launcher's doing.
    fn srun(&mut self, line: &[u8], mut rest: Cursor) -> Option<()> {
        let host = rest.take_while(|byte| byte != b':');
        rest.eat(": task ")?;
        let who = Culprit {
            rank: rest.number(),
            node: Some(quote(&String::from_utf8_lossy(host))),
            ..Culprit::default()
        };
        rest.eat(": ")?;
        match rest.word() {
            b"Out" => self
                .fail(FailureKind::HostMemory, who, line, true)
                .map(drop),
            b"Killed" | b"Segmentation" | b"Bus" => self.exit(who, Some(9), line),
            b"Exited" | b"Aborted" => self.exit(who, None, line),
            _ => None,
        }
    }

    /// `N with PID P on node HOST exited on signal S`.
    fn mpirun(&mut self, line: &[u8], mut rest: Cursor) -> Option<()> {
        let rank = rest.number();
        rest.skip_past("on node")?;
        let who = Culprit {
            rank,
            node: Some(quote(&String::from_utf8_lossy(rest.word()))),
            ..Culprit::default()
        };
        self.exit(
            who,
            Some(number_after(&mut rest, "on signal ")? as u32),
            line,
        )
    }

    fn exit(&mut self, who: Culprit, signal: Option<u32>, line: &[u8]) -> Option<()> {
        self.fail(FailureKind::of_signal(signal), who, line, true)
            .map(drop)
    }

    /// Of one rank's failures of one kind, the first fatal one stays, or else the latest.
    fn fail(
        &mut self,
        kind: FailureKind,
        who: Culprit,
        line: &[u8],
        is_fatal: bool,
    ) -> Option<usize> {
        let all = &mut self.notes.failures;
        let at = *self
            .failures
            .entry((kind, (who.rank, who.node.clone(), who.pid)))
            .or_insert(all.len());
        let failure = Failure {
            kind,
            who,
            peer: None,
            is_fatal,
            time: None,
            quote: quoted(line),
        };
        match all.get_mut(at) {
            Some(known) if known.is_fatal => return None,
            Some(known) => *known = failure,
            None => all.push(failure),
        }
        self.undated.insert(Undated::Failure(at));
        Some(at)
    }
}

fn contains(line: &[u8], text: &str) -> bool {
    memchr::memmem::find(line, text.as_bytes()).is_some()
}

fn quoted(line: &[u8]) -> String {
    quote(&String::from_utf8_lossy(line))
}

/// It may be -1.
fn number_after(rest: &mut Cursor, text: &str) -> Option<i64> {
    rest.skip_past(text)?;
    str::from_utf8(rest.take_while(|byte| byte.is_ascii_digit() || byte == b'-'))
        .ok()?
        .parse()
        .ok()
}

/// PyTorch prints an exception that nothing has caught as `[rankN]: NAME: TEXT`. Its logger puts more before the name.
fn is_uncaught(line: &[u8]) -> bool {
    let mut rest = Cursor(line);
    let name = rest
        .skip_past("[rank")
        .and_then(|()| rest.skip_past("]: "))
        .map(|()| rest.word());
    name.is_some_and(|name| name.ends_with(b"Error:"))
}

fn bracketed_rank(line: &[u8]) -> Option<u32> {
    let mut rest = Cursor(line);
    rest.skip_past("[rank")?;
    rest.number_below(crate::MAX_RANKS, "]")
}

/// From PyTorch's `[rankN]`, or else the label of srun or mpirun.
fn rank_of(line: &[u8]) -> Culprit {
    let label = || {
        let mut rest = Cursor(line.trim_ascii_start());
        match rest.eat("[1,") {
            Some(()) => rest
                .eat("mpirank:")
                .or(Some(()))
                .and_then(|()| rest.number()),
            None => rest.number_below(crate::MAX_RANKS, ": "),
        }
    };
    Culprit {
        rank: bracketed_rank(line).or_else(label),
        ..Culprit::default()
    }
}

/// The watchdog's own `Rank` is that within a group. Older releases give no other.
fn watchdog_rank(line: &[u8]) -> Option<u32> {
    let mut rest = Cursor(line);
    let own = rest
        .skip_past("Rank ")
        .and_then(|()| rest.number_below(crate::MAX_RANKS, "]"));
    bracketed_rank(line).or(own)
}
