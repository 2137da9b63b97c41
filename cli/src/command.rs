//! The command line.

use clap::{Parser, Subcommand};

use crate::cluster::Namespace;
use crate::input::Input;
use crate::operator::Location;
use crate::output::Format;
use crate::{
    collectives, doctor, export, fabric, pin, report, selftest, snapshot, top, ui, verify, withhold,
};

/// Help that ends in these commands, each under what it is for.
macro_rules! examples {
    ($($purpose:literal => $command:literal,)+) => {
        concat!("Examples:" $(, "\n  # ", $purpose, "\n  ", $command)+)
    };
}

/// Shows which GPU, RDMA NIC and CPUs belong together, and what keeps them from full speed: on a
/// node, in a pod or job, or in a file.
#[derive(Parser)]
#[command(name = "kubectl-topo", bin_name = "kubectl topo", version, after_help = examples! {
    "Check this host; root may read more of it" => "sudo kubectl-topo doctor --from /",
    "Find the odd node of a cluster" => "kubectl topo doctor --all",
    "See what a job has got" => "kubectl topo job train -n ml",
})]
pub struct Options {
    #[command(subcommand)]
    pub command: Command,
    /// Print for programs instead of people.
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        ignore_case = true,
        help_heading = "Global options"
    )]
    pub output: Option<Format>,
    #[command(flatten, next_help_heading = "Global options")]
    pub namespace: Namespace,
}

