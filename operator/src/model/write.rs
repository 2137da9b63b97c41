//! What the model asks to have written.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use topo_collectives::verdict::Verdict;
use topo_crds::{Announcement, Condition, JobTopology, PodTopology};
use topo_topology::fabric::NodeWiring;
use topo_topology::placement::Reservation;

use super::placement::{Gang, Release};
use super::remediation::Grounds;
use crate::records::{Key, RemediationState};

/// What the operator looks at, and mostly writes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Node(Key),
    Job(Key),
    Pod(Key),
    /// A node's.
    Reservations(Key),
    /// A node's place in the fabric.
    Wiring(Key),
    /// A pod's.
    Gate(Key),
    /// A pod's condition and its eviction.
    Remedy(Key),
    RemediationState(Key),
    /// It leads to no write of its own.
    Plan(Gang),
}

impl Subject {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Node(_) | Self::Reservations(_) | Self::Wiring(_) => "NodeTopology",
            Self::Gate(_) | Self::Plan(_) | Self::Remedy(_) => "Pod",
            Self::RemediationState(_) => "ConfigMap",
            Self::Job(_) => "JobTopology",
            Self::Pod(_) => "PodTopology",
        }
    }

    pub fn key(&self) -> &Key {
        match self {
            Self::Node(key)
            | Self::Job(key)
            | Self::Pod(key)
            | Self::Reservations(key)
            | Self::Wiring(key)
            | Self::Remedy(key)
            | Self::RemediationState(key)
            | Self::Gate(key) => key,
            Self::Plan(gang) => gang.key(),
        }
    }

    /// Whose turn it takes. A namespace's pods do not wait at the gate behind its views.
    pub fn party(&self) -> Arc<str> {
        match self {
            Self::Gate(_) | Self::Plan(_) | Self::Remedy(_) => {
                format!("/{}", self.key().namespace).into()
            }
            // Nor does a reservation behind the first wiring of every node.
            Self::Wiring(_) => "//".into(),
            _ => self.key().namespace.clone(),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind(), self.key())
    }
}

#[derive(Debug)]
pub struct Write {
    pub subject: Subject,
    pub action: Action,
    pub planned: Instant,
}

#[derive(Debug)]
pub enum Action {
    /// The Event goes first, so that a crash between the two cannot lose it.
    PutPod(Box<PodTopology>, Option<Box<Announcement>>),
    /// Its Events are about the view's first owner.
    PutJob(Box<JobTopology>, Vec<Announcement>),
    /// Sets a job's phase and verdicts, and leaves the rest of its last view.
    Finish(Vec<Verdict>),
    /// Stores this copy under its own name, and deletes the view unless that has changed since this version.
    Archive(Box<JobTopology>, Option<u64>),
    /// Unless the object has changed since this version.
    Delete(Option<u64>),
    MarkStale(bool),
    Reserve(Vec<Reservation>),
    PutWiring(Option<Box<NodeWiring>>),
    Release(Box<Release>),
    /// The pod with this UID.
    Evict(String),
    /// Asks whether that would be allowed.
    TryEviction(String),
    /// The pod that the Event is about.
    EvictFor(Grounds, Box<Announcement>),
    Announce(Box<Announcement>),
    /// On the pod with this UID.
    SetCondition(String, Box<Condition>),
    PutState(Box<RemediationState>, Option<Box<Announcement>>),
}

pub enum NextStep {
    Nothing,
    LookAgain(Instant),
    Do(Action),
}
