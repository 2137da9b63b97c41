//! Labels and annotations on Nodes, pods and views.

use std::collections::{BTreeMap, BTreeSet};

use topo_topology::fabric::NodeWiring;
use topo_topology::{Topology, label_value};

/// Set to `true` by an admin to hand a node's GPUs over to Topo.
pub const ALLOCATE_LABEL: &str = "topo.io/allocate";

/// On a Node: who makes its GPUs.
pub const VENDOR_LABEL: &str = "topo.io/gpu-vendor";
/// On a Node: the model of its GPUs.
pub const MODEL_LABEL: &str = "topo.io/gpu-model";
/// On a Node: the name of the nodes that share its leaf switches.
pub const LEAF_GROUP_LABEL: &str = "topo.io/leaf-group";
/// Where Topograph and the clouds say the same.
const OTHER_LEAF_LABELS: [&str; 6] = [
    "fabric.topograph.run/tier-0",
    "network.topology.nvidia.com/leaf",
    "ib.coreweave.cloud/leafgroup",
    "topology.k8s.aws/network-node-layer-3",
    "cloud.google.com/gce-topology-subblock",
    "oci.oraclecloud.com/rdma.local_block_id",
];
/// Pods of one namespace with the same value are one job, whoever owns them.
pub const JOB_LABEL: &str = "topo.io/job";
/// On pods: `true` if they do not work in step, `false` if they do, whatever their owner's kind.
pub const INDEPENDENT_ANNOTATION: &str = "topo.io/independent";
/// The scheduling gate at which pods wait for a plan, and the annotation that gives them a mode of their own.
pub const PLACEMENT: &str = "topo.io/placement";
/// As a label or annotation of a pod or its namespace: `report` declines eviction for a fault.
pub const REMEDIATION: &str = "topo.io/remediation";
/// On a PodTopology: the name of its job's JobTopology.
pub const JOB_TOPOLOGY_LABEL: &str = "topo.io/jobtopology";

/// Every label that the agent derives from its machine, with its value on this node if it has one.
pub fn node_labels(topology: &Topology) -> BTreeMap<&'static str, Option<String>> {
    let gpu = topology.main_gpu();
    let paired_nics = topology.pairs.iter().flat_map(|pair| &pair.nics);
    let link_layers = paired_nics.filter_map(|nic| topology.machine.nic(nic)?.link_layer);
    let link_layer = match Vec::from_iter(BTreeSet::from_iter(link_layers))[..] {
        [] => None,
        [only] => Some(only.to_string()),
        _ => Some("mixed".to_owned()),
    };
    BTreeMap::from([
        (VENDOR_LABEL, gpu.map(|gpu| gpu.vendor.to_string())),
        (
            MODEL_LABEL,
            gpu.and_then(|gpu| label_value(gpu.model.as_ref()?)),
        ),
        ("topo.io/link-layer", link_layer),
        (
            "topo.io/worst-path",
            topology.worst_path().map(|path| path.to_string()),
        ),
    ])
}

/// The value of [`LEAF_GROUP_LABEL`] on a Node with these labels.
pub fn leaf_group(
    wiring: Option<&NodeWiring>,
    labels: &BTreeMap<String, String>,
) -> Option<String> {
    let of_others = || {
        OTHER_LEAF_LABELS
            .iter()
            .find_map(|key| labels.get(*key).filter(|it| !it.is_empty()))
    };
    wiring.map(|it| &it.leaf_group).or_else(of_others).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clouds_label_names_the_leaf_group_where_discovery_is_silent() {
        let labels = [(
            "topology.k8s.aws/network-node-layer-3".into(),
            "nn-1".into(),
        )]
        .into();
        let wiring = NodeWiring {
            leaf_group: "leaf-1".into(),
            ..NodeWiring::default()
        };
        assert_eq!(leaf_group(Some(&wiring), &labels).unwrap(), "leaf-1");
        assert_eq!(leaf_group(None, &labels).unwrap(), "nn-1");
        assert_eq!(leaf_group(None, &BTreeMap::new()), None);
    }

    #[test]
    fn any_model_name_becomes_a_valid_label_value() {
        assert_eq!(label_value("H100 80GB HBM3").unwrap(), "H100-80GB-HBM3");
        assert_eq!(label_value("(Radeon™) / Pro!").unwrap(), "Radeon-Pro");
        assert_eq!(label_value(&"x".repeat(99)).unwrap().len(), 63);
        assert_eq!(label_value("™"), None);
    }
}
