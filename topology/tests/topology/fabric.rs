//! Leaf groups, rails and wrong cables, from nodes' neighbours and from a real fabric's scan.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use topo_topology::fabric::{Cabling, Fabric, Host, Neighbor, follows_from_leaf, ibnetdiscover};
use topo_topology::{Finding, Location, Nic, NicAddress, Port, Severity, join};

use crate::machines::*;

/// Nodes `n0`, `n1` and so on, each with the name of its leaf group so far.
#[derive(Clone)]
struct Site(Vec<(String, Vec<Nic>, Option<String>)>);

fn neighbor(leaf: &str, port: usize) -> Neighbor {
    Neighbor {
        switch: format!("id-{leaf}"),
        name: Some(leaf.into()),
        port: port.to_string(),
        link: None,
        down: false,
    }
}

impl Site {
    /// `leaves` names those of a node's rail, with `+` between those of a bond.
    fn new(nodes: usize, rails: u32, mut leaves: impl FnMut(usize, u32) -> String) -> Self {
        let mut nic = |node, rail| Nic {
            rdma: true,
            rail: Some(rail),
            ports: vec![Port::new(1, Some(4))],
            neighbors: leaves(node, rail)
                .split('+')
                .map(|leaf| neighbor(leaf, node))
                .collect(),
            ..Nic::new(
                NicAddress::Named(format!("mlx5_{rail}")),
                Location::default(),
            )
        };
        let mut all = Vec::from_iter((0..nodes).map(|node| {
            (
                format!("n{node}"),
                Vec::from_iter((0..rails).map(|rail| nic(node, rail))),
                None,
            )
        }));
        for nic in all.iter_mut().flat_map(|(_, nics, _)| nics) {
            nic.rdma_device = nic.rail.map(|rail| format!("mlx5_{rail}"));
        }
        Self(all)
    }

    /// Groups of that size with four rails. The leaf `g1r2` has rail 2 of group 1.
    fn railed(nodes: usize, size: usize) -> Self {
        Self::new(nodes, 4, |node, rail| format!("g{}r{rail}", node / size))
    }

    fn nic(&mut self, node: usize, rail: usize) -> &mut Nic {
        &mut self.0[node].1[rail]
    }

    fn swap(&mut self, (node, rail): (usize, usize), (other_node, other_rail): (usize, usize)) {
        let own = self.nic(node, rail).neighbors.clone();
        self.nic(node, rail).neighbors =
            std::mem::replace(&mut self.nic(other_node, other_rail).neighbors, own);
    }

    fn fabric(&self) -> Fabric {
        let hosts = self.0.iter().map(|(name, nics, group)| Host {
            name,
            nics,
            group: group.as_deref(),
            is_whole: true,
            is_current: true,
        });
        Fabric::of(&Vec::from_iter(hosts))
    }

    /// Gives each node its group's name, as the operator does.
    fn label(&mut self) -> String {
        let wirings = self.fabric().wirings;
        for ((.., group), wiring) in self.0.iter_mut().zip(wirings) {
            *group = wiring.map(|it| it.leaf_group);
        }
        join(
            self.0
                .iter()
                .map(|(.., group)| group.as_deref().unwrap_or("-")),
            " ",
        )
    }

    fn blamed(&self) -> String {
        join(self.fabric().findings.iter().map(|it| &it.subject), " ")
    }

    fn cabling(&self) -> Vec<Cabling> {
        self.fabric().groups.iter().map(|it| it.cabling).collect()
    }
}

