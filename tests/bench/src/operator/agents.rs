//! The nodes' streams of samples, each through the agent's own client with its pod's own token.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use futures::stream;
use kube::api::PostParams;
use kube::core::Request;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval_at, sleep};
use topo_testbed::NAMESPACE;
use topo_topology::Machine;
use topo_topology::samples::{GpuSample, PeerTraffic, PortSample, Sample, Throttle, Traffic};
use topo_uplink::{AUDIENCE, Uplink};

use super::api::Api;
use super::fleet::{Fleet, Node};

pub const INTERVAL: Duration = Duration::from_secs(5);
/// They start one after another, as a DaemonSet's pods do.
const START_GAP: Duration = Duration::from_millis(5);

/// Ends only if a token cannot be made. Each attempt to connect is noted in `attempts`.
pub async fn stream(api: &Api, fleet: &Fleet, attempts: &Mutex<Vec<Instant>>) -> Result<()> {
    // The kubelet has a pod's token before the pod starts.
    let mut tokens = Vec::new();
    for node in &fleet.nodes {
        tokens.push(token(api, node).await?);
    }
    let run = async |(node, token): (&Node, String)| {
        sleep(START_GAP * u32::try_from(node.number)?).await;
        let sample = sample(node, fleet.hardware.machine(node));
        let samples = || {
            attempts
                .lock()
                .iter_mut()
                .for_each(|attempts| attempts.push(Instant::now()));
            let first = tokio::time::Instant::now() + INTERVAL.mul_f64(fastrand::f64());
            let mut ticks = interval_at(first, INTERVAL);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            stream::unfold((ticks, sample.clone()), async |(mut ticks, sample)| {
                ticks.tick().await;
                Some((sample.clone(), (ticks, sample)))
            })
        };
        let uplink = Uplink {
            ask: None,
            leases: kube::Api::namespaced(api.client.clone(), NAMESPACE),
            lease: "topo-operator".into(),
            token: || Ok(token.clone()),
            samples,
            is_connected: watch::Sender::default(),
        };
        anyhow::Ok(uplink.run().await)
    };
    try_join_all(fleet.nodes.iter().zip(tokens).map(run))
        .await
        .map(drop)
}

async fn token(api: &Api, node: &Node) -> Result<String> {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "name": node.agent()});
    let body = json!({"spec": {"audiences": [AUDIENCE], "boundObjectRef": pod}});
    let accounts = Request::new(format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts"));
    let request = accounts.create_subresource(
        "token",
        "topo-node",
        &PostParams::default(),
        body.to_string().into(),
    )?;
    let answer: Value = api.client.request(request).await?;
    Ok(answer["status"]["token"]
        .as_str()
        .context("no token")?
        .to_owned())
}

/// Every field is set. One GPU in 300 does little, and one in 2,000 is too hot.
fn sample(node: &Node, machine: &Machine) -> Sample {
    let mut rng = fastrand::Rng::with_seed(node.number as u64);
    let traffic = Traffic {
        tx: 41_000_000_000,
        rx: 40_000_000_000,
    };
    let gpus = machine.gpus.iter().map(|gpu| GpuSample {
        utilization_percent: Some(if rng.u32(..300) == 0 {
            rng.u8(..30)
        } else {
            rng.u8(80..=100)
        }),
        memory_used_bytes: Some(70 << 30),
        power_watts: Some(640),
        temperature_celsius: Some(71),
        throttle: Some(if rng.u32(..2000) == 0 {
            Throttle::Thermal
        } else {
            Throttle::None
        }),
        xids: Some(0),
        uncorrectable_errors: Some(0),
        correctable_errors: Some(3),
        links: Some(traffic),
        peers: Vec::from_iter(gpu.interconnects.iter().filter_map(|link| {
            Some(PeerTraffic {
                peer: link.peer?,
                traffic,
            })
        })),
        pcie: Some(traffic),
        pcie_bytes_per_second: Some(traffic.tx),
        address: gpu.address,
    });
    let ports = machine.nics.iter().map(|nic| PortSample {
        nic: nic.address.clone(),
        port: 1,
        traffic: Some(traffic),
        errors_per_second: Some(0.0),
        retransmits_per_second: Some(0.2),
        congestion_per_second: Some(12.0),
        waits_per_second: Some(300.0),
    });
    Sample {
        gpus: gpus.collect(),
        ports: ports.collect(),
    }
}
