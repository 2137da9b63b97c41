//! What the operator costs on a large cluster. The API server and etcd are real, and the bench
//! stands in for the kubelets, the agents and the controllers.

mod agents;
mod api;
mod changes;
mod figures;
mod fleet;
mod live;
mod loading;
mod objects;
mod placing;
mod release;
mod replica;
mod reports;
mod views;
mod writes;

use std::fmt::Display;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use topo_rig::Cluster;
use topo_testbed::PATIENCE;

use self::figures::Figures;
use self::fleet::Fleet;
use self::release::Release;
use self::replica::Replica;
use self::writes::Writes;

const CLUSTER: &str = "bench-operator";
/// With fewer, the changes would not each have a node to themselves.
const FEWEST_NODES: usize = 50;
const IDLE: Duration = Duration::from_secs(30);

/// Reads a number of nodes from the command line.
pub fn size(text: &str) -> Result<usize> {
    let nodes = text.parse()?;
    ensure!(nodes >= FEWEST_NODES, "the least is {FEWEST_NODES}");
    Ok(nodes)
}

/// Returns the cases that miss their target.
pub fn measure(sizes: &[usize]) -> Result<Vec<String>> {
    println!("\nThe operator, against a real API server and etcd.");
    let mut columns = Vec::new();
    let outcome = sizes.iter().try_for_each(|&nodes| {
        Cluster::down(CLUSTER)?;
        let figures = Cluster::up(CLUSTER, &[]).and_then(|cluster| measure_at(&cluster, nodes));
        Cluster::down(CLUSTER)?;
        figures.map(|figures| columns.push(figures))
    });
    // The sizes that were measured help to explain the one that failed.
    let missed = figures::print(&columns);
    outcome.map(|()| missed)
}

fn measure_at(cluster: &Cluster, nodes: usize) -> Result<Figures> {
    let progress = Progress {
        nodes,
        began: Instant::now(),
    };
    let patience = PATIENCE + Duration::from_millis(200) * u32::try_from(nodes)?;
    progress.step("installing the chart");
    let release = Release::install(cluster)?;
    let mut fleet = Fleet::of(nodes)?;
    api::session(cluster, async |api| {
        loading::load(api, &mut fleet, &release, &progress).await
    })?;

    progress.step("waiting for the first views");
    let (writes, start) = (Writes::so_far(cluster)?, Instant::now());
    let mut first = Replica::start(cluster, &release, 1)?;
    first.wait_until_done(patience)?;
    let publication = start.elapsed();
    let publication_writes = Writes::so_far(cluster)?.since(&writes).total();
    progress.step("checking them");
    let largest_at_first = api::session(cluster, async |api| views::check(api, &fleet).await)?;
    // Otherwise a count of none would mean nothing.
    ensure!(
        publication_writes >= (fleet.pods().count() + fleet.workloads.len()) as f64,
        "the API server's metrics show only {publication_writes} writes, fewer than there are views"
    );

    progress.step("restarting the operator");
    let (writes, first_peak_mib) = (Writes::so_far(cluster)?, first.peak_mib()?);
    first.stop()?;
    let start = Instant::now();
    let mut second = Replica::start(cluster, &release, 2)?;
    second.wait_until_ready(patience)?;
    let readiness = start.elapsed();
    second.wait_until_done(patience)?;
    let restart_cpu_seconds = second.cpu_seconds()?;
    let after_restart = Writes::so_far(cluster)?;

    progress.step(format!("idling for {IDLE:?}"));
    sleep(IDLE);
    let restart_writes = after_restart.since(&writes).without_new_certificate();
    let idle_writes = Writes::so_far(cluster)?.since(&after_restart);
    for (when, writes) in [("at the restart", &restart_writes), ("idle", &idle_writes)] {
        if writes.total() > 0.0 {
            progress.step(format!("written {when}: {writes}"));
        }
    }

    progress.step("changing pods and reports");
    let delays = api::session(cluster, async |api| changes::make(api, &mut fleet).await)
        .map_err(|error| second.explain(error))?;
    second.wait_until_done(patience)?;
    progress.step("checking the views again");
    let largest = api::session(cluster, async |api| views::check(api, &fleet).await)?;
    let second_peak_mib = second.peak_mib()?;
    let live = live::measure(cluster, &release, &fleet, second, &progress)?;
    let placing = placing::measure(cluster, &release, &fleet, &progress)?;
    progress.step("done");

    Ok(Figures {
        nodes,
        pods: fleet.pods().count(),
        jobs: fleet.workloads.len(),
        largest_job: fleet.workloads[fleet::LARGE_JOB].size,
        publication,
        publication_writes,
        first_peak_mib,
        second_peak_mib,
        readiness,
        restart_cpu_seconds,
        restart_writes: restart_writes.total(),
        idle_writes: idle_writes.total(),
        delays,
        live,
        placing,
        largest: largest.max_each(largest_at_first),
    })
}

struct Progress {
    nodes: usize,
    began: Instant,
}

impl Progress {
    fn step(&self, message: impl Display) {
        let seconds = self.began.elapsed().as_secs_f32();
        eprintln!("[{seconds:5.1}s] {} nodes: {message}", self.nodes);
    }
}
