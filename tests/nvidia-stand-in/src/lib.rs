//! Stand-ins for NVIDIA's user-space software on simulated machines.

mod facts;

pub use facts::{FACTS_FILE, Facts, GpuFacts, LinkEnd, library_directory};
