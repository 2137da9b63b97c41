//! Asks a live machine's drivers, for the node agent and for `kubectl topo selftest`.
//!
//! A driver can block any call for ever. So [`sysfs`] reads on threads that it can leave behind, and
//! [`nvml`] and the vendors' tools ([`program`], [`smi`]) run in processes of their own.

pub mod host;
pub mod nvml;
pub mod program;
pub mod smi;
pub mod sysfs;

use topo_topology::Machine;
use topo_topology::health::HealthSignals;
use topo_topology::read::{self, Known, NvidiaInformation, ReadError, Tree};

/// The file in which NVIDIA's driver names its version.
const NVIDIA_BANNER: &str = "proc/driver/nvidia/version";

/// What sysfs and procfs say: the machine, its devices' health, the version banner of NVIDIA's driver,
/// and the files that need not be read again under that driver.
pub fn read_machine(
    tree: &dyn Tree,
    mut known: Known,
) -> Result<(Machine, HealthSignals, String, NvidiaInformation), ReadError> {
    let banner = tree.text(NVIDIA_BANNER).unwrap_or_default();
    known.information = known.information.renewed(tree, &banner);
    let machine = read::files(tree, &known)?;
    let signals = read::health_signals(tree, &machine);
    Ok((machine, signals, banner, known.information))
}
