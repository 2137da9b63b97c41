//! Runs the Jobs of one round, and removes them.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, LogParams, PostParams,
};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use topo_crds::{INDEPENDENT_ANNOTATION, PLACEMENT};

use super::job::{self, Role};
use super::outcome::Outcome;
use super::rails::End;
use super::reservation::{RUN_LABEL, Reservation};
use crate::cluster::{TIMEOUT, for_each_of, found};

/// The chart has it.
const PRIORITY_CLASS: &str = "topo-verify";
const DEVICE_CLASS: &str = "gpu-nic-pair.topo.io";
const JOB_NAME_LABEL: &str = "batch.kubernetes.io/job-name";
/// For a pod to be made and get its node, and to leave it.
const SCHEDULING_TIME: Duration = Duration::from_secs(60);
/// With the pull of its image.
const START_TIME: Duration = Duration::from_secs(600);
/// The script gives each rail two minutes.
const RAIL_TIME: Duration = Duration::from_secs(130);
/// Matches that lack a pod. Kubernetes makes only some twenty pods a second.
const MAX_STARTING: usize = 100;
/// Of the API server, in a row. They take half a minute.
const MAX_RETRIES: u32 = 4;
const MAX_LOG_BYTES: i64 = 1 << 20;

pub struct Runner<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
    pub reservation: &'a Reservation,
    pub image: &'a str,
}

pub struct Match<'a> {
    pub sender: &'a End,
    pub receiver: &'a End,
    pub rails: &'a [u32],
}

