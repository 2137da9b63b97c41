//! Each node's latest sample, and two figures of its last minutes. Times are seconds since 1970.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use topo_collectives::Report;
use topo_collectives::verdict::TALKING;
use topo_topology::samples::Sample;
use topo_topology::{NicAddress, PciAddress};

/// How long a node's history is, and how long a silent node's is kept.
const HISTORY_SECONDS: i64 = 300;
/// Samples that come faster are not all kept.
const CLOSEST_SECONDS: i64 = 4;
const MOMENTS: usize = 60;
const SLOWEST_SECONDS: i64 = 16;

#[derive(Default)]
pub struct Samples {
    nodes: HashMap<Arc<str>, NodeSamples>,
    /// The nodes on which traffic has ceased since these were last taken.
    pub gone_quiet: Vec<Arc<str>>,
}

#[derive(Default)]
pub struct NodeSamples {
    pub latest: Sample,
    pub reports: Vec<Arc<Report>>,
    pub received: i64,
    /// The time between its last two.
    gap: i64,
    times: VecDeque<i64>,
    /// For each time, every GPU's utilisation and then what every port sent. NaN is unknown.
    values: VecDeque<f32>,
}

impl Samples {
    pub fn put(&mut self, node: &Arc<str>, sample: Sample, now: i64) {
        let known = self.nodes.entry(node.clone()).or_default();
        self.gone_quiet
            .extend((talkers(&sample) < talkers(&known.latest)).then(|| node.clone()));
        known.put(sample, now);
    }

    /// An agent sends a journal only when it has changed.
    pub fn put_reports(&mut self, node: &Arc<str>, reports: Vec<Report>) {
        let known = &mut self.nodes.entry(node.clone()).or_default().reports;
        let complete = |mut report: Report| {
            if report.journal.is_none() && !report.is_new {
                let last = known.iter().find(|last| {
                    (&last.pod_uid, &last.container) == (&report.pod_uid, &report.container)
                });
                report.journal = last.and_then(|last| last.journal.clone());
            }
            Arc::new(report)
        };
        *known = reports.into_iter().map(complete).collect();
    }

    pub fn reports(&self) -> impl Iterator<Item = &Report> {
        self.nodes
            .values()
            .flat_map(|node| &node.reports)
            .map(Arc::as_ref)
    }

    pub fn get(&self, node: &str) -> Option<&NodeSamples> {
        self.nodes.get(node)
    }

    pub fn forget_old(&mut self, now: i64) {
        self.nodes
            .retain(|_, node| now - node.received < HISTORY_SECONDS);
    }
}

impl NodeSamples {
    fn put(&mut self, sample: Sample, now: i64) {
        let width = sample.gpus.len() + sample.ports.len();
        if !have_same_devices(&sample, &self.latest) || now < self.received {
            self.times = VecDeque::with_capacity(MOMENTS);
            self.values = VecDeque::with_capacity(MOMENTS * width);
        }
        if self
            .times
            .back()
            .is_none_or(|last| now - last >= CLOSEST_SECONDS)
        {
            if self.times.len() == MOMENTS {
                self.times.pop_front();
                self.values.drain(..width);
            }
            let gpus = sample
                .gpus
                .iter()
                .map(|gpu| gpu.utilization_percent.map(f32::from));
            let ports = sample
                .ports
                .iter()
                .map(|port| Some(port.traffic?.tx as f32));
            self.times.push_back(now);
            self.values
                .extend(gpus.chain(ports).map(|value| value.unwrap_or(f32::NAN)));
        }
        self.gap = now - self.received;
        (self.latest, self.received) = (sample, now);
    }

    /// In seconds. An agent that an upgrade has not reached may still sample more slowly than is set.
    pub fn interval(&self, set: u32) -> i64 {
        let own = Some(self.gap).filter(|gap| *gap <= SLOWEST_SECONDS);
        own.unwrap_or(0).max(set.into())
    }

    /// The moments from `since` on, the latest first.
    pub fn moments(&self, since: i64, now: i64) -> impl Iterator<Item = Moment<'_>> {
        let since = since.max(now - HISTORY_SECONDS);
        let times = self
            .times
            .iter()
            .enumerate()
            .rev()
            .take_while(move |(_, time)| **time >= since);
        times.map(move |(row, time)| Moment {
            node: self,
            row,
            age: (now - time).try_into().unwrap_or(0),
        })
    }

    pub fn column_of_gpu(&self, gpu: PciAddress) -> Option<usize> {
        self.latest
            .gpus
            .iter()
            .position(|sample| sample.address == gpu)
    }

    pub fn columns_of_nic(&self, nic: &NicAddress) -> impl Iterator<Item = usize> {
        let ports = (self.latest.gpus.len()..).zip(&self.latest.ports);
        ports
            .filter(move |(_, port)| port.nic == *nic)
            .map(|(column, _)| column)
    }
}

pub struct Moment<'a> {
    node: &'a NodeSamples,
    row: usize,
    pub age: u32,
}

impl Moment<'_> {
    pub fn value(&self, column: usize) -> Option<f32> {
        let Sample { gpus, ports } = &self.node.latest;
        let value = self
            .node
            .values
            .get(self.row * (gpus.len() + ports.len()) + column);
        value.copied().filter(|value| !value.is_nan())
    }
}

fn have_same_devices(a: &Sample, b: &Sample) -> bool {
    a.gpus
        .iter()
        .map(|gpu| gpu.address)
        .eq(b.gpus.iter().map(|gpu| gpu.address))
        && a.ports
            .iter()
            .map(|port| (&port.nic, port.port))
            .eq(b.ports.iter().map(|port| (&port.nic, port.port)))
}

/// How many GPUs and ports carry a job's traffic.
fn talkers(sample: &Sample) -> usize {
    let traffic = sample
        .gpus
        .iter()
        .map(|gpu| gpu.links)
        .chain(sample.ports.iter().map(|port| port.traffic));
    traffic
        .flatten()
        .filter(|it| it.tx.saturating_add(it.rx) >= TALKING)
        .count()
}
