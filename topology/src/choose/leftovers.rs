//! Which of a set's pairs to leave free, and how good that is for the next pod.

use super::problem::Problem;

/// Higher is better, field by field.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Outcome {
    /// Sums of squares of the free pairs per GPU, island, NUMA node and root port.
    compactness: [usize; 4],
    /// Pairs taken from each GPU. They are in rail order, so more at the front is lower rails.
    pub takes: Vec<usize>,
}

/// The best way to take the request from `members`, using each. None if one of them is not needed.
pub fn best(problem: &Problem, members: impl Iterator<Item = usize>) -> Option<Outcome> {
    let mut takes = vec![0; problem.gpus.len()];
    for at in members {
        takes[at] = problem.gpus[at].pairs.len();
    }
    let surplus = takes.iter().sum::<usize>() - problem.count;
    let mut best = None;
    give_back(problem, &mut takes, surplus, None, &mut best);
    best
}

/// Squares are largest when the surplus goes back in the largest pieces that fit. That fixes the
/// pieces, and only their places are left to try.
fn give_back(
    problem: &Problem,
    takes: &mut [usize],
    surplus: usize,
    last_piece: Option<(usize, usize)>,
    best: &mut Option<Outcome>,
) {
    if surplus == 0 {
        let compactness = compactness(problem, takes);
        let improves = |best: &Outcome| (compactness, &*takes) > (best.compactness, &best.takes);
        if best.as_ref().is_none_or(improves) {
            let takes = takes.to_vec();
            *best = Some(Outcome { compactness, takes });
        }
        return;
    }
    let room = |takes: &[usize], at: usize| {
        let gpu = &problem.gpus[at];
        let is_untouched = takes[at] == gpu.pairs.len();
        if is_untouched {
            takes[at] - gpu.required.max(1)
        } else {
            0
        }
    };
    let rooms = (0..takes.len()).map(|at| room(takes, at));
    let piece = rooms.max().unwrap_or(0).min(surplus);
    // Equal pieces are placed in ascending order, so that no arrangement comes up twice.
    let first = last_piece
        .filter(|&(_, size)| size == piece)
        .map_or(0, |(at, _)| at + 1);
    let is_exhaustive = takes.len() <= super::search::EXACT_GPUS;
    for at in first..takes.len() {
        if piece > 0 && room(takes, at) >= piece {
            takes[at] -= piece;
            give_back(problem, takes, surplus - piece, Some((at, piece)), best);
            takes[at] += piece;
            if !is_exhaustive {
                return;
            }
        }
    }
}

fn compactness(problem: &Problem, takes: &[usize]) -> [usize; 4] {
    let mut free = [[0_u16; 64]; 4];
    let mut squares = [0; 4];
    for (at, (gpu, take)) in problem.gpus.iter().zip(takes).enumerate() {
        let left = gpu.pairs.len() - take;
        let [numa_node, root_port, _] = gpu.places;
        for (level, group) in [at, gpu.island, numa_node, root_port]
            .into_iter()
            .enumerate()
        {
            squares[level] += left * (2 * usize::from(free[level][group]) + left);
            free[level][group] += left as u16;
        }
    }
    squares
}
