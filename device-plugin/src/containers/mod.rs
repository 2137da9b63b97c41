//! The node's pods and containers as the runtime shows them.

mod cpuset;
mod network;
mod records;
mod status;
#[cfg(test)]
mod tests;
mod updates;

use std::collections::BTreeMap;

use topo_formats::{AllocationTable, CpuMode, Enforcement, Inventory, NetworkMode};
use topo_topology::{CpuSet, Manifest, NicAddress, Topology};

use self::records::CpusetOwner;
pub use self::records::{
    Adjustment, AdjustmentRecord, Container, ContainerStatus, Contents, CpuSettings, Pinning, Pod,
    PodAnnotations, Update, is_gpu_file, verbs_number,
};
pub use self::status::{Statuses, memlock_low};

/// Two plugins that set the CPUs fail the creation, and only one that is called earlier can be
/// seen. A single failure may have any cause.
const FAILURES_BEFORE_YIELDING: u32 = 2;

pub struct Rules<'a> {
    pub topology: &'a Topology,
    pub enforcement: &'a Enforcement,
}

pub struct Containers {
    pods: BTreeMap<String, Pod>,
    containers: BTreeMap<String, Container>,
    /// By namespace and name, the CPUs that the kubelet has given to whole pods.
    pod_cpus: BTreeMap<(String, String), CpuSet>,
    /// The CPUs that the kubelet's static policy shares out: those that it may give away, and those
    /// that it reserves unless it does so strictly. Empty under the policy `none`, and None until it has said.
    kubelets_cpus: Option<CpuSet>,
    /// What it said last. The rest of those is learnt from containers.
    allocatable: CpuSet,
    /// The rules by which the runtime last got all changes that were due.
    applied_rules: Option<Enforcement>,
    /// Stays above the mode until everyone whom an earlier mode confined has their CPUs back.
    strictest_mode: CpuMode,
    /// The CPUs that a container has been seen to run on. A node's cgroups may allow no others.
    proven: CpuSet,
    is_synchronized: bool,
    /// The runtime may have started or stopped a container while Topo was connecting.
    may_have_missed: bool,
}

impl Containers {
    pub fn new(strictest_mode: Option<CpuMode>, own_cpus: CpuSet) -> Self {
        Self {
            pods: BTreeMap::new(),
            containers: BTreeMap::new(),
            pod_cpus: BTreeMap::new(),
            kubelets_cpus: None,
            allocatable: CpuSet::default(),
            applied_rules: None,
            strictest_mode: strictest_mode.unwrap_or(CpuMode::Advisory),
            proven: own_cpus,
            is_synchronized: false,
            may_have_missed: false,
        }
    }

    /// Whether the runtime has ever said what runs.
    pub fn is_synchronized(&self) -> bool {
        self.is_synchronized
    }

    pub fn has_pod(&self, uid: &str) -> bool {
        self.pods.values().any(|pod| pod.uid == uid)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values()
    }

    /// The containers that run, each with its pod.
    pub fn running(&self) -> impl Iterator<Item = (&Pod, &Container)> {
        let running = self.containers.values().filter(|container| container.runs);
        running.filter_map(|container| Some((self.pods.get(&container.pod)?, container)))
    }

    /// Those that run, or are created and may start at any moment, each with its pod.
    fn live(&self) -> impl Iterator<Item = (&Pod, &Container)> {
        let all = self.containers.values();
        let all = all.filter_map(|container| Some((self.pods.get(&container.pod)?, container)));
        all.filter(|(pod, container)| container.runs || pod.created.is_some())
    }

    /// The IDs of the pairs that Topo has given to such containers.
    pub fn pairs_in_use(&self) -> impl Iterator<Item = String> {
        self.live().filter_map(|(_, it)| it.granted()).flatten()
    }

    /// A pair of this new container's on which another pod's container still runs. The kubelet
    /// hands a pair on as soon as its pod is deleted by force, which the table may not show yet.
    pub fn busy_pair(
        &mut self,
        pod: &Pod,
        new: &Container,
        table: &AllocationTable,
        rules: &Rules,
    ) -> Option<String> {
        let wanted = Vec::from_iter(new.manifest.as_ref()?.ids());
        let others = self
            .live()
            .filter(|(its, other)| its.uid != pod.uid && other.claims.is_disjoint(&new.claims));
        let busy = others.into_iter().find_map(|(_, other)| {
            // A pod that monitors GPUs has their files too, so files count only for a leftover.
            let counts = |id| other.granted().is_some() || table.leftovers.contains_key(id);
            let pairs = other.pairs(rules.topology);
            let shared = wanted.iter().find(|id| pairs.contains(id) && counts(*id));
            shared.cloned()
        });
        // Where it is cheap, the runtime is asked again, in case the container's end was missed.
        self.may_have_missed |= busy.is_some();
        busy
    }

