//! What to do about each cause.

use topo_topology::Code;

use crate::WrongWay;

pub fn fix(cause: Code) -> &'static str {
    match cause {
        Code::RankAbsent => {
            "See what that process does, with py-spy or gdb. It may wait for storage, or have taken another branch."
        }
        Code::RankStopped => "Read the end of its pod's log, and look at the process's state.",
        Code::RankMissing => "Look for a pod that has ended, or that does not have the profiler.",
        Code::GpuStalled => {
            "Look at that GPU's errors, and check that all ranks queue the same operations in the same order."
        }
        Code::LinkBlocked | Code::LinkSlow => {
            "Check both NICs, their cables and the switch ports between them."
        }
        Code::RankLate => "Look at that rank's data loader, its CPUs, and its GPU's clocks.",
        Code::OperationsDiffer => {
            "Find where that rank takes another branch, or gets a batch of another shape."
        }
        Code::TimedOut => "Add the other ranks' logs, or the dumps of PyTorch's Flight Recorder.",
        Code::OutOfMemory => {
            "Lower that rank's batch or sequence size, or raise the pod's memory limit if host memory ran out."
        }
        Code::GpuError => {
            "Look for a fault of that GPU. If it has none, run with CUDA_LAUNCH_BLOCKING=1 to find the kernel."
        }
        Code::RankKilled => {
            "Look for an OOM kill in the kernel log of that rank's node, and for a core dump."
        }
        Code::RankFailed => "Read the end of that rank's log.",
        Code::PodEvicted => "Look at the pod's Events, and at its priority.",
        Code::PairFaulty => "See that node's findings, with `kubectl topo doctor`.",
        Code::NodeSilent => "Check that node's power and network.",
        Code::PeerUnreachable => {
            "Check the GID index, the route and the cables between the two NICs. Where rails are isolated, set NCCL_CROSS_NIC=0."
        }
        Code::DmaFailed => "Check ACS and the IOMMU on that node, with `kubectl topo doctor`.",
        Code::MemoryNotRegistered => {
            "Raise the limit on locked memory (memlock), or give the container IPC_LOCK."
        }
        Code::NetworksDiffer => {
            "Give every pod the same network plugin, and the same RDMA devices."
        }
        _ => WrongWay::of(cause).map_or(
            "The annotation topo.io/collectives: \"true\" lets Topo name the rank.",
            WrongWay::fix,
        ),
    }
}

/// What replaces that once the processes have ended.
pub fn afterwards(cause: &str) -> Option<&'static str> {
    let needs_process = [Code::RankAbsent, Code::RankStopped, Code::LinksSilent]
        .iter()
        .any(|code| code.name() == cause);
    needs_process.then_some("Read the end of that pod's log. If the job ran PyTorch, give its Flight Recorder's dumps to `kubectl topo collectives --logs`.")
}
