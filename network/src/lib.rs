//! Lends a node's NICs to pods, and takes them back.
//!
//! The kernel strips an interface of its addresses and routes when it changes namespace. So a
//! [`Lender`] first writes them to a ledger, and from there sets the interface up in the pod, and
//! later on the host again. Every step can be repeated, so any lender can finish another's work.
//! It also gives pods ipvlan interfaces on NICs that stay. A [`NeighborWatch`] learns where the NICs are cabled.

mod error;
mod ipvlan;
mod kernel;
mod ledger;
mod lender;
mod neighbors;
mod setup;
mod survey;
mod transfer;

pub use error::{Error, Refusal};
pub use ledger::Ledger;
pub use lender::{Lender, Outcome};
pub use neighbors::{NeighborWatch, infiniband_neighbor};
pub use topo_formats::Loan;
