//! What keeps running for the demo. It runs on the cluster's hub, and so ends with the cluster.

use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, thread};

use anyhow::{Context, Result};
use clap::Args;
use topo_rig::Cluster;
use topo_testbed::{Programs, demo_scenario};

pub const COMMAND: &str = "demo-daemon";
/// On the hub's own loopback address.
const UI_PORT: u16 = 8800;

#[derive(Args)]
pub struct DemoDaemon {
    folders: Vec<PathBuf>,
}

/// Returns the page's address on this machine.
pub fn start(cluster: &Cluster, programs: &Programs) -> Result<String> {
    let detach = |command: &mut Command, name| {
        let log = std::fs::File::create(cluster.directory().join(format!("{name}.log")))?;
        command
            .stdout(Stdio::piped())
            .stderr(log)
            .process_group(0)
            .spawn()
    };
    let mut ui = cluster.hub().command(programs.cli());
    ui.args(["ui", "--no-open", &format!("--port={UI_PORT}")])
        .stdin(Stdio::null());
    let output = detach(&mut ui, "ui")?.stdout.context("no output")?;
    let line = BufReader::new(output)
        .lines()
        .next()
        .transpose()?
        .unwrap_or_default();
    let (_, token) = line.split_once('#').with_context(|| {
        format!(
            "`kubectl topo ui` has failed; see {}/ui.log",
            cluster.directory().display()
        )
    })?;

    // The cluster has no route to this machine, but a socket keeps the network that it was made in.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = format!("http://{}/#{token}", listener.local_addr()?);
    let mut own = cluster.hub().command(env::current_exe()?);
    own.arg(COMMAND)
        .args(demo_scenario::folders(cluster))
        .stdin(OwnedFd::from(listener));
    detach(&mut own, COMMAND)?;
    Ok(address)
}

impl DemoDaemon {
    /// Keeps the GPUs busy, and joins the listener that is its standard input to `kubectl topo ui`.
    pub fn run(self) -> Result<()> {
        thread::spawn(move || demo_scenario::animate(&self.folders, || true));
        let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
        for outer in listener.incoming() {
            let (outer, inner) = (outer?, TcpStream::connect((Ipv4Addr::LOCALHOST, UI_PORT))?);
            for (mut from, mut to) in [(outer.try_clone()?, inner.try_clone()?), (inner, outer)] {
                thread::spawn(move || {
                    io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write))
                });
            }
        }
        Ok(())
    }
}
