//! All that is known of a GPU, a node or a job.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topo_crds::{Eviction, JobPlacement};
use topo_topology::alignment::Alignment;
use topo_topology::health::DeviceHealth;
use topo_topology::samples::{GpuSample, PortSample, Traffic};
use topo_topology::{CpuSet, GpuVendor, NicAddress, PathClass, PciAddress, Topology, is_false};

use super::{GpuStatus, PodName, Problem};

/// One physical GPU, with its NICs and who holds it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LiveGpu {
    /// Its node.
    pub node: String,
    /// Position among the node's GPUs in PCI order.
    pub index: u32,
    /// PCI address.
    pub address: PciAddress,
    /// Who makes it.
    pub vendor: GpuVendor,
    /// Short model name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// On-board memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// How it stands.
    #[serde(flatten)]
    pub status: GpuStatus,
    /// The codes of the faults and warnings that concern it.
    pub findings: Vec<String>,
    /// The pods that hold it.
    pub pods: Vec<PodName>,
    /// The NICs that its pod uses for it, or else its pair's.
    pub nics: Vec<LiveNic>,
    /// The rail of the first of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rail: Option<u32>,
    /// What lies between it and them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathClass>,
    /// Its latest sample, unless that is old.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sample: Option<GpuSample>,
    /// Its last minutes. Given with a job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
}

/// One RDMA NIC.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LiveNic {
    /// Its address.
    pub address: NicAddress,
    /// Its RDMA name, or else its address.
    pub name: String,
    /// It carries no traffic now.
    #[serde(default, skip_serializing_if = "is_false")]
    pub down: bool,
    /// Its rate when last seen up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate_gbps: Option<f64>,
    /// The traffic of all its ports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
    /// Their latest samples, unless those are old.
    pub ports: Vec<PortSample>,
}

/// Up to five minutes of samples since the pod started, the oldest first. The lists have one length.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// When each was taken.
    pub seconds_ago: Vec<u32>,
    /// The GPU's utilisation.
    pub utilization_percent: Vec<Option<u8>>,
    /// The bytes a second that its NICs sent.
    pub network_tx: Vec<Option<u64>>,
}

/// Some of a scope's GPUs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GpuList {
    /// How often agents sample. Absent while telemetry is off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sample_seconds: Option<u32>,
    /// How many the scope has.
    pub total: usize,
    /// Those that were asked for: 1,000 unless a lower limit is given.
    pub gpus: Vec<LiveGpu>,
}

/// The inside of a node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeDetail {
    /// Its name.
    pub name: String,
    /// The Node's provider ID, or without one its machine's UUID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<String>,
    /// Its hardware and pairs as in its NodeTopology, without cores, bridges, device files, findings
    /// and reasons.
    pub topology: Topology,
    /// By PCI function, its links from the CPU down. Each is its port, if it has one, and the switch or device below.
    pub pcie_links: BTreeMap<String, Vec<Vec<PciAddress>>>,
    /// In PCI order.
    pub gpus: Vec<LiveGpu>,
    /// By address.
    pub nics: Vec<LiveNic>,
    /// The devices that have had faults. A viewer of some namespaces gets those of their pods.
    pub device_health: Vec<DeviceHealth>,
    /// The pods that hold its GPUs.
    pub pods: Vec<PodShare>,
    /// The node's and its pods', worst first.
    pub problems: Vec<Problem>,
}

/// What one pod has of a node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodShare {
    /// The pod.
    pub pod: PodName,
    /// The verdict on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alignment: Option<Alignment>,
    /// The verdict on its job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_alignment: Option<Alignment>,
    /// The IDs of its pairs. With GPUs from another plugin, those of all the pairs that have them.
    pub pairs: Vec<String>,
    /// Its GPUs.
    pub gpus: Vec<PciAddress>,
    /// The NICs that they use.
    pub nics: Vec<NicAddress>,
    /// The CPUs that it is pinned to.
    #[serde(default, skip_serializing_if = "CpuSet::is_empty")]
    pub cpus: CpuSet,
}

/// A job, with some of its members.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobDetail {
    /// The workload's kind.
    pub kind: String,
    /// The workload's name.
    pub workload: String,
    /// `Pending`, `Running` or `Finished`.
    pub phase: String,
    /// The verdict on it.
    pub alignment: Alignment,
    /// The kind of the worst verdict on its collectives, as in the JobTopology's summary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<String>,
    /// Its members each work alone, and are not compared.
    pub independent: bool,
    /// The rails that any member uses.
    pub rails: Vec<u32>,
    /// The median over its GPUs of their utilisation in the last minute, if they all work in step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usual_utilization_percent: Option<u8>,
    /// Its pods that Topo has set out to evict for a fault, the latest first.
    pub evictions: Vec<Eviction>,
    /// What became of Topo's plan for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<JobPlacement>,
    /// Its verdicts, its evictions and its devices' faults: the last 50, the latest first.
    pub timeline: Vec<JobEvent>,
    /// How many members it has.
    pub total: usize,
    /// Those that were asked for: 128 unless a lower limit is given.
    pub members: Vec<JobMember>,
}

/// Something that has happened to a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobEvent {
    /// When it began, in the form of RFC 3339.
    pub since: String,
    /// When it ended. Absent while it goes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// A verdict's kind, a fault's cause, or `Evicted`.
    pub code: String,
    /// What happened.
    pub message: String,
    /// The pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// Its node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

/// One pod of a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobMember {
    /// The pod's name.
    pub pod: String,
    /// Its index in the job, or in its group. This is not a rank of NCCL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// Its replica of a LeaderWorkerSet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<u32>,
    /// As in the JobTopology.
    pub phase: String,
    /// Its node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The rails that it has, or has had.
    pub rails: Vec<u32>,
    /// The node that Topo planned for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub planned_node: Option<String>,
    /// The rails that Topo planned for it.
    pub planned_rails: Vec<u32>,
    /// The codes of the job's findings that it causes.
    pub findings: Vec<String>,
    /// The GPUs that it holds now.
    pub gpus: Vec<LiveGpu>,
}
