//! Divides CPUs among several takers.

use crate::Cpus;
use crate::manifest::L3Group;

/// Share `index` of `count`. Shares are whole cores and end where L3 groups do, unless that would
/// leave one with less than two thirds of an even share. With too few cores they are hardware
/// threads, and with too few of those they overlap.
pub fn share(groups: &[L3Group], index: usize, count: usize) -> Cpus {
    let cores = core_count(groups);
    if cores >= count {
        return by_group(groups, index, count, (cores / count * 2).div_ceil(3));
    }
    let threads = Vec::from_iter(groups.iter().flatten().flat_map(|core| core.iter()));
    let own = evenly(&threads, index, count).iter();
    own.map(|&&cpu| cpu).collect()
}

pub fn core_count(groups: &[L3Group]) -> usize {
    groups.iter().map(Vec::len).sum()
}

/// Halves the problem at the border between groups that leaves the smallest share largest.
fn by_group(groups: &[L3Group], index: usize, count: usize, least: usize) -> Cpus {
    let cuts = (1..groups.len()).flat_map(|border| {
        let (before, after) = groups.split_at(border);
        let sizes = (core_count(before), core_count(after));
        (1..count).map(move |takers| {
            let shares = (sizes.0 / takers, sizes.1 / (count - takers));
            let unevenness = (sizes.0 * (count - takers)).abs_diff(sizes.1 * takers);
            let merit = (shares.0.min(shares.1), std::cmp::Reverse(unevenness));
            (merit, border, takers)
        })
    });
    match cuts.filter(|((smallest, _), ..)| *smallest >= least).max() {
        Some((_, border, takers)) if index < takers => {
            by_group(&groups[..border], index, takers, least)
        }
        Some((_, border, takers)) => {
            by_group(&groups[border..], index - takers, count - takers, least)
        }
        None => {
            let cores = Vec::from_iter(groups.iter().flatten());
            evenly(&cores, index, count).iter().copied().collect()
        }
    }
}

/// At least one item, if there is any.
fn evenly<T>(items: &[T], index: usize, count: usize) -> &[T] {
    let start = index * items.len() / count;
    let end = ((index + 1) * items.len() / count).max(start + 1);
    items.get(start..end).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Core N has the CPUs N and 100 + N.
    fn groups(sizes: &[usize]) -> Vec<L3Group> {
        let mut cores = (0..).map(|core| Cpus::from_iter([core, 100 + core]));
        let group = |&size: &usize| cores.by_ref().take(size).collect();
        sizes.iter().map(group).collect()
    }

    fn shares(sizes: &[usize], count: usize) -> Vec<Cpus> {
        let groups = groups(sizes);
        Vec::from_iter((0..count).map(|index| share(&groups, index, count)))
    }

    #[test]
    fn shares_end_where_caches_do_unless_one_would_starve() {
        for (sizes, expected) in [
            (&[7, 8][..], &[7, 8][..]),
            (&[8, 7], &[8, 7]),
            (&[7, 8], &[7, 4, 4]),
            (&[7, 8], &[3, 4, 4, 4]),
            (&[8, 8, 8, 6], &[16, 14]),
            (&[8, 1], &[4, 5]),
            (&[13], &[4, 4, 5]),
        ] {
            let shares = shares(sizes, expected.len());
            let cores = Vec::from_iter(shares.iter().map(|share| share.len() / 2));
            assert_eq!(cores, expected, "{sizes:?}");
        }
    }

    #[test]
    fn too_few_cores_are_split_into_threads_and_then_shared() {
        let lists = |count| Vec::from_iter(shares(&[2], count).iter().map(Cpus::to_string));
        assert_eq!(lists(4), ["0", "100", "1", "101"]);
        assert_eq!(lists(6), ["0", "0", "100", "1", "1", "101"]);
    }

    #[test]
    fn shares_are_whole_fair_and_leave_nothing_over() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let sizes = Vec::from_iter((0..random.usize(1..7)).map(|_| random.usize(1..12)));
            let cores: usize = sizes.iter().sum();
            let count = random.usize(1..=cores);
            let shares = shares(&sizes, count);
            assert_eq!(Cpus::from_iter(&shares).len(), 2 * cores);
            assert_eq!(shares.iter().map(|s| s.len()).sum::<usize>(), 2 * cores);
            for share in &shares {
                assert!(share.iter().all(|cpu| share.contains(&((cpu + 100) % 200))));
                let own = share.len() / 2;
                assert!(3 * own >= 2 * (cores / count), "{sizes:?} {count}");
            }
        }
    }

    #[test]
    fn no_share_takes_part_of_two_equal_caches() {
        for (caches, each) in (1..=6).flat_map(|caches| (1..=4).map(move |each| (caches, each))) {
            for share in shares(&vec![8; caches], caches * each) {
                let cache = |cpu: &u32| cpu % 100 / 8;
                assert_eq!(share.first().map(cache), share.last().map(cache));
            }
        }
    }
}