#[test]
fn a_swap_is_found_and_its_fix_says_which_cable_belongs_where() {
    let mut site = Site::railed(3, 3);
    assert_eq!(
        (site.cabling(), site.blamed()),
        (vec![Cabling::RailOptimized], String::new())
    );
    site.swap((1, 2), (1, 3));
    let findings = site.fabric().findings;
    assert_eq!(site.blamed(), "n1/mlx5_2 n1/mlx5_3");
    assert!(findings[0].message.starts_with(
        "mlx5_2 should be on rail 2, but is cabled to g0r3 port 1, a leaf of rail 3."
    ));
    assert_eq!(
        findings[0].fix.as_deref().unwrap(),
        "Swap two cables: the one from g0r2 port 1 belongs in mlx5_2, and the one from g0r3 port 1 in mlx5_3."
    );
}

#[test]
fn cables_to_another_group_a_stray_switch_or_one_leaf_of_a_bond_are_found() {
    let mut site = Site::railed(8, 4);
    site.swap((0, 1), (7, 1));
    site.nic(5, 0).neighbors = vec![neighbor("storage", 9)];
    assert_eq!(site.blamed(), "n0/mlx5_1 n5/mlx5_0 n7/mlx5_1");
    let fabric = site.fabric();
    assert_eq!(
        fabric.findings[0].fix.as_deref(),
        Some("Connect mlx5_1 to g0r1.")
    );
    assert_eq!(
        Vec::from_iter(
            fabric
                .groups
                .iter()
                .map(|it| (it.nodes.len(), it.leaves.len()))
        ),
        [(4, 4); 2]
    );

    let mut bonded = Site::new(4, 2, |_, rail| format!("a{rail}+b{rail}"));
    assert_eq!(bonded.blamed(), "");
    bonded.nic(2, 0).neighbors[1] = neighbor("b1", 9);
    assert_eq!(bonded.blamed(), "n2/mlx5_0");
}

#[test]
fn too_few_nodes_a_tie_silence_and_other_designs_blame_nobody() {
    let mut two = Site::railed(2, 2);
    two.swap((0, 0), (0, 1));
    assert_eq!(
        (two.cabling(), two.blamed()),
        (vec![Cabling::Unknown], String::new())
    );

    let mut tie = Site::railed(6, 6);
    (0..3).for_each(|node| tie.swap((node, 0), (node, 1)));
    let mut short = Site::railed(5, 5);
    // A node that has never had its second NIC numbers the others anew.
    short.0[0].1.remove(1);
    short.0[0]
        .1
        .iter_mut()
        .zip(0..)
        .for_each(|(nic, rail)| nic.rail = Some(rail));
    let shared = Site::new(6, 8, |_, rail| format!("leaf{}", rail % 4));
    let spread = Site::new(10, 4, |node, rail| {
        format!("r{rail}{}", if rail == 0 { node / 6 } else { 0 })
    });
    let wide = Site::new(8, 4, |node, rail| {
        format!("r{rail}{}", if rail == 0 { 0 } else { node / 4 })
    });
    for (number, site) in [tie, short, shared, spread, wide].into_iter().enumerate() {
        assert_eq!(site.blamed(), "", "{number}");
        assert!(
            site.cabling()
                .iter()
                .all(|it| *it == Cabling::RailOptimized),
            "{number}"
        );
        let mut random = Rng::with_seed(number as u64);
        for _ in 0..200 {
            let mut starting = site.clone();
            starting
                .0
                .iter_mut()
                .flat_map(|(_, nics, _)| nics)
                .filter(|_| random.u8(..3) == 0)
                .for_each(|nic| nic.neighbors.clear());
            // In the others, silence can tip a tie, or leave a leaf with too few nodes to stand for itself.
            assert!(
                ![1, 2].contains(&number) || starting.blamed().is_empty(),
                "{number}: {}",
                starting.blamed()
            );
        }
    }
}

#[test]
fn a_fabric_whose_leaves_do_not_follow_the_rails_is_flat() {
    let mut random = Rng::with_seed(1);
    let by_rack = Site::new(5, 4, |node, _| format!("rack{}", node / 4));
    let bonded = Site::new(4, 4, |_, _| "left+right".into());
    let mut at_random = |leaves| Site::new(16, 8, |_, _| format!("leaf{}", random.u8(..leaves)));
    for site in [by_rack, bonded, at_random(2), at_random(4)] {
        assert!(
            site.cabling().iter().all(|it| *it == Cabling::Flat),
            "{:?}",
            site.cabling()
        );
        assert_eq!(site.blamed(), "");
    }
}

