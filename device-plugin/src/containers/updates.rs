//! What the runtime is told to change, and whether anything is left to tell it.

use topo_formats::{CpuMode, NetworkMode};

use super::cpuset::CpuPlan;
use super::records::{Adjustment, AdjustmentRecord, Container, CpusetOwner, Pinning, Update};
use super::{Containers, Rules};

impl Containers {
    /// The changes that are due to containers that run, and to the `subject` of the runtime's call.
    /// They then count as sent.
    pub fn updates(&mut self, subject: Option<&str>, rules: &Rules) -> Vec<Update> {
        let mode = CpuPlan::new(self, rules).mode;
        self.strictest_mode = self.strictest_mode.max(mode);
        let Some(mut updates) = self.due(rules) else {
            return Vec::new();
        };
        if updates.is_empty() {
            self.strictest_mode = mode;
        }
        updates.retain(|(id, _)| self.runs(id) || Some(id.as_str()) == subject);
        for (id, change) in &updates {
            if let Some(container) = self.containers.get_mut(id) {
                container.sent = Some(change.over(&container.expected()));
            }
        }
        updates
    }

    /// Whether a change is due, or one that was sent has not been seen in force.
    pub fn needs_repair(&self, rules: &Rules) -> bool {
        let is_unseen = |container: &Container| container.sent.is_some();
        self.may_have_missed || self.containers.values().any(is_unseen) || self.has_due(rules)
    }

    /// Whether a change is due because the settings have changed, or have yet to be applied at all.
    pub fn lags_the_rules(&self, rules: &Rules) -> bool {
        self.applied_rules.as_ref() != Some(rules.enforcement) && self.has_due(rules)
    }

    /// Whether containers without pairs may have been kept off some CPUs.
    pub fn confines_others(&self) -> bool {
        self.strictest_mode == CpuMode::Exclusive
    }

    pub fn has_refusals(&self) -> bool {
        self.containers.values().any(|container| container.refused)
    }

    fn has_due(&self, rules: &Rules) -> bool {
        self.due(rules)
            .is_some_and(|updates| updates.iter().any(|(id, _)| self.runs(id)))
    }

    fn runs(&self, id: &str) -> bool {
        self.containers
            .get(id)
            .is_some_and(|container| container.runs)
    }

    /// None while the kubelet's CPUs cannot be told from another plugin's.
    pub(super) fn due(&self, rules: &Rules) -> Option<Vec<Update>> {
        let is_explained = |container: &Container| container.cpuset_owner != CpusetOwner::Unknown;
        self.kubelets_cpus
            .as_ref()
            .filter(|_| self.containers.values().all(is_explained))?;
        let plan = CpuPlan::new(self, rules);
        let due = |container: &Container| Some((container.id.clone(), plan.change(container)?));
        Some(self.containers.values().filter_map(due).collect())
    }

    /// The changes to a container that is being created.
    pub(super) fn adjust(&mut self, id: &str, rules: &Rules) -> Option<Adjustment> {
        let container = self.containers.get(id)?;
        let plan = CpuPlan::new(self, rules);
        let change = plan.change(container);
        let has_pairs = container.manifest.is_some();
        // A set that the kernel refuses fails a creation, but as a later update it does no harm.
        let is_safe = |change: &Pinning| change.cpus.without(&self.proven).is_empty();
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
            .filter(|_| has_pairs && is_runtimes);
        let network_mode = self.pods.get(&container.pod).map(|pod| pod.network_mode);
        let adjustment = Adjustment {
            record: AdjustmentRecord {
                preset: container.cpuset_owner == CpusetOwner::Unknown,
                memlock,
                moves_nics: has_pairs && network_mode == Some(NetworkMode::Move),
                ipvlan: has_pairs && network_mode == Some(NetworkMode::Ipvlan),
                pairs: container.granted().unwrap_or_default(),
            },
            cpus_variable: plan
                .own_cpus(container)
                .filter(|_| !container.sets_cpus_variable),
            cpuset,
            memlock,
        };
        let container = self.containers.get_mut(id)?;
        container.cpu.cpuset = adjustment.cpuset.over(&container.cpu.cpuset);
        container.record = Some(adjustment.record.clone());
        let failures = &mut self.pods.get_mut(&container.pod)?.failed_creations;
        *failures.entry(container.name.clone()).or_default() += 1;
        Some(adjustment)
    }
}
