//! The health of a machine's devices over time.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::gpu::GpuRecord;
use super::history::{DeviceHistory, History};
use super::link::LinkRecord;
use super::marks::Marks;
use super::port_wait::PortWait;
use super::record::{Outage, Record, State};
use super::remedy::START_TIME;
use super::{
    Change, DeviceHealth, Fault, HealthSignals, MaintenanceHolds, Releases, Remedy, Rules, Vitals,
};
use crate::{Allocation, Finding, Gpu, Machine, Nic, NicAddress, NicRole, PciAddress, Topology};

/// One moment.
#[derive(Debug, Clone, Copy, Default)]
pub struct Now {
    /// Since the machine booted. Nobody sets this clock, so waits go by it.
    pub uptime: Duration,
    /// For what outlives a boot, in whole seconds.
    pub time: Timestamp,
}

/// All that health must remember.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    pub(super) gpus: BTreeMap<PciAddress, GpuRecord>,
    nics: BTreeMap<NicAddress, Record>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) links: BTreeMap<NicAddress, LinkRecord>,
    pub(super) changes: BTreeMap<String, Change>,
    #[serde(rename = "portWait", skip_serializing_if = "PortWait::is_over")]
    pub(super) port_wait: PortWait,
    #[serde(skip_serializing_if = "History::is_empty")]
    pub(super) history: History,
    /// When devices last failed together, if that was a moment ago.
    #[serde(rename = "commonCauseAt", skip_serializing_if = "Option::is_none")]
    common_cause_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Marks::is_empty")]
    marks: Marks,
    /// Those that have been carried out.
    #[serde(skip_serializing_if = "Releases::is_empty")]
    releases: Releases,
}

impl Ledger {
    /// Whether nothing is on record.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// What still holds after the machine has booted again.
    #[must_use]
    pub fn after_boot(mut self) -> Self {
        self.history.note_boot();
        Self {
            history: self.history,
            marks: self.marks,
            releases: self.releases,
            ..Self::default()
        }
    }

    /// Takes in how the machine is `now`. To see the same again changes only what time changes.
    pub fn observe(
        &mut self,
        topology: &Topology,
        signals: &HealthSignals,
        holds: &MaintenanceHolds,
        rules: &Rules,
        now: Now,
    ) {
        let machine = &topology.machine;
        for gpu in &machine.gpus {
            if !self.gpus.contains_key(&gpu.address) {
                self.port_wait.note_new_gpu(gpu.address);
            }
        }
        self.port_wait.observe(machine, rules, now.uptime);
        if holds.forbid_watching() {
            // No device has been looked at since the boot.
            if self.gpus.is_empty() {
                self.history.end_outages(now);
            }
            let gpus = self.gpus.values_mut().map(|gpu| &mut gpu.record);
            for record in gpus.chain(self.nics.values_mut()) {
                record.hand_over(true);
                record.note_state(State::Unknown, rules, now.uptime);
            }
            self.links
                .values_mut()
                .for_each(|link| link.look_away(rules, now.uptime));
            return;
        }
        self.release(machine, &holds.releases);
        for gpu in &machine.gpus {
            self.observe_gpu(gpu, signals, holds, rules, now);
        }
        for nic in machine
            .nics
            .iter()
            .filter(|nic| nic.role == NicRole::Compute || nic.rail.is_some())
        {
            if holds.awaits_nic_driver() || holds.withholds_nic(nic, topology) {
                let record = self.nics.entry(nic.address.clone()).or_default();
                record.hand_over(false);
            }
            if let Some(link) = self
                .links
                .get_mut(&nic.address)
                .filter(|_| holds.awaits_nic_driver())
            {
                link.look_away(rules, now.uptime);
            }
            self.observe_nic(nic, signals, rules, now);
        }
        let reason = |device: &str| {
            let nic = machine
                .nics
                .iter()
                .find(|nic| nic.address.to_string() == device);
            Fault::Repeated.reason(nic.as_slice())
        };
        self.history
            .drop_common_strikes(&mut self.common_cause_at, now.time);
        self.history
            .count_strikes(rules.repeat_limit, reason, now.time);
    }

    /// Marks the pods that hold a device which has just been seen faulty, and forgets those that have gone.
    pub fn note_holders(&mut self, machine: &Machine, allocations: &[Allocation], now: Now) {
        let is_present =
            |it: &&Outage| it.episode.is_some() && (it.is_open() || it.has_error_at(now.uptime));
        let of_gpus = machine.gpus.iter().filter_map(|gpu| {
            let outage = self.gpu_outage(gpu.address).filter(is_present)?;
            Some((gpu.address.to_string(), outage.cause.reason(&[])))
        });
        let of_nics = machine.nics.iter().filter_map(|nic| {
            let outage = self.nic_outage(nic).filter(is_present)?;
            Some((nic.address.to_string(), outage.cause.reason(&[nic])))
        });
        let faults = of_gpus.chain(of_nics).collect();
        self.marks.follow(allocations, &faults, now.time);
    }

