//! Which Kubernetes and which containerd a cluster is made of.

use std::env;

use anyhow::{Context, Result};

use super::packages::{COMMON, CONTAINERD, Choices, KUBERNETES, Package};

/// The versions that `TOPO_KUBERNETES` and `TOPO_CONTAINERD` choose.
#[derive(Clone, Copy, Debug)]
pub struct Versions {
    /// Such as `1.34`.
    pub kubernetes: &'static str,
    /// Such as `1.7`.
    pub containerd: &'static str,
}

impl Versions {
    /// Fails for a version that is not pinned.
    pub fn chosen() -> Result<Self> {
        Ok(Self {
            kubernetes: choose("TOPO_KUBERNETES", KUBERNETES)?,
            containerd: choose("TOPO_CONTAINERD", CONTAINERD)?,
        })
    }

    pub(super) fn packages(self) -> Vec<&'static Package> {
        let of = |choices: &'static Choices, chosen| {
            let found = choices
                .iter()
                .filter(move |(version, _)| *version == chosen);
            found.flat_map(|(_, packages)| *packages)
        };
        let chosen = of(KUBERNETES, self.kubernetes).chain(of(CONTAINERD, self.containerd));
        chosen.chain(COMMON).collect()
    }
}

fn choose(variable: &str, choices: &Choices) -> Result<&'static str> {
    let wanted = env::var(variable).unwrap_or_default();
    let versions = Vec::from_iter(choices.iter().map(|(version, _)| *version));
    let found = (versions.iter()).find(|version| wanted.is_empty() || **version == wanted);
    found
        .copied()
        .with_context(|| format!("{variable} must be {}", versions.join(" or ")))
}
