//! When each rank's library would report what. A time that never comes is infinite.
//!
//! A step passes forward and back through the pipeline, with an all-reduce among a tensor's ranks
//! in each stage. Then follow one among the replicas, and one among all ranks.

use std::collections::BTreeMap;

use fastrand::Rng;
use topo_profiler::layout::Operation;

use super::{Fault, Job, PER_POD};

const NEVER: f64 = f64::INFINITY;

/// The kinds of communicator.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group {
    World,
    Tensor,
    Replicas,
    Pipeline,
}

pub const GROUPS: [Group; 4] = [
    Group::World,
    Group::Tensor,
    Group::Replicas,
    Group::Pipeline,
];

#[derive(Clone, Copy)]
pub struct Event {
    pub time: f64,
    pub rank: u32,
    pub group: Group,
    pub deed: Deed,
    pub peer: u32,
    pub is_send: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Deed {
    Enter(Operation),
    /// Its GPU comes to the operation. The profiler sees neither this nor the next.
    Start,
    Complete,
    Open,
    Ready,
    Move,
    Finish,
    Close,
}

/// A rank's place in one of its communicators, whose members are `stride` apart from `first` on.
pub struct Place {
    pub first: u32,
    pub rank: u32,
    pub ranks: u32,
    pub stride: u32,
}

pub struct Timeline<'a> {
    job: &'a Job,
    rng: Rng,
    /// By rank, how far its CPU has come, and its GPU.
    cpu: Vec<f64>,
    gpu: Vec<f64>,
    pauses: Vec<(f64, Option<u32>, f64)>,
    slowdown: f64,
    events: Vec<Event>,
}

impl<'a> Timeline<'a> {
    pub fn new(job: &'a Job, mut rng: Rng) -> Self {
        let start = vec![0.0; job.ranks as usize];
        Self {
            job,
            slowdown: 10.0 + 40.0 * rng.f64(),
            rng,
            cpu: start.clone(),
            gpu: start,
            pauses: job.pauses.clone(),
            events: Vec::new(),
        }
    }

    pub fn place(&self, group: Group, rank: u32) -> Place {
        let Job {
            ranks,
            tensor,
            stages,
            ..
        } = *self.job;
        let per_stage = ranks / stages;
        let (stride, ranks) = match group {
            Group::World => (1, ranks),
            Group::Tensor => (1, tensor),
            Group::Replicas => (tensor, per_stage / tensor),
            Group::Pipeline => (per_stage, stages),
        };
        let own = rank / stride % ranks;
        Place {
            first: rank - own * stride,
            rank: own,
            ranks,
            stride,
        }
    }

    /// Gives the events of every step that begins before then.
    pub fn advance(&mut self, until: f64, take: impl FnMut(Event)) {
        while self.cpu.iter().any(|&time| time <= until) {
            self.step();
        }
        self.events.drain(..).for_each(take);
    }

    fn step(&mut self) {
        let start = self.cpu.iter().copied().fold(NEVER, f64::min);
        let pauses = Vec::from_iter(self.pauses.extract_if(.., |(time, ..)| *time <= start));
        for rank in 0..self.job.ranks {
            let paused: f64 = pauses
                .iter()
                .filter(|(_, who, _)| who.is_none_or(|who| who == rank))
                .map(|(.., length)| length)
                .sum();
            let late = if self.has(Fault::Late, rank, start) {
                self.job.step * (0.5 + self.slowdown / 50.0)
            } else {
                0.0
            };
            self.cpu[rank as usize] += paused + late + 0.002 * self.rng.f64();
        }
        let (stages, per_stage) = (self.job.stages, self.job.ranks / self.job.stages);
        let passes = Vec::from_iter((0..stages).chain((0..stages).rev()));
        for (position, &stage) in passes.iter().enumerate() {
            let ranks = stage * per_stage..(stage + 1) * per_stage;
            ranks
                .clone()
                .for_each(|rank| self.compute(rank, self.job.step / passes.len() as f64));
            ranks
                .clone()
                .step_by(self.job.tensor as usize)
                .for_each(|first| self.all_reduce(Group::Tensor, first));
            if let Some(next) = passes.get(position + 1).filter(|&&next| next != stage) {
                ranks.for_each(|rank| self.send(rank, rank % per_stage + next * per_stage));
            }
        }
        for first in (0..self.job.ranks).filter(|rank| rank % per_stage < self.job.tensor) {
            self.all_reduce(Group::Replicas, first);
        }
        self.all_reduce(Group::World, 0);
        self.cpu.clone_from(&self.gpu);
    }

    fn has(&self, fault: Fault, rank: u32, time: f64) -> bool {
        self.job
            .fault
            .is_some_and(|(since, own, kind)| (kind, own) == (fault, rank) && since <= time)
    }

    /// When a rank does what it would do at this time.
    fn at(&self, rank: u32, time: f64) -> f64 {
        if self.has(Fault::Stopped, rank, time) {
            NEVER
        } else {
            time
        }
    }

    fn compute(&mut self, rank: u32, seconds: f64) {
        let start = self.gpu[rank as usize].max(self.cpu[rank as usize]);
        let factor = if self.has(Fault::SlowGpu, rank, start) {
            3.0
        } else {
            1.0
        };
        self.gpu[rank as usize] = start + seconds * factor * (0.95 + 0.1 * self.rng.f64());
    }

