//! Who is named, and when.

use fastrand::Rng;
use topo_collectives::Report;
use topo_collectives::counters::{Flow, Operation, Progress};
use topo_collectives::evidence::Evidence;
use topo_collectives::verdict::{
    ContainerEvidence, Culprit, GpuUse, Symptoms, Thresholds, Verdict, VerdictKind, VerdictTracker,
};
use topo_sim::training::{Fault, Job, Source};
use topo_topology::join;

use crate::ras::without_rank_0;

const PATIENCE: Thresholds = Thresholds {
    interval: 5,
    hang_after: 300,
};

#[test]
fn each_fault_of_a_simulated_job_names_its_rank() {
    for (fault, causes) in [
        (Fault::Stopped, "RankStopped"),
        (Fault::Absent, "RankAbsent"),
        (Fault::Late, "RankLate"),
        (Fault::BlockedLink, "LinkBlocked"),
        (Fault::SlowLink, "LinkSlow"),
        (Fault::StalledGpu, "GpuStalled RankAbsent"),
        (Fault::SlowGpu, "RankLate"),
    ] {
        for seed in 0..6 {
            let mut rng = Rng::with_seed(seed);
            let (mut job, rank) = (Job::random(&mut rng, 64), rng.u32(..64));
            if matches!(fault, Fault::StalledGpu | Fault::SlowGpu) {
                // Otherwise its neighbours on the node look the same.
                (job.tensor, job.stages) = (1, 1);
            }
            job.fault = Some((15.0, rank, fault));
            let [found] = job.run(60, [Source::Both], |_| true);
            let (_, verdict) = found.unwrap_or_else(|| panic!("{job:?}"));
            assert!(
                causes.contains(&verdict.cause) && verdict.culprits[0].rank == Some(rank),
                "{job:?} {verdict:?}"
            );
        }
    }
}

#[test]
fn pauses_raise_no_alarm() {
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        let job = Job::random(&mut rng, 16).with_pauses(&mut rng, 200.0);
        assert_eq!(
            job.run(200, [Source::Ras, Source::Both], Verdict::is_alarm),
            [None, None],
            "{job:?}"
        );
    }
}

/// Rank 0 of three has not entered what the others have, for this long.
fn waiting(operation: Operation, still_seconds: u32, over_network: bool) -> Report {
    let membership = |rank: u32| Progress {
        pid: rank + 1,
        communicator: 0xc0,
        rank,
        entered: Some(6 + u64::from(rank > 0)),
        operation: Some(operation),
        is_running: true,
        still_seconds,
        flows: Vec::from_iter(over_network.then(|| Flow {
            peer: (rank + 1) % 3,
            is_send: true,
            in_operation: (rank > 0).then_some(1),
            ..Flow::default()
        })),
        ..Progress::default()
    };
    Report {
        pod: "train-0".into(),
        progress: (0..3).map(membership).collect(),
        ..Report::default()
    }
}

#[derive(Default)]
struct Observer {
    watch: VerdictTracker,
    verdicts: Vec<Verdict>,
    now: i64,
}

impl Observer {
    /// The verdicts after these seconds, with a star for one that holds.
    fn look(
        &mut self,
        seconds: u32,
        symptoms: impl Fn(&mut VerdictTracker, u32) -> Symptoms,
    ) -> String {
        for second in 1..=seconds {
            self.now += 1;
            let symptoms = symptoms(&mut self.watch, second);
            self.watch.look(
                symptoms,
                &mut self.verdicts,
                PATIENCE,
                self.now,
                |culprit| culprit.findings = vec!["GpuXid".into()],
            );
        }
        join(
            self.verdicts.iter().map(|verdict| {
                format!(
                    "{}{}",
                    verdict.kind,
                    if verdict.is_open() { "*" } else { "" }
                )
            }),
            " ",
        )
    }

    fn wait(&mut self, seconds: u32) -> String {
        self.look(seconds, |_, second| {
            Symptoms::of(
                &[ContainerEvidence {
                    report: &waiting(Operation::AllReduce, second, true),
                    is_busy: true,
                }],
                false,
            )
        })
    }

    fn work(&mut self, seconds: u32) -> String {
        self.look(seconds, |_, _| Symptoms::default())
    }
}

