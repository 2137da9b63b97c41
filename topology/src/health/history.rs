//! Each device's faults, over any number of boots.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::record::Outage;
use super::{Fault, Now, Remedy};
use crate::{Code, Nic, is_false};

/// For each device.
const MAX_EPISODES: usize = 8;
const DAY: SignedDuration = SignedDuration::from_hours(24);
/// When this many devices of a node fail within a moment, the cause is likely none of them.
const COMMON_CAUSE: (usize, SignedDuration) = (3, SignedDuration::from_secs(20));

/// A GPU or NIC that has had faults.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceHealth {
    /// Its address.
    pub device: String,
    /// What its lasting fault calls for: `GpuReset`, `Reboot` or `Inspection`. Absent without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Remedy>,
    /// Its last eight faults, the latest first. The list starts afresh when the device is replaced.
    pub history: Vec<Episode>,
}

impl DeviceHealth {
    /// The fault that calls for the remedy.
    pub fn lasting_fault(&self) -> Option<&Episode> {
        let mut open = self.history.iter().filter(|it| it.until.is_none());
        open.find(|it| it.remedy.is_some() && it.remedy == self.remedy)
    }
}

/// One fault of a device.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Episode {
    /// A stable name, such as `GpuXid`. `NicFlapped` stands for a link that was down for a moment.
    pub cause: String,
    /// The same in words.
    pub reason: String,
    /// When it began.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub since: Timestamp,
    /// When it ended. Absent while it goes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub until: Option<Timestamp>,
    /// How often the link went down in that time. Only for `NicFlapped`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    /// What it called for, if it was a lasting one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Remedy>,
}

impl Episode {
    fn new(cause: Code, reason: String, since: Timestamp) -> Self {
        Self {
            cause: cause.name(),
            reason,
            since,
            until: None,
            count: None,
            remedy: None,
        }
    }
}

/// By address.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History(BTreeMap<String, DeviceHistory>);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceHistory {
    #[serde(skip_serializing_if = "Option::is_none")]
    serial: Option<String>,
    /// With their numbers, the oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    episodes: Vec<(u32, Episode)>,
    /// When those of the last day began that count towards the limit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    strikes: Vec<Timestamp>,
    /// The episode that lasts until an admin releases the device.
    #[serde(skip_serializing_if = "Option::is_none")]
    quarantine: Option<u32>,
    /// It called for a reset or a reboot, has had a reboot, and has not worked for long since.
    #[serde(skip_serializing_if = "is_false")]
    pub was_rebooted: bool,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, device: &str) -> Option<&DeviceHistory> {
        self.0.get(device)
    }

    /// A new one if the device has been replaced. One that cannot be read is taken to be the same.
    pub fn of(&mut self, device: &str, serial: Option<&String>) -> &mut DeviceHistory {
        let own = self.0.entry(device.to_owned()).or_default();
        if serial
            .zip(own.serial.as_ref())
            .is_some_and(|(now, before)| now != before)
        {
            *own = DeviceHistory::default();
        }
        own.serial = serial.cloned().or(own.serial.take());
        own
    }

    pub fn note_boot(&mut self) {
        for own in self.0.values_mut() {
            let is_answered = own.open_remedies().any(|remedy| remedy <= Remedy::Reboot);
            own.was_rebooted |= is_answered;
        }
    }

    /// Ends every episode but a quarantine.
    pub fn end_outages(&mut self, now: Now) {
        for own in self.0.values_mut() {
            own.follow(std::iter::empty(), &[], |_| false, now);
        }
    }

    /// `latest` is when that was last done, since one cause can take the devices one after another.
    pub fn drop_common_strikes(&mut self, latest: &mut Option<Timestamp>, now: Timestamp) {
        latest.take_if(|time| !is_recent(*time, now));
        let is_struck = |own: &&DeviceHistory| own.strikes.iter().any(|time| is_recent(*time, now));
        let struck = self.0.values().filter(is_struck).count();
        if struck >= COMMON_CAUSE.0 || struck > 0 && latest.is_some() {
            *latest = Some(now);
            for own in self.0.values_mut() {
                own.strikes.retain(|time| !is_recent(*time, now));
            }
        }
    }

    /// Quarantines the devices that have reached the limit, once it is clear that their faults are their own.
    pub fn count_strikes(&mut self, limit: u32, reason: impl Fn(&str) -> String, now: Timestamp) {
        for (device, own) in &mut self.0 {
            own.strikes.retain(|time| now.duration_since(*time) < DAY);
            let settled = own
                .strikes
                .iter()
                .filter(|time| !is_recent(**time, now))
                .count();
            if limit > 0 && settled >= limit as usize && own.quarantine.is_none() {
                own.quarantine = Some(own.add(Episode {
                    remedy: Some(Remedy::Inspection),
                    ..Episode::new(Code::RepeatedFaults, reason(device), now)
                }));
            }
        }
    }
}

