//! How long reading a capture takes, beside hwloc's lstopo on the same files.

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
    println!(
        "\nReading a capture, as whole commands that print it; medians of {RUNS} alternating runs."
    );
    println!("Target: at most {TARGET_RATIO} of lstopo's time.\n");
    println!(
        "{:<36}{:>10}{:>10}{:>10}",
        "capture", "topo", "lstopo", "ratio"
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
    let mut topo = Command::new(std::env::current_exe()?.with_file_name("kubectl-topo"));
    topo.args(["show", "--from"]).arg(root);
    let mut lstopo = Command::new("lstopo-no-graphics");
    // Its plugins would only slow it down.
    lstopo
        .arg("--input")
        .arg(root)
        .env("HWLOC_PLUGINS_PATH", "/nonexistent");

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        ours.push(timed(|| run(&mut topo))?);
        theirs.push(timed(|| run(&mut lstopo).context("is hwloc installed?"))?);
    }
    let (ours, theirs) = (percentile(&mut ours, 50), percentile(&mut theirs, 50));
    let ratio = ours.div_duration_f64(theirs);
    println!("{name:<36}{ours:>10.1?}{theirs:>10.1?}{ratio:>10.2}");
    Ok((ratio > TARGET_RATIO).then(|| name.to_owned()))
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status();
    ensure!(
        status.with_context(|| format!("{command:?}"))?.success(),
        "{command:?} failed"
    );
    Ok(())
}
