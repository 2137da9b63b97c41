//! Lists of jobs, nodes and pods.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use topo_api::{Column, GpuStatus, Listing, Order, Page, Row, Scope};
use topo_collectives::verdict::Verdict;
use topo_topology::Code;
use topo_topology::alignment::Alignment;
use topo_topology::samples::GpuState;

use super::node::{Node, is_serious};
use super::search::Words;
use super::{QueryContext, Refusal};
use crate::records::{Key, StoredJob};

const MAX_ROWS: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Job,
    Node,
    Pod,
}

impl QueryContext<'_> {
    pub fn list(
        &self,
        kind: Kind,
        query: &str,
        order: &Order,
        page: &Page,
    ) -> Result<Listing, Refusal> {
        let words = Words::new(query)?;
        let may_read = |key: &Key| self.allowed.includes(&key.namespace);
        let nodes = self.nodes(&Scope::default())?;
        let mut rows: Vec<Row> = match kind {
            Kind::Job => self
                .model
                .jobs()
                .filter(|(key, _)| may_read(key))
                .map(|(key, job)| self.job_row(key, job))
                .collect(),
            Kind::Node => nodes.iter().map(|node| self.node_row(node)).collect(),
            Kind::Pod => self
                .model
                .gpu_pods()
                .filter(|key| may_read(key))
                .filter_map(|key| self.pod_row(key))
                .collect(),
        };
        let idle = idle_percents(kind, &nodes);
        for row in &mut rows {
            row.idle_percent = idle
                .get(&(row.namespace.as_deref().unwrap_or_default(), &*row.name))
                .copied();
        }
        rows.retain(|row| words.are_in(&texts(row)));
        rows.sort_unstable_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        sort(&mut rows, order);
        let (offset, limit) = (
            page.offset.unwrap_or(0),
            page.limit.unwrap_or(MAX_ROWS).min(MAX_ROWS),
        );
        Ok(Listing {
            total: rows.len(),
            rows: rows.into_iter().skip(offset).take(limit).collect(),
        })
    }

    fn job_row(&self, key: &Key, job: &StoredJob) -> Row {
        let codes = BTreeSet::from_iter(job.trouble.findings.iter().map(|it| it.code.clone()));
        let verdict = job
            .verdict
            .and_then(|(phase, _)| phase.worst_verdict(&job.trouble.verdicts));
        Row {
            namespace: Some(key.namespace.to_string()),
            name: key.name.to_string(),
            phase: job.verdict.map(|(phase, _)| phase.to_string()),
            alignment: job.verdict.map(|(_, alignment)| alignment),
            verdict: verdict.map(|it| it.kind.to_string()),
            pods: Some(job.members),
            gpus: job.gpus,
            findings: codes.into_iter().collect(),
            ..Row::default()
        }
    }

    fn node_row(&self, node: &Node) -> Row {
        let statuses = Vec::from_iter(node.gpus().map(|gpu| node.status(gpu)));
        let mut codes = BTreeSet::from_iter(node.gpus().flat_map(|gpu| node.codes(gpu)));
        codes.extend(
            statuses
                .iter()
                .filter_map(|it| Some(it.out_of_service.as_deref()?.to_owned())),
        );
        codes.extend((!node.report.is_current).then(|| Code::NodeStale.name()));
        let own = node
            .report
            .topology
            .machine
            .findings
            .iter()
            .filter(|it| is_serious(it) && !self.allowed.is_restricted());
        codes.extend(own.map(|it| it.code.clone()));
        let count = |is_it: fn(&&GpuStatus) -> bool| statuses.iter().filter(is_it).count() as u32;
        Row {
            name: node.name.to_owned(),
            model: node.gpus().find_map(|gpu| gpu.model.clone()),
            leaf_group: self.model.leaf_group(node.name).map(str::to_owned),
            gpus: statuses.len() as u32,
            free_gpus: Some(count(|it| {
                it.state == GpuState::Free && !it.not_offered && it.out_of_service.is_none()
            })),
            abnormal_gpus: Some(count(|it| it.state == GpuState::Abnormal)),
            findings: codes.into_iter().collect(),
            ..Row::default()
        }
    }

    pub(super) fn pod_row(&self, key: &Key) -> Option<Row> {
        let (pod, share, job) = (
            self.model.pod(key)?,
            self.model.share(key),
            self.model.job_of(key),
        );
        let trouble = job
            .as_ref()
            .and_then(|job| Some(&self.model.job(job)?.trouble));
        let names_it = |it: &&Verdict| {
            it.is_open()
                && it
                    .culprits
                    .iter()
                    .any(|it| it.pod.as_deref() == Some(&key.name))
        };
        let verdict = trouble
            .into_iter()
            .flat_map(|it| &it.verdicts)
            .filter(names_it)
            .map(|it| it.kind)
            .min();
        let own = share
            .into_iter()
            .flat_map(|share| &share.findings)
            .map(|it| &it.code);
        let caused = trouble
            .and_then(|it| it.causes.get(&*key.name))
            .into_iter()
            .flatten();
        Some(Row {
            namespace: Some(key.namespace.to_string()),
            name: key.name.to_string(),
            job: job.map(|job| job.name.to_string()),
            node: pod.node.as_deref().map(str::to_owned),
            phase: Some(pod.phase.to_string()),
            alignment: share.map(|share| share.alignment),
            verdict: verdict.map(|kind| kind.to_string()),
            gpus: share.map_or(0, |share| share.gpus),
            findings: BTreeSet::from_iter(own.chain(caused).cloned())
                .into_iter()
                .collect(),
            ..Row::default()
        })
    }
}

