//! SR-IOV virtual functions, which other plugins hand out in place of their NIC.

use serde::{Deserialize, Serialize};

use super::pci;
use crate::read::limits;
use crate::read::tree::Tree;
use crate::{Nic, NicAddress, PciAddress};

/// A virtual function of one of a machine's NICs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VirtualFunction {
    /// Its own address.
    pub address: PciAddress,
    /// The NIC that it is part of.
    pub nic: PciAddress,
    /// The N of its `/dev/infiniband/uverbsN`. None without an RDMA device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uverbs: Option<u32>,
}

/// The virtual functions of these NICs. It opens no file, so no driver can hold it up.
pub fn virtual_functions(tree: &dyn Tree, nics: &[Nic]) -> Vec<VirtualFunction> {
    let mut found = Vec::new();
    for nic in nics {
        let NicAddress::Pci(own) = nic.address else {
            continue;
        };
        for &physical in [own].iter().chain(&nic.bonded_with) {
            let nth = |n| tree.link_name(&pci::file(physical, &format!("virtfn{n}")));
            let names = (0..limits::PCI_FUNCTIONS).map_while(nth);
            for address in names.flat_map(|name| name.parse()) {
                let files = tree.numbered(&pci::file(address, "infiniband_verbs"), "uverbs");
                found.push(VirtualFunction {
                    address,
                    nic: own,
                    uverbs: files.first().copied(),
                });
            }
        }
    }
    found
}
