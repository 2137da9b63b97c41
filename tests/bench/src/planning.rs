//! How long planning a large job takes.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use topo_topology::alignment::CrossRail;
use topo_topology::placement::{self, JobSize, Node, NodeKind, Slot};

use crate::{percentile, timed};

const TARGET: Duration = Duration::from_secs(1);
const NODES: usize = 5000;
const JOB_NODES: usize = 2048;

/// Returns the cases that miss the target.
pub fn measure() -> Result<Vec<String>> {
    println!("Planning {JOB_NODES} pods on {NODES} nodes. Target: under {TARGET:?}.\n");
    let (nodes, labels) = (cluster(), ["rack", "block"].map(String::from));
    let mut missed = Vec::new();
    for pairs in [1, 2, 4, 5, 8] {
        let job = JobSize {
            nodes: JOB_NODES,
            pairs,
        };
        let plan = || {
            let proposals = placement::plan(&nodes, &labels, CrossRail::Routed, job);
            ensure!(proposals[0].plan.is_some(), "the job does not fit");
            Ok(())
        };
        let mut times = (0..5).map(|_| timed(plan)).collect::<Result<Vec<_>>>()?;
        let slowest = percentile(&mut times, 100);
        println!("{pairs} pairs a pod: {slowest:.0?}");
        missed.extend((slowest >= TARGET).then(|| format!("planning pods of {pairs} pairs")));
    }
    Ok(missed)
}

/// Racks of 18 nodes in blocks of 16 racks. Half of the nodes are free, and the rest half used.
fn cluster() -> Vec<Node> {
    let mut random = Rng::with_seed(1);
    let node = |number: usize| {
        let is_idle = random.bool();
        let slots = Vec::from_iter((0..8).map(|rail| Slot {
            rail,
            numa_node: Some(rail / 4),
            island: 0,
            is_free: is_idle || random.bool(),
            has_warning: random.u8(..100) == 0,
            is_degraded: false,
        }));
        Node {
            name: format!("gpu-{number}"),
            kind: NodeKind {
                pairs_per_rail: 1,
                ..NodeKind::default()
            },
            room: slots.iter().filter(|slot| slot.is_free).count(),
            slots,
            domains: [18, 18 * 16]
                .map(|size| Some((number / size).to_string()))
                .into(),
        }
    };
    (0..NODES).map(node).collect()
}
