//! Verdicts on simulated jobs, the profiler's cost, and the speed of reading logs.

use std::process::{Command, Stdio};

use anyhow::Result;
use fastrand::Rng;
use topo_collectives::assemble;
use topo_collectives::log::Reader;
use topo_collectives::verdict::Verdict;
use topo_rig::{Run, build_profiler, build_profiler_caller};
use topo_sim::NcclLog;
use topo_sim::training::{Fault, Job, Source};

use crate::{percentile, timed};

const FAULTS: [Fault; 5] = [
    Fault::Stopped,
    Fault::Absent,
    Fault::Late,
    Fault::BlockedLink,
    Fault::SlowLink,
];
/// The profiler does not see into a GPU, so these often leave the ranks that share a tensor with it suspect too.
const GPU_FAULTS: [Fault; 2] = [Fault::StalledGpu, Fault::SlowGpu];
const RUNS_OF_EACH: u64 = 45;
const TARGET: u64 = 40;
const SOURCES: [Source; 6] = [
    Source::Profiler,
    Source::Ras,
    Source::Watchdog,
    Source::FlightRecorder,
    Source::Both,
    Source::WithHardware,
];
const HEALTHY_RUNS: u64 = 200;

pub fn measure() -> Result<Vec<String>> {
    let targets = [
        ("reading logs", logs()?),
        ("the profiler", plugin()?),
        ("naming culprits", faults()),
        ("false alarms", healthy()),
    ];
    Ok(targets
        .into_iter()
        .filter(|(_, is_met)| !is_met)
        .map(|(name, _)| name.to_owned())
        .collect())
}

/// From 16 to 4,096 ranks, in turn.
fn job(rng: &mut Rng, run: u64) -> Job {
    Job::random(rng, 16 << (run % 9))
}

/// The runs of one kind of fault, as one source judges them.
#[derive(Default)]
struct Score {
    alone: u64,
    among_others: u64,
    wrong: u64,
    /// Of the verdicts that name the rank.
    seconds: Vec<f64>,
}

impl Score {
    fn add(&mut self, (start, rank, fault): (f64, u32, Fault), time: u32, verdict: &Verdict) {
        let is_link = matches!(fault, Fault::BlockedLink | Fault::SlowLink);
        let Some(position) = verdict.culprits.iter().position(|it| it.rank == Some(rank)) else {
            self.wrong += u64::from(!verdict.suspected);
            return;
        };
        let is_alone = position == 0
            && verdict.channel.is_some() == is_link
            && verdict.culprits.len() == 1 + usize::from(is_link);
        *(if is_alone {
            &mut self.alone
        } else {
            &mut self.among_others
        }) += 1;
        self.seconds.push(f64::from(time) - start);
    }

    fn soon(&self) -> u64 {
        self.seconds.iter().filter(|&&time| time <= 15.0).count() as u64
    }
}

fn faults() -> bool {
    println!(
        "\nSimulated faults, {RUNS_OF_EACH} of each kind, by the first verdict within 60 s. `wrong` is one that is not suspected, and names only others."
    );
    println!(
        "Targets: the profiler names 95% of the first five kinds alone. With all sources, {TARGET} stalled and slow GPUs are named alone, and {TARGET} late ranks within 15 s."
    );
    println!(
        "{:12} {:15} {:>6} {:>13} {:>6} {:>12}",
        "", "", "alone", "among others", "wrong", "within 15 s"
    );
    let (mut named, mut is_met) = (0, true);
    for fault in FAULTS.into_iter().chain(GPU_FAULTS) {
        let mut scores = SOURCES.map(|_| Score::default());
        for run in 0..RUNS_OF_EACH {
            let mut rng = Rng::with_seed(1000 * (fault as u64 + 1) + run);
            let mut job = job(&mut rng, run);
            let case = (15.0 + 5.0 * rng.f64(), rng.u32(..job.ranks), fault);
            job.fault = Some(case);
            for (score, found) in
                scores
                    .iter_mut()
                    .zip(job.run(case.0 as u32 + 60, SOURCES, |_| true))
            {
                found
                    .iter()
                    .for_each(|(time, verdict)| score.add(case, *time, verdict));
            }
        }
        for (
            source,
            score @ Score {
                alone,
                among_others,
                wrong,
                ..
            },
        ) in SOURCES.iter().zip(&scores)
        {
            println!(
                "{:12} {:15} {alone:6} {among_others:13} {wrong:6} {:12}",
                format!("{fault:?}"),
                format!("{source:?}"),
                score.soon()
            );
        }
        let [profiler, .., all] = &scores;
        named += if FAULTS.contains(&fault) {
            profiler.alone
        } else {
            0
        };
        is_met &= (fault != Fault::Late || all.soon() >= TARGET)
            && (FAULTS.contains(&fault) || all.alone >= TARGET);
    }
    is_met && named * 100 >= 95 * RUNS_OF_EACH * FAULTS.len() as u64
}

