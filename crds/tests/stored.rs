//! Objects that released versions have stored must keep opening whole. Never edit the samples.
#![cfg(test)]

use serde::Serialize;
use serde_json::Value;
use topo_crds::{JobTopology, NodeTopology, PodTopology};

fn assert_whole(object: impl Serialize, text: &str) {
    let object = serde_json::to_string(&object).unwrap();
    // The API server writes 16.0 as 16.
    let object = object.replace(".0,", ",").replace(".0}", "}");
    let parse = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    assert_eq!(parse(&object)["status"], parse(text)["status"]);
}

#[test]
fn a_node_topology_of_v1alpha1_opens_whole() {
    let text = include_str!("v1alpha1/nodetopology.json");
    assert_whole(NodeTopology::parse(text).unwrap(), text);
}

#[test]
fn the_views_of_v1alpha1_open_whole() {
    let text = include_str!("v1alpha1/podtopology.json");
    assert_whole(serde_json::from_str::<PodTopology>(text).unwrap(), text);
    let text = include_str!("v1alpha1/jobtopology.json");
    assert_whole(serde_json::from_str::<JobTopology>(text).unwrap(), text);
}
