//! What the two programs take at rest, after the other measurements have used them, and beside a hung job.

use std::time::Duration;

use anyhow::{Result, ensure};
use topo_rig::Cluster;
use topo_sim::{Activity, Work};
use topo_testbed::nccl_job::{NcclJob, VIEW, verdicts_but_stragglers};

use super::{AMD, NVIDIA};
use crate::process::{cpu_seconds, is_child, processes, resident_mib};

const TARGETS_MIB: [(&str, f64); 2] = [("topo-device-plugin", 8.0), ("topo-node-agent", 20.0)];
const TARGET_MILLICORES: f64 = 5.0;
const REST: Duration = Duration::from_secs(60);

pub fn measure(cluster: &Cluster) -> Result<Vec<String>> {
    println!("\nAt rest for {REST:?}, sampling. Target: under {TARGET_MILLICORES} millicores.\n");
    let at_rest = watch(cluster, &[AMD, NVIDIA], &TARGETS_MIB)?;
    println!("\nThe same while the agent follows a job of the real NCCL that hangs.\n");
    let job = NcclJob::submit(cluster, &NcclJob::prepare(cluster, &[NVIDIA])?)?;
    job.signal(cluster, 3, "STOP")?;
    let with_job = watch(cluster, &[NVIDIA], &[("topo-node-agent", 25.0)])?;
    ensure!(
        !verdicts_but_stragglers(cluster, VIEW)?.is_empty(),
        "the hang has gone unnoticed"
    );
    Ok([at_rest, with_job].concat())
}

fn watch(cluster: &Cluster, nodes: &[&str], targets: &[(&str, f64)]) -> Result<Vec<String>> {
    let mut cases = Vec::new();
    for node in nodes {
        // So that every counter is there to be read.
        let work = Work {
            percent: 90,
            bytes_per_second: 1 << 30,
            is_hot: false,
        };
        Activity::new(cluster.node(node)?.machine_root()).advance(REST, |_| work)?;
        for &(program, target) in targets {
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
        println!("{name:<32}{resident:>14.1}{shown:>8}{millicores:>12.1}");
        missed.extend(
            target
                .is_some_and(|target| resident > target || millicores >= TARGET_MILLICORES)
                .then_some(name),
        );
    }
    Ok(missed)
}
