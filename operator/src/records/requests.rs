//! Amounts of CPU, memory and other resources, as the scheduler counts them.

use std::collections::BTreeMap;

use internment::ArcIntern;
use serde::Deserialize;
use topo_formats::thousandths;

/// In thousandths, and without those that are 0.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Amounts(BTreeMap<String, i64>);

/// What a pod takes of its node. Most pods share both parts with others.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Load {
    pub node: ArcIntern<String>,
    pub requests: ArcIntern<Amounts>,
}

impl From<BTreeMap<String, String>> for Amounts {
    fn from(quantities: BTreeMap<String, String>) -> Self {
        let amounts = quantities
            .into_iter()
            .filter_map(|(name, text)| Some((name, thousandths(&text)?)));
        Self(amounts.filter(|(_, amount)| *amount != 0).collect())
    }
}

impl Amounts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// In whole units.
    pub fn count(&self, name: &str) -> usize {
        usize::try_from(self.amount(name) / 1000).unwrap_or(0)
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, i64::wrapping_add);
    }

    /// It undoes [`add`](Self::add) exactly, also after an absurd amount.
    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, i64::wrapping_sub);
    }

    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, i64::max);
    }

    /// How many times the requests fit into these amounts, by all resources but one.
    pub fn times(&self, requests: &Self, except: Option<&str>) -> usize {
        let counted = requests
            .0
            .iter()
            .filter(|(name, _)| Some(name.as_str()) != except);
        let times = counted.map(|(name, &amount)| self.amount(name).max(0) / amount.max(1));
        times.min().map_or(usize::MAX, |times| times as usize)
    }

    fn amount(&self, name: &str) -> i64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    fn combine(&mut self, other: &Self, operation: fn(i64, i64) -> i64) {
        for (name, &amount) in &other.0 {
            match operation(self.amount(name), amount) {
                0 => self.0.remove(name),
                result => self.0.insert(name.clone(), result),
            };
        }
    }
}
