//! What the device plugin does to containers through the runtime, and how well that works.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use topo_topology::confinement::Scope;
use topo_topology::{CpuSet, Finding};

/// The settings for a node's containers, fitted to its machine and runtime.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Enforcement {
    /// Who is confined.
    pub cpu_mode: CpuMode,
    /// The scope of a pod that names none.
    pub cpu_scope: Scope,
    /// The CPUs that are in no slice.
    pub reserved_cpus: CpuSet,
    /// The memlock limit in bytes that pair containers get. None leaves the runtime's.
    pub memlock: Option<u64>,
    /// The memlock limit in bytes that the runtime gives by itself.
    pub inherited_memlock: u64,
    /// How pods get their RoCE interfaces.
    pub network_mode: NetworkMode,
}

/// Who is confined to which CPUs, from the mildest to the strictest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CpuMode {
    /// Nobody.
    Advisory,
    /// Containers with pairs are confined to their slices.
    #[default]
    Pinned,
    /// The others are also kept off the slices in use.
    Exclusive,
}

/// How a pod gets an interface on its NIC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NetworkMode {
    /// From the host's network or the site's CNI.
    #[default]
    None,
    /// Topo moves the interface in.
    Move,
    /// Topo adds an ipvlan interface on it.
    Ipvlan,
}

impl NetworkMode {
    /// As the settings spell it, unless Topo does nothing.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Move => Some("move"),
            Self::Ipvlan => Some("ipvlan"),
        }
    }
}

/// The setting `rdma.memlock`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Memlock {
    /// Whatever the runtime gives.
    Inherit,
    /// This many bytes.
    Limit(u64),
}

impl Memlock {
    /// The kernel's `RLIM_INFINITY`.
    pub const UNLIMITED: u64 = u64::MAX;

    const UNITS: [(&str, u64); 9] = [
        ("Ti", 1 << 40),
        ("Gi", 1 << 30),
        ("Mi", 1 << 20),
        ("Ki", 1 << 10),
        ("T", 1_000_000_000_000),
        ("G", 1_000_000_000),
        ("M", 1_000_000),
        ("k", 1_000),
        ("", 1),
    ];

    /// The limit to set, if any.
    pub fn bytes(self) -> Option<u64> {
        match self {
            Self::Inherit => None,
            Self::Limit(bytes) => Some(bytes),
        }
    }
}

impl Default for Memlock {
    fn default() -> Self {
        Self::Limit(Self::UNLIMITED)
    }
}

/// A memlock setting that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not unlimited, inherit or a size such as 64Gi")]
pub struct MemlockError(String);

impl FromStr for Memlock {
    type Err = MemlockError;

    fn from_str(text: &str) -> Result<Self, MemlockError> {
        let size = |(unit, factor): (&str, u64)| {
            let number: u64 = text.strip_suffix(unit)?.parse().ok()?;
            number.checked_mul(factor).map(Self::Limit)
        };
        match text {
            "unlimited" => Some(Self::default()),
            "inherit" => Some(Self::Inherit),
            _ => Self::UNITS.into_iter().find_map(size),
        }
        .ok_or_else(|| MemlockError(text.to_owned()))
    }
}

impl fmt::Display for Memlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Inherit => f.write_str("inherit"),
            Self::Limit(Self::UNLIMITED) => f.write_str("unlimited"),
            Self::Limit(bytes) => {
                let divides = |&(_, factor): &(&str, u64)| bytes >= factor && bytes % factor == 0;
                let (unit, factor) = Self::UNITS.into_iter().find(divides).unwrap_or(("", 1));
                write!(f, "{}{unit}", bytes / factor)
            }
        }
    }
}

/// The device plugin's dealings with the container runtime.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RuntimeReport {
    /// Why it has no NRI connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disconnected: Option<String>,
    /// A pod whose CPUs another NRI plugin has set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned_by_other: Option<String>,

    /// The strictest mode that may still confine a container. After a change of mode, it says who
    /// is owed CPUs back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strictest_mode: Option<CpuMode>,
    /// Trouble that belongs to no container.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_memlock_size_reads_back_as_it_is_shown() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let limit = Memlock::Limit(random.u64(..1 << 20) << random.u32(..44));
            assert_eq!(limit.to_string().parse::<Memlock>().unwrap(), limit);
        }
        assert_eq!("64Gi".parse::<Memlock>().unwrap().bytes(), Some(64 << 30));
        assert_eq!("inherit".parse::<Memlock>().unwrap().bytes(), None);
        for bad in ["", "Gi", "-1", "1.5Gi", "64GB", "99999999999Ti"] {
            assert!(bad.parse::<Memlock>().is_err(), "{bad}");
        }
    }
}
