//! What the two programs take at rest, after the other measurements have used them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use topo_rig::{Cluster, Host};

use super::{AMD, NVIDIA};

const TARGETS_MIB: [(&str, f64); 2] = [("topo-device-plugin", 8.0), ("topo-node-agent", 20.0)];
const REST: Duration = Duration::from_secs(30);
const TICKS_PER_SECOND: f64 = 100.0;

pub fn measure(cluster: &Cluster) -> Result<Vec<String>> {
    println!("\nAt rest for {REST:?}. A program's child processes count with it.\n");
    let mut cases = Vec::new();
    for node in [AMD, NVIDIA] {
        for (program, target) in TARGETS_MIB {
            let processes = processes(cluster.node(node)?, program)?;
            cases.push((
                format!("{program} on {node}"),
                target,
                sum(&processes, cpu_seconds)?,
                processes,
            ));
        }
    }
    std::thread::sleep(REST);
    println!(
        "{:<32}{:>14}{:>8}{:>12}",
        "", "resident MiB", "target", "millicores"
    );
    let mut missed = Vec::new();
    for (name, target, cpu_before, processes) in cases {
        let resident = sum(&processes, resident_mib)?;
        let millicores = (sum(&processes, cpu_seconds)? - cpu_before) / REST.as_secs_f64() * 1000.0;
        println!("{name:<32}{resident:>14.1}{target:>8}{millicores:>12.0}");
        missed.extend((resident > target).then_some(name));
    }
    Ok(missed)
}

fn processes(node: &Host, program: &str) -> Result<Vec<PathBuf>> {
    let runs_it = |process: &PathBuf| {
        process
            .join("exe")
            .read_link()
            .is_ok_and(|exe| exe.ends_with(program))
    };
    let all = fs::read_dir(node.path("/proc"))?
        .flatten()
        .map(|entry| entry.path());
    let found: Vec<PathBuf> = all.filter(runs_it).collect();
    ensure!(!found.is_empty(), "{program} does not run");
    Ok(found)
}

fn sum(processes: &[PathBuf], figure: fn(&Path) -> Result<f64>) -> Result<f64> {
    processes.iter().map(|process| figure(process)).sum()
}

fn resident_mib(process: &Path) -> Result<f64> {
    let status = fs::read_to_string(process.join("status"))?;
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))
        .context("no VmRSS")?;
    Ok(value.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

/// User and system time, its own and that of its children that have ended.
fn cpu_seconds(process: &Path) -> Result<f64> {
    let stat = fs::read_to_string(process.join("stat"))?;
    let (_, fields) = stat.rsplit_once(')').context("no name")?;
    let ticks = fields
        .split_whitespace()
        .skip(11)
        .take(4)
        .map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}
