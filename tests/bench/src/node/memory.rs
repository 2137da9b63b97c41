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
    println!("\nAt rest for {REST:?}.\n");
    let mut cases = Vec::new();
    for node in [AMD, NVIDIA] {
        for (program, target) in TARGETS_MIB {
            for process in processes(cluster.node(node)?, program)? {
                // Its size is mostly the library's, which is not Topo's and is only a stand-in here.
                let (name, target) = match is_child(&process, program) {
                    true => ("its NVML process", None),
                    false => (program, Some(target)),
                };
                cases.push((
                    format!("{name} on {node}"),
                    target,
                    cpu_seconds(&process)?,
                    process,
                ));
            }
        }
    }
    std::thread::sleep(REST);
    println!(
        "{:<32}{:>14}{:>8}{:>12}",
        "", "resident MiB", "target", "millicores"
    );
    let mut missed = Vec::new();
    for (name, target, cpu_before, process) in cases {
        let resident = resident_mib(&process)?;
        let millicores = (cpu_seconds(&process)? - cpu_before) / REST.as_secs_f64() * 1000.0;
        let shown = target.map(|target| target.to_string()).unwrap_or_default();
        println!("{name:<32}{resident:>14.1}{shown:>8}{millicores:>12.0}");
        missed.extend(
            target
                .is_some_and(|target| resident > target)
                .then_some(name),
        );
    }
    Ok(missed)
}

fn processes(node: &Host, program: &str) -> Result<Vec<PathBuf>> {
    let all = fs::read_dir(node.path("/proc"))?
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

fn is_child(process: &Path, program: &str) -> bool {
    status(process, "PPid:").is_ok_and(|parent| runs(&process.with_file_name(parent), program))
}

fn status(process: &Path, key: &str) -> Result<String> {
    let status = fs::read_to_string(process.join("status"))?;
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
    Ok(value.with_context(|| format!("no {key}"))?.to_owned())
}

fn resident_mib(process: &Path) -> Result<f64> {
    Ok(status(process, "VmRSS:")?.parse::<f64>()? / 1024.0)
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
