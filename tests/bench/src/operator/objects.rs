//! Kubernetes' own objects, about as large as real ones.

use serde_json::{Value, json};
use topo_crds::node_labels;
use topo_formats::DEFAULT_RESOURCE;
use topo_testbed::NAMESPACE;
use topo_topology::Topology;

use super::api::controlled_by;
use super::fleet::{Fault, GPUS_PER_NODE, Kind, Node, Pod, Workload};

pub const CONTAINER: &str = "main";
pub const NIC_RESOURCE: &str = "rdma/hca";
pub const TEMPLATE_HASH: &str = "7c9d8f6b54";
pub const LONG_AGO: &str = "2025-01-01T00:00:00Z";
const DIGEST: &str = "5f70bf18a086007016e948b04aed3b82103a36bea41755b6cddfaf10ace3c6ef";

pub fn node(node: &Node, topology: &Topology) -> Value {
    let mut labels = json!({
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "kubernetes.io/hostname": node.name(),
        "node.kubernetes.io/instance-type": "gpu-8x",
        "topology.kubernetes.io/region": "north",
        "topology.kubernetes.io/zone": "north-a",
        "topo.io/rack": node.rack(),
    });
    for (key, value) in node_labels(topology) {
        labels[key] = value.unwrap_or_default().into();
    }
    let room =
        json!({"cpu": "224", "memory": "2Ti", "pods": "110", node.resource(): GPUS_PER_NODE});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node.name(), "labels": labels},
        "status": {
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "InternalIP", "address": address(node, 0)}],
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    })
}

/// A NodeTopology with no status yet.
pub fn node_topology(stored_node: &Value) -> Value {
    json!({
        "apiVersion": "topo.io/v1alpha1",
        "kind": "NodeTopology",
        "metadata": {
            "name": stored_node["metadata"]["name"],
            "ownerReferences": controlled_by(stored_node),
        },
    })
}

pub fn agent(node: &Node, daemon_set: &Value) -> Value {
    let name = node.agent();
    let mut pod = bound(
        daemon_set["spec"]["template"].clone(),
        NAMESPACE,
        name,
        node,
    );
    pod["metadata"]["ownerReferences"] = controlled_by(daemon_set);
    pod
}

pub fn workload(workload: &Workload) -> Value {
    let (name, size) = (&workload.name, workload.size);
    let selector = json!({"matchLabels": {"app.kubernetes.io/name": name}});
    let (version, kind, mut spec) = match workload.kind {
        Kind::Job => (
            "batch/v1",
            "Job",
            json!({"completionMode": "Indexed", "completions": size, "parallelism": size}),
        ),
        Kind::Deployment => (
            "apps/v1",
            "Deployment",
            json!({"replicas": size, "selector": selector}),
        ),
        Kind::StatefulSet => (
            "apps/v1",
            "StatefulSet",
            json!({"replicas": size, "selector": selector, "serviceName": name}),
        ),
    };
    spec["template"] = template(workload);
    json!({
        "apiVersion": version,
        "kind": kind,
        "metadata": {"namespace": workload.namespace, "name": name},
        "spec": spec,
    })
}

pub fn replica_set(deployment: &Workload, stored: &Value) -> Value {
    let mut set = workload(deployment);
    set["kind"] = "ReplicaSet".into();
    set["metadata"]["name"] = deployment.replica_set().into();
    set["metadata"]["ownerReferences"] = controlled_by(stored);
    set
}

pub fn pod(node: &Node, pod: &Pod, workload: &Workload) -> Value {
    let (name, rank) = (workload.pod_name(pod), pod.rank.to_string());
    let mut object = bound(template(workload), &workload.namespace, name.clone(), node);
    let metadata = &mut object["metadata"];
    metadata["ownerReferences"] = workload.owners.clone();
    match workload.kind {
        Kind::Job => {
            let index = "batch.kubernetes.io/job-completion-index";
            metadata["annotations"][index] = rank.clone().into();
            metadata["labels"][index] = rank.into();
            metadata["labels"]["batch.kubernetes.io/job-name"] = workload.name.clone().into();
        }
        Kind::Deployment => metadata["labels"]["pod-template-hash"] = TEMPLATE_HASH.into(),
        Kind::StatefulSet => {
            metadata["labels"]["apps.kubernetes.io/pod-index"] = rank.into();
            metadata["labels"]["statefulset.kubernetes.io/pod-name"] = name.into();
        }
    }
    if pod.fault == Some(Fault::WrongVariable)
        && let Some(env) = object["spec"]["containers"][0]["env"].as_array_mut()
    {
        env.push(json!({"name": "NCCL_IB_HCA", "value": "mlx5_99"}));
    }
    object
}

