//! Finds pods by what they depend on.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use crate::records::Key;

pub struct Index<K>(HashMap<K, BTreeSet<Key>>);

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash> Index<K> {
    pub fn add(&mut self, under: K, pod: &Key) {
        self.0.entry(under).or_default().insert(pod.clone());
    }

    pub fn remove(&mut self, under: &K, pod: &Key) {
        if self
            .0
            .get_mut(under)
            .is_some_and(|pods| pods.remove(pod) && pods.is_empty())
        {
            self.0.remove(under);
        }
    }

    pub fn get(&self, under: &K) -> impl Iterator<Item = &Key> + use<'_, K> {
        self.0.get(under).into_iter().flatten()
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }
}
