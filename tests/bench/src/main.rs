//! Measures Topo against its speed targets, and fails if it misses one.

mod choosing;
mod node;
mod reading;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

fn main() -> Result<()> {
    let captures: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let mut missed = choosing::measure()?;
    missed.extend(reading::measure(&captures)?);
    missed.extend(node::measure()?);
    ensure!(
        missed.is_empty(),
        "missed the target on {}",
        missed.join(", ")
    );
    println!("\nEvery target is met.");
    Ok(())
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let start = Instant::now();
    std::hint::black_box(work()?);
    Ok(start.elapsed())
}

fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    times.sort_unstable();
    times[(times.len() - 1) * percent / 100]
}