    pub fn knows_kubelet(&self) -> bool {
        self.kubelets_cpus.is_some()
    }

    /// `allocatable` is empty unless the kubelet's CPU policy is static.
    pub fn hear_kubelet(
        &mut self,
        allocatable: CpuSet,
        pod_cpus: BTreeMap<(String, String), CpuSet>,
    ) {
        self.pod_cpus = pod_cpus;
        if !self.knows_kubelet() || self.allocatable != allocatable {
            (self.kubelets_cpus, self.allocatable) = (Some(allocatable.clone()), allocatable);
        }
        let explanation = if self.is_static() {
            CpusetOwner::Topo
        } else {
            CpusetOwner::OtherPlugin
        };
        for container in self.containers.values_mut() {
            if container.cpuset_owner == CpusetOwner::Unknown {
                container.cpuset_owner = explanation;
            }
        }
    }

    /// Takes in all that runs. Unless the connection `is_new`, what is still being created stays.
    pub fn synchronize(
        &mut self,
        pods: Vec<Pod>,
        found: Vec<Container>,
        is_new: bool,
        rules: &Rules,
    ) {
        if is_new {
            self.pods
                .retain(|id, _| pods.iter().any(|pod| pod.id == *id));
        }
        for pod in pods {
            self.admit(pod);
        }
        let mut before = std::mem::take(&mut self.containers);
        for container in found {
            let container = match before.remove(&container.id) {
                Some(known) => Container {
                    refused: known.sent.is_some() && known.expected() != container.cpu.cpuset,
                    sent: None,
                    cpu: container.cpu,
                    runs: container.runs,
                    contents: container.contents,
                    ..known
                },
                None => self.adopt(container, rules),
            };
            if container.runs {
                self.proven = self.proven.union(&container.cpu.cpuset.cpus);
            }
            self.containers.insert(container.id.clone(), container);
        }
        before.retain(|_, container| !is_new && !container.runs);
        self.containers.append(&mut before);
        // Until the runtime has this answer, it does not tell a new connection of a start.
        self.may_have_missed = is_new && self.containers.values().any(|container| !container.runs);
        self.is_synchronized = true;
        self.applied_rules = self.due(rules).map(|_| rules.enforcement.clone());
    }

    /// A pod keeps what it has been lent, also while none of its containers runs.
    pub fn keep_loans(&mut self, moved: &[NicAddress], with_ipvlan: &[String]) {
        for pod in self.pods.values_mut() {
            if with_ipvlan.contains(&pod.uid) {
                pod.network_mode = NetworkMode::Ipvlan;
            } else if pod.nics.keys().any(|nic| moved.contains(nic)) {
                pod.adopt_mode(NetworkMode::Move);
            }
        }
    }

    pub fn run_pod(&mut self, pod: Pod, rules: &Rules) {
        self.admit(pod).adopt_mode(rules.enforcement.network_mode);
    }

    pub fn stop_pod(&mut self, id: &str) {
        self.pods.remove(id);
        self.containers.retain(|_, container| container.pod != id);
    }

    /// A runtime that has restarted does not announce the end of older pods.
    pub fn forget_ended_pods(&mut self, is_listed: impl Fn(&Pod) -> bool) {
        let has_container = |id: &String| {
            self.containers
                .values()
                .any(|container| container.pod == *id)
        };
        self.pods
            .retain(|id, pod| is_listed(pod) || has_container(id));
    }

    /// Returns the changes to the new container, and to others.
    pub fn create(
        &mut self,
        pod: Pod,
        mut new: Container,
        rules: &Rules,
    ) -> (Option<Adjustment>, Vec<Update>) {
        let is_recorded = new.record.is_some();
        let came_with_cpus = !new.cpu.cpuset.cpus.is_empty();
        new.cpuset_owner = self.cpuset_owner(
            new.record
                .as_ref()
                .map_or(came_with_cpus, |record| record.preset),
        );
        let pod = self.admit(pod);
        if let Some(manifest) = &new.manifest {
            pod.adopt_mode(rules.enforcement.network_mode);
            pod.hold(manifest);
        }
        if pod.failed_creations.get(&new.name) >= Some(&FAILURES_BEFORE_YIELDING) {
            new.cpuset_owner = CpusetOwner::Yielded;
        }
        let id = new.id.clone();
        self.learn_pool(&new.cpu.cpuset.cpus);
        self.containers.insert(id.clone(), new);
        let adjustment = (!is_recorded).then(|| self.adjust(&id, rules)).flatten();
        (adjustment, self.updates(None, rules))
    }

