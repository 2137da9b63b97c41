//! A host's processes, as its `/proc` shows them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use topo_rig::Host;

const TICKS_PER_SECOND: f64 = 100.0;

pub fn processes(host: &Host, program: &str) -> Result<Vec<PathBuf>> {
    let all = fs::read_dir(host.path("/proc"))?
        .flatten()
        .map(|entry| entry.path());
    let found: Vec<PathBuf> = all.filter(|process| runs(process, program)).collect();
    ensure!(!found.is_empty(), "{program} does not run");
    Ok(found)
}

fn runs(process: &Path, program: &str) -> bool {
    process
        .join("exe")
        .read_link()
        .is_ok_and(|exe| exe.ends_with(program))
}

pub fn is_child(process: &Path, program: &str) -> bool {
    status(process, "PPid:").is_ok_and(|parent| runs(&process.with_file_name(parent), program))
}

fn status(process: &Path, key: &str) -> Result<String> {
    let status = fs::read_to_string(process.join("status"))?;
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
    Ok(value.with_context(|| format!("no {key}"))?.to_owned())
}

pub fn resident_mib(process: &Path) -> Result<f64> {
    Ok(status(process, "VmRSS:")?.parse::<f64>()? / 1024.0)
}

pub fn descriptors(process: &Path) -> Result<usize> {
    Ok(fs::read_dir(process.join("fd"))?.count())
}

pub fn peak_resident_mib(process: &Path) -> Result<f64> {
    Ok(status(process, "VmHWM:")?.parse::<f64>()? / 1024.0)
}

/// User and system time, its own and that of its children that have ended.
pub fn cpu_seconds(process: &Path) -> Result<f64> {
    let stat = fs::read_to_string(process.join("stat"))?;
    let (_, fields) = stat.rsplit_once(')').context("no name")?;
    let ticks = fields
        .split_whitespace()
        .skip(11)
        .take(4)
        .map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}
