//! Why a NIC is not where it should be, in words for an Event.

use std::io;

use topo_formats::StoreError;

/// Why a NIC was not lent, or is not back.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The move is not allowed, and nothing was touched.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Its last pod's namespace is out of reach, and the kernel has not handed it back.
    #[error("{0} has not come back from its last pod")]
    NotBack(String),
    /// The kernel failed a step.
    #[error("cannot {action}: {cause}")]
    Kernel {
        /// The step.
        action: String,
        /// The kernel's answer.
        cause: io::Error,
    },
    /// The ledger cannot be read or written.
    #[error(transparent)]
    Ledger(#[from] StoreError),
    /// Another lender is at work on this ledger.
    #[error("another of Topo's pods is moving NICs")]
    Busy,
}

impl Error {
    /// What a person can do about it.
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Refused(refusal) => refusal.fix(),
            Self::NotBack(_) => {
                "wait, or end the process that holds the old pod's network namespace open"
            }
            Self::Kernel { .. } => "see the node's kernel log, or run the pod with hostNetwork",
            Self::Ledger(_) => "make Topo's state folder on the node readable and writable",
            Self::Busy => "wait for Topo's update to finish",
        }
    }
}

/// What forbids a move, or an ipvlan interface.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum Refusal {
    #[error("the pod is in the host's network")]
    HostNetwork,
    #[error("the pod's network namespace is gone")]
    NoNamespace,
    #[error("the host has no {0}")]
    Missing(String),
    #[error("{0} is a bond")]
    Bond(String),
    #[error("{interface} is a member of {master}")]
    Member { interface: String, master: String },
    #[error("{upper} is stacked on {interface}")]
    Stacked { interface: String, upper: String },
    #[error("{0} carries the node's default route")]
    DefaultRoute(String),
    #[error("{0} has the node's own address")]
    NodeAddress(String),
    #[error("the node's default route does not name its interface, which may be {0}")]
    HiddenDefaultRoute(String),
    #[error("the route to {destination} needs both {interface} and another interface")]
    SharedRoute {
        interface: String,
        destination: String,
    },
    #[error("the pod already has an interface named {0}")]
    NameTaken(String),
    #[error("{0} has no IP address")]
    NoAddress(String),
    #[error("the node has no free address for {0}")]
    NoFreeAddress(String),
    #[error("the node's kernel has no ipvlan")]
    NoIpvlan,
}

impl Refusal {
    /// What a person can do about it.
    pub fn fix(&self) -> &'static str {
        match self {
            Self::HostNetwork => "use the NIC where it is, or run the pod without hostNetwork",
            Self::NoNamespace => "wait for the kubelet to recreate the pod's sandbox",
            Self::Missing(_) => "check the NIC's driver, and that no CNI plugin has moved it",
            Self::Bond(_)
            | Self::Member { .. }
            | Self::Stacked { .. }
            | Self::DefaultRoute(_)
            | Self::NodeAddress(_) => "run the pod with hostNetwork, or set network.mode to ipvlan",
            Self::HiddenDefaultRoute(_) => "set net.ipv4.nexthop_compat_mode=1 on the node",
            Self::SharedRoute { .. } => {
                "give each interface a route of its own, or run the pod with hostNetwork"
            }
            Self::NameTaken(_) => "rename the interface on the host or in the pod's network",
            Self::NoFreeAddress(_) => {
                "wait for the node to claim its addresses, or see its findings"
            }
            Self::NoIpvlan => "install the kernel's module ipvlan on the node",
            Self::NoAddress(_) => "give the interface an address on the host",
        }
    }
}

/// Names the step that an I/O error belongs to.
pub(crate) trait Step<T> {
    fn step(self, action: impl Into<String>) -> Result<T, Error>;
}

impl<T> Step<T> for io::Result<T> {
    fn step(self, action: impl Into<String>) -> Result<T, Error> {
        self.map_err(|cause| Error::Kernel {
            action: action.into(),
            cause,
        })
    }
}

/// Takes every step, also after one has failed, and gives the first failure.
pub(crate) fn try_all(steps: impl IntoIterator<Item = Result<(), Error>>) -> Result<(), Error> {
    let failures: Vec<Error> = steps.into_iter().filter_map(Result::err).collect();
    failures.into_iter().next().map_or(Ok(()), Err)
}
