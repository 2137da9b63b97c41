//! Keeps the node's ResourceSlice true, on a node that offers its pairs through DRA.

use anyhow::Result;
use futures::StreamExt;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::watch;
use topo_crds::NodeTopologyStatus;
use topo_formats::DRA_DRIVER;
use topo_formats::claims::device_name;
use topo_topology::{AllocationApi, Machine, Nic, Pair};

use super::follow::follow;
use super::node::Nodes;
use super::{MANAGER, Reports, SHORTEST_PAUSE, dra_kind, if_found, persist};

/// A slice holds no more. No machine has half as many pairs.
const MAX_DEVICES: usize = 128;

pub async fn publish_slice(
    client: Client,
    node: &str,
    mut nodes: Nodes,
    mut reports: Reports,
    has_slice: watch::Sender<bool>,
) -> Result<()> {
    // An agent that stands by has no report.
    reports.wait_for(Option::is_some).await?;
    nodes.wait_for(Option::is_some).await?;
    let mut keeper = Keeper {
        api: Api::all_with(client, &dra_kind("ResourceSlice")),
        name: format!("{node}-{DRA_DRIVER}"),
        node,
        nodes,
        reports,
        has_slice,
    };
    loop {
        match keeper.wanted() {
            None => keeper.withdraw().await?,
            Some(_) => keeper.keep().await?,
        }
    }
}

struct Keeper<'a> {
    api: Api<DynamicObject>,
    name: String,
    node: &'a str,
    nodes: Nodes,
    reports: Reports,
    has_slice: watch::Sender<bool>,
}

impl Keeper<'_> {
    fn wanted(&self) -> Option<Value> {
        let (node, status) = (self.nodes.borrow(), self.reports.borrow());
        slice(&self.name, self.node, &node.as_ref()?.uid, status.as_ref()?)
    }

    /// Returns when a slice is wanted. Most nodes stay here, without a watch or a write.
    async fn withdraw(&mut self) -> Result<()> {
        self.has_slice.send_replace(false);
        persist("remove the ResourceSlice", async || {
            if if_found(self.api.get_metadata(&self.name).await)?.is_some() {
                if_found(self.api.delete(&self.name, &DeleteParams::default()).await)?;
            }
            Ok(())
        })
        .await;
        while self.wanted().is_none() {
            tokio::select! {
                changed = self.reports.changed() => changed?,
                changed = self.nodes.changed() => changed?,
            }
        }
        Ok(())
    }

    /// Returns when none is wanted. It watches, since the kubelet deletes the slice whenever it starts.
    async fn keep(&mut self) -> Result<()> {
        let name = self.name.clone();
        let mut updates = follow(self.api.clone(), &name);
        let mut written: Option<Written> = None;
        while let Some(slice) = self.wanted() {
            if written.as_ref().is_none_or(|last| last.sent != slice) {
                written = persist("publish the ResourceSlice", async || self.apply().await).await;
                self.has_slice.send_replace(written.is_some());
                tokio::time::sleep(SHORTEST_PAUSE).await;
                continue;
            }
            tokio::select! {
                Some(seen) = updates.next() => {
                    let spec = seen.object.as_ref().map(|seen| &seen.data["spec"]);
                    written.take_if(|last| spec != Some(&last.stored["spec"]));
                }
                changed = self.reports.changed() => changed?,
            }
        }
        Ok(())
    }

    async fn apply(&self) -> kube::Result<Option<Written>> {
        let Some(sent) = self.wanted() else {
            return Ok(None);
        };
        let apply = PatchParams::apply(MANAGER).force();
        let stored = self
            .api
            .patch(&self.name, &apply, &Patch::Apply(&sent))
            .await?
            .data;
        Ok(Some(Written { sent, stored }))
    }
}

/// The server writes quantities in a form of its own.
struct Written {
    sent: Value,
    stored: Value,
}

/// An unhealthy pair is left out. A claim that has it keeps it all the same.
fn slice(name: &str, node: &str, node_uid: &str, status: &NodeTopologyStatus) -> Option<Value> {
    if status.allocation_api != Some(AllocationApi::Dra) || !status.offers_pairs() {
        return None;
    }
    let pairs = status.topology.degradations().into_iter();
    let mut healthy = Vec::from_iter(pairs.filter(|(pair, _)| pair.healthy));
    // The scheduler takes the first devices that fit.
    healthy.sort_by_key(|(_, degradation)| degradation.is_some());
    let devices = healthy
        .into_iter()
        .filter_map(|(pair, _)| device(&status.topology.machine, pair));
    let devices = Vec::from_iter(devices.take(MAX_DEVICES));
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid, "controller": true});
    (!devices.is_empty()).then(|| {
        json!({
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceSlice",
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": {
                "driver": DRA_DRIVER,
                "nodeName": node,
                "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
                "devices": devices,
            },
        })
    })
}

