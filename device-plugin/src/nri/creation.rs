//! What a new container gets through the runtime: CPUs and limits, the rest of a claim's grant, the profiler.

use topo_formats::is_vendor_resource;
use topo_proto::nri::{Container, CreateContainerResponse, Mount, Sandbox, Variable};
use topo_topology::placement::PodPlan;
use topo_topology::{Manifest, named_rails};
use tracing::{info, warn};

use super::calls::Calls;
use super::messages;
use crate::dra::Claimed;
use crate::kubelet::checkpoint;

type Additions = (Vec<Variable>, Vec<Mount>);

impl Calls<'_> {
    pub(super) fn create(
        &self,
        sandbox: &Sandbox,
        mut container: Container,
    ) -> Result<CreateContainerResponse, String> {
        let pod = self.pod(sandbox, None);
        let claimed = self.claimed(&pod, &container);
        let (mut variables, mut mounts) = self.completion(claimed.as_ref(), &container);
        let assignment = |variable: &Variable| format!("{}={}", variable.name, variable.value);
        container.env.extend(variables.iter().map(assignment));
        let new = self.container(&container, &pod.uid, claimed, || {
            checkpoint::read(self.device_plugins)
        });
        check_plan(sandbox, &container, new.manifest.as_ref())?;
        let table = self.shared.table();
        if let Some(pair) = self
            .shared
            .with_rules(|known, rules| known.busy_pair(&pod, &new, &table, rules))
        {
            info!(
                sandbox.namespace,
                sandbox.name, container.name, pair, "must wait"
            );
            self.shared.follow_containers();
            return Err(format!(
                "Topo holds the container back until a deleted pod's container has left the pair {pair}"
            ));
        }
        let annotation = pod.annotations.collectives;
        // The runtime has added a vendor's claim by now, which the kubelet may list only later.
        let shows_gpus = new.manifest.is_some() || !new.contents.gpu_files.is_empty();
        let is_privileged = new.contents.verbs_files.is_none();
        let may_have_gpus = shows_gpus || is_privileged && annotation == Some(true);
        let (adjustment, updates) = self.change(|known, rules| known.create(pod, new, rules));
        let mut adjustment = adjustment.map(|adjustment| {
            let cpus = adjustment.cpuset.cpus.to_string();
            info!(
                sandbox.namespace,
                sandbox.name, container.name, cpus, "adjusted"
            );
            messages::adjustment(&container.id, adjustment)
        });
        if let Some((files, variable)) =
            self.profiling(sandbox, annotation, &container, may_have_gpus)
        {
            mounts.extend(files);
            variables.push(variable);
        }
        if !variables.is_empty() || !mounts.is_empty() {
            let adjustment = adjustment.get_or_insert_default();
            // The runtime refuses a variable that is set twice.
            variables.retain(|variable| adjustment.env.iter().all(|set| set.name != variable.name));
            adjustment.env.append(&mut variables);
            adjustment.mounts.append(&mut mounts);
        }
        Ok(CreateContainerResponse {
            adjustment,
            updates: messages::updates(updates).updates,
        })
    }

    fn completion(&self, claimed: Option<&Claimed>, container: &Container) -> Additions {
        let Some((claimed, inventory)) = claimed.zip(self.shared.inventory()) else {
            return Additions::default();
        };
        let completion = claimed.completion(self.shared.store.folder(), &inventory, container);
        completion
            .inspect_err(|error| warn!(container.name, "cannot apply the DRA claims: {error:#}"))
            .unwrap_or_default()
    }

    fn profiling(
        &self,
        sandbox: &Sandbox,
        annotation: Option<bool>,
        container: &Container,
        may_have_gpus: bool,
    ) -> Option<(Vec<Mount>, Variable)> {
        let is_due = self.profiler.is_wanted(sandbox, annotation, container)
            && (may_have_gpus || self.has_vendors_gpus(sandbox, container));
        if !is_due {
            return None;
        }
        let equipped = self
            .profiler
            .equip(self.shared.store.folder(), sandbox, container);
        let (mounts, variable) = equipped
            .inspect_err(|error| {
                warn!(
                    sandbox.namespace,
                    sandbox.name, "cannot add the profiler: {error:#}"
                )
            })
            .ok()?;
        Some((Vec::from_iter(mounts), variable))
    }

    fn has_vendors_gpus(&self, sandbox: &Sandbox, container: &Container) -> bool {
        let mut records = checkpoint::read(self.device_plugins).into_iter().flatten();
        records.any(|entry| {
            entry.pod_uid == sandbox.uid
                && entry.container == container.name
                && is_vendor_resource(&entry.resource)
        })
    }
}

/// Only a container's first start is refused, since rails may be numbered anew under a job that runs.
fn check_plan(
    sandbox: &Sandbox,
    container: &Container,
    manifest: Option<&Manifest>,
) -> Result<(), String> {
    let restarts = container
        .annotations
        .get("io.kubernetes.container.restartCount");
    let plan = sandbox.annotations.get(PodPlan::ANNOTATION);
    let plan = plan.and_then(|json| serde_json::from_str::<PodPlan>(json).ok());
    let rails = manifest
        .iter()
        .flat_map(|it| &it.pairs)
        .map(|pair| pair.rail);
    let rails = Vec::from_iter(rails);
    match plan.filter(|plan| plan.required && restarts.is_none_or(|count| count == "0")) {
        Some(plan) if !plan.allows(rails.iter().copied()) => Err(format!(
            "Topo does not start the container on {}, since its job requires {}",
            named_rails(&rails),
            named_rails(&plan.rails)
        )),
        _ => Ok(()),
    }
}
