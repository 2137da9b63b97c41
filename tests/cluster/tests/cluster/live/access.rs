//! Who may read what, and report for which node.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use kube::Api;
use serde_json::Value;
use tokio::sync::watch;
use topo_testbed::NAMESPACE;
use topo_topology::samples::{GpuSample, Sample};
use topo_uplink::{AUDIENCE, Uplink};

use super::{standby, token};
use crate::cluster::TestCluster;
use crate::operator::{leader, own};

/// Each names a pod or a job of the namespace `default`, for a user who may see that.
const ROUTES: [&str; 9] = [
    "overview",
    "overview?node=mi300x-1",
    "overview?namespace=default&job=job-tune",
    "gpus",
    "gpus?namespace=default&pod=one-pair",
    "nodes/mi300x-1",
    "nodes/h100-1",
    "namespaces/default/jobs/job-train",
    "search?q=t",
];

pub fn check(cluster: &TestCluster) -> Result<()> {
    a_user_sees_only_their_namespaces(cluster)?;
    only_an_agents_own_token_opens_a_stream(cluster)?;
    an_agents_samples_are_taken_for_its_own_node(cluster)
}

fn a_user_sees_only_their_namespaces(cluster: &TestCluster) -> Result<()> {
    let base = standby(cluster)?;
    let get = |route: &str, token| cluster.get(&format!("{base}/api/v1/{route}"), token);
    let (all, tenant) = (
        token(cluster, NAMESPACE, "topo-operator-viewer")?,
        token(cluster, "tenant", "viewer")?,
    );
    let (stranger, telemetry) = (
        token(cluster, "default", "default")?,
        agents_token(cluster, "mi300x-1")?,
    );
    let names_any = |body: &str| {
        ["train", "tune", "one-pair", "four-pairs"]
            .iter()
            .any(|name| body.contains(name))
    };
    let mut statuses = Vec::new();
    for route in ROUTES {
        for refused in [None, Some("nonsense"), Some(&*telemetry)] {
            assert_eq!(get(route, refused)?.0, 401, "{route}");
        }
        assert_eq!(get(route, Some(&stranger))?.0, 403, "{route}");
        let (status, body) = get(route, Some(&all))?;
        assert!(status == 200 && names_any(&body), "{route}: {body}");
        let (status, body) = get(route, Some(&tenant))?;
        assert!(!names_any(&body), "{route}: {body}");
        statuses.push(status);
    }
    assert_eq!(statuses, [200, 200, 403, 200, 403, 200, 404, 403, 200]);
    assert!(get("nodes/mi300x-1", Some(&tenant))?.1.contains("guest"));
    let collectives = "namespaces/default/jobs/job-train/collectives";
    for (token, status) in [(None, 401), (Some(&*tenant), 403), (Some(&*all), 200)] {
        assert_eq!(get(collectives, token)?.0, status);
    }
    for mistake in ["gpus?limit=-1", "overview?job=job-train"] {
        assert_eq!(get(mistake, Some(&all))?.0, 400, "{mistake}");
    }

    let document: Value =
        serde_json::from_str(&cluster.get(&format!("{base}/openapi.json"), None)?.1)?;
    assert_eq!(document, topo_api::document());
    Ok(())
}

fn pods_token(
    cluster: &TestCluster,
    account: &str,
    pod: &str,
    audience: &[&str],
) -> Result<String> {
    let create = [
        "create",
        "token",
        account,
        "--bound-object-kind=Pod",
        "--bound-object-name",
        pod,
    ];
    own(cluster, &[&create, audience].concat()).map(|token| token.trim().to_owned())
}

fn agents_token(cluster: &TestCluster, node: &str) -> Result<String> {
    pods_token(
        cluster,
        "topo-node",
        &cluster.agent(node)?,
        &["--audience", AUDIENCE],
    )
}

/// Sends `sample` this often and all at once, and returns why the stream has ended.
fn report(cluster: &TestCluster, token: &str, sample: Sample, times: usize) -> Result<String> {
    cluster.session(async |config| {
        let uplink = Uplink {
            ask: None,
            leases: Api::namespaced(config.try_into()?, NAMESPACE),
            lease: "topo-operator".into(),
            token: || Ok(token.to_owned()),
            samples: stream::empty::<Sample>,
            is_connected: watch::Sender::default(),
        };
        Ok(match uplink.open().await {
            Ok((_, socket)) => format!(
                "{:?}",
                uplink
                    .feed(socket, stream::repeat(sample).take(times))
                    .await
            ),
            Err(refusal) => refusal.to_string(),
        })
    })
}

fn only_an_agents_own_token_opens_a_stream(cluster: &TestCluster) -> Result<()> {
    let (agent, for_telemetry) = (cluster.agent("mi300x-2")?, ["--audience", AUDIENCE]);
    for (token, samples, end) in [
        (
            pods_token(cluster, "topo-node", &agent, &[])?,
            1,
            "not a pod's token",
        ),
        (
            own(
                cluster,
                &["create", "token", "topo-node", "--audience", AUDIENCE],
            )?,
            1,
            "not a pod's token",
        ),
        (
            pods_token(cluster, "topo-operator", &leader(cluster)?, &for_telemetry)?,
            1,
            "is no agent",
        ),
        (agents_token(cluster, "mi300x-2")?, 100, "more than two"),
    ] {
        let said = report(cluster, &token, Sample::default(), samples)?;
        assert!(said.contains(end), "{said}");
    }
    Ok(())
}

/// The two AMD nodes have their GPUs at the same addresses.
fn an_agents_samples_are_taken_for_its_own_node(cluster: &TestCluster) -> Result<()> {
    const MARK: &str = r#""powerWatts":4321"#;
    let gpu = GpuSample {
        power_watts: Some(4321),
        ..GpuSample::new("0000:05:00.0".parse()?)
    };
    let sample = Sample {
        gpus: vec![gpu],
        ports: Vec::new(),
    };
    let (base, viewer) = (
        standby(cluster)?,
        token(cluster, NAMESPACE, "topo-operator-viewer")?,
    );
    let is_marked = |node| {
        anyhow::Ok(
            cluster
                .get(&format!("{base}/api/v1/nodes/{node}"), Some(&viewer))?
                .1
                .contains(MARK),
        )
    };
    let agent = agents_token(cluster, "mi300x-2")?;
    // The real agent's next sample replaces it.
    topo_rig::wait_for("the sample to show", Duration::from_secs(60), || {
        assert_eq!(
            report(cluster, &agent, sample.clone(), 100)?,
            r#"Closed("more than two samples a second")"#
        );
        assert!(!is_marked("mi300x-1")?);
        anyhow::ensure!(is_marked("mi300x-2")?);
        Ok(())
    })
}
