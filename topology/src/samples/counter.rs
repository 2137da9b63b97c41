//! A device's counter, which may wrap, be reset or glitch.

use std::time::Duration;

#[derive(Debug, Default)]
pub struct Counter {
    last: Option<(Duration, u64)>,
    /// The sum of the steps that were believed.
    pub total: u64,
}

impl Counter {
    /// The rate since the last value. A step backwards may be a wrap or a reset, and one that is
    /// faster than `ceiling` is a glitch: neither counts, and neither has a rate.
    pub fn advance(&mut self, value: u64, now: Duration, ceiling: f64) -> Option<f64> {
        let (then, before) = self.last.replace((now, value))?;
        let step = value.checked_sub(before)?;
        let rate = step as f64 / now.checked_sub(then)?.as_secs_f64();
        (rate <= ceiling).then(|| {
            self.total = self.total.saturating_add(step);
            rate
        })
    }
}
