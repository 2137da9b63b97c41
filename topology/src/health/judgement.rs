//! From the devices' records to each pair's health.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::record::Outage;
use super::{Fault, Ledger, MaintenanceHolds, NicDown, Remedy, Rules, findings};
use crate::{Code, Machine, Nic, Pair, Topology, join};

/// How long a pair's return is remembered. Once its Event has expired, a new agent would tell of it
/// again.
const GOOD_NEWS: Duration = Duration::from_secs(300);

/// The latest change in a pair's health.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Change {
    /// When it came.
    pub time: Duration,
    /// Whether new pods may have the pair since.
    pub healthy: bool,
    /// What is wrong, as a finding's code and in words. None when all is well again.
    pub trouble: Option<(String, String)>,
}

struct Verdict {
    healthy: bool,
    cause: Code,
    reason: String,
    remedy: Option<Remedy>,
}

impl Ledger {
    /// Decides the health of each pair, and adds the findings that explain it.
    pub fn judge(
        &mut self,
        topology: &mut Topology,
        holds: &MaintenanceHolds,
        rules: &Rules,
        now: Duration,
    ) {
        for pair in &mut topology.pairs {
            let verdict = self.verdict(pair, &topology.machine, holds, rules);
            (pair.healthy, pair.cause, pair.reason, pair.remedy) = (true, None, None, None);
            if let Some(verdict) = verdict.as_ref().filter(|verdict| !verdict.healthy) {
                pair.withdraw(verdict.cause, verdict.reason.clone());
                pair.remedy = verdict.remedy;
            }
            let trouble = verdict.map(|verdict| (verdict.cause.name(), verdict.reason));
            let last = self.changes.get(&pair.id);
            if last.map_or((true, &None), |last| (last.healthy, &last.trouble))
                != (pair.healthy, &trouble)
            {
                let change = Change {
                    time: now,
                    healthy: pair.healthy,
                    trouble,
                };
                self.changes.insert(pair.id.clone(), change);
            }
        }
        self.port_wait.note_offered(topology);
        self.changes.retain(|id, change| {
            let is_news = change.trouble.is_some() || now.saturating_sub(change.time) < GOOD_NEWS;
            is_news && topology.pair(id).is_some()
        });
        self.explain(topology, holds, rules);
    }

    /// By pair ID, the latest change of each pair that is in trouble, or was a moment ago.
    pub fn changes(&self) -> &BTreeMap<String, Change> {
        &self.changes
    }

    fn verdict(
        &self,
        pair: &Pair,
        machine: &Machine,
        holds: &MaintenanceHolds,
        rules: &Rules,
    ) -> Option<Verdict> {
        let out = |cause, reason| Verdict {
            healthy: false,
            cause,
            reason,
            remedy: None,
        };
        let of_gpu = self.fault(&pair.gpu, self.gpu_outage(pair.gpu));
        let of_gpu = of_gpu.map(|(fault, remedy)| Verdict {
            remedy,
            ..out(fault.code(), fault.reason(&[]))
        });
        let nics: Vec<&Nic> = pair
            .nics
            .iter()
            .filter_map(|nic| machine.nic(nic))
            .collect();
        let trouble_of = |nic: &Nic| self.fault(&nic.address, self.nic_outage(nic));
        let fault_of = |nic: &Nic| Some(trouble_of(nic)?.0);
        // Whatever its other NICs do, the next pod could not be given this one.
        let is_away = |nic: &&Nic| fault_of(nic) == Some(Fault::NicNotReturned);
        let away: Vec<&Nic> = nics.iter().copied().filter(is_away).collect();
        let nics = if away.is_empty() { nics } else { away };
        let of_nics = Fault::of_all(&nics, fault_of).map(|fault| Verdict {
            healthy: fault == Fault::NicDown && rules.nic_down == NicDown::Warn,
            remedy: nics.iter().map(|nic| trouble_of(nic)?.1).min().flatten(),
            ..out(fault.code(), fault.reason(&nics))
        });
        let gpu = machine.gpu(pair.gpu);
        let is_withheld = holds.withheld.has_pair(pair, gpu);
        let withheld = join(
            ["an admin has withheld it"]
                .into_iter()
                .chain(holds.withheld.reason(Some(pair), gpu)),
            ": ",
        );
        let is_starting = self.gpus.get(&pair.gpu).is_some_and(|gpu| gpu.starting);
        let is_upgrading = holds.upgrade.is_some();
        let by_order = [
            (is_withheld, Code::PairWithheld, withheld.as_str()),
            (
                is_upgrading,
                Code::DriverUpgrade,
                "an operator is at work on the driver",
            ),
            (
                is_starting,
                Code::DriverStarting,
                "the driver's files are not ready yet",
            ),
        ];
        let by_order = by_order.into_iter().find(|(holds, ..)| *holds);
        let by_order = by_order.map(|(_, cause, reason)| out(cause, reason.to_owned()));
        let awaited = self.port_wait.awaited(pair, machine);
        let of_ports = (!awaited.is_empty()).then(|| {
            let names = join(awaited.iter().map(|nic| nic.name()), ", ");
            out(
                Code::NicTraining,
                format!("it waits for {names} to come up"),
            )
        });
        let verdicts = [of_gpu, of_nics, by_order, of_ports].into_iter().flatten();
        verdicts.min_by_key(|verdict| (verdict.healthy, verdict.remedy.is_none()))
    }

    /// What keeps a device out of service, and what that calls for.
    fn fault(
        &self,
        device: &impl ToString,
        outage: Option<&Outage>,
    ) -> Option<(Fault, Option<Remedy>)> {
        match self.is_quarantined(&device.to_string()) {
            true => Some((Fault::Repeated, Some(Remedy::Inspection))),
            false => outage.map(|it| (it.cause.clone(), it.remedy)),
        }
    }

    fn is_quarantined(&self, device: &str) -> bool {
        self.history
            .get(device)
            .is_some_and(|it| it.is_quarantined())
    }

    fn explain(&self, topology: &mut Topology, holds: &MaintenanceHolds, rules: &Rules) {
        let mut all = findings::of_orders(topology, holds);
        all.extend(self.port_wait.findings(topology, rules));
        let machine = &mut topology.machine;
        all.append(&mut machine.findings);
        let gpus = machine
            .gpus
            .iter()
            .map(|gpu| (gpu.address.to_string(), None, self.gpu_outage(gpu.address)));
        let nics = machine
            .nics
            .iter()
            .map(|nic| (nic.address.to_string(), Some(nic), self.nic_outage(nic)));
        for (subject, nic, outage) in gpus.chain(nics) {
            let device = findings::Device {
                subject: &subject,
                nic,
                well_since: self.history.get(&subject).and_then(|it| it.last_recovery()),
            };
            let weakness = nic.and_then(|nic| self.links.get(&nic.address)?.weakness());
            match (outage, weakness) {
                _ if self.is_quarantined(&subject) => device.add_quarantine(&mut all, rules),
                (Some(outage), _) => device.add_outage(&mut all, outage, rules),
                (None, Some(weakness)) => all.push(device.weakness(&weakness)),
                (None, None) => {}
            }
        }
        all.sort();
        machine.findings = all;
    }
}
