//! What the chart tells the operator about the cluster.

use std::collections::BTreeMap;

use topo_formats::{DEFAULT_RESOURCE, Time, is_vendor_resource};
use topo_topology::alignment::CrossRail;

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Settings {
    /// Topo's own namespace.
    #[arg(long, env = "POD_NAMESPACE")]
    pub namespace: String,
    /// The labels of the agents' pods there.
    #[arg(long, value_name = "KEY=VALUE,…", value_delimiter = ',', value_parser = label, required = true)]
    pub agent_labels: Vec<(String, String)>,
    /// Whether NICs on different rails reach each other: routed, isolated or flat.
    #[arg(long, default_value = "routed")]
    pub cross_rail: CrossRail,
    /// Node labels that name a rack, a block or the like.
    #[arg(long, value_name = "KEY,…", value_delimiter = ',')]
    pub domain_labels: Vec<String>,
    /// Further names under which pods ask for GPUs.
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    pub resource_names: Vec<String>,
    /// How often the agents sample. Without it, no samples are taken in.
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..=15))]
    pub sample_interval: Option<u32>,
    /// How long ranks wait before their job counts as hung.
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = |text: &str| Time::try_from(text.to_owned()))]
    pub hang_after: Time,
    /// How long the JobTopology of a job that has hung or failed outlasts the job.
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = |text: &str| Time::try_from(text.to_owned()))]
    pub keep_for: Time,
    /// Never ask NCCL's RAS in a pod.
    #[arg(long)]
    pub no_ras: bool,
    /// What pods get that do not say otherwise. With `off`, none waits at the gate, whatever it says.
    #[arg(long, value_enum, default_value_t)]
    pub placement: PlacementMode,
    /// How long a pod that only prefers a plan waits for its peers or for room.
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = |text: &str| Time::try_from(text.to_owned()))]
    pub placement_timeout: Time,
    #[command(flatten)]
    pub remediation: Remediation,
}

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Remediation {
    /// Evict the pods whose pairs have lasting faults.
    #[arg(long)]
    pub evict_for_faults: bool,
    /// Evict the pods that hold pairs when a vendor's operator evicts its own for a driver upgrade.
    #[arg(long)]
    pub evict_for_upgrades: bool,
    /// How many pods of one node may be evicted for faults in an hour.
    #[arg(long, value_name = "N", default_value_t = 8)]
    pub max_evictions_per_node: usize,
    /// The same for the whole cluster.
    #[arg(long, value_name = "N", default_value_t = 16)]
    pub max_evictions: usize,
    /// How many nodes must get lasting faults within two minutes to open the breaker.
    #[arg(long, value_name = "N", default_value_t = 3)]
    pub breaker_nodes: usize,
    /// The ConfigMap in Topo's namespace that has the breaker and the last hour's evictions.
    #[arg(long, value_name = "NAME", default_value = "topo-remediation")]
    pub remediation_state: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum PlacementMode {
    #[default]
    Off,
    Prefer,
    Require,
}

impl Settings {
    pub fn is_gpu_resource(&self, name: &str) -> bool {
        name == DEFAULT_RESOURCE || is_vendor_resource(name) || self.is_pair_resource(name)
    }

    pub fn is_pair_resource(&self, name: &str) -> bool {
        self.resource_names.iter().any(|own| own == name)
    }

    /// `own` is the pod's annotation.
    pub fn mode_of(&self, own: Option<PlacementMode>) -> PlacementMode {
        own.filter(|_| self.placement != PlacementMode::Off)
            .unwrap_or(self.placement)
    }

    pub fn is_agent(&self, namespace: &str, labels: &BTreeMap<String, String>) -> bool {
        let mut wanted = self.agent_labels.iter();
        namespace == self.namespace && wanted.all(|(key, value)| labels.get(key) == Some(value))
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("not KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
