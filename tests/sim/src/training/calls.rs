//! Each rank's operations, as NCCL's RAS, PyTorch's watchdog and its Flight Recorder would tell of them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde_json::json;
use topo_collectives::evidence::flight_recorder::Dump;
use topo_collectives::evidence::ras::{Answer, Communicator, Counts, Process, Rank};
use topo_profiler::layout::Operation;

use super::timeline::{Deed, Event, GROUPS, Group, Place, Timeline};
use super::{Fault, Job, PER_POD};

pub struct Calls<'a> {
    job: &'a Job,
    now: f64,
    coming: Vec<Event>,
    /// By rank and group.
    ranks: Vec<[Tally; GROUPS.len()]>,
}

#[derive(Clone, Default)]
struct Tally {
    queued: u64,
    started: u64,
    /// Those that are not over, each with its peer.
    open: Vec<(Operation, u32)>,
}

impl Tally {
    fn completed(&self) -> u64 {
        self.queued - self.open.len() as u64
    }
}

fn name(group: Group, place: &Place) -> u64 {
    u64::from(place.first) << 8 | group as u64
}

impl<'a> Calls<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self {
            job,
            now: 0.0,
            coming: Vec::new(),
            ranks: vec![Default::default(); job.ranks as usize],
        }
    }

    pub fn expect(&mut self, event: Event) {
        self.coming.extend(
            matches!(event.deed, Deed::Enter(_) | Deed::Start | Deed::Complete).then_some(event),
        );
    }

    pub fn advance(&mut self, now: f64) {
        self.now = now;
        for event in self.coming.extract_if(.., |event| event.time <= now) {
            let tally = &mut self.ranks[event.rank as usize][event.group as usize];
            match event.deed {
                Deed::Enter(operation) => {
                    tally.queued += 1;
                    tally.open.push((operation, event.peer));
                }
                Deed::Start => tally.started += 1,
                _ => drop(tally.open.remove(0)),
            }
        }
    }

    /// The ranks whose processes run.
    fn running(&self) -> impl Iterator<Item = (u32, &[Tally; GROUPS.len()])> {
        (0..).zip(&self.ranks).filter(|(rank, _)| self.runs(*rank))
    }

    fn runs(&self, rank: u32) -> bool {
        !matches!(self.job.fault, Some((since, own, Fault::Stopped)) if own == rank && since <= self.now)
    }

    /// RAS counts no sends and receives.
    pub fn answer(&self, timeline: &Timeline) -> Answer {
        let places = GROUPS.into_iter().flat_map(|group| {
            (0..self.job.ranks).map(move |rank| (group, timeline.place(group, rank)))
        });
        let communicator = |(group, place): (Group, Place)| {
            let rank = |own: u32| {
                let rank = place.first + own * place.stride;
                let all_reduce = self.ranks[rank as usize][group as usize].queued
                    * u64::from(group != Group::Pipeline);
                Rank {
                    rank: own,
                    process: Some(Process {
                        host: Ipv4Addr::from(1 + rank / PER_POD).into(),
                        pid: 1 + rank % PER_POD,
                        device: rank % PER_POD,
                    }),
                    counts: self.runs(rank).then(|| Counts {
                        all_reduce,
                        ..Counts::default()
                    }),
                }
            };
            Communicator::new(
                name(group, &place),
                place.ranks,
                &Vec::from_iter((0..place.ranks).map(rank)),
            )
        };
        Answer::of(&Vec::from_iter(
            places
                .filter(|(_, place)| place.rank == 0 && place.ranks > 1)
                .map(communicator),
        ))
    }

    /// What the watchdogs would print if the timeout came now.
    pub fn log(&self, timeline: &Timeline) -> String {
        let mut log = String::new();
        for (rank, tallies) in self.running() {
            for (group, tally) in GROUPS.into_iter().zip(tallies) {
                let (place, queued, completed) =
                    (timeline.place(group, rank), tally.queued, tally.completed());
                let (own, tag) = (
                    place.rank,
                    format!(
                        "[PG ID {} PG GUID {}(undefined)",
                        group as u8,
                        name(group, &place)
                    ),
                );
                match tally.open.first() {
                    Some((operation, _)) => {
                        let (number, kind) =
                            (completed + 1, format!("{operation:?}").to_uppercase());
                        log += &format!(
                            "[rank{rank}]: [Rank {own}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={number}, OpType={kind}, NumelIn=8, NumelOut=8, Timeout(ms)=60000)\n"
                        );
                        log += &format!(
                            "[rank{rank}]: {tag} Rank {own}] last enqueued work: {queued}, last completed work: {completed}\n"
                        );
                    }
                    None if group == Group::World => {
                        log += &format!(
                            "[rank{rank}]: {tag} Rank {own}] Received a dump signal. Last enqueued NCCL work: {queued}, last completed NCCL work: {completed}.\n"
                        );
                    }
                    None => {}
                }
            }
        }
        log
    }

    /// With `TORCH_NCCL_ENABLE_TIMING`, and each group's last operations.
    pub fn dumps(&self, timeline: &Timeline) -> BTreeMap<u32, Dump> {
        let dump = |(rank, tallies): (u32, &[Tally; GROUPS.len()])| {
            let (mut config, mut entries) = (json!({}), Vec::new());
            for (group, tally) in GROUPS.into_iter().zip(tallies) {
                let place = timeline.place(group, rank);
                let (name, members) = (
                    name(group, &place).to_string(),
                    (0..place.ranks).map(|own| place.first + own * place.stride),
                );
                config[&name] = json!({"ranks": json!(Vec::from_iter(members)).to_string()});
                let entry = |number: u64, call: String, state: &str| json!({"process_group": [name, format!("{group:?}")], "collective_seq_id": number, "is_p2p": group == Group::Pipeline, "profiling_name": call, "state": state});
                entries.push(entry(
                    tally.completed(),
                    "nccl:all_reduce".into(),
                    "completed",
                ));
                for (number, (operation, peer)) in (tally.completed() + 1..).zip(&tally.open) {
                    let call = match operation {
                        Operation::Send => format!("nccl:send {}->{peer}", place.rank),
                        Operation::Recv => format!("nccl:recv {}<-{peer}", place.rank),
                        _ => "nccl:all_reduce".into(),
                    };
                    entries.push(entry(
                        number,
                        call,
                        if number <= tally.started {
                            "started"
                        } else {
                            "scheduled"
                        },
                    ));
                }
            }
            Some((
                rank,
                Dump::from_json(&json!({"pg_config": config, "entries": entries})).ok()?,
            ))
        };
        self.running().filter_map(dump).collect()
    }
}
