//! Finds jobs, nodes and pods by name.

use topo_api::{Matches, Name};

use super::node::Node;
use super::{Kind, QueryContext, Refusal};
use crate::records::Key;

const MAX_MATCHES: usize = 20;
/// A namespace and a name, or an instance ID.
const MAX_QUERY: usize = 512;

/// A query in lower case.
pub struct Words(Vec<String>);

impl Words {
    pub fn new(query: &str) -> Result<Self, Refusal> {
        if query.len() > MAX_QUERY {
            return Err(Refusal::Invalid("The query is longer than any name."));
        }
        let words = query.split(|c: char| c == '/' || c.is_whitespace());
        Ok(Self(
            words
                .filter(|word| !word.is_empty())
                .map(str::to_lowercase)
                .collect(),
        ))
    }

    /// Whether each is in one of these, which are in lower case.
    pub fn are_in(&self, texts: &[impl AsRef<str>]) -> bool {
        self.0
            .iter()
            .all(|word| texts.iter().any(|text| text.as_ref().contains(word)))
    }
}

/// The kind that a query such as `node/NAME` keeps to, and the rest of it.
fn kind_of(query: &str) -> Option<(Kind, &str)> {
    let (kind, rest) = query.split_once('/')?;
    match &*kind.trim().to_lowercase() {
        "job" | "jobs" => Some((Kind::Job, rest)),
        "node" | "nodes" => Some((Kind::Node, rest)),
        "pod" | "pods" => Some((Kind::Pod, rest)),
        _ => None,
    }
}

impl QueryContext<'_> {
    pub fn search(&self, query: &str) -> Result<Matches, Refusal> {
        let (whole, prefixed) = (Words::new(query)?, kind_of(query));
        let rest = prefixed
            .map(|(kind, rest)| Words::new(rest).map(|words| (kind, words)))
            .transpose()?;
        // A namespace may be called `jobs` too.
        let matches = |kind, namespace: &str, texts: &[&str]| match &rest {
            Some((wanted, words)) => {
                (*wanted == kind || whole.0.first().is_some_and(|it| it == namespace))
                    && words.are_in(texts)
            }
            None => whole.are_in(texts),
        };
        let mut more = 0;
        let mut first = |kind, keys: &mut dyn Iterator<Item = &Key>| {
            let mut keys = Vec::from_iter(keys.filter(|key| {
                self.allowed.includes(&key.namespace)
                    && matches(kind, &key.namespace, &[&key.namespace, &key.name])
            }));
            // The shortest first, so that a name typed in full is not lost among those that it begins.
            keys.sort_unstable_by_key(|key| (key.name.len(), *key));
            more += keys.len().saturating_sub(MAX_MATCHES);
            let name = |key: &Key| Name {
                namespace: key.namespace.to_string(),
                name: key.name.to_string(),
            };
            keys.into_iter().take(MAX_MATCHES).map(name).collect()
        };
        let jobs = first(Kind::Job, &mut self.model.jobs().map(|(key, _)| key));
        let pods = first(Kind::Pod, &mut self.model.gpu_pods());
        let nodes = self.model.reports().filter(|(name, report)| {
            let id = report
                .instance_id
                .as_deref()
                .unwrap_or_default()
                .to_lowercase();
            let is_visible = || {
                !self.allowed.is_restricted()
                    || Node::new(self, name).is_some_and(|node| node.is_visible())
            };
            !report.topology.machine.gpus.is_empty()
                && matches(Kind::Node, "", &[name, &id])
                && is_visible()
        });
        let mut nodes = Vec::from_iter(nodes.map(|(name, _)| name.to_string()));
        // Instance IDs are long, and so have most short words in them.
        let by_name = |name: &str| matches(Kind::Node, "", &[name]);
        if nodes.iter().any(|name| by_name(name)) {
            nodes.retain(|name| by_name(name));
        }
        nodes.sort_unstable_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        more += nodes.len().saturating_sub(MAX_MATCHES);
        nodes.truncate(MAX_MATCHES);
        Ok(Matches {
            jobs,
            nodes,
            pods,
            more,
        })
    }
}
