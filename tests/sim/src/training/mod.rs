//! A simulated training job, from each source of evidence to the verdicts.
//!
//! The job's timeline drives Topo's own recorder. Each pod's counters are read every five
//! seconds, at a moment of its own, and the job is judged every second.

mod calls;
mod observer;
mod pod;
mod timeline;

use fastrand::Rng;
use topo_collectives::verdict::{Thresholds, Verdict};
use topo_topology::PciAddress;

use self::calls::Calls;
use self::observer::Observer;
pub use self::observer::Source;
use self::pod::Pod;
use self::timeline::Timeline;

const PER_POD: u32 = 8;
const PATIENCE: Thresholds = Thresholds {
    interval: 5,
    hang_after: 300,
};

/// A job's shape and what befalls it. Times are in seconds.
#[derive(Debug, Clone)]
pub struct Job {
    /// A power of two, from 16.
    pub ranks: u32,
    /// How many ranks of one pod share each tensor.
    pub tensor: u32,
    /// How many stages its pipeline has.
    pub stages: u32,
    /// Whether the CPUs queue a whole step ahead of their GPUs.
    pub runs_ahead: bool,
    /// The time that a GPU computes in one step.
    pub step: f64,
    /// Each is a time, the rank that pauses or else all, and for how long.
    pub pauses: Vec<(f64, Option<u32>, f64)>,
    /// When and where.
    pub fault: Option<(f64, u32, Fault)>,
    seed: u64,
}

/// What goes wrong with one rank.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Its process is stopped.
    Stopped,
    /// Its CPU never comes to the next operation.
    Absent,
    /// Its CPU is late for every step.
    Late,
    /// What it sends to one peer does not arrive.
    BlockedLink,
    /// That takes 10 to 50 times as long.
    SlowLink,
    /// Its GPU never comes to the next operation.
    StalledGpu,
    /// Its GPU computes at a third of the speed.
    SlowGpu,
}

impl Job {
    /// A healthy one.
    pub fn random(rng: &mut Rng, ranks: u32) -> Self {
        Self {
            ranks,
            tensor: 1 << rng.u32(..4),
            stages: (1 << rng.u32(..3)).min(ranks / PER_POD),
            runs_ahead: rng.bool(),
            step: 0.3 + 1.7 * rng.f64(),
            pauses: Vec::new(),
            fault: None,
            seed: rng.u64(..),
        }
    }

    /// Adds pauses of one second to four minutes, with 30 to 60 s of work between them.
    #[must_use]
    pub fn with_pauses(mut self, rng: &mut Rng, until: f64) -> Self {
        let mut time = 10.0;
        while time < until {
            let length = 240_f64.powf(rng.f64());
            self.pauses.push((
                time,
                rng.choice([None, Some(0), Some(rng.clone().u32(..self.ranks))])
                    .flatten(),
                length,
            ));
            time += length + 30.0 + 30.0 * rng.f64();
        }
        self
    }

    /// Runs it until each source has given a verdict that is `wanted`, and returns those with their times.
    pub fn run<const N: usize>(
        &self,
        seconds: u32,
        sources: [Source; N],
        wanted: impl Fn(&Verdict) -> bool,
    ) -> [Option<(u32, Verdict)>; N] {
        let mut rng = Rng::with_seed(self.seed);
        let mut timeline = Timeline::new(self, rng.fork());
        let mut pods = Vec::from_iter(
            (0..self.ranks / PER_POD).map(|number| Pod::new(number, &timeline, 5.0 * rng.f64())),
        );
        let (mut calls, mut observers) = (Calls::new(self), sources.map(Observer::new));
        let mut found = [const { None }; N];
        for second in 1..=seconds {
            timeline.advance(second.into(), |event| {
                pods[(event.rank / PER_POD) as usize].pending.push(event);
                calls.expect(event);
            });
            calls.advance(second.into());
            pods.iter_mut()
                .filter(|pod| pod.next_look <= second.into())
                .for_each(|pod| pod.look(self));
            for (observer, found) in observers
                .iter_mut()
                .zip(&mut found)
                .filter(|(_, found)| found.is_none())
            {
                let verdicts =
                    observer.look(self, &timeline, &pods, &calls, second, second == seconds);
                *found = verdicts
                    .iter()
                    .find(|verdict| wanted(verdict))
                    .map(|verdict| (second, verdict.clone()));
            }
            if found.iter().all(Option::is_some) {
                break;
            }
        }
        found
    }
}

fn pod_name(rank: u32) -> String {
    format!("train-{}", rank / PER_POD)
}

fn gpu_of(rank: u32) -> Option<PciAddress> {
    static GPUS: std::sync::LazyLock<Vec<PciAddress>> = std::sync::LazyLock::new(|| {
        (0..PER_POD)
            .flat_map(|bus| format!("0000:1{bus}:00.0").parse())
            .collect()
    });
    GPUS.get((rank % PER_POD) as usize).copied()
}
