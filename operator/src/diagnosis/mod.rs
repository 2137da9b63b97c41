//! Evaluates the running jobs' collectives once a second, while this replica leads, and gives the
//! model their verdicts.

mod mailbox;
mod ras;
mod team;
mod verdicts;

use std::convert::Infallible;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};

pub use self::mailbox::{Mailbox, Outbox};
pub use self::verdicts::{Trackers, due_jobs, evaluate};
use crate::cluster::Term;
use crate::live::{AllowedNamespaces, QueryContext, Samples, now};
use crate::model::SharedModel;
use crate::records::Key;

pub async fn run(
    model: &SharedModel,
    samples: &Mutex<Samples>,
    mailbox: &Mailbox,
    term: watch::Receiver<Term>,
) -> Infallible {
    let (mut ticks, mut trackers) = (interval(Duration::from_secs(1)), Trackers::default());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        let (replies, gone_quiet) = (
            mailbox.take_replies(),
            std::mem::take(&mut lock(samples).gone_quiet),
        );
        model.lock().forget_old_failures(now());
        if term.borrow().is_none_or(|end| end <= Instant::now()) {
            trackers = Trackers::default();
            continue;
        }
        replies
            .into_iter()
            .for_each(|(node, reply)| trackers.take_reply(&node, reply, now()));
        let jobs = {
            let (model, samples) = (model.lock(), lock(samples));
            let context = QueryContext::new(&model, &samples, &AllowedNamespaces::All, now());
            due_jobs(&context, &gone_quiet, &mut trackers)
        };
        for job in jobs {
            update_verdicts(model, samples, &job, &mut trackers);
            trackers
                .take_questions()
                .for_each(|(node, question)| mailbox.ask(&node, question));
            tokio::task::coop::consume_budget().await;
        }
    }
}

/// The model must be locked first.
fn lock(samples: &Mutex<Samples>) -> MutexGuard<'_, Samples> {
    samples.lock().unwrap_or_else(PoisonError::into_inner)
}

fn update_verdicts(
    shared: &SharedModel,
    samples: &Mutex<Samples>,
    job: &Key,
    trackers: &mut Trackers,
) {
    let mut model = shared.lock();
    let Some(verdicts) = evaluate(
        &QueryContext::new(&model, &lock(samples), &AllowedNamespaces::All, now()),
        job,
        trackers,
    ) else {
        return;
    };
    let news = verdicts
        .iter()
        .filter(|verdict| !model.verdicts(job).contains(verdict));
    let lines = Vec::from_iter(news.map(|verdict| json!({"namespace": &*job.namespace, "jobtopology": &*job.name, "verdict": verdict})));
    model.set_verdicts(job, verdicts, Instant::now());
    drop(model);
    shared.write_due().notify_one();
    // Past the logger, so that each line is JSON and nothing else.
    for line in lines {
        let _ = writeln!(std::io::stdout(), "{line}");
    }
}
