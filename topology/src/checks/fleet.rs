//! Groups a cluster's identical nodes, and finds those that differ from their kind.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{Code, Finding, NicRole, NotOffered, PciAddress, Severity, Topology, join};

/// What should be equal on the nodes of one kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trait {
    Gpus,
    Nics,
    NicRates,
    Cpus,
    NumaNodes,
    Wiring,
    Bios,
    GpuFirmware,
    NicFirmware,
    Kernel,
    Drivers,
}

impl Trait {
    /// The finding's code, the trait in words, and the cost and fix of a difference.
    fn facts(self) -> (Code, &'static str, &'static str, &'static str) {
        const PACE: &str = "A job that spans both runs at the pace of the slower.";
        const VERSIONS: &str = "Mixed versions make one node of a job slow or fail in its own way.";
        const FIND_DEVICE: &str = "Compare `kubectl topo tree` of both. On the one that has less, read the kernel log and check the cables.";
        const BIOS: &str = "Copy the BIOS settings of the others.";
        const UPDATE: &str = "Install the version that the others run.";
        match self {
            Self::Gpus => (
                Code::DevicesDiffer,
                "number of GPUs",
                "Pods that ask for a whole node do not fit both.",
                FIND_DEVICE,
            ),
            Self::Nics => (
                Code::DevicesDiffer,
                "number of compute NICs",
                "Its rails do not line up with those of the other nodes.",
                FIND_DEVICE,
            ),
            Self::NicRates => (Code::DevicesDiffer, "NIC rate", PACE, FIND_DEVICE),
            Self::Cpus => (
                Code::DevicesDiffer,
                "number of CPUs",
                "CPU bindings made for one node do not fit the other.",
                BIOS,
            ),
            Self::NumaNodes => (
                Code::NumaDiffers,
                "number of NUMA nodes",
                PACE,
                "Set NPS (or SNC) and L3 as NUMA in the BIOS as on the others.",
            ),
            Self::Wiring => (
                Code::WiringDiffers,
                "wiring (each GPU's rail, path and NUMA node)",
                PACE,
                "Compare `kubectl topo tree` of both, and move the cards to the same slots.",
            ),
            Self::Bios => (Code::FirmwareDiffers, "BIOS version", VERSIONS, UPDATE),
            Self::GpuFirmware => (Code::FirmwareDiffers, "GPU firmware", VERSIONS, UPDATE),
            Self::NicFirmware => (Code::FirmwareDiffers, "NIC firmware", VERSIONS, UPDATE),
            Self::Kernel => (Code::DriverDiffers, "kernel", VERSIONS, UPDATE),
            Self::Drivers => (Code::DriverDiffers, "driver", VERSIONS, UPDATE),
        }
    }
}

/// What is compared of one node. It is small, so that thousands fit in memory.
#[derive(Debug, Clone)]
pub struct Portrait {
    node: String,
    product: Option<String>,
    /// Of its GPUs, if it has any.
    model: Option<String>,
    /// Without those that are unknown.
    traits: BTreeMap<Trait, String>,
}

impl Portrait {
    /// Takes what is compared from a node's topology.
    pub fn of(node: &str, topology: &Topology) -> Self {
        let machine = &topology.machine;
        let model = topology.main_gpu().map(|gpu| {
            let id = gpu.location.pci_id.map(|id| id.to_string());
            gpu.model.clone().or(id).unwrap_or("GPU".into())
        });
        let platform = machine.platform.as_deref();
        let product = platform.and_then(|platform| platform.product.clone());

        let gpus = machine
            .gpus
            .iter()
            .filter(|gpu| gpu.not_offered != Some(NotOffered::Missing));
        let nics = machine
            .nics
            .iter()
            .filter(|nic| nic.role == NicRole::Compute && !nic.missing);
        let distinct = |values: Vec<String>| join(BTreeSet::from_iter(values), " and ");
        let firmware = |address: PciAddress| machine.function(address)?.firmware.clone();
        let mut pairs = Vec::from_iter(&topology.pairs);
        pairs.dedup_by_key(|pair| pair.gpu);
        let wiring = pairs.iter().map(|pair| {
            let numa_node = pair.numa_node.map_or("?".into(), |id| id.to_string());
            format!("{}/{}/{numa_node}", pair.rail, pair.path)
        });
        let drivers = platform.iter().flat_map(|platform| &platform.drivers);
        let traits = [
            (Trait::Gpus, gpus.clone().count().to_string()),
            (Trait::Nics, nics.clone().count().to_string()),
            (
                Trait::NicRates,
                distinct(
                    nics.clone()
                        .filter_map(|nic| Some(format!("{} Gb/s", nic.rate_gbps?)))
                        .collect(),
                ),
            ),
            (Trait::Cpus, machine.cpus().len().to_string()),
            (Trait::NumaNodes, machine.numa_nodes.len().to_string()),
            (Trait::Wiring, join(wiring, " ")),
            (
                Trait::Bios,
                platform
                    .and_then(|platform| platform.bios.clone())
                    .unwrap_or_default(),
            ),
            (
                Trait::GpuFirmware,
                distinct(gpus.filter_map(|gpu| firmware(gpu.address)).collect()),
            ),
            (
                Trait::NicFirmware,
                distinct(
                    nics.filter_map(|nic| firmware(nic.address.pci()?))
                        .collect(),
                ),
            ),
            (
                Trait::Kernel,
                platform
                    .and_then(|platform| platform.kernel.clone())
                    .unwrap_or_default(),
            ),
            (
                Trait::Drivers,
                join(
                    drivers.map(|(module, version)| format!("{module} {version}")),
                    ", ",
                ),
            ),
        ];
        Self {
            node: node.to_owned(),
            product,
            model,
            traits: traits
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .collect(),
        }
    }

