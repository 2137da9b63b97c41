//! Sends Events, each once, and at a pace that the API server can bear from every node.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::core::Status;
use kube::{Api, Client, ResourceExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use topo_crds::Announcement;
use tracing::warn;

use crate::notices::Notice;

const COMPONENT: &str = "topo-node-agent";
/// How many Events may wait for the API server.
const BACKLOG: usize = 256;
/// After a burst of this many, Events keep to the pace.
const BURST: u32 = 25;
const PACE: Duration = Duration::from_secs(1);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Outbox {
    node: String,
    queue: mpsc::Sender<Event>,
    /// The names of the present notices that have been queued.
    queued: HashSet<String>,
}

impl Outbox {
    pub fn new(node: &str) -> (Self, mpsc::Receiver<Event>) {
        let (queue, events) = mpsc::channel(BACKLOG);
        let (node, queued) = (node.to_owned(), HashSet::new());
        (
            Self {
                node,
                queue,
                queued,
            },
            events,
        )
    }

    /// Queues those that are new. One that finds no room is new again the next time.
    pub fn post(&mut self, notices: Vec<Notice>) {
        let before = std::mem::take(&mut self.queued);
        for event in notices.into_iter().map(|notice| event(notice, &self.node)) {
            let name = event.name_any();
            if before.contains(&name) || self.queue.try_send(event).is_ok() {
                self.queued.insert(name);
            }
        }
    }
}

pub async fn send_events(client: Client, mut events: mpsc::Receiver<Event>) -> Result<()> {
    // When every Event so far would have been sent, had all kept to the pace.
    let mut due = Instant::now();
    while let Some(event) = events.recv().await {
        due = due.max(Instant::now()) + PACE;
        if let Some(turn) = due.checked_sub(PACE * BURST) {
            sleep_until(turn).await;
        }
        let api = Api::namespaced(client.clone(), &event.namespace().unwrap_or_default());
        let mut pause = PACE;
        while let Err(error) = send(&api, &event).await {
            warn!("cannot send an Event: {error}");
            pause = LONGEST_PAUSE.min(pause * 2);
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }
    bail!("the agent's loop has stopped")
}

/// Fails only if it is worth trying again.
async fn send(api: &Api<Event>, event: &Event) -> Result<()> {
    match timeout(WRITE_TIMEOUT, api.create(&PostParams::default(), event)).await? {
        // An earlier agent has sent it.
        Err(kube::Error::Api(status)) if status.code == 409 => {}
        Err(kube::Error::Api(status)) if is_final(&status) => {
            warn!("an Event is refused: {}", status.message);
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

fn event(notice: Notice, node: &str) -> Event {
    // The kubelet gives its Node's name as the UID too, and `kubectl describe` looks for that.
    let (namespace, name, uid) = match notice.pod {
        Some(pod) => (Some(pod.namespace), pod.name, pod.uid),
        None => (None, node.to_owned(), node.to_owned()),
    };
    let announcement = Announcement {
        namespace,
        name,
        uid,
        key: notice.key,
        is_warning: notice.is_warning,
        reason: notice.reason,
        message: notice.message,
    };
    announcement.event(COMPONENT, Some(node), Timestamp::now())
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
    fn each_notice_is_queued_once_even_if_it_must_wait_for_room() {
        let notice = |number: usize| Notice {
            pod: None,
            is_warning: true,
            reason: "GpuXid".into(),
            message: String::new(),
            key: number.to_string(),
        };
        let (mut outbox, mut events) = Outbox::new("node");
        let mut post_and_count = || {
            outbox.post((0..BACKLOG + 3).map(notice).collect());
            std::iter::from_fn(|| events.try_recv().ok()).count()
        };
        assert_eq!([(); 3].map(|()| post_and_count()), [BACKLOG, 3, 0]);
    }
}
