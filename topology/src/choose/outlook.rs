//! The least that completing a set of GPUs can cost. The tighter this is, the sooner the search
//! turns back.

use super::problem::{Candidate, Problem};
use super::search::EXACT_GPUS;
use super::selection::{Cost, Selection, positions};

/// The GPUs that are still undecided at some point of the search.
pub struct Outlook {
    gpus: u64,
    /// Entry n is the best that any n of them can do, each figure taken alone.
    totals: [Totals; EXACT_GPUS + 1],
    /// For each kind of place, the most of them that share one.
    largest_places: [u32; 3],
}

#[derive(Clone, Copy, Default)]
struct Totals {
    pairs: usize,
    paths: u64,
    sharing: u8,
    /// Of the links among themselves.
    shortfall: u64,
}

impl Outlook {
    pub fn new(problem: &Problem, undecided: &[usize]) -> Self {
        let gpus = undecided.iter().fold(0, |set, at| set | 1 << at);
        let candidates = || undecided.iter().map(|&at| &problem.gpus[at]);
        let ascending = |figure: fn(&Candidate) -> u64| sorted(candidates().map(figure));
        let pairs = ascending(|gpu| gpu.pairs.len() as u64);
        let paths = ascending(|gpu| gpu.path_cost);
        let sharing = ascending(|gpu| gpu.shares_nic.into());
        // Each GPU's n-th best link is no better than the best n-th link of any.
        let mut links = [u64::MAX; EXACT_GPUS];
        for &at in undecided {
            let others = positions(gpus & !(1 << at));
            let own = sorted(others.map(|other| problem.gpus[at].shortfalls[other]));
            links
                .iter_mut()
                .zip(own)
                .for_each(|(best, own)| *best = own.min(*best));
        }

        let mut totals = [Totals::default(); EXACT_GPUS + 1];
        for n in 0..undecided.len() {
            totals[n + 1] = Totals {
                pairs: totals[n].pairs + pairs[undecided.len() - 1 - n] as usize,
                paths: totals[n].paths + paths[n],
                sharing: totals[n].sharing + sharing[n] as u8,
                shortfall: links[..n].iter().sum::<u64>() * (n as u64 + 1) / 2,
            };
        }
        let largest = |level: usize| {
            let sizes = candidates().map(|gpu| (gpu.neighbours[level] & gpus).count_ones());
            sizes.max().unwrap_or(1)
        };
        Self {
            gpus,
            totals,
            largest_places: [0, 1, 2].map(largest),
        }
    }

    /// No completion of `set` costs less. None if these GPUs have too few pairs. `shortfalls` is
    /// what each GPU's links to the members would add.
    pub fn least_cost(
        &self,
        set: &Selection,
        lacking: usize,
        shortfalls: &[u64; EXACT_GPUS],
    ) -> Option<Cost> {
        let more = self
            .totals
            .iter()
            .position(|totals| totals.pairs >= lacking)?;
        let totals = self.totals[more];
        let to_members = sorted(positions(self.gpus).map(|at| shortfalls[at]));
        let places = |level: usize| {
            let near = (set.neighbours[level] & self.gpus).count_ones();
            let far = (more as u32).saturating_sub(near);
            set.cost.places[level] + far.div_ceil(self.largest_places[level]) as u8
        };
        Some(Cost {
            shortfall: set.cost.shortfall
                + totals.shortfall
                + to_members[..more].iter().sum::<u64>(),
            places: [0, 1, 2].map(places),
            paths: set.cost.paths + totals.paths,
            sharing: set.cost.sharing + totals.sharing,
            gpus: set.cost.gpus + more as u8,
        })
    }
}

/// The figures in ascending order, padded with the largest number.
fn sorted(figures: impl Iterator<Item = u64>) -> [u64; EXACT_GPUS] {
    let mut sorted = [u64::MAX; EXACT_GPUS];
    let count = sorted
        .iter_mut()
        .zip(figures)
        .map(|(slot, figure)| *slot = figure)
        .count();
    sorted[..count].sort_unstable();
    sorted
}
