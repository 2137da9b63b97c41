//! What the plugin knows of one pod and one container.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use topo_formats::NetworkMode;
use topo_topology::confinement::Scope;
use topo_topology::{
    Code, CpuSet, Finding, GrantedNic, Manifest, NicAddress, Pair, PinnedBy, Severity, Topology,
    printable,
};

const CPUS_ANNOTATION: &str = "topo.io/cpus";
const MEMORY_ANNOTATION: &str = "topo.io/memory";
const COLLECTIVES_ANNOTATION: &str = "topo.io/collectives";

/// One sandbox. A pod whose sandbox is made again gets another.
#[derive(Debug, Clone, Default)]
pub struct Pod {
    pub id: String,
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub annotations: PodAnnotations,
    pub is_guaranteed: bool,
    /// Its network namespace's file on the host. None in the host's network, and once it has ended.
    pub network: Option<PathBuf>,
    pub has_site_network: bool,
    /// The pairs and NICs of all its containers, those that have ended included.
    pub pairs: BTreeSet<String>,
    pub nics: BTreeMap<NicAddress, GrantedNic>,
    /// Decided as it starts, so that a change of mode takes no interface from a running job.
    pub network_mode: NetworkMode,
    /// By container name, how often in a row the runtime has not created what Topo adjusted.
    pub failed_creations: BTreeMap<String, u32>,
    /// When the runtime announced it. None if it was there before the plugin connected.
    pub created: Option<Instant>,
    /// By name, how its containers that have stopped last were.
    pub stopped: BTreeMap<String, ContainerStatus>,
}

impl Pod {
    /// The first way in which Topo gives it its interfaces stays.
    pub fn adopt_mode(&mut self, mode: NetworkMode) {
        if self.network_mode == NetworkMode::None {
            self.network_mode = mode;
        }
    }

    pub fn hold(&mut self, manifest: &Manifest) {
        self.pairs.extend(manifest.ids());
        let nics = manifest.pairs.iter().flat_map(|pair| &pair.nics);
        let own = nics.filter(|_| !manifest.foreign_nics);
        self.nics
            .extend(own.map(|nic| (nic.address.clone(), nic.clone())));
    }
}

/// What a pod's annotations ask for. None of it reaches beyond what any pod has without Topo.
#[derive(Debug, Clone, Default)]
pub struct PodAnnotations {
    pub scope: Option<Scope>,
    pub local_memory: bool,
    /// Whether it wants the profiler.
    pub collectives: Option<bool>,
    pub mistakes: Vec<Finding>,
}

impl PodAnnotations {
    pub fn read<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> Self {
        let mut mistakes = Vec::new();
        let mut choice = |key, choices: &[&str]| {
            let value = annotation(key)?.trim().to_lowercase();
            let position = choices.iter().position(|choice| *choice == value);
            mistakes.extend(position.is_none().then(|| mistake(key, &value, choices)));
            position
        };
        let scopes = [Scope::Slice, Scope::Numa, Scope::None];
        Self {
            scope: choice(CPUS_ANNOTATION, &["slice", "numa", "none"]).map(|at| scopes[at]),
            local_memory: choice(MEMORY_ANNOTATION, &["local"]).is_some(),
            collectives: choice(COLLECTIVES_ANNOTATION, &["true", "false"]).map(|at| at == 0),
            mistakes,
        }
    }
}

fn mistake(key: &str, value: &str, choices: &[&str]) -> Finding {
    let value = printable(&value.chars().take(40).collect::<String>());
    let message = format!("The annotation {key}: {value:?} is ignored.");
    let finding = Severity::Warning.finding(Code::AnnotationInvalid, key, message);
    finding.fix(format!("Set it to {}, or remove it.", choices.join(" or ")))
}

/// What the runtime adds to a container's row in the table.
#[derive(Debug, Clone)]
pub struct ContainerStatus {
    pub is_running: bool,
    pub cpus: CpuSet,
    pub pinned_by: PinnedBy,
    pub findings: Vec<Finding>,
    pub contents: Contents,
    /// The IDs of its pairs, if they came from claims.
    pub claimed: Option<Vec<String>>,
}

/// A container that is being created, or runs.
#[derive(Debug, Clone, Default)]
pub struct Container {
    pub id: String,
    /// The ID of its sandbox.
    pub pod: String,
    pub name: String,
    /// Its pairs.
    pub manifest: Option<Manifest>,
    /// The UIDs of the claims that they came from.
    pub claims: BTreeSet<String>,
    /// As the runtime has last shown them.
    pub cpu: CpuSettings,
    /// A limit that the runtime shows.
    pub memlock: Option<u64>,
    pub record: Option<AdjustmentRecord>,
    /// Its pod has set `TOPO_CPUS` itself.
    pub sets_cpus_variable: bool,
    /// What is wrong with its pod's own variables.
    pub conflicts: Vec<Finding>,
    pub contents: Contents,
    pub cpuset_owner: CpusetOwner,
    /// It has started. Before that, the runtime may write an update into its spec and not apply it.
    pub runs: bool,
    /// An update that the runtime has not been seen to apply. It never says.
    pub sent: Option<Pinning>,
    /// The last such update was not applied.
    pub refused: bool,
}

