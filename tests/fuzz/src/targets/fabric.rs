//! What a switch says of itself, and a saved scan of a fabric.

use topo_topology::fabric::{Neighbor, ibnetdiscover, lldp, smp};

use super::nothing;
use crate::Target;

pub const LLDP: Target = Target {
    name: "lldp",
    run: |frame| lldp::parse(frame).map(|(neighbor, _)| assert_plain(&neighbor)),
    seeds: || {
        let fields = b"\x02\x07\x04abcdef\x04\x07\x03abcdeg\x06\x02\0\x78\x08\x04swp1\x0a\x04leaf\x0e\x04\0\x14\0\x14\0\0";
        Ok(vec![
            [
                &lldp::NEAREST_BRIDGE[..],
                &[2; 6],
                &lldp::PROTOCOL.to_be_bytes(),
                fields,
            ]
            .concat(),
        ])
    },
    published: nothing,
    kibibytes: 2,
};

/// The input is the answers, one after another.
pub const SMP: Target = Target {
    name: "smp",
    run: |answers| {
        let mut answers = answers.as_chunks().0.iter();
        smp::ask(1, |_| answers.next().copied()).map(|neighbor| assert_plain(&neighbor))
    },
    seeds: || {
        let answer = |attribute, data: &[u8]| {
            let mut packet: smp::Packet = [0; _];
            packet[..4].copy_from_slice(&[1, smp::CLASS, smp::VERSION, 0x81]);
            packet[17] = attribute;
            packet[64..][..data.len()].copy_from_slice(data);
            packet
        };
        Ok(vec![
            [
                answer(0x11, &[1, 1, 2]),
                answer(0x10, b"MF0;leaf:MQM9700/U1"),
            ]
            .concat(),
        ])
    },
    published: nothing,
    kibibytes: 1,
};

pub const IBNETDISCOVER: Target = Target {
    name: "ibnetdiscover",
    run: |text| {
        ibnetdiscover::read(&String::from_utf8_lossy(text))
            .ok()
            .map(drop)
    },
    seeds: || Ok(vec![include_bytes!("../../seeds/ibnetdiscover.txt").into()]),
    published: nothing,
    kibibytes: 16,
};

fn assert_plain(neighbor: &Neighbor) {
    for text in [&neighbor.switch, &neighbor.port]
        .into_iter()
        .chain(&neighbor.name)
    {
        assert!(
            (1..=64).contains(&text.len())
                && text.bytes().all(|byte| (b' '..=b'~').contains(&byte)),
            "{text:?}"
        );
    }
}
