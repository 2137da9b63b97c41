//! Finds the best set of GPUs.

use super::leftovers::{self, Outcome};
use super::problem::Problem;

/// With more candidates than this, sets are grown greedily.
pub const EXACT_GPUS: usize = 16;

/// How many pairs to take from each of the problem's GPUs.
pub fn best_takes(problem: &Problem) -> Vec<usize> {
    let positions = 0..problem.gpus.len();
    let (required, optional): (Vec<_>, Vec<_>) =
        positions.partition(|&at| problem.gpus[at].required > 0);
    let start = required
        .iter()
        .fold(Selection::default(), |set, &at| set.with(problem, at));
    let mut search = Search {
        problem,
        best: None,
    };
    if problem.gpus.len() <= EXACT_GPUS {
        search.branch(&start, &Step::plan(problem, &optional));
    } else {
        search.grow_from_each(&start, &optional);
    }
    search
        .best
        .map(|(_, outcome)| outcome.takes)
        .unwrap_or_default()
}

/// Lower is better, field by field.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    shortfall: u64,
    places: [u8; 3],
    paths: u64,
    sharing: u8,
    gpus: u8,
}

/// A set of GPUs. A machine has at most 64, so one word holds it.
#[derive(Clone, Copy, Default)]
struct Selection {
    members: u64,
    places: [u64; 3],
    pairs: usize,
    cost: Cost,
}

impl Selection {
    fn with(mut self, problem: &Problem, at: usize) -> Self {
        let gpu = &problem.gpus[at];
        self.cost.shortfall += members(self.members)
            .map(|other| gpu.shortfalls[other])
            .sum::<u64>();
        for (level, place) in gpu.places.iter().enumerate() {
            self.cost.places[level] += u8::from(self.places[level] >> place & 1 == 0);
            self.places[level] |= 1 << place;
        }
        self.cost.paths += gpu.path_cost;
        self.cost.sharing += u8::from(gpu.shares_nic);
        self.cost.gpus += 1;
        self.members |= 1 << at;
        self.pairs += gpu.pairs.len();
        self
    }
}

fn members(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        lowest
    })
}

/// The decision about one GPU, with what the GPUs from here on can give.
struct Step {
    gpu: usize,
    /// An earlier GPU that is just as good. Taking this one without it gains nothing.
    twin: Option<usize>,
    pairs_left: usize,
    most_pairs: usize,
    least_path_cost: u64,
}

impl Step {
    fn plan(problem: &Problem, optional: &[usize]) -> Vec<Self> {
        let step = |(position, &gpu): (usize, &usize)| {
            let (earlier, rest) = optional.split_at(position);
            let rest = || rest.iter().map(|&at| &problem.gpus[at]);
            Self {
                gpu,
                twin: earlier
                    .iter()
                    .rev()
                    .copied()
                    .find(|&other| problem.are_twins(other, gpu)),
                pairs_left: rest().map(|gpu| gpu.pairs.len()).sum(),
                most_pairs: rest().map(|gpu| gpu.pairs.len()).max().unwrap_or(1),
                least_path_cost: rest().map(|gpu| gpu.path_cost).min().unwrap_or(0),
            }
        };
        optional.iter().enumerate().map(step).collect()
    }
}

struct Search<'a> {
    problem: &'a Problem,
    best: Option<(Cost, Outcome)>,
}

impl Search<'_> {
    fn branch(&mut self, set: &Selection, steps: &[Step]) {
        let lacking = self.problem.count.saturating_sub(set.pairs);
        if lacking == 0 {
            return self.consider(set);
        }
        for (position, step) in steps.iter().enumerate() {
            let more_gpus = lacking.div_ceil(step.most_pairs) as u8;
            let at_least = Cost {
                paths: set.cost.paths + step.least_path_cost * u64::from(more_gpus),
                gpus: set.cost.gpus.saturating_add(more_gpus),
                ..set.cost
            };
            if step.pairs_left < lacking || self.is_beaten(at_least) {
                return;
            }
            if step.twin.is_none_or(|twin| set.members >> twin & 1 == 1) {
                self.branch(&set.with(self.problem, step.gpu), &steps[position + 1..]);
            }
        }
    }

    fn grow_from_each(&mut self, start: &Selection, optional: &[usize]) {
        let problem = self.problem;
        if start.pairs >= problem.count {
            return self.consider(start);
        }
        for &seed in optional {
            let mut set = start.with(problem, seed);
            while set.pairs < problem.count {
                let outside = optional.iter().filter(|&&at| set.members >> at & 1 == 0);
                let grown = outside.map(|&at| set.with(problem, at));
                let merit = |set: &Selection| (set.cost, problem.count.saturating_sub(set.pairs));
                match grown.min_by_key(merit) {
                    Some(best) => set = best,
                    None => return,
                }
            }
            self.consider(&set);
        }
    }

    fn is_beaten(&self, cost: Cost) -> bool {
        self.best.as_ref().is_some_and(|(best, _)| *best < cost)
    }

    fn consider(&mut self, set: &Selection) {
        if self.is_beaten(set.cost) {
            return;
        }
        let Some(outcome) = leftovers::best(self.problem, members(set.members)) else {
            return;
        };
        let improves = |(cost, best): &(Cost, Outcome)| set.cost < *cost || outcome > *best;
        if self.best.as_ref().is_none_or(improves) {
            self.best = Some((set.cost, outcome));
        }
    }
}
