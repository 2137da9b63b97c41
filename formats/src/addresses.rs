//! The addresses of pods' ipvlan interfaces.
//!
//! Every range is cut into blocks, and a node that has claimed block N has that block of every range.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::{Range, RangeInclusive};

use ipnet::Ipv4Net;
use serde::Deserialize;
use topo_topology::{LinkLayer, NicAddress, Topology};

pub(crate) const BLOCK_SIZE: u32 = 16;
/// The smallest has two blocks for nodes.
const PREFIX_LENGTHS: RangeInclusive<u8> = 8..=26;

/// The setting `network.ranges`: one range for each rail, or one for all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct AddressPlan(Vec<AddressRange>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
struct AddressRange {
    cidr: Ipv4Net,
    gateway: Option<Ipv4Addr>,
}

/// The addresses that one NIC's pods may have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AddressPool {
    /// The node's share of the range. NICs with one range have the same.
    pub addresses: Vec<Ipv4Addr>,
    /// Of the range.
    pub prefix_length: u8,
    /// The way to other ranges.
    pub gateway: Option<Ipv4Addr>,
}

/// Of each RoCE NIC.
pub type AddressPools = BTreeMap<NicAddress, AddressPool>;

impl AddressPlan {
    /// Whether it has no range.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What is wrong with the plans of one cluster, if anything.
    pub fn mistake(plans: &[Self]) -> Option<String> {
        let ranges = Vec::from_iter(plans.iter().flat_map(|plan| &plan.0));
        let overlap = |own: Ipv4Net| {
            let mut others = ranges.iter().map(|it| it.cidr);
            let other = others.find(|other| *other != own && other.contains(&own))?;
            Some(format!(
                "{own} lies within {other}, and ranges must be equal or apart"
            ))
        };
        ranges
            .iter()
            .find_map(|range| range.mistake().or_else(|| overlap(range.cidr)))
    }

    /// The blocks that nodes may claim in every range.
    pub fn blocks(&self) -> Range<u32> {
        let all = self.0.iter().map(|range| range.blocks());
        all.min_by_key(|blocks| blocks.end).unwrap_or_default()
    }

    /// How many blocks give an address to each of the node's pairs, on each of its NICs.
    pub fn blocks_needed(&self, topology: &Topology) -> usize {
        let mut counts = BTreeMap::<_, usize>::new();
        for range in roce_nics(topology).filter_map(|(_, rail)| self.range(rail)) {
            *counts.entry(range.cidr).or_default() += 1;
        }
        counts
            .into_values()
            .max()
            .unwrap_or(0)
            .div_ceil(BLOCK_SIZE as usize)
    }

    /// The lowest rail of the node that has no range.
    pub fn rail_without_range(&self, topology: &Topology) -> Option<u32> {
        roce_nics(topology)
            .map(|(_, rail)| rail)
            .filter(|&rail| self.range(rail).is_none())
            .min()
    }

    /// Of a node that has claimed these blocks.
    pub fn pools(&self, topology: &Topology, claimed: &[u32]) -> AddressPools {
        let pool = |(nic, rail): (&NicAddress, u32)| {
            let range = self.range(rail)?;
            let blocks = claimed.iter().filter(|block| self.blocks().contains(block));
            let offsets = blocks.flat_map(|block| block * BLOCK_SIZE..(block + 1) * BLOCK_SIZE);
            let pool = AddressPool {
                addresses: offsets
                    .map(|offset| Ipv4Addr::from_bits(range.cidr.network().to_bits() + offset))
                    .collect(),
                prefix_length: range.cidr.prefix_len(),
                gateway: range.gateway,
            };
            Some((nic.clone(), pool))
        };
        roce_nics(topology).filter_map(pool).collect()
    }

    fn range(&self, rail: u32) -> Option<&AddressRange> {
        match &self.0[..] {
            [only] => Some(only),
            all => all.get(rail as usize),
        }
    }
}

impl AddressRange {
    /// The first and the last are left to gateways and the like.
    fn blocks(&self) -> Range<u32> {
        1..self.cidr.hostmask().to_bits() / BLOCK_SIZE
    }

    fn mistake(&self) -> Option<String> {
        let cidr = self.cidr;
        let is_astray = |gateway: &Ipv4Addr| {
            !cidr.contains(gateway)
                || self
                    .blocks()
                    .contains(&((gateway.to_bits() & cidr.hostmask().to_bits()) / BLOCK_SIZE))
        };
        if !PREFIX_LENGTHS.contains(&cidr.prefix_len()) {
            Some(format!("{cidr} is not between a /8 and a /26"))
        } else if cidr != cidr.trunc() {
            Some(format!(
                "{cidr} does not begin at its first address, {}",
                cidr.network()
            ))
        } else {
            let gateway = self.gateway.filter(is_astray)?;
            Some(format!(
                "the gateway {gateway} is not among the first or last {BLOCK_SIZE} addresses of {cidr}"
            ))
        }
    }
}

