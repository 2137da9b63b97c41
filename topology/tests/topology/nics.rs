//! Which NICs count.

use topo_sim::Description;
use topo_topology::{LinkLayer, Policy, Topology};

use crate::machines::*;

const GPU: &str = "{part: mi210, numa: 0, path: '00:01.0/01:00.0/02:00.0/03:00.0'}";

/// A NIC on the GPU's switch, at bus 04 or later.
fn beside(bus: u8, fields: &str) -> String {
    format!("{{numa: 0, path: '00:01.0/01:00.0/02:{bus:02x}.0/{bus:02x}:00.0', {fields}}}")
}

fn with_nics(nics: &[String], rest: &str) -> Description {
    let devices = std::iter::once(GPU).chain(nics.iter().map(String::as_str));
    small(&devices.collect::<Vec<_>>(), rest)
}

fn with_lists(description: &Description, include: &str, exclude: &str) -> Topology {
    let policy = Policy {
        include_nics: include.split_whitespace().map(Into::into).collect(),
        exclude_nics: exclude.split_whitespace().map(Into::into).collect(),
        ..Policy::default()
    };
    Topology::of(machine(description), &policy)
}

#[test]
fn front_end_and_storage_nics_are_not_paired_however_near() {
    let nics = [
        beside(4, "part: connectx7-roce, nic: {ports: [{netdev: vf0}]}"),
        beside(5, "part: connectx7-ib"),
        beside(6, "part: connectx6-ib"),
        beside(7, "part: connectx7-roce, nic: {rdmaName: store0}"),
        beside(8, "part: connectx7-ib"),
    ];
    let stack = "upperInterfaces: [{name: eth0, kind: netvsc, over: [vf0]}, {name: eth0.7, kind: vlan, over: [eth0]}]";
    let description = with_nics(&nics, &format!("{stack}\ndefaultRoute: eth0.7"));
    let plain = topology(&description);
    assert_eq!(roles(&plain), "frontend compute storage storage compute");
    assert_eq!(wiring(&plain), ["03→05+08 PIX"]);

    let overruled = with_lists(&description, "VF? 15b3:101b 08:00.0", "store* 0000:08:00.0");
    assert_eq!(
        roles(&overruled),
        "compute compute compute excluded excluded"
    );
}

#[test]
fn the_nic_with_the_default_route_is_paired_when_there_is_no_better() {
    let routed = beside(4, "part: connectx7-roce, nic: {ports: [{netdev: eth0}]}");
    for other in [
        "part: i350",
        "part: connectx6-dx",
        "part: connectx7-roce, nic: {ports: [{down: true}]}",
    ] {
        let description = with_nics(&[routed.clone(), beside(5, other)], "defaultRoute: eth0");
        assert_eq!(wiring(&topology(&description)), ["03→04 PIX"], "{other}");
    }
}

#[test]
fn the_whole_slot_that_manages_nvlink_is_left_out() {
    let topology = topology(&named("hgx-b200"));
    assert!(roles(&topology).starts_with("management management management management compute"));
    assert_eq!(rails(&topology), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(topology.machine.findings, []);
}

#[test]
fn a_bond_is_one_nic() {
    let port = |number| {
        format!(
            "{{part: connectx6-dx, numa: 0, path: '00:02.0/09:00.{number}', nic: {{ports: [{{netdev: p{number}}}]}}}}"
        )
    };
    let bond = "upperInterfaces: [{name: bond0, kind: bond, over: [p0, p1]}]";
    let machine = machine(&with_nics(&[port(0), port(1)], bond));
    let [nic] = &machine.nics[..] else {
        panic!("{:?}", machine.nics)
    };
    assert_eq!(
        (nic.name().as_str(), nic.netdev.as_deref()),
        ("mlx5_bond_0", Some("bond0"))
    );
    assert_eq!(format!("{:?}", nic.bonded_with), "[0000:09:00.1]");
}

#[test]
fn virtual_functions_count_only_where_their_parent_is_out_of_sight() {
    let host = machine(&with_nics(
        &[beside(4, "part: connectx7-ib, nic: {virtualFunctions: 8}")],
        "",
    ));
    assert_eq!(
        Vec::from_iter(host.nics.iter().map(|nic| nic.virtual_functions)),
        [Some(8)]
    );
    let guest = topology(&with_nics(&[beside(4, "part: connectx7-vf")], ""));
    assert_eq!(wiring(&guest), ["03→04 PIX"]);
}

#[test]
fn every_kind_of_rdma_nic_pairs() {
    use LinkLayer::{Efa, Ethernet, Infiniband};
    for (part, link_layer) in [
        ("connectx3", Infiniband),
        ("connectx7-roce", Ethernet),
        ("pollara", Ethernet),
        ("thor2", Ethernet),
        ("efa", Efa),
    ] {
        let topology = topology(&with_nics(&[beside(4, &format!("part: {part}"))], ""));
        assert_eq!(wiring(&topology), ["03→04 PIX"], "{part}");
        assert_eq!(topology.machine.nics[0].link_layer, Some(link_layer));
        assert_eq!(
            topology.machine.nics[0].device_nodes,
            ["/dev/infiniband/uverbs0"]
        );
    }
}

#[test]
fn soft_roce_takes_the_place_of_its_interface() {
    let plain = [beside(4, "part: i350, nic: {ports: [{netdev: eth0}]}")];
    assert_eq!(codes(&topology(&with_nics(&plain, ""))), ["NoComputeNic"]);
    assert_eq!(
        wiring(&topology(&with_nics(&plain, "softRoce: [eth0]"))),
        ["03→04 PIX"]
    );
    let on_vlan = "softRoce: [v7]\nupperInterfaces: [{name: v7, kind: vlan, over: [eth0]}]";
    assert_eq!(
        wiring(&topology(&with_nics(&plain, on_vlan))),
        ["03→virtual/v7 Unknown"]
    );
}

#[test]
fn a_gpus_own_nic_stays_its_own_when_it_trains_low() {
    let mut description = named("hgx-h100");
    description.nic_mut("19:00.0").unwrap().ports[0].gbps = 200.0;
    let topology = topology(&description);
    assert_eq!(rails(&topology), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(codes(&topology), ["NicSlow"]);
}

#[test]
fn an_uncabled_nic_is_passed_over_but_keeps_its_rail() {
    let mut description = named("hgx-h100");
    description.nic_mut("19:00.0").unwrap().ports[0].down = true;
    let topology = topology(&description);
    assert_eq!(rails(&topology), [1, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(codes(&topology), ["FarPair", "NicUncabled", "NicShared"]);
}

#[test]
fn a_nic_whose_rdma_driver_is_missing_is_reported_and_keeps_its_rail() {
    let mut description = named("mi300x");
    description.nic_mut("09:00.0").unwrap().rdma = false;
    let topology = topology(&description);
    assert_eq!(rails(&topology), [1, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(
        codes(&topology),
        ["FarPair", "NicNoRdma", "NicShared", "SmtOn"]
    );
}
