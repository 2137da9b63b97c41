//! When to ask a job's RAS, and in which pod. Times are seconds since 1970.

use super::Answer;
use crate::evidence::Wait;
use crate::verdict::STILL_SECONDS;

/// The time between questions while the job is known to work, or has been idle for a while.
const SELDOM: i64 = 60;
/// The same while nothing shows that it works.
const OFTEN: i64 = 8;
/// An agent gives up before this.
const PATIENCE: i64 = 15;
/// After a pod has not answered, this many others are asked at once.
const QUICK_TRIES: u32 = 3;
/// A job may take minutes to start NCCL, or never use it.
const LONGEST_BACK_OFF: i64 = 30;
/// Ranks that have lost a peer may queue a little more. Counts that change this often in a row show a job at work.
const STEADY_CHANGES: u32 = 3;

/// What the hardware shows of ranks that work together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    /// Every pod's GPUs exchange data.
    Working,
    /// No GPU is busy, as one would be that waits in an operation.
    Idle,
    /// Neither is known.
    Unclear,
}

/// Follows the answers of one set of ranks.
#[derive(Debug, Default)]
pub struct Poller {
    last_question: Option<i64>,
    /// The pod that has yet to reply.
    awaited: Option<String>,
    turn: usize,
    misses: u32,
    latest: Option<Latest>,
    advanced_after: Option<i64>,
}

#[derive(Debug)]
struct Latest {
    answer: Answer,
    /// When the first answer with these counts came, and the last.
    since: i64,
    seen: i64,
    /// How many answers in a row have had other counts than the one before.
    changes: u32,
}

impl Poller {
    /// The pod to ask now, among those that can be asked.
    pub fn ask<'a>(&mut self, pods: &[&'a str], activity: Activity, now: i64) -> Option<&'a str> {
        let age = self.last_question.map_or(i64::MAX, |then| now - then);
        if let Some(awaited) = self.awaited.clone() {
            (age >= PATIENCE || !pods.contains(&&*awaited)).then_some(())?;
            self.take(&awaited, None, now);
        }
        let pod = *pods
            .get(self.turn.checked_rem(pods.len())?)
            .filter(|_| age >= self.period(activity, now))?;
        (self.last_question, self.awaited) = (Some(now), Some(pod.to_owned()));
        Some(pod)
    }

    fn period(&self, activity: Activity, now: i64) -> i64 {
        let (has_waits, since) = self
            .latest
            .as_ref()
            .map_or((false, now), |it| (!it.answer.waits.is_empty(), it.since));
        match activity {
            _ if self.misses > QUICK_TRIES => i64::from(self.misses).min(LONGEST_BACK_OFF),
            _ if self.misses > 0 => 1,
            _ if self.waits(false).next().is_some() => OFTEN,
            Activity::Working => SELDOM,
            // The reply takes until the next second.
            _ if has_waits => {
                (since + i64::from(STILL_SECONDS) - 1 - self.last_question.unwrap_or(now)).max(1)
            }
            Activity::Idle if now - since > 2 * SELDOM => SELDOM,
            _ => OFTEN,
        }
    }

    /// Takes a pod's reply, which is None if its RAS is not there or has not answered.
    pub fn take(&mut self, pod: &str, answer: Option<Answer>, now: i64) {
        if self.awaited.take_if(|awaited| awaited == pod).is_none() {
            return;
        }
        let Some(answer) = answer else {
            (self.turn, self.misses) = (self.turn.wrapping_add(1), self.misses.saturating_add(1));
            self.latest.take_if(|_| self.misses > QUICK_TRIES);
            return;
        };
        let changed = self
            .latest
            .as_ref()
            .filter(|last| last.answer.digest != answer.digest);
        let changes = changed.map_or(0, |last| last.changes.saturating_add(1));
        let since = match self.latest.take() {
            Some(last)
                if last.answer.digest == answer.digest
                    && (!last.answer.waits.is_empty() || answer.waits.is_empty()) =>
            {
                last.since
            }
            Some(last) if !answer.lacks_ranks() && !last.answer.lacks_ranks() => {
                self.advanced_after = Some(last.seen);
                now
            }
            _ => now,
        };
        (self.misses, self.latest) = (
            0,
            Some(Latest {
                answer,
                since,
                seen: now,
                changes,
            }),
        );
    }

    /// The waits that have lasted. If a node `is_silent` too, ranks need not be missed for long.
    pub fn waits(&self, is_silent: bool) -> impl Iterator<Item = Wait> {
        let lasting = self.latest.iter().filter(move |it| {
            is_silent && it.answer.lacks_ranks() || it.seen - it.since >= STILL_SECONDS.into()
        });
        lasting.flat_map(|it| {
            it.answer.waits.iter().map(|wait| Wait {
                since: Some(it.since),
                ..wait.clone()
            })
        })
    }

    /// Whether the next answers may yet show that ranks which have waited still do.
    /// RAS never takes back a rank that it has declared dead, so a job may work while its answers lack one.
    pub fn is_undecided(&self, activity: Activity) -> bool {
        match &self.latest {
            _ if activity == Activity::Working => false,
            Some(latest) => {
                !latest.answer.waits.is_empty()
                    && latest.changes < STEADY_CHANGES
                    && self
                        .advanced_after
                        .is_none_or(|then| latest.seen - then > 2 * OFTEN)
            }
            None => self.last_question.is_some() && self.misses <= QUICK_TRIES,
        }
    }

    /// When to call [`ask`](Self::ask) again, unless the activity changes.
    pub fn next_question(&self, activity: Activity, now: i64) -> i64 {
        let wait = if self.awaited.is_some() {
            1
        } else {
            self.period(activity, now)
        };
        self.last_question.map_or(now, |then| then + wait)
    }

    /// A time after which all ranks are known to have gone on.
    pub fn advanced_after(&self) -> Option<i64> {
        self.advanced_after
    }

    /// Whether its answers are text.
    pub fn has_only_text(&self) -> bool {
        self.latest.as_ref().is_some_and(|it| it.answer.is_text)
    }

    /// Whether every rank has answered since then.
    pub fn has_heard_all_since(&self, time: i64) -> bool {
        self.latest
            .as_ref()
            .is_some_and(|it| it.seen > time && !it.answer.lacks_ranks())
    }
}
