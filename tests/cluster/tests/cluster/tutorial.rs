//! Runs the commands of docs/tutorial.md, and compares their output with the page's.

use std::fs;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use topo_rig::{Run, wait_for, workspace};
use topo_testbed::demo_scenario::{NCCL_NODES, all_nodes};
use topo_testbed::nccl_job::NcclJob;
use topo_testbed::{PATIENCE, PATIENT_WEBHOOK};

use crate::cluster::{PROGRAMS, TestCluster};
use crate::placement::PATIENT_PLANS;

/// These change nothing, so they are repeated until the cluster has caught up.
const READING: [&str; 3] = ["kubectl get ", "kubectl logs ", "kubectl topo "];
const ON_NODE: &str = "cargo xtask exec --node ";
/// Pods' suffixes, times, ages and hashes.
const CHANGING: &str = r"(?x) (-\d)-[a-z0-9]{5}\b | \d{4}-\S+Z | \b(\d+m)?\d+[sm]\b | 0x[0-9a-f]+";

#[test]
#[ignore = "needs root"]
fn the_tutorial_runs_as_it_is_written() -> Result<()> {
    let cluster = &TestCluster::start(&all_nodes()?)?;
    NcclJob::create_suspended(cluster, &NCCL_NODES)?;
    let page = fs::read_to_string(workspace().join("docs/tutorial.md"))?;
    let steps = steps(&page);
    assert!(steps.len() > 10);
    for (command, expected) in steps {
        let installs = command.starts_with("helm install");
        let command = &match installs {
            true => format!("{command} {PATIENT_WEBHOOK} {PATIENT_PLANS}"),
            false => command.to_owned(),
        };
        let check = || {
            let output = run(cluster, command)?;
            ensure!(matches(expected, &output)?, "`{command}` prints:\n{output}");
            Ok(())
        };
        match READING.iter().any(|start| command.starts_with(start)) {
            true => wait_for("the tutorial's output", PATIENCE, check)?,
            false => check()?,
        }
        // A person is slower to type the next command.
        if installs {
            topo_testbed::await_rollout(cluster)?;
            topo_testbed::await_placement(cluster)?;
            cluster.expect_plannable(8 * cluster.nodes().len())?;
        }
    }
    Ok(())
}

/// Each command of a `console` block, with its output. A backslash continues a command.
fn steps(page: &str) -> Vec<(&str, &str)> {
    let blocks = page
        .split("```console")
        .skip(1)
        .filter_map(|rest| rest.split("\n```").next());
    fn split(step: &str) -> (&str, &str) {
        let mut ends = step.match_indices('\n').map(|(at, _)| at);
        step.split_at(
            ends.find(|&at| !step[..at].ends_with('\\'))
                .unwrap_or(step.len()),
        )
    }
    blocks
        .flat_map(|block| block.split("\n$ ").skip(1))
        .map(split)
        .collect()
}

fn run(cluster: &TestCluster, command: &str) -> Result<String> {
    let (host, command) = match command
        .strip_prefix(ON_NODE)
        .and_then(|rest| rest.split_once(" -- "))
    {
        Some((node, command)) => (cluster.node(node)?, command),
        None => (cluster.hub(), command),
    };
    let cli = PROGRAMS.cli();
    let script = format!("cd '{}' && {command}", workspace().display());
    let path = host.search_path(&[cli.parent().context("no folder")?]);
    host.command("bash")
        .args(["-c", &script])
        .env("PATH", path)
        .run()
}

/// `…` stands for any text, and white space does not count.
fn matches(expected: &str, output: &str) -> Result<bool> {
    let changing = Regex::new(CHANGING)?;
    let plain = |text: &str| {
        changing
            .replace_all(&topo_topology::join(text.split_whitespace(), " "), "$1")
            .into_owned()
    };
    let parts = expected
        .split('…')
        .map(|part| regex::escape(plain(part).trim()));
    Ok(
        Regex::new(&format!("^{}$", topo_topology::join(parts, ".*")))?
            .is_match(plain(output).trim()),
    )
}
