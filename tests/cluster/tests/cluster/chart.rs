//! The chart, through Helm alone.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use topo_rig::{Run, Tools};
use topo_topology::Code;
use topo_topology::checks::CODES;
use topo_topology::health::{NicDown, Rules};

pub fn template(arguments: &[&str]) -> Result<String> {
    let mut helm = Command::new(Tools::fetch()?.program("helm"));
    helm.args(["template", "topo", "--kube-version=1.34.0"])
        .arg(topo_testbed::chart());
    helm.args(arguments).run()
}

#[test]
#[ignore = "fetches Helm"]
fn the_schema_refuses_mistakes() {
    for (mistake, cause) in [
        ("nics.exlude={mlx5_0}", "exlude"),
        ("pairing.maxPath=FAR", "maxPath"),
        ("cpu.reserved=first", "reserved"),
        ("cpu.mode=strict", "mode"),
        ("rdma.memlock=64GB", "memlock"),
        ("imex.channel=all", "channel"),
        ("health.nicDown=ignore", "nicDown"),
        ("health.nicDownGrace=30", "nicDownGrace"),
        ("health.ignoredXids={13,all}", "ignoredXids"),
        ("checks.ignore={GpuXid}", "ignore"),
        ("resourceName=gpu", "resourceName"),
        ("fabric.crossRail=open", "crossRail"),
        ("fabric.domainLabels={a b}", "domainLabels"),
        ("operator.replica=2", "replica"),
        ("telemetry.intervalSeconds=0", "intervalSeconds"),
        ("ui.users[0].name=a", "kind"),
        ("hostRoot=relative", "hostRoot"),
        ("agent.resources.limit.memory=1Gi", "limit"),
        ("profiles[0].nics.inject=false", "nodeSelector"),
    ] {
        let error = template(&["--set", mistake]).unwrap_err().to_string();
        let (_, complaint) = error.split_once("failed").unwrap();
        assert!(
            complaint.contains("schema") && complaint.contains(cause),
            "{error}"
        );
    }
}

#[test]
#[ignore = "fetches Helm"]
fn a_cpu_range_that_would_stop_the_agent_is_refused() {
    let in_profile = "profiles[0].nodeSelector.a=b,profiles[0].cpu.reserved=10-9";
    for setting in ["cpu.reserved=10-9", in_profile] {
        let error = template(&["--set", setting]).unwrap_err().to_string();
        assert!(error.contains("10-9 runs backwards"), "{error}");
    }
}

#[test]
#[ignore = "fetches Helm"]
fn the_agent_reads_every_setting_as_it_was_typed() -> Result<()> {
    let odd_name = "a\"b: {{c}}\n";
    let values = serde_json::json!({
        "resourceName": "example.com/pair",
        "allocation": {"nodes": "labelled", "api": "dra"},
        "pairing": {"maxPath": "NODE", "topologyFile": "/t.xml"},
        "nics": {"include": ["mlx5_*"], "exclude": [odd_name], "inject": false},
        "cpu": {"mode": "exclusive", "scope": "numa"},
        "rdma": {"memlock": 2_147_483_648u64},
        "network": {"mode": "move"},
        "health": {"nicDown": "warn", "nicDownGrace": "1h"},
        "checks": {"ignore": CODES.map(Code::name)},
        "profiles": [{"nodeSelector": {"pool": "a"}, "cpu": {"reserved": 3}, "imex": {"channel": 0}}],
    });
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, values.to_string())?;
    let daemon_set = template(&[
        "-s",
        "templates/daemonset.yaml",
        "-f",
        &file.path().to_string_lossy(),
    ])?;
    let daemon_set: serde_json::Value = serde_yaml::from_str(&daemon_set)?;
    let annotations = &daemon_set["spec"]["template"]["metadata"]["annotations"];
    let json = annotations["topo.io/settings"].as_str().unwrap();

    let config = topo_formats::Config::parse(json.as_bytes())?;
    let settings = config.for_node(&[("pool".into(), "a".into())].into())?;
    let expected = topo_formats::Settings {
        resource_name: "example.com/pair".into(),
        allocating_nodes: topo_formats::AllocatingNodes::Labelled,
        api: topo_topology::AllocationApi::Dra,
        policy: topo_topology::Policy {
            include_nics: vec!["mlx5_*".into()],
            exclude_nics: vec![odd_name.into()],
            max_path: topo_topology::PathClass::Node,
            reserved_cpus: "3".parse().ok(),
        },
        topology_file: Some("/t.xml".into()),
        inject_nics: false,
        cpu_mode: topo_formats::CpuMode::Exclusive,
        cpu_scope: topo_topology::confinement::Scope::Numa,
        memlock: topo_formats::Memlock::Limit(2 << 30),
        network_mode: topo_formats::NetworkMode::Move,
        address_plan: Default::default(),
        imex_channel: Some(0),
        // The chart's defaults are the agent's.
        health: Rules {
            nic_down: NicDown::Warn,
            nic_down_grace: Duration::from_secs(3600),
            ..Rules::default()
        },
        ignored_checks: CODES.into(),
    };
    assert_eq!(settings, expected);
    Ok(())
}

