//! What a GPU's vitals say of its state.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::record::{Record, State};
use super::{Fault, MaintenanceHolds, Nvml, Rules, Vitals};
use crate::Gpu;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuRecord {
    pub record: Record,
    pub starting: bool,
    /// The uncorrectable errors that have been dealt with, by hardware block.
    ras: BTreeMap<String, u64>,
    // The counts of these start again with the process.
    #[serde(skip)]
    xids: BTreeMap<u32, u64>,
    #[serde(skip)]
    double_bit_errors: u64,
}

impl GpuRecord {
    /// `is_hung` says that a read of its files does not return.
    pub fn observe(
        &mut self,
        gpu: &Gpu,
        vitals: &Vitals,
        is_hung: bool,
        holds: &MaintenanceHolds,
        rules: &Rules,
        now: Duration,
    ) {
        self.note_errors(vitals, rules, now);
        let is_closed = vitals.nvml == Some(Nvml::Closed);
        if is_closed || holds.withholds_gpu(gpu) {
            self.record
                .hand_over(is_closed && holds.withheld.announces_reset(gpu));
        }
        self.starting = vitals.starting;
        let state = match is_hung && !vitals.off_bus {
            true => State::Faulty(Fault::SysfsHung),
            false => self.state(gpu, vitals),
        };
        self.record.note_state(state, rules, now);
    }

    /// A count that has fallen has started again, with the driver, so what it shows is new too.
    fn note_errors(&mut self, vitals: &Vitals, rules: &Rules, now: Duration) {
        let is_new =
            |seen: &mut u64, count: u64| std::mem::replace(seen, count) != count && count > 0;
        for (&xid, &count) in &vitals.xids {
            if is_new(self.xids.entry(xid).or_default(), count)
                && !rules.ignored_xids.contains(&xid)
            {
                self.record.note_error(Fault::Xid(xid), now);
            }
        }
        if is_new(&mut self.double_bit_errors, vitals.double_bit_errors) {
            self.record.note_error(Fault::DoubleBitEcc, now);
        }
        for (block, counts) in &vitals.ras {
            let (was_known, error) = (self.ras.contains_key(block), Fault::Ras(block.clone()));
            match is_new(
                self.ras.entry(block.clone()).or_default(),
                counts.uncorrectable,
            ) {
                true if was_known => self.record.note_error(error, now),
                true => _ = self.record.note_old_error(error, now),
                false => {}
            }
        }
    }

    fn state(&self, gpu: &Gpu, vitals: &Vitals) -> State {
        let in_layout = Fault::of_gpu(gpu).filter(|_| !vitals.starting);
        match (in_layout, vitals.nvml) {
            _ if vitals.off_bus => State::Faulty(Fault::GpuOffBus),
            (_, Some(Nvml::Lost)) => State::Faulty(Fault::GpuLost),
            (_, Some(Nvml::Hung)) => State::Faulty(Fault::NvmlHung),
            (_, Some(Nvml::Needs(remedy))) => State::Faulty(Fault::GpuNeeds(remedy)),
            (Some(fault), _) => State::Faulty(fault),
            // Counters that were never readable say nothing.
            _ if vitals.resetting && !self.ras.is_empty() => State::Faulty(Fault::GpuResetting),
            (None, Some(Nvml::Closed | Nvml::Unknown)) if self.needs_nvml() => State::Unknown,
            _ if vitals.starting => State::Unknown,
            (None, Some(Nvml::Well)) => State::Well,
            (None, _) => State::SeemsWell,
        }
    }

    /// Whether only NVML can tell that the GPU's outage is over.
    fn needs_nvml(&self) -> bool {
        self.record.outage.as_ref().is_some_and(|outage| {
            outage.cause.is_error()
                || matches!(
                    outage.cause,
                    Fault::GpuLost | Fault::GpuNeeds(_) | Fault::NvmlHung
                )
        })
    }
}
