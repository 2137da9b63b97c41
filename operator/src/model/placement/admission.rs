//! Which new pods get the gate.

use std::time::Instant;

use super::Model;
use super::request::NoRequest;
use crate::records::{Gate, Key, Scheduling};
use crate::settings::PlacementMode;

#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    Gate,
    Pass,
    /// It depends on a claim's template that the watch may be about to show.
    Undecided,
}

impl Model {
    /// Namespaces take turns, so one's backlog delays only its own pods.
    pub(in crate::model) fn note_delay(&mut self, pod: &Key, due: Instant, now: Instant) {
        let timeout = self.settings.placement_timeout.0;
        if due + timeout < now {
            self.placer.behind.retain(|_, until| now < *until);
            self.placer
                .behind
                .insert(pod.namespace.clone(), now + timeout);
        }
    }

    pub fn admit(&self, namespace: &str, pod: &Scheduling, now: Instant) -> Admission {
        // An operator that cannot keep up would hold the pod for longer than it has promised.
        let is_behind = self
            .next_due()
            .is_some_and(|due| due + self.settings.placement_timeout.0 < now)
            || self
                .placer
                .behind
                .get(namespace)
                .is_some_and(|&until| now < until);
        let is_wanted =
            self.settings.mode_of(pod.mode) != PlacementMode::Off && pod.gate == Gate::None;
        let Some(needs) = pod
            .needs
            .as_ref()
            .filter(|_| is_wanted && self.placer.leads() && !is_behind)
        else {
            return Admission::Pass;
        };
        let request = match self.request_of(namespace, needs) {
            Ok(request) => request,
            Err(NoRequest::TemplateUnknown) => return Admission::Undecided,
            Err(NoRequest::NotForTopo) => return Admission::Pass,
        };
        let has_node = self.nodes.reports().any(|(name, report)| {
            let record = self.placer.nodes.get(name);
            record.is_some_and(|record| request.may_come_to(name, report, record))
        });
        if has_node {
            Admission::Gate
        } else {
            Admission::Pass
        }
    }
}
