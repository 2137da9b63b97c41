//! What PyTorch, its launchers and NCCL print when a job fails.

/// The two lines with which a rank's watchdog gives up on an operation of the default group.
pub fn timeout(rank: u32, number: u32, operation: &str, elements: u32) -> String {
    let start = format!("[rank{rank}]:[E1231 03:07:09.5 ProcessGroupNCCL.cpp:683]");
    format!(
        "{start} [Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={number}, OpType={operation}, NumelIn={elements}, NumelOut={elements}, Timeout(ms)=90000) ran for 90042 milliseconds before timing out.\n\
         {start} [PG ID 0 PG GUID 0(default_pg) Rank {rank}]  failure detected by watchdog at work sequence id: {number} PG status: last enqueued work: {number}, last completed work: {}\n",
        number - 1
    )
}

/// The same for each of these ranks, in all-reduce 12.
pub fn timeouts(ranks: impl IntoIterator<Item = u32>) -> String {
    ranks
        .into_iter()
        .map(|rank| timeout(rank, 12, "ALLREDUCE", 512))
        .collect()
}

/// The line of a rank that has nothing under way when another times out.
pub fn dump_signal(rank: u32, last: u32) -> String {
    format!(
        "[rank{rank}]:[E1231 03:07:10.1 ProcessGroupNCCL.cpp:1794] [PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal due to a collective timeout from  rank 0. Last enqueued NCCL work: {last}, last completed NCCL work: {last}.\n"
    )
}

/// The last line of an exception that nothing has caught.
pub fn out_of_memory(rank: u32) -> String {
    format!(
        "[rank{rank}]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.00 GiB.\n"
    )
}

/// torchrun's summary.
pub fn root_cause(rank: u32, exit_code: i32) -> String {
    format!(
        "Root Cause (first observed failure):\n[0]:\n  time      : 2026-12-31_03:07:11\n  host      : host-0\n  rank      : {rank} (local_rank: {rank})\n  exitcode  : {exit_code} (pid: 107)\n"
    )
}

/// A warning from one of the ranks of an [`NcclLog`](crate::NcclLog).
pub fn warning(rank: u32, text: &str) -> String {
    let (host, device) = (rank / 8, rank % 8);
    format!(
        "\n[2026-12-31 03:07:09] host-{host}:{}:300 [{device}] transport/net_ib.cc:99 NCCL WARN {text}\n",
        100 + device
    )
}
