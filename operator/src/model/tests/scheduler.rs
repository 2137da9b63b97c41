//! Nodes that offer pairs, and what the scheduler and the kubelets do with pods that ask for them.

use std::sync::LazyLock;

use serde_json::{Value, json};
use topo_crds::{Condition, Mode, NodeTopologyStatus, PLACEMENT};
use topo_formats::DEFAULT_RESOURCE as PAIR;
use topo_sim::{Description, Options};
use topo_topology::placement::PodPlan;
use topo_topology::read::{self, Known};
use topo_topology::{Policy, Topology, join, ranges};

use super::objects::{items, metadata, text};
use super::server::{Kind, NAMESPACE, Server};
use crate::settings::PlacementMode;
use crate::workload::OwnerKind;

/// It has one pair on each of eight rails.
static STATUS: LazyLock<Value> = LazyLock::new(|| {
    let root = tempfile::tempdir().unwrap();
    let description = Description::named("mi300x").unwrap();
    description
        .render(root.path(), &Options::default())
        .unwrap();
    let machine = read::host(root.path(), &Known::default()).unwrap();
    let topology = Topology::of(machine, &Policy::default()).outline();
    json!(NodeTopologyStatus {
        resource_name: Some(PAIR.into()),
        conditions: ["Ready", "PairsOffered"]
            .map(|kind| Condition::new(kind, true, "", ""))
            .into(),
        ..NodeTopologyStatus::new(topology, Some(Mode::Allocating), Vec::new())
    })
});

impl Server {
    /// The nodes are `n0`, `n1` and so on, each with 64 CPUs. A pod holds each pair that is drawn as `x`.
    pub fn with_pairs(mode: PlacementMode, drawings: &[&str]) -> Self {
        let mut server = Self::with_placement(mode);
        for (number, drawing) in drawings.iter().enumerate() {
            let node = format!("n{number}");
            server.put(Kind::NodeReport, &node, json!({"status": *STATUS}));
            server.agent(&format!("agent-{node}"), &node, true);
            let object = json!({
                "metadata": metadata("", "", &format!("kubernetes.io/hostname={node}")),
                "status": {"allocatable": {PAIR: "8", "cpu": "64"}},
            });
            server.put(Kind::Node, &node, object);
            for (rail, _) in drawing.match_indices('x') {
                let name = format!("x-{number}-{rail}");
                server.submit(&name, "", "", 1, json!({"schedulingGates": []}));
                server.bind(&name, &node, &[rail as u32]);
            }
        }
        server.wait(1);
        server
    }

    /// A pod at Topo's gate. `spec` overrules its fields.
    pub fn submit(&mut self, name: &str, owner: &str, marks: &str, pairs: usize, spec: Value) {
        let amounts = json!({PAIR: pairs.to_string(), "cpu": "4"});
        let mut pod = json!({
            "metadata": metadata(&format!("Pod/{name}/{}", self.version), owner, marks),
            "spec": {
                "schedulingGates": [{"name": PLACEMENT}],
                "containers": [{"name": "main", "resources": {"limits": amounts, "requests": amounts}}],
            },
        });
        let fields = spec.as_object().into_iter().flatten();
        fields.for_each(|(key, value)| pod["spec"][key] = value.clone());
        self.put(Kind::Pod, name, pod);
    }

    /// An indexed Job of this size, and its pods with these indexes.
    pub fn submit_job(
        &mut self,
        name: &str,
        size: u32,
        indexes: impl IntoIterator<Item = u32>,
        pairs: usize,
    ) {
        let job = json!({"metadata": metadata(&format!("Job/{name}"), "", ""), "spec": {"parallelism": size, "completions": size}});
        self.put(Kind::OwnerRecord(OwnerKind::Job), name, job);
        for index in indexes {
            let marks = format!("batch.kubernetes.io/job-completion-index={index}");
            self.submit(
                &format!("{name}-{index}"),
                &format!("batch/v1 Job {name}"),
                &marks,
                pairs,
                Value::Null,
            );
        }
    }

    /// The pod comes to the node, and gets the pairs of these rails.
    pub fn bind(&mut self, name: &str, node: &str, rails: &[u32]) {
        self.edit(Kind::Pod, name, |pod| pod["spec"]["nodeName"] = node.into());
        let pairs = || rails.iter().map(|&rail| &STATUS["pairs"][rail as usize]);
        let held = json!({
            "namespace": NAMESPACE, "pod": name, "container": "main", "resource": PAIR,
            "podUid": self.get(Kind::Pod, name)["metadata"]["uid"],
            "pairs": Vec::from_iter(pairs().map(|pair| &pair["id"])),
            "gpus": Vec::from_iter(pairs().map(|pair| &pair["gpu"])),
            "nics": Vec::from_iter(pairs().map(|pair| &pair["nics"][0])),
        });
        self.report(name, Some(held));
    }

    /// Each released pod that has no node gets what was planned for it.
    pub fn follow_plans(&mut self) {
        for name in self.names(Kind::Pod) {
            let has_node = !self.get(Kind::Pod, &name)["spec"]["nodeName"].is_null();
            if let Some(PodPlan {
                node: Some(node),
                rails,
                ..
            }) = self.plan(&name).filter(|_| !has_node)
            {
                self.bind(&name, &node, &rails);
            }
        }
    }

    pub fn plan(&self, pod: &str) -> Option<PodPlan> {
        let annotation = &self.get(Kind::Pod, pod)["metadata"]["annotations"][PodPlan::ANNOTATION];
        serde_json::from_str(annotation.as_str()?).ok()
    }

    /// For each of these pods `NODE:RAILS`, with `!` if that is required. Otherwise `gated`, `unplanned` or `gone`.
    pub fn plans(&self, pods: &str) -> String {
        let describe = |name| {
            let pod = self.get(Kind::Pod, name);
            match self.plan(name) {
                Some(PodPlan {
                    node: Some(node),
                    rails,
                    required,
                    ..
                }) => {
                    format!(
                        "{node}:{}{}",
                        ranges(rails),
                        if required { "!" } else { "" }
                    )
                }
                _ if pod.is_null() => "gone".to_owned(),
                _ if items(&pod["spec"]["schedulingGates"])
                    .any(|gate| gate["name"] == PLACEMENT) =>
                {
                    "gated".to_owned()
                }
                _ => "unplanned".to_owned(),
            }
        };
        join(pods.split(' ').map(describe), " ")
    }

    /// Whom the node's reservations are for, with `-` for a pod to come.
    pub fn reserved(&self, node: &str) -> String {
        let all = items(&self.get(Kind::NodeReport, node)["status"]["reservations"]);
        join(all.map(|it| text(&it["pod"])), " ")
    }

    /// `STATE MESSAGE`.
    pub fn placement(&self, job: &str) -> String {
        let placement = &self.get(Kind::JobView, job)["status"]["placement"];
        format!(
            "{} {}",
            text(&placement["state"]),
            text(&placement["message"])
        )
    }
}
