//! What a pod or a job has got, and whether that is good.
//!
//! A [`PodView`] joins a pod with its node's report. Its [`Share`] is the little that a job needs
//! of it, and [`compare`] finds what only shows between shares.

mod container;
mod devices;
pub mod imex;
mod job;
mod peers;
mod pod;
mod split;
mod view;

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use job::{Blame, CrossRail, Peer, Share, pending, roll_up, spread};
pub use peers::{compare, restates};
pub use pod::{ContainerSpec, PodSpec, PodView};
pub use view::{ContainerView, DriveView, GpuView, NicView};

use crate::{Code, Finding, Severity};

/// The faults that another place or another spec would mend.
const MISPLACED: [Code; 10] = [
    Code::NicFar,
    Code::NoRdma,
    Code::CpusFar,
    Code::NumaSplit,
    Code::IslandSplit,
    Code::VariableConflict,
    Code::RailsDiffer,
    Code::MixedGpuModels,
    Code::MixedLinkLayers,
    Code::SpreadWide,
];
/// The gaps in what is known.
const UNCERTAIN: [Code; 6] = [
    Code::NotReported,
    Code::NodeStale,
    Code::GpusUnknown,
    Code::NicsUnknown,
    Code::TopologyHidden,
    Code::MembersPending,
];

/// The faults that mostly follow from another, which makes the better reason.
const EFFECTS: [Code; 4] = [
    Code::NicFar,
    Code::NoRdma,
    Code::MixedRates,
    Code::WorseThanPeers,
];

/// The findings with which nothing goes over RDMA.
const WITHOUT_RDMA: [Code; 5] = [
    Code::IpvlanFailed,
    Code::NoRdma,
    Code::RoceInterfaceMissing,
    Code::RdmaDeviceHidden,
    Code::NicNotMoved,
];

/// The verdict on a pod or a job. Verdicts sort worst first.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Alignment {
    /// Its devices do not belong together.
    Misaligned,
    /// They do, but one is sick or slow, or cannot be used in full.
    Degraded,
    /// Nothing is known to be wrong, and not all is known.
    Unknown,
    /// All is well.
    Aligned,
}

impl Alignment {
    /// Every verdict, worst first.
    pub const ALL: [Self; 4] = [
        Self::Misaligned,
        Self::Degraded,
        Self::Unknown,
        Self::Aligned,
    ];

    /// The verdict that one finding calls for.
    pub fn of(finding: &Finding) -> Self {
        let is_among = |codes: &[Code]| codes.iter().any(|code| code.matches(finding));
        match finding.severity {
            Severity::Info if is_among(&UNCERTAIN) => Self::Unknown,
            Severity::Info => Self::Aligned,
            _ if is_among(&MISPLACED) => Self::Misaligned,
            _ => Self::Degraded,
        }
    }

    /// The worst verdict of these findings. It sorts them so that the first is the worst problem:
    /// a device's fault, then the want of RDMA, and then the rest by their verdicts.
    pub fn conclude(findings: &mut Vec<Finding>) -> Self {
        findings.sort();
        findings.dedup();
        let is_among =
            |codes: &[Code], finding: &Finding| codes.iter().any(|code| code.matches(finding));
        let cuts_off = |it: &Finding| it.severity != Severity::Info && is_among(&WITHOUT_RDMA, it);
        // A variable may be why.
        let lacks_nic = findings
            .iter()
            .any(|it| cuts_off(it) && Code::NoRdma.matches(it));
        findings.sort_by_cached_key(|it| {
            let is_fault = it.severity == Severity::Error && Self::of(it) == Self::Degraded;
            let is_rdma = cuts_off(it) || lacks_nic && Code::VariableConflict.matches(it);
            (
                !is_fault,
                !is_rdma,
                Self::of(it),
                it.severity,
                is_among(&EFFECTS, it),
            )
        });
        findings.iter().map(Self::of).min().unwrap_or(Self::Aligned)
    }
}

impl fmt::Display for Alignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