/// With their rails, once for each of their pairs.
fn roce_nics(topology: &Topology) -> impl Iterator<Item = (&NicAddress, u32)> {
    let nics = topology
        .pairs
        .iter()
        .flat_map(|pair| &pair.nics)
        .filter_map(|nic| topology.machine.nic(nic));
    nics.filter(|nic| nic.link_layer == Some(LinkLayer::Ethernet))
        .filter_map(|nic| Some((&nic.address, nic.rail?)))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::{Value, json};

    use super::*;
    use crate::Config;

    /// Each of its two NICs has that many pairs.
    fn node(pairs: usize) -> Topology {
        let nic = |rail: usize| json!({"address": format!("virtual/rail{rail}"), "linkLayer": "ethernet", "rail": rail});
        let pair = |at: usize| json!({"id": "", "rail": 0, "gpu": "01:00.0", "nics": [nic(at % 2)["address"]], "path": "PIX", "healthy": true});
        let mut topology = Topology::default();
        topology.machine.nics = serde_json::from_value(json!([nic(0), nic(1)])).unwrap();
        topology.pairs = serde_json::from_value((0..2 * pairs).map(pair).collect()).unwrap();
        topology
    }

    fn plan(ranges: &[&str]) -> AddressPlan {
        serde_json::from_value(ranges.iter().map(|cidr| json!({"cidr": cidr})).collect()).unwrap()
    }

    #[test]
    fn no_two_blocks_share_an_address_and_none_has_a_ranges_first_or_last() {
        let plan = plan(&["10.1.0.0/24", "10.2.0.0/25"]);
        let pools = (0..99).flat_map(|block| plan.pools(&node(1), &[block]).into_values());
        let all = Vec::from_iter(pools.flat_map(|pool| pool.addresses));
        let distinct = BTreeSet::from_iter(all.iter().map(ToString::to_string));
        assert_eq!((plan.blocks(), all.len(), distinct.len()), (1..7, 192, 192));
        assert_eq!(
            [all.iter().min(), all.iter().max()].map(|it| it.unwrap().to_string()),
            ["10.1.0.16", "10.2.0.111"]
        );
    }

    #[test]
    fn a_node_needs_an_address_for_each_pair_on_each_range() {
        let (one, two) = (
            plan(&["10.1.0.0/16"]),
            plan(&["10.1.0.0/16", "10.2.0.0/16"]),
        );
        assert_eq!(
            [0, 8, 9, 17].map(|pairs| (
                one.blocks_needed(&node(pairs)),
                two.blocks_needed(&node(pairs))
            )),
            [(0, 0), (1, 1), (2, 1), (3, 2)]
        );
        let mut wide = node(1);
        wide.machine.nics[1].rail = Some(2);
        assert_eq!(
            [one, two].map(|plan| plan.rail_without_range(&wide)),
            [None, Some(2)]
        );
    }

    #[test]
    fn ranges_that_could_give_an_address_twice_are_refused() {
        let refusal = |ranges: Value| {
            let profile = json!({"nodeSelector": {"a": "b"}, "network": {"ranges": [{"cidr": "10.9.0.0/16"}]}});
            let values =
                json!({"network": {"mode": "ipvlan", "ranges": ranges}, "profiles": [profile]});
            Config::parse(values.to_string().as_bytes())
                .err()
                .map(|error| error.to_string())
                .unwrap_or_default()
        };
        assert_eq!(
            refusal(json!([{"cidr": "10.9.0.0/16", "gateway": "10.9.255.254"}])),
            ""
        );
        for (ranges, words) in [
            (json!([]), "needs at least one"),
            (json!([{"cidr": "10.9.4.0/24"}]), "equal or apart"),
            (json!([{"cidr": "10.1.0.1/16"}]), "10.1.0.0"),
            (json!([{"cidr": "10.1.0.0/28"}]), "/26"),
            (
                json!([{"cidr": "10.1.0.0/16", "gateway": "10.1.0.16"}]),
                "gateway",
            ),
            (
                json!([{"cidr": "10.1.0.0/16", "gateway": "10.2.0.1"}]),
                "gateway",
            ),
        ] {
            assert!(refusal(ranges).contains(words), "{words}");
        }
    }
}
