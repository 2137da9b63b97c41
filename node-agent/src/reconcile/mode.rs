//! Whether this node hands out pairs.
//!
//! Two allocators on one GPU double-book it, and a vendor's plugin that is restarting looks like
//! one that is gone. So a node that has ever had one needs an admin's word. So does a new node in a
//! cluster that has one anywhere, since a vendor's plugin may register seconds after Topo.

use std::collections::BTreeSet;

use topo_crds::ALLOCATE_LABEL;
use topo_formats::{
    AgentState, AllocatingNodes, AllocationTable, NodeFacts, Settings, is_vendor_resource,
    may_register,
};
use topo_topology::join;
use topo_uplink::VendorSurvey;

use crate::status::ObserveReason;

/// The other GPU allocators that the Node or the kubelet shows, with or without capacity.
pub fn traces(node: &NodeFacts, settings: &Settings, at_kubelet: &BTreeSet<String>) -> Vec<String> {
    let on_node = node
        .resources
        .keys()
        .filter(|name| is_vendor_resource(name));
    let others = on_node
        .chain(at_kubelet)
        .filter(|name| !is_own(settings, name));
    others.cloned().collect()
}

fn is_own(settings: &Settings, resource: &str) -> bool {
    resource == settings.resource_name && may_register(resource, settings.api)
}

/// `state` holds every trace seen so far.
pub fn observe_reason(
    node: &NodeFacts,
    settings: &Settings,
    state: &AgentState,
    table: &AllocationTable,
    survey: Option<&VendorSurvey>,
) -> Option<ObserveReason> {
    let (ever, at_kubelet) = (&state.other_allocators, &table.other_allocators);
    let older_pods_are_known = table.answered || state.allocating || ever.is_empty();
    let own = &settings.resource_name;
    let others: Vec<&String> = ever.iter().filter(|name| !is_own(settings, name)).collect();
    let is_active =
        |name: &&&String| at_kubelet.contains(**name) || node.resources.get(**name) == Some(&true);
    let active = join(others.iter().filter(is_active), " and ");
    let label = node
        .labels
        .get(ALLOCATE_LABEL)
        .map(|value| value.to_ascii_lowercase());
    let add_label = format!("label the node {ALLOCATE_LABEL}=true");

    let (reason, message) = match label.as_deref() {
        Some("true") if active.is_empty() && older_pods_are_known => return None,
        Some("true") if active.is_empty() => (
            "AwaitingKubelet",
            "The kubelet has not yet reported which GPUs existing pods hold.".to_owned(),
        ),
        Some("true") => (
            "OtherAllocator",
            format!(
                "Another plugin offers the GPUs as {active}. Switch it off on this node; the kubelet \
             takes 5 minutes to set its capacity to 0."
            ),
        ),
        Some(other) => (
            "Disabled",
            format!("{ALLOCATE_LABEL} is {other:?}. To offer pairs, set it to true."),
        ),
        None if !active.is_empty() => (
            "OtherAllocator",
            format!(
                "Another plugin offers the GPUs as {active}. To offer pairs, switch it off on this \
             node and {add_label}."
            ),
        ),
        None if !others.is_empty() => (
            "AwaitingLabel",
            format!(
                "Another plugin has offered the GPUs as {}, and may come back. If it is off for good, \
             {add_label}.",
                join(&others, " and ")
            ),
        ),
        None if is_vendor_resource(own) => (
            "AwaitingLabel",
            format!(
                "The vendor's plugin may use the name {own} too. Once none runs on this node, {add_label}."
            ),
        ),
        None if settings.allocating_nodes == AllocatingNodes::Labelled => (
            "AwaitingLabel",
            format!("allocation.nodes is labelled. To offer pairs, {add_label}."),
        ),
        None if state.allocating => return None,
        None => match survey {
            None => (
                "AwaitingOperator",
                format!(
                    "Topo's operator has not said yet whether the cluster has another GPU allocator. To offer pairs without waiting, {add_label}."
                ),
            ),
            Some(survey) => (
                "AwaitingLabel",
                format!(
                    "The cluster has {}, so another plugin may come to this node. If none will, {add_label}.",
                    survey.found.as_ref()?
                ),
            ),
        },
    };
    Some(ObserveReason { reason, message })
}

#[cfg(test)]
mod tests {
    use topo_formats::Config;

    use super::*;

