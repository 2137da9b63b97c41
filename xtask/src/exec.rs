//! Runs a command in the demo cluster.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};
use clap::Args;

use crate::demo;

#[derive(Args)]
pub struct Exec {
    /// Run on this node rather than beside the control plane
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Exec {
    /// Becomes the command, so that signals and the exit status pass as if it ran here.
    pub fn run(self) -> Result<()> {
        let cluster = demo::open()?;
        let host = match &self.node {
            Some(name) => cluster.node(name)?,
            None => cluster.hub(),
        };
        // Cargo puts kubectl-topo beside this program.
        let xtask = env::current_exe()?;
        let built = xtask.parent().context("this program has no directory")?;
        let (program, arguments) = self.command.split_first().context("no command")?;
        let error = host
            .command(program)
            .args(arguments)
            .env("PATH", host.search_path(&[built]))
            .exec();
        Err(error).with_context(|| format!("cannot run {}", program.display()))
    }
}
