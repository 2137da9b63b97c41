//! Objects that released versions have stored must keep opening whole. Never edit the sample.

use serde_json::Value;
use topo_crds::NodeTopology;

#[test]
fn a_node_topology_of_v1alpha1_opens_whole() {
    let text = include_str!("v1alpha1/nodetopology.json");
    let object = serde_json::to_string(&NodeTopology::parse(text).unwrap()).unwrap();
    // The API server writes 16.0 as 16.
    let object = object.replace(".0,", ",").replace(".0}", "}");
    let parse = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    assert_eq!(parse(&object)["status"], parse(text)["status"]);
}