    fn reason(
        settings: &str,
        label: Option<&str>,
        resources: &[(&str, bool)],
    ) -> Option<&'static str> {
        let node = NodeFacts {
            labels: label
                .map(|value| (ALLOCATE_LABEL.into(), value.into()))
                .into_iter()
                .collect(),
            resources: resources
                .iter()
                .map(|&(name, active)| (name.into(), active))
                .collect(),
            ..NodeFacts::default()
        };
        let config = Config::parse(settings.as_bytes()).unwrap();
        let settings = config.for_node(&node.labels).unwrap();
        let ever = traces(&node, &settings, &BTreeSet::new())
            .into_iter()
            .collect();
        let state = AgentState {
            other_allocators: ever,
            ..AgentState::default()
        };
        let report = AllocationTable {
            answered: true,
            ..AllocationTable::default()
        };
        observe_reason(
            &node,
            &settings,
            &state,
            &report,
            Some(&VendorSurvey::default()),
        )
        .map(|observe_reason| observe_reason.reason)
    }

    #[test]
    fn a_node_with_no_trace_of_another_allocator_allocates_unless_told_not_to() {
        assert_eq!(reason("{}", None, &[("nvidia.com/hostdev", true)]), None);
        assert_eq!(reason("{}", Some("false"), &[]), Some("Disabled"));
        let labelled = r#"{"allocation": {"nodes": "labelled"}}"#;
        assert_eq!(reason(labelled, None, &[]), Some("AwaitingLabel"));
        assert_eq!(reason(labelled, Some("True"), &[]), None);
    }

    #[test]
    fn a_handover_needs_both_the_label_and_no_capacity() {
        let gpus = |active| [("nvidia.com/gpu", active)];
        assert_eq!(reason("{}", None, &gpus(true)), Some("OtherAllocator"));
        assert_eq!(
            reason("{}", Some("true"), &gpus(true)),
            Some("OtherAllocator")
        );
        assert_eq!(reason("{}", None, &gpus(false)), Some("AwaitingLabel"));
        assert_eq!(reason("{}", Some("true"), &gpus(false)), None);
    }

    #[test]
    fn a_handover_waits_to_hear_of_older_pods_but_a_reboot_does_not() {
        let node = NodeFacts {
            labels: [(ALLOCATE_LABEL.into(), "true".into())].into(),
            ..NodeFacts::default()
        };
        let settings = Config::default().for_node(&node.labels).unwrap();
        let reason = |allocating| {
            let state = AgentState {
                other_allocators: ["amd.com/gpu".into()].into(),
                allocating,
                ..AgentState::default()
            };
            observe_reason(&node, &settings, &state, &AllocationTable::default(), None)
                .map(|found| found.reason)
        };
        assert_eq!(
            [reason(false), reason(true)],
            [Some("AwaitingKubelet"), None]
        );
    }

    #[test]
    fn a_new_node_waits_for_the_survey_and_in_a_vendors_cluster_for_the_label() {
        let (node, table) = (NodeFacts::default(), AllocationTable::default());
        let settings = Config::default().for_node(&node.labels).unwrap();
        let reason = |allocating, survey: Option<VendorSurvey>| {
            let state = AgentState {
                allocating,
                ..AgentState::default()
            };
            observe_reason(&node, &settings, &state, &table, survey.as_ref())
                .map(|found| found.reason)
        };
        let found = || {
            Some(VendorSurvey {
                found: Some("a ClusterPolicy".into()),
            })
        };
        assert_eq!(
            [reason(false, None), reason(false, found())],
            [Some("AwaitingOperator"), Some("AwaitingLabel")]
        );
        assert_eq!([reason(true, None), reason(true, found())], [None, None]);
    }

    #[test]
    fn under_the_vendors_name_the_label_alone_decides() {
        let settings = r#"{"resourceName": "amd.com/gpu"}"#;
        assert_eq!(reason(settings, None, &[]), Some("AwaitingLabel"));
        assert_eq!(
            reason(settings, Some("true"), &[("amd.com/gpu", true)]),
            None
        );
    }

    #[test]
    fn on_dra_capacity_under_the_vendors_name_is_the_vendors() {
        let settings = r#"{"resourceName": "amd.com/gpu", "allocation": {"api": "dra"}}"#;
        let with_capacity = |active| reason(settings, Some("true"), &[("amd.com/gpu", active)]);
        assert_eq!(with_capacity(true), Some("OtherAllocator"));
        assert_eq!(with_capacity(false), None);
    }
}
