//! `kubectl topo fabric`.

use std::fs;

use expect_test::expect;
use topo_crds::{NodeTopology, NodeTopologyStatus};
use topo_topology::fabric::Neighbor;

use crate::objects::topology;
use crate::server::Server;
use crate::{parsed, printed, refusal, stdout};

#[test]
fn a_clusters_groups_come_with_their_leaves_by_rail() {
    let node = |(name, leaves): (&str, &[&str])| {
        let mut topology = topology("pcie-4gpu-2nic");
        for (nic, leaf) in topology.machine.nics.iter_mut().zip(leaves) {
            nic.neighbors = vec![Neighbor {
                switch: format!("0x{}", &leaf[5..]),
                name: Some((*leaf).into()),
                port: name[4..].into(),
                link: None,
                down: false,
            }];
        }
        NodeTopology::new(
            name,
            Some(NodeTopologyStatus::new(topology, None, Vec::new())),
        )
    };
    let (right, swapped) = (&["leaf-1", "leaf-2"][..], &["leaf-2", "leaf-1"][..]);
    let server = Server::with(
        &[
            ("gpu-1", right),
            ("gpu-2", swapped),
            ("gpu-3", right),
            ("gpu-4", &[]),
        ]
        .map(node),
    );
    expect![[r#"
        3 nodes in 1 leaf group

        GROUP   NODES  RAIL  LEAF    CABLES
        leaf-1  3      0     leaf-1  3
                       1     leaf-2  3

        No neighbour is known of 1 node: gpu-4. On Ethernet the switches must send LLDP, on InfiniBand the
        node needs the module ib_umad, and fabric.discovery must be on.

        Findings:
        warning NicMiscabled (gpu-2/mlx5_0)
            mlx5_0 should be on rail 0, but is cabled to leaf-2 port 2, a leaf of rail 1. Its traffic to
            that rail on other nodes crosses the spine.
            Fix: Swap two cables: the one from leaf-1 port 2 belongs in mlx5_0, and the one from leaf-2 port
                 2 in mlx5_1.
        warning NicMiscabled (gpu-2/mlx5_1)
            mlx5_1 should be on rail 1, but is cabled to leaf-1 port 2, a leaf of rail 0. Its traffic to
            that rail on other nodes crosses the spine.
            Fix: Swap two cables: the one from leaf-2 port 2 belongs in mlx5_1, and the one from leaf-1 port
                 2 in mlx5_0.
    "#]].assert_eq(&printed(server.run("fabric")));
    assert!(printed(server.run("show gpu-2")).contains("leaf-2:2"));
}

#[test]
fn a_saved_scan_needs_no_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("fabric.txt");
    let scan = include_str!("../../../tests/fuzz/seeds/ibnetdiscover.txt");
    fs::write(&file, format!("\u{feff}{scan}").replace('\n', "\r\n")).unwrap();
    let answer = parsed(stdout(&["fabric", "-o", "json"], &file));
    assert_eq!(
        Vec::from_iter(answer.as_object().unwrap().keys()),
        ["findings", "groups"]
    );
    assert_eq!(answer["groups"][0]["leaves"][1]["name"], "leaf-2");
    assert_eq!(answer["findings"][0]["subject"], "gpu-2/mlx5_0");

    fs::write(&file, &scan[..scan.find("gpu-3").unwrap()]).unwrap();
    assert!(refusal(&["fabric"], &file).contains("fabric.txt: line 9 is not a whole line"));
}
