//! A set of GPUs and its cost.

use super::problem::Problem;

/// Lower is better, field by field.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    pub shortfall: u64,
    pub places: [u8; 3],
    pub paths: u64,
    pub sharing: u8,
    pub gpus: u8,
}

/// A machine has at most 64 GPUs, so one word holds any set of them.
#[derive(Clone, Copy, Default)]
pub struct Selection {
    pub members: u64,
    /// For each kind of place, the GPUs that are in the same one as a member.
    pub neighbours: [u64; 3],
    pub pairs: usize,
    pub cost: Cost,
}

impl Selection {
    pub fn with(mut self, problem: &Problem, at: usize) -> Self {
        let gpu = &problem.gpus[at];
        self.cost.shortfall += positions(self.members)
            .map(|other| gpu.shortfalls[other])
            .sum::<u64>();
        for (level, neighbours) in gpu.neighbours.iter().enumerate() {
            self.cost.places[level] += u8::from(self.neighbours[level] >> at & 1 == 0);
            self.neighbours[level] |= neighbours;
        }
        self.cost.paths += gpu.path_cost;
        self.cost.sharing += u8::from(gpu.shares_nic);
        self.cost.gpus += 1;
        self.members |= 1 << at;
        self.pairs += gpu.pairs.len();
        self
    }

    pub fn contains(&self, at: usize) -> bool {
        self.members >> at & 1 == 1
    }
}

/// The positions of the bits that are set.
pub fn positions(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        lowest
    })
}
