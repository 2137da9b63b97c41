//! Reads a machine and decides what goes with what. No Kubernetes, no drivers, no async.
//!
//! [`read`] gives a [`Machine`]; [`Layout::plan`] binds its GPUs to NICs and CPUs, and
//! [`Layout::topology`] lists the pairs; [`choose`] picks some; a [`Grant`] is what a container
//! gets for them, and [`confinement`] says on which CPUs it runs. [`alignment`] judges what pods and
//! jobs have got, and [`samples`] how they use it. [`checks`] judges how the machine is set up.
//! [`placement`] finds the nodes and rails for a whole job, and [`fabric`] the leaves that the rails end on.

pub mod alignment;
mod allocation;
pub mod checks;
mod choose;
pub mod confinement;
mod cpuset;
mod derive;
pub mod export;
pub mod fabric;
mod finding;
mod gpu;
mod grant;
pub mod health;
mod hop;
mod machine;
mod nic;
mod path;
mod pci;
pub mod pin;
pub mod placement;
mod platform;
mod policy;
pub mod read;
pub mod samples;
mod text;
mod topology;
mod variables;

pub use allocation::{
    Allocation, AllocationApi, DRA_DRIVER, GivenNic, PinnedBy, double_booked, mark_double_bookings,
};
pub use choose::{ChooseError, choose, explain};
pub use cpuset::CpuSet;
pub use derive::Layout;
pub use finding::{Code, Finding, Severity};
pub use gpu::{Gpu, GpuVendor, Interconnect, NotOffered, Partition};
pub use grant::{Grant, GrantedNic, GrantedPair, Manifest};
pub use hop::{Hop, generation};
pub use machine::{Drive, Machine, NumaNode};
pub use nic::{DataDirect, LinkLayer, Nic, NicAddress, NicRole, Port};
pub use path::{PathClass, Route};
pub use pci::{Bridge, Location, PciAddress, PciId, PcieLink};
pub use platform::{FunctionState, NodeMemory, PcieErrors, Platform, Processor};
pub use policy::Policy;
pub use text::{
    ParseError, at_most, counted, field, is_false, join, label_value, named_rails, printable,
    ranges, sentence, some_of,
};
pub use topology::{Pair, Topology};
pub use variables::{DEVICE_VARIABLES, variable_conflicts};
