//! What controllers, kubelets and agents do to a cluster.

use std::sync::LazyLock;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use topo_crds::NodeTopologyStatus;
use topo_sim::{Description, Options};
use topo_topology::read::{self, Known};
use topo_topology::{Policy, Topology, join};

use super::server::{Kind, NAMESPACE, Server};
use crate::workload::OwnerKind;

/// GPUs 0 and 1 are beside NIC 0, and the other two beside NIC 1.
static STATUS: LazyLock<Value> = LazyLock::new(|| {
    let root = tempfile::tempdir().unwrap();
    let options = Options {
        seed: 0,
        device_nodes: false,
    };
    let description = Description::named("pcie-4gpu-2nic").unwrap();
    description.render(root.path(), &options).unwrap();
    let machine = read::host(root.path(), &Known::default()).unwrap();
    let topology = Topology::of(machine, &Policy::default()).outline();
    json!(NodeTopologyStatus::new(topology, None, Vec::new()))
});

/// A GPU and a NIC.
pub type Devices = (usize, usize);
pub const RAIL_0: Devices = (0, 0);
pub const RAIL_1: Devices = (2, 1);
pub const FAR: Devices = (2, 0);
pub const NO_NIC: Devices = (0, 2);

/// `owner` is `API-VERSION KIND NAME` or empty. `marks` are `KEY=VALUE`, after `@` for annotations.
pub fn metadata(uid: &str, owner: &str, marks: &str) -> Value {
    let mut metadata = json!({"namespace": NAMESPACE, "uid": uid});
    if let [version, kind, name] = Vec::from_iter(owner.split(' '))[..] {
        metadata["ownerReferences"] = json!([{
            "apiVersion": version, "kind": kind, "name": name, "controller": true,
            "uid": format!("{kind}/{name}"),
        }]);
    }
    for (key, value) in marks.split(' ').filter_map(|mark| mark.split_once('=')) {
        match key.strip_prefix('@') {
            Some(key) => metadata["annotations"][key] = json!(value),
            None => metadata["labels"][key] = json!(value),
        }
    }
    metadata
}

pub fn text(value: &Value) -> String {
    let text = value.as_str().map(str::to_owned);
    text.unwrap_or_else(|| value.to_string().replace("null", "-"))
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Server {
    /// The nodes are `n0`, `n1` and so on.
    pub fn with_nodes(count: usize) -> Self {
        let mut server = Self::new();
        for node in (0..count).map(|node| format!("n{node}")) {
            server.put(Kind::NodeReport, &node, json!({"status": *STATUS}));
            server.agent(&format!("agent-{node}"), &node, true);
        }
        server
    }

    pub fn agent(&mut self, name: &str, node: &str, is_ready: bool) {
        let status = if is_ready { "True" } else { "False" };
        let pod = json!({
            "metadata": metadata(name, "", "app=topo"),
            "spec": {"nodeName": node},
            "status": {"conditions": [{"type": "Ready", "status": status}]},
        });
        self.put(Kind::Pod, name, pod);
    }

    pub fn rack(&mut self, node: usize, rack: usize) {
        let object = json!({"metadata": metadata("", "", &format!("rack={rack}"))});
        self.put(Kind::Node, &format!("n{node}"), object);
    }

    pub fn link(&mut self, kind: OwnerKind, name: &str, owner: &str) {
        let object = json!({"metadata": metadata(&format!("{kind:?}/{name}"), owner, "")});
        self.put(Kind::OwnerRecord(kind), name, object);
    }

    pub fn seconds(&self) -> i64 {
        (self.now - self.start).as_secs().try_into().unwrap()
    }

    pub fn timestamp(&self) -> Value {
        json!(Timestamp::from_second(self.seconds()).unwrap().to_string())
    }

    /// A pending pod that asks for a vendor's GPU.
    pub fn create(&mut self, name: &str, owner: &str, marks: &str) {
        let limits = json!({"cpu": "4", "nvidia.com/gpu": "1"});
        let mut pod = json!({
            "metadata": metadata(&format!("Pod/{name}/{}", self.version), owner, marks),
            "spec": {"containers": [{"name": "main", "resources": {"limits": limits}}]},
        });
        pod["metadata"]["creationTimestamp"] = self.timestamp();
        self.put(Kind::Pod, name, pod);
    }

    pub fn run(&mut self, name: &str, node: usize, (gpu, nic): Devices) {
        self.edit(Kind::Pod, name, |pod| {
            pod["spec"]["nodeName"] = json!(format!("n{node}"));
            pod["status"]["phase"] = json!("Running");
        });
        let nic = STATUS["nics"].get(nic).map(|nic| &nic["address"]);
        let held = json!({
            "namespace": NAMESPACE, "pod": name, "container": "main", "resource": "nvidia.com/gpu",
            "podUid": self.get(Kind::Pod, name)["metadata"]["uid"],
            "gpus": [STATUS["gpus"][gpu]["address"]],
            "givenNics": Vec::from_iter(nic.map(|nic| json!({"address": nic}))),
        });
        self.report(name, Some(held));
    }

    /// The pods `train-0`, `train-1` and so on of an indexed Job, each on a node of its own.
    pub fn train(&mut self, members: &[Devices]) {
        for (rank, devices) in members.iter().enumerate() {
            let name = format!("train-{rank}");
            let index = format!("batch.kubernetes.io/job-completion-index={rank}");
            self.create(&name, "batch/v1 Job train", &index);
            self.run(&name, rank, *devices);
        }
    }

    pub fn end(&mut self, name: &str, phase: &str) {
        let state = json!({"terminated": {"finishedAt": self.timestamp()}});
        self.report(name, None);
        self.edit(Kind::Pod, name, |pod| {
            pod["status"] = json!({"phase": phase, "containerStatuses": [{"state": state}]});
        });
    }

    pub fn terminate(&mut self, name: &str) {
        let now = self.timestamp();
        self.edit(Kind::Pod, name, |pod| {
            pod["metadata"]["deletionTimestamp"] = now;
        });
    }

    /// The garbage collector takes its view along.
    pub fn remove(&mut self, name: &str) {
        self.report(name, None);
        self.delete(Kind::Pod, name);
        self.delete(Kind::PodView, name);
    }

    pub fn report(&mut self, pod: &str, held: Option<Value>) {
        let node = text(&self.get(Kind::Pod, pod)["spec"]["nodeName"]);
        self.edit(Kind::NodeReport, &node, |report| {
            let all = &mut report["status"]["allocations"];
            let others = items(all).filter(|other| other["pod"] != pod);
            *all = others.cloned().chain(held).collect();
        });
    }

    /// `PHASE ALIGNMENT CODE…`, as far as the view has them.
    pub fn verdict(&self, kind: Kind, name: &str) -> String {
        let status = &self.get(kind, name)["status"];
        let codes = items(&status["findings"]).map(|finding| &finding["code"]);
        let words = [&status["phase"], &status["alignment"]].into_iter();
        join(words.chain(codes).filter_map(Value::as_str), " ")
    }

    /// One field of each member.
    pub fn members(&self, job: &str, field: &str) -> String {
        let members = items(&self.get(Kind::JobView, job)["status"]["members"]);
        join(members.map(|member| text(&member[field])), " ")
    }
}
