//! DRA claims: what the plugin asks the agent about one, and its record of those that it has prepared.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use topo_topology::Pair;

use crate::{Loan, StateFile, Store, StoreError};

/// Where the agent answers a [`Question`], in a folder that only its pod's two containers have.
pub const SOCKET: &str = "/var/run/topo/agent/claims.sock";

/// A pair's name in a ResourceSlice, which must be a DNS label.
pub fn device_name(pair: &Pair) -> String {
    let address = pair.gpu.to_string().replace([':', '.'], "-");
    match pair.partition {
        Some(partition) => format!("pair-{address}-p{partition}"),
        None => format!("pair-{address}"),
    }
}

/// What the plugin asks the agent. The plugin has no token with which to read a claim, and no privileges.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Question {
    /// Which pairs has this claim? The answer is an [`Assignment`].
    Pairs(Query),
    /// Which GPUs are these devices? The answer is a list of [`VendorDevice`].
    Gpus(VendorClaim),
    /// Put these NICs into their pods, and all others back. The answer is a [`MoveErrors`](crate::MoveErrors).
    MoveNics(Vec<Loan>),
    /// Which pairs has the operator planned for whom? The answer is a list of
    /// [`Reservation`](topo_topology::placement::Reservation).
    Reservations,
}

/// A claim as the kubelet names it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Query {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// The agent's answer to a [`Question`].
pub type Answer<T> = Result<T, String>;

/// A claim's devices from one of the vendors' DRA drivers, as the kubelet lists them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct VendorClaim {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The driver.
    pub driver: String,
    /// The devices' names in the driver's ResourceSlices.
    pub devices: BTreeSet<String>,
}

/// What the API server says of one such device.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct VendorDevice {
    /// The UUIDs and PCI addresses that may name its GPU. Empty while no slice has the device.
    pub gpu_ids: Vec<String>,
    /// The claim only monitors it, and leaves it free for others.
    pub admin_access: bool,
}

/// What the scheduler has given a claim from Topo's pool on this node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// The pool's name.
    pub pool: String,
    /// By request, the names of its devices.
    pub requests: BTreeMap<String, Vec<String>>,
    /// By UID, the names of the pods that may use the claim.
    pub pods: BTreeMap<String, String>,
}

/// The prepared claims. They outlive a boot, as the kubelet's record of them does.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    /// By UID.
    pub claims: BTreeMap<String, Claim>,
}

/// One prepared claim.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// Its namespace, any pod of which may share it.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// By request, the IDs of its pairs.
    pub requests: BTreeMap<String, Vec<String>>,
    /// By UID, the names of the pods that it was prepared for.
    pub pods: BTreeMap<String, String>,
}

impl Claims {
    /// Empty on a node that has never had one.
    pub fn read(store: &Store) -> Result<Self, StoreError> {
        let found = store.read_any_boot()?;
        Ok(found.map(|(claims, _)| claims).unwrap_or_default())
    }

    /// The IDs of all their pairs.
    pub fn pairs(&self) -> BTreeSet<String> {
        self.claims
            .values()
            .flat_map(Claim::pairs)
            .cloned()
            .collect()
    }
}

impl Claim {
    /// The IDs of its pairs.
    pub fn pairs(&self) -> impl Iterator<Item = &String> {
        self.requests.values().flatten()
    }
}

impl StateFile for Claims {
    const NAME: &str = "claims.json";
    const VERSION: u32 = 1;
}
