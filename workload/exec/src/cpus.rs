//! Sets of logical CPUs.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::{BitAnd, BitOr, Deref, Sub};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

/// CPU numbers stay below this; Linux itself stops at 8,192.
pub const MAX_CPUS: u32 = 16_384;

/// Logical CPUs, written as the kernel does: `0-15,128-143`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cpus(BTreeSet<u32>);

impl Deref for Cpus {
    type Target = BTreeSet<u32>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl BitAnd for &Cpus {
    type Output = Cpus;

    fn bitand(self, other: Self) -> Cpus {
        Cpus(&self.0 & &other.0)
    }
}

impl BitOr for &Cpus {
    type Output = Cpus;

    fn bitor(self, other: Self) -> Cpus {
        Cpus(&self.0 | &other.0)
    }
}

impl Sub for &Cpus {
    type Output = Cpus;

    fn sub(self, other: Self) -> Cpus {
        Cpus(&self.0 - &other.0)
    }
}

impl FromIterator<u32> for Cpus {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

/// The union of the sets.
impl<'a> FromIterator<&'a Cpus> for Cpus {
    fn from_iter<I: IntoIterator<Item = &'a Cpus>>(sets: I) -> Self {
        sets.into_iter().flat_map(|set| &set.0).copied().collect()
    }
}

impl FromStr for Cpus {
    type Err = &'static str;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let mut cpus = BTreeSet::new();
        for item in list.split_terminator(',') {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            match (first.parse(), last.parse()) {
                (Ok(first), Ok(last))
                    if cpus.last() < Some(&first) && first <= last && last < MAX_CPUS =>
                {
                    cpus.extend(first..=last);
                }
                _ => return Err("expected an ascending CPU list such as 0-3,8"),
            }
        }
        Ok(Self(cpus))
    }
}

impl<'de> Deserialize<'de> for Cpus {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let list = String::deserialize(deserializer)?;
        list.parse().map_err(de::Error::custom)
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus = Vec::from_iter(self.0.iter().copied());
        for (position, run) in cpus.chunk_by(|a, b| a + 1 == *b).enumerate() {
            let separator = if position == 0 { "" } else { "," };
            write!(f, "{separator}{}", run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use topo_topology::CpuSet;

    use super::*;

    #[test]
    fn lists_are_read_and_written_as_the_rest_of_topo_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let numbers = Vec::from_iter((0..random.usize(..40)).map(|_| random.u32(..64)));
            let list = CpuSet::from_iter(numbers.clone()).to_string();
            let cpus = Cpus::from_iter(numbers);
            assert_eq!(cpus.to_string(), list);
            assert_eq!(list.parse(), Ok(cpus));
        }
    }

    #[test]
    fn bad_lists_are_refused() {
        for list in ["x", "3-1", "1,,2", "-1", "0-16384", "0-9,0-9", "1-2-3"] {
            assert!(list.parse::<Cpus>().is_err(), "{list}");
        }
    }
}
