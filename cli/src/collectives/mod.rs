//! `kubectl topo collectives`.

mod draw;
mod saved;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use topo_api::Selection;
use topo_collectives::{Communicator, Shape};
use topo_crds::JobTopology;
use topo_topology::counted;

use crate::cluster::{NO_CLUSTER, Namespace};
use crate::find;
use crate::operator::{Location, Operator};
use crate::output::Format;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").args(["job", "logs"]).required(true))]
pub struct Options {
    /// The workload, as `kubectl topo job` takes it.
    job: Option<String>,
    /// Files or folders with one job's logs, answers of NCCL's RAS, or Flight Recorder dumps. A file may be .gz, and - is standard input.
    #[arg(long, value_name = "PATH", num_args = 1.., conflicts_with_all = ["service"])]
    logs: Vec<PathBuf>,
    /// The communicator to draw, by its number in the list or its ID. By default the first.
    #[arg(long, value_name = "NUMBER|ID")]
    communicator: Option<String>,
    /// The channel to draw, by default 0. With -o, only this one is given.
    #[arg(long, value_name = "N")]
    channel: Option<u32>,
    /// What to draw. By default the first of these that is known.
    #[arg(long = "type", value_name = "TYPE", ignore_case = true)]
    shape: Option<Type>,
    #[command(flatten)]
    location: Location,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Type {
    Ring,
    Tree,
    /// Sends and receives, and connections that no known ring or tree has.
    Mesh,
}

impl Options {
    pub fn run(self, namespace: &Namespace, format: Option<Format>) -> Result<String> {
        let wanted = self.channel.or(format.is_none().then_some(0));
        let mut found = match &self.job {
            None => saved::read(&self.logs, wanted)?,
            Some(name) => {
                let path = path(&find::job(namespace, name)?, wanted)?;
                let ask = async |config| {
                    Operator::find(config, &self.location)
                        .await?
                        .get(&path)
                        .await
                };
                namespace.cluster.session(NO_CLUSTER, ask)?
            }
        };
        let chosen = self
            .communicator
            .as_ref()
            .map(|name| choose(&found.communicators, name))
            .transpose()?;
        if let Some(format) = format {
            if let Some(chosen) = chosen {
                found.communicators = vec![found.communicators.swap_remove(chosen)];
            }
            return format.write(&found);
        }
        let (chosen, channel) = (chosen.unwrap_or(0), wanted.unwrap_or(0));
        if let Some(channels) = found
            .communicators
            .get(chosen)
            .and_then(|communicator| communicator.channels)
        {
            ensure!(
                channel < channels,
                "communicator {chosen} has {}, from 0",
                counted(channels as usize, "channel")
            );
        }
        let shape = self.shape.map(|shape| match shape {
            Type::Ring => Shape::Ring,
            Type::Tree => Shape::Tree,
            Type::Mesh => Shape::Mesh,
        });
        draw::all(&found, chosen, channel, shape)
    }
}

/// The operator's route.
pub fn path(job: &JobTopology, channel: Option<u32>) -> Result<String> {
    let query = serde_urlencoded::to_string(Selection {
        channel,
        communicator: None,
    })?;
    Ok(format!(
        "/api/v1/namespaces/{}/jobs/{}/collectives?{query}",
        job.namespace().unwrap_or_default(),
        job.name_any()
    ))
}

fn choose(communicators: &[Communicator], name: &str) -> Result<usize> {
    let by_id = communicators.iter().position(|communicator| {
        communicator
            .id
            .as_ref()
            .is_some_and(|id| id.eq_ignore_ascii_case(name))
    });
    let chosen = by_id.or(name
        .parse()
        .ok()
        .filter(|&number| number < communicators.len()));
    chosen.with_context(|| {
        format!(
            "there is no communicator {name} among the {}, which are numbered from 0",
            communicators.len()
        )
    })
}
