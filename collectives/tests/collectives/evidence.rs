//! From logs and dumps to the rank behind a hang or a failure.

use fastrand::Rng;
use serde_json::{Value, json};
use topo_collectives::assemble;
use topo_collectives::evidence::Evidence;
use topo_collectives::evidence::flight_recorder::{self, Dump};
use topo_collectives::verdict::Verdict;
use topo_sim::NcclLog;
use topo_sim::failure_log::{dump_signal, out_of_memory, root_cause, timeout, timeouts, warning};
use topo_sim::training::{Fault, Job, Source};

use crate::{evidence, outline, workers};

/// Of 16 ranks on two hosts.
fn start() -> String {
    NcclLog::new(&mut Rng::with_seed(1), 2, 2)
        .lines
        .concat()
        .join("\n")
        + "\n"
}

#[track_caller]
fn check(log: &str, expected: &str) -> Option<Verdict> {
    let evidence = evidence(log.as_bytes());
    assert_eq!(outline(&evidence), expected);
    Verdict::all_of(&evidence).pop()
}

#[test]
fn the_watchdogs_lines_name_the_rank_that_does_not_wait() {
    let verdict = check(
        &(start() + &timeouts((0..16).filter(|&rank| rank != 10))),
        "Hung RankAbsent 10",
    )
    .unwrap();
    assert!(
        verdict
            .message
            .starts_with("Rank 10 (on host-1, GPU 0000:38:00.0)"),
        "{verdict:?}"
    );
    check(
        &(timeouts([0, 1, 3]) + &dump_signal(2, 11)),
        "Hung RankAbsent 2",
    );
    check(&timeouts([0, 1, 3]), "Hung RankMissing ?2");
    let verdict = check(&timeouts(0..3), "Hung TimedOut ?").unwrap();
    assert!(
        verdict.message.contains("operation 12 (ALLREDUCE)")
            && verdict
                .message
                .contains("(0-2) waited, so the culprit is none of them")
    );
}

#[test]
fn another_operation_or_size_is_told_from_an_absence() {
    for (operation, elements) in [("BROADCAST", 512), ("ALLREDUCE", 511)] {
        check(
            &(timeouts(0..3) + &timeout(3, 12, operation, elements)),
            "Hung OperationsDiffer 3",
        );
    }
    let uneven =
        String::from_iter((0..4).map(|rank| timeout(rank, 12, "ALLTOALL_BASE", 100 + rank.min(1))));
    check(&uneven, "Hung TimedOut ?");
}

#[test]
fn the_first_real_cause_comes_before_the_timeouts_and_exits_that_follow() {
    let verdict = check(
        &(out_of_memory(7) + &timeouts(0..7) + &root_cause(0, -6)),
        "Hung OutOfMemory 7",
    )
    .unwrap();
    assert!(
        verdict.quotes[0].contains("Tried to allocate") && verdict.quotes[1].contains("SeqNum=12")
    );
    check(
        &format!(
            "[rank2]: RuntimeError: HIP error: an illegal memory access was encountered\n{}",
            root_cause(2, 1)
        ),
        "Failed GpuError 2",
    );
    check(
        "[rank0]:W1231 03:07:09 train.py:88] Skipping a batch: torch.OutOfMemoryError: CUDA out of memory.\n",
        "",
    );
    check(&root_cause(5, -9), "Failed RankKilled 5");
    check(&root_cause(5, 1), "Failed RankFailed ?5");
    check(
        "srun: error: host-1: task 9: Out Of Memory\nsrun: error: host-0: task 0: Exited with exit code 1\n",
        "Failed OutOfMemory 9",
    );
    check(
        &(start() + "Halving the batch after: CUDA out of memory. Tried to allocate 3.00 GiB.\n"),
        "",
    );
}

#[test]
fn nccls_first_warning_names_the_rank_its_nic_and_its_peer() {
    let address = "host-1:100:100 [0] NCCL INFO Bootstrap: Using eth0:10.0.0.2<0>\n";
    let completion = |status| {
        format!(
            "NET/IB: Got completion from peer 10.0.0.2<4711> with status={status} opcode=0 len=0 vendor err 129 (Send) hca mlx5_3"
        )
    };
    let log = start() + address + &warning(9, &completion(5)) + &warning(3, &completion(12));
    let verdict = check(&log, "Failed PeerUnreachable 3").unwrap();
    assert!(
        verdict.message.contains("on host-0")
            && verdict
                .message
                .ends_with("NIC mlx5_3) gets no answer from host-1 (10.0.0.2)."),
        "{verdict:?}"
    );
    check(
        &(start() + &warning(3, &completion(4))),
        "Failed DmaFailed 3",
    );

    let connection = "Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_2:1, curr state INIT, next state RTR, local GID index 3, local GID ::ffff:10.1.0.1, remote GID ::ffff:10.2.0.1";
    let verdict = check(
        &(start() + &warning(2, connection)),
        "Failed PeerUnreachable 2",
    )
    .unwrap();
    assert!(
        verdict.culprits[0].nics == ["mlx5_2"] && verdict.fix.unwrap().contains("NCCL_CROSS_NIC=0")
    );
    let verdict = check(
        &(start()
            + &warning(
                12,
                "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory",
            )),
        "Failed MemoryNotRegistered 12",
    )
    .unwrap();
    assert!(verdict.message.contains("host-1") && verdict.fix.unwrap().contains("memlock"));
    check(
        &(start()
            + &warning(
                1,
                "[Service thread] Accept failed Resource temporarily unavailable",
            )),
        "",
    );
}

