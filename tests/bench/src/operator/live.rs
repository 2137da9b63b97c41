//! What the agents' streams and the page cost, and how the streams get over a leader's death.

use std::sync::Mutex;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;
use tokio::sync::oneshot;
use topo_rig::{Cluster, Run, wait_for};
use topo_testbed::{NAMESPACE, PATIENCE};

use super::fleet::{Fleet, LARGE_JOB};
use super::release::Release;
use super::replica::Replica;
use super::{Progress, agents, api};

const STEADY: Duration = Duration::from_secs(60);

pub struct Live {
    pub samples_per_second: f64,
    pub millicores: f64,
    pub millicores_with_page: f64,
    pub added_mib: f64,
    pub page: Page,
    pub failover: Duration,
    pub most_attempts: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    pub usable_milliseconds: f64,
    pub slowest_view_milliseconds: f64,
    pub far_frames_per_second: f64,
    pub near_frames_per_second: f64,
}

pub fn measure(
    cluster: &Cluster,
    release: &Release,
    fleet: &Fleet,
    leader: Replica,
    progress: &Progress,
) -> Result<Live> {
    let (attempts, before_mib) = (&Mutex::default(), leader.resident_mib()?);
    thread::scope(|threads| {
        let (end, ended) = oneshot::channel::<()>();
        let agents = threads.spawn(|| {
            api::session(cluster, async |api| {
                tokio::select! {
                    failure = agents::stream(api, fleet, attempts) => failure,
                    _ = ended => Ok(()),
                }
            })
        });
        let measure = || {
            progress.step("opening the agents' streams");
            wait_for_streams(&leader, fleet)?;
            progress.step(format!("streaming for {STEADY:?}"));
            let samples = || leader.metric("topo_operator_samples_total");
            let first = samples()?;
            let (millicores, ()) = millicores_during(&leader, || {
                sleep(STEADY);
                Ok(())
            })?;
            let samples_per_second = (samples()? - first) / STEADY.as_secs_f64();
            let due = fleet.nodes.len() as f64 / agents::INTERVAL.as_secs_f64();
            ensure!(
                samples_per_second > due * 0.95,
                "only {samples_per_second} samples come in a second"
            );

            progress.step("opening the page");
            let (millicores_with_page, page) =
                millicores_during(&leader, || page(cluster, fleet, &leader))?;
            let added_mib = leader.peak_mib()? - before_mib;

            progress.step("killing the leader");
            let mut standby = Replica::start(cluster, release, 3)?;
            standby.wait_until_ready(PATIENCE)?;
            let start = Instant::now();
            leader.crash()?;
            wait_for_streams(&standby, fleet)?;
            let failover = start.elapsed();
            let most_attempts = most_in_a_second(
                &attempts
                    .lock()
                    .map_err(|_| anyhow!("an agent has crashed"))?,
                start,
            );
            standby.stop()?;
            Ok(Live {
                samples_per_second,
                millicores,
                millicores_with_page,
                added_mib,
                page,
                failover,
                most_attempts,
            })
        };
        let live = measure();
        drop(end);
        agents
            .join()
            .map_err(|_| anyhow!("the agents have crashed"))?
            .and(live)
    })
}

fn wait_for_streams(replica: &Replica, fleet: &Fleet) -> Result<()> {
    let outcome = wait_for("every agent to stream", PATIENCE * 2, || {
        // Each look costs the leader a count of all its pods.
        sleep(Duration::from_millis(500));
        let streams = replica.metric("topo_operator_streams")?;
        ensure!(streams == fleet.nodes.len() as f64, "{streams} do");
        Ok(())
    });
    outcome.map_err(|error| replica.explain(error))
}

fn millicores_during<T>(replica: &Replica, work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let (start, before) = (Instant::now(), replica.cpu_seconds()?);
    let result = work()?;
    Ok((
        (replica.cpu_seconds()? - before) / start.elapsed().as_secs_f64() * 1000.0,
        result,
    ))
}

/// It leaves a screenshot of each view beside its figures.
fn page(cluster: &Cluster, fleet: &Fleet, leader: &Replica) -> Result<Page> {
    let token = cluster.kubectl(["-n", NAMESPACE, "create", "token", "topo-operator-viewer"])?;
    let folder = std::env::current_exe()?.with_file_name(format!("page-{}", fleet.nodes.len()));
    let job = &fleet.workloads[LARGE_JOB];
    let mut browser = cluster.hub().command("npm");
    browser
        .arg("--prefix")
        .arg(topo_testbed::page())
        .args(["run", "bench"]);
    browser.env(
        "TOPO_UI",
        format!("{}#token={}", leader.page(), token.trim()),
    );
    browser.env(
        "TOPO_JOB",
        format!("?namespace={}&job=job-{}", job.namespace, job.name),
    );
    browser.env("TOPO_OUTPUT", &folder).run()?;
    Ok(serde_json::from_slice(&std::fs::read(
        folder.join("figures.json"),
    )?)?)
}

fn most_in_a_second(times: &[Instant], start: Instant) -> usize {
    let times = &times[times.partition_point(|time| *time < start)..];
    let after = |first: usize| {
        times[first..].partition_point(|time| *time < times[first] + Duration::from_secs(1))
    };
    (0..times.len()).map(after).max().unwrap_or(0)
}
