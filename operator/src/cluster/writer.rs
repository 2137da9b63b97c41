//! Carries out the model's writes.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Event};
use k8s_openapi::jiff::Timestamp;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions,
};
use kube::core::Status;
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use serde_json::json;
use topo_crds::{
    Announcement, Condition, JobPhase, JobTopology, NodeTopology, Owner, PodTopology, STALE,
};
use tracing::warn;

use super::{Evictor, gates};
use crate::model::{Action, Subject, Write};

const MANAGER: &str = "topo-operator";
/// What a manager leaves out of an apply is removed, so the mark `Stale` and the wiring each need one.
const FABRIC_MANAGER: &str = "topo-operator-fabric";
/// Within it the client waits and tries again as `Retry-After` says, and so holds up other writes.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub enum Failure {
    /// The API server will not take this write.
    Refused(String),
    /// It is overloaded or out of reach, for this write and all others.
    Unavailable(String),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if concerns_only_the_write(&status) => {
                Self::Refused(status.message)
            }
            error => Self::Unavailable(error.to_string()),
        }
    }
}

/// A 500 comes from etcd's troubles, but also from one namespace's broken admission webhook.
fn concerns_only_the_write(status: &Status) -> bool {
    match status.code {
        401 | 429 => false,
        500 if status.message.contains("failed calling webhook") => true,
        500 => !["etcd", "rpc error", "deadline exceeded"]
            .iter()
            .any(|sign| status.message.contains(sign)),
        code => code < 500,
    }
}

pub struct Writer {
    client: Client,
    evictor: Evictor,
}

impl Writer {
    pub fn new(client: Client, evictor: Evictor) -> Self {
        Self { client, evictor }
    }

    /// Returns the version that the write gave its object.
    pub async fn write(&self, write: &Write) -> Result<Option<u64>, Failure> {
        let answer = tokio::time::timeout(TIMEOUT, self.send(write)).await;
        let version = answer.map_err(|_| Failure::Unavailable("no answer".into()))??;
        Ok(version.and_then(|version| version.parse().ok()))
    }

