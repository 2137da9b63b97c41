//! One process of the operator, on the hub.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use topo_rig::{Cluster, Host, wait_for};
use topo_testbed::{NAMESPACE, PATIENCE};

use super::release::Release;
use crate::process::{cpu_seconds, peak_resident_mib, processes, resident_mib};

const PROGRAM: &str = "topo-operator";
const LAST_LINES: usize = 10;

/// One that is not stopped ends with its cluster.
pub struct Replica<'a> {
    hub: &'a Host,
    /// Passes signals on to the operator, and ends when that does.
    relay: Child,
    port: u16,
    log: PathBuf,
}

impl<'a> Replica<'a> {
    /// Each `number` has ports of its own.
    pub fn start(cluster: &'a Cluster, release: &Release, number: u16) -> Result<Self> {
        let (identity, port) = (format!("replica-{number}"), 9000 + 10 * number);
        let program = std::env::current_exe()?.with_file_name(PROGRAM);
        let log = cluster.directory().join(format!("operator-{identity}.log"));
        let (hub, output) = (cluster.hub(), File::create(&log)?);
        let relay = hub
            .command(&program)
            .args(&release.arguments)
            .args(
                (port..)
                    .zip(["metrics", "http", "https"])
                    .map(|(port, name)| format!("--{name}-port={port}")),
            )
            .env("KUBECONFIG", &release.kubeconfig)
            .env("POD_NAMESPACE", NAMESPACE)
            .env("POD_NAME", identity)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))?;
        Ok(Self {
            hub,
            relay,
            port,
            log,
        })
    }

    pub fn wait_until_ready(&mut self, patience: Duration) -> Result<()> {
        self.wait("the operator to be ready", patience, |replica| {
            replica.get("/readyz").map(drop)
        })
    }

    /// Until it leads, and has nothing left to look at or to write.
    pub fn wait_until_done(&mut self, patience: Duration) -> Result<()> {
        self.wait("the operator to finish its work", patience, |replica| {
            ensure!(
                replica.metric("topo_operator_leader")? == 1.0,
                "it does not lead"
            );
            let queued = replica.metric("topo_operator_queued_objects")?;
            ensure!(queued == 0.0, "{queued} objects are in its queue");
            Ok(())
        })
    }

    pub fn metric(&self, name: &str) -> Result<f64> {
        let metrics = self.get("/metrics")?;
        let mut lines = metrics.lines().filter_map(|line| line.split_once(' '));
        let line = lines.find(|(own, _)| *own == name);
        Ok(line
            .with_context(|| format!("it has no {name}"))?
            .1
            .parse()?)
    }

    /// On the hub.
    pub fn page(&self) -> String {
        format!("http://127.0.0.1:{}/", self.port + 1)
    }

    /// This and the next two are for a replica that runs alone.
    pub fn resident_mib(&self) -> Result<f64> {
        resident_mib(&processes(self.hub, PROGRAM)?[0])
    }

    pub fn peak_mib(&self) -> Result<f64> {
        peak_resident_mib(&processes(self.hub, PROGRAM)?[0])
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        cpu_seconds(&processes(self.hub, PROGRAM)?[0])
    }

    /// Ends it with no chance to give up the Lease.
    pub fn crash(mut self) -> Result<()> {
        self.relay.kill()?;
        Ok(self.relay.wait().map(drop)?)
    }

    pub fn stop(mut self) -> Result<()> {
        kill(Pid::from_raw(self.relay.id().try_into()?), Signal::SIGTERM)?;
        let status = wait_for("the operator to stop", PATIENCE, || {
            self.relay.try_wait()?.context("it still runs")
        });
        match status.map_err(|error| self.explain(error))? {
            status if status.success() => Ok(()),
            status => Err(self.explain(anyhow!("the operator stopped badly ({status})"))),
        }
    }

    /// Adds the end of the log, which goes with the cluster.
    pub fn explain(&self, error: Error) -> Error {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines = Vec::from_iter(log.lines());
        let end = lines[lines.len().saturating_sub(LAST_LINES)..].join("\n");
        anyhow!("{error:#}\nThe operator's log ends with:\n{end}")
    }

    fn wait(
        &mut self,
        what: &str,
        patience: Duration,
        check: impl Fn(&Self) -> Result<()>,
    ) -> Result<()> {
        let outcome = wait_for(what, patience, || match self.relay.try_wait()? {
            Some(status) => Ok(Err(anyhow!("the operator has ended ({status})"))),
            None => check(self).map(Ok),
        });
        outcome.flatten().map_err(|error| self.explain(error))
    }

    fn get(&self, path: &str) -> Result<String> {
        let address = (self.hub.address(), self.port);
        let mut stream = self.hub.in_network(|| Ok(TcpStream::connect(address)?))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        let (head, body) = answer.split_once("\r\n\r\n").context("no answer")?;
        let is_ok = head.split(' ').nth(1) == Some("200");
        ensure!(is_ok, "{path} says: {}", body.trim());
        Ok(body.to_owned())
    }
}
