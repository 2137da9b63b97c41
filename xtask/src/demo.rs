//! The demo cluster.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use topo_rig::{Cluster, Run, wait_for, workspace};
use topo_testbed::{Node, PATIENCE, Programs};

const CLUSTER: &str = "demo";
const NODES: [(&str, &str); 3] = [
    ("mi300x-1", "mi300x"),
    ("mi300x-2", "mi300x"),
    ("h100-1", "hgx-h100"),
];
/// Each example with the number of its pods. The job comes first, while its nodes are equal.
const EXAMPLES: [(&str, usize); 3] = [
    ("two-node-job.yaml", 2),
    ("one-pair.yaml", 1),
    ("four-pairs.yaml", 1),
];

#[derive(Args)]
pub struct Demo {
    /// Add a node with this machine from tests/machines, such as gb200
    #[arg(long, value_name = "NAME")]
    machine: Vec<String>,
    /// Add a node with any machine that `kubectl topo show --from` reads
    #[arg(long, value_name = "PATH")]
    from: Vec<PathBuf>,
}

impl Demo {
    /// Starts the demo afresh.
    pub fn run(self) -> Result<()> {
        crate::require_root()?;
        eprintln!("Building Topo.");
        let programs = Programs::build()?;
        let nodes = self.nodes(&programs)?;
        if Cluster::down(CLUSTER)? {
            eprintln!("Removed the previous demo cluster.");
        }
        let cluster = topo_testbed::start(CLUSTER, &nodes, &programs)?;
        eprintln!("Installing the chart with Helm.");
        topo_testbed::install(&cluster, &[])?;
        eprintln!("Running the pods in examples/.");
        run_examples(&cluster)?;
        show(&cluster, &programs)
    }

    fn nodes(&self, programs: &Programs) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        for (name, machine) in NODES {
            nodes.push(Node::simulated(name, machine)?);
        }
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

fn run_examples(cluster: &Cluster) -> Result<()> {
    let mut expected = 0;
    for (file, pods) in EXAMPLES {
        cluster.apply(&std::fs::read_to_string(
            workspace().join("examples").join(file),
        )?)?;
        expected += pods;
        wait_for(&format!("the pods of {file}"), PATIENCE, || {
            let running = cluster.kubectl([
                "get",
                "pods",
                "--field-selector=status.phase=Running",
                "-o=name",
            ])?;
            ensure!(
                running.lines().count() == expected,
                "{}",
                cluster.kubectl(["get", "pods"])?
            );
            Ok(())
        })?;
    }
    wait_for("the nodes to report the pods", PATIENCE, || {
        let holders = "-o=jsonpath={..allocations..pod}";
        let holders = cluster.kubectl(["get", "nodetopologies", holders])?;
        ensure!(
            holders.split_whitespace().count() == expected,
            "so far: {holders}"
        );
        Ok(())
    })?;
    wait_for("the job's view", PATIENCE, || {
        let view = cluster.kubectl([
            "get",
            "jobtopology",
            "job-train",
            "-o=jsonpath={.status.phase} {.status.summary.pending} {.status.alignment}",
        ])?;
        ensure!(
            view.starts_with("Running 0") && !view.ends_with("Unknown"),
            "so far: {view}"
        );
        Ok(())
    })
}

fn show(cluster: &Cluster, programs: &Programs) -> Result<()> {
    println!("\n$ kubectl get nodetopologies");
    print!("{}", cluster.kubectl(["get", "nodetopologies"])?);
    let columns = "-o=custom-columns=:.metadata.name,:.spec.nodeName";
    let pods = cluster.kubectl(["get", "pods", "--no-headers", columns])?;
    for (pod, node) in pods.lines().filter_map(|line| line.split_once(' ')) {
        println!("\n$ kubectl logs {pod}  # on {}", node.trim());
        print!("{}", cluster.kubectl(["logs", pod])?);
    }
    let (node, _) = NODES[0];
    for command in [["show", node], ["job", "train"]] {
        println!("\n$ kubectl topo {}", command.join(" "));
        print!(
            "{}",
            cluster.hub().command(programs.cli()).args(command).run()?
        );
    }
    println!("\nUse the cluster:  cargo xtask exec -- kubectl topo plan {node} --pairs 2");
    println!("Remove it:        cargo xtask down");
    Ok(())
}

/// Finds the running demo.
pub fn open() -> Result<Cluster> {
    Cluster::open(CLUSTER).map_err(|error| anyhow!("{error:#} (`cargo xtask demo` starts it)"))
}

/// Removes the demo, if there is one.
pub fn down() -> Result<()> {
    if Cluster::down(CLUSTER)? {
        eprintln!("Removed the demo cluster.");
    } else {
        eprintln!("There is no demo cluster.");
    }
    Ok(())
}
