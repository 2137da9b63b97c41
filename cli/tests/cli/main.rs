//! `kubectl-topo`, run as a user runs it.
#![cfg(test)]

mod bad_input;
mod collectives;
mod commands;
mod doctor;
mod drawings;
mod fabric;
mod inputs;
mod jobs;
mod like_kubectl;
mod nodes;
mod objects;
mod pods;
mod real_tools;
mod selftest;
mod server;
mod verify;

use std::path::Path;
use std::process::{Command, Output};

use flate2::Compression;
use flate2::write::GzEncoder;
use topo_sim::{Description, Options};

const PROGRAM: &str = env!("CARGO_BIN_EXE_kubectl-topo");

fn run(arguments: &[&str], from: &Path) -> Output {
    Command::new(PROGRAM)
        .args(arguments)
        .arg("--from")
        .arg(from)
        .output()
        .unwrap()
}

/// What a successful command prints.
fn stdout(arguments: &[&str], from: &Path) -> String {
    printed(run(arguments, from))
}

fn printed(output: Output) -> String {
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn parsed(json: String) -> serde_json::Value {
    serde_json::from_str(&json).unwrap()
}

/// The one line that a refused command prints.
fn refusal(arguments: &[&str], from: &Path) -> String {
    refused(run(arguments, from))
}

fn refused(output: Output) -> String {
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), output.stdout.len()),
        (Some(2), 0),
        "{message}"
    );
    assert_eq!(message.lines().count(), 1, "{message}");
    message
}

/// A temporary folder with the machine's root in `machine/`.
fn rendered(description: &Description) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    description
        .render(folder.path().join("machine"), &Options::default())
        .unwrap();
    folder
}

fn archive(fill: impl FnOnce(&mut tar::Builder<GzEncoder<Vec<u8>>>)) -> Vec<u8> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    builder.follow_symlinks(false);
    fill(&mut builder);
    builder.into_inner().unwrap().finish().unwrap()
}

/// Switches ACS on at the port above `device`.
fn redirect_above(description: &mut Description, device: &str) {
    let path = &description.device_mut(device).unwrap().path;
    let port = *path.bridges.last().unwrap();
    description.bridges.entry(port).or_default().acs_control = 0x1d;
}
