//! Why a device is out of service, and what brings it back.

use jiff::Timestamp;

use super::holds::{Stage, Upgrade};
use super::record::Outage;
use super::{Fault, MaintenanceHolds, RecoveryAction, Remedy, Rules, WITHHOLD_ANNOTATION};
use crate::Severity::{Error, Info, Warning};
use crate::{Code, Finding, Nic, Topology, join, printable, sentence};

const STRAYS_SHOWN: usize = 5;
const CHECK_LINK: &str = "Clean or replace its cable and transceivers, and check its switch port.";

/// A GPU or a NIC.
pub struct Device<'a> {
    pub subject: &'a str,
    pub nic: Option<&'a Nic>,
    /// When the last of its faults ended.
    pub well_since: Option<Timestamp>,
}

impl Device<'_> {
    pub fn add_outage(&self, all: &mut Vec<Finding>, outage: &Outage, rules: &Rules) {
        let (cause, wait) = (&outage.cause, outage.wait(rules).as_secs());
        if !outage.is_open() && !cause.is_error() {
            let end = self
                .well_since
                .and_then(|time| time.checked_add(outage.wait(rules)).ok());
            let until = end
                .map(|end| format!(", at {end:.0} at the earliest"))
                .unwrap_or_default();
            let message = format!(
                "The fault ({}) is over, and the device is settling. It returns to service once it has been well for {wait} s{until}.",
                cause.code().name()
            );
            return all.push(Info.finding(Code::Recovering, self.subject, message));
        }
        let fix = self.advice(outage, wait);
        if fix.is_some() || cause.is_error() {
            let sequel = outage.standing.iter().filter(|fault| *fault != cause);
            let facts = [cause]
                .into_iter()
                .chain(sequel)
                .map(|fault| fault.reason(self.nic.as_slice()));
            let finding =
                Error.finding(cause.code(), self.subject, sentence(&join(facts, ", and ")));
            add_with_sole_advice(all, Finding { fix, ..finding });
        }
    }

    pub fn add_quarantine(&self, all: &mut Vec<Finding>, rules: &Rules) {
        let message = format!(
            "It has had {} or more faults in a day, so it stays out of service.",
            rules.repeat_limit.max(1)
        );
        let inspect = if self.nic.is_some() {
            CHECK_LINK
        } else {
            "Have the GPU inspected."
        };
        let fix = format!(
            "{inspect} It returns when it is replaced, or after `kubectl topo release NODE {}`.",
            self.subject
        );
        add_with_sole_advice(
            all,
            Error
                .finding(Code::RepeatedFaults, self.subject, message)
                .fix(fix),
        );
    }

    pub fn weakness(&self, fault: &Fault) -> Finding {
        let message = sentence(&fault.reason(self.nic.as_slice()))
            + " A job on it may stall or fail, so it goes to new pods last until it has been steady for an hour.";
        Warning
            .finding(fault.code(), self.subject, message)
            .fix(CHECK_LINK)
    }

    /// None where the scan or the layout reports the fault, and says what to do.
    fn advice(&self, outage: &Outage, wait: u64) -> Option<String> {
        let gpu = self.subject;
        let advice = match (outage.remedy, &outage.standing) {
            (_, Some(Fault::GpuNeeds(RecoveryAction::Replacement))) => "Have the GPU replaced.",
            (_, Some(Fault::NicDown)) => return None,
            (Some(Remedy::Inspection), None) if self.nic.is_some() => CHECK_LINK,
            (Some(Remedy::Inspection), None) => {
                "Its errors do not stop, so have the GPU inspected."
            }
            (Some(Remedy::Inspection), _) => {
                "A reboot has not mended it. Power-cycle the node, and if the fault stays, have the device inspected."
            }
            // The driver resets no GPU that a process has open, and NVML opens all of them or none.
            (Some(Remedy::GpuReset), _) => {
                return Some(format!(
                    "End its pod, run `kubectl topo withhold NODE all {gpu} --reason reset` so that Topo closes the GPUs, \
                 then `nvidia-smi -r -i {gpu}` on the node, and `kubectl topo release NODE all {gpu}`."
                ));
            }
            (
                _,
                Some(
                    Fault::GpuMissing
                    | Fault::GpuNoDriver
                    | Fault::NicMissing
                    | Fault::NicNoRdma
                    | Fault::SysfsHung,
                ),
            ) => return None,
            (Some(Remedy::Reboot), _) | (_, Some(Fault::GpuOffBus | Fault::GpuLost)) => {
                "Drain and reboot the node."
            }
            (None, Some(Fault::GpuResetting)) => "If that lasts, drain and reboot the node.",
            (None, Some(Fault::GpuNeeds(RecoveryAction::Drain))) => {
                "End the pods that use the node's GPUs."
            }
            (None, Some(Fault::GpuNeeds(RecoveryAction::FabricManager))) => {
                "If that lasts, check that Fabric Manager runs and has the driver's version: on the node \
                 (nvidia-fabricmanager), or on the NVLink switches of a multi-node rack."
            }
            (None, Some(Fault::NvmlHung)) => {
                "Look for its errors in the kernel log. If that lasts, reboot the node."
            }
            (None, Some(_)) => return None,
            (None, None) => {
                let back = format!("It returns by itself once it has been well for {wait} s.");
                return Some(join(
                    self.nic.map(|_| CHECK_LINK).into_iter().chain([&*back]),
                    " ",
                ));
            }
        };
        Some(advice.to_owned())
    }
}