    /// The findings of a container whose devices have had faults in its pod's time.
    pub fn past_faults(&self, held: &Allocation, machine: &Machine) -> Vec<Finding> {
        self.marks.findings(held, machine)
    }

    /// The GPUs and the paired NICs that have had faults.
    pub fn devices(&self, topology: &Topology) -> Vec<DeviceHealth> {
        let is_paired = |nic: &&Nic| {
            topology
                .pairs
                .iter()
                .any(|pair| pair.nics.contains(&nic.address))
        };
        let nics = topology
            .machine
            .nics
            .iter()
            .filter(is_paired)
            .map(|nic| nic.address.to_string());
        let all = topology
            .machine
            .gpus
            .iter()
            .map(|gpu| gpu.address.to_string())
            .chain(nics);
        all.filter_map(|device| self.history.get(&device)?.report(device))
            .collect()
    }

    pub(super) fn gpu_outage(&self, gpu: PciAddress) -> Option<&Outage> {
        self.gpus.get(&gpu)?.record.outage.as_ref()
    }

    /// Its link's, unless it has one of its own that is as bad.
    pub(super) fn nic_outage(&self, nic: &Nic) -> Option<&Outage> {
        let records = [
            self.links.get(&nic.address).map(|link| &link.record),
            self.nics.get(&nic.address),
        ];
        let outages = records
            .into_iter()
            .filter_map(|record| record?.outage.as_ref());
        outages.max_by_key(|outage| (outage.remedy, outage.is_open()))
    }

    fn release(&mut self, machine: &Machine, releases: &Releases) {
        for device in releases.news(&self.releases) {
            let nic = machine
                .nics
                .iter()
                .find(|nic| nic.address.to_string() == device);
            if let Some(link) = nic.and_then(|nic| self.links.get_mut(&nic.address)) {
                link.forgive();
            }
            if self.history.get(&device).is_some() {
                self.history.of(&device, None).release();
            }
        }
        self.releases.clone_from(releases);
    }

    fn observe_gpu(
        &mut self,
        gpu: &Gpu,
        signals: &HealthSignals,
        holds: &MaintenanceHolds,
        rules: &Rules,
        now: Now,
    ) {
        let (device, unread) = (gpu.address.to_string(), Vitals::default());
        let vitals = signals.gpus.get(&gpu.address).unwrap_or(&unread);
        let own = self.gpus.entry(gpu.address).or_default();
        own.observe(
            gpu,
            vitals,
            signals.hung.contains(&gpu.address),
            holds,
            rules,
            now.uptime,
        );
        let history = self
            .history
            .of(&device, gpu.uuid.as_ref().or(signals.serials.get(&device)));
        prescribe(&mut own.record, history, rules, now);
        history.follow(
            own.record.outage.iter_mut(),
            &[],
            Fault::is_of_hardware,
            now,
        );
    }

    fn observe_nic(&mut self, nic: &Nic, signals: &HealthSignals, rules: &Rules, now: Now) {
        let is_hung = nic
            .address
            .pci()
            .is_some_and(|address| signals.hung.contains(&address));
        let state = (signals
            .not_returned
            .contains(&nic.address)
            .then_some(Fault::NicNotReturned))
        .or(is_hung.then_some(Fault::SysfsHung))
        .or(Fault::of_nic(nic))
        .map_or(State::Well, State::Faulty);
        let record = self.nics.entry(nic.address.clone()).or_default();
        let was_out = record.outage.is_some();
        record.note_state(state, rules, now.uptime);

        let (device, uncounted) = (nic.address.to_string(), BTreeMap::new());
        let history = self.history.of(&device, signals.serials.get(&device));
        let link = self.links.entry(nic.address.clone()).or_default();
        let counts = signals.links.get(&nic.address).unwrap_or(&uncounted);
        match link.observe(nic, counts, was_out, rules, now.uptime) {
            0 => {}
            flaps => history.note_flaps(nic, flaps, now.time),
        }
        prescribe(record, history, rules, now);
        if let Some(outage) = &mut link.record.outage {
            outage.remedy = Remedy::of(outage, rules, now.uptime);
        }
        // One tenant must not be able to keep a pair from all others.
        let may_be_staged = link.is_in_tenants_hands();
        let counts = |fault: &Fault| match fault {
            Fault::NicFlapping => !may_be_staged,
            // Work on one leaf switch would quarantine that rail on every node.
            Fault::NicDown => false,
            fault => fault.is_of_hardware(),
        };
        let outages = record.outage.iter_mut().chain(&mut link.record.outage);
        history.follow(outages, &[nic], counts, now);
    }
}

/// A reboot that has not helped is not asked for again.
fn prescribe(record: &mut Record, history: &mut DeviceHistory, rules: &Rules, now: Now) {
    history.was_rebooted &= now.uptime < START_TIME || !record.is_in_service();
    if let Some(outage) = &mut record.outage {
        outage.remedy = match Remedy::of(outage, rules, now.uptime) {
            Some(_) if history.was_rebooted => Some(Remedy::Inspection),
            remedy => remedy,
        };
    }
}
