//! One pod's counters, which Topo's own recorder writes and its meter reads.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use topo_collectives::Report;
use topo_collectives::counters::{Meter, Snapshot};
use topo_profiler::Recorder;
use topo_profiler::layout::{Key, flow, header, membership};

use super::timeline::{Deed, Event, GROUPS, Group, Timeline};
use super::{Fault, Job, PATIENCE, PER_POD, gpu_of, pod_name};

const STEP_BYTES: u64 = 1 << 20;

pub struct Pod {
    first_rank: u32,
    header: [AtomicU64; header::WORDS],
    memberships: Vec<[AtomicU64; membership::WORDS]>,
    flows: Vec<[AtomicU64; flow::WORDS]>,
    index: Vec<AtomicU32>,
    pub pending: Vec<Event>,
    pub next_look: f64,
    meter: Meter,
    pub report: Report,
}

fn zeros<const WORDS: usize>() -> [AtomicU64; WORDS] {
    std::array::from_fn(|_| AtomicU64::new(0))
}

impl Pod {
    pub fn new(number: u32, timeline: &Timeline, first_look: f64) -> Self {
        let pod = Self {
            first_rank: number * PER_POD,
            header: zeros(),
            memberships: (0..32).map(|_| zeros()).collect(),
            flows: (0..64).map(|_| zeros()).collect(),
            index: (0..128).map(|_| AtomicU32::new(0)).collect(),
            pending: Vec::new(),
            next_look: first_look,
            meter: Meter::default(),
            report: Report {
                pod: pod_name(number * PER_POD),
                ..Report::default()
            },
        };
        for local in 0..PER_POD {
            for group in GROUPS {
                let (place, recorder) = (
                    timeline.place(group, pod.first_rank + local),
                    pod.recorder(),
                );
                let membership = recorder
                    .take_membership((local + 1).into())
                    .unwrap_or_default();
                recorder.name(
                    membership,
                    u64::from(place.first) << 8 | group as u64,
                    place.rank,
                    place.ranks,
                );
            }
        }
        pod
    }

    fn recorder(&self) -> Recorder<'_> {
        Recorder {
            header: &self.header,
            memberships: &self.memberships,
            flows: &self.flows,
            index: &self.index,
        }
    }

    pub fn look(&mut self, job: &Job) {
        let now = self.next_look;
        self.next_look += f64::from(PATIENCE.interval);
        self.pending.sort_by(|a, b| a.time.total_cmp(&b.time));
        let due = self.pending.partition_point(|event| event.time <= now);
        self.pending[..due]
            .iter()
            .for_each(|event| self.record(event));
        self.pending.drain(..due);
        for local in 0..PER_POD {
            let last_look = now - f64::from(PATIENCE.interval);
            if !matches!(job.fault, Some((time, rank, Fault::Stopped)) if time < last_look && rank == self.first_rank + local)
            {
                self.recorder().beat((local + 1).into());
            }
        }
        fn copy<const WORDS: usize>(records: &[[AtomicU64; WORDS]]) -> Vec<[u64; WORDS]> {
            records
                .iter()
                .map(|words| words.each_ref().map(|word| word.load(Relaxed)))
                .collect()
        }
        let flows = copy(&self.flows[..self.header[header::FLOWS].load(Relaxed) as usize]);
        let snapshot = Snapshot {
            generation: 1,
            memberships: copy(&self.memberships),
            flows,
        };
        self.report.progress = self.meter.measure(snapshot, Duration::from_secs_f64(now));
        self.report
            .progress
            .iter_mut()
            .for_each(|it| it.gpu = gpu_of(it.pid - 1));
    }

    fn record(&self, event: &Event) {
        let (recorder, clock) = (self.recorder(), || 1 + (event.time * 1e9) as u64);
        let membership =
            (event.rank - self.first_rank) as usize * GROUPS.len() + event.group as usize;
        let key = Key {
            membership: membership as u16,
            channel: 0,
            peer: event.peer,
            is_send: event.is_send,
            is_point_to_point: event.group == Group::Pipeline,
        };
        match event.deed {
            Deed::Enter(operation) if key.is_point_to_point => {
                recorder.exchange(membership, Some(operation))
            }
            Deed::Enter(operation) => recorder.enter(
                membership,
                Some(operation),
                self.memberships[membership][membership::ENTERED].load(Relaxed),
                clock(),
            ),
            Deed::Start | Deed::Complete => {}
            deed => {
                let Some(flow) = recorder
                    .find_flow(key)
                    .and_then(|position| recorder.flow(position))
                else {
                    return;
                };
                match (deed, event.is_send) {
                    (Deed::Open, _) => flow.open(clock),
                    (Deed::Ready, true) => flow.offer(clock),
                    (Deed::Ready, false) => flow.expect(),
                    (Deed::Move, true) => flow.send(clock),
                    (Deed::Move, false) => flow.receive(),
                    (Deed::Finish, _) => flow.finish(clock),
                    _ => flow.close(clock),
                }
                flow.add_bytes(if deed == Deed::Move { STEP_BYTES } else { 0 });
            }
        }
    }
}
