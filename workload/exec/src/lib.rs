//! What `topo-exec` decides: a rank's pair, CPUs and variables, as a pure function of the
//! container's manifest, its cpuset and the environment.

mod binding;
mod cpus;
mod environment;
mod gpus;
mod manifest;
mod rank;
mod shares;
mod split;
mod ucx;

pub use binding::Binding;
pub use cpus::{Cpus, MAX_CPUS};
pub use environment::Environment;
pub use manifest::Manifest;
