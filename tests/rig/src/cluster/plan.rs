//! What a cluster consists of. It is saved before anything starts, so that another process can
//! find all of it, however far the start got.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::network::MAX_NODES;
use crate::linux::Cgroup;
use crate::{Tools, digest, directories, files};

const FILE: &str = "cluster.json";

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    pub nodes: Vec<String>,
    /// Holds keys, logs and the nodes' disks.
    pub directory: PathBuf,
    /// Holds every process.
    pub cgroup: Cgroup,
    pub tools: Tools,
}

impl Plan {
    pub fn new(name: &str, nodes: &[&str], tools: Tools) -> Result<Self> {
        let directory = directory(name)?;
        // Two users may each have a cluster of this name.
        let owner = digest::fingerprint(directory.as_os_str().as_bytes());
        Ok(Self {
            name: name.to_owned(),
            nodes: nodes.iter().map(|&node| node.to_owned()).collect(),
            cgroup: Cgroup::base()?.child(&format!("topo-{name}-{owner}")),
            directory,
            tools,
        })
    }

    pub fn load(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(FILE);
        if !path.exists() {
            return Ok(None);
        }
        serde_json::from_slice(&files::read(&path)?)
            .with_context(|| format!("{} is damaged", path.display()))
    }

    pub fn save(&self) -> Result<()> {
        files::replace(&self.directory.join(FILE), serde_json::to_vec_pretty(self)?)
    }

    /// The path of a key, certificate or kubeconfig.
    pub fn credential(&self, file: &str) -> PathBuf {
        self.directory.join("pki").join(file)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.credential("admin.kubeconfig")
    }

    /// Exists once the start has succeeded.
    pub fn started_stamp(&self) -> PathBuf {
        self.directory.join("started")
    }
}

/// Where the cluster `name` keeps its state.
pub fn directory(name: &str) -> Result<PathBuf> {
    check_name("cluster", name)?;
    Ok(directories::state()?.join(name))
}

pub fn check_nodes(nodes: &[&str]) -> Result<()> {
    ensure!(
        nodes.len() <= MAX_NODES,
        "a cluster has at most {MAX_NODES} nodes"
    );
    let mut seen = BTreeSet::new();
    nodes.iter().try_for_each(|node| {
        ensure!(seen.insert(node), "two nodes are named `{node}`");
        check_name("node", node)
    })
}

/// Such a name serves as a host name, a label's value and a file name.
fn check_name(kind: &str, name: &str) -> Result<()> {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label
                .chars()
                .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
    };
    ensure!(
        name.len() <= 63 && name.split('.').all(is_label),
        "`{name}` cannot name a {kind}: use up to 63 lower-case letters and digits, \
         with `-` or `.` between them"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_name_cannot_lead_out_of_the_state_directory() {
        for name in ["", ".", "..", "../demo", "/", "a/b"] {
            assert!(directory(name).is_err(), "{name}");
        }
    }

    #[test]
    fn nodes_need_distinct_host_names() {
        check_nodes(&["mi300x-1", "hub", "gpu.rack-7.example"]).unwrap();
        for nodes in [&["a", "a"][..], &["H100"], &["a-"], &[&"x".repeat(64)]] {
            assert!(check_nodes(nodes).is_err(), "{nodes:?}");
        }
    }
}
