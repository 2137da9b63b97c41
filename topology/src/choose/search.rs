//! Finds the best set of GPUs.

use super::leftovers::{self, Outcome};
use super::outlook::Outlook;
use super::problem::Problem;
use super::selection::{Cost, Selection, positions};

/// With more candidates than this, sets are grown greedily.
pub const EXACT_GPUS: usize = 16;

/// How many pairs to take from each of the problem's GPUs.
pub fn best_takes(problem: &Problem) -> Vec<usize> {
    let all = 0..problem.gpus.len();
    let (required, optional): (Vec<_>, Vec<_>) = all.partition(|&at| problem.gpus[at].required > 0);
    let start = required
        .iter()
        .fold(Selection::default(), |set, &at| set.with(problem, at));
    let mut search = Search {
        problem,
        best: None,
    };
    if problem.gpus.len() <= EXACT_GPUS {
        let add = |shortfalls, &at| plus_links_to(problem, shortfalls, at);
        let shortfalls = required.iter().fold([0; EXACT_GPUS], add);
        search.branch(&start, &shortfalls, &Step::plan(problem, &optional));
    } else {
        search.grow_from_each(&start, &optional);
    }
    search
        .best
        .map(|(_, outcome)| outcome.takes)
        .unwrap_or_default()
}

/// The decision about one GPU.
struct Step {
    gpu: usize,
    /// An earlier GPU that is just as good. Taking this one without it gains nothing.
    twin: Option<usize>,
    /// This GPU and all after it.
    outlook: Outlook,
}

impl Step {
    fn plan(problem: &Problem, optional: &[usize]) -> Vec<Self> {
        let step = |(position, &gpu): (usize, &usize)| {
            let (earlier, rest) = optional.split_at(position);
            let is_twin = |&other: &usize| problem.are_twins(other, gpu);
            Self {
                gpu,
                twin: earlier.iter().copied().rfind(is_twin),
                outlook: Outlook::new(problem, rest),
            }
        };
        optional.iter().enumerate().map(step).collect()
    }
}

/// Adds what each GPU's link to a new member falls short.
fn plus_links_to(
    problem: &Problem,
    mut shortfalls: [u64; EXACT_GPUS],
    member: usize,
) -> [u64; EXACT_GPUS] {
    for (total, link) in shortfalls.iter_mut().zip(&problem.gpus[member].shortfalls) {
        *total += link;
    }
    shortfalls
}

struct Search<'a> {
    problem: &'a Problem,
    best: Option<(Cost, Outcome)>,
}

impl Search<'_> {
    fn branch(&mut self, set: &Selection, shortfalls: &[u64; EXACT_GPUS], steps: &[Step]) {
        let problem = self.problem;
        let lacking = problem.count.saturating_sub(set.pairs);
        if lacking == 0 {
            return self.consider(set);
        }
        for (position, step) in steps.iter().enumerate() {
            if step.twin.is_some_and(|twin| !set.contains(twin)) {
                continue;
            }
            let least_cost = step.outlook.least_cost(set, lacking, shortfalls);
            if least_cost.is_none_or(|cost| self.is_beaten(cost)) {
                return;
            }
            let shortfalls = plus_links_to(problem, *shortfalls, step.gpu);
            self.branch(
                &set.with(problem, step.gpu),
                &shortfalls,
                &steps[position + 1..],
            );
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
                let outside = optional.iter().filter(|&&at| !set.contains(at));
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
        let Some(outcome) = leftovers::best(self.problem, positions(set.members)) else {
            return;
        };
        let improves = |(cost, best): &(Cost, Outcome)| set.cost < *cost || outcome > *best;
        if self.best.as_ref().is_none_or(improves) {
            self.best = Some((set.cost, outcome));
        }
    }
}
