//! What one node contributes to a measurement.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use topo_crds::NodeTopologyStatus;
use topo_formats::DEFAULT_RESOURCE;
use topo_topology::{AllocationApi, Code, GpuVendor, Grant, LinkLayer, Nic, Topology};

/// A pod that holds all of a node's healthy pairs.
pub struct End {
    pub node: Option<String>,
    pub resource: String,
    /// Its pods claim their pairs through DRA.
    pub claims: bool,
    pub pairs: usize,
    pub vendor: GpuVendor,
    pub link_layer: Option<LinkLayer>,
    /// perftest uses a peer-memory module unless it is told otherwise.
    pub needs_dma_buf: bool,
    /// Nor does it use the NICs' Data Direct functions.
    pub has_data_direct: bool,
    pub rails: BTreeMap<u32, Rail>,
}

pub struct Rail {
    /// As CUDA or HIP numbers it in the pod.
    pub gpu: usize,
    /// Its place in `TOPO_NICS`, from 1.
    pub nic: usize,
    pub port: u32,
    /// The most that the NIC is known to do; 0 if unknown.
    pub gbps: u32,
}

impl End {
    pub fn new(node: Option<String>, status: &NodeTopologyStatus) -> Result<Self> {
        let (topology, machine) = (&status.topology, &status.topology.machine);
        let healthy = topology.free_pairs(&[]);
        let name = node.as_deref().unwrap_or("the machine");
        ensure!(
            !healthy.is_empty(),
            "{name} has no healthy pair to measure; `kubectl topo show` says why"
        );
        let granted = Grant::new(topology, &healthy, true).manifest.pairs;
        let (mut rails, mut seen, mut link_layer) = (BTreeMap::new(), Vec::new(), None);
        for pair in &granted {
            for nic in pair.nics.iter().filter_map(|nic| machine.nic(&nic.address)) {
                if nic.missing || seen.contains(&&nic.address) {
                    continue;
                }
                seen.push(&nic.address);
                link_layer = link_layer.or(nic.link_layer);
                let sharers = granted
                    .iter()
                    .enumerate()
                    .filter(|(_, pair)| pair.nics.iter().any(|own| own.address == nic.address));
                let nearest = sharers.min_by_key(|(_, pair)| pair.path);
                let port = nic.ports.iter().find(|port| port.up != Some(false));
                let rail = Rail {
                    gpu: nearest.map_or(0, |(gpu, _)| gpu),
                    nic: seen.len(),
                    port: port.map_or(1, |port| port.number),
                    gbps: rate_alone(nic) as u32,
                };
                rails.extend(nic.rail.filter(|_| !nic.is_down()).zip(Some(rail)));
            }
        }
        let has_data_direct = seen
            .iter()
            .filter_map(|nic| machine.nic(nic))
            .all(|nic| nic.data_direct.is_some());
        Ok(Self {
            has_data_direct,
            resource: status
                .resource_name
                .clone()
                .unwrap_or(DEFAULT_RESOURCE.to_owned()),
            claims: status.allocation_api == Some(AllocationApi::Dra),
            pairs: healthy.len(),
            vendor: topology
                .main_gpu()
                .context("the machine has no GPU")?
                .vendor,
            needs_dma_buf: has_data_direct
                || machine.platform.as_ref().is_some_and(|platform| {
                    platform.peer_memory == Some(false) && platform.dma_buf == Some(true)
                }),
            node,
            link_layer,
            rails,
        })
    }
}

/// The rails that cannot be measured for a fault, with its cause. A NIC that has never been up may have no
/// cable on purpose, so it counts only if `is_expected` says that other nodes have its rail.
pub fn dead_rails(topology: &Topology, is_expected: impl Fn(u32) -> bool) -> BTreeMap<u32, String> {
    let dead = |nic: &Nic| {
        let rail = nic.rail?;
        let mut pairs = topology
            .pairs
            .iter()
            .filter(|pair| pair.nics.contains(&nic.address));
        let is_paired = pairs.clone().next().is_some();
        let is_down = nic.is_down() && (is_paired || is_expected(rail));
        let fault = pairs
            .clone()
            .find_map(|pair| pair.fault())
            .filter(|_| pairs.all(|pair| !pair.healthy));
        Some((
            rail,
            fault
                .map(str::to_owned)
                .or(is_down.then(|| Code::NicDown.name()))?,
        ))
    };
    topology.machine.nics.iter().filter_map(dead).collect()
}

/// One of a port's several PCIe links need carry no more than its share.
fn rate_alone(nic: &Nic) -> f64 {
    let rate = nic.best_rate_gbps.or(nic.rate_gbps).unwrap_or(0.0);
    rate / (1 + nic.same_port_as.len()) as f64
}
