//! `kubectl topo`.

mod cluster;
mod collectives;
mod find;
mod input;
mod job;
mod login;
mod operator;
mod output;
mod plan;
mod pod;
mod report;
mod show;
mod top;
mod ui;
mod workload;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use topo_topology::printable;

use crate::cluster::Namespace;
use crate::input::Input;
use crate::output::Format;

/// The exit status for input that cannot be used.
const UNUSABLE: u8 = 2;

/// Shows which GPU, RDMA NIC and CPUs belong together: on a node, in a pod or job, or in a file.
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
    /// Show which GPUs, NICs and CPUs a pod has got, and whether they belong together.
    Pod {
        /// The pod, as NAME or pod/NAME.
        name: String,
        #[command(flatten)]
        namespace: Namespace,
    },
    /// Show a job's members and their rails, and whether they fit each other.
    Job {
        /// The workload, as NAME or KIND/NAME, or its JobTopology's name.
        name: String,
        /// List each member and finding, and fold none.
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        namespace: Namespace,
    },
    /// Show a job's communicators, rings and trees, and which rank or link holds it up.
    Collectives(collectives::Options),
    /// Save all that Topo knows of a job in one file.
    Report(report::Options),
    /// List GPUs with their use and their traffic (sent/received) as of now.
    Top(top::Top),
    /// Open the live view of the cluster in a browser.
    Ui(ui::Ui),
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
        Command::Pod { name, namespace } => {
            pod::run(&find::pod(&namespace, &name)?, options.output)?
        }
        Command::Job {
            name,
            all,
            namespace,
        } => job::run(&find::job(&namespace, &name)?, all, options.output)?,
        Command::Collectives(command) => command.run(options.output)?,
        Command::Report(command) => command.run(options.output)?,
        Command::Top(top) => top.run(options.output)?,
        Command::Ui(ui) => return ui.run(),
    };
    match std::io::stdout().write_all(text.as_bytes()) {
        // A reader such as `head` has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
