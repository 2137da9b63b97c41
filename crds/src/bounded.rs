//! Keeps the views small, whatever the pod's or the job's size.

use serde::Serialize;
use topo_topology::Finding;
use topo_topology::alignment::Alignment;

use crate::{JobTopologyStatus, Member, PodTopologyStatus};

/// Leaves an object of 256 KiB room for its metadata.
const MAX_BYTES: usize = 200 << 10;
/// Each change of a member rewrites the whole list, in etcd and for every watcher.
const MAX_MEMBERS: usize = 512;
const MAX_FINDINGS: usize = 64;
const MAX_TEXT: usize = 2000;

/// A status whose lists can be cut.
pub trait Bounded: Serialize + Sized {
    /// Cuts each list to the length that `share` gives for its usual limit.
    fn cut(&mut self, share: impl Fn(usize) -> usize);

    /// The status within the usual limits, and shorter still if its texts are unusually long.
    #[must_use]
    fn bounded(mut self) -> Self {
        for halvings in 0..=MAX_MEMBERS.ilog2() + 1 {
            self.cut(|limit| limit >> halvings);
            if serde_json::to_vec(&self).is_ok_and(|json| json.len() <= MAX_BYTES) {
                break;
            }
        }
        self
    }
}

impl Bounded for PodTopologyStatus {
    fn cut(&mut self, share: impl Fn(usize) -> usize) {
        const MAX_CONTAINERS: usize = 64;
        cut_findings(&mut self.view.findings, share(MAX_FINDINGS));
        self.view.containers.truncate(share(MAX_CONTAINERS));
    }
}

impl Bounded for JobTopologyStatus {
    fn cut(&mut self, share: impl Fn(usize) -> usize) {
        cut_findings(&mut self.findings, share(MAX_FINDINGS));
        let limit = share(MAX_MEMBERS);
        if self.members.len() <= limit {
            return;
        }
        // Where all share one finding, it is the one with a second that must not be lost.
        let interest = |member: &Member| {
            let alignment = member.alignment.unwrap_or(Alignment::Unknown);
            (std::cmp::Reverse(member.findings.len()), alignment)
        };
        let mut members = Vec::from_iter(std::mem::take(&mut self.members).into_iter().enumerate());
        members.sort_by_key(|(_, member)| interest(member));
        members.truncate(limit);
        members.sort_by_key(|(position, _)| *position);
        self.members = members.into_iter().map(|(_, member)| member).collect();
    }
}

/// The first stays, as the reason for the alignment.
fn cut_findings(findings: &mut Vec<Finding>, limit: usize) {
    findings.truncate(limit.max(1));
    for Finding {
        code,
        subject,
        message,
        fix,
        ..
    } in findings
    {
        for text in [code, subject, message].into_iter().chain(fix) {
            text.truncate(text.floor_char_boundary(MAX_TEXT));
        }
    }
}
