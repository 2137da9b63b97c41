//! A picture of many nodes, with little on each.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topo_topology::is_false;
use topo_topology::samples::GpuState;

use super::{Name, Problem, Row};

/// The nodes of a scope, and what is wrong there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// How often agents sample. Absent while telemetry is off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sample_seconds: Option<u32>,
    /// The viewer may read only some namespaces, and sees only the nodes that their pods are on.
    pub restricted: bool,
    /// By name.
    pub nodes: Vec<NodeOutline>,
    /// The ways in which the nodes' GPUs are linked.
    pub wirings: Vec<Wiring>,
    /// Those of the jobs whose members work in step. Given for a job, and for up to 256 nodes.
    pub rails: Vec<Rail>,
    /// The worst 200, worst first.
    pub problems: Vec<Problem>,
    /// How many there are in all.
    pub problem_count: usize,
    /// The scope's pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<Row>,
}

/// One node that has GPUs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeOutline {
    /// Its name.
    pub name: String,
    /// The model of its first GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The name of the nodes that share its leaf switches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaf_group: Option<String>,
    /// Its agent is not ready, so its report may be out of date.
    #[serde(default, skip_serializing_if = "is_false")]
    pub stale: bool,
    /// Its agent should send samples, and does not.
    #[serde(default, skip_serializing_if = "is_false")]
    pub silent: bool,
    /// One of the scope's problems is on it, also one that is not among the worst.
    #[serde(default, skip_serializing_if = "is_false")]
    pub troubled: bool,
    /// A position in `wirings`.
    pub wiring: usize,
    /// In PCI order.
    pub gpus: Vec<GpuOutline>,
}

/// How a GPU stands. Every answer that has a GPU has this.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GpuStatus {
    /// Its state.
    pub state: GpuState,
    /// Its state is `free`, but no new pod can get it: its node is cordoned, or offers fewer pairs.
    #[serde(default, skip_serializing_if = "is_false")]
    pub not_offered: bool,
    /// What keeps it from new pods although it has no fault, such as `PairWithheld` or `DriverUpgrade`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub out_of_service: Option<Box<str>>,
}

impl GpuStatus {
    /// In a word or two, as the page's legend has it.
    pub fn name(&self) -> &'static str {
        match self.state {
            GpuState::Free | GpuState::NoData if self.out_of_service.is_some() => "out of service",
            GpuState::Free if self.not_offered => "not offered",
            GpuState::Free => "free",
            GpuState::NoData => "no data",
            GpuState::Abnormal => "abnormal",
            GpuState::Low => "low",
            GpuState::High => "high",
            GpuState::Hidden => "hidden",
        }
    }
}

/// One physical GPU.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GpuOutline {
    /// How it stands.
    #[serde(flatten)]
    pub status: GpuStatus,
    /// The share of time in which it ran kernels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub utilization_percent: Option<u8>,
    /// A warning or an error concerns it.
    #[serde(default, skip_serializing_if = "is_false")]
    pub warned: bool,
    /// It is outside the scope, though its node is in it.
    #[serde(default, skip_serializing_if = "is_false")]
    pub outside: bool,
    /// The same for those of a node's GPUs that one job holds, or one pod that works alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<usize>,
    /// Bit N is set if its link to GPU N carries traffic. Where the driver gives only a total, all bits are or none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub busy_links: Option<u32>,
    /// A NIC of its pair is down.
    #[serde(default, skip_serializing_if = "is_false")]
    pub nic_down: bool,
}

/// A node's NVLinks or xGMI links, by the GPUs' positions.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Wiring {
    /// `NVLink` or `xGMI`.
    pub name: String,
    /// The GPUs that are linked to switches.
    pub switched: Vec<usize>,
    /// Those that are linked to each other.
    pub direct: Vec<[usize; 2]>,
}

/// GPUs of one job on different nodes: two that its library connects, or else all that use one rail.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rail {
    /// Its JobTopology.
    pub job: Name,
    /// The rail's number, at the first GPU.
    pub rail: u32,
    /// The job's logs or counters show this connection.
    #[serde(default, skip_serializing_if = "is_false")]
    pub observed: bool,
    /// One GPU of each node: a position in `nodes`, and one in that node's `gpus`.
    pub gpus: Vec<[usize; 2]>,
}
