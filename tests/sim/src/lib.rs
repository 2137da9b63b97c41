//! Simulated GPU machines for Topo's tests and demo.
//!
//! A [`Description`] says what a machine holds. Rendering it writes the `sys/`, `proc/` and `dev/`
//! trees that Linux and the vendors' drivers would show, for Topo's host root setting to point at.
//!
//! ```
//! use topo_sim::{Description, Options};
//!
//! let mut machine = Description::named("pcie-4gpu-2nic")?;
//! machine.device_mut("17:00.0")?.driver = Some("vfio-pci".into());
//!
//! let root = tempfile::tempdir()?;
//! machine.render(root.path(), &Options::default())?;
//! assert!(!root.path().join("proc/driver/nvidia/gpus/0000:17:00.0").exists());
//! # anyhow::Ok(())
//! ```

mod activity;
mod corpus;
mod description;
pub mod failure_log;
mod from_machine;
mod nccl_log;
mod random;
mod render;
mod stand_ins;
pub mod training;

pub use activity::{Activity, Work};
pub use corpus::{corpus, corpus_machines};
pub use description::*;
pub use nccl_log::NcclLog;
pub use random::random_machine;
pub use render::{DEVICE_MAJOR, Options};
pub use stand_ins::install_nvidia_stand_ins;
pub use topo_nvidia_stand_in::{Event, Trouble};
