//! Keeps the views small, whatever the pod's or the job's size.

use std::collections::HashMap;

use serde::Serialize;
use topo_topology::Finding;
use topo_topology::alignment::Alignment;

use crate::{JobTopologyStatus, Member, PodTopologyStatus};

/// Leaves an object of 256 KiB room for its metadata.
const MAX_BYTES: usize = 200 << 10;
/// Each change of a member rewrites the whole list, in etcd and for every watcher.
const MAX_MEMBERS: usize = 256;
/// A list that is cut anyway is there to name those at fault, and is filled up with others only to
/// this length. The API server's time for a write grows with it.
const MIN_MEMBERS: usize = 64;
const MAX_FINDINGS: usize = 64;
const MAX_TEXT: usize = 2000;
/// For a code or a model, which every member may repeat.
const MAX_WORD: usize = 100;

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
        let containers = self.view.containers.iter_mut();
        let gpus = containers.flat_map(|container| &mut container.gpus);
        let models = gpus.flat_map(|gpu| &mut gpu.model);
        cut_texts(models.chain(&mut self.summary.reason), MAX_WORD);
    }
}

impl Bounded for JobTopologyStatus {
    fn cut(&mut self, share: impl Fn(usize) -> usize) {
        cut_findings(&mut self.findings, share(MAX_FINDINGS));
        let limit = share(MAX_MEMBERS);
        if self.members.len() <= limit {
            return;
        }
        let mut members = Vec::from_iter(std::mem::take(&mut self.members).into_iter().enumerate());
        let mut carriers: HashMap<String, usize> = HashMap::new();
        for code in members.iter().flat_map(|(_, member)| &member.findings) {
            *carriers.entry(code.clone()).or_default() += 1;
        }
        // The few with a rare finding must not be lost among the many with a common one.
        let interest = |member: &Member| {
            let rarest = member.findings.iter().map(|code| carriers[code]).min();
            let alignment = member.alignment.unwrap_or(Alignment::Unknown);
            (rarest.unwrap_or(usize::MAX), alignment)
        };
        members.sort_by_cached_key(|(_, member)| interest(member));
        let at_fault = members.partition_point(|(_, member)| !member.findings.is_empty());
        members.truncate(at_fault.max(MIN_MEMBERS).min(limit));
        members.sort_by_key(|(position, _)| *position);
        self.members = members.into_iter().map(|(_, member)| member).collect();
    }
}

/// The first stays, as the worst problem.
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
        cut_texts([code], MAX_WORD);
        cut_texts([subject, message].into_iter().chain(fix), MAX_TEXT);
    }
}

fn cut_texts<'a>(texts: impl IntoIterator<Item = &'a mut String>, limit: usize) {
    for text in texts {
        text.truncate(text.floor_char_boundary(limit));
    }
}
