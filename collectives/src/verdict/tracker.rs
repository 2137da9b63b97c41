//! Follows one job from look to look, a second apart. Times are seconds since 1970.
//!
//! The verdicts themselves are stored with the job, so a new tracker carries on from an old one's.

use std::collections::VecDeque;

use topo_topology::Code;

use super::stall::STILL_SECONDS;
use super::symptom::{Symptom, time};
use super::{Culprit, GpuUse, Symptoms, Verdict, VerdictKind, silence};
use crate::WrongWay;

/// The hardware alone must show a hang for this long, since any long kernel looks like one.
const SILENCE_SECONDS: i64 = 30;
/// Each wait within this time, beyond the first few, doubles how long the next must last to be shown.
const WAITS_REMEMBERED: i64 = 600;
const FREE_WAITS: usize = 2;
/// A straggler's verdict outlasts the last sign of it by at most this many looks.
const LINGERING: u32 = 30;

/// How long things must last, in seconds.
#[derive(Debug, Clone, Copy)]
pub struct Thresholds {
    /// The time between a node's reports.
    pub interval: u32,
    /// When a wait becomes a hang.
    pub hang_after: u32,
}

impl Thresholds {
    /// The time within which every node's next report has been looked at.
    fn round(self) -> i64 {
        i64::from(self.interval) + 1
    }
}

/// What is remembered of a job besides its verdicts.
#[derive(Debug, Default)]
pub struct VerdictTracker {
    looks: u32,
    stalled_since: Option<i64>,
    /// When a failure or a timeout first showed.
    failing_since: Option<i64>,
    /// Since when every look has shown only what one late report could cause: a guess, or a silent node.
    doubtful_since: Option<i64>,
    ended_waits: VecDeque<i64>,
    /// The pod that seems slow, and its score: two for each look that shows that, less one for each other.
    slow: Option<(Option<String>, u32)>,
    has_talked: bool,
}

impl VerdictTracker {
    /// For ranks without the profiler. Their links count as silent only if they have been seen to
    /// carry traffic, or if a log `shows_network` in use.
    pub fn listen(
        &mut self,
        symptoms: &mut Symptoms,
        gpus: &[GpuUse],
        shows_network: bool,
        serves: bool,
    ) {
        self.has_talked |= silence::is_talking(gpus);
        if symptoms.stall.is_none() && (self.has_talked || shows_network) {
            symptoms.stall = silence::find(gpus, serves);
        }
    }

    /// Brings `verdicts` up to date, the latest first. `locate` adds a culprit's node, NICs and findings.
    pub fn look(
        &mut self,
        symptoms: Symptoms,
        verdicts: &mut Vec<Verdict>,
        thresholds: Thresholds,
        now: i64,
        locate: impl Fn(&mut Culprit),
    ) {
        self.looks = if symptoms.is_partial {
            0
        } else {
            self.looks.saturating_add(1)
        };
        let mut book = Book {
            verdicts,
            now,
            locate: &locate,
        };
        self.has_talked |= book
            .open(|verdict| verdict.cause == Code::LinksSilent.name())
            .is_some();
        let is_doubtful = |stall: &&Symptom| stall.is_guess || stall.cause == Code::NodeSilent;
        let doubtful = symptoms.stall.as_ref().filter(is_doubtful);
        self.doubtful_since = doubtful.and(self.doubtful_since.or(Some(now)));
        match symptoms.stall {
            Some(stall) if stall.is_final && symptoms.is_working => {
                self.failing_since = self.failing_since.or(Some(now))
            }
            Some(stall) if stall.is_final => self.follow_failure(stall, &mut book, thresholds),
            Some(stall) => self.follow_stall(stall, &mut book, thresholds),
            None if symptoms.is_undecided && !symptoms.is_advancing => self.failing_since = None,
            None => self.end_stall(&mut book, thresholds),
        }
        if symptoms.is_partial {
            return;
        }
        self.follow_slowness(symptoms.slowness, &mut book, thresholds);
        for code in WrongWay::ALL
            .map(WrongWay::code)
            .into_iter()
            .chain([Code::NetworksDiffer])
        {
            let open = book.open(|verdict| verdict.cause == code.name());
            match (
                symptoms
                    .wrong_paths
                    .iter()
                    .find(|symptom| symptom.cause == code),
                open,
            ) {
                (Some(symptom), None) => book.add(VerdictKind::WrongPath, symptom.clone(), now),
                (None, Some(open)) if !symptoms.lacks_log => book.close(open),
                _ => {}
            }
        }
    }

    /// Whether it has seen something that the next looks may make a verdict of.
    pub fn is_following(&self) -> bool {
        self.stalled_since.or(self.failing_since).is_some()
    }

    fn end_stall(&mut self, book: &mut Book, thresholds: Thresholds) {
        (self.stalled_since, self.failing_since) = (None, None);
        // A node that has just begun to look cannot yet say that a rank stands still.
        if let Some(open) = book
            .open_stall()
            .filter(|_| self.looks > STILL_SECONDS + thresholds.interval)
        {
            self.ended_waits.push_back(book.now);
            book.close(open);
        }
    }

    /// The first sign is rarely the cause, so every node gets the time to report its logs.
    fn follow_failure(&mut self, symptom: Symptom, book: &mut Book, thresholds: Thresholds) {
        let open = book.open_stall();
        let is_told = open.is_some_and(|open| book.verdicts[open].is_alarm());
        if is_told || book.now - *self.failing_since.get_or_insert(book.now) <= thresholds.round() {
            return;
        }
        let waited_since = open.and_then(|open| book.verdicts.remove(open).start());
        let since = symptom.since.or(waited_since).unwrap_or(book.now);
        self.failing_since = None;
        book.add(symptom.outcome(), symptom, since);
    }

