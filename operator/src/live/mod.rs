//! The answers of the HTTP API, from the model and the latest samples. There is no I/O here.
//!
//! Every answer is made from a [`QueryContext`], which knows who is looking. Only its [`Node`](node::Node)s
//! give out pods, and so only they must know what to hide.

mod collectives;
mod detail;
mod fabric;
mod job;
mod listing;
mod node;
mod overview;
mod problems;
mod rails;
mod samples;
mod search;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use topo_api::Scope;
use topo_topology::samples::Pace;

pub use self::collectives::{Members, members};
pub use self::listing::Kind;
pub use self::node::Node;
pub use self::samples::Samples;
use crate::model::{Holder, Model, Team};
use crate::records::Key;

/// The namespaces that a user may read.
#[derive(Debug, Clone)]
pub enum AllowedNamespaces {
    All,
    Only(BTreeSet<Arc<str>>),
}

impl AllowedNamespaces {
    pub fn includes(&self, namespace: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(namespaces) => namespaces.contains(namespace),
        }
    }

    pub fn is_restricted(&self) -> bool {
        matches!(self, Self::Only(_))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    Invalid(&'static str),
    Forbidden(String),
    /// Also for what exists in a namespace that the user may not read.
    NotFound(String),
}

pub struct QueryContext<'a> {
    pub model: &'a Model,
    pub samples: &'a Samples,
    allowed: &'a AllowedNamespaces,
    /// In seconds since 1970.
    pub now: i64,
    usual_paces: RefCell<HashMap<&'a Key, UsualPaces>>,
}

/// By group.
type UsualPaces = HashMap<Option<u32>, Option<f32>>;

impl<'a> QueryContext<'a> {
    pub fn new(
        model: &'a Model,
        samples: &'a Samples,
        allowed: &'a AllowedNamespaces,
        now: i64,
    ) -> Self {
        Self {
            model,
            samples,
            allowed,
            now,
            usual_paces: RefCell::default(),
        }
    }

    /// Those with GPUs in the scope, by name.
    fn nodes(&self, scope: &Scope) -> Result<Vec<Node<'_, 'a>>, Refusal> {
        let mut names = match (
            &scope.node,
            self.key(scope, &scope.pod)?,
            self.key(scope, &scope.job)?,
        ) {
            (Some(node), ..) => vec![self.named_node(node)?.name],
            (None, Some(pod), _) => {
                let found = self
                    .model
                    .pod(&pod)
                    .ok_or_else(|| missing("GPU pod", &pod))?;
                Vec::from_iter(found.node.as_deref())
            }
            (None, None, Some(job)) => {
                self.model.job(&job).ok_or_else(|| missing_job(&job))?;
                Vec::from_iter(self.model.nodes_of_job(&job))
            }
            (None, None, None) => self.model.reports().map(|(name, _)| &**name).collect(),
        };
        names.sort_unstable();
        let nodes = names
            .into_iter()
            .filter_map(|name| Some(Node::new(self, name)?.within(scope)));
        Ok(nodes
            .filter(|node| node.is_visible() && node.gpus().any(|gpu| node.is_in(scope, gpu)))
            .collect())
    }

    fn named_node(&self, name: &str) -> Result<Node<'_, 'a>, Refusal> {
        let node = Node::new(self, name).filter(Node::is_visible);
        let own = if self.allowed.is_restricted() {
            " on which a pod of yours holds GPUs"
        } else {
            ""
        };
        node.ok_or_else(|| Refusal::NotFound(format!("Topo knows no node {name}{own}.")))
    }

    /// An object of the scope's namespace, which the user must be allowed to read.
    fn key(&self, scope: &Scope, name: &Option<String>) -> Result<Option<Key>, Refusal> {
        match (&scope.namespace, name) {
            (Some(namespace), _) if !self.allowed.includes(namespace) => Err(Refusal::Forbidden(
                format!("You may not list PodTopologies in the namespace {namespace}."),
            )),
            (Some(namespace), Some(name)) => Ok(Some(Key::new(namespace, name))),
            (None, Some(_)) => Err(Refusal::Invalid("A job or a pod needs a namespace.")),
            (_, None) => Ok(None),
        }
    }

    fn job_key(&self, namespace: &str, name: &str) -> Result<Key, Refusal> {
        let scope = Scope {
            namespace: Some(namespace.to_owned()),
            ..Scope::default()
        };
        self.key(&scope, &Some(name.to_owned()))?
            .ok_or(Refusal::Invalid("A job needs a name."))
    }

    /// The median utilisation of a team's GPUs. One pass finds those of all its job's teams.
    fn usual_pace(&self, (job, group): Team<'a>) -> Option<f32> {
        let mut known = self.usual_paces.borrow_mut();
        let of_job = known.entry(job).or_insert_with(|| {
            let mut paces: HashMap<_, Vec<_>> = HashMap::new();
            for node in self
                .model
                .nodes_of_job(job)
                .into_iter()
                .filter_map(|name| Node::new(self, name))
            {
                for member in node.holders() {
                    if let Some((_, group)) = member.team.filter(|(own, _)| *own == job) {
                        paces
                            .entry(group)
                            .or_default()
                            .extend(node.gpus_of(member).map(|gpu| node.pace(gpu, member)));
                    }
                }
            }
            paces
                .into_iter()
                .map(|(group, paces)| (group, Pace::usual(paces.into_iter())))
                .collect()
        });
        *of_job.get(&group)?
    }
}

/// In seconds since 1970.
pub fn now() -> i64 {
    Timestamp::now().as_second()
}

fn missing(kind: &str, key: &Key) -> Refusal {
    Refusal::NotFound(format!("Topo knows no {kind} {key}."))
}

fn missing_job(key: &Key) -> Refusal {
    Refusal::NotFound(format!(
        "Topo knows no job {key}. A job that is deleted is kept only if it has hung, failed or lost a pod to a fault."
    ))
}

fn holder_is_in(scope: &Scope, holder: &Holder) -> bool {
    let matches =
        |wanted: &Option<String>, own: Option<&str>| wanted.is_none() || wanted.as_deref() == own;
    matches(&scope.namespace, Some(holder.namespace))
        && matches(&scope.pod, Some(holder.name))
        && matches(&scope.job, holder.job.map(|(key, _)| &*key.name))
}
