//! The agent's dealings with the API server. None holds up the rest when it is down.

mod events;
mod node;
mod publisher;
mod samples;

pub use events::{Outbox, send_events};
pub use node::{Nodes, watch_node};
pub use publisher::publish;
pub use samples::{Destination, send_samples};