    async fn send(
        &self,
        Write {
            subject, action, ..
        }: &Write,
    ) -> Result<Option<String>, Failure> {
        let (api, name) = (self.api(subject), &*subject.key().name);
        let apply = PatchParams::apply(MANAGER).force();
        let merge = PatchParams {
            field_manager: Some(MANAGER.into()),
            ..PatchParams::default()
        };
        match action {
            Action::PutPod(view, news) => {
                let put = patch(&api, name, &apply, Patch::Apply(view));
                self.with_events(news.iter().map(|news| event(news, None)).collect(), put)
                    .await
            }
            Action::PutJob(view, news) => {
                let owners = view.owners();
                let put = patch(&api, name, &apply, Patch::Apply(view));
                self.with_events(
                    news.iter()
                        .map(|news| event(news, owners.first()))
                        .collect(),
                    put,
                )
                .await
            }
            Action::Finish(verdicts) => {
                let verdicts = Some(verdicts).filter(|all| !all.is_empty());
                let status = json!({"status": {"phase": JobPhase::Finished, "verdicts": verdicts}});
                patch(&api, name, &merge, Patch::Merge(status)).await
            }
            Action::Archive(copy, version) => {
                patch(&api, &copy.name_any(), &apply, Patch::Apply(copy)).await?;
                delete(&api, name, *version).await
            }
            Action::Delete(version) => delete(&api, name, *version).await,
            Action::MarkStale(is_stale) => {
                // Applying no condition takes this writer's away, and leaves the agent's.
                let mut object = json!(NodeTopology::new(name, None));
                object["status"] =
                    json!({"conditions": Vec::from_iter(is_stale.then(stale_condition))});
                api.patch_status(name, &apply, &Patch::Apply(object))
                    .await?;
                Ok(None)
            }
            Action::Reserve(reservations) => {
                let all = Some(reservations).filter(|all| !all.is_empty());
                api.patch_status(
                    name,
                    &merge,
                    &Patch::Merge(json!({"status": {"reservations": all}})),
                )
                .await?;
                Ok(None)
            }
            Action::PutWiring(wiring) => {
                let mut object = json!(NodeTopology::new(name, None));
                object["status"] = wiring
                    .as_ref()
                    .map_or(json!({}), |it| json!({"fabric": it}));
                api.patch_status(
                    name,
                    &PatchParams::apply(FABRIC_MANAGER).force(),
                    &Patch::Apply(object),
                )
                .await?;
                Ok(None)
            }
            Action::Release(release) => Ok(gates::release(&self.client, subject.key(), release)
                .await
                .map(|()| None)?),
            Action::Evict(uid) => self.evict(subject, uid, false).await,
            Action::TryEviction(uid) => self.evict(subject, uid, true).await,
            Action::EvictFor(_, news) => {
                self.with_events(
                    vec![event(news, None)],
                    self.evict(subject, &news.uid, false),
                )
                .await
            }
            Action::Announce(news) => {
                self.with_events(vec![event(news, None)], async { Ok(None) })
                    .await
            }
            Action::SetCondition(uid, condition) => {
                let change =
                    json!({"metadata": {"uid": uid}, "status": {"conditions": [condition]}});
                api.patch_status(name, &merge, &Patch::Strategic(change))
                    .await?;
                Ok(None)
            }
            Action::PutState(state, news) => {
                let about = Owner {
                    api_version: "v1".into(),
                    kind: "ConfigMap".into(),
                    name: name.into(),
                    uid: state.uid.clone(),
                };
                let put = patch(&api, name, &merge, Patch::Merge(state.patch()));
                self.with_events(
                    news.iter().map(|news| event(news, Some(&about))).collect(),
                    put,
                )
                .await
            }
        }
    }

    async fn evict(
        &self,
        pod: &Subject,
        uid: &str,
        is_trial: bool,
    ) -> Result<Option<String>, Failure> {
        self.evictor.evict(pod.key(), uid, is_trial).await?;
        Ok(None)
    }

    fn api(&self, subject: &Subject) -> Api<DynamicObject> {
        let client = self.client.clone();
        match subject {
            Subject::Gate(_) | Subject::Plan(_) | Subject::Remedy(_) => {
                gates::pods(&client, &subject.key().namespace)
            }
            Subject::RemediationState(key) => Api::namespaced_with(
                client,
                &key.namespace,
                &ApiResource::erase::<ConfigMap>(&()),
            ),
            Subject::Node(_) | Subject::Reservations(_) | Subject::Wiring(_) => {
                Api::all_with(client, &ApiResource::erase::<NodeTopology>(&()))
            }
            Subject::Pod(key) => Api::namespaced_with(
                client,
                &key.namespace,
                &ApiResource::erase::<PodTopology>(&()),
            ),
            Subject::Job(key) => Api::namespaced_with(
                client,
                &key.namespace,
                &ApiResource::erase::<JobTopology>(&()),
            ),
        }
    }

    /// An Event that is refused does not keep the view from being written. It gets a second try after the
    /// view, since an API server that has just started refuses everything until it has read its roles.
    async fn with_events<T>(
        &self,
        events: Vec<Event>,
        put: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let mut refused = Vec::new();
        for event in events {
            match self.create(&event).await {
                Err(Failure::Refused(_)) => refused.push(event),
                sent => sent?,
            }
        }
        let written = put.await?;
        for event in refused {
            if let Err(Failure::Refused(cause) | Failure::Unavailable(cause)) =
                self.create(&event).await
            {
                warn!("the Event {} is refused: {cause}", event.name_any());
            }
        }
        Ok(written)
    }

    async fn create(&self, event: &Event) -> Result<(), Failure> {
        let api = Api::namespaced(self.client.clone(), &event.namespace().unwrap_or_default());
        match api.create(&PostParams::default(), event).await {
            // An earlier try has sent it.
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            created => created.map(drop).map_err(Failure::from),
        }
    }
}

