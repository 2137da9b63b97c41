//! A job's members, and the findings that need no comparison of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use super::{Alignment, PodView};
use crate::Severity::{Info, Warning};
use crate::text::some_of;
use crate::{Code, Finding, LinkLayer, ParseError, PathClass, counted};

/// What a job needs to know of one pod's view.
#[derive(Debug, Clone, PartialEq)]
pub struct Share {
    /// The pod's own verdict.
    pub alignment: Alignment,
    /// How many physical GPUs it has.
    pub gpus: u32,
    /// Their model.
    pub model: Option<String>,
    /// How many NICs they use.
    pub nics: u32,
    /// Their rails, in ascending order.
    pub rails: Vec<u32>,
    /// The worst known path from one of them to its NIC.
    pub path: Option<PathClass>,
    /// The link layers of those NICs, in ascending order.
    pub link_layers: Vec<LinkLayer>,
    /// The rate of the slowest, in Gb/s.
    pub rate_gbps: Option<f64>,
    /// Its node has NICs and it has none, and nothing in the pod says that it should.
    pub wants_no_nic: bool,
    /// It has no NIC since its node has none.
    pub finds_no_nic: bool,
    /// It has no IMEX channel, and only its job can tell whether it needs one.
    pub lacks_imex_channel: bool,
    /// The first of each kind of its findings that keep it from being aligned.
    pub findings: Vec<Finding>,
}

impl Share {
    /// Sums a view up.
    pub fn of(view: &PodView) -> Self {
        let (gpus, nics) = (view.gpus(), view.used_nics());
        let count = |count: usize| count.try_into().unwrap_or(u32::MAX);
        let mut codes = BTreeSet::new();
        let matters = |finding: &&'_ Finding| Alignment::of(finding) != Alignment::Aligned;
        let findings = view.findings.iter().filter(matters);
        let has_note = |code: Code| {
            let is_it = |finding: &Finding| finding.severity == Info && code.matches(finding);
            view.findings.iter().any(is_it)
        };
        let has_no_nic = |why: Code| nics.is_empty() && has_note(why);
        Self {
            alignment: view.alignment,
            gpus: count(gpus.len()),
            model: gpus.iter().find_map(|gpu| gpu.model.clone()),
            nics: count(nics.len()),
            rails: ascending(gpus.iter().filter_map(|gpu| gpu.rail)),
            path: PathClass::worst(gpus.iter().filter_map(|gpu| gpu.path)),
            link_layers: ascending(nics.iter().filter_map(|nic| nic.link_layer)),
            rate_gbps: nics.iter().filter_map(|nic| nic.rate_gbps).reduce(f64::min),
            wants_no_nic: has_no_nic(Code::NoRdma),
            finds_no_nic: has_no_nic(Code::NoComputeNic),
            lacks_imex_channel: has_note(Code::ImexChannelMissing),
            findings: findings
                .filter(|finding| codes.insert(&finding.code))
                .cloned()
                .collect(),
        }
    }
}

fn ascending<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    Vec::from_iter(BTreeSet::from_iter(items))
}

/// A member that has been given its devices.
#[derive(Debug, Clone, Copy)]
pub struct Peer<'a> {
    /// The pod's name.
    pub pod: &'a str,
    /// Its index, where the job numbers its pods.
    pub rank: Option<u32>,
    /// Its node.
    pub node: &'a str,
    /// What it has.
    pub share: &'a Share,
}

impl fmt::Display for Peer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pod, node, .. } = self;
        match self.rank {
            Some(rank) => write!(f, "{pod} (index {rank}, on {node})"),
            None => write!(f, "{pod} (on {node})"),
        }
    }
}

/// A finding about a job, and the pods that cause it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blame<'a> {
    /// Its subject is the first of the pods, if there are any.
    pub finding: Finding,
    /// The pods' names.
    pub pods: Vec<&'a str>,
}

impl<'a> Blame<'a> {
    pub(super) fn on(peers: &[&Peer<'a>], mut finding: Finding) -> Self {
        let pods = Vec::from_iter(peers.iter().map(|peer| peer.pod));
        if let Some(first) = pods.first() {
            finding.subject = (*first).to_owned();
        }
        Self { finding, pods }
    }
}

/// Whether NICs on different rails can reach each other.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CrossRail {
    /// Through the spine, with less bandwidth.
    #[default]
    Routed,
    /// Not at all.
    Isolated,
    /// As well as any others, since the fabric is not built in rails.
    Flat,
}

impl FromStr for CrossRail {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text {
            "routed" => Ok(Self::Routed),
            "isolated" => Ok(Self::Isolated),
            "flat" => Ok(Self::Flat),
            _ => Err(ParseError::new(text, "routed, isolated or flat")),
        }
    }
}

/// One finding for each kind that the members have of their own.
pub fn roll_up<'a>(peers: &[Peer<'a>]) -> Vec<Blame<'a>> {
    let mut kinds: BTreeMap<_, (&Finding, Vec<&Peer>)> = BTreeMap::new();
    for peer in peers {
        for finding in &peer.share.findings {
            let kind = kinds.entry((&finding.code, finding.severity));
            kind.or_insert((finding, Vec::new())).1.push(peer);
        }
    }
    let blame = |(first, peers): (&Finding, Vec<&Peer<'a>>)| {
        let mut message = format!("{}: {}", peers[0], first.message);
        if let [_, others @ ..] = &peers[..]
            && !others.is_empty()
        {
            message += &format!(" Likewise {}.", some_of(others.iter()));
        }
        Blame::on(
            &peers,
            Finding {
                message,
                ..first.clone()
            },
        )
    };
    kinds.into_values().map(blame).collect()
}

/// The finding for members that have no devices yet.
pub fn pending<'a>(pods: Vec<&'a str>) -> Option<Blame<'a>> {
    let message = format!(
        "{} without GPUs so far: {}.",
        counted(pods.len(), "member"),
        some_of(pods.iter())
    );
    let finding = Info
        .finding(Code::MembersPending, pods.first()?, message)
        .fix("`kubectl describe pod` says what a pod waits for.");
    Some(Blame { finding, pods })
}

/// Whether a job is in more racks or blocks than it needs. `domains` has the value of `label` for
/// each of its nodes, and `sizes` says how many such nodes each domain of the cluster has.
pub fn spread(
    label: &str,
    domains: &[&str],
    sizes: impl IntoIterator<Item = usize>,
) -> Option<Finding> {
    let used = BTreeSet::from_iter(domains);
    if used.len() < 2 {
        return None;
    }
    // Jobs are often laid out evenly, as on 16 of each rack's 18 nodes.
    let needed =
        fewest_bins(sizes, domains.len()).filter(|&needed| needed + needed / 4 < used.len())?;
    let message = format!(
        "The job's {} are in {} domains of {label} ({}) where {needed} would hold them, so more of its traffic leaves one.",
        counted(domains.len(), "node"),
        used.len(),
        some_of(used.iter())
    );
    let fix = "Schedule it by that label, with pod affinity or a topology-aware scheduler.";
    Some(Warning.finding(Code::SpreadWide, label, message).fix(fix))
}

/// How many of these bins, largest first, it takes to hold `count` things. None if all are too few.
fn fewest_bins(sizes: impl IntoIterator<Item = usize>, count: usize) -> Option<usize> {
    let mut sizes = Vec::from_iter(sizes);
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    let mut room = 0;
    let last = sizes.into_iter().position(|size| {
        room += size;
        room >= count
    });
    last.map(|position| position + 1)
}
