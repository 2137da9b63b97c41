//! From readings to samples.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::counter::Counter;
use super::{GpuSample, PeerTraffic, PortSample, Throttle, Traffic};
use crate::{Nic, NicAddress, PciAddress};

/// Several times what any one link carries, in bytes a second.
const FASTEST_LINK: f64 = 1e12;
/// Some NICs serve their counters from a cache, so a step can span more than its interval.
const PORT_SLACK: f64 = 3.0;
/// The share of an interval from which a throttler counts as having been at work.
const THROTTLED_SHARE: f64 = 0.05;

/// What a driver says about a GPU.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuReading {
    /// The values that need no earlier reading.
    pub levels: GpuSample,
    /// Its NVLinks or xGMI links.
    pub links: Vec<LinkReading>,
    /// How newer AMD GPUs tell of throttling.
    pub residency: Option<Residency>,
}

/// The bytes that one link has carried.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkReading {
    /// Its number on the GPU.
    pub number: u32,
    /// The GPU at its other end, if it is known to end at one.
    pub peer: Option<PciAddress>,
    /// From this GPU.
    pub sent: u64,
    /// To it.
    pub received: u64,
}

/// In how many of the firmware's cycles each throttler has been at work.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Residency {
    /// All cycles.
    pub cycles: u64,
    /// Each throttler's, in a fixed order.
    pub throttlers: Vec<(Throttle, u64)>,
}

/// What a counter counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Count {
    /// Bytes.
    Sent,
    /// Bytes.
    Received,
    /// See [`PortSample::errors_per_second`].
    Errors,
    /// See [`PortSample::retransmits_per_second`].
    Retransmits,
    /// See [`PortSample::congestion_per_second`].
    Congestion,
    /// See [`PortSample::waits_per_second`].
    Waits,
}

/// A port's counters: what each counts, its name, and its value.
pub type PortReading = Vec<(Count, &'static str, u64)>;

/// The counts since the meter was made. They never fall.
pub type Totals = BTreeMap<Count, u64>;

/// By what each counts, and its file.
type PortCounters = BTreeMap<(Count, &'static str), Counter>;

/// Remembers each device's last reading. Times are from any one monotonic clock.
#[derive(Debug, Default)]
pub struct Meter {
    gpus: BTreeMap<PciAddress, GpuMeter>,
    ports: BTreeMap<(NicAddress, u32), PortCounters>,
}

#[derive(Debug, Default)]
struct GpuMeter {
    links: BTreeMap<(Count, u32), Counter>,
    residency: Option<Residency>,
}

impl Meter {
    /// A GPU's sample, and the totals of its links.
    pub fn gpu(&mut self, reading: GpuReading, now: Duration) -> (GpuSample, Totals) {
        let mut sample = reading.levels;
        let meter = self.gpus.entry(sample.address).or_default();
        let mut by_peer: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for link in reading.links {
            let mut rate = |count, value| {
                let counter = meter.links.entry((count, link.number)).or_default();
                counter.advance(value, now, FASTEST_LINK)
            };
            let traffic = traffic(
                rate(Count::Sent, link.sent),
                rate(Count::Received, link.received),
            );
            by_peer.entry(link.peer).or_default().push(traffic);
        }
        sample.links = Traffic::total(by_peer.values().flatten().copied());
        sample.peers = Vec::from_iter(by_peer.into_iter().filter_map(|(peer, links)| {
            Some(PeerTraffic {
                peer: peer?,
                traffic: Traffic::total(links)?,
            })
        }));
        let before = std::mem::replace(&mut meter.residency, reading.residency);
        if let Some((before, after)) = before.zip(meter.residency.as_ref()) {
            sample.throttle = throttle_between(&before, after);
        }
        (sample, totals(&meter.links))
    }

    /// A port's sample and totals.
    pub fn port(
        &mut self,
        nic: &Nic,
        port: u32,
        reading: PortReading,
        now: Duration,
    ) -> (PortSample, Totals) {
        let counters = self.ports.entry((nic.address.clone(), port)).or_default();
        let gbps = nic.best_rate_gbps.or(nic.rate_gbps);
        let ceiling = gbps.map_or(FASTEST_LINK, |gbps| gbps * 1e9 / 8.0 * PORT_SLACK);
        let mut rates: BTreeMap<Count, Option<f64>> = BTreeMap::new();
        for (count, name, value) in reading {
            let rate = counters
                .entry((count, name))
                .or_default()
                .advance(value, now, ceiling);
            let sum = rates.entry(count).or_insert(Some(0.0));
            *sum = sum.zip(rate).map(|(sum, rate)| sum + rate);
        }
        let rate = |count| rates.get(&count).copied().flatten();
        let events = |count| rate(count).map(|rate| rate as f32);
        let sample = PortSample {
            nic: nic.address.clone(),
            port,
            traffic: traffic(rate(Count::Sent), rate(Count::Received)),
            errors_per_second: events(Count::Errors),
            retransmits_per_second: events(Count::Retransmits),
            congestion_per_second: events(Count::Congestion),
            waits_per_second: events(Count::Waits),
        };
        let mut totals = totals(counters);
        totals.retain(|count, _| rates.contains_key(count));
        (sample, totals)
    }
}

fn traffic(tx: Option<f64>, rx: Option<f64>) -> Option<Traffic> {
    Some(Traffic {
        tx: tx? as u64,
        rx: rx? as u64,
    })
}

fn totals<K>(counters: &BTreeMap<(Count, K), Counter>) -> Totals {
    let mut totals = Totals::new();
    for ((count, _), counter) in counters {
        let total = totals.entry(*count).or_default();
        *total = total.saturating_add(counter.total);
    }
    totals
}

fn throttle_between(before: &Residency, after: &Residency) -> Option<Throttle> {
    let cycles = after
        .cycles
        .checked_sub(before.cycles)
        .filter(|&cycles| cycles > 0 && !after.throttlers.is_empty())?;
    let throttlers = before.throttlers.iter().zip(&after.throttlers);
    Some(Throttle::worst(throttlers.map(
        |(&(_, before), &(reason, after))| {
            (
                reason,
                after.saturating_sub(before) as f64 >= cycles as f64 * THROTTLED_SHARE,
            )
        },
    )))
}
