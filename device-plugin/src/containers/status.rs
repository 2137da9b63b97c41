//! What is in force for each container that holds a GPU, and what keeps it from its pairs.

use topo_formats::{Memlock, MoveErrors, RuntimeReport};
use topo_topology::alignment::imex;
use topo_topology::confinement::{self, Confinement};
use topo_topology::{Code, CpuSet, Finding, Manifest, PinnedBy, Severity, counted};

use super::cpuset::{self, CpuPlan};
use super::records::{Container, ContainerStatus, CpusetOwner, Pod};
use super::{Containers, Rules, network};

/// Below this, NCCL's own buffers may not fit.
const LOW_MEMLOCK: u64 = 64 << 20;

impl Containers {
    pub fn report(&self) -> RuntimeReport {
        let mut containers = self.containers.values();
        let foreign =
            containers.find(|container| container.cpuset_owner == CpusetOwner::OtherPlugin);
        let pod = foreign.and_then(|container| self.pods.get(&container.pod));
        RuntimeReport {
            pinned_by_other: pod.map(|pod| format!("pod {}/{}", pod.namespace, pod.name)),
            strictest_mode: Some(self.strictest_mode),
            ..RuntimeReport::default()
        }
    }

    /// For a container that is about to stop, which may be before any table has had it.
    pub fn keep_status(&mut self, id: &str, move_errors: &MoveErrors, rules: &Rules) -> Option<()> {
        let (pod, container) = self.running().find(|(_, container)| container.id == id)?;
        let status = Statuses::new(self, move_errors, rules).of_running(pod, container);
        let (sandbox, name) = (pod.id.clone(), container.name.clone());
        self.pods.get_mut(&sandbox)?.stopped.insert(
            name,
            ContainerStatus {
                is_running: false,
                ..status
            },
        );
        Some(())
    }
}

/// Tells how each container is, or was when it stopped.
pub struct Statuses<'a> {
    known: &'a Containers,
    plan: CpuPlan<'a>,
    move_errors: &'a MoveErrors,
    rules: &'a Rules<'a>,
}

impl<'a> Statuses<'a> {
    pub fn new(known: &'a Containers, move_errors: &'a MoveErrors, rules: &'a Rules) -> Self {
        Self {
            known,
            plan: CpuPlan::new(known, rules),
            move_errors,
            rules,
        }
    }

    pub fn get(&self, pod_uid: &str, name: &str) -> Option<ContainerStatus> {
        match self
            .known
            .running()
            .find(|(pod, container)| pod.uid == pod_uid && container.name == name)
        {
            Some((pod, container)) => Some(self.of_running(pod, container)),
            None => self
                .known
                .pods()
                .filter(|pod| pod.uid == pod_uid)
                .find_map(|pod| pod.stopped.get(name).cloned()),
        }
    }

    fn of_running(&self, pod: &Pod, container: &Container) -> ContainerStatus {
        let Self { plan, rules, .. } = self;
        let confinement = plan.confinement(container);
        // An update counts as applied unless the runtime has been seen to drop one.
        let mut cpus = match container.refused {
            true => container.cpu.cpuset.cpus.clone(),
            false => container.expected().cpus,
        };
        if cpus.is_empty() {
            cpus.clone_from(&plan.online);
        }
        let pinned_by = match &confinement {
            _ if container.cpuset_owner == CpusetOwner::OtherPlugin => PinnedBy::Other,
            _ if plan.is_kubelets(container) => PinnedBy::Kubelet,
            Some(confinement) if confinement.cpus == cpus => PinnedBy::Topo,
            _ => PinnedBy::None,
        };
        let mut findings = pod.annotations.mistakes.clone();
        if let Some(manifest) = &container.manifest {
            findings.extend(cpu_finding(container, manifest, confinement, plan, rules));
            findings.extend(limit_findings(
                container,
                pinned_by == PinnedBy::Topo,
                rules,
            ));
            findings.extend(network::findings(pod, manifest, self.move_errors, rules));
            let gpus = manifest.pairs.iter().map(|pair| pair.gpu);
            if imex::is_in_domain(&rules.topology.machine, gpus) {
                findings.extend(container.contents.imex_finding.clone());
            }
            findings.extend(container.conflicts.iter().cloned());
        }
        let claimed = container
            .manifest
            .as_ref()
            .filter(|_| !container.claims.is_empty());
        ContainerStatus {
            is_running: true,
            cpus,
            pinned_by,
            findings,
            contents: container.contents.clone(),
            claimed: claimed.map(|manifest| manifest.ids().collect()),
        }
    }
}

