//! `kubectl topo fabric`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kube::{Resource, ResourceExt};
use topo_crds::NodeTopology;
use topo_topology::fabric::{Cabling, Fabric, Group, Host, ibnetdiscover};
use topo_topology::{counted, ranges, read, some_of};

use crate::cluster::{Cluster, for_each};
use crate::find::undefined;
use crate::input::label;
use crate::output::{Format, Row, finding, optional, paragraph, sections, table, titled};

#[derive(clap::Args)]
pub struct Options {
    /// The saved output of ibnetdiscover, in place of the cluster; - is standard input.
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

impl Options {
    pub fn run(self, cluster: &Cluster, format: Option<Format>) -> Result<String> {
        let (fabric, silent) = match &self.from {
            Some(path) => {
                let text = read::text_file(path).with_context(|| label(path))?;
                (
                    ibnetdiscover::read(&text).with_context(|| label(path))?,
                    Vec::new(),
                )
            }
            None => of_cluster(cluster)?,
        };
        format.map_or_else(|| draw(&fabric, &silent), |format| format.write(&fabric))
    }
}

/// With the GPU nodes that know no neighbour. It infers as the operator does, and so needs none.
fn of_cluster(cluster: &Cluster) -> Result<(Fabric, Vec<String>)> {
    let mut nodes = Vec::new();
    let keep = |object: NodeTopology| {
        let name = object.name_any();
        if let Some(status) = object
            .status
            .filter(|it| !it.topology.machine.gpus.is_empty())
        {
            nodes.push((
                name,
                status.is_current(),
                status.fabric,
                status.topology.machine.nics,
            ));
        }
    };
    cluster.session(
        "cannot load a kubeconfig (--from reads the output of ibnetdiscover)",
        async |config| {
            let listed = for_each(
                &config.try_into()?,
                &NodeTopology::url_path(&(), None),
                keep,
            )
            .await?;
            listed.ok_or_else(|| undefined("NodeTopology"))
        },
    )?;
    let hosts = Vec::from_iter(nodes.iter().map(|(name, is_current, wiring, nics)| Host {
        name,
        nics,
        group: wiring.as_ref().map(|it| &*it.leaf_group),
        is_whole: true,
        is_current: *is_current,
    }));
    let fabric = Fabric::of(&hosts);
    let silent = hosts
        .iter()
        .zip(&fabric.wirings)
        .filter(|(_, wiring)| wiring.is_none());
    let silent = silent.map(|(host, _)| host.name.to_owned()).collect();
    Ok((fabric, silent))
}

fn draw(fabric: &Fabric, silent: &[String]) -> Result<String> {
    let nodes = fabric.groups.iter().map(|group| group.nodes.len()).sum();
    let faults = if nodes > 0 && fabric.findings.is_empty() {
        ", and no fault found"
    } else {
        ""
    };
    let unknown = format!(
        "No neighbour is known of {}: {}. On Ethernet the switches must send LLDP, on InfiniBand the node needs the module ib_umad, \
         and fabric.discovery must be on.",
        counted(silent.len(), "node"),
        some_of(silent.iter())
    );
    Ok(sections([
        format!(
            "{} in {}{faults}\n",
            counted(nodes, "node"),
            counted(fabric.groups.len(), "leaf group")
        ),
        table(&Vec::from_iter(fabric.groups.iter().flat_map(rows)))?,
        optional((!silent.is_empty()).then(|| paragraph("", &unknown))),
        titled("Findings:", fabric.findings.iter().map(finding).collect()),
    ]))
}

fn rows(group: &Group) -> impl Iterator<Item = Row> {
    group
        .leaves
        .iter()
        .enumerate()
        .map(move |(position, leaf)| {
            let once = |text: String| if position == 0 { text } else { " ".to_owned() };
            let rails = match group.cabling {
                Cabling::RailOptimized => ranges(leaf.rails.iter().copied()),
                Cabling::Flat => "any".to_owned(),
                Cabling::Unknown => "unknown".to_owned(),
            };
            vec![
                ("GROUP", once(group.name.clone())),
                ("NODES", once(group.nodes.len().to_string())),
                ("RAIL", rails),
                ("LEAF", leaf.name.clone()),
                ("CABLES", leaf.ports.to_string()),
            ]
        })
}
