//! What the profiler has counted in one container.

mod arrivals;
mod meter;
mod snapshot;

use topo_topology::PciAddress;

pub use self::meter::Meter;
pub use self::snapshot::Snapshot;
pub use crate::layout::Operation;

/// How far one rank of one communicator has come.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Progress {
    /// Its process.
    pub pid: u32,
    /// The communicator's hash.
    pub communicator: u64,
    /// The rank.
    pub rank: u32,
    /// The communicator's size, from NCCL 2.27 on.
    pub ranks: Option<u32>,
    /// Its GPU.
    pub gpu: Option<PciAddress>,
    /// How many collective operations it has queued. None where the ranks do not count alike.
    pub entered: Option<u64>,
    /// That count is of the job's calls, and not of the library's launches.
    pub counts_calls: bool,
    /// The last that it has queued, of any kind.
    pub operation: Option<Operation>,
    /// Otherwise its process is stopped, or has ended.
    pub is_running: bool,
    /// For how long none of its counts has changed.
    pub still_seconds: u32,
    /// How long after its container's first rank it has queued its latest operations, in all.
    pub lateness_microseconds: u32,
    /// It has been that late twice in a row, and not only once.
    pub is_late_again: bool,
    /// Its ends of connections over the network, by channel and peer, receivers first.
    pub flows: Vec<Flow>,
}

/// One such end. A step is one transfer.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Flow {
    /// Its channel.
    pub channel: u32,
    /// The rank at the other end.
    pub peer: u32,
    /// Otherwise it receives.
    pub is_send: bool,
    /// It is for sends and receives, and not for collectives.
    pub is_point_to_point: bool,
    /// While it is in an operation: for how many steps of that it has been ready.
    pub in_operation: Option<u32>,
    /// Steps for which a sender has had the data, or a receiver the room.
    pub ready: u64,
    /// Steps handed to the network, or come from it.
    pub moved: u64,
    /// Their bytes.
    pub bytes: u64,
    /// Since the last look, as the rest is: how many operations it has ended in a second.
    pub operations_per_second: f32,
    /// The share of the time that it has spent inside those.
    pub inside: f32,
    /// The share for which a sender has had steps on the wire.
    pub on_wire: f32,
    /// The bytes a second in that time.
    pub wire_rate: f32,
    /// The size of a step.
    pub step_bytes: u32,
}

impl Flow {
    pub(crate) fn key(&self) -> (u32, u32, bool, bool) {
        (
            self.channel,
            self.peer,
            self.is_send,
            self.is_point_to_point,
        )
    }
}
