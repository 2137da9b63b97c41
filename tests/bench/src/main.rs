//! Measures Topo against its speed targets, and fails if it misses one.

mod choosing;
mod collectives;
mod fabric;
mod node;
mod operator;
mod planning;
mod process;
mod reading;
mod replay;
mod soak;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

/// Run it with `cargo xtask bench`, which builds what it measures and explains the options.
#[derive(Parser)]
struct Options {
    #[arg(long = "part", required = true)]
    parts: Vec<Part>,
    #[arg(long, required_if_eq("parts", "operator"), value_parser = operator::size)]
    nodes: Vec<usize>,
    captures: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Choosing,
    Planning,
    Fabric,
    Replay,
    Reading,
    Collectives,
    Node,
    Operator,
    Soak,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let mut missed = Vec::new();
    for part in options.parts {
        missed.extend(match part {
            Part::Choosing => choosing::measure()?,
            Part::Planning => planning::measure()?,
            Part::Fabric => fabric::measure()?,
            Part::Replay => replay::measure()?,
            Part::Reading => reading::measure(&options.captures)?,
            Part::Collectives => collectives::measure()?,
            Part::Node => node::measure()?,
            Part::Operator => operator::measure(&options.nodes)?,
            Part::Soak => soak::measure()?,
        });
    }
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
