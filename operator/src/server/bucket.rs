//! A limit on a rate.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

pub struct Bucket {
    step: Duration,
    burst: u32,
    /// When it will be full again.
    full: Mutex<Instant>,
}

impl Bucket {
    pub fn new(per_second: u32, burst: u32) -> Self {
        Self {
            step: Duration::from_secs(1) / per_second,
            burst,
            full: Mutex::new(Instant::now()),
        }
    }

    pub fn allows(&self, now: Instant) -> bool {
        let mut full = self.full.lock().unwrap_or_else(PoisonError::into_inner);
        let next = now.max(*full) + self.step;
        let is_allowed = next <= now + self.step * self.burst;
        if is_allowed {
            *full = next;
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_allows_a_burst_and_then_the_rate_however_often_it_is_asked() {
        let (bucket, start) = (Bucket::new(10, 5), Instant::now());
        let allowed = |milliseconds: std::ops::Range<u64>| {
            milliseconds
                .filter(|&at| bucket.allows(start + Duration::from_millis(at)))
                .count()
        };
        assert_eq!(
            [allowed(0..50), allowed(50..1050), allowed(60_000..60_050)],
            [5, 10, 5]
        );
    }
}
