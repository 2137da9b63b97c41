//! The requests to write that the API server has counted, also those that changed nothing.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use topo_rig::Cluster;
use topo_topology::join;

const READING_VERBS: [&str; 3] = ["GET", "LIST", "WATCH"];

/// By resource, and without those of Leases.
pub struct Writes(BTreeMap<String, f64>);

impl Writes {
    pub fn so_far(cluster: &Cluster) -> Result<Self> {
        let metrics = cluster.kubectl(["get", "--raw=/metrics"])?;
        let mut counts = BTreeMap::new();
        for (resource, count) in metrics.lines().filter_map(writes_in) {
            *counts.entry(resource.to_owned()).or_default() += count.parse::<f64>()?;
        }
        counts.remove("leases");
        Ok(Self(counts))
    }

    /// A replica that has just started publishes its certificate, once.
    pub fn without_new_certificate(mut self) -> Self {
        self.0
            .entry("mutatingwebhookconfigurations".into())
            .and_modify(|count| *count -= 1.0);
        self.0.retain(|_, count| *count > 0.0);
        self
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let mut counts = self.0.clone();
        counts.retain(|resource, count| {
            *count -= earlier.0.get(resource).unwrap_or(&0.0);
            *count > 0.0
        });
        Self(counts)
    }

    pub fn total(&self) -> f64 {
        self.0.values().fold(0.0, |total, count| total + count)
    }
}

impl fmt::Display for Writes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.0.iter().map(|(name, count)| format!("{count} {name}"));
        f.write_str(&join(each, ", "))
    }
}

/// The resource and the count, if this line of the metrics counts writes.
fn writes_in(line: &str) -> Option<(&str, &str)> {
    let sample = line.strip_prefix("apiserver_request_total{")?;
    let (labels, count) = sample.rsplit_once("} ")?;
    let label = |name: &str| {
        let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
        Some(pairs.find(|(own, _)| *own == name)?.1.trim_matches('"'))
    };
    (!READING_VERBS.contains(&label("verb")?)).then_some((label("resource")?, count))
}