#[test]
fn a_wait_becomes_a_hang_also_under_a_new_watch() {
    let mut observer = Observer::default();
    assert_eq!(observer.wait(3), "");
    assert_eq!(observer.wait(200), "Waiting*");
    observer.watch = VerdictTracker::default();
    assert_eq!(observer.wait(90), "Waiting*");
    observer.watch = VerdictTracker::default();
    assert_eq!(observer.wait(10), "Hung*");
    assert_eq!(
        observer.verdicts[0].message,
        "Rank 0 (pod train-0) has not entered operation 7 (AllReduce) of communicator 0xc0, in which 2 ranks wait. The hardware of rank 0 has GpuXid."
    );
    assert_eq!(observer.work(1), "Hung");
}

#[test]
fn a_hang_ends_when_the_profiler_shows_progress_although_ras_misses_a_rank() {
    let mut observer = Observer::default();
    assert_eq!(observer.wait(310), "Hung*");
    let report = &waiting(Operation::AllReduce, 0, true);
    let evidence = Evidence {
        waits: without_rank_0(7).waits,
        ..Evidence::default()
    };
    let going_on = |_: &mut VerdictTracker, _| {
        let mut symptoms = Symptoms::of(
            &[ContainerEvidence {
                report,
                is_busy: true,
            }],
            false,
        );
        symptoms.is_undecided = true;
        symptoms.weigh(&evidence, |_| true, false);
        symptoms
    };
    assert_eq!(observer.look(1, going_on), "Hung");
    assert_eq!(observer.look(60, going_on), "Hung");
}

#[test]
fn a_guess_replaces_a_sure_verdict_only_once_every_node_has_reported_again() {
    let mut observer = Observer::default();
    observer.wait(30);
    let mut report = waiting(Operation::AllReduce, 30, true);
    report.progress.remove(0);
    let mut cause_after = |seconds| {
        observer.look(seconds, |_, _| {
            Symptoms::of(
                &[ContainerEvidence {
                    report: &report,
                    is_busy: true,
                }],
                false,
            )
        });
        join(observer.verdicts.iter().map(|it| &it.cause), " ")
    };
    assert_eq!(cause_after(PATIENCE.interval + 1), "RankAbsent");
    assert_eq!(cause_after(2), "RankMissing");
}

#[test]
fn one_late_sample_does_not_become_the_cause_of_a_hang() {
    let mut report = waiting(Operation::AllReduce, 5, true);
    report.progress[0].is_running = false;
    let stopped = |is_silent: bool| {
        let pod = Culprit {
            pod: Some(report.pod.clone()),
            ..Culprit::default()
        };
        let evidence = Evidence {
            silent: Vec::from_iter(is_silent.then_some(pod)),
            ..Evidence::default()
        };
        let (report, is_busy) = (&report, true);
        let mut symptoms = Symptoms::of(&[ContainerEvidence { report, is_busy }], false);
        symptoms.weigh(&evidence, |_| true, false);
        symptoms
    };
    for (silence, cause) in [(PATIENCE.interval, "RankStopped"), (20, "NodeSilent")] {
        let mut observer = Observer::default();
        assert_eq!(observer.look(293, |_, _| stopped(false)), "Waiting*");
        let kinds = observer.look(30, |_, second| stopped(second <= silence));
        assert_eq!(
            (&*kinds, observer.verdicts[0].cause.as_str()),
            ("Hung*", cause)
        );
    }
}

#[test]
fn checkpoints_do_not_push_out_a_hang_and_frequent_waits_go_unrecorded() {
    let mut observer = Observer::default();
    observer.wait(310);
    for _ in 0..8 {
        observer.work(1000);
        observer.wait(30);
    }
    assert_eq!(observer.work(1), "Waiting Waiting Waiting Waiting Hung");
    let shown = (0..20)
        .filter(|_| [observer.wait(6), observer.work(10)][0].contains('*'))
        .count();
    assert_eq!(shown, 2);
}

#[test]
fn an_idle_server_and_idle_gpus_are_not_waiting() {
    for (operation, over_network, is_busy, serves, expected) in [
        (Operation::Broadcast, true, true, true, ""),
        (Operation::Broadcast, true, true, false, "Waiting*"),
        (Operation::AllReduce, true, false, true, "Waiting*"),
        (Operation::AllReduce, false, false, false, ""),
        (Operation::AllReduce, false, true, false, "Waiting*"),
    ] {
        let report = &waiting(operation, 60, over_network);
        assert_eq!(
            Observer::default().look(1, |_, _| Symptoms::of(
                &[ContainerEvidence { report, is_busy }],
                serves
            )),
            expected
        );
    }
}

