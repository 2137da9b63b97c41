//! The answers of NCCL's RAS, and when it is asked. The real library's are tested beside the cluster's.

use topo_collectives::evidence::Evidence;
use topo_collectives::evidence::ras::{Activity, Answer, Communicator, Counts, Poller, Rank};

use crate::outline;

/// A job of eight ranks, with communicators of all and of four.
fn text(warnings: &str) -> Answer {
    let text = format!(
        "Job summary\n      2          4            1          8        8\n\n    0         1         2         4         8         8   RUNNING  MISMATCH\n    \
         1         2         1         4         4         8   RUNNING  MISMATCH\n\nErrors\n======\n\nWarnings\n========\n\n{warnings}"
    );
    Answer::read(text.replace('\n', "\r\n").as_bytes()).unwrap()
}

fn behind(group: u32, kind: &str, count: u32) -> String {
    format!(
        "#{group}-0 (00000000000000a{group}) MISMATCH\n  Communicator ranks have different {kind} operation counts\n  3 ranks have launched up to operation {count}\n  \
         Rank 0 has launched up to operation 7 -- GPU 0 (NVML 2) managed by process 31 on node 10.0.0.2\n\n"
    )
}

fn verdicts(answer: &Answer) -> String {
    outline(&Evidence {
        waits: answer.waits.clone(),
        ..Evidence::default()
    })
}

#[test]
fn text_names_a_rank_only_if_it_is_behind_and_only_by_the_number_that_its_job_knows() {
    assert_eq!(
        verdicts(&text(&behind(0, "AllReduce", 8))),
        "Hung RankAbsent 0"
    );
    assert_eq!(verdicts(&text(&behind(0, "AllReduce", 6))), "");
    let answer = text(&behind(1, "AllGather", 8));
    let absentee = &answer.waits[0].absentees[0];
    assert_eq!(
        (absentee.who.rank, absentee.who.pid, absentee.device),
        (None, Some(31), Some(2))
    );
    let may_be_idle = ["AllReduce", "Broadcast", "collective"]
        .map(|kind| text(&behind(0, kind, 8)).waits[0].is_broadcast);
    assert_eq!(may_be_idle, [false, true, true]);
    assert!(Answer::read(&b"Job summary\n"[..]).is_err());
}

#[test]
fn missing_ranks_are_read_in_the_forms_of_older_releases_too() {
    let listed = text(
        "#0-0 (00000000000000a0) INCOMPLETE\n  Missing communicator data from 2 ranks\n  The missing ranks: 2,5\n",
    );
    assert_eq!(verdicts(&listed), "Hung RankStopped 2,5");
    let json = r#"OK
{"communicators": [{"hash": "0xa0", "size": 2, "ranks": [{"rank": 0, "host": "::1", "pid": 9, "nvml_dev": 0, "collective_counts": {"AllReduce": 4}}],
"missing_ranks": [{"rank": 1, "host": "unknown", "pid": -1, "nvml_dev": 1
"status": {}}]}]}"#;
    assert_eq!(
        verdicts(&Answer::read(json.as_bytes()).unwrap()),
        "Hung RankStopped 1"
    );
}

/// The times of the questions in two minutes, and when a wait first counts.
fn poll(activity: Activity, answer_at: impl Fn(i64) -> Option<Answer>) -> (Vec<i64>, Option<i64>) {
    let (mut poller, mut times, mut named, mut asked) = (Poller::default(), Vec::new(), None, None);
    for now in 0..120 {
        asked
            .take()
            .into_iter()
            .for_each(|pod| poller.take(pod, answer_at(now), now));
        asked = poller.ask(&["a", "b"], activity, now);
        times.extend(asked.and(Some(now)));
        named = named.or(poller.waits(false).next().and(Some(now)));
    }
    (times, named)
}

#[test]
fn a_working_job_is_asked_seldom_and_only_counts_that_stay_are_a_wait() {
    let advancing = |now| Some(text(&behind(0, "AllReduce", 8 + now as u32)));
    assert_eq!(poll(Activity::Working, advancing), (vec![0, 60], None));
    assert_eq!(poll(Activity::Unclear, advancing).1, None);
    for fault in 10..20 {
        let hanging = |now| {
            Some(text(&if now < fault {
                String::new()
            } else {
                behind(0, "AllReduce", 8)
            }))
        };
        assert!(
            poll(Activity::Unclear, hanging)
                .1
                .is_some_and(|time| (fault + 4..=fault + 12).contains(&time))
        );
    }
    assert!(poll(Activity::Unclear, |_| None).0.len() < 20);
}

#[test]
fn a_job_that_goes_on_is_decided_although_a_rank_stays_missing() {
    let is_undecided = |activity, counts: &[u64]| {
        let mut poller = Poller::default();
        for (minute, &count) in (0..).zip(counts) {
            let pod = poller.ask(&["a"], activity, minute * 60).unwrap();
            poller.take(pod, Some(without_rank_0(count)), minute * 60);
        }
        poller.is_undecided(activity)
    };
    assert!(is_undecided(Activity::Unclear, &[4, 5, 6]));
    assert!(!is_undecided(Activity::Unclear, &[4, 5, 6, 7]));
    assert!(is_undecided(Activity::Unclear, &[4, 5, 6, 7, 7]));
    assert!(!is_undecided(Activity::Working, &[4, 4]));
}

/// Three ranks, of which two have launched so many operations.
pub fn without_rank_0(all_reduce: u64) -> Answer {
    let ranks = [0, 1, 2].map(|rank| Rank {
        rank,
        process: None,
        counts: (rank > 0).then_some(Counts {
            all_reduce,
            ..Counts::default()
        }),
    });
    Answer::of(&[Communicator::new(0xc0, 3, &ranks)])
}
