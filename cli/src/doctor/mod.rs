//! `kubectl topo doctor`.

mod draw;
mod fleet;
mod installation;

use anyhow::Result;
use kube::ResourceExt;
use serde::Serialize;
use topo_crds::NodeTopologyStatus;
use topo_topology::checks::{self, Checkup};
use topo_topology::health::DeviceHealth;
use topo_topology::{Finding, Severity};

use crate::cluster::Cluster;
use crate::history;
use crate::input::{Input, objects_at, status_of};
use crate::output::{Format, sections};
use fleet::Fleet;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    input: Input,
    /// Check and compare every node of the cluster, or of a saved list after --from.
    #[arg(long, conflicts_with_all = ["node", "overlay"])]
    all: bool,
}

pub enum Diagnosis {
    Machine {
        name: String,
        /// It has a GPU or a compute NIC.
        is_checked: bool,
        checkup: Checkup,
        status: Box<NodeTopologyStatus>,
    },
    Fleet(Fleet),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WithHistory<'a> {
    #[serde(flatten)]
    checkup: &'a Checkup,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    device_health: &'a [DeviceHealth],
}

impl Options {
    pub fn run(self, cluster: &Cluster) -> Result<Diagnosis> {
        if self.all {
            return Ok(Diagnosis::Fleet(match &self.input.from {
                Some(path) => Fleet::of(objects_at(path)?),
                None => Fleet::of_cluster(cluster)?,
            }));
        }
        let object = self.input.load(cluster)?;
        let (name, status) = (object.name_any(), status_of(object)?);
        // An agent has left out the checks that the cluster's settings ignore.
        let checkup = Checkup {
            findings: installation::with_own(&status),
            ..checks::examine(&status.topology)
        };
        let is_checked = checks::apply_to(&status.topology.machine);
        Ok(Diagnosis::Machine {
            name,
            is_checked,
            checkup,
            status: Box::new(status),
        })
    }
}

impl Diagnosis {
    pub fn has_error(&self) -> bool {
        let is_error = |finding: &Finding| finding.severity == Severity::Error;
        match self {
            Self::Machine { checkup, .. } => checkup.findings.iter().any(is_error),
            Self::Fleet(fleet) => fleet.findings.iter().any(|found| is_error(&found.finding)),
        }
    }

    pub fn write(&self, format: Option<Format>) -> Result<String> {
        match (self, format) {
            (
                Self::Machine {
                    checkup, status, ..
                },
                Some(format),
            ) => format.write(&WithHistory {
                checkup,
                device_health: &status.device_health,
            }),
            (
                Self::Machine {
                    name,
                    is_checked,
                    checkup,
                    status,
                },
                None,
            ) => Ok(sections([
                draw::machine(name, *is_checked, checkup),
                history::draw(status)?,
            ])),
            (Self::Fleet(fleet), Some(format)) => format.write(fleet),
            (Self::Fleet(fleet), None) => draw::fleet(fleet),
        }
    }
}
