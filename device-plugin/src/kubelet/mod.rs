//! All that the plugin says to the kubelet and reads from it, but for DRA.

pub mod admission;
pub mod checkpoint;
pub mod offer;
pub mod pod_resources;
pub mod preference;
pub mod registration;
mod service;
pub mod socket;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use tokio::net::UnixStream;
use topo_formats::GPU_DRIVERS;

#[derive(clap::Args)]
#[group(id = "kubelet")]
pub struct Options {
    /// The folder that holds the kubelet's registration socket.
    #[arg(long, default_value = "/var/lib/kubelet/device-plugins")]
    pub device_plugins_dir: PathBuf,
    /// The folder that holds the kubelet's PodResources socket.
    #[arg(long, default_value = "/var/lib/kubelet/pod-resources")]
    pub pod_resources_dir: PathBuf,
    /// The folder in which the kubelet looks for DRA drivers.
    #[arg(long, default_value = "/var/lib/kubelet/plugins_registry")]
    pub registry_dir: PathBuf,
    /// The kubelet's folder of pods' logs. Only the names in it are read.
    #[arg(long, default_value = "/var/log/pods")]
    pod_logs_dir: PathBuf,
    /// The name of this node.
    #[arg(long, env = "NODE_NAME", default_value = "")]
    pub node_name: String,
    /// The name of this pod. A kubelet that does not list it does not know the others yet.
    #[arg(long, env = "POD_NAME")]
    pub pod_name: Option<String>,
    /// The name of this plugin's socket. Two plugins on one node need different names.
    #[arg(long, default_value = "topo.sock")]
    pub socket_name: String,
}

impl Options {
    /// By namespace and name, the UID in the name of each pod's newest folder of logs.
    pub fn logged_uids(&self) -> BTreeMap<(String, String), String> {
        let folders = fs::read_dir(&self.pod_logs_dir)
            .into_iter()
            .flatten()
            .flatten();
        let dated = folders.filter_map(|folder| {
            Some((folder.metadata().ok()?.modified().ok()?, folder.file_name()))
        });
        let parse = |name: &str| {
            let (namespace, (pod, uid)) = name
                .split_once('_')
                .and_then(|(namespace, rest)| Some((namespace, rest.split_once('_')?)))?;
            Some(((namespace.to_owned(), pod.to_owned()), uid.to_owned()))
        };
        BTreeSet::from_iter(dated)
            .iter()
            .filter_map(|(_, name)| parse(name.to_str()?))
            .collect()
    }

    /// The vendors' DRA drivers that run on this node. A socket's file can outlive its driver.
    pub async fn running_gpu_drivers(&self) -> BTreeSet<String> {
        let mut running = BTreeSet::new();
        for file in fs::read_dir(&self.registry_dir)
            .into_iter()
            .flatten()
            .flatten()
        {
            let is_its = |driver: &&str| file.file_name().to_string_lossy().starts_with(driver);
            if let Some(driver) = GPU_DRIVERS.into_iter().find(is_its)
                && UnixStream::connect(file.path()).await.is_ok()
            {
                running.insert(driver.to_owned());
            }
        }
        running
    }
}
