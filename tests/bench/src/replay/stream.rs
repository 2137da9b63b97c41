//! Jobs that arrive at random, at the rate that keeps a cluster at some load.

use fastrand::Rng;

pub const PAIRS_PER_NODE: usize = 8;
const HOUR: u64 = 3_600_000;
/// The cluster starts empty, so earlier jobs do not count.
pub const WARM_UP: u64 = 4 * HOUR;
const END: u64 = 10 * HOUR;
const MEAN_DURATION: f64 = HOUR as f64;

/// Pods, pairs of each, and how many of a hundred jobs are such.
#[rustfmt::skip]
const MIX: [(usize, usize, usize); 12] = [
    (1, 1, 30), (1, 2, 10), (1, 4, 8), (1, 8, 8),
    (2, 2, 10), (3, 2, 5), (4, 1, 4), (2, 4, 8), (4, 4, 5),
    (2, 8, 6), (4, 8, 4), (16, 8, 2),
];

pub struct Arrival {
    pub time: u64,
    pub duration: u64,
    pub pods: usize,
    pub pairs: usize,
}

pub fn generate(seed: u64, nodes: usize, percent: u32) -> Vec<Arrival> {
    let shapes = Vec::from_iter(
        MIX.iter()
            .flat_map(|&(pods, pairs, share)| vec![(pods, pairs); share]),
    );
    let mean_pairs = shapes
        .iter()
        .map(|(pods, pairs)| pods * pairs)
        .sum::<usize>() as f64
        / shapes.len() as f64;
    let busy_pairs = (nodes * PAIRS_PER_NODE) as f64 * f64::from(percent) / 100.0;
    let mean_gap = MEAN_DURATION * mean_pairs / busy_pairs;
    let (mut random, mut time) = (Rng::with_seed(seed), 0);
    let arrive = || {
        let mut exponential = |mean: f64| (-mean * (1.0 - random.f64()).ln()).ceil() as u64;
        time += exponential(mean_gap);
        let duration = exponential(MEAN_DURATION).max(1);
        let (pods, pairs) = shapes[random.usize(..shapes.len())];
        (time < END).then_some(Arrival {
            time,
            duration,
            pods,
            pairs,
        })
    };
    std::iter::from_fn(arrive).collect()
}
