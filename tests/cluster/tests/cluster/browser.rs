//! Runs the page's own tests in Chromium, through `kubectl topo ui`.

use std::io::{BufRead, BufReader, Write, stderr};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::cluster::{PROGRAMS, TestCluster};

/// `selection` is an option of Playwright's, and `variables` are for the tests.
pub fn check(cluster: &TestCluster, selection: &str, variables: &[(&str, String)]) -> Result<()> {
    if Command::new("chromium").arg("--version").output().is_err() {
        assert!(
            std::env::var_os("TOPO_REQUIRE_TOOLS").is_none(),
            "chromium is not installed"
        );
        // Past the harness's capture, so that it shows.
        return Ok(writeln!(
            stderr(),
            "SKIPPED: the page's tests need chromium"
        )?);
    }
    // It ends with the cluster.
    let mut ui = cluster.hub().command(PROGRAMS.cli());
    let output = ui
        .args(["ui", "--no-open"])
        .stdout(Stdio::piped())
        .spawn()?
        .stdout;
    let address = BufReader::new(output.context("no output")?)
        .lines()
        .next()
        .context("no address")??;
    let mut tests = cluster.hub().command("npm");
    tests
        .arg("--prefix")
        .arg(topo_testbed::page())
        .args(["test", "--", selection]);
    let report = tests
        .env("TOPO_UI", address)
        .env("TOPO_CLI", PROGRAMS.cli())
        .envs(variables.iter().cloned())
        .output()?;
    println!(
        "{}",
        String::from_utf8_lossy(&[report.stdout, report.stderr].concat())
    );
    ensure!(report.status.success(), "the page's tests have failed");
    Ok(())
}
