//! Which job a pod belongs to, and where it stands in it. No workload's own object is needed.

mod kinds;
mod lineage;
mod name;
mod position;

pub use kinds::{Coupling, OwnerKind};
pub use lineage::{Lineage, Membership, OwnerRecord, Size, pod_owner};
pub use position::{Position, ranks};