pub enum Ending {
    Measured(BTreeMap<u32, Outcome>),
    /// One node's pod did not run to its end. It is the sender's if `is_sender`.
    Broken {
        is_sender: bool,
        obstacle: Obstacle,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Obstacle {
    /// Another pod has taken the node.
    Busy,
    Error(String),
}

struct Progress {
    /// Of the server's Job and the client's.
    names: [String; 2],
    /// When each was made.
    starts: [Option<Instant>; 2],
    /// Whether each has had a pod.
    is_seen: [bool; 2],
    ending: Option<Ending>,
}

#[derive(Debug, PartialEq)]
enum State<'a> {
    Waiting,
    /// With its address.
    Running(&'a str),
    Ended(&'a str),
    Broken(Obstacle),
}

impl Runner<'_> {
    /// `tell` is given the number of matches that have ended, whenever that grows.
    pub async fn play(
        &self,
        round: usize,
        matches: &[Match<'_>],
        mut tell: impl FnMut(usize),
    ) -> Result<Vec<Ending>> {
        let mut all = Vec::from_iter((0..matches.len()).map(|at| {
            Progress {
                names: ["server", "client"]
                    .map(|role| format!("{}-{round}-{at}-{role}", self.reservation.name)),
                starts: [None; 2],
                is_seen: [false; 2],
                ending: None,
            }
        }));
        let (mut ended, mut failures) = (0, 0);
        while ended < all.len() {
            match self.advance_all(&mut all, matches).await {
                Ok(()) => failures = 0,
                Err(error) if failures == MAX_RETRIES => return Err(error),
                Err(_) => {
                    failures += 1;
                    sleep(Duration::from_secs(1 << failures)).await;
                }
            }
            let before = std::mem::replace(
                &mut ended,
                all.iter().filter(|it| it.ending.is_some()).count(),
            );
            if ended > before {
                tell(ended);
            }
            // A list of many pods is no small thing.
            sleep(Duration::from_millis(500 + 2 * all.len() as u64)).await;
        }
        self.clear().await?;
        Ok(all.into_iter().filter_map(|it| it.ending).collect())
    }

    /// Deletes the run's Jobs, and waits a while for their pods to go.
    pub async fn clear(&self) -> Result<()> {
        found(
            self.api("batch", "Job")
                .delete_collection(&DeleteParams::background(), &self.own())
                .await,
        )?;
        let deadline = Instant::now() + SCHEDULING_TIME;
        while !self.pods().await?.is_empty() && Instant::now() < deadline {
            sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }

    async fn advance_all(&self, all: &mut [Progress], matches: &[Match<'_>]) -> Result<()> {
        let pods = self.pods().await?;
        let mut starting = 0;
        for (progress, own) in all
            .iter_mut()
            .zip(matches)
            .filter(|(it, _)| it.ending.is_none())
        {
            if progress.starts[0].is_none() && starting >= MAX_STARTING {
                continue;
            }
            let ending = timeout(TIMEOUT, self.advance(progress, own, &pods)).await;
            progress.ending = ending.context("the cluster does not answer")??;
            starting += usize::from(progress.is_seen != [true; 2]);
        }
        Ok(())
    }

    async fn advance(
        &self,
        progress: &mut Progress,
        own: &Match<'_>,
        pods: &HashMap<String, Pod>,
    ) -> Result<Option<Ending>> {
        let limit = START_TIME + RAIL_TIME * own.rails.len() as u32;
        // The server also waits for the client to start.
        let states = [(0, limit + START_TIME), (1, limit)].map(|(at, limit)| {
            let pod = pods.get(&progress.names[at]);
            progress.is_seen[at] |= pod.is_some();
            match pod {
                // It was preempted between two looks.
                None if progress.is_seen[at] => Some(State::Broken(Obstacle::Busy)),
                _ => progress.starts[at].map(|start| state(pod, start.elapsed(), limit)),
            }
        });
        let (at, role, end, other) = match states {
            [None, _] => (0, Role::Server, own.receiver, own.sender),
            [Some(State::Broken(obstacle)), _] => {
                return Ok(Some(Ending::Broken {
                    is_sender: false,
                    obstacle,
                }));
            }
            [_, Some(State::Broken(obstacle))] => {
                return Ok(Some(Ending::Broken {
                    is_sender: true,
                    obstacle,
                }));
            }
            [Some(State::Running(server) | State::Ended(server)), None] => {
                (1, client(server), own.sender, own.receiver)
            }
            [_, Some(State::Ended(_))] => {
                return self.read(&pods[&progress.names[1]], own).await.map(Some);
            }
            _ => return Ok(None),
        };
        let arguments = job::arguments(end, other, own.rails.iter().copied());
        self.start(
            &progress.names[at],
            &role,
            end,
            &arguments,
            limit + START_TIME,
        )
        .await?;
        progress.starts[at] = Some(Instant::now());
        Ok(None)
    }

    async fn start(
        &self,
        name: &str,
        role: &Role<'_>,
        end: &End,
        arguments: &[String],
        limit: Duration,
    ) -> Result<()> {
        let mut job = job::manifest(
            name,
            &json!({RUN_LABEL: self.reservation.name}),
            role,
            end,
            arguments,
            self.image,
        );
        // These two clear up after a run that is killed.
        job["spec"]["activeDeadlineSeconds"] = limit.as_secs().into();
        job["spec"]["ttlSecondsAfterFinished"] = limit.as_secs().into();
        let pod = &mut job["spec"]["template"];
        pod["metadata"]["annotations"] = json!({PLACEMENT: "off", INDEPENDENT_ANNOTATION: "true"});
        pod["spec"]["priorityClassName"] = PRIORITY_CLASS.into();
        if end.claims {
            let template = format!("{}-{}", self.reservation.name, end.pairs);
            pod["spec"]["resourceClaims"] =
                json!([{"name": "pairs", "resourceClaimTemplateName": template}]);
            pod["spec"]["containers"][0]["resources"] = json!({"claims": [{"name": "pairs"}]});
            let request = json!({"name": "pairs", "exactly": {"deviceClassName": DEVICE_CLASS, "count": end.pairs}});
            let template = json!({"metadata": {"name": template}, "spec": {"spec": {"devices": {"requests": [request]}}}});
            self.create("resource.k8s.io", "ResourceClaimTemplate", template)
                .await?;
        }
        self.create("batch", "Job", job).await
    }

    async fn read(&self, client: &Pod, own: &Match<'_>) -> Result<Ending> {
        let params = LogParams {
            limit_bytes: Some(MAX_LOG_BYTES),
            ..LogParams::default()
        };
        let log = found(
            Api::<Pod>::namespaced(self.client.clone(), self.namespace)
                .logs(&client.name_any(), &params)
                .await,
        );
        let cause = match log.map(|log| Outcome::all_in(&log.unwrap_or_default())) {
            Ok(outcomes) if own.rails.iter().all(|rail| outcomes.contains_key(rail)) => {
                return Ok(Ending::Measured(outcomes));
            }
            Ok(_) => format!("its pod has ended without a result ({})", reason(client)),
            Err(error) => format!("its pod's log cannot be read: {error}"),
        };
        Ok(Ending::Broken {
            is_sender: true,
            obstacle: Obstacle::Error(cause),
        })
    }

    /// By the names of their Jobs.
    async fn pods(&self) -> Result<HashMap<String, Pod>> {
        let mut pods = HashMap::new();
        let keep = |pod: Pod| {
            let job = pod
                .labels()
                .get(JOB_NAME_LABEL)
                .cloned()
                .unwrap_or_default();
            pods.insert(job, pod);
        };
        for_each_of(
            self.client,
            &Pod::url_path(&(), Some(self.namespace)),
            self.own(),
            keep,
        )
        .await?;
        Ok(pods)
    }

    /// One that is there already is the run's own.
    async fn create(&self, group: &str, kind: &str, mut object: Value) -> Result<()> {
        (object["apiVersion"], object["kind"]) = (format!("{group}/v1").into(), kind.into());
        object["metadata"]["ownerReferences"] = self.reservation.owner_references();
        match self
            .api(group, kind)
            .create(&PostParams::default(), &serde_json::from_value(object)?)
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            created => found(created)?
                .map(drop)
                .with_context(|| format!("the cluster has no {kind}s")),
        }
    }

    fn api(&self, group: &str, kind: &str) -> Api<DynamicObject> {
        Api::namespaced_with(
            self.client.clone(),
            self.namespace,
            &ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind)),
        )
    }

    fn own(&self) -> ListParams {
        ListParams::default().labels(&format!("{RUN_LABEL}={}", self.reservation.name))
    }
}

/// Its server runs already. A Job that failed would leave a verdict behind.
fn client(server: &str) -> Role<'_> {
    Role::Client {
        server,
        waits: 6,
        on_failure: 0,
    }
}

/// Of a Job of this `age`, whose pod may run until `limit`.
fn state(pod: Option<&Pod>, age: Duration, limit: Duration) -> State<'_> {
    let error = |cause: String| State::Broken(Obstacle::Error(cause));
    let Some((pod, status)) = pod.and_then(|pod| Some((pod, pod.status.as_ref()?))) else {
        return match age < SCHEDULING_TIME {
            true => State::Waiting,
            false => error("its Job has no pod; the namespace's Events say why".to_owned()),
        };
    };
    let has = |kind: &str, holds: &str| {
        status
            .conditions
            .iter()
            .flatten()
            .any(|it| it.type_ == kind && it.status == holds)
    };
    let is_turned_away = has("PodScheduled", "False") && age >= SCHEDULING_TIME;
    if is_turned_away
        || has("DisruptionTarget", "True")
        || pod.metadata.deletion_timestamp.is_some()
    {
        return State::Broken(Obstacle::Busy);
    }
    let is_stuck = age >= START_TIME || age >= SCHEDULING_TIME && reason(pod).contains("Image");
    match (status.phase.as_deref(), status.pod_ip.as_deref()) {
        (Some("Succeeded" | "Failed"), Some(address)) if status.reason.is_none() => {
            State::Ended(address)
        }
        (Some("Succeeded" | "Failed"), _) => error(format!("its pod has failed ({})", reason(pod))),
        (Some("Running"), _) if age >= limit => error("its pod does not end".to_owned()),
        (Some("Running"), Some(address)) => State::Running(address),
        _ if is_stuck => error(format!("its pod does not start ({})", reason(pod))),
        _ => State::Waiting,
    }
}

