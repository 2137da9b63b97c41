//! Sends Events, each once, and at a pace that the API server can bear from every node.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::core::Status;
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use topo_common::fair;
use topo_crds::Announcement;
use tracing::warn;

use super::{API_TIMEOUT, MANAGER, RETRIES};

/// How many Events of one namespace may wait for the API server.
const BACKLOG: usize = 128;
/// After a burst of this many, Events keep to the pace.
const BURST: u32 = 25;
const PACE: Duration = Duration::from_secs(1);

/// The namespaces take turns, and the Node has a turn of its own.
type Queue = watch::Sender<fair::Queue<Option<String>, Event>>;

pub struct Outbox {
    node: String,
    queue: Queue,
    /// The names of the present announcements that have been queued.
    queued: HashSet<String>,
}

impl Outbox {
    pub fn new(node: &str) -> (Self, Queue) {
        let queue = Queue::default();
        (
            Self {
                node: node.to_owned(),
                queue: queue.clone(),
                queued: HashSet::new(),
            },
            queue,
        )
    }

    /// Queues those that are new. One that finds no room is new again the next time.
    pub fn post(&mut self, announcements: Vec<Announcement>) {
        let before = std::mem::take(&mut self.queued);
        for mut announcement in announcements {
            let namespace = announcement.namespace.clone();
            // The kubelet gives its Node's name as the UID too, and `kubectl describe` looks for that.
            if namespace.is_none() {
                (announcement.name, announcement.uid) = (self.node.clone(), self.node.clone());
            }
            let event = announcement.event(MANAGER, Some(&self.node), Timestamp::now());
            let name = event.name_any();
            if !before.contains(&name) {
                if self.queue.borrow().count(&namespace) >= BACKLOG {
                    continue;
                }
                self.queue.send_modify(|queue| queue.push(namespace, event));
            }
            self.queued.insert(name);
        }
    }
}

pub async fn send_events(client: Client, queue: Queue) -> Infallible {
    // When every Event so far would have been sent, had all kept to the pace.
    let mut due = Instant::now();
    loop {
        let _ = queue.subscribe().wait_for(|queue| !queue.is_empty()).await;
        due = due.max(Instant::now()) + PACE;
        if let Some(turn) = due.checked_sub(PACE * BURST) {
            sleep_until(turn).await;
        }
        let (mut next, mut backoff) = (None, RETRIES);
        queue.send_modify(|queue| next = queue.pop());
        let Some(event) = next else { continue };
        let api = Api::namespaced(client.clone(), &event.namespace().unwrap_or_default());
        while let Err(error) = send(&api, &event).await {
            warn!("cannot send an Event: {error}");
            sleep(backoff.fail_with_jitter()).await;
        }
    }
}

/// Fails only if it is worth trying again.
async fn send(api: &Api<Event>, event: &Event) -> Result<()> {
    match timeout(API_TIMEOUT, api.create(&PostParams::default(), event)).await? {
        // An earlier agent has sent it.
        Err(kube::Error::Api(status)) if status.code == 409 => {}
        Err(kube::Error::Api(status)) if is_final(&status) => {
            warn!("the API server refused an Event: {}", status.message);
        }
        sent => drop(sent?),
    }
    Ok(())
}

/// An API server that has just started forbids everything until it has read its roles and policies.
fn is_final(refusal: &Status) -> bool {
    match refusal.code {
        403 => !["cannot create resource", "not yet ready"]
            .iter()
            .any(|sign| refusal.message.contains(sign)),
        code => matches!(code, 400 | 404 | 413 | 422),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_outlasts_a_starting_server_but_not_its_namespace() {
        for (code, message, expected) in [
            (403, r#"User "a" cannot create resource "events""#, false),
            (403, "not yet ready to handle request", false),
            (403, "namespace a because it is being terminated", true),
            (404, r#"namespaces "a" not found"#, true),
            (429, "too many requests", false),
        ] {
            let refusal = Status::failure(message, "").with_code(code);
            assert_eq!(is_final(&refusal), expected, "{message}");
        }
    }

    #[test]
    fn each_event_is_queued_once_and_a_crowded_namespace_holds_up_no_other() {
        let about = |namespace: &str, number: usize| Announcement {
            namespace: Some(namespace.into()),
            name: "pod".into(),
            uid: namespace.into(),
            key: number.to_string(),
            is_warning: true,
            reason: "GpuXid".into(),
            message: String::new(),
        };
        let (mut outbox, queue) = Outbox::new("node");
        let mut post_and_send = || {
            let crowd = (0..BACKLOG + 3).map(|number| about("crowd", number));
            outbox.post(crowd.chain([about("quiet", 0)]).collect());
            let mut waiting = queue.send_replace(Default::default());
            let sent = Vec::from_iter(std::iter::from_fn(|| waiting.pop()?.namespace()));
            (
                sent.len(),
                sent.iter().position(|namespace| namespace == "quiet"),
            )
        };
        assert_eq!(
            [(); 3].map(|()| post_and_send()),
            [(BACKLOG + 1, Some(1)), (3, None), (0, None)]
        );
    }
}
