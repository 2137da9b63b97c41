//! What a node's conditions say about Topo's own installation.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Client, Resource};
use serde::de::IgnoredAny;
use topo_crds::{Condition, Mode, NodeTopologyStatus};
use topo_formats::is_vendor_resource;
use topo_topology::Severity::{Error, Warning};
use topo_topology::{Code, Finding, LinkLayer};

use crate::cluster::{for_each, for_each_of};

const SUBJECT: &str = "topo";
const READ_LOG: &str = "Find Topo's pod on the node with `kubectl get pods -A -o wide -l app.kubernetes.io/name=topo`, and read its events and log.";

/// The node's own findings and those of its installation, worst first.
pub fn with_own(status: &NodeTopologyStatus) -> Vec<Finding> {
    let mut findings = status.topology.machine.findings.clone();
    findings.extend(status.conditions.iter().filter_map(finding));
    findings.sort();
    findings
}

fn finding(condition: &Condition) -> Option<Finding> {
    let (severity, code, fix) = match condition.reason.as_str() {
        "AgentFailing" | "AgentNotReady" => (Error, Code::AgentNotReady, Some(READ_LOG)),
        "Uninstalled" => return Some(uninstalled()),
        "NotRegistered" => (
            Error,
            Code::NotRegistered,
            Some("Check kubelet.devicePluginsDir, or for DRA kubelet.podResourcesDir."),
        ),
        // Their messages end in what to do.
        "StateUnreadable" | "StateUnwritable" => (Error, Code::StateUnusable, None),
        "NriUnavailable" => (Warning, Code::NriUnavailable, None),
        "OtherCpuPlugin" => (Warning, Code::OtherCpuPlugin, None),
        "OtherAllocator" => (Warning, Code::OtherAllocator, None),
        _ => return None,
    };
    let parts = fix
        .map(|fix| (condition.message.as_str(), fix))
        .or(condition.message.rsplit_once(". "));
    Some(match parts {
        Some((message, fix)) => severity
            .finding(code, SUBJECT, format!("{}.", message.trim_end_matches('.')))
            .fix(fix),
        None => severity.finding(code, SUBJECT, &condition.message),
    })
}

/// Whether a vendor's plugin or labels show that the node has GPUs.
pub fn shows_gpus(node: &Node) -> bool {
    let capacity = node
        .status
        .iter()
        .flat_map(|status| status.capacity.iter().flatten());
    let labels = node.metadata.labels.iter().flatten().map(|(key, _)| key);
    capacity
        .map(|(name, _)| name)
        .chain(labels)
        .any(|name| is_vendor_resource(name))
}

/// Whether the cluster has none of Topo's DaemonSets. False if they cannot be listed.
pub async fn is_uninstalled(client: &Client) -> bool {
    let own = ListParams::default().labels("app.kubernetes.io/name=topo");
    let (url, mut is_empty) = (DaemonSet::url_path(&(), None), true);
    let listed = for_each_of(client, &url, own, |_: IgnoredAny| is_empty = false).await;
    matches!(listed, Ok(Some(()))) && is_empty
}

pub fn leaves_roce_to_others(status: &NodeTopologyStatus) -> bool {
    let topology = &status.topology;
    let mut nics = topology
        .pairs
        .iter()
        .flat_map(|pair| &pair.nics)
        .filter_map(|nic| topology.machine.nic(nic));
    status.mode == Some(Mode::Allocating)
        && status.network_mode.is_none()
        && nics.any(|nic| nic.link_layer == Some(LinkLayer::Ethernet))
}

/// Whether Multus has a network to attach. False if that cannot be listed.
pub async fn has_site_networks(client: &Client) -> bool {
    let (url, mut is_found) = (
        "/apis/k8s.cni.cncf.io/v1/network-attachment-definitions",
        false,
    );
    let listed = for_each(client, url, |_: IgnoredAny| is_found = true).await;
    listed.is_ok() && is_found
}

pub fn roce_not_set_up() -> Finding {
    let message = "Its NICs are RoCE, and nothing gives a pod an interface on them. A job without hostNetwork will fall back to TCP, or fail.";
    Warning.finding(Code::RoceNotSetUp, SUBJECT, message).fix(
        "Upgrade the chart with `--set network.mode=ipvlan --set 'network.ranges[0].cidr=198.18.0.0/16'`, \
         with a range that neither the rails nor your pods, Services or nodes use, or with `--set network.mode=move`.",
    )
}

pub fn uninstalled() -> Finding {
    let message = "Topo is uninstalled, so this node's report is out of date.";
    Error
        .finding(Code::AgentNotReady, SUBJECT, message)
        .fix("Install Topo again, or delete its CustomResourceDefinitions.")
}

pub fn agent_missing() -> Finding {
    let message =
        "No agent has reported on this node. It offers no pairs, and nothing on it is checked.";
    let fix = format!(
        "{READ_LOG} If the node has no such pod, check the chart's nodeSelector and tolerations."
    );
    Warning
        .finding(Code::AgentMissing, SUBJECT, message)
        .fix(fix)
}
