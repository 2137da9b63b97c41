//! The demo cluster.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Args;
use topo_rig::nccl::Release;
use topo_rig::{Cluster, Run};
use topo_testbed::demo_scenario::{self, NCCL_NODES, NODES};
use topo_testbed::nccl_job::NcclJob;
use topo_testbed::{Node, Programs};

use crate::demo_daemon;

const CLUSTER: &str = "demo";

#[derive(Args)]
pub struct Demo {
    /// Add a node with this machine from tests/machines, such as gb200
    #[arg(long, value_name = "NAME")]
    machine: Vec<String>,
    /// Add a node with any machine that `kubectl topo show --from` reads
    #[arg(long, value_name = "PATH")]
    from: Vec<PathBuf>,
    /// Install nothing and run no pod, for docs/tutorial.md
    #[arg(long)]
    empty: bool,
}

impl Demo {
    /// Starts the demo afresh.
    pub fn run(self) -> Result<()> {
        crate::require_root()?;
        let release = Release::chosen()?;
        release.fetch()?;
        eprintln!("Building Topo.");
        let programs = Programs::build()?;
        let nodes = self.nodes(&programs)?;
        if Cluster::down(CLUSTER)? {
            eprintln!("Removed the previous demo cluster.");
        }
        let cluster = topo_testbed::start(CLUSTER, &nodes, &programs)?;
        if self.empty {
            NcclJob::create_suspended(&cluster, &NCCL_NODES)?;
            println!("The cluster is up. Open a shell in it:  cargo xtask exec -- bash");
            return Ok(());
        }
        eprintln!("Installing the chart with Helm.");
        topo_testbed::install(&cluster, &["--set=collectives.hangAfter=10s"])?;
        eprintln!("Running the pods in examples/.");
        demo_scenario::tell(&cluster, &nodes)?;
        eprintln!("Running six ranks of NCCL {release}, and making one of them stay away.");
        NcclJob::start(&cluster, &NCCL_NODES)?.hang(&cluster)?;
        let page = demo_daemon::start(&cluster, &programs)?;
        show(&cluster, &programs, &page)
    }

    fn nodes(&self, programs: &Programs) -> Result<Vec<Node>> {
        let mut nodes = demo_scenario::all_nodes()?;
        for machine in &self.machine {
            nodes.push(Node::simulated(&unused_name(machine, &nodes), machine)?);
        }
        for path in &self.from {
            let file = path.file_name().unwrap_or_default().to_string_lossy();
            nodes.push(Node::replica(&unused_name(&file, &nodes), path, programs)?);
        }
        Ok(nodes)
    }
}

/// A valid node name that recalls `source`.
fn unused_name(source: &str, nodes: &[Node]) -> String {
    let stem: String = source
        .to_ascii_lowercase()
        .chars()
        .take_while(|&c| c != '.')
        .take(40)
        .collect();
    let words: Vec<&str> = stem
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let stem = if words.is_empty() {
        "node".to_owned()
    } else {
        words.join("-")
    };
    let mut names = (1..).map(|number| format!("{stem}-{number}"));
    names
        .find(|name| nodes.iter().all(|node| node.name != *name))
        .unwrap_or_default()
}

fn show(cluster: &Cluster, programs: &Programs, page: &str) -> Result<()> {
    println!("\n$ kubectl get nodetopologies");
    print!("{}", cluster.kubectl(["get", "nodetopologies"])?);
    let columns = "-o=custom-columns=:.metadata.name,:.spec.nodeName";
    let pods = cluster.kubectl(["get", "pods", "--no-headers", columns])?;
    let pods = pods
        .lines()
        .filter(|line| !line.starts_with("tune") && !line.starts_with("pretrain"));
    for (pod, node) in pods.filter_map(|line| line.split_once(' ')) {
        println!("\n$ kubectl logs {pod}  # on {}", node.trim());
        print!("{}", cluster.kubectl(["logs", pod])?);
    }
    let (node, _) = NODES[0];
    for command in [
        ["show", node],
        ["collectives", "pretrain"],
        ["job", "tune"],
        ["job", "train"],
    ] {
        println!("\n$ kubectl topo {}", command.join(" "));
        print!(
            "{}",
            cluster.hub().command(programs.cli()).args(command).run()?
        );
    }
    println!("\nThe jobs tune and train are the same, but that tune has placement off.");
    println!("\nUse the cluster:  cargo xtask exec -- kubectl topo plan h100-1 --pairs 2");
    println!("Remove it:        cargo xtask down");
    println!("Open the page:    {page}");
    Ok(())
}

/// Finds the running demo.
pub fn open() -> Result<Cluster> {
    Cluster::open(CLUSTER).map_err(|error| anyhow!("{error:#} (`cargo xtask demo` starts it)"))
}

/// Removes the demo, and the clusters of tests that were interrupted.
pub fn down() -> Result<()> {
    let clusters = Cluster::all()?;
    if clusters.is_empty() {
        eprintln!("There is no cluster.");
    }
    for name in clusters {
        eprintln!("Removing the cluster {name}.");
        Cluster::down(&name)?;
    }
    Ok(())
}
