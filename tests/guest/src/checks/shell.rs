//! Runs the guest's own tools, which are the witnesses of what the kernel did.

use std::process::Command;

use anyhow::Result;
use topo_rig::Run;

/// Runs a script that must succeed, and returns what it prints, trimmed.
pub fn sh(script: impl AsRef<str>) -> Result<String> {
    let output = Command::new("dash").args(["-ec", script.as_ref()]).run()?;
    Ok(output.trim().to_owned())
}
