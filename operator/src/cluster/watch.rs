//! Follows every kind that the model needs, and passes on only its records.

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::StreamExt;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ApiResource;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, ResourceExt};
use tokio::sync::mpsc;
use tokio::time::sleep;
use topo_crds::{JobTopology, NodeTopology, PodTopology};
use topo_topology::printable;
use tracing::warn;

use super::lenient::Lenient;
use crate::metrics::Metrics;
use crate::records::{
    Change, Fields, Key, MetadataFields, Place, PodRecord, Report, StoredJob, StoredPod, Update,
};
use crate::settings::Settings;
use crate::workload::{Link, LinkKind};

/// A page is in memory whole, several times over, and a node's report can be 100 KiB.
const PAGE_SIZE: u32 = 200;
/// How often a kind that the cluster lacks is looked for.
const ABSENCE: Duration = Duration::from_secs(15);

pub async fn watch_all(
    client: Client,
    settings: &Settings,
    metrics: &Metrics,
    updates: mpsc::Sender<Update>,
) -> Result<()> {
    let watch = |resource| Watch {
        client: &client,
        metrics,
        updates: &updates,
        resource,
        is_optional: false,
    };
    let links = LinkKind::ALL.map(|kind| {
        let watch = Watch {
            is_optional: kind.is_optional(),
            ..watch(kind.resource())
        };
        let record = move |fields: MetadataFields| Link::new(kind, &fields.metadata);
        watch.run(record, move |change| Update::Link(kind, change))
    });
    let place = |fields: MetadataFields| Place::new(&fields.metadata, &settings.domain_labels);
    tokio::try_join!(
        watch(ApiResource::erase::<Pod>(&()))
            .run(|fields| PodRecord::new(fields, settings), Update::Pod),
        watch(ApiResource::erase::<Node>(&())).run(place, Update::Place),
        watch(ApiResource::erase::<NodeTopology>(&())).run(Report::new, Update::Report),
        watch(ApiResource::erase::<PodTopology>(&()))
            .run(|fields| Some(StoredPod::read(&fields)), Update::PodView),
        watch(ApiResource::erase::<JobTopology>(&()))
            .run(|fields| Some(StoredJob::read(&fields)), Update::JobView),
        try_join_all(links),
    )?;
    Ok(())
}

struct Watch<'a> {
    client: &'a Client,
    metrics: &'a Metrics,
    updates: &'a mpsc::Sender<Update>,
    resource: ApiResource,
    is_optional: bool,
}

impl Watch<'_> {
    async fn run<F: Fields, T>(
        self,
        record: impl Fn(F) -> Option<T>,
        wrap: impl Fn(Change<T>) -> Update,
    ) -> Result<()> {
        let send = async |change| self.updates.send(wrap(change)).await;
        let kind = &self.resource.kind;
        loop {
            let api = Api::<Lenient<F>>::all_with(self.client.clone(), &self.resource);
            let config = watcher::Config::default().page_size(PAGE_SIZE);
            let mut events = pin!(watcher(api, config).default_backoff());
            let mut listed = HashSet::new();
            loop {
                let Some(event) = events.next().await else {
                    bail!("the watch on {kind} has ended");
                };
                match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(object)) => {
                        let change = self.change(object, None, &record);
                        if let Change::Put(key, ..) | Change::Malformed(key) = &change {
                            listed.insert(key.clone());
                            send(change).await?;
                        }
                    }
                    Ok(Event::InitDone) => {
                        send(Change::Listed(std::mem::take(&mut listed))).await?
                    }
                    Ok(Event::Apply(object)) => {
                        let version = version(&object);
                        send(self.change(object, version, &record)).await?;
                    }
                    Ok(Event::Delete(object)) => {
                        send(Change::Gone(key(&object), version(&object))).await?
                    }
                    Err(error) => {
                        if !(self.is_optional && is_absence(&error)) {
                            warn!("cannot watch {kind}: {error}");
                            self.metrics.watch_failed(kind);
                        }
                        // An add-on that is missing or broken must not hold up all else.
                        if self.is_optional
                            && (is_absence(&error)
                                || matches!(error, watcher::Error::InitialListFailed(_)))
                        {
                            break;
                        }
                    }
                }
            }
            send(Change::Listed(HashSet::new())).await?;
            sleep(ABSENCE).await;
        }
    }

    fn change<F: Fields, T>(
        &self,
        object: Lenient<F>,
        version: Option<u64>,
        record: impl Fn(F) -> Option<T>,
    ) -> Change<T> {
        let (key, kind) = (key(&object), &self.resource.kind);
        match object.fields.map(record) {
            Ok(Some(record)) => Change::Put(key, version, record),
            Ok(None) => Change::Gone(key, version),
            Err(cause) => {
                let cause: String = printable(&cause).chars().take(200).collect();
                warn!("{kind} {key} is malformed, and is passed over: {cause}");
                self.metrics.malformed(kind);
                Change::Malformed(key)
            }
        }
    }
}

fn key<F: Fields>(object: &Lenient<F>) -> Key {
    Key::new(
        object.metadata.namespace.as_deref().unwrap_or_default(),
        &object.name_any(),
    )
}

fn version<F: Fields>(object: &Lenient<F>) -> Option<u64> {
    object.metadata.resource_version.as_ref()?.parse().ok()
}

fn is_absence(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    matches!(error, InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status)) if status.code == 404)
}
