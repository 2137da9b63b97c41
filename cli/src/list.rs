//! `kubectl topo pod` and `kubectl topo job` without a name.

use anyhow::Result;
use k8s_openapi::NamespaceResourceScope;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use topo_crds::{JobTopology, PodTopology};

use crate::cluster::{Namespace, for_each};
use crate::find::undefined;
use crate::output::{Format, Row, optional, table, verdict};
use crate::workload::reference;

pub fn pods(namespace: &Namespace, format: Option<Format>) -> Result<String> {
    list(namespace, format, |pod: &PodTopology| {
        let status = pod.status.as_ref()?;
        Some(vec![
            ("POD", pod.name_any()),
            ("NODE", status.node.clone()),
            ("GPUS", optional(status.summary.gpus)),
            ("RAILS", optional(status.summary.rails.as_ref())),
            (
                "ALIGNMENT",
                verdict(status.view.alignment, status.summary.reason.as_deref()),
            ),
        ])
    })
}

pub fn jobs(namespace: &Namespace, format: Option<Format>) -> Result<String> {
    list(namespace, format, |job: &JobTopology| {
        let status = job.status.as_ref()?;
        Some(vec![
            ("WORKLOAD", reference(&status.workload)),
            ("MEMBERS", status.summary.members.to_string()),
            ("NODES", status.summary.nodes.to_string()),
            ("GPUS", optional(status.summary.gpus)),
            (
                "ALIGNMENT",
                verdict(status.alignment, status.summary.reason.as_deref()),
            ),
            ("VERDICT", optional(status.summary.verdict.as_ref())),
        ])
    })
}

fn list<K>(
    namespace: &Namespace,
    format: Option<Format>,
    row: impl Fn(&K) -> Option<Row>,
) -> Result<String>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Serialize + DeserializeOwned,
{
    namespace.survey(async |client, scope| {
        let (mut rows, mut items) = (Vec::new(), Vec::new());
        let take = |mut object: K| match format {
            Some(_) => {
                object.meta_mut().managed_fields = None;
                items.push(object);
            }
            None => {
                let place = (
                    "NAMESPACE",
                    optional(object.namespace().filter(|_| scope.is_none())),
                );
                rows.extend(row(&object).map(|row| [vec![place], row].concat()));
            }
        };
        for_each(&client, &K::url_path(&(), scope), take)
            .await?
            .ok_or_else(|| undefined(&K::kind(&())))?;
        match (format, scope) {
            (Some(format), _) => {
                format.write(&json!({"apiVersion": "v1", "kind": "List", "items": items}))
            }
            _ if !rows.is_empty() => table(&rows),
            (_, Some(name)) => Ok(format!(
                "Nothing in namespace {name} asks for GPUs; -A lists every namespace.\n"
            )),
            (_, None) => Ok("Nothing in the cluster asks for GPUs.\n".to_owned()),
        }
    })
}
