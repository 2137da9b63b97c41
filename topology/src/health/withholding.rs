//! The Node annotations with which admins take pairs out and bring them back.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Gpu, Pair, PciAddress, Topology, join, printable};

/// Lists the pairs and GPUs that new pods may not have.
pub const WITHHOLD_ANNOTATION: &str = "topo.io/withhold";
/// Has a line `ENTRY: REASON` for any of those.
pub const REASON_ANNOTATION: &str = "topo.io/withhold-reason";
/// Lists `DEVICE@TIME`. Each entry that is new releases that device once.
pub const RELEASE_ANNOTATION: &str = "topo.io/release";

const EVERYTHING: &str = "all";
/// Several for each device of a node, in case its agent is down for a while.
const MAX_RELEASES: usize = 64;
const MAX_RELEASE_LENGTH: usize = 100;

/// What is withheld, and why.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Withholding(BTreeMap<String, Option<String>>);

impl Withholding {
    /// The most characters of a reason.
    pub const MAX_REASON: usize = 200;

    /// From the values of [`WITHHOLD_ANNOTATION`] and [`REASON_ANNOTATION`].
    pub fn new(entries: &str, reasons: &str) -> Self {
        let mut all = BTreeMap::from_iter(words(entries).map(|entry| (canonical(entry), None)));
        for (entry, reason) in reasons.lines().filter_map(|line| line.split_once(": ")) {
            if let Some(own) = all.get_mut(&canonical(entry.trim())) {
                *own = cleaned(reason);
            }
        }
        Self(all)
    }

    /// Each annotation's value. None removes it.
    pub fn annotations(&self) -> [(&'static str, Option<String>); 2] {
        let reasons = self
            .0
            .iter()
            .filter_map(|(entry, reason)| Some(format!("{entry}: {}", reason.as_ref()?)));
        let values = [
            (WITHHOLD_ANNOTATION, join(self.0.keys(), ",")),
            (REASON_ANNOTATION, join(reasons, "\n")),
        ];
        values.map(|(key, value)| (key, Some(value).filter(|it| !it.is_empty())))
    }

    /// Adds an entry, or gives it another reason.
    pub fn add(&mut self, entry: &str, reason: &str) {
        self.0.insert(canonical(entry), cleaned(reason));
    }

    /// Whether it had the entry.
    pub fn remove(&mut self, entry: &str) -> bool {
        self.0.remove(&canonical(entry)).is_some()
    }

    /// Removes each entry that names this GPU by itself, and says whether there was one.
    pub fn remove_gpu(&mut self, gpu: &Gpu) -> bool {
        own_names(gpu).filter(|name| self.remove(name)).count() > 0
    }

    /// The pairs that an entry names: by their ID, by their GPU, or as `all`.
    pub fn pairs_named<'a>(topology: &'a Topology, entry: &str) -> Vec<&'a Pair> {
        let alone = Self(BTreeMap::from([(canonical(entry), None)]));
        let pairs = topology.pairs.iter();
        pairs
            .filter(|pair| alone.has_pair(pair, topology.machine.gpu(pair.gpu)))
            .collect()
    }

    /// Whether the whole GPU is withheld.
    pub fn has_gpu(&self, gpu: &Gpu) -> bool {
        names_of(gpu).any(|name| self.0.contains_key(&name))
    }

    /// Whether the pair is, by itself or with its GPU.
    pub fn has_pair(&self, pair: &Pair, gpu: Option<&Gpu>) -> bool {
        self.0.contains_key(&canonical(&pair.id)) || gpu.is_some_and(|gpu| self.has_gpu(gpu))
    }

    pub(super) fn extend(&mut self, other: &Self) {
        for (entry, reason) in &other.0 {
            self.0
                .entry(entry.clone())
                .or_insert_with(|| reason.clone());
        }
    }

    /// Whether the GPU is named beside `all`. NVML keeps every GPU open, so no reset works without that.
    pub(super) fn announces_reset(&self, gpu: &Gpu) -> bool {
        self.0.contains_key(EVERYTHING) && own_names(gpu).any(|name| self.0.contains_key(&name))
    }

    /// That of the narrowest entry that has one.
    pub(super) fn reason(&self, pair: Option<&Pair>, gpu: Option<&Gpu>) -> Option<&str> {
        let mut names = pair
            .map(|pair| canonical(&pair.id))
            .into_iter()
            .chain(gpu.into_iter().flat_map(names_of));
        names.find_map(|name| self.0.get(&name)?.as_deref())
    }

    /// The entries that name nothing.
    pub(super) fn strays(&self, topology: &Topology) -> Vec<&str> {
        let pairs = topology.pairs.iter().map(|pair| canonical(&pair.id));
        let gpus = topology.machine.gpus.iter().flat_map(names_of);
        let known: BTreeSet<String> = pairs.chain(gpus).chain([EVERYTHING.into()]).collect();
        let strays = self.0.keys().filter(|entry| !known.contains(*entry));
        strays.map(String::as_str).collect()
    }
}

/// The entries of [`RELEASE_ANNOTATION`], the latest last.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Releases(Vec<String>);

impl Releases {
    /// From the annotation's value.
    pub fn new(entries: &str) -> Self {
        let entries = words(entries).filter(|entry| entry.len() <= MAX_RELEASE_LENGTH);
        let mut all = Vec::from_iter(entries.map(str::to_owned));
        Self(all.split_off(all.len().saturating_sub(MAX_RELEASES)))
    }

    /// The annotation's value with a new entry for each of these devices.
    pub fn with(mut self, devices: &[&str], time: jiff::Timestamp) -> String {
        self.0
            .retain(|entry| !devices.contains(&device_of(entry).as_str()));
        self.0
            .extend(devices.iter().map(|device| format!("{device}@{time:.3}")));
        self.0.join(",")
    }

    /// Whether it has no entry.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The devices of the entries that `seen` does not have.
    pub(super) fn news(&self, seen: &Self) -> BTreeSet<String> {
        self.0
            .iter()
            .filter(|entry| !seen.0.contains(entry))
            .map(|entry| device_of(entry))
            .collect()
    }
}

fn device_of(entry: &str) -> String {
    let device = entry.split_once('@').map_or(entry, |(device, _)| device);
    device
        .parse::<PciAddress>()
        .map_or_else(|_| device.to_owned(), |address| address.to_string())
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c.is_whitespace())
        .filter(|word| !word.is_empty())
}

fn cleaned(reason: &str) -> Option<String> {
    let reason = printable(&String::from_iter(
        reason.trim().chars().take(Withholding::MAX_REASON),
    ));
    Some(reason.trim_end_matches(['.', ' ']).to_owned()).filter(|it| !it.is_empty())
}

fn own_names(gpu: &Gpu) -> impl Iterator<Item = String> {
    [gpu.address.to_string()]
        .into_iter()
        .chain(gpu.uuid.as_deref().map(canonical))
}

fn names_of(gpu: &Gpu) -> impl Iterator<Item = String> {
    own_names(gpu).chain([EVERYTHING.to_owned()])
}

/// lspci, nvidia-smi and sysfs each write an address in their own way.
fn canonical(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let (device, partition) = name.split_at(name.find("-p").unwrap_or(name.len()));
    match device.parse::<PciAddress>() {
        Ok(address) => format!("{address}{partition}"),
        Err(_) => name,
    }
}