/// The device's other errors come of the same fault, so they lose their own advice.
fn add_with_sole_advice(all: &mut Vec<Finding>, new: Finding) {
    let is_same_fault = |old: &Finding| old.severity == Error && old.subject == new.subject;
    all.retain(|old| !is_same_fault(old) || old.code != new.code);
    for old in all
        .iter_mut()
        .filter(|old| is_same_fault(old) && new.fix.is_some())
    {
        old.fix = None;
    }
    all.push(new);
}

pub fn of_orders(topology: &Topology, holds: &MaintenanceHolds) -> Vec<Finding> {
    let upgrade = holds
        .upgrade
        .as_ref()
        .filter(|_| !topology.machine.gpus.is_empty());
    let mut findings = Vec::from_iter(upgrade.map(of_upgrade));
    let (machine, withheld) = (&topology.machine, &holds.withheld);
    let gpus = machine.gpus.iter().filter(|gpu| withheld.has_gpu(gpu));
    let gpus = gpus.map(|gpu| (gpu.address.to_string(), withheld.reason(None, Some(gpu))));
    let partitions = topology
        .pairs
        .iter()
        .filter(|pair| pair.partition.is_some() && withheld.has_pair(pair, None));
    let partitions = partitions.map(|pair| (pair.id.clone(), withheld.reason(Some(pair), None)));
    findings.extend(gpus.chain(partitions).map(|(subject, reason)| {
        let fact = format!("The node's annotation {WITHHOLD_ANNOTATION} keeps it from new pods");
        Info.finding(
            Code::PairWithheld,
            subject,
            join([&*fact].into_iter().chain(reason), ": ") + ".",
        )
    }));
    let strays = withheld.strays(topology);
    if !strays.is_empty() {
        let shown = strays.iter().take(STRAYS_SHOWN);
        let shown = shown.map(|entry| printable(&entry.chars().take(63).collect::<String>()));
        let more = if strays.len() > STRAYS_SHOWN {
            ", and more"
        } else {
            ""
        };
        let message = format!(
            "These entries name no pair or GPU of this node: {}{more}.",
            join(shown, ", ")
        );
        let finding = Warning.finding(Code::WithholdUnmatched, WITHHOLD_ANNOTATION, message);
        findings
            .push(finding.fix("Use pair IDs or GPU addresses, as `kubectl topo show` lists them."));
    }
    findings
}

fn of_upgrade(Upgrade { stage, mark }: &Upgrade) -> Finding {
    let drain = "If the upgrade waits for pods with pairs that Topo does not evict, end them.";
    let (severity, effect, fix) = match stage {
        Stage::AwaitsJobs | Stage::AwaitsNicDriver => (Info, "Topo offers no pairs", drain),
        Stage::UnderWay => (
            Info,
            "Topo offers no pairs and leaves the GPUs alone",
            drain,
        ),
        Stage::Failed => (
            Warning,
            "A driver upgrade has failed. Topo offers no pairs and watches no device",
            "Look at the operator's driver pod on this node. To try again, set the label to upgrade-required.",
        ),
    };
    let message = format!("{effect} while the node has the {mark}.");
    severity
        .finding(Code::DriverUpgrade, "node", message)
        .fix(fix)
}
