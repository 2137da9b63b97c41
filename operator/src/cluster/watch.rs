//! Follows every kind that the model and the survey need, and passes on only its records.

use std::cell::Cell;
use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node, Pod};
use kube::api::ApiResource;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, ResourceExt};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use topo_common::Backoff;
use topo_crds::{JobTopology, NodeTopology, PodTopology};
use topo_topology::printable;
use tracing::warn;

use super::claims::dra_kind;
use super::lenient::Lenient;
use super::vendors::{DaemonSetFields, Survey, operator_kinds};
use crate::metrics::Metrics;
use crate::records::{
    Change, ClaimTemplate, Fields, Key, MetadataFields, NodeFields, NodeRecord, NodeReport,
    PodRecord, RemediationState, StoredJob, StoredPod, Update, WorkloadFields, declines_eviction,
};
use crate::settings::Settings;
use crate::workload::{OwnerKind, OwnerRecord};

/// A page is in memory whole, several times over, and a node's report can be 100 KiB.
const PAGE_SIZE: u32 = 100;
/// Past the API server's own limit of a minute.
const PAGE_TIMEOUT: Duration = Duration::from_secs(90);
const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
/// How many failures in a row are no longer a passing trouble.
const PERSISTENT_FAILURES: u32 = 5;
/// How often a kind that the cluster lacks is looked for.
const ABSENCE: Duration = Duration::from_secs(15);

pub async fn watch_all(
    client: Client,
    settings: &Settings,
    metrics: &Metrics,
    survey: &Survey,
    updates: mpsc::Sender<Update>,
) -> Result<()> {
    let watch = |resource, is_optional| Watch {
        client: &client,
        metrics,
        resource,
        is_optional,
        only: None,
        has_listed: Cell::new(false),
    };
    let send = &async |update| anyhow::Ok(updates.send(update).await?);
    let owners = OwnerKind::ALL.map(async |kind| {
        let watch = watch(kind.resource(), kind.is_optional());
        let send = async |change| send(Update::OwnerRecord(kind, change)).await;
        match kind.has_size() {
            true => watch.run(|it: WorkloadFields| it.record(kind), send).await,
            false => {
                watch
                    .run(
                        |it: MetadataFields| OwnerRecord::new(kind, &it.metadata, None),
                        send,
                    )
                    .await
            }
        }
    });
    let vendor_operators = operator_kinds().map(|resource| {
        let (kind, words) = (resource.kind.clone(), format!("the {}", resource.kind));
        watch(resource, true).run(
            move |_: MetadataFields| Some(words.clone()),
            async move |change| {
                survey.update(&kind, change);
                Ok(())
            },
        )
    });
    let daemon_sets = watch(ApiResource::erase::<DaemonSet>(&()), false).run(
        |fields: DaemonSetFields| fields.allocates_gpus().then(|| "the DaemonSet".to_owned()),
        async |change| {
            survey.update("DaemonSet", change);
            Ok(())
        },
    );
    let nodes =
        watch(ApiResource::erase::<Node>(&()), false).run(Some::<NodeFields>, async |change| {
            let words =
                |node: &NodeFields| Some(format!("{} on the node", node.vendor_resource()?));
            survey.update("Node", change.filter_map(words));
            send(Update::Node(
                change.filter_map(|node| Some(NodeRecord::new(node))),
            ))
            .await
        });
    let state = Watch {
        only: Some(Key::new(
            &settings.namespace,
            &settings.remediation.remediation_state,
        )),
        ..watch(ApiResource::erase::<ConfigMap>(&()), false)
    };
    tokio::try_join!(
        state.run(RemediationState::new, async |change| send(
            Update::RemediationState(change)
        )
        .await),
        watch(ApiResource::erase::<Namespace>(&()), false).run(
            |it: MetadataFields| declines_eviction(&it.metadata).then_some(()),
            async |change| send(Update::Namespace(change)).await
        ),
        watch(ApiResource::erase::<Pod>(&()), false).run(
            |fields| PodRecord::new(fields, settings),
            async |change| send(Update::Pod(change)).await
        ),
        nodes,
        watch(dra_kind("ResourceClaimTemplate"), true).run(ClaimTemplate::new, async |change| {
            send(Update::ClaimTemplate(change)).await
        }),
        watch(ApiResource::erase::<NodeTopology>(&()), false).run(
            NodeReport::new,
            async |change| send(Update::NodeReport(change)).await
        ),
        watch(ApiResource::erase::<PodTopology>(&()), false).run(
            |fields| Some(StoredPod::read(&fields)),
            async |change| send(Update::PodView(change)).await
        ),
        watch(ApiResource::erase::<JobTopology>(&()), false).run(
            |fields| Some(StoredJob::read(&fields)),
            async |change| send(Update::JobView(change)).await
        ),
        try_join_all(owners),
        daemon_sets,
        try_join_all(vendor_operators),
    )?;
    Ok(())
}

