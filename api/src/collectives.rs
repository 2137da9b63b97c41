//! A job's communicators.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topo_collectives::Communicator;
use topo_collectives::verdict::Verdict;

/// What its logs and counters show now, and its last verdicts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Collectives {
    /// In the order in which they were made.
    pub communicators: Vec<Communicator>,
    /// The latest first.
    pub verdicts: Vec<Verdict>,
    /// Why no communicator is known, if none is. With `communicator`, which of its ranks do not take part.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// A part of them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Selection {
    /// The communicator at this position alone comes with members, rings, trees and links.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub communicator: Option<usize>,
    /// Only this channel's ring, tree and links. A large job needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<u32>,
}
