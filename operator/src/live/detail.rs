//! All that is known of GPUs and of a node.

use std::collections::{BTreeMap, BTreeSet};

use topo_api::{GpuList, History, LiveGpu, LiveNic, NodeDetail, Page, PodShare, Scope};
use topo_topology::samples::{GpuState, Traffic};
use topo_topology::{Gpu, Machine, Nic, Pair, PciAddress, PinnedBy};

use super::node::{Node, name_of};
use super::{QueryContext, Refusal};
use crate::model::Holder;

const MAX_GPUS: usize = 1000;

impl QueryContext<'_> {
    pub fn gpus(&self, scope: &Scope, page: &Page) -> Result<GpuList, Refusal> {
        let nodes = self.nodes(scope)?;
        let all = nodes
            .iter()
            .flat_map(|node| node.gpus().map(move |gpu| (node, gpu)));
        let gpus = Vec::from_iter(
            all.filter(|(node, gpu)| node.is_in(scope, gpu) && !node.is_hidden(gpu)),
        );
        Ok(GpuList {
            sample_seconds: self.model.settings().sample_interval,
            total: gpus.len(),
            gpus: part(gpus, page, MAX_GPUS, |(node, gpu)| node.urgency(gpu))
                .map(|(node, gpu)| node.live_gpu(gpu))
                .collect(),
        })
    }

    /// On a GPU that pods share, only those in the scope count.
    pub fn node(&self, name: &str, scope: &Scope) -> Result<NodeDetail, Refusal> {
        let node = self.named_node(name)?.within(scope);
        let gpus = Vec::from_iter(node.gpus().map(|gpu| node.live_gpu(gpu)));
        let mut topology = node.report.topology.clone();
        // These may name any namespace's pods.
        topology.machine.findings.clear();
        topology
            .pairs
            .iter_mut()
            .for_each(|pair| pair.reason = None);
        let used = gpus
            .iter()
            .filter(|gpu| !gpu.pods.is_empty())
            .flat_map(|gpu| &gpu.nics);
        let used = BTreeSet::from_iter(used.map(|nic| &nic.address));
        let nic = |nic: &Nic| {
            node.live_nic(
                nic,
                !self.allowed.is_restricted() || used.contains(&nic.address),
            )
        };
        let scope = Scope {
            node: Some(name.to_owned()),
            ..Scope::default()
        };
        let own_gpus = gpus
            .iter()
            .filter(|gpu| !gpu.pods.is_empty())
            .map(|gpu| gpu.address.to_string());
        let own = BTreeSet::from_iter(own_gpus.chain(used.iter().map(ToString::to_string)));
        let devices = node.report.device_health.iter();
        Ok(NodeDetail {
            device_health: devices
                .filter(|it| !self.allowed.is_restricted() || own.contains(&it.device))
                .cloned()
                .collect(),
            name: name.to_owned(),
            instance_id: node.report.instance_id.clone(),
            nics: topology.machine.nics.iter().map(nic).collect(),
            pods: node.holders().map(|holder| node.share_of(holder)).collect(),
            problems: self.problems(&scope, &[node]),
            pcie_links: pcie_links(&topology.machine),
            topology,
            gpus,
        })
    }
}

fn pcie_links(machine: &Machine) -> BTreeMap<String, Vec<Vec<PciAddress>>> {
    let gpus = machine.gpus.iter().map(|gpu| (gpu.address, &gpu.location));
    let drives = machine
        .drives
        .iter()
        .map(|drive| (drive.address, &drive.location));
    let functions = gpus
        .chain(machine.nics.iter().flat_map(Nic::functions))
        .chain(drives);
    let links = |(address, location)| {
        let hops = machine.hops(address, location);
        (
            address.to_string(),
            hops.iter().rev().map(|hop| hop.ends().collect()).collect(),
        )
    };
    functions.map(links).collect()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    Abnormal,
    Warned,
    None,
}