#[test]
fn hosts_that_disagree_about_the_network_are_named() {
    let using = |host, name| format!("host-{host}:100:100 [0] NCCL INFO Using network {name}\n");
    check(&(start() + &using(0, "IB") + &using(1, "IB")), "");
    let verdict = check(
        &(start() + &using(0, "IBext_v9") + &using(1, "IB")),
        "WrongPath NetworksDiffer ",
    )
    .unwrap();
    assert_eq!(
        verdict.message,
        "Host host-1 uses the network IB, while host-0 uses the network IBext_v9."
    );
    let fewer = |line: &str| if line.starts_with("host-1") { line.replace(" [7]mlx5_7:1/IB", "") } else { line.to_owned() } + "\n";
    let verdict = check(
        &String::from_iter(start().lines().map(fewer)),
        "WrongPath NetworksDiffer ",
    )
    .unwrap();
    assert_eq!(
        verdict.message,
        "Host host-1 uses 7 RDMA devices, while host-0 uses 8 RDMA devices."
    );
}

#[test]
fn libfabric_on_tcp_is_a_fallback_to_sockets() {
    let log = start()
        .replace(
            "NCCL version 2.22.3+cuda12.6",
            "NET/OFI Selected provider is tcp (found 2 nics)",
        )
        .replace("NET/IB/", "NET/Libfabric/")
        .replace("/GDRDMA", "");
    let codes = |log: &str| {
        Vec::from_iter(
            assemble(&workers(log.as_bytes()))[0]
                .findings
                .iter()
                .map(|it| it.code.clone()),
        )
    };
    assert_eq!(codes(&log), ["SocketFallback"]);
    assert_eq!(codes(&log.replace("is tcp", "is efa")), ["GpuDirectOff"]);
}

#[test]
fn a_ring_that_is_printed_only_in_part_is_completed_from_its_connections_or_left() {
    for seed in 0..10 {
        let mut rng = Rng::with_seed(seed);
        let log = NcclLog::new(&mut rng, 6, 2);
        let mut lines = Vec::from_iter(
            log.lines
                .concat()
                .into_iter()
                .filter(|line| !line.contains("INFO Ring ")),
        );
        let rings = |lines: &[String]| {
            assemble(&workers((lines.join("\n") + "\n").as_bytes()))
                .swap_remove(0)
                .rings
        };
        assert_eq!(rings(&lines), log.rings);
        lines.retain(|line| !line.contains("via P2P") || rng.u8(..8) > 0);
        assert!(
            rings(&lines)
                .iter()
                .zip(&log.rings)
                .all(|(found, whole)| whole.starts_with(found))
        );
    }
}

/// For four ranks, each one's last operation, and whether that is over.
fn of_dumps(last: [Option<(u64, &str, bool)>; 4]) -> String {
    let dump = |(number, name, is_over): (u64, &str, bool)| {
        let entry = json!({"process_group": ["0", "default_pg"], "collective_seq_id": number, "profiling_name": format!("gloo:{name}"), "input_sizes": [[4, 8]], "state": "scheduled", "retired": is_over});
        Dump::from_json(&json!({"pg_config": {"": {"ranks": "[0, 1, 2, 3]"}}, "entries": [entry]}))
            .unwrap()
    };
    let dumps = (0..)
        .zip(last)
        .filter_map(|(rank, last)| Some((rank, dump(last?))));
    outline(&Evidence {
        waits: flight_recorder::waits(&dumps.collect()),
        ..Evidence::default()
    })
}

#[test]
fn dumps_tell_an_absent_rank_from_one_that_differs_or_has_left_none() {
    let (waits, done) = (
        Some((4, "all_reduce", false)),
        Some((3, "all_reduce", true)),
    );
    assert_eq!(of_dumps([waits, done, waits, waits]), "Hung RankAbsent 1");
    assert_eq!(
        of_dumps([waits, waits, Some((4, "all_gather", false)), waits]),
        "Hung OperationsDiffer 2"
    );
    assert_eq!(of_dumps([waits, waits, waits, None]), "Hung RankMissing ?3");
    assert_eq!(of_dumps([done; 4]), "");
    assert!(Dump::from_json(&Value::Null).is_err());
}

#[test]
fn a_wait_is_followed_through_all_groups_to_the_rank_that_waits_for_nobody() {
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let (mut job, rank) = (Job::random(&mut rng, 32), rng.u32(..32));
        job.fault = Some((15.0 + 5.0 * rng.f64(), rank, Fault::Absent));
        let [dumps, ras] = job.run(40, [Source::FlightRecorder, Source::Ras], |_| true);
        let ranks = |found: Option<(u32, Verdict)>| {
            found.map(|(_, it)| {
                (
                    it.suspected,
                    Vec::from_iter(it.culprits.iter().flat_map(|it| it.rank)),
                )
            })
        };
        assert_eq!(ranks(dumps), Some((false, vec![rank])), "{job:?}");
        assert!(
            ranks(ras).is_none_or(|(is_suspected, ranks)| is_suspected || ranks == [rank]),
            "{job:?}"
        );
    }
}