struct Watch<'a> {
    client: &'a Client,
    metrics: &'a Metrics,
    resource: ApiResource,
    is_optional: bool,
    /// The one object to follow, if not all.
    only: Option<Key>,
    has_listed: Cell<bool>,
}

/// Why a watch was given up.
enum End {
    /// The cluster has no such kind.
    Absent,
    Failed(String),
}

impl Watch<'_> {
    async fn run<F: Fields, T>(
        self,
        record: impl Fn(F) -> Option<T>,
        send: impl AsyncFn(Change<T>) -> Result<()>,
    ) -> Result<()> {
        let mut backoff = RETRY;
        loop {
            match self.follow(&record, &send, &mut backoff).await? {
                End::Absent => {
                    send(Change::Listed(HashSet::new())).await?;
                    sleep(ABSENCE).await;
                }
                End::Failed(cause) => {
                    // An add-on that is broken must not keep the operator from starting.
                    if self.is_optional
                        && backoff.failures() == PERSISTENT_FAILURES
                        && !self.has_listed.get()
                    {
                        send(Change::Listed(HashSet::new())).await?;
                    }
                    self.back_off(&cause, &mut backoff).await;
                }
            }
        }
    }

    /// Lists the kind and watches it. The library's own backoff would not do: it starts afresh with
    /// each try at a list.
    async fn follow<F: Fields, T>(
        &self,
        record: impl Fn(F) -> Option<T>,
        send: impl AsyncFn(Change<T>) -> Result<()>,
        backoff: &mut Backoff,
    ) -> Result<End> {
        let (client, config) = (
            self.client.clone(),
            watcher::Config::default().page_size(PAGE_SIZE),
        );
        let mut events = pin!(match &self.only {
            None => watcher(Api::<Lenient<F>>::all_with(client, &self.resource), config),
            Some(key) => watcher(
                Api::namespaced_with(client, &key.namespace, &self.resource),
                config.fields(&format!("metadata.name={}", key.name))
            ),
        });
        let mut listing: Option<HashSet<Key>> = None;
        loop {
            // The library puts a time limit only on watches.
            let limit = if listing.is_some() {
                PAGE_TIMEOUT
            } else {
                Duration::MAX
            };
            let Ok(Some(event)) = timeout(limit, events.next()).await else {
                return Ok(End::Failed("no answer".into()));
            };
            match event {
                Ok(Event::Init) => listing = Some(HashSet::new()),
                Ok(Event::InitApply(object)) => {
                    let change = self.change(object, None, &record);
                    if let Change::Put(key, ..) | Change::Malformed(key) = &change {
                        listing.get_or_insert_default().insert(key.clone());
                        send(change).await?;
                    }
                }
                Ok(Event::InitDone) => {
                    self.has_listed.set(true);
                    backoff.reset();
                    send(Change::Listed(listing.take().unwrap_or_default())).await?;
                }
                Ok(Event::Apply(object)) => {
                    backoff.reset();
                    let version = version(&object);
                    send(self.change(object, version, &record)).await?;
                }
                Ok(Event::Delete(object)) => {
                    send(Change::Gone(key(&object), version(&object))).await?
                }
                Err(error) if self.is_optional && is_absence(&error) => return Ok(End::Absent),
                Err(error) if listing.is_some() => return Ok(End::Failed(error.to_string())),
                // The library goes on from where it was, or lists again if it must.
                Err(error) => self.back_off(&error.to_string(), backoff).await,
            }
        }
    }

    async fn back_off(&self, cause: &str, backoff: &mut Backoff) {
        warn!("cannot watch {}: {cause}", self.resource.kind);
        self.metrics.watch_failed(&self.resource.kind);
        sleep(backoff.fail_with_jitter()).await;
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

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use axum::Router;
    use axum::http::StatusCode;
    use tokio::time::Instant;

    use super::*;

    /// The seconds between the tries at listing Nodes in five minutes, if no list gets more than `answer`.
    async fn pauses(answer: Option<StatusCode>) -> Vec<u64> {
        let tries = Arc::new(Mutex::new(Vec::new()));
        let log = tries.clone();
        let list = async move || {
            log.lock().unwrap().push(Instant::now());
            match answer {
                Some(status) => status,
                None => std::future::pending().await,
            }
        };
        let server = Router::new().route("/api/v1/nodes", axum::routing::get(list));
        let (sender, _updates) = mpsc::channel(1000);
        let (settings, metrics) = (Settings::default(), Metrics::default());
        let survey = Survey::default();
        let watches = watch_all(
            Client::new(server, "topo"),
            &settings,
            &metrics,
            &survey,
            sender,
        );
        assert!(timeout(Duration::from_secs(300), watches).await.is_err());
        let tries = tries.lock().unwrap();
        Vec::from_iter(tries.windows(2).map(|pair| (pair[1] - pair[0]).as_secs()))
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_that_fails_is_tried_ever_more_seldom() {
        let pauses = pauses(Some(StatusCode::INTERNAL_SERVER_ERROR)).await;
        assert!(pauses[0] <= 1 && pauses.len() > 8, "{pauses:?}");
        assert!(
            pauses[5..].iter().all(|pause| (15..=30).contains(pause)),
            "{pauses:?}"
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_that_hangs_is_given_up() {
        let pauses = pauses(None).await;
        assert_eq!(pauses.len(), 3);
        assert!(
            pauses.iter().all(|pause| (90..=94).contains(pause)),
            "{pauses:?}"
        );
    }

    #[tokio::test(start_paused = true)]
    async fn the_survey_finds_a_vendors_resource_though_optional_kinds_are_absent_or_broken() {
        use axum::routing::get;
        use serde_json::json;

        let list = |items: serde_json::Value| {
            get(async move |uri: axum::http::Uri| {
                if uri
                    .query()
                    .is_some_and(|query| query.contains("watch=true"))
                {
                    std::future::pending::<()>().await;
                }
                axum::Json(json!({"metadata": {"resourceVersion": "1"}, "items": items}))
            })
        };
        let node = |name, count| json!({"metadata": {"name": name}, "status": {"capacity": {"nvidia.com/gpu": count}}});
        let server = Router::new()
            .route(
                "/api/v1/nodes",
                list(json!([node("a", "0"), node("b", "8")])),
            )
            .route("/apis/apps/v1/daemonsets", list(json!([])))
            .route(
                "/apis/nvidia.com/v1/clusterpolicies",
                get(StatusCode::FORBIDDEN),
            );
        let (sender, _updates) = mpsc::channel(1000);
        let (settings, metrics, survey) = Default::default();
        let watches = watch_all(
            Client::new(server, "topo"),
            &settings,
            &metrics,
            &survey,
            sender,
        );
        assert!(timeout(Duration::from_secs(60), watches).await.is_err());
        let found = survey.result().borrow().clone().unwrap().found;
        assert_eq!(found.as_deref(), Some("nvidia.com/gpu on the node b"));
    }
}
