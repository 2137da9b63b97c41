//! Stand-ins for NVIDIA's user-space software on simulated machines.
//!
//! Built as a shared library, this crate is `libnvidia-ml.so.1`; its program is `nvidia-ctk`.
//! Both answer from the [`Facts`] that `topo-sim` writes into the machine's tree, and `topo-sim`
//! also builds and installs them.

mod facts;
mod nvml;

pub use facts::{Event, FACTS_FILE, Facts, GpuFacts, LinkEnd, Trouble, Usage, library_directory};

/// The file, from the machine's root, that says where that root lies on its node.
pub const HOST_PATH_FILE: &str = "etc/nvidia-stand-in/host-path";

/// The driver's libraries that are installed in [`library_directory`] and mounted in containers.
pub const LIBRARIES: [&str; 2] = ["libcuda.so.1", "libnvidia-ml.so.1"];
