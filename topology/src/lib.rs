//! Reads a machine and decides what goes with what. No Kubernetes, no drivers, no async.

mod cpuset;
mod finding;
mod gpu;
mod machine;
mod nic;
mod pci;
pub mod read;
mod text;

pub use cpuset::CpuSet;
pub use finding::{Code, Finding, Severity};
pub use gpu::{Gpu, GpuVendor, Interconnect, NotOffered, Partition};
pub use machine::{Drive, Machine, NumaNode};
pub use nic::{LinkLayer, Nic, NicAddress, NicRole, Port};
pub use pci::{Bridge, Location, PciAddress, PciId, PcieLink};
pub use text::{ParseError, join, printable};
