//! Deals ranks out over the cores.

use std::cmp::Reverse;
use std::iter::repeat_n;

use super::cores::{Core, Cores, Level};

const LEVELS: [Level; 5] = [
    Level::Group,
    Level::Cache,
    Level::Node,
    Level::Socket,
    Level::Machine,
];

/// Each rank's positions in `cores`, which must suffice. A rank gets a wider domain only when no
/// narrower one has room.
pub fn place(cores: &Cores, ranks: usize, threads: usize) -> Vec<Vec<usize>> {
    let widest = |places: &[Vec<usize>]| {
        let spans = places
            .iter()
            .map(|place| cores.domains(place, Level::Group).len());
        spans.max()
    };
    let equal = deal(cores, ranks, threads, Shares::Equal);
    if widest(&equal) <= Some(1) {
        return equal;
    }
    // Equal shares can leave a core in each group, and the last ranks nothing but those.
    let packed = deal(cores, ranks, threads, Shares::Packed);
    if widest(&packed) < widest(&equal) {
        packed
    } else {
        equal
    }
}

/// How a rank that fits no group takes from several.
#[derive(Clone, Copy)]
enum Shares {
    /// Alike from as few as will do.
    Equal,
    /// All that is left of each in turn.
    Packed,
}

fn deal(cores: &Cores, ranks: usize, threads: usize, shares: Shares) -> Vec<Vec<usize>> {
    let mut table = Table::new(cores);
    let mut places = Vec::new();
    for level in LEVELS {
        while places.len() < ranks
            && let Some(domain) = table.least_loaded(level, threads)
        {
            places.push(table.take(level, domain, threads, shares));
        }
    }
    places.sort();
    places
}

struct Table<'a> {
    cores: &'a Cores,
    /// By group, the positions that are free, the lowest last.
    free: Vec<Vec<usize>>,
    /// By level and number.
    domains: [Vec<Domain<'a>>; 5],
}

struct Domain<'a> {
    /// It tells which wider domains this one is in.
    first: &'a Core,
    groups: Vec<usize>,
    free: usize,
    taken: usize,
}

impl<'a> Table<'a> {
    fn new(cores: &'a Cores) -> Self {
        let mut free = vec![Vec::new(); cores.count(Level::Group)];
        let mut domains: [Vec<Domain>; 5] = Default::default();
        for (position, core) in cores.list.iter().enumerate() {
            let group = core.within(Level::Group);
            for (level, domains) in LEVELS.into_iter().zip(&mut domains) {
                if core.within(level) == domains.len() {
                    domains.push(Domain {
                        first: core,
                        groups: Vec::new(),
                        free: 0,
                        taken: 0,
                    });
                }
                let domain = &mut domains[core.within(level)];
                domain
                    .groups
                    .extend(free[group].is_empty().then_some(group));
                domain.free += 1;
            }
            free[group].push(position);
        }
        free.iter_mut().for_each(|positions| positions.reverse());
        Self {
            cores,
            free,
            domains,
        }
    }

    /// Of equals, the one in the emptiest socket and NUMA node, and then the first.
    fn least_loaded(&self, level: Level, threads: usize) -> Option<usize> {
        let load = |domain: &Domain| (domain.taken << 16) / domain.groups.len();
        let around = |domain: &Domain, level| {
            load(&self.domains[level as usize][domain.first.within(level)])
        };
        let with_room = self.domains[level as usize]
            .iter()
            .enumerate()
            .filter(|(_, domain)| domain.free >= threads);
        let best = with_room.min_by_key(|(_, domain)| {
            (
                load(domain),
                around(domain, Level::Socket),
                around(domain, Level::Node),
            )
        });
        best.map(|(number, _)| number)
    }

    fn take(&mut self, level: Level, domain: usize, threads: usize, shares: Shares) -> Vec<usize> {
        let mut groups = self.domains[level as usize][domain].groups.clone();
        let turns = match shares {
            Shares::Packed => Vec::from_iter(
                groups
                    .iter()
                    .flat_map(|&group| repeat_n(group, self.free[group].len()))
                    .take(threads),
            ),
            Shares::Equal => {
                groups.sort_by_key(|&group| Reverse(self.free[group].len()));
                let mut room = 0;
                groups.retain(|&group| {
                    let is_needed = room < threads;
                    room += self.free[group].len();
                    is_needed
                });
                groups
            }
        };
        let turns = turns.iter().cycle();
        let mut taken = Vec::from_iter(
            turns
                .filter_map(|&group| self.free[group].pop())
                .take(threads),
        );
        for core in taken.iter().map(|&position| &self.cores.list[position]) {
            for (level, domains) in LEVELS.into_iter().zip(&mut self.domains) {
                let domain = &mut domains[core.within(level)];
                (domain.free, domain.taken) = (domain.free - 1, domain.taken + 1);
            }
        }
        taken.sort_unstable();
        taken
    }
}
