//! kubectl completes `kubectl topo` by running a program of this name.

use std::env;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let mut plugin = Command::new("kubectl-topo");
    match plugin
        .args(["complete", "--"])
        .args(env::args_os().skip(1))
        .status()
    {
        Ok(status) if status.success() => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}
