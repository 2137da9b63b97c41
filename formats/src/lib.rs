//! Topo's settings, and the files and messages between the agent and the device plugin.

mod addresses;
mod allocations;
pub mod claims;
mod enforcement;
mod files;
mod health;
mod nics;
mod quantity;
mod resources;
mod settings;
mod store;

pub use addresses::{AddressPlan, AddressPool, AddressPools};
pub use allocations::{AllocationReport, AllocationTable, Leftover};
pub use enforcement::{CpuMode, Enforcement, Memlock, MemlockError, NetworkMode, RuntimeReport};
pub use files::{AgentState, Inventory, NodeFacts, NvidiaFacts, counter_file};
pub use health::Time;
pub use nics::{IpvlanHolders, Loan, MoveError, MoveErrors, MovedNics};
pub use quantity::thousandths;
pub use resources::{
    DEFAULT_RESOURCE, GPU_DRIVERS, NETWORK_ANNOTATIONS, is_vendor_resource, may_register,
};
pub use settings::{AllocatingNodes, Config, Settings, SettingsError};
pub use store::{StateFile, Store, StoreError, replace_file};
pub use topo_topology::DRA_DRIVER;
