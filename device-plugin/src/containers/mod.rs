//! The node's pods and containers as the runtime shows them, and what to change about them.

mod cpus;
mod network;
mod records;
mod report;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use topo_formats::{CpuMode, Enforcement, NetworkMode};
use topo_topology::{CpuSet, NicAddress, Topology};

use self::cpus::Plan;
use self::records::Preset;
pub use self::records::{Adjustment, Container, CpuSettings, Cpuset, Mark, Pod, Update, Wishes};

/// Two plugins that set one field fail the creation, and only one that is called earlier can be
/// seen. A single failure may have any cause.
const FAILURES_BEFORE_YIELDING: u32 = 2;

pub struct Rules<'a> {
    pub topology: &'a Topology,
    pub enforcement: &'a Enforcement,
}

/// What the kubelet does about CPUs.
#[derive(Debug, Clone, Default)]
pub struct KubeletCpus {
    /// Those that its static policy may give away. Empty under the policy `none`.
    pub allocatable: CpuSet,
    /// Those that it has given to one container alone.
    pub given: CpuSet,
}

pub struct Containers {
    pods: BTreeMap<String, Pod>,
    containers: BTreeMap<String, Container>,
    /// None until it has said.
    kubelet: Option<KubeletCpus>,
    /// Stays above the mode until everyone whom an earlier mode confined has their CPUs back.
    strictest_mode: CpuMode,
    /// The CPUs that a container has been seen to run on. A node's cgroups may allow no others.
    proven: CpuSet,
    is_synchronized: bool,
    /// The runtime has shown a container that was created while Topo was connecting.
    has_stranger: bool,
}

impl Containers {
    pub fn new(strictest_mode: Option<CpuMode>, own_cpus: CpuSet) -> Self {
        Self {
            pods: BTreeMap::new(),
            containers: BTreeMap::new(),
            kubelet: None,
            strictest_mode: strictest_mode.unwrap_or(CpuMode::Advisory),
            proven: own_cpus,
            is_synchronized: false,
            has_stranger: false,
        }
    }

    /// Whether the runtime has ever said what runs.
    pub fn is_synchronized(&self) -> bool {
        self.is_synchronized
    }

