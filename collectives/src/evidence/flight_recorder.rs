//! The dumps of PyTorch's Flight Recorder, which list each rank's last operations.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

pub use super::pickle::PickleError;
use super::{Absence, Absentee, Wait, is_uneven, odd_calls, pickle, quote, rank};
use crate::MAX_RANKS;

/// Why a file is no dump.
#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    /// Its pickle cannot be read.
    #[error(transparent)]
    Pickle(#[from] PickleError),
    /// Its data has another form.
    #[error("it is not a dump of PyTorch's Flight Recorder")]
    Form(#[from] serde_json::Error),
}

/// What matters of one rank's dump.
#[derive(Debug, Default)]
pub struct Dump {
    /// By name.
    groups: BTreeMap<String, Group>,
    /// By a group's number in its process, how many operations it has queued there.
    queued: BTreeMap<u64, u64>,
}

#[derive(Debug, Default)]
struct Group {
    members: Vec<u32>,
    /// The number of the last collective operation that is listed.
    last: Option<u64>,
    /// The first that is not over.
    pending: Option<Entry>,
    /// The sends and receives that are not over.
    exchanges: Vec<Entry>,
}

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    entries: Vec<Entry>,
    pg_config: BTreeMap<String, Config>,
    #[serde(default)]
    pg_status: BTreeMap<String, Status>,
}

#[derive(Deserialize)]
struct Config {
    /// A list in JSON.
    ranks: String,
}

#[derive(Deserialize)]
struct Status {
    /// A number, or in JSON a string.
    last_enqueued_collective: Value,
}

#[derive(Debug, Deserialize)]
struct Entry {
    process_group: (String, String),
    pg_id: Option<u64>,
    collective_seq_id: u64,
    #[serde(default)]
    is_p2p: bool,
    profiling_name: String,
    #[serde(default)]
    input_sizes: Vec<Vec<u64>>,
    state: String,
    #[serde(default)]
    retired: bool,
    time_created_ns: Option<i64>,
}

impl Dump {
    /// Whether a file that starts so is a pickle.
    pub fn is_pickle(start: &[u8]) -> bool {
        matches!(start, [0x80, 2..=5, ..])
    }

    /// Reads a pickle as data only.
    pub fn from_pickle(bytes: &[u8]) -> Result<Self, DumpError> {
        Self::from_json(&pickle::read(bytes, "frames")?)
    }

    /// Reads the same in JSON.
    pub fn from_json(json: &Value) -> Result<Self, DumpError> {
        let (file, mut dump) = (File::deserialize(json)?, Self::default());
        for (name, config) in file.pg_config {
            let members: Vec<u32> = serde_json::from_str(&config.ranks)?;
            dump.groups.entry(name).or_default().members =
                members.into_iter().filter(|&it| it < MAX_RANKS).collect();
        }
        for (number, status) in file.pg_status {
            let count = status.last_enqueued_collective;
            let count = count.as_u64().or_else(|| count.as_str()?.parse().ok());
            dump.queued.extend(
                number
                    .parse()
                    .ok()
                    .map(|number| (number, count.unwrap_or(0))),
            );
        }
        for entry in file.entries {
            let group = dump
                .groups
                .entry(entry.process_group.0.clone())
                .or_default();
            // Gloo leaves every entry scheduled.
            let is_over = entry.state == "completed" || entry.retired && !entry.has_started();
            if entry.is_p2p || entry.peer().is_some() {
                group.exchanges.extend((!is_over).then_some(entry));
            } else {
                group.last = group.last.max(Some(entry.collective_seq_id));
                group.pending = group.pending.take().or((!is_over).then_some(entry));
            }
        }
        Ok(dump)
    }

    fn pending(&self) -> impl Iterator<Item = &Entry> {
        self.groups
            .values()
            .flat_map(|it| it.pending.iter().chain(&it.exchanges))
    }

    /// A dump may list only what is not over, and then only its status tells.
    fn has_queued(&self, entry: &Entry) -> bool {
        let listed = self
            .groups
            .get(&entry.process_group.0)
            .and_then(|it| it.last);
        let last = listed.or_else(|| self.queued.get(&entry.pg_id?).copied());
        last >= Some(entry.collective_seq_id)
    }
}

impl Entry {
    /// PyTorch notes this only with `TORCH_NCCL_ENABLE_TIMING`.
    fn has_started(&self) -> bool {
        self.state == "started"
    }

    fn name(&self) -> &str {
        let name = self
            .profiling_name
            .split_once(':')
            .map_or(&*self.profiling_name, |(_, name)| name);
        name.split(' ').next().unwrap_or(name)
    }

    /// From `send 0->3` or `recv 0<-3`, by rank in the group.
    fn peer(&self) -> Option<usize> {
        let name = &self.profiling_name;
        name.split_once("->")
            .or(name.split_once("<-"))?
            .1
            .parse()
            .ok()
    }

    fn call(&self) -> String {
        let elements = self
            .input_sizes
            .iter()
            .map(|shape| shape.iter().fold(1, |all: u64, &it| all.saturating_mul(it)));
        match is_uneven(self.name()) {
            true => self.name().to_owned(),
            false => format!(
                "{} of {} elements",
                self.name(),
                elements.fold(0, u64::saturating_add)
            ),
        }
    }

