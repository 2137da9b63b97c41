//! The chart's alert rules and dashboard, with no cluster.

use std::fs;
use std::process::Command;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;
use topo_rig::{Run, Tools, workspace};
use topo_testbed::chart;

use crate::chart::template;

#[test]
#[ignore = "fetches promtool"]
fn each_alert_fires_for_its_fault_and_names_the_node() -> Result<()> {
    let cases = workspace().join("tests/cluster/alerts.yaml");
    Command::new(Tools::fetch()?.program("promtool"))
        .args(["test", "rules"])
        .arg(cases)
        .run()
        .map(drop)
}

#[test]
#[ignore = "fetches Helm"]
fn the_rules_and_the_dashboard_come_through_helm_unchanged() -> Result<()> {
    let values =
        "--set=monitoring.rules=true,monitoring.dashboard=true,monitoring.labels.release=prom";
    let rendered = template(&[values, "-s", "templates/monitoring.yaml"])?;
    let objects: Result<Vec<_>, _> = serde_yaml::Deserializer::from_str(&rendered)
        .map(Value::deserialize)
        .collect();
    let objects = objects?;
    let of_kind = |kind: &str| {
        objects
            .iter()
            .find(|object| object["kind"] == kind)
            .unwrap()
    };
    let file = |name| fs::read_to_string(chart().join("monitoring").join(name));
    assert_eq!(
        of_kind("PrometheusRule")["spec"],
        serde_yaml::from_str::<Value>(&file("rules.yaml")?)?
    );
    assert_eq!(
        of_kind("ConfigMap")["data"]["topo.json"],
        file("dashboard.json")?
    );
    assert!(
        objects
            .iter()
            .all(|object| object["metadata"]["labels"]["release"] == "prom")
    );
    Ok(())
}

#[test]
#[ignore = "fetches Helm"]
fn each_alert_links_to_its_own_section_of_the_runbook() -> Result<()> {
    let values = "--set=monitoring.rules=true,monitoring.runbookUrl=https://example.com/runbook";
    let object: Value =
        serde_yaml::from_str(&template(&[values, "-s", "templates/monitoring.yaml"])?)?;
    let runbook = fs::read_to_string(workspace().join("docs/runbook.md"))?;
    let cases = fs::read_to_string(workspace().join("tests/cluster/alerts.yaml"))?;
    for rule in object["spec"]["groups"][0]["rules"].as_array().unwrap() {
        let name = rule["alert"].as_str().unwrap();
        assert_eq!(
            rule["annotations"]["runbook_url"],
            format!("https://example.com/runbook#{}", name.to_lowercase())
        );
        assert!(
            runbook.contains(&format!("## {name}\n")) && cases.contains(name),
            "{name}"
        );
    }
    Ok(())
}
