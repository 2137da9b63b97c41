//! How long choosing k pairs takes, for every k.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use topo_sim::{Description, Options, random_machine};
use topo_topology::{Policy, Topology, choose, read};

use crate::{percentile, timed};

const TARGET: Duration = Duration::from_millis(1);
const REQUESTS_PER_SIZE: usize = 1000;
const RANDOM_MACHINES: u64 = 200;

/// Returns the cases that miss the target.
pub fn measure() -> Result<Vec<String>> {
    println!("Choosing k pairs. Target: under {TARGET:?} at p99, for the slowest k.\n");
    println!(
        "{:<36}{:>10}{:>10}{:>10}",
        "machines", "slowest k", "p50", "p99"
    );
    let cases = [
        ("mi300x (8 GPUs)", simulated("mi300x")?),
        ("mi300x-cpx (64 partitions)", simulated("mi300x-cpx")?),
        ("irregular, 16 GPUs", irregular(16, 1)),
        ("irregular, 8 GPUs x 8 partitions", irregular(8, 8)),
        ("irregular, 16 GPUs x 4 partitions", irregular(16, 4)),
    ];
    let mut missed = Vec::new();
    for (name, machines) in cases {
        let most = machines.iter().map(|machine| machine.pairs.len()).max();
        let mut slowest = (Duration::ZERO, Duration::ZERO, 0);
        for count in 1..=most.unwrap_or(0) {
            let mut times = requests(&machines, count)?;
            slowest = slowest.max((
                percentile(&mut times, 99),
                percentile(&mut times, 50),
                count,
            ));
        }
        let (p99, p50, count) = slowest;
        println!("{name:<36}{count:>10}{p50:>10.0?}{p99:>10.0?}");
        missed.extend((p99 >= TARGET).then(|| name.to_owned()));
    }
    Ok(missed)
}

/// Half of the requests meet an idle node, which has the most choices; a quarter must include
/// some pairs.
fn requests(machines: &[Topology], count: usize) -> Result<Vec<Duration>> {
    let mut rng = Rng::with_seed(count as u64);
    let large_enough = machines
        .iter()
        .filter(|machine| machine.pairs.len() >= count);
    let request = |topology: &Topology| {
        let mut free: Vec<&str> = topology.pairs.iter().map(|pair| pair.id.as_str()).collect();
        rng.shuffle(&mut free);
        if rng.bool() {
            free.truncate(rng.usize(count..=free.len()));
        }
        let required = if rng.u8(..4) == 0 {
            rng.usize(..=count)
        } else {
            0
        };
        timed(|| Ok(choose(topology, &free, &free[..required], count)?))
    };
    large_enough
        .cycle()
        .take(REQUESTS_PER_SIZE)
        .map(request)
        .collect()
}

fn simulated(name: &str) -> Result<Vec<Topology>> {
    let root = tempfile::tempdir()?;
    Description::named(name)?.render(root.path(), &Options::default())?;
    let machine = read::host(root.path(), &read::Known::default())?;
    Ok(vec![Topology::of(machine, &Policy::default())])
}

fn irregular(gpus: u8, partitions: u32) -> Vec<Topology> {
    let machine = |seed| random_machine(&mut Rng::with_seed(seed), gpus, partitions);
    (0..RANDOM_MACHINES)
        .map(|seed| Topology::of(machine(seed), &Policy::default()))
        .collect()
}