    pub fn hear_kubelet(&mut self, kubelet: KubeletCpus) {
        self.kubelet = Some(kubelet);
        let explanation = if self.is_static() {
            Preset::No
        } else {
            Preset::Foreign
        };
        for container in self.containers.values_mut() {
            if container.preset == Preset::Unexplained {
                container.preset = explanation;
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
                    ..known
                },
                None => self.adopt(container, rules),
            };
            self.containers.insert(
                container.id.clone(),
                Container {
                    exists: true,
                    ..container
                },
            );
        }
        before.retain(|_, container| !is_new && !container.exists);
        self.containers.append(&mut before);
        (self.is_synchronized, self.has_stranger) = (true, false);
    }

    /// A pod keeps what it has been lent, also while none of its containers runs.
    pub fn keep_loans(&mut self, moved: &BTreeSet<NicAddress>) {
        for pod in self.pods.values_mut() {
            pod.moves_nics |= pod.nics.keys().any(|nic| moved.contains(nic));
        }
    }

    pub fn run_pod(&mut self, pod: Pod, rules: &Rules) {
        self.admit(pod).moves_nics |= rules.moves_nics();
    }

    pub fn stop_pod(&mut self, id: &str) {
        self.pods.remove(id);
        self.containers.retain(|_, container| container.pod != id);
    }

    /// Returns the changes to the new container, and to others.
    pub fn create(
        &mut self,
        pod: Pod,
        mut new: Container,
        rules: &Rules,
    ) -> (Option<Adjustment>, Vec<Update>) {
        let is_marked = new.mark.is_some();
        let came_with_cpus = !new.cpu.cpuset.cpus.is_empty();
        new.preset = self.preset(new.mark.as_ref().map_or(came_with_cpus, |mark| mark.preset));
        let pod = self.admit(pod);
        pod.moves_nics |= new.manifest.is_some() && rules.moves_nics();
        new.manifest.iter().for_each(|manifest| pod.hold(manifest));
        let yields = pod.failed_creations.get(&new.name) >= Some(&FAILURES_BEFORE_YIELDING);
        if yields {
            new.preset = Preset::Foreign;
        }
        let id = new.id.clone();
        self.containers.insert(id.clone(), new);
        let adjustment = (!is_marked)
            .then(|| self.adjust(&id, yields, rules))
            .flatten();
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
        self.containers.remove(id);
        self.updates(None, rules)
    }

    /// The kernel has accepted these CPUs for a container.
    pub fn prove(&mut self, cpus: &CpuSet) {
        self.proven = self.proven.union(cpus);
    }

    /// The runtime shows a container that exists.
    pub fn observe(&mut self, id: &str, cpuset: Cpuset) {
        let Some(container) = self.containers.get_mut(id) else {
            self.has_stranger = true;
            return;
        };
        if cpuset.cpus.is_empty() {
            container.preset = Preset::No;
        }
        (container.cpu.cpuset, container.sent) = (cpuset, None);
        (container.exists, container.refused) = (true, false);
        if let Some(pod) = self.pods.get_mut(&container.pod) {
            pod.failed_creations.remove(&container.name);
        }
    }

    /// The changes that are due, which then count as sent. The runtime ignores one to a container
    /// that it is still creating, unless that is the `subject` of its call.
    pub fn updates(&mut self, subject: Option<&str>, rules: &Rules) -> Vec<Update> {
        let mode = Plan::new(self, rules).mode;
        self.strictest_mode = self.strictest_mode.max(mode);
        let Some(mut updates) = self.due(rules) else {
            return Vec::new();
        };
        if updates.is_empty()
            && self
                .containers
                .values()
                .all(|container| container.sent.is_none())
        {
            self.strictest_mode = mode;
        }
        updates.retain(|(id, change)| {
            let container = self.containers.get_mut(id);
            let container =
                container.filter(|container| container.exists || Some(id.as_str()) == subject);
            container
                .map(|container| container.sent = Some(change.over(&container.expected())))
                .is_some()
        });
        updates
    }

    /// Whether a change is due, or one that was sent has not been seen in force.
    pub fn needs_repair(&self, rules: &Rules) -> bool {
        let exists = |(id, _): &Update| {
            self.containers
                .get(id)
                .is_some_and(|container| container.exists)
        };
        self.has_stranger
            || self
                .containers
                .values()
                .any(|container| container.sent.is_some())
            || self
                .due(rules)
                .is_some_and(|updates| updates.iter().any(exists))
    }

    pub fn has_refusals(&self) -> bool {
        self.containers.values().any(|container| container.refused)
    }

    /// None while the kubelet's CPUs cannot be told from another plugin's.
    fn due(&self, rules: &Rules) -> Option<Vec<Update>> {
        let is_explained = |container: &Container| container.preset != Preset::Unexplained;
        self.kubelet
            .as_ref()
            .filter(|_| self.containers.values().all(is_explained))?;
        let plan = Plan::new(self, rules);
        let due = |container: &Container| Some((container.id.clone(), plan.change(container)?));
        Some(self.containers.values().filter_map(due).collect())
    }

    fn adjust(&mut self, id: &str, yields: bool, rules: &Rules) -> Option<Adjustment> {
        let container = self.containers.get(id)?;
        let plan = Plan::new(self, rules);
        let change = plan.change(container);
        let has_pairs = container.manifest.is_some();
        // A set that the kernel refuses fails a creation, but as a later update it does no harm.
        let is_safe = |change: &Cpuset| change.cpus.without(&self.proven).is_empty();
        if !has_pairs && !change.as_ref().is_some_and(is_safe) {
            return None;
        }
        let cpuset = change.unwrap_or_default();
        let is_runtimes = container
            .memlock
            .is_none_or(|limit| limit == rules.enforcement.inherited_memlock);
        let memlock = rules
            .enforcement
            .memlock
            .filter(|_| has_pairs && is_runtimes && !yields);
        let adjustment = Adjustment {
            mark: Mark {
                preset: container.preset != Preset::No,
                memlock,
                moves_nics: has_pairs && rules.moves_nics(),
            },
            cpus_variable: plan
                .own_cpus(container)
                .filter(|_| !container.sets_cpus_variable),
            cpuset,
            memlock,
        };
        let container = self.containers.get_mut(id)?;
        container.cpu.cpuset = adjustment.cpuset.over(&container.cpu.cpuset);
        container.mark = Some(adjustment.mark.clone());
        let failures = &mut self.pods.get_mut(&container.pod)?.failed_creations;
        *failures.entry(container.name.clone()).or_default() += 1;
        Some(adjustment)
    }

    /// Takes on a container that this process has not seen created.
    fn adopt(&mut self, mut container: Container, rules: &Rules) -> Container {
        let is_preset = match (&container.mark, &container.manifest) {
            (Some(mark), _) => mark.preset,
            (None, Some(_)) => false,
            (None, None) => !cpus::could_be_topos(rules.topology, &container.cpu.cpuset.cpus),
        };
        container.preset = self.preset(is_preset);
        if let Some((pod, manifest)) = self
            .pods
            .get_mut(&container.pod)
            .zip(container.manifest.as_ref())
        {
            pod.hold(manifest);
            pod.moves_nics |= container
                .mark
                .as_ref()
                .map_or(rules.moves_nics(), |mark| mark.moves_nics);
        }
        container
    }

    fn preset(&self, is_preset: bool) -> Preset {
        if is_preset && !self.is_static() {
            Preset::Unexplained
        } else {
            Preset::No
        }
    }

    fn is_static(&self) -> bool {
        self.kubelet
            .as_ref()
            .is_some_and(|kubelet| !kubelet.allocatable.is_empty())
    }

    fn admit(&mut self, mut pod: Pod) -> &mut Pod {
        if let Some(mut known) = self.pods.remove(&pod.id) {
            pod.pairs.append(&mut known.pairs);
            pod.nics.append(&mut known.nics);
            (pod.moves_nics, pod.failed_creations) = (known.moves_nics, known.failed_creations);
        }
        self.pods.entry(pod.id.clone()).or_insert(pod)
    }
}

impl Rules<'_> {
    fn moves_nics(&self) -> bool {
        self.enforcement.network_mode == NetworkMode::Move
    }
}