pub(super) fn part<T>(
    mut all: Vec<T>,
    page: &Page,
    most: usize,
    urgency: impl Fn(&T) -> Urgency,
) -> impl Iterator<Item = T> {
    if page.worst_first != Some(false) {
        all.sort_by_cached_key(urgency);
    }
    all.into_iter()
        .skip(page.offset.unwrap_or(0))
        .take(page.limit.unwrap_or(most).min(most))
}

impl Node<'_, '_> {
    pub(super) fn urgency(&self, gpu: &Gpu) -> Urgency {
        match self.state(gpu) {
            GpuState::Abnormal => Urgency::Abnormal,
            _ if self.codes(gpu).is_empty() => Urgency::None,
            _ => Urgency::Warned,
        }
    }

    pub(super) fn live_gpu(&self, gpu: &Gpu) -> LiveGpu {
        let (route, machine) = (self.route(gpu), &self.report.topology.machine);
        let nics = route.nics.iter().filter_map(|nic| machine.nic(nic));
        LiveGpu {
            node: self.name.to_owned(),
            index: gpu.index,
            address: gpu.address,
            vendor: gpu.vendor,
            model: gpu.model.clone(),
            memory_bytes: gpu.memory_bytes,
            status: self.status(gpu),
            findings: self.codes(gpu).into_iter().collect(),
            pods: self.holders_of(gpu).map(name_of).collect(),
            nics: nics
                .map(|nic| self.live_nic(nic, !self.is_hidden(gpu)))
                .collect(),
            rail: route.rail,
            path: route.path,
            sample: self.sample(gpu).cloned(),
            history: None,
        }
    }

    fn live_nic(&self, nic: &Nic, shows_use: bool) -> LiveNic {
        let samples = self
            .samples
            .iter()
            .filter(|_| shows_use)
            .flat_map(|samples| &samples.latest.ports);
        let ports = Vec::from_iter(samples.filter(|port| port.nic == nic.address).cloned());
        LiveNic {
            address: nic.address.clone(),
            name: nic.name(),
            down: nic.is_down(),
            rate_gbps: nic.rate_gbps,
            traffic: Traffic::total(ports.iter().map(|port| port.traffic)),
            ports,
        }
    }

    /// It is also given once the node has fallen silent, when it may matter most.
    pub(super) fn history(&self, gpu: &LiveGpu, holder: &Holder) -> Option<History> {
        let samples = self.context.samples.get(self.name)?;
        let own = samples.column_of_gpu(gpu.address)?;
        let ports = Vec::from_iter(
            gpu.nics
                .iter()
                .flat_map(|nic| samples.columns_of_nic(&nic.address)),
        );
        let mut history = History::default();
        for moment in Vec::from_iter(samples.moments(holder.pod?.started?, self.context.now))
            .iter()
            .rev()
        {
            let sent: Option<f32> = ports.iter().map(|&port| moment.value(port)).sum();
            history.seconds_ago.push(moment.age);
            history
                .utilization_percent
                .push(moment.value(own).map(|percent| percent as u8));
            history
                .network_tx
                .push(sent.filter(|_| !ports.is_empty()).map(|bytes| bytes as u64));
        }
        Some(history)
    }

    fn share_of(&self, holder: &Holder) -> PodShare {
        let nics = BTreeSet::from_iter(self.gpus_of(holder).flat_map(|gpu| self.route(gpu).nics));
        let pinned = holder
            .allocations
            .iter()
            .filter(|held| held.pinned_by.is_some_and(|by| by != PinnedBy::None));
        let is_held = |pair: &&Pair| holder.allocations.iter().any(|held| held.holds(pair));
        PodShare {
            job_alignment: holder.job.and_then(|(_, job)| Some(job.verdict?.1)),
            pairs: self
                .report
                .topology
                .pairs
                .iter()
                .filter(is_held)
                .map(|pair| pair.id.clone())
                .collect(),
            pod: name_of(holder),
            alignment: holder.share.map(|share| share.alignment),
            gpus: self.gpus_of(holder).map(|gpu| gpu.address).collect(),
            nics: nics.into_iter().collect(),
            cpus: pinned.map(|held| &held.cpus).collect(),
        }
    }
}