#[test]
fn a_group_keeps_its_name_when_leaves_and_nodes_come_and_go() {
    let mut site = Site::railed(6, 3);
    assert_eq!(site.label(), "g0r0 g0r0 g0r0 g1r0 g1r0 g1r0");
    (0..3).for_each(|node| site.nic(node, 0).neighbors = vec![neighbor("replacement", node)]);
    (3..6).for_each(|node| site.nic(node, 0).neighbors.clear());
    site.0.remove(0);
    assert_eq!(site.label(), "g0r0 g0r0 g1r0 g1r0 g1r0");
    site.0[4].1 = site.0[0].1.clone();
    assert_eq!(site.label(), "g0r0 g0r0 g1r0 g1r0 g0r0");

    let mut alike = Site::railed(6, 3);
    for to in alike
        .0
        .iter_mut()
        .flat_map(|(_, nics, _)| nics)
        .flat_map(|nic| &mut nic.neighbors)
    {
        to.name = Some("sonic (new)".into());
    }
    assert_eq!(
        alike.label(),
        "sonic-new sonic-new sonic-new sonic-new-2 sonic-new-2 sonic-new-2"
    );
}

#[test]
fn a_switch_that_gives_each_port_another_id_goes_by_its_name() {
    let mut site = Site::railed(4, 4);
    site.swap((1, 2), (1, 3));
    for to in site
        .0
        .iter_mut()
        .flat_map(|(_, nics, _)| nics)
        .flat_map(|nic| &mut nic.neighbors)
    {
        to.switch = to.to_string();
    }
    assert_eq!(
        [site.label(), site.blamed()],
        ["g0r0 g0r0 g0r0 g0r0", "n1/mlx5_2 n1/mlx5_3"]
    );
}

#[test]
fn a_dead_leaf_is_found_behind_bonds_and_the_first_cable_on_its_successor_is_right() {
    let mut site = Site::new(6, 2, |_, rail| format!("a{rail}+b{rail}"));
    (0..6).for_each(|node| site.nic(node, 1).neighbors[0].down = true);
    site.nic(0, 1).neighbors[0] = neighbor("successor", 0);
    assert_eq!(site.blamed(), "a1");
}

#[test]
fn where_leaves_carry_several_rails_each_cable_is_given_to_one_nic() {
    let mut site = Site::new(5, 4, |_, rail| format!("leaf{}", rail % 2));
    site.swap((0, 0), (0, 1));
    site.swap((0, 2), (0, 3));
    let wiring = site.fabric().wirings.remove(0).unwrap();
    assert_eq!(
        Vec::from_iter(wiring.miscabled.iter().flat_map(|it| it.rail)),
        [1, 0, 3, 2]
    );
}

#[test]
fn in_a_scan_neither_another_kind_of_server_nor_a_lost_adapter_is_a_fault() {
    let mut text = String::new();
    for (group, names) in [[0, 1, 2, 3], [0, 3, 4, 9]].into_iter().enumerate() {
        for rail in 0..4 {
            text += &format!("Switch 65 \"S-{group}{rail}\" # \"leaf\"\n");
            // The first host has lost its second adapter.
            for host in (0..5).filter(|&host| (host, rail) != (0, 1)) {
                let name = names[rail - usize::from(host == 0 && rail > 1)];
                text += &format!(
                    "[{host}] \"H-{group}{host}{rail}\"[1] # \"gpu-{group}-{host} mlx5_{name}\"\n"
                );
            }
        }
    }
    let fabric = ibnetdiscover::read(&text).unwrap();
    assert_eq!((fabric.groups.len(), fabric.findings), (2, Vec::new()));
}

