//! Where the nodes' NICs are cabled.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topo_topology::fabric::{Cabling, Leaf};
use topo_topology::is_false;

/// Which leaf group to give in full.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupChoice {
    /// By default the first that has a wrong or dead cable, or else the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

/// The leaf groups, and the cables of one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FabricView {
    /// By name.
    pub groups: Vec<LeafGroup>,
    /// How many GPU nodes know no neighbour.
    pub silent_nodes: usize,
    /// The group that is given in full.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chosen: Option<String>,
    /// Its switches, by rail.
    pub leaves: Vec<Leaf>,
    /// Up to 256 of its nodes, those with a wrong or dead cable first.
    pub nodes: Vec<CabledNode>,
}

/// Nodes that share their leaves.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LeafGroup {
    /// The value of its nodes' label.
    pub name: String,
    /// Whether its leaves follow the rails.
    pub cabling: Cabling,
    /// How many nodes it has.
    pub nodes: usize,
    /// How many of their cables are wrong or dead.
    pub bad_cables: usize,
}

/// One node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CabledNode {
    /// Its name.
    pub name: String,
    /// Those of its compute NICs whose far end is known.
    pub cables: Vec<Cable>,
}

/// From a NIC to a switch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cable {
    /// The NIC's name.
    pub nic: String,
    /// The rail that the NIC should be on.
    pub rail: u32,
    /// The switch's name, or else its ID.
    pub switch: String,
    /// The switch's port.
    pub port: String,
    /// It has no link.
    #[serde(default, skip_serializing_if = "is_false")]
    pub down: bool,
    /// Where it belongs, if it ends on a wrong switch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub miscabled: Option<String>,
}
