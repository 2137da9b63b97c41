//! The form that NCCL has from 2.28.7 on, which lists every rank's counts.

use std::io::BufRead;

use serde::Deserialize;

use super::{Communicator, Process, Standing, digest};
use crate::log::cursor::hexadecimal;

/// One rank of a communicator.
pub struct Rank {
    /// Its number there.
    pub rank: u32,
    /// None if RAS has never heard of it.
    pub process: Option<Process>,
    /// None if it does not answer.
    pub counts: Option<Counts>,
}

/// How many operations of each kind a rank has launched.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
#[allow(missing_docs, reason = "they are NCCL's names")]
pub struct Counts {
    pub all_reduce: u64,
    pub all_gather: u64,
    pub reduce_scatter: u64,
    pub reduce: u64,
    pub broadcast: u64,
}

impl Counts {
    pub(super) const NAMES: [&str; 5] = [
        "AllReduce",
        "AllGather",
        "ReduceScatter",
        "Reduce",
        "Broadcast",
    ];

    fn all(self) -> [u64; 5] {
        [
            self.all_reduce,
            self.all_gather,
            self.reduce_scatter,
            self.reduce,
            self.broadcast,
        ]
    }
}

#[derive(Deserialize)]
struct File {
    communicators: Vec<Reduced>,
}

/// Each communicator's counts are dropped as soon as it is read.
#[derive(Deserialize)]
#[serde(from = "Listed")]
struct Reduced(Communicator);

#[derive(Deserialize)]
struct Listed {
    hash: String,
    size: u32,
    ranks: Vec<ListedRank>,
    #[serde(default)]
    missing_ranks: Vec<ListedRank>,
}

/// An unknown process has the host `unknown` and the ID -1.
#[derive(Deserialize)]
struct ListedRank {
    rank: u32,
    host: String,
    pid: i64,
    nvml_dev: i64,
    collective_counts: Option<Counts>,
}

pub fn read(input: impl BufRead) -> serde_json::Result<Vec<Communicator>> {
    let mut json = Vec::new();
    for line in input.split(b'\n') {
        let line = line.map_err(serde_json::Error::io)?;
        // NCCL 2.28 leaves out the comma before a missing rank's status.
        let follows_number = json.last().is_some_and(u8::is_ascii_digit);
        json.extend(
            (follows_number && line.trim_ascii_start().starts_with(b"\"status\"")).then_some(b','),
        );
        json.extend(line.trim_ascii());
    }
    let file = File::deserialize(&mut serde_json::Deserializer::from_slice(&json))?;
    Ok(file.communicators.into_iter().map(|it| it.0).collect())
}

impl From<Listed> for Reduced {
    fn from(listed: Listed) -> Self {
        let process = |it: &ListedRank| {
            Some(Process {
                host: it.host.parse().ok()?,
                pid: it.pid.try_into().ok()?,
                device: it.nvml_dev as u32,
            })
        };
        let all = listed.ranks.iter().chain(&listed.missing_ranks);
        let ranks = Vec::from_iter(all.map(|it| Rank {
            rank: it.rank,
            process: process(it),
            counts: it.collective_counts,
        }));
        Self(Communicator::new(
            hexadecimal(listed.hash.as_bytes()).unwrap_or(0),
            listed.size,
            &ranks,
        ))
    }
}

impl Communicator {
    /// From all its ranks.
    pub fn new(hash: u64, size: u32, ranks: &[Rank]) -> Self {
        let counts = || ranks.iter().filter_map(|it| Some(it.counts?.all()));
        let most: [u64; 5] =
            std::array::from_fn(|kind| counts().map(|it| it[kind]).max().unwrap_or(0));
        let lacked = (0..most.len()).find(|&kind| counts().any(|it| it[kind] < most[kind]));
        let standing = |rank: &Rank| match rank.counts {
            Some(counts) if counts.all() == most => Standing::Level,
            Some(_) => Standing::Behind,
            None => Standing::Missing,
        };
        Self {
            hash,
            size,
            awaited: lacked.map(|kind| (Counts::NAMES[kind].to_owned(), most[kind])),
            waiters: counts().filter(|it| *it == most).count() as u32,
            ranks: ranks
                .iter()
                .map(|it| (it.rank, it.process, standing(it)))
                .collect(),
            digest: digest(&(hash, most)),
        }
    }
}
