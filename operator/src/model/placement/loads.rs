//! What the pods on each node have asked for.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use internment::ArcIntern;

use crate::records::{Amounts, Key, Load};

#[derive(Default)]
pub struct Loads {
    /// By a digest of the pod's key, since this has most pods of the cluster.
    by_pod: HashMap<u64, Load>,
    by_node: HashMap<String, Amounts>,
    hasher: RandomState,
}

impl Loads {
    pub fn of_node(&self, node: &str) -> Option<&Amounts> {
        self.by_node.get(node)
    }

    /// Returns the nodes that have changed, as does [`keep_only`](Self::keep_only).
    pub fn set(&mut self, pod: &Key, load: Option<&Load>) -> Vec<ArcIntern<String>> {
        self.replace(self.hasher.hash_one(pod), load)
    }

    pub fn keep_only(&mut self, pods: &HashSet<Key>) -> Vec<ArcIntern<String>> {
        let kept = HashSet::<u64>::from_iter(pods.iter().map(|pod| self.hasher.hash_one(pod)));
        let gone = Vec::from_iter(
            self.by_pod
                .keys()
                .copied()
                .filter(|pod| !kept.contains(pod)),
        );
        gone.into_iter()
            .flat_map(|pod| self.replace(pod, None))
            .collect()
    }

    fn replace(&mut self, pod: u64, new: Option<&Load>) -> Vec<ArcIntern<String>> {
        if self.by_pod.get(&pod) == new {
            return Vec::new();
        }
        let old = self.by_pod.remove(&pod);
        if let Some(old) = &old {
            self.count(old, Amounts::subtract);
        }
        if let Some(new) = new {
            self.count(new, Amounts::add);
            self.by_pod.insert(pod, new.clone());
        }
        old.iter()
            .chain(new)
            .map(|load| load.node.clone())
            .collect()
    }

    fn count(&mut self, load: &Load, operation: fn(&mut Amounts, &Amounts)) {
        let total = self.by_node.entry(load.node.to_string()).or_default();
        operation(total, &load.requests);
        if total.is_empty() {
            self.by_node.remove(&*load.node);
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.by_pod.is_empty() && self.by_node.is_empty()
    }
}