#[derive(Subcommand)]
pub enum Command {
    /// List a machine's GPUs with their NUMA nodes, NICs, paths and CPUs.
    #[command(after_help = examples! {
        "A node of the cluster" => "kubectl topo show gpu-7",
        "Another host, through hwloc" => "ssh gpu-7 lstopo --of xml | kubectl topo show --from -",
    })]
    Show {
        #[command(flatten)]
        input: Input,
    },
    /// Show what lies between each two GPUs, NICs and drives, as nvidia-smi does.
    #[command(after_help = examples! { "This host" => "kubectl topo matrix --from /", })]
    Matrix {
        #[command(flatten)]
        input: Input,
    },
    /// Draw the PCIe tree, with each link's speed and each finding at its place.
    #[command(after_help = examples! { "A node of the cluster" => "kubectl topo tree gpu-7", })]
    Tree {
        #[command(flatten)]
        input: Input,
    },
    /// Check how a machine is set up, and say how to mend it. It changes nothing.
    #[command(after_help = examples! {
        "This host; root may read more of it" => "sudo kubectl-topo doctor --from /",
        "A node of the cluster" => "kubectl topo doctor gpu-7",
        "Every node, the odd ones among them, and Topo's own installation" => "kubectl topo doctor --all",
    })]
    Doctor(doctor::Options),
    /// Compare what Topo reads from this host's GPUs with nvidia-smi or rocm-smi. It changes nothing.
    #[command(after_help = examples! {
        "On a GPU node, before installing Topo" => "sudo kubectl-topo selftest",
        "For a bug report" => "sudo kubectl-topo selftest -o json > selftest.json",
    })]
    Selftest(selftest::Options),
    /// Say which pairs a request would get on a machine, or where a job of several nodes fits best.
    #[command(after_help = examples! {
        "Four pairs, were one GPU taken" => "kubectl topo plan gpu-7 --pairs 4 --busy 05:00.0",
        "Sixteen nodes with the same four rails" => "kubectl topo plan --pairs 4 --nodes 16",
    })]
    Plan {
        #[command(flatten)]
        input: Input,
        /// How many pairs the container asks for.
        #[arg(long, value_name = "N")]
        pairs: usize,
        /// Pairs to count as held, besides those that pods hold: IDs or GPUs' PCI addresses.
        #[arg(long, value_name = "ID,…", value_delimiter = ',')]
        busy: Vec<String>,
        /// Plan a job with one such container on each of this many of the cluster's nodes.
        #[arg(long, value_name = "N", conflicts_with_all = ["node", "from", "overlay", "busy"])]
        nodes: Option<usize>,
        #[command(flatten)]
        location: Location,
    },
    /// Show the free pairs and nodes of each GPU model, and how many aligned pods fit.
    #[command(after_help = examples! { "The whole cluster" => "kubectl topo capacity", })]
    Capacity {
        #[command(flatten)]
        location: Location,
    },
    /// Keep pairs from new pods, with a reason that others see. Running pods keep theirs.
    #[command(after_help = examples! {
        "One GPU" => "kubectl topo withhold gpu-7 0000:18:00.0 --reason 'wrong results, ticket 4711'",
        "The pair of a NIC" => "kubectl topo withhold gpu-7 mlx5_3 --reason 'new cable'",
    })]
    Withhold {
        #[command(flatten)]
        pairs: withhold::Pairs,
        /// Why. It stands in the NodeTopology, and in an Event on the pod that holds the pair.
        #[arg(long, value_name = "TEXT")]
        reason: String,
    },
    /// Bring back pairs that are withheld, or out for repeated faults or an unsteady link.
    #[command(after_help = examples! {
        "After a repair" => "kubectl topo release gpu-7 0000:18:00.0",
        "Undo `withhold gpu-7 all`, and no more" => "kubectl topo release gpu-7 all",
    })]
    Release(withhold::Pairs),
    /// Bind MPI ranks to cores so that each L3 cache has the same load.
    #[command(after_help = examples! {
        "Within the CPUs of this host or container, for each launcher" => "kubectl topo pin --ranks 16 --threads 6",
        "Start a program with it" => "eval \"$(kubectl topo pin --ranks 32 --for openmpi5) ./solver\"",
    })]
    Pin(pin::Options),
    /// Print udev rules that name each NIC after its GPU.
    #[command(after_help = examples! {
        "ai0, ai1 and so on, from the next boot" => "kubectl topo udev --from / | sudo tee /etc/udev/rules.d/70-topo-nics.rules",
    })]
    Udev(export::Udev),
    /// Print a topology file for NCCL or RCCL.
    #[command(after_help = examples! { "For NCCL_TOPO_FILE" => "kubectl topo nccl-topo gpu-7 > topology.xml", })]
    NcclTopo(export::NcclTopo),
    /// Show the leaf groups, each leaf's rail, and the cables that are in a wrong port.
    #[command(after_help = examples! {
        "The cluster" => "kubectl topo fabric",
        "An InfiniBand fabric without Topo" => "sudo ibnetdiscover | kubectl-topo fabric --from -",
    })]
    Fabric(fabric::Options),
    /// Measure every rail of many idle nodes from GPU memory, or print the Jobs that do so for two.
    #[command(after_help = examples! {
        "Every idle node" => "kubectl topo verify --all --image REGISTRY/perftest",
        "One leaf group" => "kubectl topo verify -l topo.io/leaf-group=leaf-1 --image REGISTRY/perftest",
        "Two nodes" => "kubectl topo verify gpu-7 gpu-8 --image REGISTRY/perftest | kubectl create -f -",
        "Their result" => "kubectl logs -f job/topo-verify-client",
    })]
    Verify(verify::Options),
    /// Save a machine for a bug report, without host names, serial numbers, MACs or GUIDs.
    #[command(after_help = examples! {
        "This host" => "sudo kubectl-topo snapshot --from / > snapshot.tar.gz",
        "Read it anywhere" => "kubectl topo doctor --from snapshot.tar.gz",
    })]
    Snapshot(snapshot::Options),
    /// Show which GPUs, NICs and CPUs a pod has got, and whether they belong together.
    #[command(after_help = examples! {
        "One pod" => "kubectl topo pod train-0 -n ml",
        "Every GPU pod of the cluster" => "kubectl topo pod -A",
    })]
    Pod {
        /// The pod, as NAME or pod/NAME. Without one, a list.
        name: Option<String>,
    },
    /// Show a job's members and their rails, and whether they fit each other.
    #[command(after_help = examples! {
        "One workload, in whichever namespace it is" => "kubectl topo job pytorchjob/train -A",
        "Those of a namespace" => "kubectl topo job -n ml",
    })]
    Job {
        /// The workload, as NAME or KIND/NAME, or its JobTopology's name. Without one, a list.
        name: Option<String>,
        /// List each member and finding, and fold none.
        #[arg(long)]
        all: bool,
    },
    /// Show a job's communicators, rings and trees, and which rank or link holds it up.
    #[command(after_help = examples! {
        "A running job" => "kubectl topo collectives train",
        "Saved logs" => "kubectl topo collectives --logs rank-*.log --type tree",
    })]
    Collectives(collectives::Options),
    /// Save all that Topo knows of a job in one file.
    #[command(after_help = examples! { "Before a hung job is deleted" => "kubectl topo report train -f train.json", })]
    Report(report::Options),
    /// List GPUs with their use and their traffic (sent/received) as of now.
    #[command(after_help = examples! {
        "The whole cluster, the worst first" => "kubectl topo top",
        "One node" => "kubectl topo top node/gpu-7",
    })]
    Top(top::Top),
    /// Open the live view of the cluster in a browser.
    #[command(after_help = examples! { "On a remote machine, for an SSH tunnel" => "kubectl topo ui --port 8080 --no-open", })]
    Ui(ui::Ui),
    /// Print a shell's completion script for kubectl-topo. `kubectl topo` needs none.
    #[command(after_help = examples! { "For this bash" => "source <(kubectl-topo completion bash)", })]
    Completion {
        /// The shell.
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// What kubectl asks, through `kubectl_complete-topo`.
    #[command(name = "complete", hide = true)]
    Complete { words: Vec<String> },
}
