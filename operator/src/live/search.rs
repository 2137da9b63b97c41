//! Finds jobs, nodes and pods by name.

use topo_api::{Matches, Name};

use super::node::Node;
use super::{QueryContext, Refusal};
use crate::records::Key;

const MAX_MATCHES: usize = 20;
/// A namespace and a name.
const MAX_QUERY: usize = 320;

impl QueryContext<'_> {
    pub fn search(&self, query: &str) -> Result<Matches, Refusal> {
        if query.len() > MAX_QUERY {
            return Err(Refusal::Invalid("The query is longer than any name."));
        }
        let query = query.to_lowercase();
        let words = Vec::from_iter(
            query
                .split(|c: char| c == '/' || c.is_whitespace())
                .filter(|word| !word.is_empty()),
        );
        let matches = |namespace: &str, name: &str| {
            words
                .iter()
                .all(|word| name.contains(word) || namespace.contains(word))
        };
        let first = |keys: &mut dyn Iterator<Item = &Key>| {
            let mut keys = Vec::from_iter(keys.filter(|key| {
                self.allowed.includes(&key.namespace) && matches(&key.namespace, &key.name)
            }));
            // The shortest first, so that a name typed in full is not lost among those that it begins.
            keys.sort_unstable_by_key(|key| (key.name.len(), *key));
            let name = |key: &Key| Name {
                namespace: key.namespace.to_string(),
                name: key.name.to_string(),
            };
            keys.into_iter().take(MAX_MATCHES).map(name).collect()
        };
        let nodes = self
            .model
            .reports()
            .filter(|(name, report)| !report.topology.machine.gpus.is_empty() && matches("", name));
        let mut nodes = Vec::from_iter(nodes.map(|(name, _)| &**name));
        nodes.sort_unstable_by_key(|name| (name.len(), *name));
        let visible = nodes
            .into_iter()
            .filter(|name| Node::new(self, name).is_some_and(|node| node.is_visible()));
        Ok(Matches {
            jobs: first(&mut self.model.shown_jobs()),
            nodes: visible.take(MAX_MATCHES).map(str::to_owned).collect(),
            pods: first(&mut self.model.live_pods()),
        })
    }
}
