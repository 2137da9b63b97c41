//! A real Kubernetes cluster in Linux namespaces, and images to run on it.
//!
//! A cluster is a *hub*, which runs the control plane, and any number of *nodes*, each with a
//! kubelet and containerd. Every such [`Host`] has namespaces and cgroups of its own, and no route
//! to the real machine or beyond. It takes root on x86-64, with Linux 5.11 and glibc 2.34 or later.
//!
//! ```no_run
//! use topo_rig::Cluster;
//!
//! let cluster = Cluster::up("example", &["worker-1", "worker-2"])?;
//! println!("{}", cluster.kubectl(["get", "nodes"])?);
//! Cluster::down("example")?;
//! # anyhow::Ok(())
//! ```

mod cluster;
mod directories;
mod images;
mod linux;
pub mod nccl;
mod profiler_caller;
mod progress;
mod tls;
mod tools;
mod wait;

pub use cluster::{Cluster, Daemon, Host, KUBELET_DROP_INS, MACHINE_ROOT};
pub use images::{BUSYBOX_IMAGE, NCCL_IMAGE, build_nccl_image, image_with_a_shell};
pub use profiler_caller::build_profiler_caller;
pub use tools::{Tools, Versions, cached, debian_mirror};
use topo_image::digest;
pub use topo_image::{
    Build, Image, Profile, Run, TOPO_IMAGE, build_cli, build_profiler, build_topo_image, cargo,
    files, sha256, workspace,
};
pub use wait::wait_for;