/// The status of a stored pod once it runs and is ready.
pub fn running(pod: &Value, node: &Node) -> Value {
    let conditions = [
        "PodReadyToStartContainers",
        "Initialized",
        "Ready",
        "ContainersReady",
        "PodScheduled",
    ];
    let conditions = conditions
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": LONG_AGO}));
    let containers = pod["spec"]["containers"].as_array().into_iter().flatten();
    let containers = containers.map(|container| {
        json!({
            "name": container["name"],
            "image": container["image"],
            "imageID": format!("registry.example/images@sha256:{DIGEST}"),
            "containerID": format!("containerd://{DIGEST}"),
            "ready": true,
            "started": true,
            "restartCount": 0,
            "state": {"running": {"startedAt": LONG_AGO}},
        })
    });
    json!({
        "phase": "Running",
        "conditions": conditions,
        "containerStatuses": Vec::from_iter(containers),
        "hostIP": address(node, 0),
        "podIP": address(node, 1),
        "qosClass": pod["status"]["qosClass"],
        "startTime": LONG_AGO,
    })
}

fn address(node: &Node, host: u8) -> String {
    format!(
        "10.{}.{}.{host}",
        node.number / 256 % 256,
        node.number % 256
    )
}

fn bound(mut template: Value, namespace: &str, name: String, node: &Node) -> Value {
    template["apiVersion"] = "v1".into();
    template["kind"] = "Pod".into();
    template["metadata"]["namespace"] = namespace.into();
    template["metadata"]["name"] = name.into();
    template["spec"]["nodeName"] = node.name().into();
    template
}

fn template(workload: &Workload) -> Value {
    let (name, gpus) = (&workload.name, workload.gpus_per_pod);
    let mut limits = json!({
        "cpu": gpus * 12,
        "memory": format!("{}Gi", gpus * 200),
        workload.resource: gpus,
    });
    if workload.resource != DEFAULT_RESOURCE {
        limits[NIC_RESOURCE] = gpus.into();
    }
    let env = [
        ("HF_HOME", "/models/cache"),
        ("MASTER_ADDR", name),
        ("MASTER_PORT", "29500"),
        ("NCCL_DEBUG", "WARN"),
        ("NCCL_SOCKET_IFNAME", "eth0"),
        ("OMP_NUM_THREADS", "12"),
        (
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            "http://collector.metrics:4317",
        ),
        ("PYTHONUNBUFFERED", "1"),
    ];
    json!({
        "metadata": {
            "labels": {
                "app.kubernetes.io/name": name,
                "app.kubernetes.io/part-of": workload.namespace,
                "app.kubernetes.io/version": "2.14.0",
            },
            "annotations": {
                "k8s.v1.cni.cncf.io/networks": "fabric/rails",
                "prometheus.io/scrape": "true",
            },
        },
        "spec": {
            "restartPolicy": if workload.kind == Kind::Job { "Never" } else { "Always" },
            "containers": [{
                "name": CONTAINER,
                "image": format!("registry.example/{}/runner:2.14.0", workload.namespace),
                "command": ["python", "-m", "runner"],
                "args": [format!("--model=/models/{name}"), "--precision=bf16", "--batch=64"],
                "env": env.map(|(name, value)| json!({"name": name, "value": value})),
                "ports": [{"name": "http", "containerPort": 8000}],
                "readinessProbe": {"httpGet": {"path": "/health", "port": "http"}},
                "resources": {"limits": limits},
                "volumeMounts": [
                    {"name": "models", "mountPath": "/models"},
                    {"name": "shm", "mountPath": "/dev/shm"},
                ],
            }],
            "tolerations": [{"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}],
            "volumes": [
                {"name": "models", "persistentVolumeClaim": {"claimName": "models"}},
                {"name": "shm", "emptyDir": {"medium": "Memory"}},
            ],
        },
    })
}
