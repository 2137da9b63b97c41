//! The pods that have held a device during a fault.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Allocation, Code, Finding, Machine, Severity};

/// By pod UID and then by device, the time and the reason of the first fault.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks(BTreeMap<String, BTreeMap<String, (Timestamp, String)>>);

impl Marks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `faults` has the reason for each device that is faulty now.
    pub fn follow(
        &mut self,
        allocations: &[Allocation],
        faults: &BTreeMap<String, String>,
        now: Timestamp,
    ) {
        self.0.retain(|uid, _| {
            allocations
                .iter()
                .any(|held| held.pod_uid.as_ref() == Some(uid))
        });
        for (device, reason) in faults {
            let holders = allocations.iter().filter(|held| has(held, device));
            for uid in holders.filter_map(|held| held.pod_uid.clone()) {
                let own = self.0.entry(uid).or_default();
                own.entry(device.clone())
                    .or_insert_with(|| (now, reason.clone()));
            }
        }
    }

    /// While the fault is there, the node's own finding tells of it.
    pub fn findings(&self, held: &Allocation, machine: &Machine) -> Vec<Finding> {
        let is_told = |device: &str| {
            let mut findings = machine.findings.iter();
            findings.any(|it| it.severity == Severity::Error && it.subject == device)
        };
        let marks = held
            .pod_uid
            .iter()
            .filter_map(|uid| self.0.get(uid))
            .flatten();
        let past = marks.filter(|(device, _)| has(held, device) && !is_told(device));
        past.map(|(device, (time, reason))| {
            let message = format!("The pod held this device during a fault at {time}, which is over: {reason}.");
            let fix = "If the job has failed, stalled or given odd results since, restart it from an earlier checkpoint.";
            Severity::Warning.finding(Code::PairFaulted, device, message).fix(fix)
        })
        .collect()
    }
}

fn has(held: &Allocation, device: &str) -> bool {
    let gpus = held.gpus.iter().map(ToString::to_string);
    gpus.chain(held.nics.iter().map(ToString::to_string))
        .any(|own| own == device)
}
