//! Finds the CDI spec that gives containers NVIDIA's libraries, or has NVIDIA's toolkit write one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use topo_formats::replace_file;

use super::program::Runner;
use super::toolkit;
use crate::host::Host;

/// The kind that `nvidia-ctk` writes for an admin or at boot. The vendor's device plugin writes
/// another, which nobody renews once that plugin is off.
const TOOLKIT_KIND: &str = "nvidia.com/gpu";
const OWN_FILE: &str = "topo.io-nvidia.json";

pub struct Specs {
    host: Host,
    /// The host's `/var/run/cdi`.
    folder: PathBuf,
    /// Whether Topo's own spec was generated for the driver that runs now.
    own_is_fresh: bool,
    runner: Runner,
}

impl Specs {
    pub fn new(host: Host, folder: PathBuf, runner: Runner) -> Self {
        Self {
            host,
            folder,
            own_is_fresh: false,
            runner,
        }
    }

    pub fn driver_changed(&mut self) {
        self.own_is_fresh = false;
    }

    /// The qualified CDI name of each GPU.
    pub fn devices(&mut self, uuids: &[String]) -> Result<BTreeMap<String, String>> {
        if uuids.is_empty() {
            return Ok(BTreeMap::new());
        }

        let is_usable = |spec: &Spec| spec.names_all(uuids) && spec.is_current(&self.host);
        let own = Spec::read(&self.folder.join(OWN_FILE)).filter(is_usable);
        let spec = match (self.toolkits_spec().filter(is_usable), own) {
            (Some(spec), _) => spec,
            (None, Some(own)) if self.own_is_fresh => own,
            // One lost GPU can make the toolkit fail for all of them.
            (None, Some(own)) => self.generate(uuids).unwrap_or(own),
            (None, None) => self.generate(uuids)?,
        };
        let qualified = |uuid: &String| (uuid.clone(), format!("{}={uuid}", spec.kind));
        Ok(uuids.iter().map(qualified).collect())
    }

    fn generate(&mut self, uuids: &[String]) -> Result<Spec> {
        let json = toolkit::generate_spec(&self.host, &mut self.runner)?;
        let spec: Spec = serde_json::from_slice(&json).context("nvidia-ctk printed no CDI spec")?;
        ensure!(spec.names_all(uuids), "nvidia-ctk does not list every GPU");
        replace_file(&self.folder.join(OWN_FILE), &json)
            .with_context(|| format!("cannot write {OWN_FILE}"))?;
        self.own_is_fresh = true;
        Ok(spec)
    }

    /// The spec that the runtime would use: one in `/var/run/cdi` hides those in `/etc/cdi`, and
    /// two in one folder cancel each other.
    fn toolkits_spec(&self) -> Option<Spec> {
        let in_folder = |folder: PathBuf| -> Vec<Spec> {
            let files = fs::read_dir(folder).into_iter().flatten().flatten();
            let specs = files.filter_map(|file| Spec::read(&file.path()));
            specs.filter(|spec| spec.kind == TOOLKIT_KIND).collect()
        };
        let folders = [Some(self.folder.clone()), self.host.find("/etc/cdi")];
        let specs = folders
            .into_iter()
            .flatten()
            .map(in_folder)
            .find(|specs| !specs.is_empty())?;
        <[Spec; 1]>::try_from(specs).ok().map(|[only]| only)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    kind: String,
    devices: Vec<Device>,
    #[serde(default)]
    container_edits: Edits,
}

#[derive(Deserialize)]
struct Device {
    name: String,
}

#[derive(Default, Deserialize)]
struct Edits {
    #[serde(default)]
    mounts: Vec<Mount>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mount {
    host_path: String,
}

impl Spec {
    fn read(path: &Path) -> Option<Self> {
        path.extension()
            .filter(|ending| *ending == "json" || *ending == "yaml")?;
        serde_yaml::from_slice(&fs::read(path).ok()?).ok()
    }

    fn names_all(&self, uuids: &[String]) -> bool {
        uuids
            .iter()
            .all(|uuid| self.devices.iter().any(|device| device.name == *uuid))
    }

    /// A spec from before a driver upgrade mounts libraries that are gone, and fails every pod.
    fn is_current(&self, host: &Host) -> bool {
        self.container_edits
            .mounts
            .iter()
            .all(|Mount { host_path }| {
                let root = host.root.trim_end_matches('/');
                host.find(host_path.strip_prefix(root).unwrap_or(host_path))
                    .is_some()
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPEC: &str = "cdiVersion: 0.5.0\nkind: nvidia.com/gpu\n\
        devices: [{name: 0}, {name: GPU-a}]\n\
        containerEdits: {mounts: [{hostPath: /libcuda.so.550}]}\n";

    #[test]
    fn the_toolkits_spec_serves_while_it_names_the_gpus_and_its_libraries_exist() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        fs::create_dir_all(root.join("etc/cdi")).unwrap();
        fs::write(root.join("etc/cdi/nvidia.yaml"), SPEC).unwrap();
        fs::write(root.join("libcuda.so.550"), "").unwrap();
        let mut specs = Specs::new(
            Host::new(root.to_owned(), "/".into()),
            root.join("run"),
            Runner::default(),
        );
        let mut name = |uuid: &str| {
            specs
                .devices(&[uuid.into()])
                .map(|names| names[uuid].clone())
        };

        assert_eq!(name("GPU-a").unwrap(), "nvidia.com/gpu=GPU-a");
        assert!(
            name("GPU-b")
                .unwrap_err()
                .to_string()
                .contains("no nvidia-ctk")
        );
        fs::remove_file(root.join("libcuda.so.550")).unwrap();
        assert!(
            name("GPU-a")
                .unwrap_err()
                .to_string()
                .contains("no nvidia-ctk")
        );
    }
}
