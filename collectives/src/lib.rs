//! NCCL's and RCCL's communicators, and the verdicts on them. There is no I/O here, and no clock.
//!
//! On a node, a [`log::Reader`] gathers what each [`Worker`] has said of itself, and a
//! [`counters::Meter`] what the profiler has counted. Both go into a container's [`Report`]. A job's
//! reports make its [`picture`], and are what a [`verdict::VerdictTracker`] evaluates. Log lines on
//! failures, NCCL's RAS and PyTorch's dumps all become [`evidence`], live or from saved files.

mod assembly;
mod communicator;
pub mod counters;
pub mod evidence;
mod grouping;
mod journal;
pub mod log;
mod picture;
mod report;
mod ring;
pub mod verdict;
mod worker;
mod wrong_path;

pub use assembly::assemble;
pub use communicator::{Communicator, End, Link, Member, Phase, Shape, Tally, Transport};
pub use journal::Journal;
pub use picture::{Source, mark_stopped, picture};
pub use report::{Contact, Report};
pub use topo_profiler::layout;
pub use worker::Worker;
pub use wrong_path::{Detour, WrongWay};

/// The most ranks of one communicator.
pub const MAX_RANKS: u32 = 1 << 20;
/// The most channels of one, which is twice what RCCL allows.
pub const MAX_CHANNELS: u32 = 512;
