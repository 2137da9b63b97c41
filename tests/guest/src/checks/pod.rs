//! A pod's network namespace, and the lending of NICs to it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use topo_formats::Store;
use topo_network::{Lender, Loan};

use crate::server::Switch;
use crate::shell::sh;

pub struct Pod {
    name: &'static str,
}

impl Pod {
    pub fn new(name: &'static str) -> Result<Self> {
        sh(format!("ip netns add {name}; ip -n {name} link set lo up"))?;
        Ok(Self { name })
    }

    pub fn namespace(&self) -> PathBuf {
        Path::new("/run/netns").join(self.name)
    }

    /// Runs a script in the namespace, with every capability.
    pub fn sh(&self, script: impl AsRef<str>) -> Result<String> {
        let (name, script) = (self.name, script.as_ref());
        sh(format!(
            "ip netns exec {name} dash -e <<'END'\n{script}\nEND"
        ))
    }

    /// A loan of the NIC's interface, as for RoCE in the kernel's shared mode.
    pub fn wants(&self, switch: &Switch) -> Result<Loan> {
        Ok(Loan {
            nic: switch.nic.parse()?,
            interface: Some(switch.netdev()),
            rdma_device: None,
            pod_uid: self.name.to_owned(),
            namespace: self.namespace(),
            is_ipvlan: false,
        })
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        if let Err(error) = sh(format!("ip netns delete {}", self.name)) {
            eprintln!("{error:#}");
        }
    }
}

pub fn store() -> Result<Store> {
    Ok(Store::open(Path::new("/run/topo"))?)
}

/// Brings the NICs to where they are wanted. Each call has a new lender, as after a crash.
pub fn reconcile(wanted: &[Loan]) -> Result<()> {
    let mut lender = Lender::open(store()?, Path::new("/proc/1/ns/net"))?;
    let outcome = lender.reconcile(wanted)?;
    let is_done = outcome.not_lent.is_empty() && outcome.not_back.is_empty();
    ensure!(is_done, "{outcome:?}");
    Ok(())
}
