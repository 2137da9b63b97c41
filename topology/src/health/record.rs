//! One device's way out of service and back.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Fault, Remedy, Rules};
use crate::is_false;

/// Each relapse doubles the wait, this many times at most.
const MOST_DOUBLINGS: u32 = 6;
/// A device that has been in service for this long starts afresh.
const PARDON: Duration = Duration::from_secs(24 * 3600);

/// How a device is at one moment.
pub enum State {
    Well,
    /// It shows no fault, but nothing says that it has had the reset that an error calls for.
    SeemsWell,
    /// The driver that could tell is not being asked, so the time counts neither as well nor as faulty.
    Unknown,
    Faulty(Fault),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// Until it is, a fault is part of the device's start: it gets no grace and costs no strike.
    has_started: bool,
    strikes: u32,
    returned_at: Duration,
    /// When the fault began that is still within its grace.
    faulty_since: Option<Duration>,
    pub outage: Option<Outage>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outage {
    /// Its gravest error, or else its latest fault.
    pub cause: Fault,
    /// The fault that the device shows now.
    pub standing: Option<Fault>,
    /// An error has called for a reset, and none can have happened since.
    pub awaits_reset: bool,
    /// How many strikes the device has with this outage; 0 if it cost none.
    strike: u32,
    well_since: Option<Duration>,
    /// Somebody has worked on the device, and it has not started since.
    #[serde(default, skip_serializing_if = "is_false")]
    is_handed_over: bool,
    /// Since when it has been seen, without a break, with faults that have the same remedy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing_since: Option<Duration>,
    /// When its first error came, and its latest. An error from before Topo's time has neither.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errors: Option<(Duration, Duration)>,
    /// Present while it is a lasting one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Remedy>,
    /// The number of its episode in the device's history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub episode: Option<u32>,
}

impl Record {
    pub fn note_error(&mut self, error: Fault, now: Duration) {
        let outage = self.note_old_error(error, now);
        outage.errors = Some((outage.errors.map_or(now, |(first, _)| first), now));
    }

    /// For one that may have come at any time since the driver was loaded.
    pub fn note_old_error(&mut self, error: Fault, now: Duration) -> &mut Outage {
        let outage = self.go_out(&error, true, now);
        let is_graver = error.calls_for_reset() && !outage.cause.calls_for_reset();
        outage.awaits_reset |= error.calls_for_reset();
        if is_graver || !outage.cause.is_error() {
            outage.cause = error;
        }
        outage
    }

    pub fn note_state(&mut self, state: State, rules: &Rules, now: Duration) {
        match state {
            State::Faulty(fault) => self.note_fault(fault, rules, now),
            State::Well => self.note_well(true, rules, now),
            State::SeemsWell => self.note_well(false, rules, now),
            State::Unknown => {
                if let Some(outage) = &mut self.outage {
                    (outage.well_since, outage.standing_since) = (None, None);
                }
            }
        }
    }

    pub fn is_in_service(&self) -> bool {
        self.has_started && self.outage.is_none()
    }

    /// The device is in an admin's or an operator's hands, who may say that they reset it.
    pub fn hand_over(&mut self, is_reset: bool) {
        self.has_started = false;
        self.faulty_since = None;
        if let Some(outage) = &mut self.outage {
            outage.awaits_reset &= !is_reset;
            (outage.is_handed_over, outage.standing_since) = (true, None);
        }
    }

    fn note_fault(&mut self, fault: Fault, rules: &Rules, now: Duration) {
        if fault == Fault::NicDown && self.has_started && self.outage.is_none() {
            let since = *self.faulty_since.get_or_insert(now);
            if now.saturating_sub(since) < rules.nic_down_grace {
                return;
            }
        }
        let outage = self.go_out(&fault, self.has_started, now);
        // The driver starts a GPU afresh when it takes it back.
        outage.awaits_reset &= !matches!(fault, Fault::GpuMissing | Fault::GpuNoDriver);
        if !outage.cause.is_error() {
            outage.cause = fault.clone();
        }
        let remedy = Remedy::if_lasting(&fault);
        if outage
            .standing
            .replace(fault)
            .and_then(|it| Remedy::if_lasting(&it))
            != remedy
        {
            outage.standing_since = None;
        }
        outage.standing_since.get_or_insert(now);
    }

    fn note_well(&mut self, is_sure: bool, rules: &Rules, now: Duration) {
        self.has_started = true;
        self.faulty_since = None;
        let Some(outage) = &mut self.outage else {
            return;
        };
        (outage.standing, outage.standing_since) = (None, None);
        outage.awaits_reset &= !is_sure;
        if outage.awaits_reset {
            return;
        }
        // The errors until now came of the fault that has been mended.
        if matches!(outage.remedy, Some(Remedy::GpuReset | Remedy::Reboot)) {
            outage.errors = outage.errors.map(|(_, latest)| (latest, latest));
        }
        let since = *outage.well_since.get_or_insert(now);
        if now.saturating_sub(since) >= outage.wait(rules) {
            self.outage = None;
            self.returned_at = now;
        }
    }

    fn go_out(&mut self, fault: &Fault, costs_strike: bool, now: Duration) -> &mut Outage {
        if self.outage.is_none() && now.saturating_sub(self.returned_at) >= PARDON {
            self.strikes = 0;
        }
        self.faulty_since = None;
        let outage = self.outage.get_or_insert_with(|| Outage {
            cause: fault.clone(),
            standing: None,
            awaits_reset: false,
            strike: 0,
            well_since: None,
            is_handed_over: false,
            standing_since: None,
            errors: None,
            remedy: None,
            episode: None,
        });
        if costs_strike && outage.strike == 0 {
            self.strikes = self.strikes.saturating_add(1);
            outage.strike = self.strikes;
        }
        outage.is_handed_over &= !costs_strike;
        outage.well_since = None;
        outage
    }
}

impl Outage {
    /// Whether the device has not worked yet, after a boot or after work on it.
    pub fn is_part_of_start(&self) -> bool {
        self.strike == 0 || self.is_handed_over
    }

    /// Whether the device is still faulty, and is not merely waiting to return.
    pub fn is_open(&self) -> bool {
        self.standing.is_some() || self.awaits_reset || self.remedy.is_some()
    }

    pub fn has_error_at(&self, now: Duration) -> bool {
        self.errors.is_some_and(|(_, latest)| latest == now)
    }

    /// How long the device must be well before it returns.
    pub fn wait(&self, rules: &Rules) -> Duration {
        let first = match self.cause.is_error() {
            true => rules.quiet_period,
            false => rules.settle_time,
        };
        let doubled = |relapses: u32| first.saturating_mul(1 << relapses.min(MOST_DOUBLINGS));
        self.strike.checked_sub(1).map_or(Duration::ZERO, doubled)
    }
}
