//! Which nodes a pod's selectors and tolerations allow, by the scheduler's rules.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::NodeRecord;

pub const HOSTNAME: &str = "kubernetes.io/hostname";
/// Each is tried on every node. A pod with more gets no plan.
const MAX_RULES: usize = 256;

/// Read from a pod's spec.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Constraints {
    pub node_selector: BTreeMap<String, String>,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub topology_spread_constraints: Vec<PodTerm>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Affinity {
    #[serde(rename = "nodeAffinity")]
    nodes: Rules<NodeSelector, NodePreference>,
    #[serde(rename = "podAffinity")]
    near: Rules<Vec<PodTerm>, PodPreference>,
    #[serde(rename = "podAntiAffinity")]
    apart: Rules<Vec<PodTerm>, PodPreference>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct Rules<Required: Default, Preferred: Default> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Required,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<Preferred>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NodeSelector {
    node_selector_terms: Vec<NodeTerm>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct NodePreference {
    weight: u32,
    preference: NodeTerm,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NodeTerm {
    match_expressions: Vec<Requirement>,
    /// Only the node's name can be such a field.
    match_fields: Vec<Requirement>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodPreference {
    pod_affinity_term: PodTerm,
}

/// Which pods it is about is left to the scheduler.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodTerm {
    topology_key: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    value: String,
    effect: String,
}

impl Taint {
    /// Kubernetes puts it on a node whose kubelet has gone silent.
    pub fn is_unreachable(&self) -> bool {
        self.key == "node.kubernetes.io/unreachable"
    }
}

/// How a pod asks to be kept apart from others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spread {
    None,
    OverNodes,
    /// Over zones or the like, which a plan would bring together.
    Wider,
}

/// Which of a node's traits count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Match {
    /// Also what the pod prefers most.
    Preferred,
    Required,
    /// Not the taints of a node that is cordoned or unwell for a time.
    Eventually,
}

impl Constraints {
    pub fn is_too_large(&self) -> bool {
        self.rules() > MAX_RULES
    }

    pub fn rules(&self) -> usize {
        let nodes = &self.affinity.nodes;
        let preferred = nodes.preferred.iter().map(|it| &it.preference);
        let terms = nodes.required.node_selector_terms.iter().chain(preferred);
        let rules = terms.map(|term| 1 + term.match_expressions.len() + term.match_fields.len());
        rules.sum::<usize>() + self.node_selector.len() + self.tolerations.len()
    }

    pub fn allow(&self, name: &str, node: &NodeRecord, how: Match) -> bool {
        let nodes = &self.affinity.nodes;
        let terms = &nodes.required.node_selector_terms;
        let is_harmless = |taint: &Taint| {
            taint.effect == "PreferNoSchedule" && how != Match::Preferred
                || taint.key.starts_with("node.kubernetes.io/") && how == Match::Eventually
                || self.tolerations.iter().any(|it| it.tolerates(taint))
        };
        let preferences = nodes.preferred.iter().filter(|_| how == Match::Preferred);
        self.node_selector
            .iter()
            .all(|(key, value)| node.label(key) == Some(value))
            && (terms.is_empty() || terms.iter().any(|term| term.matches(name, node)))
            && preferences
                .max_by_key(|it| it.weight)
                .is_none_or(|it| it.preference.matches(name, node))
            && node.taints.iter().all(is_harmless)
    }

    pub fn spread(&self) -> Spread {
        let apart = &self.affinity.apart;
        let preferred = apart.preferred.iter().map(|it| &it.pod_affinity_term);
        let terms = apart
            .required
            .iter()
            .chain(preferred)
            .chain(&self.topology_spread_constraints);
        let spreads = terms.map(|term| match term.topology_key.as_str() {
            HOSTNAME => Spread::OverNodes,
            _ => Spread::Wider,
        });
        spreads.max().unwrap_or(Spread::None)
    }

    pub fn has_pod_affinity(&self) -> bool {
        self.affinity.near != Rules::default()
    }

    /// Kueue names a node for each pod, so such a pod says nothing about its peers' nodes.
    pub fn name_a_node(&self) -> bool {
        self.node_selector.contains_key(HOSTNAME)
    }

    /// Takes back the requirement that Topo has added.
    pub fn unpin(&mut self, node: &str) {
        let terms = &mut self.affinity.nodes.required.node_selector_terms;
        for term in &mut *terms {
            term.match_fields.pop_if(|it| it.values.iter().eq([node]));
        }
        terms.retain(|term| *term != NodeTerm::default());
    }
}

impl NodeTerm {
    /// An empty one matches nothing.
    fn matches(&self, name: &str, node: &NodeRecord) -> bool {
        *self != Self::default()
            && self
                .match_expressions
                .iter()
                .all(|it| it.holds(node.label(&it.key)))
            && self.match_fields.iter().all(|it| it.holds(Some(name)))
    }
}

impl Requirement {
    fn holds(&self, value: Option<&str>) -> bool {
        let is_in = || value.is_some_and(|value| self.values.contains(value));
        let order = || {
            Some(
                value?
                    .parse::<i64>()
                    .ok()?
                    .cmp(&self.values.first()?.parse().ok()?),
            )
        };
        match self.operator.as_str() {
            "In" => is_in(),
            "NotIn" => !is_in(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order().is_some_and(|order| order.is_gt()),
            "Lt" => order().is_some_and(|order| order.is_lt()),
            _ => false,
        }
    }
}

impl Toleration {
    fn tolerates(&self, taint: &Taint) -> bool {
        let has_value = match self.operator.as_str() {
            "" | "Equal" => self.value == taint.value,
            operator => operator == "Exists",
        };
        has_value
            && (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn allows(spec: &Value, taints: &Value, how: Match) -> bool {
        let node =
            json!({"metadata": {"labels": {"pool": "a", "gpus": "8"}}, "spec": {"taints": taints}});
        let node = NodeRecord::new(&serde_json::from_value(node).unwrap());
        Constraints::deserialize(spec)
            .unwrap()
            .allow("n", &node, how)
    }

    #[test]
    fn selectors_and_affinities_match_as_for_the_scheduler() {
        let term = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        let named = |name| json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]});
        for (terms, expected) in [
            (json!([term("pool", "In", &["a", "b"])]), true),
            (json!([term("pool", "NotIn", &["a"])]), false),
            (json!([term("zone", "NotIn", &["a"])]), true),
            (json!([term("zone", "Exists", &[])]), false),
            (json!([term("zone", "DoesNotExist", &[])]), true),
            (json!([term("gpus", "Gt", &["4"])]), true),
            (json!([term("gpus", "Lt", &["8"])]), false),
            (json!([named("other"), named("n")]), true),
            (json!([named("other"), {}]), false),
        ] {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            let spec = json!({"affinity": {"nodeAffinity": required}});
            assert_eq!(
                allows(&spec, &json!([]), Match::Required),
                expected,
                "{terms}"
            );
        }
        assert!(!allows(
            &json!({"nodeSelector": {"pool": "b"}}),
            &json!([]),
            Match::Eventually
        ));
    }

    #[test]
    fn a_taint_counts_by_its_effect_and_whether_it_passes() {
        let outcomes = |key, effect, tolerations| {
            let (spec, taints) = (
                json!({"tolerations": tolerations}),
                json!([{"key": key, "value": "v", "effect": effect}]),
            );
            [Match::Preferred, Match::Required, Match::Eventually]
                .map(|how| allows(&spec, &taints, how))
        };
        assert_eq!(
            outcomes("gpu", "NoSchedule", json!([{"key": "gpu", "value": "w"}])),
            [false; 3]
        );
        assert_eq!(
            outcomes("gpu", "NoSchedule", json!([{"key": "gpu", "value": "v"}])),
            [true; 3]
        );
        assert_eq!(
            outcomes("gpu", "NoExecute", json!([{"operator": "Exists"}])),
            [true; 3]
        );
        assert_eq!(
            outcomes(
                "gpu",
                "NoExecute",
                json!([{"operator": "Exists", "effect": "NoSchedule"}])
            ),
            [false; 3]
        );
        assert_eq!(
            outcomes("gpu", "PreferNoSchedule", json!([])),
            [false, true, true]
        );
        assert_eq!(
            outcomes("node.kubernetes.io/not-ready", "NoSchedule", json!([])),
            [false, false, true]
        );
    }
}
