//! A workload's JobTopology.

use std::cmp::Reverse;

use anyhow::{Context, Result, bail};
use kube::core::ObjectMeta;
use kube::{Api, Client, Resource};
use serde::Deserialize;
use topo_crds::{JobTopology, Workload};
use topo_topology::join;

use super::{in_several, namespace_has, undefined};
use crate::cluster::{Namespace, for_each, get};
use crate::workload::{is_of_kind, reference};

/// What people and `kubectl get -o name` put before the object's own name.
const OWN_KINDS: [&str; 2] = ["jobtopology", "jobtopology.topo.io"];

pub fn job(namespace: &Namespace, given: &str) -> Result<JobTopology> {
    namespace.ask(async |client, namespace| {
        // A name may end in a digest of the workload's API group, which only the object gives.
        let mut jobs = list(&client, &JobTopology::url_path(&(), namespace)).await?;
        let namespace = namespace.map_or_else(|| home(&jobs, given), |name| Ok(name.to_owned()))?;
        jobs.retain(|job| job.namespace == namespace);
        let name = &choose(&jobs, given, &namespace)?.name;
        let api = Api::<JobTopology>::namespaced(client, &namespace);
        let object = get(&api, name).await?;
        object.with_context(|| format!("the JobTopology {name} has just been deleted"))
    })
}

/// A JobTopology's name, and what it is about.
struct Job {
    namespace: String,
    name: String,
    workload: Workload,
}

impl Job {
    fn fits(&self, given: &str) -> bool {
        let is_own_name = |name: &str| self.name.eq_ignore_ascii_case(name);
        let is_workload = |name: &str| self.workload.name.eq_ignore_ascii_case(name);
        match given.split_once('/') {
            None => is_own_name(given) || is_workload(given),
            Some((kind, name)) => match kind.to_ascii_lowercase().as_str() {
                kind if OWN_KINDS.contains(&kind) => is_own_name(name),
                kind => is_of_kind(&self.workload, kind) && is_workload(name),
            },
        }
    }

    /// A name that fits it and no other of `jobs`.
    fn unique_name(&self, jobs: &[Self]) -> String {
        let short = reference(&self.workload);
        match jobs.iter().filter(|job| job.fits(&short)).count() {
            1 => short,
            _ => format!("jobtopology/{} ({})", self.name, self.workload.group),
        }
    }
}

/// The one namespace in which the name fits.
fn home(jobs: &[Job], given: &str) -> Result<String> {
    let mut namespaces = Vec::from_iter(
        jobs.iter()
            .filter(|job| job.fits(given))
            .map(|job| job.namespace.clone()),
    );
    namespaces.dedup();
    if namespaces.len() > 1 {
        return Err(in_several(given, &namespaces));
    }
    namespaces.pop().with_context(|| {
        format!("no namespace has a JobTopology for {given}; `kubectl topo job -A` lists them")
    })
}

fn choose<'a>(jobs: &'a [Job], given: &str, namespace: &str) -> Result<&'a Job> {
    // The views of earlier workloads of one name have a time behind the name of the current one's.
    let mut fitting = Vec::from_iter(jobs.iter().filter(|job| job.fits(given)));
    fitting.sort_by_key(|job| (&job.workload, job.name.len(), Reverse(&job.name)));
    fitting.dedup_by_key(|job| &job.workload);
    fitting.sort_by_key(|job| &job.name);
    match &fitting[..] {
        [only] => Ok(only),
        [] => {
            // The name may be right and the kind wrong.
            let name = given
                .rsplit('/')
                .next()
                .unwrap_or(given)
                .to_ascii_lowercase();
            let mut others = Vec::from_iter(jobs.iter().map(|job| reference(&job.workload)));
            others.sort_by_key(|other| !other.contains(&name));
            bail!(
                "there is no JobTopology for {given} in namespace {namespace}: the workload may \
                 have no pod that asks for GPUs, or be part of a larger one; {}",
                namespace_has(&others)
            )
        }
        several => bail!(
            "{given} fits {} workloads in namespace {namespace}; name one: {}",
            several.len(),
            join(several.iter().map(|job| job.unique_name(jobs)), " or ")
        ),
    }
}

/// Only what a choice needs is read, so that no other job's members can be in the way.
#[derive(Deserialize)]
struct Item {
    metadata: ObjectMeta,
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Status {
    workload: Workload,
}

async fn list(client: &Client, url: &str) -> Result<Vec<Job>> {
    let job = |item: Item| {
        Some(Job {
            namespace: item.metadata.namespace?,
            name: item.metadata.name?,
            workload: item.status?.workload,
        })
    };
    let mut jobs = Vec::new();
    for_each(client, url, |item| jobs.extend(job(item)))
        .await?
        .ok_or_else(|| undefined("JobTopology"))?;
    Ok(jobs)
}
