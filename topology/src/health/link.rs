//! A link that keeps going down or counting errors, although it is up at most looks.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::record::{Record, State};
use super::{Fault, LinkCounter, NicDown, Rules};
use crate::{LinkLayer, Nic};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
/// Within an hour, this many flaps degrade a link, and one more takes it out.
const DEGRADING_FLAPS: usize = 2;
/// Setting a link up takes it down: after a boot or a driver upgrade, and on its way into a pod or back.
const BOOT_TIME: Duration = Duration::from_secs(300);
const MOVE_TIME: Duration = Duration::from_secs(90);

/// A counter may rise by `most` in `time`. More takes the link out if `is_fatal`, and else degrades it.
struct Limit {
    most: u64,
    time: Duration,
    is_fatal: bool,
}

/// The limits that NVSentinel has too. 120 symbol errors an hour are InfiniBand's bit error rate of 10^-12.
fn limit(counter: LinkCounter) -> Option<Limit> {
    let (most, time, is_fatal) = match counter {
        LinkCounter::LinkDowned | LinkCounter::CarrierDown => return None,
        LinkCounter::IntegrityErrors | LinkCounter::BufferOverruns => (0, HOUR, true),
        LinkCounter::SymbolErrors => (120, HOUR, true),
        LinkCounter::Recoveries => (5, MINUTE, false),
        LinkCounter::ReceiveErrors => (600, MINUTE, false),
    };
    Some(Limit {
        most,
        time,
        is_fatal,
    })
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LinkRecord {
    pub record: Record,
    /// As they were when the link was last up.
    counts: BTreeMap<LinkCounter, u64>,
    /// When each counter began to rise, and by how much it has.
    rises: BTreeMap<LinkCounter, (Duration, u64)>,
    is_down: bool,
    is_in_pod: bool,
    is_unwatched: bool,
    moved_at: Option<Duration>,
    /// The latest of the last hour.
    flaps: Vec<Duration>,
    /// The latest counter to pass its limit in the last hour, and when it did.
    errors: Option<(LinkCounter, Duration)>,
}

impl LinkRecord {
    /// `is_out` says that the NIC has an outage of its own, which accounts for what its link does.
    /// Returns how often the link has flapped since the last look.
    pub fn observe(
        &mut self,
        nic: &Nic,
        counts: &BTreeMap<LinkCounter, u64>,
        is_out: bool,
        rules: &Rules,
        now: Duration,
    ) -> u32 {
        // A CNI takes only the interface.
        let is_in_pod =
            nic.in_pod || nic.link_layer == Some(LinkLayer::Ethernet) && nic.netdev.is_none();
        let was_in_pod = std::mem::replace(&mut self.is_in_pod, is_in_pod);
        if std::mem::take(&mut self.is_unwatched) || was_in_pod != is_in_pod {
            self.moved_at = Some(now);
        }
        let is_within = |time: Duration, span| now.saturating_sub(time) < span;
        self.moved_at.take_if(|time| !is_within(*time, MOVE_TIME));
        self.errors.take_if(|(_, time)| !is_within(*time, HOUR));
        self.flaps.retain(|&time| is_within(time, HOUR));
        self.rises.retain(|&counter, (time, _)| {
            limit(counter).is_some_and(|it| is_within(*time, it.time))
        });

        let was_down = std::mem::replace(&mut self.is_down, nic.is_down());
        let mut flaps = 0;
        if !self.is_down {
            let before = std::mem::replace(&mut self.counts, counts.clone());
            let rise = |counter| Some(counts.get(&counter)?.saturating_sub(*before.get(&counter)?));
            let downs = [LinkCounter::LinkDowned, LinkCounter::CarrierDown]
                .into_iter()
                .filter_map(rise);
            let downs = downs.fold(u64::from(was_down), u64::max);
            if is_out || now < BOOT_TIME || self.moved_at.is_some() {
                self.rises.clear();
            } else if downs > 0 {
                // A link counts errors as it goes down, so those say nothing more.
                flaps = downs.try_into().unwrap_or(u32::MAX);
                self.note_flaps(flaps, rules, now);
            } else {
                for &counter in counts.keys() {
                    self.note_rise(counter, rise(counter).unwrap_or(0), now);
                }
            }
        }
        let state = if self.is_down {
            State::Unknown
        } else {
            State::Well
        };
        self.record.note_state(state, rules, now);
        flaps
    }

    /// What its counters do while nobody looks, as in a driver upgrade, is not held against it.
    pub fn look_away(&mut self, rules: &Rules, now: Duration) {
        self.is_unwatched = true;
        self.record.note_state(State::Unknown, rules, now);
    }

    /// An admin has seen to it.
    pub fn forgive(&mut self) {
        (self.record, self.rises, self.flaps, self.errors) = Default::default();
    }

    /// Whether a pod may have caused what the link does now.
    pub fn is_in_tenants_hands(&self) -> bool {
        self.is_in_pod || self.moved_at.is_some()
    }

    /// Why a link that is in service is degraded.
    pub fn weakness(&self) -> Option<Fault> {
        let flapping = (self.flaps.len() >= DEGRADING_FLAPS).then_some(Fault::NicFlapping);
        flapping.or(self.errors.map(|(counter, _)| Fault::NicErrors(counter)))
    }

    fn note_flaps(&mut self, count: u32, rules: &Rules, now: Duration) {
        let kept = DEGRADING_FLAPS + 1;
        self.flaps
            .extend(std::iter::repeat_n(now, kept.min(count as usize)));
        self.flaps.drain(..self.flaps.len().saturating_sub(kept));
        if self.flaps.len() == kept && rules.nic_down == NicDown::Unhealthy {
            self.record.note_error(Fault::NicFlapping, now);
        }
    }

    fn note_rise(&mut self, counter: LinkCounter, rise: u64, now: Duration) {
        let Some(limit) = limit(counter).filter(|_| rise > 0) else {
            return;
        };
        let (_, total) = self.rises.entry(counter).or_insert((now, 0));
        *total = total.saturating_add(rise);
        if *total > limit.most {
            self.rises.remove(&counter);
            self.errors = Some((counter, now));
            if limit.is_fatal {
                self.record.note_error(Fault::NicErrors(counter), now);
            }
        }
    }
}
