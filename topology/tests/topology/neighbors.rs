//! What a switch says of itself, and for how long that is believed.

use std::time::Duration;

use topo_topology::fabric::{Neighbor, NeighborTable, lldp};
use topo_topology::{Location, Nic, NicAddress, join};

const CHASSIS: (u8, &[u8]) = (1, b"\x04\x1c\x34\xda\x00\x00\x01");
const PORT: (u8, &[u8]) = (2, b"\x05Ethernet8/1");
const LIFE: (u8, &[u8]) = (3, b"\x00\x78");

fn frame(fields: &[(u8, &[u8])]) -> Vec<u8> {
    let mut frame = [
        &lldp::NEAREST_BRIDGE[..],
        &[2; 6],
        &lldp::PROTOCOL.to_be_bytes(),
    ]
    .concat();
    for (kind, value) in fields {
        frame.extend((u16::from(*kind) << 9 | value.len() as u16).to_be_bytes());
        frame.extend(*value);
    }
    frame
}

fn heard(fields: &[(u8, &[u8])]) -> String {
    lldp::parse(&frame(fields))
        .map(|(neighbor, _)| neighbor.to_string())
        .unwrap_or_default()
}

#[test]
fn a_frame_gives_its_switch_and_the_name_of_its_port() {
    let (name, note) = ((5, &b"leaf-1"[..]), (4, &b"swp3"[..]));
    assert_eq!(
        heard(&[CHASSIS, PORT, LIFE]),
        "1c:34:da:00:00:01 port Ethernet8/1"
    );
    assert_eq!(
        heard(&[CHASSIS, PORT, LIFE, note, (127, &[0; 500]), name]),
        "leaf-1 port Ethernet8/1"
    );
    assert_eq!(
        heard(&[CHASSIS, (2, b"\x03\0\0\0\0\0\x09"), LIFE, name, note]),
        "leaf-1 port swp3"
    );
    assert_eq!(
        heard(&[CHASSIS, PORT, LIFE, (0, b""), name]),
        "1c:34:da:00:00:01 port Ethernet8/1"
    );
}

#[test]
fn only_a_switchs_announcement_counts_and_its_texts_are_plain_and_short() {
    let mut forwarded = frame(&[CHASSIS, PORT, LIFE]);
    forwarded[5] = 0;
    assert_eq!(lldp::parse(&forwarded), None);
    for fields in [
        &[PORT, CHASSIS, LIFE][..],
        &[CHASSIS, PORT],
        &[(1, b"\x04"), PORT, LIFE],
        &[CHASSIS, PORT, (3, b"\0\0")],
        &[CHASSIS, PORT, LIFE, (7, b"\0\x80\0\x80")],
    ] {
        assert_eq!(heard(fields), "", "{fields:?}");
    }
    assert_eq!(
        heard(&[CHASSIS, PORT, LIFE, (5, "a\x1b[2J`é\n\0b".as_bytes())]),
        "a?[2J??? port Ethernet8/1"
    );
    assert_eq!(
        heard(&[CHASSIS, PORT, LIFE, (5, &[b'x'; 511])]).len(),
        64 + " port Ethernet8/1".len()
    );
}

struct Link(NeighborTable, Nic, Duration);

impl Link {
    fn remembering(switch: &str) -> Self {
        let mut nic = Nic::new(NicAddress::Virtual("rail0".into()), Location::default());
        nic.neighbors.push(Neighbor {
            switch: switch.into(),
            ..Neighbor::default()
        });
        Self(NeighborTable::default(), nic, Duration::ZERO)
    }

    /// `says` is a switch's ID, `down`, or empty for silence.
    fn after(&mut self, seconds: u64, says: &str) -> String {
        let Self(table, nic, now) = self;
        *now += Duration::from_secs(seconds);
        table.follow(std::slice::from_ref(nic), *now);
        if !["", "down"].contains(&says) {
            table.hear(
                &nic.address,
                Neighbor {
                    switch: says.into(),
                    ..Neighbor::default()
                },
                Duration::from_secs(4),
                *now,
            );
        }
        table.age(|_, _| says == "down", *now);
        join(
            table.neighbors()[&nic.address].iter().map(|it| &it.switch),
            " ",
        )
    }
}

#[test]
fn a_neighbour_is_remembered_while_its_link_is_down_and_forgotten_when_it_falls_silent() {
    let mut link = Link::remembering("a");
    let steps = [
        (0, ""),
        (86_400, "down"),
        (119, ""),
        (0, "b"),
        (119, ""),
        (1, ""),
        (9, "down"),
    ];
    assert_eq!(
        steps.map(|(seconds, says)| link.after(seconds, says)),
        ["a", "a", "a", "b", "b", "", ""]
    );
}

#[test]
fn of_two_senders_on_one_link_neither_is_believed() {
    let mut link = Link::remembering("a");
    assert_eq!(
        ["b", "a", "b", "a", "b", "a", "a"].map(|says| link.after(15, says)),
        ["b", "a", "b", "a", "", "", ""]
    );
    assert_eq!(link.after(600, "a"), "a");
}
