//! The best k of the free pairs.
//!
//! Choices are compared by these criteria, each deciding only where all before it are equal:
//!
//! 1. the fewest degraded pairs;
//! 2. the best NVLink or xGMI connection between the chosen GPUs;
//! 3. the fewest NUMA nodes, then root ports, then PCIe switches;
//! 4. the best paths to the NICs;
//! 5. the fewest GPUs that share their NIC;
//! 6. the fewest GPUs, which keeps partitions together;
//! 7. what is left is least scattered over GPUs, NVLink islands, NUMA nodes and root ports;
//! 8. the lowest rails.
//!
//! The first narrows the request. The next five depend only on which GPUs are used, and grow with each GPU added. So the search
//! runs over sets of GPUs and drops a set as soon as no completion can match the best so far.

mod explain;
mod leftovers;
mod outlook;
mod problem;
mod search;
mod selection;

pub use explain::explain;

use crate::{Pair, Topology};
use problem::Problem;
pub(crate) use problem::islands_of;

/// A request that cannot be met.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ChooseError {
    /// An ID names no pair.
    #[error("there is no pair {0:?}")]
    UnknownPair(String),
    /// Fewer pairs are free than were asked for.
    #[error("the request is for {wanted}, and only {free} of the pairs are free")]
    TooFew {
        /// The size of the request.
        wanted: usize,
        /// How many there are to choose from.
        free: usize,
    },
    /// More pairs must be included than were asked for.
    #[error("{required} pairs must be included in a request for {wanted}")]
    TooManyRequired {
        /// The size of the request.
        wanted: usize,
        /// How many must be included.
        required: usize,
    },
}

/// Chooses `count` pairs from `free`, with all of `required` among them. The result is in the
/// topology's order, and is the best there is if at most 16 GPUs have free pairs.
pub fn choose<'a>(
    topology: &'a Topology,
    free: &[impl AsRef<str>],
    required: &[impl AsRef<str>],
    count: usize,
) -> Result<Vec<&'a Pair>, ChooseError> {
    let mut is_required = membership(topology, required)?;
    let mut is_free = membership(topology, free)?;
    for (free, required) in is_free.iter_mut().zip(&is_required) {
        *free |= required;
    }
    let total = |flags: &[bool]| flags.iter().filter(|&&flag| flag).count();
    let (wanted, free, required) = (count, total(&is_free), total(&is_required));
    if free < wanted {
        return Err(ChooseError::TooFew { wanted, free });
    }
    if required > wanted {
        return Err(ChooseError::TooManyRequired { wanted, required });
    }

    let degradations = topology.degradations().into_iter().enumerate();
    let sound = Vec::from_iter(
        degradations.map(|(at, (_, it))| is_required[at] || is_free[at] && it.is_none()),
    );
    match total(&sound) >= count {
        true => is_free = sound,
        false => is_required = sound,
    }
    let problem = Problem::new(topology, &is_free, &is_required, count);
    let takes = problem.gpus.iter().zip(search::best_takes(&problem));
    let mut chosen: Vec<usize> = takes
        .flat_map(|(gpu, take)| &gpu.pairs[..take])
        .copied()
        .collect();
    chosen.sort_unstable();
    Ok(chosen
        .into_iter()
        .map(|position| &topology.pairs[position])
        .collect())
}

/// For each pair, whether `ids` names it.
fn membership(topology: &Topology, ids: &[impl AsRef<str>]) -> Result<Vec<bool>, ChooseError> {
    let mut named = vec![false; topology.pairs.len()];
    for id in ids.iter().map(AsRef::as_ref) {
        let position = topology.pairs.iter().position(|pair| pair.id == id);
        named[position.ok_or_else(|| ChooseError::UnknownPair(id.to_owned()))?] = true;
    }
    Ok(named)
}