fn event(news: &Announcement, owner: Option<&Owner>) -> Event {
    let mut event = news.clone().event(MANAGER, None, Timestamp::now());
    if let Some(owner) = owner {
        event.involved_object.api_version = Some(owner.api_version.clone());
        event.involved_object.kind = Some(owner.kind.clone());
    }
    event
}

async fn patch(
    api: &Api<DynamicObject>,
    name: &str,
    params: &PatchParams,
    patch: Patch<impl Serialize + std::fmt::Debug>,
) -> Result<Option<String>, Failure> {
    Ok(api
        .patch_metadata(name, params, &patch)
        .await?
        .resource_version())
}

async fn delete(
    api: &Api<DynamicObject>,
    name: &str,
    version: Option<u64>,
) -> Result<Option<String>, Failure> {
    let unchanged = Preconditions {
        resource_version: version.map(|version| version.to_string()),
        uid: None,
    };
    match api
        .delete(name, &DeleteParams::default().preconditions(unchanged))
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        answer => Ok(answer.map(|_| None)?),
    }
}

fn stale_condition() -> Condition {
    let message = "Topo's pod on the node is not ready, so this status may be out of date.";
    Condition {
        last_transition_time: Some(format!("{:.0}", Timestamp::now())),
        ..Condition::new(STALE, true, "AgentNotReady", message)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};
    use std::time::Instant;

    use axum::http::{Method, StatusCode};
    use axum::{Json, Router};

    use super::*;
    use crate::records::Key;

    /// Whether a view with an Event gets written, and the requests, on a server that forbids some by their number.
    async fn put_pod(forbidden: &'static [usize]) -> (bool, String) {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        let answer = async move |method: Method| {
            let mut log = log.lock().unwrap();
            log.push(method.to_string());
            if forbidden.contains(&log.len()) {
                let refusal = Status::failure("forbidden", "").with_code(403);
                return (StatusCode::FORBIDDEN, Json(json!(refusal)));
            }
            (StatusCode::OK, Json(json!({"metadata": {}})))
        };
        let news = Announcement {
            namespace: Some("team".into()),
            name: "pod".into(),
            uid: "uid".into(),
            key: "key".into(),
            is_warning: true,
            reason: "Misaligned".into(),
            message: String::new(),
        };
        let write = Write {
            subject: Subject::Pod(Key::new("team", "pod")),
            action: Action::PutPod(PodTopology::new("pod", None).into(), Some(news.into())),
            planned: Instant::now(),
        };
        let client = Client::new(Router::new().fallback(answer), "topo");
        let writer = Writer::new(client.clone(), Evictor(client));
        let is_written = writer.write(&write).await.is_ok();
        (is_written, requests.lock().unwrap().join(" "))
    }

    #[tokio::test]
    async fn an_event_outlasts_a_starting_server_and_never_blocks_its_view() {
        assert_eq!(put_pod(&[]).await, (true, "POST PATCH".into()));
        assert_eq!(put_pod(&[1, 2]).await, (false, "POST PATCH".into()));
        assert_eq!(put_pod(&[1]).await, (true, "POST PATCH POST".into()));
        assert_eq!(put_pod(&[1, 3]).await, (true, "POST PATCH POST".into()));
    }

    #[test]
    fn only_the_servers_own_troubles_hold_up_other_writes() {
        for (code, message, is_own) in [
            (403, "the namespace is being terminated", true),
            (
                500,
                r#"failed calling webhook "a": context deadline exceeded"#,
                true,
            ),
            (500, "etcdserver: request timed out", false),
            (429, "too many requests", false),
            (503, "", false),
        ] {
            let status = Status::failure(message, "").with_code(code);
            assert_eq!(concerns_only_the_write(&status), is_own, "{message}");
        }
    }
}
