//! Verdicts on pods that have done nothing for Topo's sake.

use serde_json::json;
use topo_collectives::evidence::ras::{Answer, Communicator, Counts, Process, Rank};
use topo_sim::failure_log::{dump_signal, out_of_memory, timeouts, warning};

use super::objects::{RAIL_0, metadata};
use super::server::Kind;
use super::watched::Watched;
use crate::workload::OwnerKind;

const JOB: &str = "job-train";

/// Each rank's count, or None for one that does not answer.
fn answer(counts: [Option<u64>; 3]) -> Option<Answer> {
    let rank = |(rank, count): (u8, Option<u64>)| Rank {
        rank: rank.into(),
        process: Some(Process {
            host: [10, 0, 0, rank].into(),
            pid: 7,
            device: 0,
        }),
        counts: count.map(|all_reduce| Counts {
            all_reduce,
            ..Counts::default()
        }),
    };
    Some(Answer::of(&[Communicator::new(
        9,
        3,
        &Vec::from_iter((0..).zip(counts).map(rank)),
    )]))
}

#[test]
fn ras_names_an_absent_rank_and_the_verdict_ends_with_the_wait_or_the_pods() {
    let mut watched = Watched::new();
    watched.answer = answer([Some(5), Some(4), Some(5)]);
    watched.pass(15);
    assert_eq!(watched.verdicts(JOB), "Waiting RankAbsent 1 train-1 open");
    assert!(watched.status(JOB)["verdicts"][0]["culprits"][0]["gpu"].is_string());
    watched.answer = answer([Some(8); 3]);
    watched.pass(15);
    assert_eq!(watched.verdicts(JOB), "Waiting RankAbsent 1 train-1 over");
    assert!(watched.server.events.is_empty() && watched.status(JOB)["retention"].is_null());

    watched.answer = answer([Some(9), Some(9), Some(8)]);
    watched.pass(315);
    assert!(
        watched
            .verdicts(JOB)
            .starts_with("Hung RankAbsent 2 train-2 open;")
    );
    watched.server.train(&[RAIL_0; 3]);
    watched.server.wait(0);
    watched.answer = answer([Some(1); 3]);
    watched.pass(2);
    assert_eq!(
        watched.verdicts(JOB),
        "Hung RankAbsent 2 train-2 ended; Waiting RankAbsent 1 train-1 over"
    );
    watched.pass(60);
    let status = watched.status(JOB);
    assert!(status["summary"]["verdict"].is_null() && !status.to_string().contains("Failed"));
    assert!(!status["verdicts"][0]["fix"].to_string().contains("py-spy"));
    assert_eq!(
        (
            watched.server.model.census().verdicts.len(),
            watched.server.events.len()
        ),
        (0, 1)
    );
}

#[test]
fn a_silent_node_is_a_culprit_only_if_its_ranks_are_missed_or_kubernetes_has_lost_it() {
    let run = |answer, taint: &str| {
        let mut watched = Watched::new();
        watched.pass(10);
        watched.nodes.remove(0);
        watched.answer = answer;
        let node = json!({"metadata": metadata("", "", ""), "spec": {"taints": [{"key": taint}]}});
        watched.server.put(Kind::Node, "n0", node);
        watched.pass(20);
        watched.verdicts(JOB)
    };
    let lost = "node.kubernetes.io/unreachable";
    assert!(
        run(answer([None, Some(5), Some(5)]), "").starts_with("Waiting NodeSilent - train-0 open")
    );
    assert_eq!(run(None, lost), "Waiting NodeSilent - train-0 open");
    assert_eq!(run(None, "") + &run(answer([Some(5); 3]), lost), "");
}

#[test]
fn the_cause_in_a_log_overrules_the_exits_that_show_first() {
    let mut watched = Watched::new();
    watched.pass(6);
    watched.print(2, &out_of_memory(2));
    (0..3).for_each(|rank| watched.exit(&format!("train-{rank}"), 1, "Error"));
    watched.pass(100);
    assert_eq!(watched.verdicts(JOB), "Failed OutOfMemory 2 train-2 ended");
    assert_eq!(
        (
            watched.server.events.len(),
            &watched.status(JOB)["summary"]["verdict"]
        ),
        (1, &json!("Failed"))
    );
}

