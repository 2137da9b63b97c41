//! Which NICs UCX is told to use.

use crate::manifest::{Nic, Pair};
use crate::{Environment, Manifest};

pub const VARIABLE: &str = "UCX_NET_DEVICES";

/// The working ports of these pairs, in the variable's form.
pub fn ports<'a>(pairs: impl IntoIterator<Item = &'a Pair>) -> String {
    let ports = named_nics(pairs)
        .flat_map(|(name, nic)| nic.ports.iter().map(move |port| format!("{name}:{port}")));
    distinct(ports)
}

/// Whether the variable is unset or Topo's own, and not the pod's or another plugin's.
pub fn is_ours(manifest: &Manifest, environment: &Environment) -> bool {
    let Some(value) = environment.get(VARIABLE) else {
        return !manifest.foreign_nics;
    };
    // Hydra and srun carry the launching pod's variables into the other pods.
    let is_another_pods = environment.get("TOPO_NICS").is_some_and(|theirs| {
        let own = named_nics(&manifest.pairs).map(|(name, _)| name);
        let listed = value.split(',').filter_map(|port| port.split(':').next());
        theirs != distinct(own) && theirs == distinct(listed)
    });
    !manifest.foreign_nics && (value == ports(&manifest.pairs) || is_another_pods)
}

fn named_nics<'a>(
    pairs: impl IntoIterator<Item = &'a Pair>,
) -> impl Iterator<Item = (&'a str, &'a Nic)> {
    let nics = pairs.into_iter().flat_map(|pair| &pair.nics);
    nics.filter_map(|nic| Some((nic.rdma_device.as_deref()?, nic)))
}

fn distinct(items: impl Iterator<Item = impl Into<String>>) -> String {
    let mut seen = std::collections::BTreeSet::new();
    let items = items.map(Into::into);
    Vec::from_iter(items.filter(|item: &String| seen.insert(item.clone()))).join(",")
}
