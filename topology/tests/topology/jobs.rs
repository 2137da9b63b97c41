//! What only shows between the members of a job.

use topo_topology::alignment::{
    Alignment, Blame, CrossRail, Peer, Share, compare, roll_up, spread,
};
use topo_topology::{Code, LinkLayer, Machine, PathClass, Severity, join};

use crate::machines::paired;
use crate::pods::{ALL, H100, pairs, vendor};

const PODS: [&str; 4] = ["p0", "p1", "p2", "p3"];

/// `nodes` has a letter for each member's node.
fn peers<'a>(nodes: &'a str, shares: &[&'a Share]) -> Vec<Peer<'a>> {
    let peer = |(rank, share): (usize, &&'a Share)| Peer {
        pod: PODS[rank],
        rank: Some(rank as u32),
        node: &nodes[rank..=rank],
        share,
    };
    shares.iter().enumerate().map(peer).collect()
}

fn verdict(blames: &[Blame]) -> String {
    let line = |Blame { finding, pods }: &Blame| {
        let alignment = Alignment::of(finding);
        format!("{alignment} {} {}", finding.code, pods.join(" "))
    };
    join(blames.iter().map(line), ", ")
}

#[track_caller]
fn check(cases: &[(&str, &[&Share], &str)]) {
    for (row, (nodes, shares, wanted)) in cases.iter().enumerate() {
        let found = compare(&peers(nodes, shares), CrossRail::Routed);
        assert_eq!(verdict(&found), *wanted, "row {row}");
    }
}

#[test]
fn nodes_should_use_the_same_rails() {
    let h100 = &*H100;
    let on = |rails: &[usize]| Share::of(&pairs(h100, rails).view());
    let on_efa = |share: &Share| Share {
        link_layers: vec![LinkLayer::Efa],
        ..share.clone()
    };
    let (zero, one, both, all) = (&on(&[0]), &on(&[1]), &on(&[0, 1]), &on(&ALL));
    check(&[
        ("ab", &[zero, zero], ""),
        ("aa", &[zero, one], ""),
        ("aabb", &[zero, one, one, zero], ""),
        ("ab", &[one, all], ""),
        ("abc", &[all, all, both], ""),
        ("abc", &[all, zero, one], "Misaligned RailsDiffer p2"),
        ("ab", &[&on_efa(zero), &on_efa(one)], ""),
        ("ab", &[zero, one], "Misaligned RailsDiffer p1"),
        ("abc", &[one, zero, zero], "Misaligned RailsDiffer p0"),
        ("ab", &[both, &on(&[1, 2])], "Misaligned RailsDiffer p1"),
        ("abcd", &[zero, zero, one, all], "Misaligned RailsDiffer p2"),
    ]);
    assert_eq!(compare(&peers("ab", &[zero, one]), CrossRail::Flat), []);
    let cut_off = compare(&peers("aa", &[zero, one]), CrossRail::Isolated);
    assert_eq!(verdict(&cut_off), "Misaligned RailsDiffer p1");
    for (fabric, severity) in [("routed", Severity::Warning), ("isolated", Severity::Error)] {
        let found = compare(&peers("ab", &[zero, one]), fabric.parse().unwrap());
        assert_eq!(found[0].finding.severity, severity);
        let named = "p1 (index 1, on b) has rail 1, while the others have rail 0.";
        assert!(found[0].finding.message.starts_with(named));
    }
}

#[test]
fn the_member_that_differs_is_named_and_an_unknown_is_no_difference() {
    let h100 = &*H100;
    let bare = &paired(Machine {
        nics: Vec::new(),
        ..h100.machine.clone()
    });
    let good = &Share::of(&pairs(h100, &[0, 1]).view());
    let but = |change: fn(&mut Share)| {
        let mut share = good.clone();
        change(&mut share);
        share
    };
    let model = &but(|share| share.model = Some("A100".into()));
    let roce = &but(|share| share.link_layers = vec![LinkLayer::Ethernet]);
    let slow = &but(|share| share.rate_gbps = Some(200.0));
    let pxb = &but(|share| share.path = Some(PathClass::Pxb));
    let node = &but(|share| share.path = Some(PathClass::Node));
    let crowded = &but(|share| share.nics = 1);
    let wide = &but(|share| share.nics = 8);
    let narrowed = &but(|share| share.nics = 6);
    let hidden = &but(|share| (share.path, share.model) = (Some(PathClass::Unknown), None));
    let faulted =
        &but(|share| share.findings = vec![Severity::Warning.finding(Code::PairFaulted, "", "")]);
    let flapping =
        &but(|share| share.findings = vec![Severity::Warning.finding(Code::NicFlapping, "", "")]);
    let far = &Share::of(&vendor(h100, &[0, 1], &[0]).view());
    let tcp = &Share::of(&vendor(h100, &[0, 1], &[]).view());
    let blind = &Share::of(&vendor(h100, &[0, 1], &[]).blind().view());
    let stranded = &Share::of(&vendor(bare, &[0, 1], &[]).view());
    check(&[
        ("abc", &[model, good, good], "Misaligned MixedGpuModels p0"),
        ("abc", &[good, roce, good], "Misaligned MixedLinkLayers p1"),
        ("abc", &[good, good, slow], "Degraded MixedRates p2"),
        ("abc", &[good, far, good], "Degraded WorseThanPeers p1"),
        ("abc", &[good, node, good], "Degraded WorseThanPeers p1"),
        ("ab", &[crowded, good], "Degraded WorseThanPeers p0"),
        ("abc", &[wide, narrowed, wide], "Degraded WorseThanPeers p1"),
        ("abc", &[good, flapping, good], "Degraded WorseThanPeers p1"),
        ("abc", &[good, faulted, good], ""),
        ("abc", &[good, wide, good], ""),
        ("abc", &[far, far, far], ""),
        ("abc", &[good, pxb, good], ""),
        ("abcd", &[good, hidden, blind, good], ""),
        ("aa", &[tcp, tcp], ""),
        ("ab", &[tcp, tcp], "Misaligned NoRdma p0 p1"),
        ("ab", &[stranded, stranded], ""),
        ("abc", &[good, stranded, good], "Misaligned NoRdma p1"),
    ]);
    assert_eq!(
        verdict(&roll_up(&peers("abcd", &[tcp, far, blind, far]))),
        "Misaligned NicFar p1 p3, Unknown NicsUnknown p2"
    );
}

#[test]
fn a_job_is_spread_only_if_fewer_racks_would_hold_it() {
    for (racks, sizes, is_spread) in [
        (&["a", "a"][..], &[2, 2][..], false),
        (&["a", "b"], &[2, 2], true),
        (&["a", "b"], &[1, 1, 1], false),
        (&["a", "a", "b"], &[2, 2], false),
        (&["a", "b", "c"], &[1, 1, 2], true),
    ] {
        let found = spread("rack", racks, sizes.iter().copied());
        assert_eq!(found.is_some(), is_spread, "{racks:?} of {sizes:?}");
    }
}

#[test]
fn a_job_may_take_a_quarter_more_racks_than_it_needs() {
    let names = Vec::from_iter((0..11).map(|rack| rack.to_string()));
    for (racks, is_spread) in [(8, false), (9, false), (10, false), (11, true)] {
        let domains = Vec::from_iter((0..8 * 18).map(|node| names[node % racks].as_str()));
        assert_eq!(
            spread("rack", &domains, [18; 11]).is_some(),
            is_spread,
            "{racks}"
        );
    }
}

#[test]
fn the_reason_is_the_worst_problem_and_the_alignment_the_worst_verdict() {
    use Severity::{Error, Warning};
    let ranked = [
        (Error, Code::GpuXid),
        (Warning, Code::NoRdma),
        (Warning, Code::RoceInterfaceMissing),
        (Error, Code::RailsDiffer),
        (Warning, Code::NicSlow),
    ];
    let ranked = ranked.map(|(severity, code)| severity.finding(code, "", ""));
    let mut findings = Vec::from_iter(ranked.iter().rev().cloned());
    assert_eq!(Alignment::conclude(&mut findings), Alignment::Misaligned);
    assert_eq!(findings, ranked);
}