/// By the namespace and name of each job, node or pod.
fn idle_percents<'a>(kind: Kind, nodes: &[Node<'_, 'a>]) -> HashMap<(&'a str, &'a str), u8> {
    let mut busy = HashMap::<_, (f32, f32)>::new();
    for (node, holder) in nodes
        .iter()
        .flat_map(|node| node.holders().map(move |holder| (node, holder)))
    {
        let row = match (kind, holder.job) {
            (Kind::Job, Some((job, _))) => (holder.namespace, &*job.name),
            (Kind::Job, None) => continue,
            (Kind::Node, _) => ("", node.name),
            (Kind::Pod, _) => (holder.namespace, holder.name),
        };
        for percent in node
            .gpus_of(holder)
            .filter_map(|gpu| node.pace(gpu, holder).percent)
        {
            let (sum, count) = busy.entry(row).or_default();
            (*sum, *count) = (*sum + percent, *count + 1.0);
        }
    }
    busy.into_iter()
        .map(|(row, (sum, count))| (row, (100.0 - sum / count).round() as u8))
        .collect()
}

fn texts(row: &Row) -> Vec<String> {
    let Row {
        namespace,
        job,
        node,
        model,
        leaf_group,
        phase,
        verdict,
        ..
    } = row;
    let texts = [namespace, job, node, model, leaf_group, phase, verdict]
        .into_iter()
        .flatten();
    let texts = texts
        .chain([&row.name])
        .chain(&row.findings)
        .map(|text| text.to_lowercase());
    texts
        .chain(row.alignment.map(|it| it.to_string().to_lowercase()))
        .collect()
}

/// A row that lacks the value comes last, in either direction.
fn sort(rows: &mut [Row], order: &Order) {
    fn by<K: Ord>(rows: &mut [Row], order: &Order, key: impl Fn(&Row) -> Option<K>) {
        match order.descending {
            Some(true) => rows.sort_by_cached_key(|row| Reverse(key(row))),
            _ => rows.sort_by_cached_key(|row| key(row).ok_or(())),
        }
    }
    match order.sort {
        None => rows.sort_by_cached_key(urgency),
        Some(Column::Name) => by(rows, order, |row| {
            Some((row.namespace.clone(), row.name.clone()))
        }),
        Some(Column::Phase) => by(rows, order, |row| row.phase.clone()),
        Some(Column::Alignment) => by(rows, order, |row| row.alignment),
        Some(Column::Verdict) => by(rows, order, |row| row.verdict.clone()),
        Some(Column::Model) => by(rows, order, |row| row.model.clone()),
        Some(Column::LeafGroup) => by(rows, order, |row| row.leaf_group.clone()),
        Some(Column::Job) => by(rows, order, |row| row.job.clone()),
        Some(Column::Node) => by(rows, order, |row| row.node.clone()),
        Some(Column::Pods) => by(rows, order, |row| row.pods),
        Some(Column::Gpus) => by(rows, order, |row| Some(row.gpus)),
        Some(Column::FreeGpus) => by(rows, order, |row| row.free_gpus),
        Some(Column::AbnormalGpus) => by(rows, order, |row| row.abnormal_gpus),
        Some(Column::IdlePercent) => by(rows, order, |row| row.idle_percent),
    }
}

/// What has ended comes after all that has not.
fn urgency(row: &Row) -> impl Ord + use<> {
    let has_ended = !matches!(row.phase.as_deref(), None | Some("Pending" | "Running"));
    (
        has_ended,
        row.verdict.is_none(),
        Reverse(row.abnormal_gpus),
        row.alignment.unwrap_or(Alignment::Unknown),
        row.findings.is_empty(),
    )
}