fn is_recent(time: Timestamp, now: Timestamp) -> bool {
    now.duration_since(time) < COMMON_CAUSE.1
}

impl DeviceHistory {
    pub fn is_quarantined(&self) -> bool {
        self.quarantine.is_some()
    }

    /// When the last of its outages ended. Flaps are none.
    pub fn last_recovery(&self) -> Option<Timestamp> {
        let outages = self.episodes.iter().filter(|(_, it)| it.count.is_none());
        outages.filter_map(|(_, it)| it.until).max()
    }

    pub fn release(&mut self) {
        if self.quarantine.take().is_some() {
            self.strikes.clear();
        }
    }

    /// Writes the device's present outages down, and ends the episodes of those that are over.
    /// `nics` has the device if it is one. `counts` says whether a new fault is a strike.
    pub fn follow<'a>(
        &mut self,
        outages: impl Iterator<Item = &'a mut Outage>,
        nics: &[&Nic],
        counts: impl Fn(&Fault) -> bool,
        now: Now,
    ) {
        let mut open = Vec::from_iter(self.quarantine);
        for outage in outages
            .filter(|it| !it.is_part_of_start() || it.remedy.is_some() || it.episode.is_some())
        {
            let (cause, reason) = (outage.cause.code(), outage.cause.reason(nics));
            let number = outage.episode.unwrap_or_else(|| {
                self.strikes
                    .extend(counts(&outage.cause).then_some(now.time));
                self.add(Episode::new(cause, reason.clone(), now.time))
            });
            outage.episode = Some(number);
            let Some((_, episode)) = self.episodes.iter_mut().find(|(own, _)| *own == number)
            else {
                continue;
            };
            (episode.cause, episode.reason) = (cause.name(), reason);
            if outage.is_open() {
                (episode.until, episode.remedy) = (None, outage.remedy);
                open.push(number);
            } else if outage.has_error_at(now.uptime) {
                episode.until = Some(now.time);
            }
        }
        for (_, episode) in self
            .episodes
            .iter_mut()
            .filter(|(number, _)| !open.contains(number))
        {
            episode.until.get_or_insert(now.time);
        }
    }

    /// Those of one day share an episode, so that they do not crowd the others out.
    pub fn note_flaps(&mut self, nic: &Nic, count: u32, now: Timestamp) {
        let mut earlier = self.episodes.iter_mut().rev().map(|(_, episode)| episode);
        match earlier.find(|it| it.count.is_some() && now.duration_since(it.since) < DAY) {
            Some(episode) => {
                episode.count = episode.count.map(|before| before.saturating_add(count));
                episode.until = Some(now);
            }
            None => {
                let reason = format!("the link of {} was down for a moment", nic.name());
                self.add(Episode {
                    until: Some(now),
                    count: Some(count),
                    ..Episode::new(Code::NicFlapped, reason, now)
                });
            }
        }
    }

    /// None for a device that has had no fault.
    pub fn report(&self, device: String) -> Option<DeviceHealth> {
        (!self.episodes.is_empty()).then(|| DeviceHealth {
            device,
            remedy: self.open_remedies().max(),
            history: self
                .episodes
                .iter()
                .rev()
                .map(|(_, episode)| episode.clone())
                .collect(),
        })
    }

    fn open_remedies(&self) -> impl Iterator<Item = Remedy> {
        self.episodes
            .iter()
            .filter_map(|(_, it)| it.remedy.filter(|_| it.until.is_none()))
    }

    fn add(&mut self, episode: Episode) -> u32 {
        let number = self
            .episodes
            .last()
            .map_or(0, |(last, _)| last.wrapping_add(1));
        let oldest = self.episodes.iter().position(|(_, it)| it.until.is_some());
        if let Some(oldest) = oldest.filter(|_| self.episodes.len() >= MAX_EPISODES) {
            self.episodes.remove(oldest);
        }
        self.episodes.push((number, episode));
        number
    }
}