#[test]
fn a_node_uses_its_true_rails_and_names_a_switch_that_is_down() {
    let mut site = Site::new(5, 8, |_, rail| format!("leaf{rail}"));
    let mut machine = machine(&named("mi300x"));
    let own = paired(machine.clone());
    site.swap((0, 2), (0, 5));
    (0..2).for_each(|node| site.nic(node, 7).ports[0].up = Some(false));
    assert_eq!(site.blamed(), "n0/mlx5_2 n0/mlx5_5");
    site.nic(2, 7).ports[0].up = Some(false);
    assert_eq!(site.blamed(), "leaf7 n0/mlx5_2 n0/mlx5_5");

    for (nic, pair) in site.0[0].1.iter_mut().zip(&own.pairs) {
        nic.address = pair.nics[0].clone();
        let real = machine
            .nics
            .iter_mut()
            .find(|it| it.address == nic.address)
            .unwrap();
        (real.neighbors, real.ports, real.seen_up) =
            (nic.neighbors.clone(), nic.ports.clone(), true);
    }
    let (wiring, mut topology) = (site.fabric().wirings.remove(0).unwrap(), paired(machine));
    let mut mended = topology.clone();
    wiring.apply(&mut topology);
    assert_eq!(
        Vec::from_iter(topology.pairs.iter().map(|pair| pair.rail)),
        [0, 1, 5, 3, 4, 2, 6, 7]
    );
    assert_eq!(
        codes(&topology)[..4],
        ["LeafDown", "NicDown", "NicMiscabled", "NicMiscabled"]
    );
    assert!(follows_from_leaf(
        &topology.machine.findings[1],
        &topology.machine
    ));
    let pairs = topology.degradations();
    assert_eq!(pairs.iter().filter(|(_, it)| it.is_some()).count(), 2);
    site.0[0].1 = topology.machine.nics.clone();
    assert_eq!(
        site.fabric().wirings[0].as_ref().unwrap().miscabled.len(),
        2,
        "its true rails do not hide the swap"
    );

    // The operator has yet to learn that one cable has been moved.
    mended
        .machine
        .nics
        .iter_mut()
        .find(|nic| nic.rail == Some(2))
        .unwrap()
        .neighbors = vec![neighbor("leaf2", 0)];
    wiring.apply(&mut mended);
    assert!(mended.pairs.iter().map(|pair| pair.rail).eq(0..8));
    assert_eq!(
        codes(&mended),
        ["LeafDown", "NicDown", "NicMiscabled", "SmtOn"]
    );
}

fn real_fabric() -> Option<String> {
    Some(
        std::fs::read_to_string(topo_sim::corpus(
            "../fabric/ndr-rail-optimised.ibnetdiscover",
        )?)
        .unwrap(),
    )
}

fn faults(fabric: &Fabric) -> Vec<String> {
    let is_fault = |it: &&Finding| it.severity != Severity::Info;
    fabric
        .findings
        .iter()
        .filter(is_fault)
        .map(|it| format!("{} {}", it.code, it.subject))
        .collect()
}