#[test]
fn a_rank_that_still_works_with_others_is_not_blamed() {
    let mut report = waiting(Operation::AllReduce, 60, true);
    report.progress.push(Progress {
        pid: 1,
        communicator: 0xc1,
        is_running: true,
        ..Progress::default()
    });
    assert_eq!(
        Observer::default().look(1, |_, _| Symptoms::of(
            &[ContainerEvidence {
                report: &report,
                is_busy: true
            }],
            false
        )),
        ""
    );
}

#[test]
fn spinning_gpus_on_silent_links_are_a_suspected_hang_once_the_links_have_been_used() {
    let look = |observer: &mut Observer, seconds, percents: [u8; 3], network| {
        let gpu = |percent| GpuUse {
            pod: if percent == 0 { "idle" } else { "busy" },
            gpu: "0000:05:00.0".parse().unwrap(),
            percent: Some(percent),
            network: Some(network),
            links: None,
        };
        observer.look(seconds, |watch, _| {
            let mut symptoms = Symptoms::default();
            watch.listen(&mut symptoms, &percents.map(gpu), false, false);
            symptoms
        })
    };
    let observer = &mut Observer::default();
    assert_eq!(look(observer, 400, [100; 3], 0), "");
    assert_eq!(look(observer, 400, [100; 3], 1 << 30), "");
    assert_eq!(look(observer, 400, [0; 3], 0), "");
    assert_eq!(look(observer, 40, [100, 0, 100], 0), "Waiting*");
    observer.watch = VerdictTracker::default();
    assert_eq!(look(observer, 300, [100, 0, 100], 0), "Hung*");
    let Verdict {
        kind,
        suspected,
        culprits,
        ..
    } = &observer.verdicts[0];
    assert_eq!(
        (*kind, *suspected, culprits[0].pod.as_deref()),
        (VerdictKind::Hung, true, Some("idle"))
    );
}

#[test]
fn a_rank_that_stays_away_from_an_all_to_all_is_named_and_not_the_links_that_wait_with_it() {
    let membership = |rank: u32| {
        let flow = |(peer, is_send)| Flow {
            peer,
            is_send,
            is_point_to_point: true,
            in_operation: Some(1),
            ready: 1,
            ..Flow::default()
        };
        let peers = (0..3).filter(|&peer| peer != rank && rank != 2);
        let flows = peers
            .flat_map(|peer| [(peer, false), (peer, true)])
            .map(flow)
            .collect();
        Progress {
            pid: rank,
            rank,
            entered: Some(0),
            is_running: true,
            still_seconds: 9,
            flows,
            ..Progress::default()
        }
    };
    let (report, mut observer) = (
        &Report {
            progress: (0..3).map(membership).collect(),
            ..Report::default()
        },
        Observer::default(),
    );
    observer.look(1, |_, _| {
        Symptoms::of(
            &[ContainerEvidence {
                report,
                is_busy: true,
            }],
            false,
        )
    });
    let Verdict {
        cause, culprits, ..
    } = &observer.verdicts[0];
    assert_eq!(
        (&**cause, culprits.len(), culprits[0].rank),
        ("RankAbsent", 1, Some(2))
    );
}

#[test]
fn counts_of_calls_are_not_compared_with_counts_of_launches() {
    for (counting_calls, expected) in [(0, "Waiting*"), (1, ""), (3, "Waiting*")] {
        let mut report = waiting(Operation::AllReduce, 60, false);
        for membership in &mut report.progress[..counting_calls] {
            membership.counts_calls = true;
        }
        let evidence = ContainerEvidence {
            report: &report,
            is_busy: true,
        };
        assert_eq!(
            Observer::default().look(1, |_, _| Symptoms::of(&[evidence], false)),
            expected
        );
    }
}

#[test]
fn a_late_rank_is_named_soon_and_not_the_stages_that_wait_for_it() {
    for seed in (3002..3045).step_by(9) {
        let mut rng = Rng::with_seed(seed);
        let mut job = Job::random(&mut rng, 64);
        let (start, rank) = (15.0 + 5.0 * rng.f64(), rng.u32(..64));
        job.fault = Some((start, rank, Fault::Late));
        let [found] = job.run(start as u32 + 15, [Source::Both], |_| true);
        assert_eq!(
            found.and_then(|(_, it)| it.culprits[0].rank),
            Some(rank),
            "{job:?}"
        );
    }
}
