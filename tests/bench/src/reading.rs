//! How long reading a capture takes, beside hwloc's lstopo on the same files.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use topo_sim::{Description, Options};

use crate::{percentile, timed};

const TARGET_RATIO: f64 = 0.5;
const RUNS: usize = 61;

/// Returns the captures that miss the target.
pub fn measure(captures: &[PathBuf]) -> Result<Vec<String>> {
    println!("\nReading a capture: medians of {RUNS} alternating runs of both commands.");
    println!(
        "Target: a ratio of at most {TARGET_RATIO}, once each command's start-up is taken off.\n"
    );
    println!(
        "{:<36}{:>10}{:>10}{:>10}{:>10}",
        "capture", "topo", "lstopo", "whole", "reading"
    );
    let mut missed = Vec::new();
    for name in ["mi300x", "hgx-h100", "gb200"] {
        let root = tempfile::tempdir()?;
        Description::named(name)?.render(root.path(), &Options::default())?;
        missed.extend(compare(&format!("{name} (simulated)"), root.path())?);
    }
    let corpus = topo_sim::corpus("sysfs").map(fs::read_dir).transpose()?;
    let corpus = corpus
        .into_iter()
        .flatten()
        .flatten()
        .map(|file| file.path());
    let mut corpus: Vec<PathBuf> = corpus
        .filter(|path| path.extension() == Some("gz".as_ref()))
        .collect();
    corpus.sort();
    for capture in corpus.iter().chain(captures) {
        let name = capture.file_name().unwrap_or_default().to_string_lossy();
        let unpacked = tempfile::tempdir()?;
        let root = if capture.is_dir() {
            capture
        } else {
            let archive = flate2::read::GzDecoder::new(File::open(capture)?);
            tar::Archive::new(archive).unpack(unpacked.path())?;
            unpacked.path()
        };
        missed.extend(compare(name.trim_end_matches(".tar.gz"), root)?);
    }
    Ok(missed)
}

fn compare(name: &str, root: &Path) -> Result<Option<String>> {
    let topo = std::env::current_exe()?.with_file_name("kubectl-topo");
    let lstopo = Path::new("lstopo-no-graphics");
    let command = |program: &Path, arguments: &[&OsStr]| {
        let mut command = Command::new(program);
        // hwloc's plugins would only slow it down.
        command
            .args(arguments)
            .env("HWLOC_PLUGINS_PATH", "/nonexistent");
        (command, Vec::new())
    };
    let mut commands = [
        command(&topo, &["show".as_ref(), "--from".as_ref(), root.as_ref()]),
        command(&topo, &["--version".as_ref()]),
        command(lstopo, &["--input".as_ref(), root.as_ref()]),
        command(lstopo, &["--version".as_ref()]),
    ];
    for _ in 0..RUNS {
        for (command, times) in &mut commands {
            times.push(timed(|| run(command))?);
        }
    }
    let [ours, our_start, theirs, their_start] =
        commands.map(|(_, mut times)| percentile(&mut times, 50));
    let whole = ours.div_duration_f64(theirs);
    let reading = ours
        .saturating_sub(our_start)
        .div_duration_f64(theirs.saturating_sub(their_start));
    println!("{name:<36}{ours:>10.1?}{theirs:>10.1?}{whole:>10.2}{reading:>10.2}");
    Ok((reading > TARGET_RATIO).then(|| name.to_owned()))
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status();
    ensure!(
        status
            .with_context(|| format!("cannot run {command:?}"))?
            .success(),
        "{command:?} failed"
    );
    Ok(())
}