#[test]
#[ignore = "fetches Helm"]
fn values_kept_from_a_release_without_the_operator_give_one() -> Result<()> {
    let profiles = r#"--set-json=profiles=[{"nodeSelector": {"a": "b"}}, {"nodeSelector": {"a": "c"}, "resourceName": "x.io/y"}]"#;
    let objects = template(&[
        "-s",
        "templates/operator.yaml",
        "--set=operator=null,fabric=null",
        profiles,
    ])?;
    let deployment = objects.rsplit("---\n").next().unwrap();
    let deployment: serde_json::Value = serde_yaml::from_str(deployment)?;
    assert_eq!(deployment["spec"]["replicas"], 1);
    let arguments = &deployment["spec"]["template"]["spec"]["containers"][0]["args"];
    assert_eq!(arguments[2], "--resource-names=topo.io/gpu-nic-pair,x.io/y");
    Ok(())
}

#[test]
#[ignore = "fetches Helm"]
fn the_chart_renders_the_same_twice_and_without_a_cluster_or_a_hook() -> Result<()> {
    let everything = [
        "--set=allocation.api=dra,network.mode=move,startupTaint=a/b,priorityClassQuota=true",
        "--set=monitoring.podMonitors=true,monitoring.rules=true,monitoring.dashboard=true",
        "--set=ui.users[0].kind=Group,ui.users[0].name=a",
    ];
    let rendered = template(&everything)?;
    assert_eq!(template(&everything)?, rendered);
    assert!(!rendered.contains("helm.sh/hook"));
    for file in std::fs::read_dir(topo_testbed::chart().join("templates"))? {
        let (path, calls) = (
            file?.path(),
            [
                "lookup",
                ".Capabilities",
                ".Release.Is",
                ".Release.Revision",
            ],
        );
        let source = std::fs::read_to_string(&path)?;
        assert!(!calls.iter().any(|call| source.contains(call)), "{path:?}");
    }
    Ok(())
}

/// The first object of this kind that the chart makes with these values.
fn object(kind: &str, values: &str) -> Result<Value> {
    let rendered = template(&["--set", values])?;
    let objects = serde_yaml::Deserializer::from_str(&rendered).map(Value::deserialize);
    let mut objects = objects.collect::<Result<Vec<_>, _>>()?.into_iter();
    let found = objects.find(|object| object["kind"] == kind);
    found.with_context(|| format!("no {kind}"))
}

#[test]
#[ignore = "fetches Helm"]
fn the_plugin_is_never_privileged() -> Result<()> {
    let in_profile = "profiles[0].nodeSelector.a=b,profiles[0].network.mode=move";
    for values in ["allocation.api=dra", "network.mode=move", in_profile] {
        let pod = &object("DaemonSet", values)?["spec"]["template"]["spec"];
        let mut containers = pod["containers"].as_array().into_iter().flatten();
        let plugin = containers.find(|container| container["name"] == "device-plugin");
        let context = &plugin.context("no plugin")?["securityContext"];
        assert_ne!(context["privileged"], true, "{values}");
        assert_eq!(
            context["capabilities"]["add"],
            json!(["DAC_OVERRIDE"]),
            "{values}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "fetches Helm"]
fn the_device_class_takes_a_vendors_resource_name_only_when_told() -> Result<()> {
    let mapped = |values: &str| {
        let mut class = object("DeviceClass", &format!("allocation.api=dra,{values}"))?;
        anyhow::Ok(class["spec"]["extendedResourceName"].take())
    };
    assert_eq!(mapped("resourceName=a.io/pair")?, "a.io/pair");
    assert_eq!(mapped("resourceName=nvidia.com/gpu")?, Value::Null);
    let replacing = "resourceName=nvidia.com/gpu,dra.replaceVendorClass=true";
    assert_eq!(mapped(replacing)?, "nvidia.com/gpu");
    Ok(())
}
