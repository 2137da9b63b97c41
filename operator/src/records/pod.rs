//! What is kept of a pod.

use std::net::IpAddr;
use std::sync::Arc;

use topo_collectives::evidence::Failure;
use topo_crds::MemberPhase;
use topo_formats::NETWORK_ANNOTATIONS;
use topo_topology::alignment::PodSpec;

use super::pod_status::{Condition, deleted, seconds};
use super::{Gate, Load, PodFields, Scheduling, declines_eviction};
use crate::settings::Settings;
use crate::workload::Lineage;

/// No list of a node's devices is longer. It is for all of a pod's variables together.
const MAX_VARIABLES: usize = 4096;
/// As many as a view lists.
const MAX_CONTAINERS: usize = 64;

#[derive(Debug)]
pub enum PodRecord {
    Agent(Agent),
    Workload(Box<Pod>),
    /// Any other pod that takes some of a node.
    Other(Load),
}

/// Topo's own pod on a node.
#[derive(Debug, PartialEq, Eq)]
pub struct Agent {
    pub node: Arc<str>,
    pub is_ready: bool,
    pub load: Option<Load>,
}

/// A pod that asks for a device, or waits at Topo's gate.
#[derive(Debug, PartialEq, Eq)]
pub struct Pod {
    pub uid: String,
    pub node: Option<Arc<str>>,
    pub phase: MemberPhase,
    /// In seconds, as the next four are.
    pub created: i64,
    /// When its kubelet took it on.
    pub started: Option<i64>,
    /// When it ended or was told to.
    pub ended: Option<i64>,
    pub deleted: Option<i64>,
    /// None unless a container with devices runs.
    pub running_since: Option<i64>,
    pub failure: Option<Box<Failure>>,
    /// Its condition `PairFaulty`.
    pub pair_faulty: Option<Box<topo_crds::Condition>>,
    pub declines_eviction: bool,
    pub address: Option<IpAddr>,
    /// Otherwise only its node can tell whether its devices are GPUs.
    pub asks_for_gpus: bool,
    pub spec: PodSpec,
    pub lineage: Lineage,
    pub load: Option<Load>,
    pub scheduling: Scheduling,
}

impl PodRecord {
    pub fn load(&self) -> Option<&Load> {
        match self {
            Self::Agent(agent) => agent.load.as_ref(),
            Self::Workload(pod) => pod.load.as_ref(),
            Self::Other(load) => Some(load),
        }
    }

