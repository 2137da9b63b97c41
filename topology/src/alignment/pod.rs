//! A pod joined with its node's report.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::devices::Devices;
use super::{Alignment, ContainerView, GpuView, NicView, container, imex};
use crate::{Allocation, Code, Finding, Severity, Topology};

/// What a pod's spec says about its use of devices.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PodSpec {
    /// It has the host's network, or further interfaces from the site's CNI.
    pub reaches_host_nics: bool,
    /// The containers that may hold a GPU.
    pub containers: Vec<ContainerSpec>,
}

/// One container of a [`PodSpec`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ContainerSpec {
    /// Its name.
    pub name: String,
    /// It ends before the others start. A sidecar does not.
    pub init: bool,
    /// It can open every device of the node.
    pub privileged: bool,
    /// It has CAP_IPC_LOCK, and is not known to run as another user than root.
    pub locks_memory: bool,
    /// Those of [`DEVICE_VARIABLES`](crate::DEVICE_VARIABLES) that the spec writes out.
    pub variables: Vec<(String, String)>,
}

impl Topology {
    /// Without the parts that neither a [`PodView`] nor the live view depends on, which are most of its size.
    #[must_use]
    pub fn outline(mut self) -> Self {
        let machine = &mut self.machine;
        (machine.control_nodes, machine.platform) = (Vec::new(), None);
        machine.bridges.retain(|bridge| bridge.whole_switch);
        machine
            .findings
            .retain(|finding| finding.severity != Severity::Info || finding.explains_outage());
        for node in &mut machine.numa_nodes {
            (node.cores, node.l3_groups) = (Vec::new(), Vec::new());
        }
        for gpu in &mut machine.gpus {
            (gpu.partitions, gpu.driver) = (Vec::new(), None);
        }
        for nic in &mut machine.nics {
            (nic.device_nodes, nic.driver, nic.netdev, nic.reason) = (Vec::new(), None, None, None);
        }
        // A copy has no spare capacity in any of its lists.
        self.clone()
    }
}

/// What a pod has got, and whether that is good.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodView {
    /// `Aligned`; `Misaligned` if its devices do not belong together; `Degraded` if one is sick or
    /// slow, or cannot be used in full; or `Unknown`.
    pub alignment: Alignment,
    /// The containers that hold GPUs. Empty until the node has reported them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<ContainerView>,
    /// What is wrong or worth knowing. The first is the worst problem.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
}

impl PodView {
    /// The view of a pod that holds these allocations. None if none is one of its containers'.
    pub fn new(topology: &Topology, pod: &PodSpec, held: &[&Allocation]) -> Option<Self> {
        let holders = pod.containers.iter().filter_map(|spec| {
            let own = Vec::from_iter(
                held.iter()
                    .copied()
                    .filter(|held| held.container == spec.name),
            );
            (!own.is_empty()).then(|| Devices::new(topology, pod, spec, own))
        });
        let holders = Vec::from_iter(holders);
        // The kubelet lends an init container any of the pod's GPUs, and it does not do the work.
        let are_all_init = holders.iter().all(|devices| devices.spec.init);
        let (mut containers, mut findings) = (Vec::new(), Vec::new());
        for devices in &holders {
            let wiring = devices.wiring();
            containers.push(devices.view(&wiring));
            if are_all_init || !devices.spec.init {
                let found = container::findings(devices, &wiring).into_iter();
                findings.extend(found.filter(|finding| !imex::is_excused(finding, devices.spec)));
            }
        }
        (!containers.is_empty()).then(|| Self::judged(containers, findings))
    }

    /// The view of a pod that runs with GPUs of which its node has said nothing.
    pub fn unreported(node: &str) -> Self {
        let finding = Severity::Info
            .finding(
                Code::NotReported,
                node,
                "The node's agent has not reported the pod's devices.",
            )
            .fix("If that lasts, check that Topo's pod runs on the node.");
        Self::judged(Vec::new(), vec![finding])
    }

    /// The same view, with the word that its node's report may be out of date.
    #[must_use]
    pub fn stale(mut self, node: &str) -> Self {
        let message = "The node's agent has no current report, so this status may be out of date.";
        let finding = Severity::Info.finding(Code::NodeStale, node, message);
        self.findings
            .push(finding.fix("Look at the node, and at Topo's pod on it."));
        Self::judged(self.containers, self.findings)
    }

    fn judged(containers: Vec<ContainerView>, mut findings: Vec<Finding>) -> Self {
        Self {
            alignment: Alignment::conclude(&mut findings),
            containers,
            findings,
        }
    }

    /// The containers that do the pod's work.
    pub fn workers(&self) -> impl Iterator<Item = &ContainerView> + Clone {
        let are_all_init = self.containers.iter().all(|container| container.init);
        self.containers
            .iter()
            .filter(move |container| are_all_init || !container.init)
    }

    /// Their GPUs, each once.
    pub fn gpus(&self) -> Vec<&GpuView> {
        let mut gpus = Vec::from_iter(self.workers().flat_map(|container| &container.gpus));
        gpus.sort_by_key(|gpu| gpu.address);
        gpus.dedup_by_key(|gpu| gpu.address);
        gpus
    }

    /// The NICs that those GPUs use, each once.
    pub fn used_nics(&self) -> Vec<&NicView> {
        let mut nics = Vec::new();
        for container in self.workers() {
            let is_used = |nic: &&NicView| {
                container
                    .gpus
                    .iter()
                    .any(|gpu| gpu.nics.contains(&nic.address))
            };
            nics.extend(container.nics.iter().filter(is_used));
        }
        nics.sort_by_key(|nic| &nic.address);
        nics.dedup_by_key(|nic| &nic.address);
        nics
    }
}
