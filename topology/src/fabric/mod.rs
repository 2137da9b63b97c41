//! Where each NIC is cabled, and whether that is where it belongs.
//!
//! An agent learns its NICs' [`Neighbor`]s from [`lldp`] or [`smp`], and keeps them in a [`NeighborTable`].
//! [`Fabric::of`] finds the leaf groups and each leaf's rails by majority, and gives each node its [`NodeWiring`].
//! [`ibnetdiscover`] reads a whole fabric from a file.

mod findings;
mod groups;
mod host;
pub mod ibnetdiscover;
mod inference;
pub mod lldp;
mod neighbor;
mod node;
pub mod smp;
mod table;
mod votes;

pub use host::Host;
pub use inference::{Fabric, Group, Leaf};
pub use neighbor::Neighbor;
pub use node::{Cabling, Miscabling, NodeWiring, follows_from_leaf};
pub use table::{NeighborTable, Neighbors};