    /// The kubelet wants to change a container. What it asks for passes unless an update says otherwise.
    pub fn update(&mut self, id: &str, asked: CpuSettings, rules: &Rules) -> Vec<Update> {
        if let Some(container) = self.containers.get_mut(id) {
            container.cpu.request = asked.request.or(container.cpu.request);
            container.cpu.limit = asked.limit.or(container.cpu.limit);
            container.sent = Some(asked.cpuset.over(&container.expected()));
        }
        self.updates(Some(id), rules)
    }

    pub fn stop(&mut self, id: &str, rules: &Rules) -> Vec<Update> {
        if let Some(container) = self
            .containers
            .remove(id)
            .filter(|container| container.runs)
        {
            self.learn_pool(&container.expected().cpus);
        }
        self.updates(None, rules)
    }

    /// This is all that is heard of one that never started, or that stopped while Topo was connecting.
    pub fn remove(&mut self, id: &str) {
        self.containers.remove(id);
    }

    pub fn created(&mut self, id: &str) {
        if let Some(container) = self.containers.get(id)
            && let Some(pod) = self.pods.get_mut(&container.pod)
        {
            pod.failed_creations.remove(&container.name);
        }
    }

    /// The runtime shows a container that it has updated, or `has_started`.
    pub fn observe(&mut self, id: &str, cpuset: Pinning, has_started: bool) {
        let is_static = self.is_static();
        let Some(container) = self.containers.get_mut(id) else {
            self.may_have_missed = true;
            return;
        };
        if container.cpuset_owner == CpusetOwner::Yielded && !is_static {
            container.cpuset_owner = if cpuset.cpus.is_empty() {
                CpusetOwner::Topo
            } else {
                CpusetOwner::Unknown
            };
        }
        if has_started {
            self.proven = self.proven.union(&cpuset.cpus);
        }
        (container.cpu.cpuset, container.sent, container.refused) = (cpuset, None, false);
        container.runs |= has_started;
    }

    /// Plugins that the runtime calls after Topo may have added to a container since its creation.
    pub fn observe_contents(&mut self, id: &str, read: impl FnOnce(Option<&Manifest>) -> Contents) {
        if let Some(container) = self.containers.get_mut(id) {
            container.contents = read(container.manifest.as_ref());
        }
    }

    /// Takes on a container that this process has not seen created.
    fn adopt(&mut self, mut container: Container, rules: &Rules) -> Container {
        let is_preset = match (&container.record, &container.manifest) {
            (Some(record), _) => record.preset,
            (None, Some(_)) => false,
            (None, None) if self.strictest_mode == CpuMode::Exclusive => false,
            (None, None) => !cpuset::could_be_topos(rules.topology, &container.cpu.cpuset.cpus),
        };
        container.cpuset_owner = self.cpuset_owner(is_preset);
        if let Some((pod, manifest)) = self
            .pods
            .get_mut(&container.pod)
            .zip(container.manifest.as_ref())
        {
            pod.hold(manifest);
            let recorded = container
                .record
                .as_ref()
                .map(AdjustmentRecord::network_mode);
            pod.adopt_mode(recorded.unwrap_or(rules.enforcement.network_mode));
        }
        container
    }

    fn cpuset_owner(&self, is_preset: bool) -> CpusetOwner {
        if is_preset && !self.is_static() {
            CpusetOwner::Unknown
        } else {
            CpusetOwner::Topo
        }
    }

    fn is_static(&self) -> bool {
        !self.allocatable.is_empty()
    }

    /// Remembers the reserved CPUs among these, since Topo may take them from every container that shows them.
    fn learn_pool(&mut self, cpus: &CpuSet) {
        if self.is_static() {
            self.kubelets_cpus = self.kubelets_cpus.as_ref().map(|known| known.union(cpus));
        }
    }

    fn admit(&mut self, mut pod: Pod) -> &mut Pod {
        if let Some(mut known) = self.pods.remove(&pod.id) {
            pod.pairs.append(&mut known.pairs);
            pod.nics.append(&mut known.nics);
            (pod.created, pod.stopped) = (known.created, known.stopped);
            (pod.network_mode, pod.failed_creations) = (known.network_mode, known.failed_creations);
        }
        self.pods.entry(pod.id.clone()).or_insert(pod)
    }
}

impl<'a> Rules<'a> {
    /// None on a node where nothing is enforced.
    pub fn of(inventory: &'a Inventory) -> Option<Self> {
        Some(Self {
            topology: &inventory.topology,
            enforcement: inventory.enforcement.as_ref()?,
        })
    }
}
