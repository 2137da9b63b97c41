//! The objects to look at, each once, and each no sooner than it may be.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::Subject;

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Queue {
    order: BTreeSet<(Instant, Subject)>,
    entries: HashMap<Subject, Entry>,
}

struct Entry {
    /// None while it is being looked at or written.
    due: Option<Instant>,
    /// It is resting or backing off, which no change cuts short.
    is_held: bool,
    failures: u32,
}

impl Queue {
    /// A subject that is being written needs no adding, since every write is followed by a look.
    pub fn add(&mut self, subject: Subject, time: Instant) {
        match self.entries.get(&subject) {
            None => self.schedule(subject, time, false, 0),
            Some(&Entry {
                due: Some(due),
                is_held: false,
                ..
            }) if time < due => {
                self.order.remove(&(due, subject.clone()));
                self.schedule(subject, time, false, 0);
            }
            Some(_) => {}
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.order.first().map(|(due, _)| *due)
    }

    /// The caller must [`settle`](Self::settle), [`rest`](Self::rest) or [`retry`](Self::retry) it.
    pub fn take(&mut self, now: Instant) -> Option<Subject> {
        self.next_due().filter(|&due| due <= now)?;
        let (_, subject) = self.order.pop_first()?;
        self.entries.get_mut(&subject)?.due = None;
        Some(subject)
    }

    pub fn settle(&mut self, subject: &Subject) {
        self.entries.remove(subject);
    }

    pub fn rest(&mut self, subject: Subject, until: Instant) {
        self.schedule(subject, until, true, 0);
    }

    pub fn retry(&mut self, subject: Subject, now: Instant) {
        let failures = self.entries.get(&subject).map_or(0, |entry| entry.failures);
        let pause = LONGEST_RETRY.min(FIRST_RETRY * (1 << failures.min(16)));
        self.schedule(subject, now + pause, true, failures.saturating_add(1));
    }

    /// Those that have been taken and not handed back.
    pub fn under_way(&self) -> impl Iterator<Item = &Subject> {
        let taken = self.entries.iter().filter(|(_, entry)| entry.due.is_none());
        taken.map(|(subject, _)| subject)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    fn schedule(&mut self, subject: Subject, due: Instant, is_held: bool, failures: u32) {
        self.order.insert((due, subject.clone()));
        self.entries.insert(
            subject,
            Entry {
                due: Some(due),
                is_held,
                failures,
            },
        );
    }
}
