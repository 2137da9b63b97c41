//! The topology that AMD's compute driver publishes.

use crate::read::tree::Tree;
use crate::read::{ReadError, limits};
use crate::{PciAddress, PciId};

const NODES: &str = "sys/class/kfd/kfd/topology/nodes";
const XGMI: u64 = 11;

#[derive(Default)]
pub struct Kfd {
    /// The driver numbers CPU nodes as the kernel numbers NUMA nodes.
    pub cpu_nodes: Vec<u32>,
    pub gpu_nodes: Vec<GpuNode>,
}

/// A whole GPU or one partition.
pub struct GpuNode {
    pub number: u32,
    /// A partition has its own number in place of the PCI function's.
    pub location: PciAddress,
    pub pci_id: Option<PciId>,
    pub render_minor: u64,
}

pub struct Link {
    pub to: u32,
    pub is_xgmi: bool,
    pub megabytes_per_second: Option<u32>,
}

pub fn read(tree: &dyn Tree) -> Result<Kfd, ReadError> {
    let mut kfd = Kfd::default();
    let numbers = tree.numbered(NODES, "");
    ReadError::check(numbers.len(), limits::KFD_NODES, "GPU partitions")?;
    for number in numbers {
        let properties = Properties::read(tree, &format!("{NODES}/{number}"));
        if properties.positive("cpu_cores_count").is_some() {
            kfd.cpu_nodes.push(number);
        }
        kfd.gpu_nodes.extend(GpuNode::from(number, &properties));
    }
    Ok(kfd)
}

impl GpuNode {
    fn from(number: u32, properties: &Properties) -> Option<Self> {
        properties.positive("simd_count")?;
        let [bus, slot] = properties.get::<u16>("location_id")?.to_be_bytes();
        let pci_id = PciId::if_known(properties.get("vendor_id"), properties.get("device_id"));
        Some(Self {
            number,
            location: PciAddress {
                domain: properties.get("domain").unwrap_or(0),
                bus,
                device: slot >> 3,
                function: slot & 7,
            },
            pci_id,
            render_minor: properties.positive("drm_render_minor")?,
        })
    }

    pub fn links(&self, tree: &dyn Tree) -> Vec<Link> {
        let folder = format!("{NODES}/{}/io_links", self.number);
        let link = |number| {
            let properties = Properties::read(tree, &format!("{folder}/{number}"));
            Some(Link {
                to: properties.get("node_to")?,
                is_xgmi: properties.get("type") == Some(XGMI),
                megabytes_per_second: properties.get("max_bandwidth").filter(|&rate| rate > 0),
            })
        };
        let numbers = tree.numbered(&folder, "");
        numbers
            .into_iter()
            .take(limits::KFD_NODES)
            .filter_map(link)
            .collect()
    }
}

/// Lines of `key decimal`.
struct Properties(String);

impl Properties {
    fn read(tree: &dyn Tree, folder: &str) -> Self {
        Self(
            tree.text(&format!("{folder}/properties"))
                .unwrap_or_default(),
        )
    }

    fn get<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        let mut lines = self.0.lines().filter_map(|line| line.split_once(' '));
        let (_, value) = lines.find(|(name, _)| *name == key)?;
        value.trim().parse().ok()
    }

    fn positive(&self, key: &str) -> Option<u64> {
        self.get(key).filter(|&value| value > 0)
    }
}
