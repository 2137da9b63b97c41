//! CPU lists and masks, PCI addresses and IDs, and quantities. Each line is tried as all of them.

use std::collections::BTreeSet;
use std::fmt::{Debug, Display};
use std::str::FromStr;

use topo_exec::Cpus;
use topo_topology::{CpuSet, NicAddress, PciAddress, PciId};

use super::nothing;
use crate::Target;

const SEED: &str =
    "0-3,8,10-11\n0x0000ff00,,00000c05\n0000:1b:00.0\n10de:2330\nvirtual/eth0\n1500Mi";

pub const TARGET: Target = Target {
    name: "values",
    run,
    seeds: || Ok(vec![SEED.into()]),
    published: nothing,
    kibibytes: 1,
};

fn run(input: &[u8]) -> Option<()> {
    let mut sets = Vec::new();
    for line in str::from_utf8(input).ok()?.lines().take(6) {
        assert!(topo_formats::thousandths(line).is_none_or(|amount| amount >= 0));
        round_trip::<PciAddress>(line);
        round_trip::<PciId>(line);
        round_trip::<NicAddress>(line);
        let list = round_trip::<CpuSet>(line);
        if let Some(cpus) = round_trip::<Cpus>(line) {
            assert_eq!(
                list,
                Some(cpus.iter().copied().collect()),
                "topo-exec reads it otherwise"
            );
        }
        sets.extend(list.or(CpuSet::from_mask(line).ok()));
    }
    let [one, other] = sets.first_chunk()?;
    let [left, right] = [one, other].map(|set| BTreeSet::from_iter(set.iter()));
    assert_eq!(one.union(other), CpuSet::from_iter(&left | &right));
    assert_eq!(one.intersection(other), CpuSet::from_iter(&left & &right));
    assert_eq!(one.without(other), CpuSet::from_iter(&left - &right));
    assert_eq!(
        CpuSet::from_mask(&one.to_mask(*left.last()?)).as_ref(),
        Ok(one)
    );
    Some(())
}

fn round_trip<T: FromStr + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert_eq!(value.to_string().parse().ok().as_ref(), Some(&value));
    Some(value)
}