    /// Returns when the CPU queues the operation, and when the GPU comes to it.
    fn enter(&mut self, [rank, peer]: [u32; 2], group: Group, operation: Operation) -> (f64, f64) {
        let (cpu, gpu) = (self.cpu[rank as usize], self.gpu[rank as usize]);
        let queued = self.at(
            rank,
            if self.job.runs_ahead {
                cpu + 1e-4
            } else {
                cpu.max(gpu)
            },
        );
        let queued = if self.has(Fault::Absent, rank, queued) {
            NEVER
        } else {
            queued
        };
        self.cpu[rank as usize] = queued;
        self.note(queued, [rank, peer], group, false, Deed::Enter(operation));
        let arrival = self.at(rank, gpu.max(queued));
        let arrival = if self.has(Fault::StalledGpu, rank, arrival) {
            NEVER
        } else {
            arrival
        };
        self.note(arrival, [rank, peer], group, false, Deed::Start);
        (queued, arrival)
    }

    fn complete(&mut self, rank: u32, group: Group, time: f64) {
        self.gpu[rank as usize] = time;
        self.note(time, [rank, rank], group, false, Deed::Complete);
    }

    fn note(&mut self, time: f64, [rank, peer]: [u32; 2], group: Group, is_send: bool, deed: Deed) {
        if self.at(rank, time).is_finite() {
            self.events.push(Event {
                time,
                rank,
                group,
                deed,
                peer: self.place(group, peer).rank,
                is_send,
            });
        }
    }

    /// One step of a link, of which the sender has the data and the receiver the room at these times.
    /// Returns when both know that it has arrived.
    fn transfer(
        &mut self,
        group: Group,
        [from, to]: [u32; 2],
        has_data: f64,
        has_room: f64,
    ) -> f64 {
        let start = self.at(from, has_data.max(self.at(to, has_room)));
        // Where a stage fills only one pod, its replicas need no network.
        let bulky = if self.job.ranks / self.job.stages > PER_POD {
            Group::Replicas
        } else {
            Group::World
        };
        let factor = match group == bulky {
            true if self.has(Fault::BlockedLink, from, start) => NEVER,
            true if self.has(Fault::SlowLink, from, start) => self.slowdown,
            _ => 1.0,
        };
        let share = if group == bulky { 0.03 } else { 0.002 };
        let end = start + self.job.step * share * factor * (0.8 + 0.4 * self.rng.f64());
        for (time, deed) in [
            (has_data, Deed::Ready),
            (start, Deed::Move),
            (end, Deed::Finish),
        ] {
            self.note(time, [from, to], group, true, deed);
        }
        for (time, deed) in [(has_room, Deed::Ready), (end, Deed::Move)] {
            self.note(time, [to, from], group, false, deed);
        }
        self.at(from, self.at(to, end))
    }

    fn both_ends(&mut self, group: Group, [from, to]: [u32; 2], times: [f64; 2], deed: Deed) {
        self.note(times[0], [from, to], group, true, deed);
        self.note(times[1], [to, from], group, false, deed);
    }

    fn send(&mut self, from: u32, to: u32) {
        let (sender, receiver) = (
            self.enter([from, to], Group::Pipeline, Operation::Send),
            self.enter([to, from], Group::Pipeline, Operation::Recv),
        );
        self.both_ends(
            Group::Pipeline,
            [from, to],
            [sender.0, receiver.0],
            Deed::Open,
        );
        let sent = self.transfer(Group::Pipeline, [from, to], sender.1, receiver.0);
        let taken = sent.max(receiver.1);
        self.both_ends(Group::Pipeline, [from, to], [sent, taken], Deed::Close);
        self.complete(from, Group::Pipeline, sent);
        self.complete(to, Group::Pipeline, taken);
    }

    /// Each member sends its own part to its like in the next pod, and then the sum.
    fn all_reduce(&mut self, group: Group, first: u32) {
        let Place { ranks, stride, .. } = self.place(group, first);
        if ranks == 1 {
            return;
        }
        let members = Vec::from_iter((0..ranks).map(|own| first + own * stride));
        let times = BTreeMap::from_iter(
            members
                .iter()
                .map(|&rank| (rank, self.enter([rank, rank], group, Operation::AllReduce))),
        );
        let per_pod = (PER_POD / stride) as usize;
        let links = members
            .iter()
            .zip(members.iter().cycle().skip(per_pod))
            .map(|(&from, &to)| [from, to]);
        let links = Vec::from_iter(links.filter(|_| members.len() > per_pod));
        let mut end = times
            .values()
            .map(|(_, arrival)| *arrival)
            .fold(0.0, f64::max);
        let mut arrived = Vec::new();
        for &[from, to] in &links {
            self.both_ends(
                group,
                [from, to],
                [times[&from].0, times[&to].0],
                Deed::Open,
            );
            arrived.push(self.transfer(group, [from, to], times[&from].1, times[&to].0));
        }
        let summed = arrived.iter().copied().fold(end, f64::max);
        for (&link, has_room) in links.iter().zip(arrived) {
            end = end.max(self.transfer(group, link, summed, has_room));
        }
        links
            .into_iter()
            .for_each(|link| self.both_ends(group, link, [end; 2], Deed::Close));
        members
            .into_iter()
            .for_each(|rank| self.complete(rank, group, end));
    }
}
