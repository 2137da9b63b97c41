//! The breaker, and how many pods may be evicted for faults.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use topo_crds::Announcement;
use topo_topology::some_of;

use super::eviction::Stage;
use crate::model::write::NextStep;
use crate::model::{Action, Model, Subject};
use crate::records::{Change, Key, Permit, RemediationState};

const LIMIT_TIME: SignedDuration = SignedDuration::from_hours(1);
/// Faults that begin within this time are taken to have one cause.
const STORM_TIME: SignedDuration = SignedDuration::from_mins(2);

impl Model {
    pub(in crate::model) fn timestamp(&self, now: Instant) -> Timestamp {
        Timestamp::from_second(self.placer.seconds(now)).unwrap_or_default()
    }

    pub(in crate::model) fn state_changed(
        &mut self,
        change: Change<RemediationState>,
        now: Instant,
    ) {
        let state = &mut self.remediator.state;
        match change {
            // The watch can still be delivering versions from before the operator's last write.
            Change::Put(_, Some(version), _)
                if state.as_ref().is_some_and(|it| version < it.version) => {}
            Change::Put(.., new) => *state = Some(new),
            Change::Gone(..) | Change::Malformed(_) => *state = None,
            Change::Listed(listed) => _ = state.take_if(|_| listed.is_empty()),
        }
        self.queue_state(now);
        self.reconsider_cases(now);
    }

    pub(in crate::model) fn note_lasting_faults(&mut self, node: &Arc<str>, now: Instant) {
        let devices = self
            .nodes
            .report(node)
            .into_iter()
            .flat_map(|report| &report.device_health);
        let latest = devices
            .filter_map(|device| Some(device.lasting_fault()?.since))
            .max();
        let faults = &mut self.remediator.lasting_faults;
        let before = match latest {
            Some(time) => faults.insert(node.clone(), time),
            None => faults.remove(node),
        };
        if before != latest {
            self.queue_state(now);
        }
    }

    pub(in crate::model) fn queue_state(&mut self, now: Instant) {
        let key = Key::new(
            &self.settings.namespace,
            &self.settings.remediation.remediation_state,
        );
        self.queue.add(Subject::RemediationState(key), now);
    }

    pub(in crate::model) fn plan_state(&mut self, key: &Key, now: Instant) -> NextStep {
        let is_due = self.placer.leads() && self.settings.remediation.evict_for_faults;
        let Some(old) = self
            .remediator
            .state
            .as_ref()
            .filter(|it| is_due && !it.is_open)
        else {
            return NextStep::Nothing;
        };
        let (mut new, time, faults) = (
            old.clone(),
            self.timestamp(now),
            &self.remediator.lasting_faults,
        );
        if new.cause.take().is_some() {
            // A node's clock may be ahead, but one that is far ahead must not hide the next faults.
            let known = faults
                .values()
                .filter(|since| since.duration_since(time) <= STORM_TIME);
            new.closed_at = known.copied().chain([time]).max();
        }
        let unknown = faults
            .iter()
            .filter(|(_, since)| Some(**since) > new.closed_at);
        let storm = storm(
            unknown.map(|(node, since)| (*since, &**node)).collect(),
            self.settings.remediation.breaker_nodes,
        );
        if let Some(nodes) = storm {
            let cause = format!(
                "The nodes {} have got lasting faults within two minutes.",
                some_of(nodes.into_iter())
            );
            let news = Announcement {
                namespace: Some(key.namespace.to_string()),
                name: key.name.to_string(),
                uid: new.uid.clone(),
                key: new.version.to_string(),
                is_warning: true,
                reason: "BreakerOpen".to_owned(),
                message: format!(
                    "{cause} Topo evicts no pod for a fault until this ConfigMap's key breaker is set to closed."
                ),
            };
            (new.is_open, new.cause) = (true, Some(cause));
            return NextStep::Do(Action::PutState(Box::new(new), Some(Box::new(news))));
        }
        let refused = self
            .remediator
            .cases
            .values()
            .filter(|it| matches!(it.stage, Stage::Refused(_)));
        for case in refused {
            new.permits.retain(|permit| permit.pod_uid != case.pod_uid);
        }
        let mut waiting =
            Vec::from_iter(self.remediator.cases.values().filter(|it| {
                it.stage == Stage::AwaitsPermit && !self.has_permit(&it.pod_uid, now)
            }));
        waiting.sort_by_key(|case| case.since);
        for case in waiting {
            if self.end_of_limit(&new, &case.node, time).is_none() {
                new.permits.retain(|permit| is_counted(permit, time));
                new.permits.push(Permit {
                    time,
                    node: case.node.to_string(),
                    pod_uid: case.pod_uid.clone(),
                });
            }
        }
        match new == *old {
            true => NextStep::Nothing,
            false => NextStep::Do(Action::PutState(Box::new(new), None)),
        }
    }

    pub(in crate::model) fn state_written(
        &mut self,
        key: &Key,
        new: RemediationState,
        version: Option<u64>,
        now: Instant,
    ) {
        let version = version.unwrap_or(new.version);
        self.state_changed(
            Change::Put(
                key.clone(),
                Some(version),
                RemediationState { version, ..new },
            ),
            now,
        );
    }

    pub(super) fn has_permit(&self, pod_uid: &str, now: Instant) -> bool {
        let mut permits = self
            .remediator
            .state
            .iter()
            .flat_map(|state| &state.permits);
        permits.any(|permit| permit.pod_uid == pod_uid && is_counted(permit, self.timestamp(now)))
    }

    /// Until when no further pod of this node may be evicted, if none may now.
    pub(super) fn limit_reached(&self, node: &str, now: Instant) -> Option<Instant> {
        let time = self.timestamp(now);
        let end = self.end_of_limit(self.remediator.state.as_ref()?, node, time)?;
        Some(
            now + end
                .duration_since(time)
                .unsigned_abs()
                .max(Duration::from_secs(1)),
        )
    }

    fn end_of_limit(
        &self,
        state: &RemediationState,
        node: &str,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let (settings, counted) = (
            &self.settings.remediation,
            state.permits.iter().filter(|it| is_counted(it, now)),
        );
        let on_node = counted.clone().filter(|permit| permit.node == node).count();
        let is_reached = on_node >= settings.max_evictions_per_node
            || counted.clone().count() >= settings.max_evictions;
        let first = counted.map(|permit| permit.time).min().unwrap_or(now);
        is_reached.then(|| first.checked_add(LIMIT_TIME).unwrap_or(Timestamp::MAX))
    }
}

fn is_counted(permit: &Permit, now: Timestamp) -> bool {
    now.duration_since(permit.time) < LIMIT_TIME
}

/// The nodes of the first `limit` or more faults that have begun together, however long ago.
fn storm(mut faults: Vec<(Timestamp, &str)>, limit: usize) -> Option<Vec<&str>> {
    faults.sort_unstable();
    (0..faults.len()).find_map(|first| {
        let later = &faults[first..];
        let count =
            later.partition_point(|(time, _)| time.duration_since(later[0].0) <= STORM_TIME);
        (count >= limit).then(|| later[..count].iter().map(|(_, node)| *node).collect())
    })
}
