//! Giving pods their NICs' interfaces. The plugin says which belong where, and the agent sees to it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use topo_topology::NicAddress;

use crate::addresses::BLOCK_SIZE;
use crate::{StateFile, Store};

/// A NIC that a pod should have.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loan {
    /// The NIC.
    pub nic: NicAddress,
    /// Its interface's name on the host, for RoCE. Not looked at while the pod has the NIC.
    pub interface: Option<String>,
    /// Its RDMA device, if the kernel is in exclusive mode. Not looked at while the pod has the NIC.
    pub rdma_device: Option<String>,
    /// The pod.
    pub pod_uid: String,
    /// The file of the pod's network namespace.
    pub namespace: PathBuf,
    /// The NIC stays on the host, and the pod gets an ipvlan interface on it.
    #[serde(default)]
    pub is_ipvlan: bool,
}

/// Why a NIC is not where it should be.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MoveError {
    /// What has failed, as part of a sentence.
    pub cause: String,
    /// What to do about it, as a sentence.
    pub fix: String,
    /// The pods whose ipvlan interfaces it concerns. Empty for a move.
    #[serde(default)]
    pub pod_uids: Vec<String>,
}

/// The NICs that could not be moved.
pub type MoveErrors = BTreeMap<NicAddress, MoveError>;

/// The record of the NICs that are in pods, for those who need only their addresses.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MovedNics {
    /// What it takes to put each one back.
    pub nics: BTreeMap<NicAddress, serde_json::Value>,
}

impl MovedNics {
    /// The NICs on record. An unreadable record names none.
    pub fn addresses(store: &Store) -> Vec<NicAddress> {
        let record = store.read::<Self>().ok().flatten();
        record.unwrap_or_default().nics.into_keys().collect()
    }
}

impl StateFile for MovedNics {
    const NAME: &str = "moved.json";
    const VERSION: u32 = 1;
}

/// The record of the pods' ipvlan interfaces, for those who need only whose they are, and their addresses.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct IpvlanHolders {
    interfaces: Vec<Holder>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Holder {
    pod_uid: String,
    address: Ipv4Addr,
    prefix_length: u8,
}

impl IpvlanHolders {
    /// The blocks that their addresses are from.
    pub fn blocks(store: &Store) -> BTreeSet<u32> {
        let record = store.read::<Self>().ok().flatten().unwrap_or_default();
        let offset =
            |it: &Holder| it.address.to_bits() & u32::MAX.unbounded_shr(it.prefix_length.into());
        record
            .interfaces
            .iter()
            .map(|it| offset(it) / BLOCK_SIZE)
            .collect()
    }

    /// The UIDs of the pods on record. An unreadable record names none.
    pub fn pods(store: &Store) -> Vec<String> {
        let record = store.read::<Self>().ok().flatten().unwrap_or_default();
        record.interfaces.into_iter().map(|it| it.pod_uid).collect()
    }
}

impl StateFile for IpvlanHolders {
    const NAME: &str = "ipvlan.json";
    const VERSION: u32 = 1;
}