fn cpu_finding(
    container: &Container,
    manifest: &Manifest,
    confinement: Option<Confinement>,
    plan: &CpuPlan,
    rules: &Rules,
) -> Option<Finding> {
    let finding = |severity: Severity, code, message: &str, fix| {
        Some(severity.finding(code, &container.name, message).fix(fix))
    };
    if plan.is_kubelets(container) {
        let homes = confinement::homes(&rules.topology.machine, manifest);
        let near: CpuSet = homes.iter().map(|node| &node.cpus).collect();
        let far = container.cpu.cpuset.cpus.without(&near);
        let message = format!(
            "The kubelet has given the container CPUs on another NUMA node than its GPUs: {far}."
        );
        let fix = "Set the kubelet's topologyManagerPolicy to restricted or single-numa-node.";
        return finding(Severity::Warning, Code::CpusFar, &message, fix)
            .filter(|_| !near.is_empty() && !far.is_empty());
    }
    if plan.lacks_cpus(container) {
        let message = "All the CPUs near the container's GPUs are reserved, so the container gets no CPU set.";
        return finding(
            Severity::Warning,
            Code::NoCpuSlice,
            message,
            "Shrink cpu.reserved.",
        );
    }
    let confinement = confinement?;
    if container.refused && confinement.cpus != container.cpu.cpuset.cpus {
        let message = "The runtime does not apply the container's CPU set.";
        finding(
            Severity::Warning,
            Code::CpuSetNotApplied,
            message,
            "Read the container runtime's log.",
        )
    } else if manifest.cpus.overlaps(&plan.kubelets) {
        let message = "The kubelet's static policy has given CPUs of the container's slices to another container.";
        let fix = "Ask for whole CPUs in a Guaranteed pod, so that the kubelet gives this container exclusive CPUs too.";
        finding(Severity::Warning, Code::CpuSliceTaken, message, fix)
    } else if confinement.widened && cpuset::demand(container) > manifest.cpus.len() {
        let (asked, has) = (
            counted(cpuset::demand(container), "CPU"),
            manifest.cpus.len(),
        );
        let message = format!(
            "The container asks for {asked} and its CPU slices have {has}, so it also runs on other CPUs."
        );
        finding(
            Severity::Info,
            Code::CpuSetWidened,
            &message,
            "Lower its CPU request and limit, or ask for more pairs.",
        )
    } else {
        None
    }
}

fn limit_findings(container: &Container, is_pinned: bool, rules: &Rules) -> Vec<Finding> {
    let enforcement = rules.enforcement;
    let Some(record) = &container.record else {
        let mut message =
            "The container started while Topo was not connected to the runtime.".to_owned();
        if is_pinned {
            message += " It has been pinned to its CPUs since.";
        }
        if enforcement.memlock <= Some(enforcement.inherited_memlock) {
            return vec![Severity::Info.finding(Code::StartedWithoutNri, &container.name, message)];
        }
        message += &format!(
            " Its memlock limit stays {}.",
            Memlock::Limit(enforcement.inherited_memlock)
        );
        let finding = Severity::Warning.finding(Code::StartedWithoutNri, &container.name, message);
        return vec![finding.fix("Restart the container.")];
    };
    let limit = record
        .memlock
        .or(container.memlock)
        .unwrap_or(enforcement.inherited_memlock);
    let fix = if enforcement.memlock == Some(enforcement.inherited_memlock) {
        "Set LimitMEMLOCK=infinity on the container runtime's service, and rdma.memlock to unlimited."
    } else {
        "Set rdma.memlock to unlimited."
    };
    memlock_low(limit, fix).into_iter().collect()
}

pub fn memlock_low(limit: u64, fix: &str) -> Option<Finding> {
    let message = format!(
        "The container may lock only {} of memory. Without CAP_IPC_LOCK, RDMA cannot register more memory than that.",
        Memlock::Limit(limit)
    );
    (limit < LOW_MEMLOCK).then(|| {
        Severity::Warning
            .finding(Code::MemlockLow, "memlock", message)
            .fix(fix)
    })
}