    fn server(&self) -> Option<(&String, &String)> {
        self.product.as_ref().zip(self.traits.get(&Trait::Cpus))
    }
}

/// Each node's server and GPU model. One without GPUs has a kind only if most such servers have some.
fn with_kinds(portraits: &[Portrait]) -> impl Iterator<Item = (String, &Portrait)> {
    let mut models = BTreeMap::<_, BTreeMap<_, usize>>::new();
    for portrait in portraits {
        *models
            .entry(portrait.server())
            .or_default()
            .entry(portrait.model.as_ref())
            .or_default() += 1;
    }
    portraits.iter().filter_map(move |portrait| {
        let commonest = || {
            let counts = models[&Some(portrait.server()?)].iter();
            *counts
                .max_by_key(|(model, count)| (**count, model.is_none()))?
                .0
        };
        let model = portrait.model.as_ref().or_else(commonest)?;
        Some((join(portrait.product.iter().chain([model]), ", "), portrait))
    })
}

/// Nodes that are alike in all that is compared.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Group {
    /// The server's and the GPUs' model.
    pub kind: String,
    /// Its nodes, by name.
    pub nodes: Vec<String>,
    /// What sets it apart from most nodes of its kind.
    pub differences: Vec<&'static str>,
}

/// The groups, the largest of each kind first, and a finding for each way in which a node is odd.
pub fn compare(portraits: &[Portrait]) -> (Vec<Group>, Vec<Finding>) {
    let mut kinds = BTreeMap::<String, BTreeMap<_, Vec<&str>>>::new();
    for (kind, Portrait { node, traits, .. }) in with_kinds(portraits) {
        kinds
            .entry(kind)
            .or_default()
            .entry(traits)
            .or_default()
            .push(node);
    }
    let (mut groups, mut findings) = (Vec::new(), Vec::new());
    for (kind, alike) in kinds {
        let total: usize = alike.values().map(Vec::len).sum();
        let usual = usual(&alike);
        let mut alike = Vec::from_iter(alike);
        alike.sort_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()));
        for (traits, mut nodes) in alike {
            nodes.sort_unstable();
            let mut odd = Vec::from_iter(
                traits
                    .iter()
                    .filter(|(name, value)| usual[*name].value != *value),
            );
            // A missing device or another NPS changes the wiring too.
            if odd
                .iter()
                .any(|(name, _)| matches!(name, Trait::Gpus | Trait::Nics | Trait::NumaNodes))
            {
                odd.retain(|(name, _)| **name != Trait::Wiring);
            }
            for (name, own) in &odd {
                let (
                    Usual {
                        value,
                        count,
                        example,
                    },
                    (code, noun, cost, fix),
                ) = (&usual[*name], name.facts());
                let message = format!(
                    "Its {noun} is {own}, against {value} on {count} of the {total} nodes of its kind, such as {example}. {cost}"
                );
                findings.extend(
                    nodes
                        .iter()
                        .map(|node| Severity::Warning.finding(code, node, &message).fix(fix)),
                );
            }
            let short = |noun: &'static str| noun.split(" (").next().unwrap_or(noun);
            groups.push(Group {
                kind: kind.clone(),
                nodes: nodes.into_iter().map(str::to_owned).collect(),
                differences: odd.iter().map(|(name, _)| short(name.facts().1)).collect(),
            });
        }
    }
    findings.sort();
    (groups, findings)
}

struct Usual<'a> {
    value: &'a str,
    count: usize,
    example: &'a str,
}

/// Each trait's commonest value.
fn usual<'a>(
    alike: &BTreeMap<&'a BTreeMap<Trait, String>, Vec<&'a str>>,
) -> BTreeMap<Trait, Usual<'a>> {
    let mut holders = BTreeMap::<(Trait, &str), Vec<&str>>::new();
    for (traits, nodes) in alike {
        for (name, value) in *traits {
            holders.entry((*name, value)).or_default().extend(nodes);
        }
    }
    // In a tie the node that has more, or the later version, is more likely the sound one.
    let numbers = |value: &str| {
        Vec::from_iter(
            value
                .split(|c: char| !c.is_ascii_digit())
                .flat_map(str::parse::<u64>),
        )
    };
    let mut holders = Vec::from_iter(holders);
    holders.sort_by_cached_key(|((_, value), nodes)| (nodes.len(), numbers(value)));
    let usual = |((name, value), nodes): ((Trait, &'a str), Vec<&'a str>)| {
        let example = nodes.iter().min().copied().unwrap_or_default();
        (
            name,
            Usual {
                value,
                count: nodes.len(),
                example,
            },
        )
    };
    holders.into_iter().map(usual).collect()
}
