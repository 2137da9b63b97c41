//! A container's devices, as a PodTopology shows them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::is_false;
use crate::{CpuSet, LinkLayer, NicAddress, PathClass, PciAddress, PinnedBy};

/// One container that holds GPUs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerView {
    /// Its name.
    pub name: String,
    /// It is an init container, and ends before the others start.
    #[serde(default, skip_serializing_if = "is_false")]
    pub init: bool,
    /// The resources that its GPUs came with.
    pub resources: Vec<String>,
    /// Its GPUs. Empty when another plugin's device IDs do not name them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuView>,
    /// The NICs that it can open, whether a GPU uses them or not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nics: Vec<NicView>,
    /// The NUMA nodes of its GPUs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub numa_nodes: Vec<u32>,
    /// The CPUs that it runs on. Absent when neither the runtime nor the kubelet says.
    #[serde(default, skip_serializing_if = "CpuSet::is_empty")]
    pub cpus: CpuSet,
    /// Who chose those CPUs: `topo`, `kubelet`, `other` (another NRI plugin) or `none`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned_by: Option<PinnedBy>,
}

/// One physical GPU, and its way to the network.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GpuView {
    /// Position among the node's GPUs in PCI order.
    pub index: u32,
    /// PCI address.
    pub address: PciAddress,
    /// Short model name, such as `MI300X`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The container's pairs on this GPU; several for partitions, none from another plugin.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pairs: Vec<String>,
    /// The NUMA node whose CPUs are nearest to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numa_node: Option<u32>,
    /// Addresses of the NICs that it uses: its own if the container has them and `NCCL_IB_HCA`
    /// allows them, or else the nearest of the rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nics: Vec<NicAddress>,
    /// What lies between it and those NICs, best first: `PIX`, `PXB`, `PHB`, `NODE`, `SYS`; or
    /// `Unknown`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathClass>,
    /// The rail of the first of those NICs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rail: Option<u32>,
    /// The nearest NVMe drive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nearest_drive: Option<DriveView>,
}

/// One NIC that a container can open.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NicView {
    /// Its address among the node's NICs.
    pub address: NicAddress,
    /// RDMA device name of the physical NIC, such as `mlx5_0`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rdma_device: Option<String>,
    /// PCI address of the SR-IOV virtual function, if the container has one and not the NIC itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub virtual_function: Option<PciAddress>,
    /// The resource that it came with. Absent if by other means, such as privileged mode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    /// The kind of fabric: `infiniband`, `ethernet` (RoCE) or `efa`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link_layer: Option<LinkLayer>,
    /// Its rate in Gb/s, when last seen up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate_gbps: Option<f64>,
    /// Its NUMA node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numa_node: Option<u32>,
    /// Position among the node's compute NICs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rail: Option<u32>,
    /// It carries no traffic now.
    #[serde(default, skip_serializing_if = "is_false")]
    pub down: bool,
}

impl NicView {
    /// Its RDMA name, or else its address.
    pub fn name(&self) -> String {
        let name = self.rdma_device.clone();
        name.unwrap_or_else(|| self.address.to_string())
    }
}

/// An NVMe drive, seen from a GPU.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DriveView {
    /// PCI address.
    pub address: PciAddress,
    /// Controller name, such as `nvme0`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// What lies between the GPU and the drive.
    pub path: PathClass,
}
