//! Every node's findings, and how the nodes compare.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use topo_crds::NodeTopology;
use topo_topology::checks::fleet::{Group, Portrait, compare};
use topo_topology::checks::{self, Unknown};
use topo_topology::fabric::follows_from_leaf;
use topo_topology::{Code, Finding};

use super::installation;
use crate::cluster::{Cluster, for_each};
use crate::find::undefined;

#[derive(Default, Serialize)]
pub struct Fleet {
    pub findings: Vec<NodeFinding>,
    pub unknown: Vec<UnknownOn>,
    pub groups: Vec<Group>,
    #[serde(skip)]
    pub nodes: HashSet<String>,
    #[serde(skip)]
    portraits: Vec<Portrait>,
    /// The nodes on which Topo gives pods no RoCE interfaces.
    #[serde(skip)]
    without_roce: Vec<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct NodeFinding {
    #[serde(flatten)]
    pub finding: Finding,
    pub node: String,
}

#[derive(Serialize)]
pub struct UnknownOn {
    #[serde(flatten)]
    pub check: Unknown,
    /// On how many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<usize>,
}

impl Fleet {
    pub fn of(objects: Vec<NodeTopology>) -> Self {
        let mut fleet = Self::default();
        objects.into_iter().for_each(|object| fleet.add(object));
        fleet.compared()
    }

    /// Holds one page of objects at a time.
    pub fn of_cluster(cluster: &Cluster) -> Result<Self> {
        cluster.session(
            "cannot load a kubeconfig (--from reads a saved list)",
            async |config| {
                let (client, mut fleet) = (config.try_into()?, Self::default());
                let listed = for_each(&client, &NodeTopology::url_path(&(), None), |object| {
                    fleet.add(object)
                })
                .await?;
                listed.ok_or_else(|| undefined("NodeTopology"))?;
                ensure!(
                    !fleet.nodes.is_empty(),
                    "no node has a NodeTopology; check that Topo's pods are running"
                );
                if installation::is_uninstalled(&client).await {
                    for node in fleet.nodes.clone() {
                        fleet.report(&node, [installation::uninstalled()]);
                    }
                }
                if !fleet.without_roce.is_empty() && !installation::has_site_networks(&client).await
                {
                    for node in fleet.without_roce.clone() {
                        fleet.report(&node, [installation::roce_not_set_up()]);
                    }
                }
                let look_at = |node: Node| {
                    if installation::shows_gpus(&node) && !fleet.nodes.contains(&node.name_any()) {
                        fleet.report(&node.name_any(), [installation::agent_missing()]);
                    }
                };
                if let Err(error) = for_each(&client, &Node::url_path(&(), None), look_at).await {
                    let check = Unknown {
                        code: Code::AgentMissing.name(),
                        reason: format!("The Nodes cannot be listed: {error}."),
                    };
                    fleet.unknown.push(UnknownOn { check, nodes: None });
                }
                Ok(fleet.compared())
            },
        )
    }

    fn add(&mut self, object: NodeTopology) {
        let name = object.name_any();
        self.nodes.insert(name.clone());
        let Some(status) = object.status else {
            return self.report(&name, [installation::agent_missing()]);
        };
        let mut findings = installation::with_own(&status);
        findings.retain(|it| !follows_from_leaf(it, &status.topology.machine));
        self.report(&name, findings);
        if installation::leaves_roce_to_others(&status) {
            self.without_roce.push(name.clone());
        }
        self.portraits.push(Portrait::of(&name, &status.topology));
        for check in checks::examine(&status.topology).unknown {
            match self.unknown.iter_mut().find(|known| known.check == check) {
                Some(known) => known.nodes = known.nodes.map(|count| count + 1),
                None => self.unknown.push(UnknownOn {
                    check,
                    nodes: Some(1),
                }),
            }
        }
    }

    fn report(&mut self, node: &str, findings: impl IntoIterator<Item = Finding>) {
        self.findings
            .extend(findings.into_iter().map(|finding| NodeFinding {
                finding,
                node: node.to_owned(),
            }));
    }

    fn compared(mut self) -> Self {
        let odd;
        (self.groups, odd) = compare(&self.portraits);
        self.findings
            .extend(odd.into_iter().map(|finding| NodeFinding {
                node: finding.subject.clone(),
                finding,
            }));
        self.findings.sort();
        // A node may have said itself that Topo is uninstalled.
        self.findings.dedup();
        self
    }
}
