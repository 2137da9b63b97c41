//! `kubectl topo`.

mod cluster;
mod collectives;
mod command;
mod complete;
mod doctor;
mod export;
mod fabric;
mod find;
mod history;
mod input;
mod job;
mod list;
mod login;
mod matrix;
mod operator;
mod output;
mod pending;
mod pin;
mod placement;
mod plan;
mod pod;
mod report;
mod selftest;
mod show;
mod snapshot;
mod terminal;
mod top;
mod tree;
mod ui;
mod verify;
mod withhold;
mod workload;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use topo_topology::placement::JobSize;

use crate::command::{Command, Options};

/// The exit status when `doctor` finds an error, or `selftest` or `verify` fails.
const SICK: u8 = 1;
/// The exit status for input that cannot be used.
const UNUSABLE: u8 = 2;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    run(Options::parse()).unwrap_or_else(|error| {
        terminal::error(&format!("{error:#}"));
        ExitCode::from(UNUSABLE)
    })
}

fn run(options: Options) -> Result<ExitCode> {
    let (namespace, format) = (&options.namespace, options.output);
    let (cluster, mut status) = (&namespace.cluster, ExitCode::SUCCESS);
    let text = match options.command {
        Command::Show { input } => {
            let mut object = input.load(cluster)?;
            if input.node.is_some() && format.is_none() {
                show::use_pods_memlock_findings(&mut object, cluster);
            }
            show::run(&object, format)?
        }
        Command::Matrix { input } => matrix::run(&input.topology(cluster)?, format)?,
        Command::Tree { input } => tree::run(&input.topology(cluster)?, format)?,
        Command::Doctor(command) => {
            let diagnosis = command.run(cluster)?;
            if diagnosis.has_error() {
                status = ExitCode::from(SICK);
            }
            diagnosis.write(format)?
        }
        Command::Selftest(command) => {
            let report = command.run()?;
            if !report.passed {
                status = ExitCode::from(SICK);
            }
            report.write(format)?
        }
        Command::Plan {
            pairs,
            nodes: Some(nodes),
            location,
            ..
        } => placement::plan(namespace, &location, JobSize { nodes, pairs }, format)?,
        Command::Plan {
            input, pairs, busy, ..
        } => plan::run(&input.load(cluster)?, pairs, &busy, format)?,
        Command::Capacity { location } => placement::capacity(namespace, &location, format)?,
        Command::Withhold { pairs, reason } => pairs.withhold(&reason, cluster)?,
        Command::Release(pairs) => pairs.release(cluster)?,
        Command::Pin(command) => command.run(cluster, format)?,
        Command::Udev(command) => command.run(cluster, format)?,
        Command::NcclTopo(command) => command.run(cluster, format)?,
        Command::Fabric(command) => command.run(cluster, format)?,
        Command::Verify(command) => {
            let (text, passed) = command.run(namespace, format)?;
            if !passed {
                status = ExitCode::from(SICK);
            }
            text
        }
        Command::Snapshot(command) => command.run(cluster, format)?,
        Command::Pod { name: None } => list::pods(namespace, format)?,
        Command::Pod { name: Some(name) } => pod::run(&find::pod(namespace, &name)?, format)?,
        Command::Job { name: None, .. } => list::jobs(namespace, format)?,
        Command::Job {
            name: Some(name),
            all,
        } => {
            let object = find::job(namespace, &name)?;
            let waiting = format
                .is_none()
                .then(|| job::waiting_member(&object, cluster))
                .flatten();
            job::run(&object, waiting, all, format)?
        }
        Command::Collectives(command) => command.run(namespace, format)?,
        Command::Report(command) => command.run(namespace, format)?,
        Command::Top(command) => command.run(namespace, format)?,
        Command::Ui(command) => return command.run(cluster).map(|()| status),
        Command::Completion { shell } => complete::script(shell),
        Command::Complete { words } => complete::candidates(&words),
    };
    terminal::print(text.as_bytes())?;
    Ok(status)
}
