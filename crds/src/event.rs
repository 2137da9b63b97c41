//! Events that are sent once.

use std::hash::Hasher;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;

/// Leaves room for the digest in a name of 253 characters.
const NAME_PREFIX: usize = 200;

/// News about a pod or a Node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Announcement {
    /// The pod's namespace. None for a Node.
    pub namespace: Option<String>,
    /// The object's name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// The same for the same news. It makes the Event's name, so that the API server refuses a repeat.
    pub key: String,
    /// Whether something is wrong.
    pub is_warning: bool,
    /// One word for programs.
    pub reason: String,
    /// The news for people.
    pub message: String,
}

impl Announcement {
    /// The Event, from this program on this node.
    pub fn event(self, component: &str, host: Option<&str>, now: Timestamp) -> Event {
        let mut digest = fnv::FnvHasher::default();
        digest.write(format!("{} {}", self.uid, self.key).as_bytes());
        let prefix: String = self.name.chars().take(NAME_PREFIX).collect();
        let prefix = prefix.trim_end_matches(['.', '-']);
        let kind = if self.namespace.is_some() {
            "Pod"
        } else {
            "Node"
        };
        let severity = if self.is_warning { "Warning" } else { "Normal" };
        Event {
            metadata: ObjectMeta {
                name: Some(format!("{prefix}.{:016x}", digest.finish())),
                namespace: self.namespace.clone().or(Some("default".to_owned())),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                api_version: Some("v1".to_owned()),
                kind: Some(kind.to_owned()),
                namespace: self.namespace,
                name: Some(self.name),
                uid: Some(self.uid),
                ..ObjectReference::default()
            },
            type_: Some(severity.to_owned()),
            reason: Some(self.reason),
            message: Some(self.message),
            source: Some(EventSource {
                component: Some(component.to_owned()),
                host: host.map(str::to_owned),
            }),
            count: Some(1),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            ..Event::default()
        }
    }
}
