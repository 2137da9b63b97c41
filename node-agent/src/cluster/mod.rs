//! The agent's two dealings with the API server. Neither holds up the rest when it is down.

mod node;
mod publisher;

pub use node::{Nodes, watch_node};
pub use publisher::publish;
