//! The answers of the real RAS, as text and as JSON.

use std::io::{Write, stderr};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use topo_collectives::evidence::Evidence;
use topo_collectives::evidence::ras::Answer;
use topo_collectives::verdict::Verdict;
use topo_rig::nccl::{Job, Release, RunningJob, Signal};
use topo_rig::{Run, wait_for};

#[test]
#[ignore = "needs root"]
fn ras_names_an_absent_a_stopped_and_a_killed_rank() -> Result<()> {
    if Release::chosen()?.to_string().starts_with("2.23.") {
        return Ok(writeln!(stderr(), "SKIPPED: RAS came with NCCL 2.24")?);
    }
    let job = Job::new(2, 2)?
        .operations("all-reduce all-gather")
        .operations_of(2, "all-reduce leave all-gather")
        .start()?;
    job.wait_for_text(2, "is away")?;
    expect(&job, "RankAbsent")?;
    job.signal(2, Signal::SIGSTOP)?;
    expect(&job, "RankStopped")?;
    job.signal(2, Signal::SIGKILL)?;
    expect(&job, "RankStopped")
}

/// A release without JSON answers in text both times.
fn expect(job: &RunningJob, cause: &str) -> Result<()> {
    ["", "SET FORMAT json\\n"].into_iter().try_for_each(|format| {
        wait_for(cause, Duration::from_secs(60), || {
            let script = format!("exec 3<>/dev/tcp/localhost/28028; printf 'TIMEOUT 2\\n' >&3; read -t 1 <&3 && printf '{format}VERBOSE STATUS\\n' >&3 && cat <&3");
            let network = format!("--net=/proc/{}/ns/net", job.pid(0));
            let text = Command::new("nsenter").args([&network, "bash", "-c", &script]).run()?;
            let waits = Answer::read(text.as_bytes())?.waits;
            let verdicts = Verdict::all_of(&Evidence { waits, ..Evidence::default() });
            let found = verdicts.first().map(|it| (&*it.cause, Vec::from_iter(it.culprits.iter().map(|it| (it.rank, it.pid)))));
            ensure!(found == Some((cause, vec![(Some(2), Some(job.pid(2)))])), "{found:?} from:\n{text}");
            Ok(())
        })
    })
}
