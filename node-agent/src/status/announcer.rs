//! Tells of each new status: to the publisher, in the log and in Events.

use tokio::sync::watch;
use topo_crds::NodeTopologyStatus;
use topo_topology::health::Ledger;
use topo_topology::{Finding, Severity};
use tracing::{info, warn};

use super::{events, not_ready};
use crate::api_server::Outbox;

pub struct Announcer {
    pub reports: watch::Sender<Option<NodeTopologyStatus>>,
    pub outbox: Outbox,
}

impl Announcer {
    pub fn announce(&mut self, status: NodeTopologyStatus, health: &Ledger) {
        self.outbox.post(events::of(&status, health.changes()));
        self.publish(status);
    }

    pub fn announce_failure(&self, error: &anyhow::Error) {
        let last = self.reports.borrow().clone();
        self.publish(not_ready(last, format!("The agent is failing: {error:#}.")));
    }

    fn publish(&self, status: NodeTopologyStatus) {
        if self.reports.borrow().as_ref() == Some(&status) {
            return;
        }
        log_findings(self.reports.borrow().as_ref(), &status);
        let summary = &status.summary;
        let conditions = status.conditions.iter().take(2);
        let state = topo_topology::join(conditions.map(|condition| &condition.message), " ");
        info!(
            summary.gpus,
            summary.pairs, summary.free, summary.findings, "{state}"
        );
        self.reports.send_replace(Some(status));
    }
}

/// The object has only the present findings.
fn log_findings(before: Option<&NodeTopologyStatus>, now: &NodeTopologyStatus) {
    let before = before.map_or(&[][..], |status| &status.topology.machine.findings);
    let now = &now.topology.machine.findings;
    for Finding { code, subject, .. } in before.iter().filter(|finding| !now.contains(finding)) {
        info!("{code} {subject} is over");
    }
    for finding in now.iter().filter(|finding| !before.contains(finding)) {
        let Finding {
            code,
            subject,
            message,
            ..
        } = finding;
        match finding.severity {
            Severity::Info => info!("{code} {subject}: {message}"),
            Severity::Warning | Severity::Error => warn!("{code} {subject}: {message}"),
        }
    }
}
