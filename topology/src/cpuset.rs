//! Sets of logical CPUs.

use std::fmt;
use std::str::FromStr;

use crate::text::{ParseError, join, serialize_as_text};

/// CPU numbers stay below this; Linux itself stops at 8,192.
pub const MAX_CPUS: u32 = 16_384;

/// Logical CPUs, written as the kernel does: `0-15,128-143`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CpuSet {
    /// Inclusive, ascending, with a gap between neighbours.
    ranges: Vec<(u32, u32)>,
}

serialize_as_text!(CpuSet);

impl CpuSet {
    /// Parses comma-separated 32-bit hex words, highest first, as sysfs, hwloc and NCCL write
    /// them. hwloc leaves words of zeros empty.
    pub fn from_mask(mask: &str) -> Result<Self, ParseError> {
        let invalid = || ParseError::new(mask, "a CPU mask");
        let mut cpus = Vec::new();
        for (position, word) in (0u32..).zip(mask.trim().rsplit(',')) {
            if position >= MAX_CPUS / 32 {
                return Err(invalid());
            }
            let bits = match word.trim_start_matches("0x").trim_start_matches("0X") {
                "" => 0,
                digits => u32::from_str_radix(digits, 16).map_err(|_| invalid())?,
            };
            let set_bits = (0..32).filter(|bit| bits >> bit & 1 == 1);
            cpus.extend(set_bits.map(|bit| position * 32 + bit));
        }
        Ok(cpus.into_iter().collect())
    }

    /// As sysfs writes it on a machine whose last CPU is `highest`: words of 32 bits, the highest first.
    pub fn to_mask(&self, highest: u32) -> String {
        let word = |number: u32| {
            let set = (0..32).filter(|bit| self.contains(number * 32 + bit));
            format!("{:08x}", set.fold(0u32, |word, bit| word | 1 << bit))
        };
        join((0..=highest / 32).rev().map(word), ",")
    }

    fn from_ranges(mut unordered: Vec<(u32, u32)>) -> Self {
        unordered.sort_unstable();
        let mut ranges: Vec<(u32, u32)> = Vec::new();
        for (first, last) in unordered {
            match ranges.last_mut() {
                Some((_, end)) if first <= end.saturating_add(1) => *end = last.max(*end),
                _ => ranges.push((first, last)),
            }
        }
        Self { ranges }
    }

    /// The CPUs in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.ranges.iter().flat_map(|&(first, last)| first..=last)
    }

    /// The lowest CPU.
    pub fn first(&self) -> Option<u32> {
        self.ranges.first().map(|&(first, _)| first)
    }

    /// How many CPUs the set holds.
    pub fn len(&self) -> usize {
        let size = |&(first, last): &(u32, u32)| (last - first) as usize + 1;
        self.ranges.iter().map(size).sum()
    }

    /// Whether the set holds no CPU.
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// Whether the set holds `cpu`.
    pub fn contains(&self, cpu: u32) -> bool {
        let position = self.ranges.partition_point(|&(_, last)| last < cpu);
        self.ranges
            .get(position)
            .is_some_and(|&(first, _)| first <= cpu)
    }

    /// The CPUs in both sets.
    pub fn intersection(&self, other: &Self) -> Self {
        let ranges = self.ranges.iter().flat_map(|&(first, last)| {
            let met = other.ranges_within(first, last);
            met.map(move |&(from, to)| (from.max(first), to.min(last)))
        });
        Self {
            ranges: ranges.collect(),
        }
    }

    /// The CPUs in either set.
    pub fn union(&self, other: &Self) -> Self {
        [self, other].into_iter().collect()
    }

    /// The CPUs that are not in `other`.
    pub fn without(&self, other: &Self) -> Self {
        let mut ranges = Vec::new();
        for &(first, last) in &self.ranges {
            let mut next = Some(first);
            for &(from, to) in other.ranges_within(first, last) {
                ranges.extend(
                    next.filter(|&next| next < from)
                        .map(|next| (next, from - 1)),
                );
                next = to.checked_add(1);
            }
            ranges.extend(next.filter(|&next| next <= last).map(|next| (next, last)));
        }
        Self { ranges }
    }

    /// Whether the sets have a CPU in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        let mut ranges = self.ranges.iter();
        ranges.any(|&(first, last)| other.ranges_within(first, last).next().is_some())
    }

    /// The ranges that have a CPU from `first` to `last`.
    fn ranges_within(&self, first: u32, last: u32) -> impl Iterator<Item = &(u32, u32)> {
        let start = self.ranges.partition_point(|&(_, end)| end < first);
        self.ranges[start..]
            .iter()
            .take_while(move |&&(from, _)| from <= last)
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        Self::from_ranges(cpus.into_iter().map(|cpu| (cpu, cpu)).collect())
    }
}

/// The union of the sets.
impl<'a> FromIterator<&'a CpuSet> for CpuSet {
    fn from_iter<I: IntoIterator<Item = &'a CpuSet>>(sets: I) -> Self {
        let ranges = sets.into_iter().flat_map(|set| &set.ranges);
        Self::from_ranges(ranges.copied().collect())
    }
}

impl FromStr for CpuSet {
    type Err = ParseError;

    fn from_str(list: &str) -> Result<Self, ParseError> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last && last < MAX_CPUS).then_some((first, last))
        };
        let items = list.split(',').filter(|item| !item.trim().is_empty());
        let ranges: Option<Vec<_>> = items.map(range).collect();
        ranges
            .map(Self::from_ranges)
            .ok_or_else(|| ParseError::new(list, "a CPU list such as 0-3,8"))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, &(first, last)) in self.ranges.iter().enumerate() {
            let separator = if position == 0 { "" } else { "," };
            write!(f, "{separator}{first}")?;
            if last > first {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}
