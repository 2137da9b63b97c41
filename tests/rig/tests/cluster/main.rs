//! Tests of the rig on real clusters. They need root, so they run only with `--include-ignored`.
#![cfg(test)]

mod commands;
mod lifecycle;
mod pods;

use std::thread;

use anyhow::Result;
use topo_rig::Cluster;

/// Takes the named cluster down when a test ends, however it ends.
struct Teardown(&'static str);

impl Teardown {
    /// Also clears away what a killed run has left.
    fn of(name: &'static str) -> Self {
        Cluster::down(name).unwrap();
        Self(name)
    }
}

impl Drop for Teardown {
    fn drop(&mut self) {
        if let Err(error) = Cluster::down(self.0) {
            eprintln!("{error:#}");
        }
    }
}

/// A start takes longer than all the checks, so they share one cluster.
#[test]
#[ignore = "needs root"]
fn a_cluster_runs_commands_and_pods() -> Result<()> {
    let teardown = Teardown::of("rig-use");
    Cluster::up(teardown.0, &["worker-1", "gpu.rack-2"])?;
    let cluster = &Cluster::open(teardown.0)?;
    pods::start_agents(cluster)?;

    let side_by_side: [fn(&Cluster) -> Result<()>; _] = [
        commands::run_on_their_own_host,
        commands::keep_their_directory_input_and_status,
        commands::can_be_signalled,
        commands::share_paths_with_the_outside,
        commands::have_no_way_out,
        pods::reach_the_api_server,
        pods::reach_each_other,
        pods::can_be_reached_from_a_test,
        pods::have_logs,
        pods::run_dynamic_programs,
        pods::see_the_machine_root,
    ];
    thread::scope(|scope| {
        for check in side_by_side {
            scope.spawn(move || check(cluster).unwrap());
        }
    });
    pods::outlive_the_daemons(cluster)
}
