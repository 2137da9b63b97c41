//! The objects to look at, each once, and each no sooner than it may be. Among those that are
//! due, the namespaces take turns.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use topo_common::{Backoff, fair};

use super::Subject;

const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(120));

#[derive(Default)]
pub struct Queue {
    order: BTreeSet<(Instant, Subject)>,
    /// Those that have left `order` because they are due.
    ready: fair::Queue<Arc<str>, Subject>,
    /// When the latest of those fell due. None while there are none.
    ready_since: Option<Instant>,
    entries: HashMap<Subject, Entry>,
}

struct Entry {
    /// None while it is being looked at or written.
    due: Option<Instant>,
    /// It is resting or backing off, which no change cuts short.
    is_held: bool,
    backoff: Backoff,
    /// Whose turn it takes, if not its namespace's.
    party: Option<Arc<str>>,
}

impl Queue {
    /// A subject that is being written needs no adding, since every write is followed by a look.
    pub fn add(&mut self, subject: Subject, time: Instant) {
        match self.entries.get(&subject) {
            None => self.schedule(subject, time, false, RETRY),
            Some(&Entry {
                due: Some(due),
                is_held: false,
                ..
            }) if time < due => {
                // One that is ready keeps its turn.
                let was_waiting = self.order.remove(&(due, subject.clone()));
                if was_waiting {
                    self.schedule(subject, time, false, RETRY);
                }
            }
            Some(_) => {}
        }
    }

    /// Like [`add`](Self::add), in the turns of a party that is no namespace.
    pub fn add_for(&mut self, party: Arc<str>, subject: Subject, time: Instant) {
        self.add(subject.clone(), time);
        if let Some(entry) = self.entries.get_mut(&subject) {
            entry.party = Some(party);
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.ready_since.or(self.order.first().map(|(due, _)| *due))
    }

    /// With when it fell due. The caller must [`settle`](Self::settle), [`rest`](Self::rest) or [`retry`](Self::retry) it.
    pub fn take(&mut self, now: Instant) -> Option<(Subject, Instant)> {
        while self.order.first().is_some_and(|(due, _)| *due <= now) {
            let (due, subject) = self.order.pop_first()?;
            let party = self
                .entries
                .get_mut(&subject)
                .and_then(|entry| entry.party.take());
            self.ready
                .push(party.unwrap_or_else(|| subject.party()), subject);
            self.ready_since = Some(due);
        }
        let subject = self.ready.pop()?;
        self.ready_since.take_if(|_| self.ready.is_empty());
        let due = self.entries.get_mut(&subject)?.due.take()?;
        Some((subject, due))
    }

    pub fn settle(&mut self, subject: &Subject) {
        self.entries.remove(subject);
    }

    pub fn rest(&mut self, subject: Subject, until: Instant) {
        self.schedule(subject, until, true, RETRY);
    }

    pub fn retry(&mut self, subject: Subject, now: Instant) {
        let mut backoff = self
            .entries
            .get(&subject)
            .map_or(RETRY, |entry| entry.backoff);
        let due = now + backoff.fail();
        self.schedule(subject, due, true, backoff);
    }

    /// Those that have been taken and not handed back.
    pub fn under_way(&self) -> impl Iterator<Item = &Subject> {
        let taken = self.entries.iter().filter(|(_, entry)| entry.due.is_none());
        taken.map(|(subject, _)| subject)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    fn schedule(&mut self, subject: Subject, due: Instant, is_held: bool, backoff: Backoff) {
        self.order.insert((due, subject.clone()));
        self.entries.insert(
            subject,
            Entry {
                due: Some(due),
                is_held,
                backoff,
                party: None,
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::Key;

    #[test]
    fn a_namespace_does_not_wait_behind_the_backlog_of_another() {
        let (mut queue, start) = (Queue::default(), Instant::now());
        for pod in 0..100 {
            queue.add(Subject::Pod(Key::new("crowd", &pod.to_string())), start);
        }
        let (quiet, now) = (
            Subject::Pod(Key::new("quiet", "a")),
            start + Duration::from_secs(1),
        );
        queue.add(quiet.clone(), now);
        queue.take(now);
        queue.add(quiet.clone(), start);
        assert_eq!(queue.take(now), Some((quiet, now)));
        assert_eq!(std::iter::from_fn(|| queue.take(now)).count(), 99);
        assert_eq!(queue.next_due(), None);
    }
}
