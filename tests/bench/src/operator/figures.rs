//! What was measured at each size, side by side and against the targets.

use std::time::Duration;

use super::changes::{Delay, Sort};
use super::live::Live;
use super::placing::Placing;
use super::views::Largest;
use crate::percentile;

const MEMORY_MIB: Target = Target::Under(250.0);
const READINESS_SECONDS: Target = Target::Under(30.0);
const DELAY_MILLISECONDS: Target = Target::Under(1000.0);
const OBJECT_KIB: Target = Target::Under(256.0);
const STREAMS_MILLICORES: Target = Target::Under(500.0);
const STREAMS_MIB: Target = Target::Under(200.0);
const USABLE_MILLISECONDS: Target = Target::Under(2000.0);
const FRAMES_PER_SECOND: Target = Target::Over(30.0);
const ATTEMPTS_PER_SECOND: Target = Target::Under(500.0);

pub struct Figures {
    pub nodes: usize,
    pub pods: usize,
    pub jobs: usize,
    pub largest_job: usize,
    pub publication: Duration,
    pub publication_writes: f64,
    pub first_peak_mib: f64,
    pub second_peak_mib: f64,
    pub readiness: Duration,
    pub restart_cpu_seconds: f64,
    pub restart_writes: f64,
    pub idle_writes: f64,
    pub delays: Vec<Delay>,
    pub largest: Largest,
    pub live: Live,
    pub placing: Placing,
}

#[derive(Clone, Copy)]
enum Target {
    None,
    Zero,
    Under(f64),
    Over(f64),
}

struct Row {
    name: &'static str,
    value: f64,
    decimals: usize,
    target: Target,
}

impl Figures {
    #[rustfmt::skip]
    fn rows(&self) -> Vec<Row> {
        let row = |name, value, decimals, target| Row { name, value, decimals, target };
        let delay = |percent, counts: fn(&Delay) -> bool| {
            let delays = self.delays.iter().filter(|delay| counts(delay));
            let mut times = Vec::from_iter(delays.map(|delay| delay.time));
            percentile(&mut times, percent).as_secs_f64() * 1000.0
        };
        let (live, placing) = (&self.live, &self.placing);
        let release = |percent| percentile(&mut placing.releases.clone(), percent).as_secs_f64() * 1000.0;
        let kib = |bytes| bytes as f64 / 1024.0;
        vec![
            row("nodes", self.nodes as f64, 0, Target::None),
            row("GPU pods", self.pods as f64, 0, Target::None),
            row("jobs", self.jobs as f64, 0, Target::None),
            row("pods of the large job", self.largest_job as f64, 0, Target::None),
            row("first publication, s", self.publication.as_secs_f64(), 1, Target::None),
            row("first publication, writes", self.publication_writes, 0, Target::None),
            row("peak MiB, first run", self.first_peak_mib, 1, MEMORY_MIB),
            row("peak MiB, restart and changes", self.second_peak_mib, 1, MEMORY_MIB),
            row("restart, s until ready", self.readiness.as_secs_f64(), 1, READINESS_SECONDS),
            row("restart, CPU s", self.restart_cpu_seconds, 2, Target::None),
            row("restart, writes but the Lease", self.restart_writes, 0, Target::Zero),
            row("idle, writes but the Lease", self.idle_writes, 0, Target::Zero),
            row("changes", self.delays.len() as f64, 0, Target::None),
            row("change to both views, p50 ms", delay(50, |_| true), 0, DELAY_MILLISECONDS),
            row("change to both views, p99 ms", delay(99, |_| true), 0, DELAY_MILLISECONDS),
            row("  in the large job", delay(99, |it| it.is_in_large_job), 0, Target::None),
            row("  in small jobs", delay(99, |it| !it.is_in_large_job), 0, Target::None),
            row("  of a new pod", delay(99, |it| it.sort == Sort::NewPod), 0, Target::None),
            row("  of a new report", delay(99, |it| it.sort == Sort::NewReport), 0, Target::None),
            row("largest NodeTopology, KiB", kib(self.largest.node), 1, OBJECT_KIB),
            row("largest PodTopology, KiB", kib(self.largest.pod), 1, OBJECT_KIB),
            row("largest JobTopology, KiB", kib(self.largest.job), 1, OBJECT_KIB),
            row("streams, samples a second", live.samples_per_second, 0, Target::None),
            row("streams, millicores", live.millicores, 0, STREAMS_MILLICORES),
            row("  with the page open", live.millicores_with_page, 0, Target::None),
            row("streams and page, MiB more", live.added_mib, 1, STREAMS_MIB),
            row("page, ms until usable", live.page.usable_milliseconds, 0, USABLE_MILLISECONDS),
            row("slowest other view, ms", live.page.slowest_view_milliseconds, 0, USABLE_MILLISECONDS),
            row("panning all nodes, frames/s", live.page.far_frames_per_second, 0, FRAMES_PER_SECOND),
            row("panning close up, frames/s", live.page.near_frames_per_second, 0, FRAMES_PER_SECOND),
            row("failover, s until all stream", live.failover.as_secs_f64(), 1, Target::None),
            row("failover, most attempts in 1 s", live.most_attempts as f64, 0, ATTEMPTS_PER_SECOND),
            row("a small job's release, p50 ms", release(50), 0, Target::None),
            row("a small job's release, p99 ms", release(99), 0, DELAY_MILLISECONDS),
            row("pods on their planned node, %", placing.percent_as_planned, 1, Target::Over(99.0)),
            row("peak MiB, placing", placing.peak_mib, 1, MEMORY_MIB),
        ]
    }
}

/// Returns the cases that miss their target. The ratio is that of the last size to the first.
pub fn print(sizes: &[Figures]) -> Vec<String> {
    let columns = Vec::from_iter(sizes.iter().map(Figures::rows));
    let (Some(first), Some(last)) = (columns.first(), columns.last()) else {
        return Vec::new();
    };
    let width = 32 + 10 * sizes.len();
    println!("\n{:width$}{:>8}{:>12}", "", "ratio", "target");
    let mut missed = Vec::new();
    for (position, row) in first.iter().enumerate() {
        print!("{:<32}", row.name);
        for (size, column) in sizes.iter().zip(&columns) {
            let (value, decimals) = (column[position].value, row.decimals);
            print!("{value:>10.decimals$}");
            let is_missed = match row.target {
                Target::None => false,
                Target::Zero => value > 0.0,
                Target::Under(limit) => value >= limit,
                Target::Over(limit) => value <= limit,
            };
            missed.extend(is_missed.then(|| format!("\"{}\" at {} nodes", row.name, size.nodes)));
        }
        let ratio = match last[position].value / row.value {
            ratio if sizes.len() > 1 && ratio.is_finite() => format!("{ratio:.1}"),
            _ => String::new(),
        };
        let target = match row.target {
            Target::None => String::new(),
            Target::Zero => "0".to_owned(),
            Target::Under(limit) => format!("under {limit}"),
            Target::Over(limit) => format!("over {limit}"),
        };
        println!("{ratio:>8}{target:>12}");
    }
    missed
}
