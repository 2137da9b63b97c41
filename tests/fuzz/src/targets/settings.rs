//! The chart's settings, and the pairs that they lead to.

use std::collections::BTreeMap;

use topo_formats::Config;
use topo_topology::Topology;

use super::nothing;
use crate::{Target, machines};

pub const TARGET: Target = Target {
    name: "settings",
    run,
    seeds: || Ok(vec![include_bytes!("../../seeds/settings.json").into()]),
    published: nothing,
    kibibytes: 4,
};

fn run(json: &[u8]) -> Option<()> {
    let labels = BTreeMap::from([("pool".to_owned(), "a".to_owned())]);
    let settings = Config::parse(json).ok()?.for_node(&labels).ok()?;
    let memlock = settings.memlock.to_string().parse();
    assert_eq!(memlock.ok(), Some(settings.memlock));
    Topology::of(
        machines::TOPOLOGIES.first()?.clone().into_machine(),
        &settings.policy,
    );
    Some(())
}
