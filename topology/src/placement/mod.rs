//! Where a job's pods fit best, and how much room a cluster has.
//!
//! A plan gives each pod a node of its own and the same rails, or nested sets of them if the pods
//! differ in size. Plans are compared by these criteria, each deciding only where all before it are equal:
//!
//! 1. the fewest NVLink or xGMI islands, and then NUMA nodes, for those rails;
//! 2. the fewest NVLink domains, racks and the like, the smallest kind of domain first;
//! 3. the fewest nodes with a warning about themselves or about the chosen pairs;
//! 4. the fewest wholly free nodes, and then aligned blocks of rails, that are left partly used;
//! 5. the fewest pairs left free on the chosen nodes;
//! 6. the lowest rails.
//!
//! Where there is no such plan, pods share nodes, and it is the nodes that get nested sets.

mod capacity;
mod domains;
mod job;
mod node;
mod proposal;
mod rails;
mod reservation;
mod separate;
mod shared;

pub use self::capacity::{AlignedPods, Capacity, capacity};
use self::domains::Levels;
pub use self::job::{Assignment, Job, Member, PodSet};
pub use self::node::{Node, NodeKind, Slot};
pub use self::proposal::{JobPlan, JobSize, Proposal, plan};
pub use self::reservation::{PodPlan, Reservation};
use crate::alignment::CrossRail;
use crate::{Pair, Topology, choose};

/// For each of a job's sets, one assignment for each pod. Those of one domain follow each other.
pub type Placement = Vec<Vec<Assignment>>;

/// The nodes that a job's positions refer to, and the fabric between them.
pub struct Cluster<'a> {
    nodes: &'a [&'a Node],
    levels: Levels<'a>,
    cross_rail: CrossRail,
}

impl<'a> Cluster<'a> {
    /// Of equally good nodes, the earlier is taken.
    pub fn new(nodes: &'a [&'a Node], cross_rail: CrossRail) -> Self {
        Self {
            nodes,
            levels: Levels::new(nodes),
            cross_rail,
        }
    }

    /// The error says what is in the way, in a sentence that names no node.
    pub fn place(&self, job: &Job) -> Result<Placement, String> {
        let may_share = job.may_share_nodes && self.cross_rail != CrossRail::Isolated;
        let shared = || may_share.then(|| shared::place(self, job)).flatten();
        if job.shares_nodes()
            && let Some(placement) = shared()
        {
            return Ok(placement);
        }
        separate::place(self, job).or_else(|obstacle| shared().ok_or(obstacle))
    }

    /// Places as many of the job's first pods as fit together.
    pub fn place_most(&self, job: &Job) -> Placement {
        let (mut fitting, mut too_many) = (0, job.pods().saturating_add(1));
        let mut best = Placement::new();
        while too_many - fitting > 1 {
            let count = fitting.midpoint(too_many);
            match self.place(&job.first(count)) {
                Ok(placement) => (fitting, best) = (count, placement),
                Err(_) => too_many = count,
            }
        }
        best
    }
}

/// The pairs for a pod on `node`, which was made from `topology`. With no rails given, they are
/// those that the node itself would choose, but without warnings if possible.
pub fn pairs_for<'a>(
    topology: &'a Topology,
    node: &Node,
    rails: &[u32],
    count: usize,
) -> Option<Vec<&'a Pair>> {
    [false, true].into_iter().find_map(|takes_warnings| {
        let usable = topology.pairs.iter().zip(&node.slots).filter(|(_, slot)| {
            slot.is_free
                && (rails.is_empty() || rails.contains(&slot.rail))
                && (takes_warnings || !slot.has_warning)
        });
        let ids = Vec::from_iter(usable.map(|(pair, _)| &pair.id));
        choose(topology, &ids, &[""; 0], count).ok()
    })
}
