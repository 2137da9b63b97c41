//! Topo's settings, the files that the agent and the device plugin keep on a node, and the types
//! of the operator's HTTP API.

pub mod api;
pub mod claims;
mod enforcement;
mod files;
mod health;
mod resources;
mod serving;
mod settings;
mod store;

pub use enforcement::{CpuMode, Enforcement, Memlock, MemlockError, NetworkMode, RuntimeReport};
pub use files::{Holdings, Inventory, Memory, MovedNics, NodeFacts, NvidiaFacts, counter_file};
pub use health::Time;
pub use resources::{
    DEFAULT_RESOURCE, DRA_DRIVER, GPU_DRIVERS, NETWORK_ANNOTATIONS, is_vendor_resource,
    may_register,
};
pub use serving::{METRICS_TYPE, listen};
pub use settings::{AllocatingNodes, Config, Settings, SettingsError};
pub use store::{StateFile, Store, StoreError, replace_file};
