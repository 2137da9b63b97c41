//! What only shows between the members of one job.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{Alignment, Blame, CrossRail, Peer, Share, imex};
use crate::Severity::{Error, Warning};
use crate::text::some_of;
use crate::{Code, Finding, LinkLayer, PathClass, counted, join, named_rails};

/// Compares members that work in step. They come in the order of their ranks.
pub fn compare<'a>(peers: &[Peer<'a>], cross_rail: CrossRail) -> Vec<Blame<'a>> {
    let peers = Vec::from_iter(peers.iter().filter(|peer| peer.share.gpus > 0));
    let mut found = Vec::from_iter(
        mixed_models(&peers)
            .into_iter()
            .chain(worse_than_peers(&peers)),
    );
    found.extend(rails(&peers, cross_rail));
    found.extend(imex::of_job(&peers));
    // The rest matters only between nodes.
    if peers.iter().any(|peer| peer.node != peers[0].node) {
        let across = [
            mixed_link_layers(&peers),
            mixed_rates(&peers),
            no_rdma(&peers),
        ];
        found.extend(across.into_iter().flatten());
    }
    found
}

/// The value that most have; of equally common ones, the earliest.
fn commonest<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut tally = BTreeMap::new();
    for (position, value) in values.into_iter().enumerate() {
        tally.entry(value).or_insert((0, Reverse(position))).0 += 1;
    }
    let most = tally.into_iter().max_by_key(|(_, votes)| *votes);
    most.map(|(value, _)| value)
}

/// The commonest of the known values, and the members that have another, if any does.
fn odd_ones<'a, 'b, T: Ord>(
    peers: &[&'b Peer<'a>],
    value: impl Fn(&'a Share) -> Option<T>,
) -> Option<(T, Vec<&'b Peer<'a>>)> {
    let usual = commonest(peers.iter().filter_map(|peer| value(peer.share)))?;
    let differs = |peer: &&Peer<'a>| value(peer.share).is_some_and(|value| value != usual);
    let odd = Vec::from_iter(peers.iter().copied().filter(differs));
    (!odd.is_empty()).then_some((usual, odd))
}

/// `a (index 1, on n) has X, b (index 2, on m) has Y and 3 more`.
fn each_has<'a>(peers: &[&Peer<'a>], what: impl Fn(&Peer<'a>) -> String) -> String {
    some_of(
        peers
            .iter()
            .map(|peer| format!("{peer} has {}", what(peer))),
    )
}

/// Where rails are routed it is nodes that are compared, since members on one node cannot have the
/// same NICs. Where they are isolated that is no excuse: such members cannot connect either.
fn rails<'a>(peers: &[&Peer<'a>], cross_rail: CrossRail) -> Option<Blame<'a>> {
    let has_rails =
        |peer: &&Peer| !peer.share.rails.is_empty() && peer.share.link_layers != [LinkLayer::Efa];
    let peers = Vec::from_iter(peers.iter().copied().filter(has_rails));
    let unit = |peer: &Peer<'a>| {
        if cross_rail == CrossRail::Isolated {
            peer.pod
        } else {
            peer.node
        }
    };
    let mut of_unit: BTreeMap<&str, BTreeSet<u32>> = BTreeMap::new();
    for peer in &peers {
        of_unit
            .entry(unit(peer))
            .or_default()
            .extend(&peer.share.rails);
    }
    let mut seen = BTreeSet::new();
    let units = peers
        .iter()
        .map(|peer| unit(peer))
        .filter(|unit| seen.insert(*unit));
    let mut sets = Vec::from_iter(units.map(|unit| &of_unit[unit]));
    // In a tie, a large set would excuse small ones that have nothing in common.
    sets.sort_by_key(|rails| rails.len());
    let usual = commonest(sets)?;
    // One with more of the job's GPUs must use more rails, and one with fewer cannot use all.
    let is_odd = |peer: &&Peer<'a>| {
        !of_unit[unit(peer)].is_superset(usual)
            && peer.share.rails.iter().any(|rail| !usual.contains(rail))
    };
    let odd = Vec::from_iter(peers.iter().copied().filter(is_odd));
    if odd.is_empty() {
        return None;
    }
    let (severity, cost) = match cross_rail {
        CrossRail::Flat => return None,
        CrossRail::Isolated => (
            Error,
            "The fabric's rails are isolated, so they cannot connect",
        ),
        CrossRail::Routed => (
            Warning,
            "Traffic between rails crosses the spine, which costs bandwidth",
        ),
    };
    let message = format!(
        "{}, while the others have {}. {cost}.",
        each_has(&odd, |peer| named_rails(&peer.share.rails)),
        named_rails(&Vec::from_iter(usual.iter().copied()))
    );
    let fix = "Give the job whole nodes, or nodes on which the same pairs are free. If its pods do \
        not talk to each other, annotate them topo.io/independent=true.";
    Some(Blame::on(
        &odd,
        severity.finding(Code::RailsDiffer, "", message).fix(fix),
    ))
}

fn mixed_models<'a>(peers: &[&Peer<'a>]) -> Option<Blame<'a>> {
    let (usual, odd) = odd_ones(peers, |share| share.model.as_deref())?;
    let message = format!(
        "{}, while the others have {usual}. The job keeps the pace of the slowest.",
        each_has(&odd, |peer| peer.share.model.clone().unwrap_or_default())
    );
    let finding = Warning.finding(Code::MixedGpuModels, "", message);
    Some(Blame::on(
        &odd,
        finding.fix("Select nodes by the label topo.io/gpu-model."),
    ))
}

