//! `kubectl topo report`: all the evidence on a job, in one file.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use topo_api::JobDetail;
use topo_crds::{JOB_TOPOLOGY_LABEL, JobTopology, NodeTopology, PodTopology};

use crate::cluster::{NO_CLUSTER, Namespace, found, get};
use crate::operator::{Location, Operator};
use crate::output::{Format, save};
use crate::terminal::warn;
use crate::{collectives, find};

/// Keeps a user's requests below the operator's limit.
const PAUSE: Duration = Duration::from_millis(60);

#[derive(clap::Args)]
pub struct Options {
    /// The workload, as `kubectl topo job` takes it.
    job: String,
    /// Where to save it, or - for standard output. By default a new file in this folder.
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    location: Location,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    version: u32,
    taken: String,
    job_topology: JobTopology,
    pod_topologies: Vec<PodTopology>,
    node_topologies: Vec<NodeTopology>,
    events: Vec<Event>,
    live: Option<JobDetail>,
    collectives: Option<Value>,
    /// By part, why it is absent or incomplete.
    missing: BTreeMap<&'static str, String>,
}

impl Options {
    pub fn run(self, namespace: &Namespace, format: Option<Format>) -> Result<String> {
        let job = find::job(namespace, &self.job)?;
        let (name, now) = (job.name_any(), Timestamp::now());
        let report = namespace.cluster.session(NO_CLUSTER, async |config| {
            self.gather(config, job, now).await
        })?;
        let format = format.unwrap_or(Format::Json);
        let text = format.write(&report)?;
        for (part, reason) in &report.missing {
            warn(&format!("{part}: {reason}"));
        }
        if self.file.as_ref().is_some_and(|file| file == "-") {
            return Ok(text);
        }
        let ending = if matches!(format, Format::Yaml) {
            "yaml"
        } else {
            "json"
        };
        let path = self.file.unwrap_or_else(|| {
            format!("{name}-{}.{ending}", now.strftime("%Y%m%dT%H%M%SZ")).into()
        });
        save(&path, text.as_bytes())
    }

    /// A part that cannot be had does not cost the others.
    async fn gather(&self, config: Config, job: JobTopology, now: Timestamp) -> Result<Report> {
        let (client, namespace) = (
            Client::try_from(config.clone())?,
            job.namespace().unwrap_or_default(),
        );
        let mut missing = BTreeMap::new();
        let (mut live, mut collectives) = (None, None);
        if let Some(operator) = keep(
            &mut missing,
            "live",
            Operator::find(config, &self.location).await,
        ) {
            let all = operator.get(&collectives::path(&job, None)?).await;
            collectives = match keep(&mut missing, "collectives", all) {
                None => operator.get(&collectives::path(&job, Some(0))?).await.ok(),
                all => all,
            };
            live = keep(
                &mut missing,
                "live",
                members(&operator, &namespace, &job.name_any()).await,
            );
        }

        let own = ListParams::default().labels(&format!("{JOB_TOPOLOGY_LABEL}={}", job.name_any()));
        let pods = list(
            Api::<PodTopology>::namespaced(client.clone(), &namespace),
            &own,
        )
        .await;
        let pods = keep(&mut missing, "podTopologies", pods).unwrap_or_default();
        let of_pods = pods
            .iter()
            .flat_map(|pod| pod.owner_references())
            .map(|owner| owner.uid.clone());
        let uids = HashSet::<_>::from_iter(
            job.owners()
                .into_iter()
                .map(|owner| owner.uid)
                .chain(of_pods),
        );
        let events = list(
            Api::<Event>::namespaced(client.clone(), &namespace),
            &ListParams::default(),
        )
        .await;
        let mut events = keep(&mut missing, "events", events).unwrap_or_default();
        events.retain(|event| {
            event
                .involved_object
                .uid
                .as_ref()
                .is_some_and(|uid| uids.contains(uid))
        });

        let status = job.status.iter();
        let of_members = status
            .clone()
            .flat_map(|status| &status.members)
            .filter_map(|member| member.node.clone());
        let of_culprits = status
            .flat_map(|status| &status.verdicts)
            .flat_map(|verdict| &verdict.culprits)
            .filter_map(|culprit| culprit.node.clone());
        let of_live = live
            .iter()
            .flat_map(|live| &live.members)
            .filter_map(|member| member.node.clone());
        let (api, mut nodes) = (Api::<NodeTopology>::all(client), Vec::new());
        for name in BTreeSet::from_iter(of_members.chain(of_culprits).chain(of_live)) {
            let Some(node) = keep(&mut missing, "nodeTopologies", get(&api, &name).await) else {
                break;
            };
            nodes.extend(node);
        }
        Ok(Report {
            version: 1,
            taken: format!("{now:.0}"),
            job_topology: job,
            pod_topologies: pods,
            node_topologies: nodes,
            events,
            live,
            collectives,
            missing,
        })
    }
}

fn keep<T>(
    missing: &mut BTreeMap<&'static str, String>,
    part: &'static str,
    outcome: Result<T>,
) -> Option<T> {
    outcome
        .map_err(|error| missing.insert(part, format!("{error:#}")))
        .ok()
}

async fn list<K: Resource + Clone + DeserializeOwned + std::fmt::Debug>(
    api: Api<K>,
    which: &ListParams,
) -> Result<Vec<K>> {
    let mut objects = found(api.list(which).await)?
        .map(|list| list.items)
        .unwrap_or_default();
    objects
        .iter_mut()
        .for_each(|object| object.meta_mut().managed_fields = None);
    Ok(objects)
}

/// All of them, with their GPUs' last minutes.
async fn members(operator: &Operator, namespace: &str, name: &str) -> Result<JobDetail> {
    let page = async |offset: usize| {
        tokio::time::sleep(PAUSE).await;
        operator
            .get::<JobDetail>(&format!(
                "/api/v1/namespaces/{namespace}/jobs/{name}?worstFirst=false&offset={offset}"
            ))
            .await
    };
    let mut job = page(0).await?;
    while job.members.len() < job.total {
        let more = page(job.members.len()).await?.members;
        if more.is_empty() {
            break;
        }
        job.members.extend(more);
    }
    Ok(job)
}
