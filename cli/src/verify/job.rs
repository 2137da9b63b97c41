//! The Job at one end of a measurement.

use serde_json::{Value, json};
use topo_crds::VENDOR_LABEL;
use topo_topology::{GpuVendor, LinkLayer, join};

use super::rails::End;

const SCRIPT: &str = include_str!("measure.sh");

pub enum Role<'a> {
    /// It receives.
    Server,
    /// It sends.
    Client {
        server: &'a str,
        /// How many further times it tries to reach the server.
        waits: u32,
        /// Its exit status if a rail fails.
        on_failure: u8,
    },
}

impl Role<'_> {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Client { .. } => "client",
        }
    }
}

/// The script's arguments at `end`, for rails that both have.
pub fn arguments(end: &End, other: &End, rails: impl IntoIterator<Item = u32>) -> Vec<String> {
    let argument = |number: u32| {
        let (own, gbps) = (&end.rails[&number], other.rails[&number].gbps);
        format!(
            "{number}:{}:{}:{}:{}",
            own.gpu,
            own.nic,
            own.port,
            own.gbps.max(gbps)
        )
    };
    rails.into_iter().map(argument).collect()
}

/// Its pod takes all of the node's healthy pairs.
pub fn manifest(
    name: &str,
    labels: &Value,
    role: &Role,
    end: &End,
    arguments: &[String],
    image: &str,
) -> Value {
    let gpu_flag = if end.vendor == GpuVendor::Amd {
        "--use_rocm"
    } else {
        "--use_cuda"
    };
    let flags = [
        end.needs_dma_buf.then(|| format!("{gpu_flag}_dmabuf")),
        end.has_data_direct.then(|| "--use_data_direct".to_owned()),
        (end.link_layer == Some(LinkLayer::Efa))
            .then(|| "--connection=SRD --gid-index=0".to_owned()),
    ];
    let (server, waits, on_failure) = match *role {
        Role::Server => ("", 0, 0),
        Role::Client {
            server,
            waits,
            on_failure,
        } => (server, waits, on_failure),
    };
    let container = json!({
        "name": role.name(),
        "image": image,
        "command": ["sh", "-c", SCRIPT, "measure"],
        "args": arguments,
        "env": [
            {"name": "SERVER", "value": server},
            {"name": "WAITS", "value": waits.to_string()},
            {"name": "ON_FAILURE", "value": on_failure.to_string()},
            {"name": "GPU_FLAG", "value": gpu_flag},
            {"name": "FLAGS", "value": join(flags.into_iter().flatten(), " ")},
        ],
        "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}},
        "resources": {"limits": {&end.resource: end.pairs}},
    });
    let mut pod = json!({
        "restartPolicy": "Never",
        // The shell ignores the signal to end, and has nothing to save.
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": false,
        // RoCE needs the NICs' interfaces.
        "hostNetwork": !matches!(end.link_layer, Some(LinkLayer::Infiniband | LinkLayer::Efa)),
        "dnsPolicy": "ClusterFirstWithHostNet",
        "nodeSelector": {VENDOR_LABEL: end.vendor},
        // A node under test is often tainted or cordoned.
        "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
        "containers": [container],
    });
    if let Some(node) = &end.node {
        pod["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}],
        }}});
    }
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {"backoffLimit": 0, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}
