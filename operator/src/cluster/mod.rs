//! The operator's dealings with the API server.

mod claims;
mod election;
mod eviction;
mod gates;
mod lenient;
mod vendors;
mod watch;
mod webhook;
mod writer;

pub use election::{Election, Term, end_of};
pub use eviction::Evictor;
pub use vendors::Survey;
pub use watch::watch_all;
pub use webhook::Webhook;
pub use writer::{Failure, Writer};
