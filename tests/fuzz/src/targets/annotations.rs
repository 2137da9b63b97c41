//! The Node annotations that withhold and release pairs.

use topo_formats::NodeFacts;
use topo_topology::health::{HealthSignals, Ledger, Now, Rules, Withholding};

use super::nothing;
use crate::{Target, machines};

pub const TARGET: Target = Target {
    name: "annotations",
    run,
    seeds: || {
        Ok(vec![
            b"05:00.0,2B:00.0-p1 all|05:00.0: RMA 7\nall: reset|05:00.0@1".into(),
        ])
    },
    published: nothing,
    kibibytes: 4,
};

fn run(input: &[u8]) -> Option<()> {
    let mut values = std::str::from_utf8(input)
        .ok()?
        .split('|')
        .map(str::to_owned);
    let node = NodeFacts {
        withhold: values.next()?,
        withhold_reason: values.next()?,
        release: values.next()?,
        ..NodeFacts::default()
    };
    let withheld = Withholding::new(&node.withhold, &node.withhold_reason);
    let [entries, reasons] = withheld
        .annotations()
        .map(|(_, value)| value.unwrap_or_default());
    assert_eq!(
        Withholding::new(&entries, &reasons).annotations()[0]
            .1
            .clone()
            .unwrap_or_default(),
        entries
    );

    let (mut topology, mut ledger) = (machines::TOPOLOGIES.first()?.clone(), Ledger::default());
    let (holds, rules, now) = (node.holds(), Rules::default(), Now::default());
    ledger.observe(&topology, &HealthSignals::default(), &holds, &rules, now);
    ledger.judge(&mut topology, &holds, &rules, now.uptime);
    Some(())
}