    fn wait(&self, what: &str, waiters: usize, absentees: Vec<Absentee>) -> Wait {
        let (name, description) = &self.process_group;
        Wait {
            operation: quote(&format!("{what} of process group {name} ({description})")),
            waiters: waiters as u32,
            absentees,
            is_complete: true,
            since: self.time_created_ns.map(|time| time / 1_000_000_000),
            ..Wait::default()
        }
    }
}

/// `dumps` are by rank.
pub fn waits(dumps: &BTreeMap<u32, Dump>) -> Vec<Wait> {
    let mut groups = BTreeMap::<&str, BTreeMap<u32, &Group>>::new();
    for (&rank, dump) in dumps {
        for (name, group) in &dump.groups {
            groups.entry(name).or_default().insert(rank, group);
        }
    }
    let absentee = |own: u32, absence| Absentee {
        who: rank(own),
        device: None,
        is_waiting: dumps.get(&own).is_some_and(|dump| match absence {
            Absence::NotEntered => dump.pending().next().is_some(),
            Absence::NotStarted => dump.pending().any(Entry::has_started),
            _ => false,
        }),
        absence,
    };
    let mut waits = Vec::new();
    for (name, known) in &groups {
        // Gloo lists its default group under no name.
        let config = groups
            .get("")
            .filter(|_| *name == "0")
            .into_iter()
            .chain([known]);
        let listed = config
            .flat_map(BTreeMap::values)
            .map(|it| &it.members)
            .max_by_key(|it| it.len());
        let members = listed
            .filter(|it| !it.is_empty())
            .cloned()
            .unwrap_or_else(|| known.keys().copied().collect());
        waits.extend(collective(dumps, known, &members, &absentee));
        waits.extend(exchanges(dumps, known, &members, &absentee));
    }
    waits
}

/// The wait in the furthest operation that any member stands at.
fn collective(
    dumps: &BTreeMap<u32, Dump>,
    known: &BTreeMap<u32, &Group>,
    members: &[u32],
    absentee: &impl Fn(u32, Absence) -> Absentee,
) -> Option<Wait> {
    let pending = BTreeMap::from_iter(
        known
            .iter()
            .filter_map(|(&rank, it)| Some((rank, it.pending.as_ref()?))),
    );
    let furthest = pending
        .values()
        .rev()
        .max_by_key(|it| it.collective_seq_id)?;
    let number = furthest.collective_seq_id;
    let there = pending
        .iter()
        .filter(|(_, it)| it.collective_seq_id == number);
    let calls = Vec::from_iter(there.map(|(&rank, it)| (rank, it.call())));
    let odd = odd_calls(&Vec::from_iter(
        calls.iter().map(|(rank, call)| (*rank, call.as_str())),
    ));
    let mut absentees = Vec::from_iter(
        odd.into_iter()
            .map(|(rank, call)| absentee(rank, Absence::Different(quote(call)))),
    );
    let one_has_started = pending
        .values()
        .any(|it| it.collective_seq_id == number && it.has_started());
    for &member in members {
        let absence = match (dumps.get(&member), pending.get(&member)) {
            (None, _) => Absence::Unheard,
            (_, Some(own)) if own.collective_seq_id == number => {
                match one_has_started && !own.has_started() {
                    true => Absence::NotStarted,
                    false => continue,
                }
            }
            // Others have got past it, which they cannot without this member's part.
            (_, Some(own)) if !is_uneven(own.name()) || own.name().starts_with("all") => {
                Absence::Unfinished
            }
            (Some(dump), _) if dump.has_queued(furthest) => continue,
            _ => Absence::NotEntered,
        };
        absentees.push(absentee(member, absence));
    }
    Some(furthest.wait(
        &format!("operation {number} ({})", furthest.name()),
        calls.len(),
        absentees,
    ))
}

/// A wait for each send or receive whose peer has no such call under way.
fn exchanges(
    dumps: &BTreeMap<u32, Dump>,
    known: &BTreeMap<u32, &Group>,
    members: &[u32],
    absentee: &impl Fn(u32, Absence) -> Absentee,
) -> Vec<Wait> {
    let all = known
        .iter()
        .flat_map(|(&rank, it)| it.exchanges.iter().map(move |entry| (rank, entry)));
    let calls = BTreeMap::from_iter(all.filter_map(|(rank, entry)| {
        Some((
            (rank, *members.get(entry.peer()?)?, entry.name() == "send"),
            entry,
        ))
    }));
    let mut seen = BTreeSet::new();
    let unmatched = calls.iter().filter(|&(&(own, peer, sends), _)| {
        !calls.contains_key(&(peer, own, !sends)) && seen.insert(peer)
    });
    let wait = |(&(own, peer, _), entry): (&(u32, u32, bool), &&Entry)| {
        let absence = if dumps.contains_key(&peer) {
            Absence::NotEntered
        } else {
            Absence::Unheard
        };
        entry.wait(
            &format!("the match of rank {own}'s {}", entry.name()),
            1,
            vec![absentee(peer, absence)],
        )
    };
    unmatched.map(wait).collect()
}
