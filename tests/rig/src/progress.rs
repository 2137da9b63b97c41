//! Tells the person waiting what is going on.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Instant;

/// Prints the steps of one task to standard error, with the time since the task began.
pub struct Progress {
    task: String,
    began: Instant,
}

impl Progress {
    pub fn begin(task: impl Into<String>) -> Self {
        Self {
            task: task.into(),
            began: Instant::now(),
        }
    }

    pub fn step(&self, message: impl Display) {
        let seconds = self.began.elapsed().as_secs_f32();
        // A closed pipe is no reason to abandon the task half-way.
        let _ = writeln!(io::stderr(), "[{seconds:5.1}s] {}: {message}", self.task);
    }
}