    fn follow_stall(&mut self, symptom: Symptom, book: &mut Book, thresholds: Thresholds) {
        let (now, open) = (book.now, book.open_stall());
        self.ended_waits.retain(|end| now - end < WAITS_REMEMBERED);
        let since = open
            .and_then(|open| book.verdicts[open].start())
            .or(self.stalled_since)
            .or(symptom.since);
        let since = since.unwrap_or(now - i64::from(symptom.seconds.min(1 << 24)));
        let last_end = book
            .verdicts
            .iter()
            .filter(|it| it.ended && open.is_none())
            .filter_map(Verdict::stop)
            .max();
        let since = since.max(last_end.unwrap_or(since));
        (self.stalled_since, self.failing_since) = (Some(since), None);
        let least = match symptom.cause {
            Code::LinksSilent | Code::PairFaulty => SILENCE_SECONDS,
            // Two sources agree.
            Code::NodeSilent if !symptom.is_guess => 0,
            // A node that has yet to report may know better.
            _ if symptom.is_guess => i64::from(STILL_SECONDS) + thresholds.round(),
            _ => STILL_SECONDS.into(),
        };
        let kind = match now - since {
            age if age >= thresholds.hang_after.into() => VerdictKind::Hung,
            age if age >= least << self.ended_waits.len().saturating_sub(FREE_WAITS).min(16)
                || open.is_some() =>
            {
                VerdictKind::Waiting
            }
            _ => return,
        };
        let may_pass = self
            .doubtful_since
            .is_some_and(|start| now - start <= thresholds.round());
        match open.map(|open| (open, &book.verdicts[open])) {
            // What follows a hang, such as ranks that give up, must not replace its cause.
            Some((_, verdict)) if verdict.is_alarm() => return,
            // As a job goes on again, the nodes that have yet to say so seem to wait for no reason.
            // And a hang must not be stored for good with the cause that one late sample gives.
            Some((_, verdict)) if may_pass && !verdict.suspected => return,
            Some((_, verdict)) if verdict.kind == kind && is_same(verdict, &symptom) => return,
            Some((open, _)) => drop(book.verdicts.remove(open)),
            None => {}
        }
        book.add(kind, symptom, since);
    }

    /// One long wait shows for one interval. A straggler shows for longer, or again and again.
    fn follow_slowness(
        &mut self,
        symptom: Option<Symptom>,
        book: &mut Book,
        thresholds: Thresholds,
    ) {
        let open = book.open(|verdict| verdict.kind == VerdictKind::Straggler);
        let pod_of =
            |culprits: &[Culprit]| culprits.first().and_then(|culprit| culprit.pod.clone());
        let recorded = open.map(|open| (pod_of(&book.verdicts[open].culprits), LINGERING));
        let shown = symptom.as_ref().map(|symptom| pod_of(&symptom.culprits));
        let shown_pod = shown.clone().flatten();
        let enough = 2 * (thresholds.interval + 2);
        self.slow = match self.slow.take().or(recorded) {
            Some((pod, score)) if shown.as_ref() == Some(&pod) => {
                Some((pod, (score + 2).min(LINGERING.max(enough))))
            }
            Some((pod, score)) if score > 1 && (shown.is_none() || open.is_some() || score > 4) => {
                Some((pod, score - 1))
            }
            _ => {
                open.into_iter().for_each(|open| book.close(open));
                shown.map(|pod| (pod, 2))
            }
        };
        if let (Some(symptom), Some((pod, score)), None) = (symptom, &self.slow, open)
            && (*score >= enough || symptom.is_repeated && shown_pod == *pod)
        {
            self.slow = Some((shown_pod, enough.max(*score)));
            book.add(
                VerdictKind::Straggler,
                symptom,
                book.now - i64::from(enough / 2),
            );
        }
    }
}

fn is_same(verdict: &Verdict, symptom: &Symptom) -> bool {
    let is_named = |one: &Culprit| {
        verdict
            .culprits
            .iter()
            .any(|other| (one.rank, &one.pod) == (other.rank, &other.pod))
    };
    verdict.cause == symptom.cause.name()
        && verdict.culprits.len() == symptom.culprits.len()
        && symptom.culprits.iter().all(is_named)
}

struct Book<'a> {
    verdicts: &'a mut Vec<Verdict>,
    now: i64,
    locate: &'a dyn Fn(&mut Culprit),
}

impl Book<'_> {
    fn open(&self, is_it: impl Fn(&Verdict) -> bool) -> Option<usize> {
        self.verdicts
            .iter()
            .position(|verdict| verdict.is_open() && is_it(verdict))
    }

    fn open_stall(&self) -> Option<usize> {
        self.open(|verdict| verdict.is_fatal() || verdict.kind == VerdictKind::Waiting)
    }

    fn close(&mut self, position: usize) {
        self.verdicts[position].until = Some(time(self.now));
    }

    fn add(&mut self, kind: VerdictKind, mut symptom: Symptom, since: i64) {
        symptom.culprits.iter_mut().for_each(self.locate);
        if symptom.is_ambiguous() {
            symptom
                .culprits
                .sort_by_key(|culprit| culprit.findings.is_empty());
        }
        self.verdicts.insert(0, symptom.verdict(kind, Some(since)));
        // A night of checkpoints must not push out the evening's hang.
        while self.verdicts.len() > Verdict::KEPT {
            let worth = |&position: &usize| {
                (
                    self.verdicts[position].is_open(),
                    self.verdicts[position].is_fatal(),
                    self.verdicts[position].is_alarm(),
                )
            };
            let least = (0..self.verdicts.len()).rev().min_by_key(worth);
            self.verdicts.remove(least.unwrap_or(0));
        }
    }
}
