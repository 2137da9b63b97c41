//! Reads what the libraries print under `NCCL_DEBUG=INFO`, and what any job prints when it fails.

mod container;
pub(crate) mod cursor;
pub mod export;
mod header;
mod message;
mod parser;
mod trouble;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;

pub use self::container::ContainerLog;
use self::header::Header;
use self::message::Message;
use self::parser::LogParser;
use self::trouble::Troubles;
use crate::Phase;
use crate::evidence::Notes;
use crate::verdict::Culprit;
use crate::worker::Worker;
use crate::wrong_path::OVER_TCP;

/// The setting with which the library prints every ring in full, and the end of each communicator.
/// A release ignores the words that it does not know.
pub const SUBSYSTEMS: &str = "NCCL_DEBUG_SUBSYS=INIT,ENV,GRAPH,DESTROY";

/// The library's longest lines are a tenth of this.
const LONGEST_LINE: usize = 64 << 10;
/// A worker counts as this many facts, and one of its communicators as this many.
const WORKER_FACTS: usize = 16;
const MEMBERSHIP_FACTS: usize = 4;
/// A reader keeps one failure or timeout for this many facts, and passes over further ones.
const FACTS_PER_TROUBLE: usize = 64;

/// A log has more in it than its reader may keep.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the log has more ranks and connections than Topo can track")]
pub struct TooMuch;

/// Reads one log, which any number of processes may have written to.
pub struct Reader {
    /// The start of a line whose end has not come yet.
    carry: Vec<u8>,
    room: usize,
    library: Option<Arc<str>>,
    parsers: Vec<LogParser>,
    /// By host, process and device.
    by_name: HashMap<(Digest, u32, u32), usize>,
    /// By process, thread and device, the last to speak.
    by_thread: HashMap<[u32; 3], usize>,
    nics: Nics,
    /// By host and process, the virtual devices whose names are yet to come.
    unnamed: HashMap<(Digest, u32), VecDeque<u32>>,
    /// That of the last connection, and its list of devices.
    network: (Arc<str>, Digest),
    /// The hosts and processes whose Libfabric uses TCP.
    over_tcp: HashSet<(Digest, u32)>,
    troubles: Troubles,
    most_troubles: usize,
    /// It reads on only for failures and timeouts.
    is_full: bool,
}

/// Whether a reader may keep anything of this line.
fn is_relevant(line: &[u8]) -> bool {
    header::split(line).is_some_and(|(_, text)| message::parse(text).is_some())
        || message::library(line).is_some()
        || trouble::has_mark(line)
}

/// By host, process, list and number. One of a process's threads lists them for all.
type Nics = HashMap<(Digest, u32, Digest, u32), Arc<str>>;
/// Stands for a name. Fetching the name itself for each line would take much of the time.
type Digest = u64;
/// The lines on virtual devices name no list. They are of the network in use.
const ANY_LIST: Digest = 0;

impl Reader {
    /// It keeps at most `room` facts, each of under 200 bytes: a connection, or a step of a ring or tree.
    pub fn new(room: usize) -> Self {
        Self {
            carry: Vec::new(),
            room,
            library: None,
            parsers: Vec::new(),
            by_name: HashMap::default(),
            by_thread: HashMap::default(),
            nics: Nics::default(),
            unnamed: HashMap::default(),
            network: Default::default(),
            over_tcp: HashSet::new(),
            troubles: Troubles::default(),
            most_troubles: room / FACTS_PER_TROUBLE,
            is_full: false,
        }
    }

