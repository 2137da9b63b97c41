//! Keeps one pod with very many containers from making the NodeTopology too large to store.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use topo_common::fair;
use topo_topology::{Allocation, Code, Severity};

/// With the largest machine's hardware, the object then stays under 256 KiB.
const MAX_BYTES: usize = 128 << 10;
const CUT: &str = "The NodeTopology has no room for more about this pod.";

/// Past the limit, only the pods that take more than their share lose anything. Each still shows
/// every pair and GPU that it holds. The allocations are sorted, and so together by pod.
pub fn within_budget(allocations: &[Allocation]) -> Vec<Allocation> {
    if size(allocations) <= MAX_BYTES {
        return allocations.to_vec();
    }
    let pods = allocations.chunk_by(|a, b| (&a.namespace, &a.pod) == (&b.namespace, &b.pod));
    let divisors = fair::divisors(pods.clone().map(|pod| (&*pod[0].namespace, &*pod[0].pod)));
    let kept =
        pods.zip(divisors)
            .flat_map(|(pod, divisor)| match size(pod) <= MAX_BYTES / divisor {
                true => pod.to_vec(),
                false => essentials(pod),
            });
    kept.collect()
}

fn size(allocations: &[Allocation]) -> usize {
    serde_json::to_vec(allocations).map_or(usize::MAX, |json| json.len())
}

fn essentials(pod: &[Allocation]) -> Vec<Allocation> {
    let mut largest_first = Vec::from_iter(pod);
    largest_first.sort_by_key(|held| Reverse((held.pairs.len(), held.gpus.len())));
    let mut shown = BTreeSet::new();
    largest_first.retain(|held| {
        let before = shown.len();
        let gpus = held.gpus.iter().map(ToString::to_string);
        shown.extend(
            gpus.chain(held.pairs.clone())
                .chain([held.resource.clone()]),
        );
        shown.len() > before
    });
    largest_first.sort();
    let bare = |held: &Allocation| Allocation {
        given_nics: None,
        variables: BTreeMap::new(),
        findings: vec![Severity::Info.finding(Code::NotReported, &held.container, CUT)],
        ..held.clone()
    };
    largest_first.into_iter().map(bare).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_with_a_thousand_containers_keeps_its_gpus_and_costs_others_nothing() {
        let held = |pod: &str, container: usize| Allocation {
            pod: pod.into(),
            container: container.to_string(),
            gpus: vec![format!("0{}:00.0", container / 500).parse().unwrap()],
            variables: [("NCCL_IB_HCA".into(), "x".repeat(1000))].into(),
            ..Allocation::default()
        };
        let mut all = Vec::from_iter((0..1000).map(|container| held("large", container)));
        all.push(held("small", 0));
        assert_eq!(within_budget(&all[990..]), all[990..]);

        let kept = within_budget(&all);
        let gpus = Vec::from_iter(kept.iter().map(|held| (&*held.pod, held.gpus[0].bus)));
        assert_eq!(gpus, [("large", 0), ("large", 1), ("small", 0)]);
        assert_eq!(kept.last(), all.last());
    }
}