fn reason(pod: &Pod) -> &str {
    let status = pod.status.as_ref();
    let of_container = || {
        let state = status?
            .container_statuses
            .as_ref()?
            .first()?
            .state
            .as_ref()?;
        let waiting = state.waiting.as_ref().and_then(|it| it.reason.as_deref());
        waiting.or(state
            .terminated
            .as_ref()
            .and_then(|it| it.reason.as_deref()))
    };
    status
        .and_then(|it| it.reason.as_deref())
        .or_else(of_container)
        .unwrap_or("no reason given")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_loses_its_node_is_no_failure_and_one_that_cannot_start_is() {
        let after = |seconds, status: Value| {
            let pod: Pod =
                serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap();
            format!(
                "{:?}",
                state(Some(&pod), Duration::from_secs(seconds), 2 * START_TIME)
            )
        };
        let waiting = |reason: &str| {
            let container = json!({"name": "", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": {"reason": reason}}});
            json!({"phase": "Pending", "containerStatuses": [container]})
        };
        let with = |kind: &str, holds: &str| json!({"phase": "Pending", "conditions": [{"type": kind, "status": holds}]});
        for (seconds, status, expected) in [
            (59, with("PodScheduled", "False"), "Waiting"),
            (60, with("PodScheduled", "False"), "Busy"),
            (1, with("DisruptionTarget", "True"), "Busy"),
            (599, waiting("ContainerCreating"), "Waiting"),
            (
                60,
                waiting("ImagePullBackOff"),
                "does not start (ImagePullBackOff)",
            ),
            (
                1,
                json!({"phase": "Failed", "reason": "UnexpectedAdmissionError"}),
                "UnexpectedAdmissionError",
            ),
            (1, json!({"phase": "Failed", "podIP": "10.0.0.1"}), "Ended"),
            (
                1200,
                json!({"phase": "Running", "podIP": "10.0.0.1"}),
                "does not end",
            ),
        ] {
            let found = after(seconds, status);
            assert!(found.contains(expected), "{found}");
        }
    }
}