#[test]
fn the_real_fabric_has_eight_groups_a_missing_leaf_and_one_swap() {
    let Some(text) = real_fabric() else { return };
    let fabric = ibnetdiscover::read(&text).unwrap();
    assert_eq!(
        Vec::from_iter(fabric.groups.iter().map(|it| it.leaves.len())),
        [3, 4, 4, 4, 4, 4, 4, 4]
    );
    for leaf in fabric.groups.iter().flat_map(|it| &it.leaves) {
        assert!(
            leaf.name
                .contains(&format!("IBLEAF-0{}-", leaf.rails[0] + 1)),
            "{leaf:?}"
        );
    }
    assert_eq!(
        faults(&fabric),
        [
            "LeafMissing A09-P1-IBLEAF-01-01",
            "NicMiscabled b08-p1-dgx-08-c01/HCA-5",
            "NicMiscabled b08-p1-dgx-08-c01/HCA-6"
        ]
    );
    assert!(fabric.findings[0].message.contains("rail 2"));

    let pasted = format!("[root@head ~]# ibnetdiscover\n\n{text}[root@head ~]#\n")
        .replace('\n', "\r\n")
        .replace('\t', "    ");
    assert_eq!(ibnetdiscover::read(&pasted).unwrap(), fabric);
    let cut = &text[..text[..text.len() / 4].rfind('\n').unwrap()];
    assert!(matches!(
        ibnetdiscover::read(cut),
        Err(ibnetdiscover::Error::Cut(_))
    ));
    assert_eq!(
        ibnetdiscover::read("CA 'mlx5_0'"),
        Err(ibnetdiscover::Error::Foreign)
    );
}

#[test]
fn in_variants_of_the_real_fabric_every_swap_is_found_and_no_good_node_is_blamed() {
    let Some(text) = real_fabric() else { return };
    let groups = ibnetdiscover::read(&text).unwrap().groups;
    for seed in 0..40 {
        let (mut random, mut expected) = (
            Rng::with_seed(seed),
            BTreeSet::from(["b08-p1-dgx-08-c01".to_owned()]),
        );
        let (mut renamed, mut dead) = (BTreeMap::new(), Vec::new());
        for group in &groups {
            let mut nodes = Vec::from_iter(group.nodes.iter().filter(|it| !expected.contains(*it)));
            random.shuffle(&mut nodes);
            let names = |node: &String| {
                let all = [
                    "HCA-1", "HCA-2", "HCA-5", "HCA-6", "mlx5_0", "mlx5_1", "mlx5_4", "mlx5_5",
                ]
                .map(|nic| format!("{node} {nic}"));
                Vec::from_iter(all.into_iter().filter(|name| text.contains(name)))
            };
            for node in nodes.drain(..random.usize(..3)) {
                let mut own = names(node);
                random.shuffle(&mut own);
                renamed.extend([
                    (own[0].clone(), own[1].clone()),
                    (own[1].clone(), own[0].clone()),
                ]);
                expected.insert(node.clone());
            }
            let unnamed = nodes.drain(..random.usize(..3)).flat_map(names);
            renamed.extend(
                unnamed.map(|name| (name, "MT4129 ConnectX7   Mellanox Technologies".to_owned())),
            );
            if group.leaves.len() == 4 && dead.len() < 2 && random.u8(..3) == 0 {
                dead.push(group.leaves[random.usize(..4)].switch[2..].to_owned());
            }
        }
        let is_dead = |line: &str| dead.iter().any(|switch| line.contains(switch));
        let entries = text.split("\n\n").filter(|entry| {
            !entry
                .lines()
                .any(|line| line.starts_with("Switch") && is_dead(line))
        });
        let rename = |line: &str| {
            join(
                line.split('"')
                    .map(|part| renamed.get(part).map_or(part, String::as_str)),
                "\"",
            )
        };
        let fabric = ibnetdiscover::read(&join(
            entries
                .flat_map(str::lines)
                .filter(|line| !is_dead(line))
                .map(rename),
            "\n",
        ))
        .unwrap();

        let found = faults(&fabric);
        let blamed = found.iter().filter_map(|it| {
            Some(
                it.strip_prefix("NicMiscabled ")?
                    .split_once('/')?
                    .0
                    .to_owned(),
            )
        });
        assert_eq!(BTreeSet::from_iter(blamed), expected, "seed {seed}");
        assert_eq!(
            (
                fabric.groups.len(),
                found
                    .iter()
                    .filter(|it| it.starts_with("LeafMissing"))
                    .count()
            ),
            (8, 1 + dead.len()),
            "seed {seed}"
        );
    }
}
