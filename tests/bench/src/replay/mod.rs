//! Seeded streams of jobs on a simulated cluster, under Topo's placement and under the scheduler's own scoring.

mod cluster;
mod stream;

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use self::cluster::{Cluster, Pods, Policy};
use self::stream::{Arrival, PAIRS_PER_NODE, WARM_UP};

const NODES: usize = 1000;
const SEEDS: [u64; 2] = [1, 2];
const LOADS: [u32; 3] = [50, 85, 95];
const JUDGED_LOAD: u32 = 85;
const TARGET_PERCENT: f64 = 99.0;
/// `placement.timeout`, in milliseconds as all times here are.
const TIMEOUT: u64 = 5000;

#[derive(Default)]
struct Outcome {
    /// For each job of several pods that take part of a node, whether they got common rails.
    alignments: Vec<bool>,
    /// Of the jobs whose pods take whole nodes.
    waits: Vec<u64>,
    racks: Vec<usize>,
}

/// Returns the cases that miss their target.
pub fn measure() -> Result<Vec<String>> {
    println!(
        "\nSimulated streams of jobs on {NODES} nodes. Targets at {JUDGED_LOAD}%: {TARGET_PERCENT}% on common rails, and no longer waits than under MostAllocated.\n"
    );
    println!(
        "load  {:<16}{:>8}{:>14}{:>24}{:>8}",
        "policy", "jobs", "common rails", "whole nodes: mean, p99", "racks"
    );
    let mut missed = Vec::new();
    for load in LOADS {
        let mut outcomes = Vec::new();
        for policy in [
            Policy::LeastAllocated,
            Policy::MostAllocated,
            Policy::Topo,
            Policy::TopoNoRacks,
        ] {
            let mut outcome = Outcome::default();
            for seed in SEEDS {
                replay(&stream::generate(seed, NODES, load), policy, &mut outcome)?;
            }
            let (jobs, (mean, p99)) = (outcome.alignments.len(), outcome.waits());
            let racks = outcome.racks.iter().sum::<usize>() as f64 / outcome.racks.len() as f64;
            println!(
                "{load:>3}%  {:<16}{jobs:>8}{:>13.1}%{mean:>13.1} s{p99:>7.0} s{racks:>8.2}",
                format!("{policy:?}"),
                outcome.percent()
            );
            outcomes.push(outcome);
        }
        if let [_, packed, own, _] = &mut outcomes[..]
            && load == JUDGED_LOAD
        {
            missed.extend((own.percent() < TARGET_PERCENT).then(|| "common rails".to_owned()));
            missed.extend(
                (own.waits().0 > packed.waits().0).then(|| "the wait for whole nodes".to_owned()),
            );
        }
    }
    Ok(missed)
}

/// A job starts once all its pods fit, and a later one may pass it, as the scheduler allows.
fn replay(arrivals: &[Arrival], policy: Policy, outcome: &mut Outcome) -> Result<()> {
    let mut cluster = Cluster::new(NODES, policy)?;
    let (mut next, mut waiting) = (arrivals.iter().peekable(), Vec::<&Arrival>::new());
    let mut running = BTreeMap::<u64, Vec<Pods>>::new();
    let mut now = 0;
    loop {
        let timeouts = waiting
            .iter()
            .map(|job| job.time + TIMEOUT)
            .filter(|&end| end > now);
        let ends = running
            .keys()
            .next()
            .copied()
            .filter(|_| next.peek().is_some() || !waiting.is_empty());
        let Some(time) = timeouts
            .chain(ends)
            .chain(next.peek().map(|job| job.time))
            .min()
        else {
            return Ok(());
        };
        now = time;
        running
            .remove(&now)
            .into_iter()
            .flatten()
            .for_each(|pods| cluster.free(&pods));
        waiting.extend(std::iter::from_fn(|| next.next_if(|job| job.time == now)));
        let mut refused = HashSet::new();
        waiting.retain(|job| {
            // A pod that has left Topo's gate without a plan is spread as any other.
            let policy = match policy {
                Policy::Topo | Policy::TopoNoRacks if now >= job.time + TIMEOUT => {
                    Policy::LeastAllocated
                }
                policy => policy,
            };
            let attempt = (job.pods, job.pairs, policy);
            let Some(pods) = (!refused.contains(&attempt))
                .then(|| cluster.start(job, policy))
                .flatten()
            else {
                refused.insert(attempt);
                return true;
            };
            if job.time >= WARM_UP {
                outcome.count(job, &pods, now);
            }
            running.entry(now + job.duration).or_default().push(pods);
            false
        });
    }
}

impl Outcome {
    fn count(&mut self, job: &Arrival, pods: &Pods, start: u64) {
        if job.pairs == PAIRS_PER_NODE {
            self.waits.push(start - job.time);
            self.racks.extend((job.pods > 1).then(|| pods.racks()));
        } else if job.pods > 1 {
            self.alignments.push(pods.have_common_rails());
        }
    }

    fn percent(&self) -> f64 {
        let aligned = self.alignments.iter().filter(|&&is_aligned| is_aligned);
        100.0 * aligned.count() as f64 / self.alignments.len() as f64
    }

    /// Their mean and their p99, in seconds.
    fn waits(&mut self) -> (f64, f64) {
        self.waits.sort_unstable();
        let mean = self.waits.iter().sum::<u64>() as f64 / self.waits.len() as f64;
        (
            mean / 1e3,
            self.waits[(self.waits.len() - 1) * 99 / 100] as f64 / 1e3,
        )
    }
}