fn healthy() -> bool {
    let alarm = |run| {
        let mut rng = Rng::with_seed(run);
        let job = job(&mut rng, run).with_pauses(&mut rng, 300.0);
        let alarms = job.run(
            300,
            [Source::Profiler, Source::Ras, Source::Both],
            Verdict::is_alarm,
        );
        alarms
            .into_iter()
            .flatten()
            .next()
            .inspect(|(time, verdict)| println!("After {time} s: {} {job:?}", verdict.message))
    };
    let alarms = (0..HEALTHY_RUNS).filter_map(alarm).count();
    println!(
        "{alarms} of {HEALTHY_RUNS} healthy runs of five minutes with pauses raise an alarm from any source (target: 0)"
    );
    alarms == 0
}

fn plugin() -> Result<bool> {
    let (folder, library) = (tempfile::tempdir_in("/dev/shm")?, build_profiler()?);
    let programs = tempfile::tempdir()?;
    let (caller, file) = (
        build_profiler_caller(programs.path())?,
        folder.path().join("counters"),
    );
    std::fs::write(&file, "")?;
    println!("\nThe profiler, with its caller's own work (target: 50 ns an event)");
    let mut slowest: f64 = 0.0;
    for version in 1..=6 {
        let mut host = Command::new(&caller);
        host.args([&version.to_string(), "300000"])
            .env("NCCL_PROFILER_PLUGIN", &library)
            .env("TOPO_COLLECTIVES_FILE", &file);
        let nanoseconds: f64 = host.stdin(Stdio::null()).run()?.trim().parse()?;
        println!("Version {version}: {nanoseconds} ns");
        slowest = slowest.max(nanoseconds);
    }
    Ok(slowest < 50.0)
}

fn logs() -> Result<bool> {
    let mut rng = Rng::with_seed(1);
    let start = NcclLog::new(&mut rng, 512, 32)
        .interleaved(&mut rng, |rank| format!("{rank:4}: "))
        .join("\n")
        + "\n";
    let operation = "   7: host-0:107:107 [7] NCCL INFO AllReduce: opCount 1f sendbuff 0x7f3a00000000 recvbuff 0x7f3a00000000 count 6553600 datatype 9 op 0 root 0 comm 0xa0 [nranks=4096] stream 0x55d0\n";
    let running =
        format!("{operation}   0: step 1200 | loss 2.4310 | lr 3.0e-04 | 412.7 TFLOP/s/GPU\n")
            .repeat(200_000);
    println!("\nReading the log of 4,096 ranks with 32 channels (target: 200 MB/s)");
    let mut slowest = f64::INFINITY;
    for (name, text) in [
        ("Its start, where every line is kept", &start),
        ("The running job", &running),
    ] {
        let read = || {
            let mut reader = Reader::new(8 << 20);
            text.as_bytes()
                .chunks(256 << 10)
                .try_for_each(|chunk| reader.feed(chunk))?;
            Ok(reader.finish()?.0)
        };
        let time = percentile(
            &mut (0..7).map(|_| timed(read)).collect::<Result<Vec<_>>>()?,
            50,
        );
        let (rate, workers) = (text.len() as f64 / 1e6 / time.as_secs_f64(), read()?);
        println!(
            "{name}: {} MB at {rate:.0} MB/s, then {:.0?} to assemble",
            text.len() / 1_000_000,
            timed(|| Ok(assemble(&workers)))?
        );
        slowest = slowest.min(rate);
    }
    Ok(slowest >= 200.0)
}