    /// None for a pod that is of no interest.
    pub fn new(fields: PodFields, settings: &Settings) -> Option<Self> {
        let PodFields {
            metadata,
            spec,
            status,
        } = &fields;
        let node = spec
            .node_name
            .as_deref()
            .filter(|name| !name.is_empty())
            .map(Arc::from);
        if settings.is_agent(&metadata.namespace, &metadata.labels) {
            let is_ready =
                |condition: &Condition| condition.kind == "Ready" && condition.status == "True";
            let is_ready = status.conditions.iter().any(is_ready);
            return Some(Self::Agent(Agent {
                node: node?,
                is_ready,
                load: fields.load(),
            }));
        }
        let init = spec
            .init_containers
            .iter()
            .map(|container| (container, !container.is_sidecar()));
        let all = init.chain(spec.containers.iter().map(|container| (container, false)));
        let holders = Vec::from_iter(all.filter(|(container, _)| {
            container.devices().next().is_some() || !container.resources.claims.is_empty()
        }));
        if holders.is_empty() && fields.gate() == Gate::None {
            return fields.load().map(Self::Other);
        }
        let mut devices = holders
            .iter()
            .flat_map(|(container, _)| container.devices());
        let mut room = MAX_VARIABLES;
        // Init containers come first, and matter least.
        let kept = holders.iter().rev().take(MAX_CONTAINERS);
        let mut containers =
            Vec::from_iter(kept.map(|&(container, init)| container.spec(init, spec, &mut room)));
        containers.reverse();
        let has_devices = |name: &str| holders.iter().any(|(container, _)| container.name == name);
        let has_network = |key: &&str| metadata.annotations.contains_key(*key);
        Some(Self::Workload(Box::new(Pod {
            uid: metadata.uid.clone(),
            node,
            phase: fields.phase(),
            created: metadata.creation_timestamp.as_ref().map_or(0, seconds),
            started: status.start_time.as_ref().map(seconds),
            ended: status.ended(metadata),
            deleted: deleted(metadata),
            running_since: status.running_since(metadata, has_devices),
            failure: status.failure(metadata, has_devices).map(Box::new),
            pair_faulty: status.pair_faulty().map(Box::new),
            declines_eviction: declines_eviction(metadata),
            address: status.address.parse().ok(),
            asks_for_gpus: devices.any(|name| settings.is_gpu_resource(name)),
            spec: PodSpec {
                // A claim may be on a network driver, which brings its interface along.
                reaches_host_nics: spec.host_network
                    || NETWORK_ANNOTATIONS.iter().any(has_network)
                    || !spec.resource_claims.is_empty(),
                containers,
            },
            lineage: Lineage::new(metadata, spec.pod_group()),
            load: fields.load(),
            scheduling: fields.scheduling(),
        })))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_huge_pod_is_kept_small_at_the_cost_of_its_init_containers() {
        let container = |name: String| {
            json!({
                "name": name,
                "env": [{"name": "NCCL_IB_HCA", "value": "x".repeat(1000)}],
                "resources": {"limits": {"amd.com/gpu": "1"}},
            })
        };
        let init = Vec::from_iter((0..500).map(|at| container(format!("init-{at}"))));
        let spec = json!({"initContainers": init, "containers": [container("main".into())]});
        let fields = json!({"metadata": {"namespace": "ml"}, "spec": spec}).to_string();
        let record = PodRecord::new(serde_json::from_str(&fields).unwrap(), &Settings::default());
        let Some(PodRecord::Workload(pod)) = record else {
            panic!("{record:?}");
        };
        let containers = &pod.spec.containers;
        let with_variables = containers.iter().filter(|it| !it.variables.is_empty());
        assert_eq!((containers.len(), with_variables.count()), (64, 4));
        assert_eq!(
            (&*containers[63].name, containers[63].variables.len()),
            ("main", 1)
        );
    }

    fn pod(annotations: serde_json::Value, mut spec: serde_json::Value) -> Box<Pod> {
        spec["containers"] =
            json!([{"name": "main", "resources": {"limits": {"amd.com/gpu": "1"}}}]);
        let fields =
            json!({"metadata": {"namespace": "ml", "annotations": annotations}, "spec": spec});
        match PodRecord::new(
            serde_json::from_value(fields).unwrap(),
            &Settings::default(),
        ) {
            Some(PodRecord::Workload(pod)) => pod,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn only_an_init_container_that_always_restarts_is_a_sidecar() {
        let is_init = ["Always", "Never", "OnFailure"].map(|policy| {
            let init =
                json!({"restartPolicy": policy, "resources": {"limits": {"amd.com/gpu": "1"}}});
            pod(json!({}), json!({"initContainers": [init]}))
                .spec
                .containers[0]
                .init
        });
        assert_eq!(is_init, [false, true, true]);
    }

    #[test]
    fn a_pod_needs_the_most_that_its_containers_ask_for_at_once() {
        let asking = |cpus: &str, policy| json!({"resources": {"requests": {"cpu": cpus}}, "restartPolicy": policy});
        let cpus = |init| {
            let needs = pod(
                json!({}),
                json!({"initContainers": init, "overhead": {"cpu": "1"}}),
            )
            .scheduling
            .needs;
            needs.unwrap().requests.count("cpu")
        };
        assert_eq!(cpus([asking("2", "Always"), asking("4", "Never")]), 7);
        assert_eq!(cpus([asking("4", "Never"), asking("2", "Always")]), 5);
    }

    #[test]
    fn each_of_kubernetes_own_pod_groups_is_a_job_apart_from_kueues() {
        let job = |annotations, spec| {
            let (pod, owner) = (pod(annotations, spec), crate::workload::pod_owner("a", "1"));
            pod.lineage.membership(owner, |_, _| None).unwrap()
        };
        let kueue = job(json!({"kueue.x-k8s.io/pod-group-name": "x"}), json!({}));
        let replica =
            |key| json!({"workloadRef": {"name": "x", "podGroup": "w", "podGroupReplicaKey": key}});
        let mut names = std::collections::BTreeSet::from([kueue.job]);
        for spec in [
            json!({"schedulingGroup": {"podGroupName": "x"}}),
            replica("0"),
            replica("1"),
        ] {
            let own = job(json!({}), spec);
            assert_eq!(
                (&*own.workload.group, own.coupling),
                ("scheduling.k8s.io", kueue.coupling)
            );
            assert!(own.job.starts_with("podgroup-x-") && names.insert(own.job));
        }
    }
}
