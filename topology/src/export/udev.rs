//! udev rules that name each NIC's interface after its GPU.

use std::collections::BTreeSet;
use std::str::FromStr;

use serde::Serialize;

use crate::read::identify::PENSANDO;
use crate::{LinkLayer, ParseError, Topology};

const HEADER: &str = "\
# Names each NIC's interface after its GPU. Save this as /etc/udev/rules.d/70-topo-nics.rules, change
# the network's configuration to the new names, rebuild the initramfs, and reboot.
";

/// The representors of virtual functions and IPoIB's child interfaces have the same parent.
const GUARD: &str = "
SUBSYSTEM==\"net\", ATTR{phys_port_name}==\"*vf*|*sf*\", GOTO=\"topo_end\"
SUBSYSTEM==\"net\", TEST==\"parent\", GOTO=\"topo_end\"
";

/// What comes before the GPU's number. The kernel takes names of 15 bytes.
#[derive(Debug, Clone)]
pub struct Prefix(String);

impl FromStr for Prefix {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let is_usable =
            is_plain && text.len() <= 9 && text.starts_with(|c: char| c.is_ascii_alphabetic());
        let expected = "a letter and up to eight more letters, digits or underscores";
        is_usable
            .then(|| Self(text.to_owned()))
            .ok_or_else(|| ParseError::new(text, expected))
    }
}

/// A rules file.
#[derive(Debug, Serialize)]
pub struct UdevRules {
    /// Its content.
    pub rules: String,
    /// What else the admin must do or know.
    pub warnings: Vec<String>,
}

/// A shared NIC is named after its first GPU, and a GPU's second NIC is `ai0n1`.
pub fn udev_rules(topology: &Topology, Prefix(prefix): &Prefix) -> UdevRules {
    let machine = &topology.machine;
    let (mut rules, mut warnings, mut named, mut has_pollara) =
        (String::new(), Vec::new(), BTreeSet::new(), false);
    for (pair, gpu) in topology
        .pairs
        .iter()
        .filter_map(|pair| Some((pair, machine.gpu(pair.gpu)?)))
    {
        let nics = pair.nics.iter().filter_map(|nic| machine.nic(nic));
        for (position, nic) in nics
            .enumerate()
            .filter(|(_, nic)| named.insert(&nic.address))
        {
            let obstacle = match nic.address.pci() {
                _ if nic.link_layer == Some(LinkLayer::Efa) => {
                    "it is an EFA device, which needs no interface"
                }
                _ if !nic.bonded_with.is_empty() => "its interface is a bond",
                _ if nic.default_route => "it carries the default route",
                None => "it is no PCI device",
                Some(address) => {
                    let suffix = if position > 0 {
                        format!("n{position}")
                    } else {
                        String::new()
                    };
                    // One function can have an interface for each port.
                    let in_use = nic
                        .ports
                        .iter()
                        .position(|port| port.up == Some(true))
                        .unwrap_or(0);
                    let port =
                        (nic.ports.len() > 1).then(|| format!(" ATTR{{dev_port}}==\"{in_use}\","));
                    rules += &format!(
                        "\n# GPU {index} at {}, rail {}, {}\n\
                         ACTION==\"add\", SUBSYSTEM==\"net\", KERNELS==\"{address}\",{} NAME:=\"{prefix}{index}{suffix}\"\n",
                        gpu.address,
                        nic.rail.unwrap_or(pair.rail),
                        pair.path,
                        port.unwrap_or_default(),
                        index = gpu.index,
                    );
                    has_pollara |= nic.location.pci_id.is_some_and(|id| id.vendor == PENSANDO);
                    continue;
                }
            };
            warnings.push(format!("{} keeps its name: {obstacle}.", nic.name()));
        }
    }
    let mut header = HEADER.to_owned();
    if has_pollara {
        let warning = "Pollara's software installs /etc/udev/rules.d/81-pensando-net.rules, which names these NICs too. Remove it.";
        header += &format!("# {warning}\n");
        warnings.push(warning.to_owned());
    }
    if rules.is_empty() {
        warnings.push(
            "No GPU has a NIC with an interface to name; `kubectl topo show` lists them."
                .to_owned(),
        );
    }
    UdevRules {
        rules: format!("{header}{GUARD}{rules}\nLABEL=\"topo_end\"\n"),
        warnings,
    }
}