/// A selector that reads an absent attribute stops the scheduling of its pod on every node, so each
/// of Topo's own is always there, and says so if it is unknown.
fn device(machine: &Machine, pair: &Pair) -> Option<Value> {
    let text = |value: Option<String>| {
        let value = value.unwrap_or_else(|| "unknown".to_owned());
        // The API takes 64 bytes.
        json!({"string": value[..value.floor_char_boundary(64)]})
    };
    let gpu = machine.gpu(pair.gpu)?;
    let nics = || pair.nics.iter().filter_map(|nic| machine.nic(nic));
    let rate = Nic::total_rate_gbps(&Vec::from_iter(nics()));
    let mebibytes = (gpu.memory_bytes.unwrap_or(0) / gpu.partitions.len().max(1) as u64) >> 20;
    let mut attributes = json!({
        "id": text(Some(pair.id.clone())),
        "vendor": text(Some(gpu.vendor.to_string())),
        "model": text(gpu.model.clone()),
        "rail": {"int": pair.rail},
        "numaNode": {"int": pair.numa_node.map_or(-1, i64::from)},
        "path": text(Some(pair.path.to_string())),
        "linkLayer": text(nics().find_map(|nic| nic.link_layer).map(|layer| layer.to_string())),
        "rateGbps": {"int": rate as u64},
        "resource.kubernetes.io/pciBusID": text(Some(gpu.address.to_string())),
    });
    if let Some(bridge) = &gpu.location.host_bridge {
        attributes["resource.kubernetes.io/pcieRoot"] = text(Some(format!("pci{bridge}")));
    }
    // By the standard it is the device's own node, and absent if that is unknown.
    if let Some(node) = gpu.location.numa_node {
        attributes["resource.kubernetes.io/numaNode"] = json!({"int": node});
    }
    Some(json!({
        "name": device_name(pair),
        "attributes": attributes,
        "capacity": {"memory": {"value": format!("{mebibytes}Mi")}},
    }))
}

#[cfg(test)]
mod tests {
    use topo_crds::Condition;
    use topo_sim::{Description, Options};
    use topo_topology::{Code, Policy, Severity, Topology, read};

    use super::*;

    fn status(machine: &str) -> NodeTopologyStatus {
        let root = tempfile::tempdir().unwrap();
        let description = Description::named(machine).unwrap();
        description
            .render(root.path(), &Options::default())
            .unwrap();
        let machine = read::host(root.path(), &read::Known::default()).unwrap();
        NodeTopologyStatus {
            allocation_api: Some(AllocationApi::Dra),
            conditions: ["Ready", "PairsOffered"]
                .map(|kind| Condition::new(kind, true, "", ""))
                .into(),
            ..NodeTopologyStatus::new(Topology::of(machine, &Policy::default()), None, Vec::new())
        }
    }

    fn devices(status: &NodeTopologyStatus) -> Vec<Value> {
        let slice = slice("", "", "", status).unwrap_or_default();
        slice["spec"]["devices"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    }

    #[test]
    fn a_device_describes_its_gpu_and_its_nic() {
        let expected = json!({
            "name": "pair-0000-2b-00-0",
            "attributes": {
                "id": {"string": "0000:2b:00.0"},
                "vendor": {"string": "amd"},
                "model": {"string": "MI300X"},
                "rail": {"int": 1},
                "numaNode": {"int": 0},
                "path": {"string": "PXB"},
                "linkLayer": {"string": "ethernet"},
                "rateGbps": {"int": 400},
                "resource.kubernetes.io/numaNode": {"int": 0},
                "resource.kubernetes.io/pciBusID": {"string": "0000:2b:00.0"},
                "resource.kubernetes.io/pcieRoot": {"string": "pci0000:18"},
            },
            "capacity": {"memory": {"value": "196592Mi"}},
        });
        assert_eq!(devices(&status("mi300x"))[1], expected);
    }

    #[test]
    fn a_degraded_pair_comes_last() {
        let mut status = status("mi300x");
        let slow = Severity::Warning.finding(Code::NicSlow, &status.topology.pairs[0].nics[0], "");
        status.topology.machine.findings.push(slow);
        assert_eq!(devices(&status)[7]["attributes"]["rail"]["int"], 0);
    }

    #[test]
    fn only_a_well_node_on_dra_has_a_slice_and_only_of_its_healthy_pairs() {
        let changed = |change: fn(&mut NodeTopologyStatus)| {
            let mut status = status("mi300x");
            change(&mut status);
            devices(&status).len()
        };
        assert_eq!(
            changed(|status| status.topology.pairs[3].healthy = false),
            7
        );
        assert_eq!(changed(|status| status.conditions.truncate(1)), 0);
        assert_eq!(
            changed(|status| status.allocation_api = Some(AllocationApi::DevicePlugin)),
            0
        );
    }
}
