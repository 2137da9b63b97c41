//! Feeds the model, and carries out its writes while this replica leads. One that does not lead
//! keeps its model just as current.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep_until, timeout};
use topo_common::Backoff;
use tracing::{debug, warn};

use crate::cluster::{Failure, Term, Writer, end_of};
use crate::live;
use crate::metrics::Metrics;
use crate::model::{Action, SharedModel, Write};
use crate::records::Update;

/// The API server's pace sets the operator's, since a new write waits for an answer.
const CONCURRENT_WRITES: usize = 16;
/// How many objects are looked at before the watches and the Lease get their turn.
const BATCH: usize = 64;
/// Plans take far longer than views.
const BATCH_TIME: Duration = Duration::from_millis(20);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LAST_WRITES: Duration = Duration::from_secs(3);

pub struct Engine {
    pub model: SharedModel,
    pub writer: Writer,
    pub metrics: Arc<Metrics>,
    pub synced: watch::Sender<bool>,
    pub term: watch::Receiver<Term>,
}

impl Engine {
    pub async fn run(
        self,
        mut updates: mpsc::Receiver<Update>,
        shutdown: impl Future,
    ) -> Result<()> {
        let Self {
            model,
            writer,
            metrics,
            synced,
            mut term,
        } = self;
        let own_term = term.clone();
        let perform = async |write: Write| {
            debug!("writing {}", write.subject);
            let start = Instant::now();
            // The client may be waiting to try again, and must not once another replica leads.
            let outcome = tokio::select! {
                biased;
                () = end_of(own_term.clone()) => Err(Failure::Unavailable("this replica no longer leads".into())),
                outcome = writer.write(&write) => outcome,
            };
            let result = match outcome {
                Ok(_) => "done",
                Err(Failure::Refused(_)) => "refused",
                Err(Failure::Unavailable(_)) => "unavailable",
            };
            if let (Action::EvictFor(grounds, _), Ok(_)) = (&write.action, &outcome) {
                metrics.evicted(*grounds);
            }
            metrics.wrote(write.subject.kind(), result, start.elapsed());
            (write, outcome)
        };
        let mut shutdown = pin!(shutdown);
        let mut writes = FuturesUnordered::new();
        let mut breaker = CircuitBreaker::default();
        loop {
            let now = Instant::now();
            let term_end = term.borrow_and_update().filter(|&end| now < end);
            let leads = term_end.is_some();
            let next_look = {
                let mut model = model.lock();
                model.set_clock(now, live::now());
                model.set_leads(leads, now);
                if !leads {
                    breaker = CircuitBreaker::default();
                    model.forget_verdicts();
                }
                metrics.set_leader(leads);
                for _ in 0..BATCH {
                    if writes.len() >= breaker.allowance(now) || now.elapsed() > BATCH_TIME {
                        break;
                    }
                    match model.next_write(now) {
                        Some(write) if leads => writes.push(perform(write)),
                        Some(write) => model.dropped(&write),
                        None => {}
                    }
                }
                let has_room = writes.len() < breaker.allowance(breaker.end.unwrap_or(now));
                model
                    .next_due()
                    .filter(|_| has_room)
                    .map(|due| due.max(breaker.end.unwrap_or(due)))
            };
            let alarm = next_look.into_iter().chain(term_end).min();
            tokio::select! {
                _ = &mut shutdown => break,
                update = updates.recv() => {
                    let mut model = model.lock();
                    model.update(update.context("the watches have ended")?, Instant::now());
                    synced.send_if_modified(|synced| std::mem::replace(synced, model.is_synced()) != *synced);
                }
                Some((write, outcome)) = writes.next() => {
                    let now = Instant::now();
                    breaker.observe(matches!(outcome, Err(Failure::Unavailable(_))), now);
                    match outcome {
                        Ok(version) => model.lock().done(write, version, now),
                        Err(Failure::Refused(cause)) => {
                            warn!("cannot write {}: {cause}", write.subject);
                            model.lock().refused(write, now);
                        }
                        Err(Failure::Unavailable(cause)) => {
                            warn!("cannot write {}: {cause}", write.subject);
                            model.lock().failed(write, now);
                        }
                    }
                }
                changed = term.changed() => changed?,
                () = model.write_due().notified() => {}
                () = sleep_until(alarm.unwrap_or(now).into()), if alarm.is_some() => {}
            }
        }
        // From here on no new pod gets the gate.
        model.lock().set_leads(false, Instant::now());
        let _ = timeout(LAST_WRITES, writes.count()).await;
        Ok(())
    }
}

/// Stops all writes while the API server is in trouble, and then tries it with one at a time.
struct CircuitBreaker {
    /// None while all is well.
    end: Option<Instant>,
    backoff: Backoff,
}

impl Default for CircuitBreaker {
    fn default() -> Self {
        Self {
            end: None,
            backoff: Backoff::new(FIRST_PAUSE, LONGEST_PAUSE),
        }
    }
}

impl CircuitBreaker {
    /// How many writes may be under way.
    fn allowance(&self, now: Instant) -> usize {
        match self.end {
            None => CONCURRENT_WRITES,
            Some(end) => usize::from(end <= now),
        }
    }

    fn observe(&mut self, is_unavailable: bool, now: Instant) {
        // Those that were under way when it began say nothing new.
        if self.end.is_some_and(|end| now < end) {
            return;
        }
        if is_unavailable {
            self.end = Some(now + self.backoff.fail().mul_f64(1.0 + fastrand::f64() / 4.0));
        } else {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trouble_stops_all_writes_for_ever_longer_until_one_succeeds() {
        let (mut breaker, mut now) = (CircuitBreaker::default(), Instant::now());
        for pause in [1, 2, 4, 8, 16, 30, 30].map(Duration::from_secs) {
            breaker.observe(true, now);
            breaker.observe(true, now);
            assert_eq!(breaker.allowance(now + pause.mul_f64(0.99)), 0);
            now += pause.mul_f64(1.26);
            assert_eq!(breaker.allowance(now), 1);
        }
        breaker.observe(false, now);
        assert_eq!(breaker.allowance(now), CONCURRENT_WRITES);
    }
}
