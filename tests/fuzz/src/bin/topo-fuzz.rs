//! Runs the targets under libFuzzer, one after the other.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use topo_fuzz::{TARGETS, Target};

/// What libFuzzer needs to see an input's way. Stable Rust has them only as options of LLVM.
const COVERAGE: [&str; 5] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=4",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];
/// An input that takes more is a finding.
const LIMITS: [&str; 2] = ["-timeout=10", "-rss_limit_mb=1024"];

/// Fuzzes Topo's parsers.
#[derive(Parser)]
#[command(bin_name = "cargo xtask fuzz")]
struct Arguments {
    /// The one to run, in place of all
    #[arg(value_parser = PossibleValuesParser::new(TARGETS.map(|target| target.name)))]
    target: Option<String>,
    /// How long each runs
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..1 << 30))]
    seconds: u32,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let is_chosen = |target: &&Target| (arguments.target.iter()).all(|name| name == target.name);
    let mut failed = Vec::new();
    ensure!(
        cargo("build").status()?.success(),
        "the fuzzer does not build"
    );
    for target in TARGETS.iter().filter(is_chosen) {
        let folder = work_folder()?.join(target.name);
        eprintln!("Fuzzing {} in {}", target.name, folder.display());
        if !survives(target, &folder, arguments.seconds)? {
            failed.push(target.name);
        }
    }
    ensure!(failed.is_empty(), "findings in {}", failed.join(", "));
    Ok(())
}

/// In Cargo's folder, so that nothing made from the corpus can be committed.
fn work_folder() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let target = program.ancestors().nth(2).context("not run by Cargo")?;
    Ok(target.join("fuzzing"))
}

/// `inputs` keeps what has reached new code, for the next run. Old findings are tried first.
fn survives(target: &Target, folder: &Path, seconds: u32) -> Result<bool> {
    let [inputs, seeds, findings] = ["inputs", "seeds", "findings"].map(|name| folder.join(name));
    [&inputs, &seeds, &findings]
        .into_iter()
        .try_for_each(fs::create_dir_all)?;
    let all = [(target.seeds)()?, (target.published)()?].concat();
    let most = target.kibibytes << 10;
    for (number, seed) in all.iter().filter(|seed| seed.len() <= most).enumerate() {
        fs::write(seeds.join(number.to_string()), seed)?;
    }
    let status = cargo("run")
        .args(["--quiet", "--", "-print_final_stats=1", "-print_funcs=0"])
        .args(LIMITS)
        .arg(format!("-max_total_time={seconds}"))
        .arg(format!("-max_len={most}"))
        .arg(format!("-artifact_prefix={}/", findings.display()))
        .args([inputs, seeds, findings])
        .env(Target::VARIABLE, target.name)
        .status()?;
    Ok(status.success())
}

/// With a `--target`, the flags stay away from build scripts, which libFuzzer is not linked to.
fn cargo(verb: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args([verb, "--bin=topo-fuzzer", "--features=libfuzzer"])
        .args(["--profile=fuzz", "--target=host-tuple"])
        .env("RUSTFLAGS", COVERAGE.join(" "));
    cargo
}
