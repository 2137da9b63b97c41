//! The Jobs that measure the rails between two nodes, for the user to start.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use topo_crds::{JOB_LABEL, Mode, NodeTopologyStatus};
use topo_topology::ranges;

use super::Options;
use super::job::{self, Role};
use super::rails::{End, dead_rails};
use crate::cluster::{Namespace, is_name};
use crate::input::{Input, status_of};
use crate::output::Format;
use crate::terminal::warn;

const NAME: &str = "topo-verify";
const ROLE: &str = "app.kubernetes.io/component";
/// The server's pod may still be pulling its image.
const CLIENT: Role = Role::Client {
    server: NAME,
    waits: 120,
    on_failure: 1,
};

pub fn manifests(
    options: &Options,
    namespace: &Namespace,
    format: Option<Format>,
) -> Result<String> {
    ensure!(
        options.node.is_none() || options.node != options.peer,
        "name two different nodes"
    );
    let load = |node: &Option<String>| {
        ensure!(
            node.as_deref().is_none_or(is_name),
            "{:?} is not a node's name",
            node.as_deref().unwrap_or_default()
        );
        let input = Input {
            node: node.clone(),
            from: options.from.clone(),
            overlay: options.overlay.clone(),
        };
        status_of(input.load(&namespace.cluster)?)
    };
    let first = load(&options.node)?;
    let second = match &options.from {
        Some(_) if options.peer.as_deref().is_none_or(is_name) => first.clone(),
        _ => load(&options.peer)?,
    };
    let (server, client) = (
        End::new(options.node.clone(), &first)?,
        End::new(options.peer.clone(), &second)?,
    );

    let common = Vec::from_iter(
        server
            .rails
            .keys()
            .copied()
            .filter(|rail| client.rails.contains_key(rail)),
    );
    ensure!(
        !common.is_empty(),
        "the two nodes have no healthy rail in common"
    );
    let mut dead = BTreeMap::new();
    for (end, status, other) in [(&server, &first, &client), (&client, &second, &server)] {
        let name = end.node.as_deref().unwrap_or("the machine");
        let own = dead_rails(&status.topology, |rail| other.rails.contains_key(&rail));
        dead.extend(
            own.into_iter()
                .map(|(rail, cause)| (rail, format!("{rail}:{cause} on {name}"))),
        );
        warn_of_waiting(end, status);
    }
    let rails = server.rails.keys().chain(client.rails.keys()).copied();
    let lone = BTreeSet::from_iter(
        rails.filter(|rail| !common.contains(rail) && !dead.contains_key(rail)),
    );
    if !lone.is_empty() {
        warn(&format!(
            "Only one of the nodes offers rail {}, so that rail is not measured.",
            ranges(lone)
        ));
    }
    if options.image.is_none() {
        warn(
            "The Jobs name the image perftest. Use --image to name your own image, which must have perftest built with CUDA or ROCm.",
        );
    }
    if common
        .iter()
        .any(|rail| server.rails[rail].gbps.max(client.rails[rail].gbps) == 0)
    {
        warn(
            "The source does not give every NIC's rate. Such a rail is measured, and never called slow.",
        );
    }

    let image = options.image.as_deref().unwrap_or("perftest");
    let mut to_send = job::arguments(&client, &server, common.clone());
    to_send.extend(dead.into_values());
    let mut objects = [
        service(),
        job(
            &Role::Server,
            &server,
            &job::arguments(&server, &client, common),
            image,
        ),
        job(&CLIENT, &client, &to_send, image),
    ];
    if let Some(name) = namespace.given() {
        objects
            .iter_mut()
            .for_each(|object| object["metadata"]["namespace"] = name.into());
    }
    match format {
        Some(Format::Json) => {
            Format::Json.write(&json!({"apiVersion": "v1", "kind": "List", "items": objects}))
        }
        _ => Ok(objects
            .iter()
            .map(|object| Format::Yaml.write(object))
            .collect::<Result<Vec<_>>>()?
            .join("---\n")),
    }
}

fn warn_of_waiting(end: &End, status: &NodeTopologyStatus) {
    let name = end.node.as_deref().unwrap_or("The node");
    if status.mode == Some(Mode::Observing) {
        warn(&format!(
            "{name} is Observing, so its Job waits until it offers pairs."
        ));
    } else if !status.allocations.is_empty() {
        warn(&format!(
            "Pods hold GPUs on {name}. Its Job needs all of the node's GPUs, so the Job waits."
        ));
    }
}

fn labels(role: &str) -> Value {
    json!({JOB_LABEL: NAME, ROLE: role})
}

/// Gives the server's pod a name in DNS.
fn service() -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": NAME, "labels": labels("server")},
        "spec": {"clusterIP": "None", "selector": labels("server")},
    })
}

fn job(role: &Role, end: &End, arguments: &[String], image: &str) -> Value {
    let name = format!("{NAME}-{}", role.name());
    let mut job = job::manifest(&name, &labels(role.name()), role, end, arguments, image);
    if end.node.is_none() {
        job["spec"]["template"]["spec"]["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {JOB_LABEL: NAME}}},
        ]}});
    }
    job
}
