//! A real Prometheus, configured as the chart's PodMonitors say, with the chart's rules and dashboard.

use std::collections::BTreeMap;
use std::fs::{self, File};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use topo_rig::Run;
use topo_testbed::{NAMESPACE, chart};

use crate::chart::template;
use crate::cluster::{TestCluster, eventually};
use crate::operator::own;

const ADDRESS: &str = "127.0.0.1:9090";

pub fn check(cluster: &TestCluster) -> Result<()> {
    let mut prometheus = start(cluster)?;
    let expect =
        |expression: &str, wanted: &str| eventually(|| query(cluster, expression), [wanted]);
    expect("sum(up)", "5")?;
    expect("sum(topo_operator_streams)", "3")?;
    expect(
        r#"count(topo_gpu_utilization_ratio{namespace="default", pod=~"train.*", rail=~"4|5", pair!=""} > 0.9)"#,
        "4",
    )?;
    expect(
        r#"count(rate(topo_nic_transmit_bytes_total{pod=~"train.*"}[20s]) > 30e9 < 50e9)"#,
        "4",
    )?;
    expect(
        r#"count(topo_gpu_pcie_transmit_bytes_per_second{node!="h100-1"}) or vector(0)"#,
        "0",
    )?;
    expect(
        r#"count(ALERTS{alertname="TopoGpuFault", node="h100-1"})"#,
        "1",
    )?;

    let dashboard: Value =
        serde_json::from_slice(&fs::read(chart().join("monitoring/dashboard.json"))?)?;
    for panel in dashboard["panels"].as_array().context("no panels")? {
        let expression = panel["targets"][0]["expr"].as_str().context("no query")?;
        let expression = expression
            .replace("$node", ".*")
            .replace("$namespace", ".*")
            .replace("$__rate_interval", "1m")
            .replace("$__range", "5m")
            .replace("$__interval_ms", "2000")
            .replace("$__interval", "2s");
        eventually(|| Ok(query(cluster, &expression)?.is_empty()), false)
            .context(expression.clone())?;
    }

    for target in ask(cluster, "targets")?["activeTargets"]
        .as_array()
        .context("no targets")?
    {
        let address = target["scrapeUrl"].as_str().context("no address")?;
        let (_, metrics) = cluster.get(address, Some(&cluster.metrics_token()?))?;
        cluster
            .hub()
            .command("promtool")
            .args(["check", "metrics"])
            .run_with_input(&metrics)?;
    }
    cluster
        .hub()
        .command("busybox")
        .args([
            "wget",
            "-qO-",
            "--post-data=",
            &format!("http://{ADDRESS}/-/quit"),
        ])
        .run()?;
    ensure!(prometheus.wait()?.success(), "Prometheus has failed");
    Ok(())
}

fn start(cluster: &TestCluster) -> Result<std::process::Child> {
    let monitors = template(&[
        "-n",
        NAMESPACE,
        "--set=monitoring.podMonitors=true",
        "-s",
        "templates/monitoring.yaml",
    ])?;
    let job = |document| scrape_config(cluster, &Value::deserialize(document)?);
    let jobs: Result<Vec<_>> = serde_yaml::Deserializer::from_str(&monitors)
        .map(job)
        .collect();
    let config = json!({
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [chart().join("monitoring/rules.yaml")],
        "scrape_configs": jobs?,
    });
    let folder = cluster.directory();
    fs::write(folder.join("prometheus.json"), config.to_string())?;
    let mut command = cluster.hub().command("prometheus");
    command
        .arg("--config.file")
        .arg(folder.join("prometheus.json"));
    command
        .arg("--storage.tsdb.path")
        .arg(folder.join("prometheus"));
    command.args(["--web.enable-lifecycle", "--web.listen-address", ADDRESS]);
    Ok(command
        .stderr(File::create(folder.join("prometheus.log"))?)
        .spawn()?)
}

/// What the Prometheus Operator makes of a PodMonitor. Debian's build cannot look for pods itself.
fn scrape_config(cluster: &TestCluster, monitor: &Value) -> Result<Value> {
    let endpoint = &monitor["spec"]["podMetricsEndpoints"][0];
    let labels =
        BTreeMap::<String, String>::deserialize(&monitor["spec"]["selector"]["matchLabels"])?;
    let selector = topo_topology::join(
        labels.iter().map(|(key, value)| format!("{key}={value}")),
        ",",
    );
    let pods: Value =
        serde_json::from_str(&own(cluster, &["get", "pods", "-l", &selector, "-o=json"])?)?;
    let target = |pod: &Value| {
        let containers = pod["spec"]["containers"].as_array()?.iter();
        let mut ports = containers
            .filter_map(|container| container["ports"].as_array())
            .flatten();
        let port = &ports.find(|port| port["name"] == endpoint["port"])?["containerPort"];
        Some(json!({
            "targets": [format!("{}:{port}", pod["status"]["podIP"].as_str()?)],
            "labels": {"namespace": NAMESPACE, "pod": pod["metadata"]["name"], "__meta_kubernetes_pod_node_name": pod["spec"]["nodeName"]},
        }))
    };
    let steps = endpoint["relabelings"]
        .to_string()
        .replace("sourceLabels", "source_labels")
        .replace("targetLabel", "target_label");
    let secret = |field: &str| {
        let value = endpoint["authorization"]["credentials"][field].as_str();
        value.context("the PodMonitor names no Secret")
    };
    Ok(json!({
        "job_name": monitor["metadata"]["name"],
        "authorization": {"credentials": cluster.secret(secret("name")?, secret("key")?)?},
        "static_configs": Vec::from_iter(pods["items"].as_array().into_iter().flatten().filter_map(target)),
        "relabel_configs": serde_json::from_str::<Value>(&steps)?,
    }))
}

fn ask(cluster: &TestCluster, route: &str) -> Result<Value> {
    let (status, body) = cluster.get(&format!("http://{ADDRESS}/api/v1/{route}"), None)?;
    ensure!(status == 200, "{body}");
    Ok(serde_json::from_str::<Value>(&body)?["data"].take())
}

/// Each series' value.
fn query(cluster: &TestCluster, expression: &str) -> Result<Vec<String>> {
    let data = ask(
        cluster,
        &format!(
            "query?{}",
            serde_urlencoded::to_string([("query", expression)])?
        ),
    )?;
    let series = data["result"].as_array().into_iter().flatten();
    Ok(series
        .filter_map(|series| series["value"][1].as_str())
        .map(str::to_owned)
        .collect())
}
