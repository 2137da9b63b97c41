//! `kubectl topo`.

mod cluster;
mod input;
mod output;
mod plan;
mod show;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use topo_topology::printable;

use crate::input::Input;
use crate::output::Format;

/// The exit status for input that cannot be used.
const UNUSABLE: u8 = 2;

/// Shows which GPU, RDMA NIC and CPUs belong together, on a cluster's node or in a file.
#[derive(Parser)]
#[command(name = "kubectl-topo", bin_name = "kubectl topo", version)]
struct Options {
    #[command(subcommand)]
    command: Command,
    /// Print for programs instead of people.
    #[arg(short, long, global = true, value_name = "FORMAT", ignore_case = true)]
    output: Option<Format>,
}

#[derive(Subcommand)]
enum Command {
    /// List a machine's GPUs with their NUMA nodes, NICs, paths and CPUs.
    Show {
        #[command(flatten)]
        input: Input,
    },
    /// Say which pairs a request would get, and why.
    Plan {
        #[command(flatten)]
        input: Input,
        /// How many pairs the container asks for.
        #[arg(long, value_name = "N")]
        pairs: usize,
        /// Pairs to count as held, besides those that pods hold: IDs or GPUs' PCI addresses.
        #[arg(long, value_name = "ID,…", value_delimiter = ',')]
        busy: Vec<String>,
    },
}

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", printable(&format!("{error:#}")));
            ExitCode::from(UNUSABLE)
        }
    }
}

fn run(options: Options) -> Result<()> {
    let text = match options.command {
        Command::Show { input } => show::run(&input.load()?, options.output)?,
        Command::Plan { input, pairs, busy } => {
            plan::run(&input.load()?, pairs, &busy, options.output)?
        }
    };
    match std::io::stdout().write_all(text.as_bytes()) {
        // A reader such as `head` has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
