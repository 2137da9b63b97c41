//! Each pair's share of the CPUs that the container really has.

use crate::{Cpus, Manifest, split};

/// For each pair, some of `allowed`; none when nothing is left for it or its place is unknown.
///
/// A pair has its slice, and a part of what Topo has widened the container by: `TOPO_CPUS`, here
/// `assigned`. Other CPUs that the cpuset allows are other pods' slices. If the slices are not all
/// there, someone else has chosen the CPUs, and the pairs of each NUMA node divide those on it.
pub fn of_pairs(manifest: &Manifest, allowed: &Cpus, assigned: &Cpus) -> Vec<Cpus> {
    let pairs = &manifest.pairs;
    let slices: Cpus = pairs.iter().map(|pair| &pair.cpus).collect();
    let has_slices = slices.is_subset(allowed) && pairs.iter().all(|pair| !pair.cpus.is_empty());
    let mut shares = vec![Cpus::default(); pairs.len()];
    let mut spare = allowed.clone();
    if has_slices {
        shares = pairs.iter().map(|pair| pair.cpus.clone()).collect();
        // A launcher may have brought the variable from another pod.
        spare = if slices.is_subset(assigned) {
            &(assigned & allowed) - &slices
        } else {
            Cpus::default()
        };
    }

    let mut in_cpu_order = Vec::from_iter(0..pairs.len());
    in_cpu_order.sort_by_key(|&at| pairs[at].cpus.first());
    let takers = |wanted: &dyn Fn(usize) -> bool| {
        Vec::from_iter(in_cpu_order.iter().copied().filter(|&at| wanted(at)))
    };
    for node in &manifest.numa_nodes {
        let local = takers(&|at| pairs[at].numa_node == Some(node.id));
        if !local.is_empty() {
            deal(manifest, &(&spare & &node.cpus), &local, &mut shares);
            spare = &spare - &node.cpus;
        }
    }
    // What is left is far from every GPU, or on a NUMA node that has lent cores to a slice.
    for (share, pair) in shares.iter_mut().zip(pairs) {
        *share = &*share | &(&spare & &pair.cpus);
    }
    let needy = takers(&|at| has_slices || shares[at].is_empty() && pairs[at].is_placed());
    deal(manifest, &(&spare - &slices), &needy, &mut shares);
    shares
}

fn deal(manifest: &Manifest, cpus: &Cpus, takers: &[usize], shares: &mut [Cpus]) {
    let groups = manifest.l3_groups(cpus);
    for (index, &taker) in takers.iter().enumerate() {
        shares[taker] = &shares[taker] | &split::share(&groups, index, takers.len());
    }
}