fn mixed_link_layers<'a>(peers: &[&Peer<'a>]) -> Option<Blame<'a>> {
    let (usual, odd) = odd_ones(peers, |share| {
        Some(&share.link_layers).filter(|known| !known.is_empty())
    })?;
    let message = format!(
        "{}, while the others have {}. RDMA does not pass between them.",
        each_has(&odd, |peer| join(&peer.share.link_layers, " and ")),
        join(usual, " and ")
    );
    let finding = Error.finding(Code::MixedLinkLayers, "", message);
    Some(Blame::on(
        &odd,
        finding.fix("Select nodes by the label topo.io/link-layer."),
    ))
}

fn mixed_rates<'a>(peers: &[&Peer<'a>]) -> Option<Blame<'a>> {
    let best = peers
        .iter()
        .filter_map(|peer| peer.share.rate_gbps)
        .reduce(f64::max)?;
    let is_slow = |peer: &&Peer| peer.share.rate_gbps.is_some_and(|rate| rate < best);
    let slow = Vec::from_iter(peers.iter().copied().filter(is_slow));
    let rate = |peer: &Peer| format!("a NIC at {} Gb/s", peer.share.rate_gbps.unwrap_or_default());
    let message = format!(
        "{}, while the others' run at {best}. The job keeps the pace of the slowest.",
        each_has(&slow, rate)
    );
    let fix =
        "Keep the job to nodes with NICs of one rate, and have a link that has slowed mended.";
    let finding = Warning.finding(Code::MixedRates, "", message).fix(fix);
    (!slow.is_empty()).then(|| Blame::on(&slow, finding))
}

fn no_rdma<'a>(peers: &[&Peer<'a>]) -> Option<Blame<'a>> {
    // Where no node has a NIC, TCP is how the cluster is built.
    let some_have_one = peers.iter().any(|peer| peer.share.nics > 0);
    let lacks = |peer: &&Peer| peer.share.wants_no_nic || some_have_one && peer.share.finds_no_nic;
    let without = Vec::from_iter(peers.iter().copied().filter(lacks));
    let message = format!(
        "The job spans nodes, and its traffic falls back to TCP for want of an RDMA NIC in {}.",
        some_of(without.iter())
    );
    let fix = "Ask for topo.io/gpu-nic-pair, or for your RDMA plugin's resource, on nodes with NICs. \
        If the pods do not talk to each other, annotate them topo.io/independent=true.";
    let finding = Warning.finding(Code::NoRdma, "", message).fix(fix);
    (!without.is_empty()).then(|| Blame::on(&without, finding))
}

/// Names the few that lack what at least half of the members have.
fn worse_than_peers<'a>(peers: &[&Peer<'a>]) -> Option<Blame<'a>> {
    let faults = |share: &'a Share| {
        let findings = share.findings.iter();
        findings
            .filter(|finding| Alignment::of(finding) <= Alignment::Degraded)
            // A fault that is over slows nobody.
            .filter(|finding| !Code::PairFaulted.matches(finding))
            .map(|finding| finding.code.as_str())
    };
    let mut carriers: BTreeMap<&str, usize> = BTreeMap::new();
    for code in peers.iter().flat_map(|peer| faults(peer.share)) {
        *carriers.entry(code).or_default() += 1;
    }
    // One switch or several makes no difference that a job would feel.
    let distance = |share: &Share| {
        Some(share.path?.max(PathClass::Pxb)).filter(|&path| path != PathClass::Unknown)
    };
    // In fixed point, since a GPU may have several NICs.
    let gpus_per_nic = |share: &Share| (u64::from(share.gpus) << 16).checked_div(share.nics.into());
    let usual_distance = median(peers.iter().filter_map(|peer| distance(peer.share)));
    let usual_load = median(peers.iter().filter_map(|peer| gpus_per_nic(peer.share)));

    let shortfall = |peer: &Peer<'a>| {
        let share = peer.share;
        let own = join(
            faults(share).filter(|code| carriers[code] * 2 <= peers.len()),
            ", ",
        );
        if !own.is_empty() {
            Some(own)
        } else if distance(share) > usual_distance {
            Some(format!("a path of {} to its NIC", share.path?))
        } else if gpus_per_nic(share) > usual_load {
            let (gpus, nics) = (share.gpus as usize, share.nics as usize);
            Some(format!(
                "{} for {}",
                counted(nics, "NIC"),
                counted(gpus, "GPU")
            ))
        } else {
            None
        }
    };
    let worse = Vec::from_iter(
        peers
            .iter()
            .copied()
            .filter(|peer| shortfall(peer).is_some()),
    );
    if worse.is_empty() || worse.len() * 2 > peers.len() {
        return None;
    }
    let message = format!(
        "{}, unlike {}. Every collective waits for its slowest member.",
        each_has(&worse, |peer| shortfall(peer).unwrap_or_default()),
        counted(peers.len() - worse.len(), "other member")
    );
    let fix = format!(
        "See `kubectl topo pod {}`, and mend or leave its node.",
        worse[0].pod
    );
    Some(Blame::on(
        &worse,
        Warning.finding(Code::WorseThanPeers, "", message).fix(fix),
    ))
}

/// The lower one, of two.
fn median<T: Ord + Copy>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values.get(values.len().checked_sub(1)? / 2).copied()
}

/// Whether a job's finding only follows from one that the member at fault has of its own.
pub fn restates(of_job: &Finding, own: &[Finding]) -> bool {
    own.iter().any(|cause| {
        // The message quotes the codes that set a member apart.
        Code::WorseThanPeers.matches(of_job) && of_job.message.contains(&cause.code)
            || Code::MixedRates.matches(of_job) && Code::NicSlow.matches(cause)
    })
}
