//! One node as a user may see it: its report joined with its pods and its samples.

use std::collections::BTreeSet;
use std::sync::Arc;

use topo_api::{Device, GpuStatus, PodName, Scope};
use topo_collectives::verdict::Verdict;
use topo_topology::alignment::restates;
use topo_topology::samples::{GpuSample, GpuState, Pace, Traffic, throttled};
use topo_topology::{Finding, Gpu, NicAddress, Pair, PathClass, PciAddress, Severity};

use super::samples::NodeSamples;
use super::{QueryContext, holder_is_in};
use crate::model::Holder;
use crate::records::{NodeReport, StoredJob};

/// After this many intervals without one, a node's last sample no longer counts.
const MISSED_SAMPLES: i64 = 3;

pub struct Node<'s, 'a> {
    pub context: &'s QueryContext<'a>,
    pub name: &'a str,
    pub report: &'a NodeReport,
    /// None if they are old.
    pub samples: Option<&'a NodeSamples>,
    visible: Vec<Holder<'a>>,
    hidden: Vec<Holder<'a>>,
    /// For each that is visible, whether the scope leaves it out.
    is_outside: Vec<bool>,
}

/// A GPU's way to the network.
#[derive(Default)]
pub struct Route {
    pub nics: Vec<NicAddress>,
    pub rail: Option<u32>,
    pub path: Option<PathClass>,
}

impl<'s, 'a> Node<'s, 'a> {
    pub fn new(context: &'s QueryContext<'a>, name: &str) -> Option<Self> {
        let (name, report) = context.model.report(name)?;
        let holders = context.model.holders(name, report).into_iter();
        let (visible, hidden) =
            holders.partition(|holder| context.allowed.includes(holder.namespace));
        let interval = context.model.settings().sample_interval.unwrap_or(0);
        let is_fresh = |samples: &&NodeSamples| {
            context.now - samples.received <= samples.interval(interval) * MISSED_SAMPLES + 1
        };
        let samples = context.samples.get(name).filter(is_fresh);
        Some(Self {
            context,
            name,
            report,
            samples,
            visible,
            hidden,
            is_outside: Vec::new(),
        })
    }

    /// Pods may share a GPU's partitions. In the scope of one, the others' troubles are not that GPU's.
    pub fn within(mut self, scope: &Scope) -> Self {
        self.is_outside = self
            .holders()
            .map(|holder| !holder_is_in(scope, holder))
            .collect();
        self
    }

    pub fn is_visible(&self) -> bool {
        !self.context.allowed.is_restricted() || !self.visible.is_empty()
    }

    pub fn gpus(&self) -> impl Iterator<Item = &'a Gpu> + use<'a> {
        self.report.topology.machine.gpus.iter()
    }