#[test]
fn a_timeout_is_a_hang_at_once_and_the_crashes_after_it_are_no_news() {
    let mut watched = Watched::new();
    watched.pass(100);
    [timeouts([0]), dump_signal(1, 11), timeouts([2])]
        .iter()
        .enumerate()
        .for_each(|(rank, log)| watched.print(rank, log));
    watched.pass(15);
    assert_eq!(watched.verdicts(JOB), "Hung RankAbsent 1 train-1 open");
    (0..3).for_each(|rank| watched.exit(&format!("train-{rank}"), 134, "Error"));
    watched.pass(100);
    assert_eq!(watched.verdicts(JOB), "Hung RankAbsent 1 train-1 ended");
}

#[test]
fn a_pod_that_is_killed_for_memory_or_evicted_is_named_and_one_that_is_deleted_is_not() {
    let run = |end: &dyn Fn(&mut Watched)| {
        let mut watched = Watched::new();
        watched.pass(6);
        end(&mut watched);
        watched.pass(1);
        watched.print(
            0,
            &warning(
                0,
                "NET/IB: Got completion from peer 10.0.0.1<47> with status=12 hca mlx5_0",
            ),
        );
        watched.pass(15);
        watched.verdicts(JOB)
    };
    assert_eq!(
        run(&|it| it.exit("train-1", 137, "OOMKilled")),
        "Failed OutOfMemory - train-1 open"
    );
    let replace = |it: &mut Watched| {
        it.server.remove("train-1");
        it.server.create(
            "train-1b",
            "batch/v1 Job train",
            "batch.kubernetes.io/job-completion-index=1",
        );
    };
    assert_eq!(
        run(&|it| it.server.terminate("train-1")) + &run(&replace),
        ""
    );
    let evict = |it: &mut Watched| {
        it.server.terminate("train-1");
        it.exit("train-1", 137, "Error");
        let condition = json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
        it.server.edit(Kind::Pod, "train-1", |pod| {
            pod["status"]["conditions"] = json!([condition])
        });
        replace(it);
    };
    assert_eq!(run(&evict), "Failed PodEvicted - train-1 open");
}

#[test]
fn a_job_that_will_try_again_has_not_finished() {
    let mut watched = Watched::new();
    let (kind, job) = (
        Kind::OwnerRecord(OwnerKind::Job),
        json!({"metadata": metadata("Job/train", "", ""), "spec": {"parallelism": 3}}),
    );
    watched.server.put(kind, "train", job);
    (0..3).for_each(|rank| watched.exit(&format!("train-{rank}"), 1, "Error"));
    watched.pass(30);
    assert_eq!(watched.status(JOB)["phase"], "Pending");
    watched.server.edit(kind, "train", |job| {
        job["status"] = json!({"conditions": [{"type": "Failed", "status": "True"}]})
    });
    watched.pass(1);
    assert_eq!(watched.status(JOB)["phase"], "Finished");
}

#[test]
fn a_drain_after_the_end_and_a_container_that_waits_to_restart_are_no_news() {
    let mut watched = Watched::new();
    for rank in 0..3 {
        watched.print(
            rank,
            &format!("h:1:1 [0] NCCL INFO Using network IB{}\n", rank / 2),
        );
    }
    watched.pass(10);
    assert_eq!(
        watched.verdicts(JOB),
        "WrongPath NetworksDiffer - train-2 open"
    );
    for rank in 0..3 {
        watched
            .server
            .edit(Kind::Pod, &format!("train-{rank}"), |pod| {
                pod["status"]["containerStatuses"] = json!([{"name": "main"}])
            });
    }
    watched.pass(10);
    watched.exit("train-0", 0, "Completed");
    watched.pass(10);
    watched.server.terminate("train-0");
    let condition = json!({"type": "DisruptionTarget", "status": "True"});
    watched.server.edit(Kind::Pod, "train-0", |pod| {
        pod["status"]["conditions"] = json!([condition])
    });
    watched.pass(20);
    assert_eq!(
        watched.verdicts(JOB),
        "WrongPath NetworksDiffer - train-2 ended"
    );
}

#[test]
fn a_deleted_pod_that_ends_with_an_error_has_not_failed() {
    let mut watched = Watched::new();
    watched.exit("train-0", 1, "Error");
    watched.server.now += std::time::Duration::from_secs(1);
    watched.server.terminate("train-0");
    watched.server.edit(Kind::Pod, "train-0", |pod| {
        pod["metadata"]["deletionGracePeriodSeconds"] = json!(0)
    });
    // The operator sees only its last state.
    watched.server.restart();
    watched.pass(20);
    assert_eq!(watched.verdicts(JOB), "");
}