impl Container {
    /// The IDs of the pairs that Topo gave it. Once its pod is deleted, only its record tells a new plugin.
    pub fn granted(&self) -> Option<Vec<String>> {
        let recorded = || Some(self.record.as_ref()?.pairs.clone()).filter(|ids| !ids.is_empty());
        let manifest = self.manifest.as_ref();
        manifest.map(|it| it.ids().collect()).or_else(recorded)
    }

    /// The IDs of the pairs that it can use: its own, or those of the GPUs that another plugin gave it.
    pub fn pairs(&self, topology: &Topology) -> Vec<String> {
        let pairs = topology.pairs.iter();
        let opened = pairs.filter(|pair| self.contents.opens_pair(topology, pair));
        self.granted()
            .unwrap_or_else(|| opened.map(|pair| pair.id.clone()).collect())
    }

    /// Its CPUs and memory nodes, once the runtime has done as it was told.
    pub fn expected(&self) -> Pinning {
        let cpuset = &self.cpu.cpuset;
        self.sent
            .as_ref()
            .map_or(cpuset.clone(), |sent| sent.over(cpuset))
    }
}

/// What the runtime shows of a container's devices, and of its way to the network.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Contents {
    /// The numbers of its verbs files. None if it is privileged, and so has the node's.
    pub verbs_files: Option<Vec<u32>>,
    /// The paths of its GPUs' device files. Empty if it is privileged.
    pub gpu_files: Vec<String>,
    /// Those that choose NICs, unless Topo gave it its NICs.
    pub variables: BTreeMap<String, String>,
    /// What to say of it if its GPUs are in a multi-node NVLink domain.
    pub imex_finding: Option<Finding>,
}

impl Contents {
    /// Whether it has one of these device files. A driver container keeps them under a root of its own.
    pub fn opens(&self, files: &[String]) -> bool {
        files
            .iter()
            .any(|file| self.gpu_files.iter().any(|own| file.ends_with(own)))
    }

    fn opens_pair(&self, topology: &Topology, pair: &Pair) -> bool {
        let gpu = topology.machine.gpu(pair.gpu);
        let partition =
            gpu.and_then(|gpu| gpu.partitions.get(pair.partition.unwrap_or(0) as usize));
        partition.is_some_and(|partition| self.opens(&partition.device_nodes))
    }
}

/// Whether a container that has this file can use a GPU.
pub fn is_gpu_file(path: &str) -> bool {
    let number = |start| path.strip_prefix(start)?.parse::<u32>().ok();
    number("/dev/nvidia")
        .or(number("/dev/dri/renderD"))
        .is_some()
}

/// The N of `/dev/infiniband/uverbsN`, under whatever root. No other file opens a NIC for verbs.
pub fn verbs_number(path: &str) -> Option<u32> {
    path.rsplit_once("/dev/infiniband/uverbs")?.1.parse().ok()
}

/// Who may set a container's CPUs.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum CpusetOwner {
    /// Nobody had set them, or only the kubelet, whose sets Topo may narrow.
    #[default]
    Topo,
    /// Someone had set them, and the kubelet has not said since whether it sets any.
    Unknown,
    OtherPlugin,
    /// Nobody knows, but its creation fails when Topo sets them.
    Yielded,
}

#[derive(Debug, Clone, Default)]
pub struct CpuSettings {
    pub cpuset: Pinning,
    /// In CPUs, rounded up.
    pub request: Option<usize>,
    /// The request needed no rounding.
    pub is_whole: bool,
    pub limit: Option<usize>,
}

/// An empty set is one that nobody has set, or that a change leaves as it is.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pinning {
    pub cpus: CpuSet,
    pub mems: CpuSet,
}

impl Pinning {
    /// What this change makes of `before`.
    pub fn over(&self, before: &Self) -> Self {
        let pick = |new: &CpuSet, old: &CpuSet| {
            if new.is_empty() {
                old.clone()
            } else {
                new.clone()
            }
        };
        Self {
            cpus: pick(&self.cpus, &before.cpus),
            mems: pick(&self.mems, &before.mems),
        }
    }
}

/// What Topo did when a container was created. The runtime keeps it for the container's life, so
/// other releases read it too.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AdjustmentRecord {
    /// It came with CPUs that the kubelet was not known to have set.
    pub preset: bool,
    pub memlock: Option<u64>,
    pub moves_nics: bool,
    pub ipvlan: bool,
    pub pairs: Vec<String>,
}

impl AdjustmentRecord {
    pub fn network_mode(&self) -> NetworkMode {
        match (self.moves_nics, self.ipvlan) {
            (true, _) => NetworkMode::Move,
            (_, true) => NetworkMode::Ipvlan,
            _ => NetworkMode::None,
        }
    }
}

/// Changes to the container that is being created.
#[derive(Debug, Default, PartialEq)]
pub struct Adjustment {
    pub record: AdjustmentRecord,
    pub cpuset: Pinning,
    pub cpus_variable: Option<CpuSet>,
    pub memlock: Option<u64>,
}

/// A change to the container with this ID.
pub type Update = (String, Pinning);