    /// Reads on. `bytes` may end anywhere. Once it has had too much, it looks only for failures and timeouts.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), TooMuch> {
        let mut start = 0;
        // A progress bar ends its lines with a carriage return.
        for end in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            if self.carry.is_empty() {
                self.read(&bytes[start..end])?;
            } else {
                self.hold(&bytes[start..end]);
                let line = std::mem::take(&mut self.carry);
                self.read(&line)?;
            }
            start = end + 1;
        }
        self.hold(&bytes[start..]);
        Ok(())
    }

    /// Gives the failures and timeouts that were read since the last call a time, in seconds since 1970.
    pub fn date(&mut self, time: impl FnOnce() -> Option<i64>) {
        self.troubles.date(time);
    }

    /// Forgets its failures and timeouts if all are older than this, so that later ones count as the first.
    pub fn forget_before(&mut self, time: i64) {
        if self
            .troubles
            .notes
            .latest_trouble()
            .is_some_and(|latest| latest < time)
        {
            self.troubles.clear();
        }
    }

    /// It grows whenever a failure or a timeout is noted or forgotten.
    pub fn trouble_changes(&self) -> u64 {
        self.troubles.changes
    }

    /// What it has read so far of failures, timeouts and the network.
    pub fn notes(&self) -> Notes {
        let mut notes = self.troubles.notes.clone();
        let mut by_rank = BTreeMap::new();
        for worker in self.parsers.iter().map(|parser| &parser.worker) {
            if let Some(identity) = worker.first_identity() {
                let (rank, node) = (Some(identity.rank), Some(worker.host.to_string()));
                by_rank.insert(
                    identity.rank,
                    Culprit {
                        rank,
                        node,
                        pid: Some(worker.pid),
                        gpu: identity.gpu,
                        ..Culprit::default()
                    },
                );
                notes.size = notes.size.max(identity.ranks);
            }
        }
        notes.ranks = by_rank.into_values().collect();
        for who in &notes.ranks {
            if let Some(setup) = who
                .node
                .as_ref()
                .and_then(|host| notes.setups.get_mut(host))
            {
                setup.ranks += 1;
            }
        }
        for (&at, (host, pid, device)) in &self.troubles.speakers {
            let name = (
                self.by_name.hasher().hash_one(host.as_bytes()),
                *pid,
                *device,
            );
            let identity = self
                .by_name
                .get(&name)
                .and_then(|&at| self.parsers[at].worker.first_identity());
            notes.failures[at].who.rank = identity.map(|identity| identity.rank);
        }
        notes
    }

    /// Reads a last line that has no end, which is taken as torn.
    pub fn flush(&mut self) -> Result<(), TooMuch> {
        let line = [&std::mem::take(&mut self.carry), &b"~"[..]].concat();
        let is_last_word = line.ends_with(b" COMPLETE~");
        self.read(&line[..line.len() - usize::from(is_last_word)])
    }

    /// The workers, and the room that is left.
    pub fn finish(mut self) -> Result<(Vec<Worker>, usize), TooMuch> {
        self.flush()?;
        let workers = self.parsers.into_iter().map(|parser| Worker {
            library: self.library.clone(),
            ..parser.worker
        });
        Ok((
            workers
                .filter(|worker| !worker.memberships.is_empty())
                .collect(),
            self.room,
        ))
    }

    /// The workers so far, without those whose rank and GPU a later process has. One that is killed
    /// prints no last line.
    pub fn workers(&self) -> Vec<Worker> {
        let mut taken = HashSet::new();
        let is_current = |worker: &&Worker| {
            let place = worker
                .main_identity()
                .and_then(|identity| Some((identity.gpu?, identity.rank)));
            !worker.memberships.is_empty() && place.is_none_or(|place| taken.insert(place))
        };
        let current = self
            .parsers
            .iter()
            .rev()
            .map(|parser| &parser.worker)
            .filter(is_current);
        let mut workers = Vec::from_iter(current.map(|worker| Worker {
            library: self.library.clone(),
            ..worker.clone()
        }));
        workers.reverse();
        workers
    }

    /// Takes these ranks, each a `commId` and a rank, as destroyed. From NCCL 2.30 on, a log with the
    /// default settings does not tell of that, and the profiler does.
    pub fn end(&mut self, ranks: &HashSet<(u64, u32)>) {
        if ranks.is_empty() {
            return;
        }
        let workers = self.parsers.iter_mut().map(|parser| &mut parser.worker);
        for membership in workers.flat_map(|worker| &mut worker.memberships) {
            let name = membership
                .identity
                .and_then(|identity| Some((identity.id?, identity.rank)));
            if membership.phase == Phase::Ready && name.is_some_and(|name| ranks.contains(&name)) {
                membership.phase = Phase::Destroyed;
                self.room = self.room.saturating_sub(1);
            }
        }
    }

    /// How many more facts it may keep. Whatever changes its workers lowers this.
    pub fn room(&self) -> usize {
        self.room
    }

    fn hold(&mut self, bytes: &[u8]) {
        container::keep(
            &mut self.carry,
            &bytes[bytes.len().saturating_sub(LONGEST_LINE)..],
        );
    }

    fn read(&mut self, line: &[u8]) -> Result<(), TooMuch> {
        if self.library.is_none() {
            self.library = message::library(line).map(Arc::from);
        }
        let line = &line[line.len().saturating_sub(LONGEST_LINE)..];
        let Some((mut header, text)) = header::split(line) else {
            if self.troubles.count() < self.most_troubles {
                self.troubles.read(line);
            }
            return Ok(());
        };
        let Some(message) = message::parse(text).filter(|_| !self.is_full) else {
            return Ok(());
        };
        if let Message::Life(_, device, _) = message {
            self.troubles.notes.is_folded |= trouble::is_folded(line);
            header.device = device;
        }
        let (host, pid) = (self.by_name.hasher().hash_one(header.host), header.pid);
        let position = self.parser(&header, host)?;
        let parser = &mut self.parsers[position];
        let memberships = parser.worker.memberships.len();
        let facts = match message {
            Message::Network(name) => {
                let setup = self.troubles.setup(&parser.worker.host);
                setup
                    .network
                    .replace(String::from_utf8_lossy(name).into_owned())
                    .is_none()
                    .into()
            }
            Message::Address(address) => {
                let setup = self.troubles.setup(&parser.worker.host);
                setup
                    .address
                    .replace(String::from_utf8_lossy(address).into_owned())
                    .is_none()
                    .into()
            }
            Message::TcpProvider => self.over_tcp.insert((host, pid)).into(),
            Message::Nics(list, names) => {
                if list == b"IB" && names.first().is_some_and(|(number, _)| *number == 0) {
                    let devices = &mut self.troubles.setup(&parser.worker.host).devices;
                    *devices = Some(names.len() as u32).max(*devices);
                }
                let (before, list) = (self.nics.len(), self.by_name.hasher().hash_one(list));
                // A plugin's list comes first. NCCL may then list the devices again, for GIN.
                for (number, name) in names {
                    self.nics
                        .entry((host, pid, list, number))
                        .or_insert_with(|| name.into());
                }
                (self.nics.len() - before) * 2
            }
            Message::VirtualNic(number) => {
                self.unnamed
                    .entry((host, pid))
                    .or_default()
                    .push_back(number);
                2
            }
            Message::NicName(name) => {
                if let Some(number) = self
                    .unnamed
                    .get_mut(&(host, pid))
                    .and_then(VecDeque::pop_front)
                {
                    self.nics.insert((host, pid, ANY_LIST, number), name.into());
                }
                0
            }
            Message::Connection(connection) => {
                let end = connection.end.as_ref().map(|end| {
                    if self.network.0.as_bytes() != end.network {
                        let name = String::from_utf8_lossy(end.network);
                        let list = message::list_of(&name).as_bytes();
                        self.network = (name.as_ref().into(), self.by_name.hasher().hash_one(list));
                    }
                    let (mut network, list) = self.network.clone();
                    if !self.over_tcp.is_empty() && self.over_tcp.contains(&(host, pid)) {
                        network = format!("{network}{OVER_TCP}").into();
                    }
                    let name_in = |list| self.nics.get(&(host, pid, list, end.device));
                    crate::End {
                        network,
                        device: end.device,
                        nic: name_in(list).or_else(|| name_in(ANY_LIST)).cloned(),
                        gpu_direct: end.gpu_direct,
                        relay: end.relay,
                        nic_traffic: None,
                    }
                });
                parser.connect(header.thread, &connection, end.map(Box::new))
            }
            message => parser.note(header.thread, message),
        };
        let added = parser.worker.memberships.len() - memberships;
        self.spend(facts + added * MEMBERSHIP_FACTS)
    }

    fn parser(&mut self, header: &Header, digest: Digest) -> Result<usize, TooMuch> {
        // Containers of different hosts have the same numbers.
        let Header {
            host,
            pid,
            thread,
            device,
        } = *header;
        let torn = || {
            let last = *self.by_thread.get(&[pid, thread, device])?;
            let its = self.parsers[last].worker.host.as_bytes();
            (host.ends_with(its) || its.ends_with(host)).then_some(last)
        };
        let position = match self
            .by_name
            .get(&(digest, pid, device))
            .copied()
            .or_else(torn)
        {
            Some(position) => position,
            None => {
                self.spend(WORKER_FACTS)?;
                self.by_name
                    .insert((digest, pid, device), self.parsers.len());
                let host = String::from_utf8_lossy(host).into();
                self.parsers.push(LogParser::new(Worker {
                    host,
                    pid,
                    ..Worker::default()
                }));
                self.parsers.len() - 1
            }
        };
        let is_new = self
            .by_thread
            .insert([pid, thread, device], position)
            .is_none();
        self.spend(is_new.into()).map(|()| position)
    }

    fn spend(&mut self, facts: usize) -> Result<(), TooMuch> {
        self.is_full = facts > self.room;
        self.room = self.room.checked_sub(facts).ok_or(TooMuch)?;
        Ok(())
    }
}
