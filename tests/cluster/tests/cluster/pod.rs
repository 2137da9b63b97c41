//! A pod that asks for devices, and what it sees from inside.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;
use topo_rig::BUSYBOX_IMAGE;
use topo_topology::Manifest;

use crate::bed::{Bed, PAIR, eventually};

pub struct Pod<'a> {
    bed: &'a Bed,
    pub name: String,
}

impl<'a> Pod<'a> {
    /// Starts a pod with this many pairs, and waits until it runs.
    pub fn run(bed: &'a Bed, name: &str, node: &str, pairs: usize) -> Result<Self> {
        Self::create(bed, name, node, PAIR, pairs)?.running()
    }

    /// Leaves it to the scheduler to bind the pod to `node`.
    pub fn create(
        bed: &'a Bed,
        name: &str,
        node: &str,
        resource: &str,
        count: usize,
    ) -> Result<Self> {
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name},
            "spec": {
                "nodeSelector": {"kubernetes.io/hostname": node},
                "terminationGracePeriodSeconds": 1,
                "containers": [{
                    "name": "main",
                    "image": BUSYBOX_IMAGE,
                    "command": ["sh", "-c", "trap exit TERM; sleep 100000 & wait"],
                    "resources": {"limits": {resource: count}},
                }],
            },
        });
        bed.apply(&pod.to_string())?;
        let name = name.to_owned();
        Ok(Self { bed, name })
    }

    pub fn running(self) -> Result<Self> {
        eventually(|| self.field(".status.phase"), "Running")?;
        Ok(self)
    }

    pub fn field(&self, path: &str) -> Result<String> {
        self.bed.field(&format!("pod/{}", self.name), path)
    }

    pub fn shell(&self, script: &str) -> Result<String> {
        self.bed
            .kubectl(["exec", &self.name, "--", "sh", "-c", script])
    }

    pub fn variables(&self) -> Result<BTreeMap<String, String>> {
        let text = self.shell("env")?;
        let assignments = text.lines().filter_map(|line| line.split_once('='));
        Ok(assignments
            .map(|(name, value)| (name.into(), value.into()))
            .collect())
    }

    pub fn manifest(&self) -> Result<Manifest> {
        Ok(serde_json::from_str(
            &self.shell("cat /opt/topo/allocation.json")?,
        )?)
    }

    pub fn rails(&self) -> Result<Vec<u32>> {
        let mut rails: Vec<u32> = self
            .manifest()?
            .pairs
            .iter()
            .map(|pair| pair.rail)
            .collect();
        rails.sort_unstable();
        Ok(rails)
    }

    /// Every simulated device's file in the container, with its minor number.
    pub fn device_files(&self) -> Result<BTreeMap<String, u32>> {
        let listing = self.shell("find /dev -type c -exec stat -c '%t %T %n' {} +")?;
        let simulated = format!("{:x} ", topo_sim::DEVICE_MAJOR);
        let file = |line: &str| {
            let (minor, path) = line.strip_prefix(&simulated)?.split_once(' ')?;
            Some((path.to_owned(), u32::from_str_radix(minor, 16).ok()?))
        };
        Ok(listing.lines().filter_map(file).collect())
    }

    /// Fails if the pod has been stopped or restarted.
    pub fn assert_undisturbed(&self) -> Result<()> {
        assert_eq!(self.field(".status.phase")?, "Running");
        assert_eq!(
            self.field(".status.containerStatuses[0].restartCount")?,
            "0"
        );
        Ok(())
    }

    pub fn delete(self) -> Result<()> {
        self.bed.kubectl(["delete", "pod", &self.name]).map(drop)
    }
}
