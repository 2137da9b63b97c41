//! `kubectl topo snapshot`.

use std::io::{IsTerminal, stdout};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use k8s_openapi::jiff::Timestamp;
use topo_crds::NodeTopology;
use topo_topology::Code;
use topo_topology::read::snapshot::{Pseudonyms, of_object};

use crate::cluster::Cluster;
use crate::input::{Input, object_in, open, status_of};
use crate::output::{Format, save};
use crate::terminal;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    input: Input,
    /// Where to save it, or - for standard output. By default there, or on a terminal a new file in this folder.
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
}

impl Options {
    pub fn run(self, cluster: &Cluster, format: Option<Format>) -> Result<String> {
        ensure!(
            format.is_none(),
            "a snapshot is always a .tar.gz, so -o does not apply; --file says where it goes"
        );
        let archive = self.take(cluster)?;
        let dated = || {
            format!(
                "topo-snapshot-{}.tar.gz",
                Timestamp::now().strftime("%Y%m%dT%H%M%SZ")
            )
            .into()
        };
        match self.file.or_else(|| stdout().is_terminal().then(dated)) {
            Some(path) if path != *"-" => save(&path, &archive),
            _ => Ok(terminal::print(&archive).map(|()| String::new())?),
        }
    }

    /// Files are better evidence than Topo's reading of them, so they are kept where there are any.
    fn take(&self, cluster: &Cluster) -> Result<Vec<u8>> {
        let object = match &self.input.from {
            Some(path) if self.input.overlay.is_none() => {
                let opened = open(path)?;
                let object = object_in(&opened, path)?;
                match opened.snapshot()? {
                    Some(archive) => return Ok(archive),
                    None => object,
                }
            }
            _ => self.input.load(cluster)?,
        };
        Ok(of_object(anonymous(object)?)?)
    }
}

/// The object's JSON, without the names of the node, its pods and its devices' identifiers.
fn anonymous(object: NodeTopology) -> Result<String> {
    let mut status = status_of(object)?;
    (status.instance_id, status.reservations) = (None, Vec::new());
    // Switches' names tell of the site.
    let machine = &mut status.topology.machine;
    machine
        .nics
        .iter_mut()
        .for_each(|nic| nic.neighbors.clear());
    machine
        .findings
        .retain(|it| !Code::NicMiscabled.matches(it) && !Code::LeafDown.matches(it));
    status.fabric = None;
    let mut renamed = Vec::<(String, String)>::new();
    let overlays = [
        Code::OverlayApplied,
        Code::OverlayMismatch,
        Code::OverlayUnusable,
    ];
    for finding in &mut status.topology.machine.findings {
        if overlays.iter().any(|code| code.matches(finding)) {
            finding.subject = "topology.xml".into();
        }
    }
    for (position, held) in status.allocations.iter_mut().enumerate() {
        held.container = format!("container-{position}");
        held.variables.clear();
        let name = format!("{}/{}", held.namespace, held.pod);
        let number = renamed
            .iter()
            .position(|(old, _)| *old == name)
            .unwrap_or(renamed.len());
        (held.namespace, held.pod) = ("namespace".to_owned(), format!("pod-{number}"));
        if number == renamed.len() {
            renamed.push((name, format!("namespace/pod-{number}")));
        }
    }
    // One name may be the start of another.
    renamed.sort_by_key(|(old, _)| std::cmp::Reverse(old.len()));
    let json = serde_json::to_string_pretty(&NodeTopology::new("snapshot", Some(status)))?;
    // Messages name a pod after a space, which no key or path has.
    let json = renamed.iter().fold(json, |json, (old, new)| {
        json.replace(&format!(" {old}"), &format!(" {new}"))
    });
    Ok(Pseudonyms::default().apply(&json))
}
