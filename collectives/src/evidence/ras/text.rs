//! The form that every release has. It tells only of communicators whose ranks differ, and names only a minority of those.

use std::collections::HashMap;
use std::net::IpAddr;

use super::{Answer, Communicator, Counts, Process, Standing, digest};
use crate::log::cursor::{Cursor, decimal, hexadecimal};

/// The first releases count all kinds of operation together.
pub const ANY_KIND: &str = "collective";

/// Each may take memory. Later ones are passed over.
const MAX_LINES: usize = 16 << 10;

#[derive(Default)]
pub struct Text {
    /// By group of communicators, their size.
    sizes: HashMap<u32, u32>,
    communicators: Vec<Communicator>,
    /// The processes that do not answer.
    lost: Vec<Process>,
    /// The next lines list the ranks that do not answer.
    lists_missing: bool,
    comparison: Option<Comparison>,
    lines: usize,
    is_whole: bool,
}

/// The lines on one kind of operation. They start with the commonest count, which need not be the highest.
#[derive(Default)]
struct Comparison {
    name: String,
    /// Each is a count, and how many ranks have it.
    counts: Vec<(u64, u32)>,
    ranks: Vec<(u32, Option<Process>, u64)>,
}

impl Text {
    pub fn read(&mut self, line: &[u8]) {
        self.is_whole |= line == b"Warnings";
        self.lines += 1;
        if self.lines > MAX_LINES {
            return;
        }
        let mut rest = Cursor(line);
        if line.is_empty() || line.starts_with(b"#") {
            self.end_list();
        }
        if rest.eat("#").is_some() {
            self.heading(rest);
        } else if self.communicators.is_empty() {
            self.lost.extend(lost_process(rest));
            let columns = [(); 5].map(|()| Cursor(rest.word()).number());
            self.sizes
                .extend(columns[0].zip(columns[4]).filter(|_| contains_status(rest)));
        } else {
            self.entry(line.trim_ascii_start());
        }
    }

    /// None if it ends early.
    pub fn finish(mut self) -> Option<Answer> {
        self.end_list();
        let largest = self.sizes.values().copied().max().unwrap_or(0);
        self.is_whole.then(|| Answer {
            is_text: true,
            ..Answer::new(&self.communicators, largest)
        })
    }

    /// `GROUP-NUMBER (HASH) WHAT`.
    fn heading(&mut self, mut rest: Cursor) -> Option<()> {
        let size = self.sizes.get(&rest.number()?).copied().unwrap_or(0);
        rest.skip_past("(")?;
        let hash = hexadecimal(rest.take_while(|byte| byte != b')'))?;
        self.communicators.push(Communicator {
            hash,
            size,
            waiters: size,
            ..Communicator::default()
        });
        self.lists_missing = rest.0.ends_with(b"INCOMPLETE");
        Some(())
    }

    fn entry(&mut self, line: &[u8]) -> Option<()> {
        let mut rest = Cursor(line);
        if rest.eat("Communicator ranks have different ").is_some() {
            self.end_list();
            let name = String::from_utf8_lossy(rest.word()).into_owned();
            let is_counted = name == ANY_KIND || Counts::NAMES.contains(&&*name);
            self.comparison = is_counted.then(|| Comparison {
                name,
                ..Comparison::default()
            });
            return Some(());
        }
        let rank = rest.eat("Rank ").and_then(|()| rest.number());
        if self.lists_missing {
            // Before 2.26 only the ranks are listed, and their processes apart from them.
            let ranks = match rank {
                Some(rank) => vec![(rank, process(rest))],
                None => {
                    rest.eat("The missing rank")
                        .and_then(|()| rest.skip_past(": "))?;
                    let ranks =
                        Vec::from_iter(rest.0.split(|&byte| byte == b',').filter_map(decimal));
                    let only = self
                        .lost
                        .first()
                        .filter(|_| ranks.len() == 1 && self.lost.len() == 1);
                    ranks
                        .into_iter()
                        .map(|rank| (rank, only.copied()))
                        .collect()
                }
            };
            let communicator = self.communicators.last_mut()?;
            self.lines += ranks.len();
            communicator.waiters = communicator.waiters.saturating_sub(ranks.len() as u32);
            communicator.ranks.extend(
                ranks
                    .into_iter()
                    .map(|(rank, process)| (rank, process, Standing::Missing)),
            );
            return Some(());
        }
        let (comparison, ranks) = (
            self.comparison.as_mut()?,
            rank.map(|_| 1).or_else(|| rest.number())?,
        );
        comparison
            .counts
            .extend(launched(rest).map(|count| (count, ranks)));
        comparison
            .ranks
            .push((rank?, process(rest), comparison.counts.last()?.0));
        Some(())
    }

    fn end_list(&mut self) -> Option<()> {
        self.lists_missing = false;
        let (
            Comparison {
                name,
                counts,
                ranks,
            },
            communicator,
        ) = (self.comparison.take()?, self.communicators.last_mut()?);
        let (most, waiters) = counts.into_iter().max()?;
        let standing = |count| {
            if count < most {
                Standing::Behind
            } else {
                Standing::Level
            }
        };
        communicator.ranks.extend(
            ranks
                .into_iter()
                .map(|(rank, process, count)| (rank, process, standing(count))),
        );
        communicator.digest = digest(&(communicator.digest, communicator.hash, most));
        (communicator.awaited, communicator.waiters) = (Some((name, most)), waiters);
        Some(())
    }
}

/// The summary of the job has rows of five numbers too.
fn contains_status(mut rest: Cursor) -> bool {
    rest.word();
    !rest.word().is_empty()
}

fn launched(mut rest: Cursor) -> Option<u64> {
    rest.skip_past(" launched ")?;
    match rest.eat("up to operation ") {
        Some(()) => str::from_utf8(rest.word()).ok()?.parse().ok(),
        None => Some(0),
    }
}

/// From `GPU 0 managed by process PID on node ADDRESS`.
fn process(mut rest: Cursor) -> Option<Process> {
    let device = device(&mut rest)?;
    rest.skip_past("process ")?;
    let (pid, host) = place(&mut rest)?;
    Some(Process { host, pid, device })
}

/// From `Process PID on node ADDRESS managing GPU 0`.
fn lost_process(mut rest: Cursor) -> Option<Process> {
    rest.eat("  Process ")?;
    let (pid, host) = place(&mut rest)?;
    Some(Process {
        host,
        pid,
        device: device(&mut rest)?,
    })
}

/// `GPU 0 (NVML 3)` has the brackets only if the numbers differ.
fn device(rest: &mut Cursor) -> Option<u32> {
    rest.skip_past("GPU ")?;
    let own = rest.number()?;
    rest.eat(" (NVML ")
        .and_then(|()| rest.number())
        .or(Some(own))
}

fn place(rest: &mut Cursor) -> Option<(u32, IpAddr)> {
    let pid = rest.number()?;
    rest.skip_past("on node")?;
    Some((pid, str::from_utf8(rest.word()).ok()?.parse().ok()?))
}
