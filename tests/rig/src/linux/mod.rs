//! The kernel features that make one machine look like several.

mod cgroup;
mod fork;
mod namespaces;

pub use self::cgroup::Cgroup;
pub use self::namespaces::{Attachment, Namespaces};