    /// Only those that the user may see.
    pub fn holders(&self) -> impl Iterator<Item = &Holder<'a>> {
        self.visible.iter()
    }

    pub fn holders_of(&self, gpu: &Gpu) -> impl Iterator<Item = &Holder<'a>> {
        self.holders().filter(|holder| holds(holder, gpu))
    }

    /// Those of its holders that are in the scope, or all if none is.
    pub fn users_of(&self, gpu: &Gpu) -> impl Iterator<Item = &Holder<'a>> {
        let all = || {
            self.holders()
                .enumerate()
                .filter(|(_, holder)| holds(holder, gpu))
        };
        let is_inside = |position| self.is_outside.get(position) != Some(&true);
        let has_any = all().any(|(position, _)| is_inside(position));
        all()
            .filter(move |(position, _)| !has_any || is_inside(*position))
            .map(|(_, holder)| holder)
    }

    pub fn gpus_of(&self, holder: &Holder) -> impl Iterator<Item = &'a Gpu> {
        self.gpus().filter(|gpu| holds(holder, gpu))
    }

    /// Whether only pods that the user may not see hold it. One whose GPUs Topo cannot name may hold any.
    pub fn is_hidden(&self, gpu: &Gpu) -> bool {
        let may_hold = |holder: &Holder| {
            holds(holder, gpu) || holder.allocations.iter().any(|held| held.gpus.is_empty())
        };
        self.hidden.iter().any(may_hold) && self.holders_of(gpu).next().is_none()
    }

    pub fn status(&self, gpu: &Gpu) -> GpuStatus {
        let (state, offered) = (self.state(gpu), self.report.offered_gpus.as_ref());
        let is_known = self.report.is_current && state != GpuState::Hidden;
        GpuStatus {
            state,
            not_offered: state == GpuState::Free
                && offered.is_some_and(|offered| !offered.contains(&gpu.address)),
            out_of_service: self
                .report
                .topology
                .hold_on(gpu.address)
                .filter(|_| is_known)
                .map(Box::from),
        }
    }

    pub fn is_in(&self, scope: &Scope, gpu: &Gpu) -> bool {
        scope.namespace.is_none()
            || self
                .holders_of(gpu)
                .any(|holder| holder_is_in(scope, holder))
    }

    pub fn sample(&self, gpu: &Gpu) -> Option<&'a GpuSample> {
        let samples = &self.samples.filter(|_| !self.is_hidden(gpu))?.latest.gpus;
        samples.iter().find(|sample| sample.address == gpu.address)
    }

    pub fn traffic(&self, nic: &NicAddress) -> Option<Traffic> {
        let ports = self.samples?.latest.ports.iter();
        Traffic::total(
            ports
                .filter(|port| port.nic == *nic)
                .map(|port| port.traffic),
        )
    }

    /// An agent speaks only for the pods on its own node.
    pub fn reports_of(
        &self,
        holder: &Holder,
    ) -> impl Iterator<Item = &'a Arc<topo_collectives::Report>> {
        let reports = self
            .samples
            .into_iter()
            .flat_map(|samples| &samples.reports);
        reports.filter(|report| {
            holder.pod.is_some_and(|pod| pod.uid == report.pod_uid) && report.pod == holder.name
        })
    }

    /// The alarms that hold on a GPU's job, and name it or its whole pod.
    fn blames(&self, gpu: &Gpu) -> impl Iterator<Item = &'a Verdict> {
        self.users_of(gpu).flat_map(|holder| {
            let verdicts = holder
                .job
                .into_iter()
                .flat_map(|(_, job)| &job.trouble.verdicts);
            verdicts.filter(|verdict| {
                let mut culprits = verdict
                    .culprits
                    .iter()
                    .filter(|culprit| culprit.pod.as_deref() == Some(holder.name));
                verdict.is_open()
                    && verdict.is_alarm()
                    && culprits.any(|culprit| culprit.gpu.is_none_or(|own| own == gpu.address))
            })
        })
    }

    pub fn state(&self, gpu: &Gpu) -> GpuState {
        let is_hung = self.blames(gpu).any(Verdict::is_fatal);
        let has_fault = is_hung || self.report.topology.fault_of(gpu.address).is_some();
        let utilization = self
            .sample(gpu)
            .and_then(|sample| sample.utilization_percent);
        // Another plugin's IDs may not say which GPUs a pod has, and then one that works is taken as held.
        let is_unaccounted = || {
            let mut allocations = self.report.allocations.iter();
            allocations.any(|held| held.gpus.is_empty()) && utilization != Some(0)
        };
        match self.report.is_current {
            _ if self.is_hidden(gpu) => GpuState::Hidden,
            false if !has_fault => GpuState::NoData,
            _ => GpuState::of(
                has_fault,
                self.holders_of(gpu).next().is_some() || is_unaccounted(),
                utilization,
            ),
        }
    }

    pub fn pace(&self, gpu: &Gpu, holder: &Holder) -> Pace {
        let pace = |samples: &NodeSamples| {
            let column = samples.column_of_gpu(gpu.address)?;
            let moments = samples.moments(holder.pod?.started?, self.context.now);
            Some(Pace::of(moments.filter_map(|moment| {
                Some((moment.age, moment.value(column)?))
            })))
        };
        self.samples.and_then(pace).unwrap_or_default()
    }

    /// What the samples show of a GPU, and the pod that it concerns.
    pub fn live_findings(&self, gpu: &Gpu) -> impl Iterator<Item = (Finding, Option<&Holder<'a>>)> {
        let holder = self.users_of(gpu).next();
        // A sample is of the whole GPU, and does not say which of its partitions' pods is slow.
        let is_shared = self
            .visible
            .iter()
            .chain(&self.hidden)
            .filter(|it| holds(it, gpu))
            .nth(1)
            .is_some();
        // A GPU's fault says why it does little.
        let is_well = self.report.topology.fault_of(gpu.address).is_none();
        let slow = holder.filter(|_| is_well).and_then(|holder| {
            let usual = holder
                .team
                .filter(|_| !is_shared)
                .and_then(|team| self.context.usual_pace(team));
            self.pace(gpu, holder).finding(gpu, usual)
        });
        let hot = self.sample(gpu).and_then(|sample| throttled(gpu, sample));
        hot.into_iter()
            .chain(slow)
            .map(move |finding| (finding, holder))
    }

    /// Whether a finding is on this GPU or its NIC. None if it is on no device.
    pub fn concerns(&self, gpu: &Gpu, finding: &Finding) -> Option<bool> {
        let topology = &self.report.topology;
        let device: PciAddress = finding
            .subject
            .parse()
            .ok()
            .or_else(|| Some(topology.pair(&finding.subject)?.gpu))?;
        let machine = &topology.machine;
        let nics = self.pair(gpu).into_iter().flat_map(|pair| &pair.nics);
        let mut functions = nics
            .filter_map(|nic| machine.nic(nic))
            .flat_map(|nic| nic.functions());
        Some(device == gpu.address || functions.any(|(address, _)| address == device))
    }

    /// The GPU or NIC that a finding's subject stands for.
    pub fn device(&self, subject: &str) -> Option<Device> {
        let topology = &self.report.topology;
        let function = subject
            .parse()
            .ok()
            .or_else(|| Some(topology.pair(subject)?.gpu));
        let gpu = function.and_then(|address| topology.machine.gpu(address));
        let gpu = gpu.map(|gpu| Device {
            name: format!("GPU {}", gpu.index),
            address: gpu.address.to_string(),
        });
        gpu.or_else(|| {
            let mut nics = topology.machine.nics.iter();
            let nic = nics.find(|nic| {
                nic.functions().any(|(own, _)| Some(own) == function)
                    || nic.name() == subject
                    || nic.address.to_string() == subject
            })?;
            Some(Device {
                name: nic.name(),
                address: nic.address.to_string(),
            })
        })
    }

    /// The codes of the faults and warnings on a GPU and its NICs.
    pub fn device_codes(&self, gpu: &Gpu) -> BTreeSet<String> {
        let topology = &self.report.topology;
        let findings = topology
            .machine
            .findings
            .iter()
            .filter(|finding| is_serious(finding) && self.concerns(gpu, finding) == Some(true));
        let codes = findings.map(|finding| finding.code.clone());
        codes
            .chain(topology.fault_of(gpu.address).map(str::to_owned))
            .collect()
    }

    /// With those of its pods and their jobs.
    pub fn codes(&self, gpu: &Gpu) -> BTreeSet<String> {
        if self.is_hidden(gpu) {
            return BTreeSet::new();
        }
        let mut codes = self.device_codes(gpu);
        codes.extend(self.blames(gpu).map(|verdict| verdict.kind.to_string()));
        for holder in self.users_of(gpu) {
            let own = holder.share.map_or(&[][..], |share| &share.findings);
            let concerns = |finding: &&Finding| {
                is_serious(finding) && self.concerns(gpu, finding) != Some(false)
            };
            codes.extend(
                own.iter()
                    .filter(concerns)
                    .map(|finding| finding.code.clone()),
            );
            let caused = holder
                .job
                .into_iter()
                .flat_map(|(_, job)| caused_by(holder.name, own, job));
            codes.extend(caused.map(|finding| finding.code.clone()));
        }
        let live = self.live_findings(gpu).map(|(finding, _)| finding);
        codes.extend(live.filter(is_serious).map(|finding| finding.code));
        codes
    }

    pub fn route(&self, gpu: &Gpu) -> Route {
        let is_plain = |holder: &&Holder| {
            let mut containers = holder.pod.iter().flat_map(|pod| &pod.spec.containers);
            holder
                .allocations
                .iter()
                .all(|held| !held.pairs.is_empty() && held.variables.is_empty())
                && containers.all(|container| container.variables.is_empty())
        };
        // A view takes long to make, and would say the same of a pod that uses its pairs as they are.
        let holder = self.users_of(gpu).next().filter(|holder| !is_plain(holder));
        let view = holder.and_then(|holder| holder.view(self.report));
        let used = view.as_ref().and_then(|view| {
            view.gpus()
                .into_iter()
                .find(|own| own.address == gpu.address)
        });
        match (used, self.pair(gpu)) {
            (Some(used), _) => Route {
                nics: used.nics.clone(),
                rail: used.rail,
                path: used.path,
            },
            (None, Some(pair)) => Route {
                nics: pair.nics.clone(),
                rail: Some(pair.rail),
                path: Some(pair.path),
            },
            (None, None) => Route::default(),
        }
    }

    pub fn pair(&self, gpu: &Gpu) -> Option<&'a Pair> {
        self.report.topology.pair_of(gpu.address)
    }
}

/// The findings of a pod's job that the pod causes, and that its own do not say already.
pub fn caused_by<'a>(pod: &str, own: &[Finding], job: &'a StoredJob) -> Vec<&'a Finding> {
    let of_code = |code: &String| {
        let of_kind = job.trouble.findings.iter().filter(|it| it.code == *code);
        of_kind.min_by_key(|it| it.subject != pod)
    };
    let caused = job
        .trouble
        .causes
        .get(pod)
        .into_iter()
        .flatten()
        .filter_map(of_code);
    caused
        .filter(|it| own.iter().all(|known| known.code != it.code) && !restates(it, own))
        .collect()
}

pub fn is_serious(finding: &Finding) -> bool {
    finding.severity != Severity::Info
}

fn holds(holder: &Holder, gpu: &Gpu) -> bool {
    holder
        .allocations
        .iter()
        .any(|held| held.gpus.contains(&gpu.address))
}

pub fn name_of(holder: &Holder) -> PodName {
    PodName {
        namespace: holder.namespace.to_owned(),
        name: holder.name.to_owned(),
        job: holder.job.map(|(key, _)| key.name.to_string()),
    }
}
