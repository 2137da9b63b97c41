//! `kubectl topo udev` and `kubectl topo nccl-topo`.

use anyhow::Result;
use serde_json::json;
use topo_topology::export::{Library, Prefix, as_wired, nccl_topology, udev_rules};
use topo_topology::{Code, GpuVendor, Topology};

use crate::cluster::Cluster;
use crate::input::Input;
use crate::output::Format;
use crate::terminal::warn;

#[derive(clap::Args)]
pub struct Udev {
    #[command(flatten)]
    input: Input,
    /// What comes before the GPU's number in each name.
    #[arg(long, default_value = "ai")]
    prefix: Prefix,
}

impl Udev {
    pub fn run(self, cluster: &Cluster, format: Option<Format>) -> Result<String> {
        let file = udev_rules(&wired(&self.input, cluster)?, &self.prefix);
        if let Some(format) = format {
            return format.write(&file);
        }
        file.warnings.iter().for_each(|warning| warn(warning));
        Ok(file.rules)
    }
}

#[derive(clap::Args)]
pub struct NcclTopo {
    #[command(flatten)]
    input: Input,
    /// The library, if not that of the GPUs' vendor. Each refuses the other's file.
    #[arg(long = "for", value_name = "LIBRARY", ignore_case = true)]
    library: Option<Reader>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Reader {
    Nccl,
    Rccl,
}

impl NcclTopo {
    pub fn run(self, cluster: &Cluster, format: Option<Format>) -> Result<String> {
        let topology = wired(&self.input, cluster)?;
        let library = match (self.library, topology.main_gpu().map(|gpu| gpu.vendor)) {
            (Some(Reader::Rccl), _) | (None, Some(GpuVendor::Amd)) => Library::Rccl,
            _ => Library::Nccl,
        };
        if topology
            .machine
            .findings
            .iter()
            .any(|finding| Code::TopologyHidden.matches(finding))
        {
            warn(
                "The machine hides its PCIe switches, so the file lacks them too. Use the cloud provider's topology file.",
            );
        }
        let xml = nccl_topology(&topology, library);
        if xml.contains(r#" arch="unknown""#) {
            warn(
                "The source does not name the processor, so NCCL will not tune for it. Make the file from the node itself.",
            );
        }
        format.map_or_else(
            || Ok(xml.clone()),
            |format| format.write(&json!({ "xml": xml })),
        )
    }
}

fn wired(input: &Input, cluster: &Cluster) -> Result<Topology> {
    let (topology, down) = as_wired(input.topology(cluster)?);
    if !down.is_empty() {
        let names = down.join(", ");
        warn(&format!(
            "The file follows the wiring, though there is no link on {names}."
        ));
    }
    let is_short = |finding| Code::GpusTooFew.matches(finding);
    if topology.machine.findings.iter().any(is_short) {
        warn(
            "A GPU seems to be missing, so the file may be wrong once that GPU is back. See `kubectl topo doctor`.",
        );
    }
    Ok(topology)
}
