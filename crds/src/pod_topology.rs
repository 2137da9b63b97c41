//! The PodTopology.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topo_topology::alignment::{Alignment, PodView};
use topo_topology::{Code, CpuSet, Finding, PathClass, ranges};

use crate::object::{cell, count, object};

object! {
    /// The GPUs, NICs and CPUs that one pod has got, and whether they belong together. It is named
    /// after its pod and owned by it, and only the operator writes it.
    PodTopology("podtopologies", NamespaceResourceScope) {
        /// The pod's devices as its node last reported them. An unknown value is absent.
        status: PodTopologyStatus
    }
}

/// A pod's devices as its node last reported them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct PodTopologyStatus {
    /// The pod's node.
    pub node: String,
    /// The name of the JobTopology that it is a member of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// Its devices and the verdict on them.
    #[serde(flatten)]
    pub view: PodView,
    /// The figures that `kubectl get` shows. They count all, also what is cut from the lists.
    pub summary: PodSummary,
}

impl PodTopologyStatus {
    /// A status with its summary.
    pub fn new(node: String, job: Option<String>, view: PodView) -> Self {
        let (gpus, nics) = (view.gpus(), view.used_nics());
        let cpus: CpuSet = view.workers().map(|container| &container.cpus).collect();
        let is_known = !gpus.is_empty();
        let hides_nics = |finding: &Finding| Code::NicsUnknown.matches(finding);
        let summary = PodSummary {
            gpus: is_known.then(|| count(gpus.len())),
            nics: (!nics.is_empty() || is_known && !view.findings.iter().any(hides_nics))
                .then(|| count(nics.len())),
            rails: cell(ranges(gpus.iter().filter_map(|gpu| gpu.rail))),
            numa_nodes: cell(ranges(gpus.iter().filter_map(|gpu| gpu.numa_node))),
            worst_path: PathClass::worst(gpus.iter().filter_map(|gpu| gpu.path)),
            cpus: cell(cpus.to_string()),
            reason: reason(view.alignment, &view.findings),
        };
        Self {
            node,
            job,
            view,
            summary,
        }
    }
}

pub(crate) fn reason(alignment: Alignment, findings: &[Finding]) -> Option<String> {
    let first = findings.first().filter(|_| alignment != Alignment::Aligned);
    first.map(|finding| finding.code.clone())
}

/// A pod in a few figures.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSummary {
    /// How many physical GPUs it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus: Option<u32>,
    /// How many NICs they use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nics: Option<u32>,
    /// Their rails, such as `0-3`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rails: Option<String>,
    /// Their NUMA nodes, such as `0-1`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numa_nodes: Option<String>,
    /// The worst known path from a GPU to its NIC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worst_path: Option<PathClass>,
    /// The CPUs that its containers with GPUs run on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<String>,
    /// The code of its worst problem, unless it is aligned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}
