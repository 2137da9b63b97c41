//! The operator's work and the views' verdicts, as Prometheus metrics.

use std::time::Duration;

use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};
use topo_common::Scraper;
use topo_topology::alignment::Alignment;

use crate::model::{Census, Grounds};
use crate::records::Key;

/// Values are names of kinds and of Kubernetes objects, which need no escaping.
type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    leader: Gauge,
    writes: Family<Labels, Counter>,
    write_time: Histogram,
    watch_failures: Family<Labels, Counter>,
    malformed: Family<Labels, Counter>,
    streams: Gauge,
    samples: Counter,
    evictions: Family<Labels, Counter>,
}

/// Counts as a stream until it is dropped.
pub struct OpenStream(Gauge);

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let evictions = Family::default();
        // Prometheus sees no rise in a series that begins at 1.
        for grounds in [Grounds::Fault, Grounds::DriverUpgrade] {
            drop(evictions.get_or_create(&vec![("reason", format!("{grounds:?}"))]));
        }
        Self {
            evictions,
            leader: Gauge::default(),
            writes: Family::default(),
            write_time: Histogram::new(exponential_buckets(0.005, 2.0, 14)),
            watch_failures: Family::default(),
            malformed: Family::default(),
            streams: Gauge::default(),
            samples: Counter::default(),
        }
    }
}

impl Metrics {
    pub fn set_leader(&self, leads: bool) {
        self.leader.set(leads.into());
    }

    pub fn wrote(&self, kind: &str, result: &str, time: Duration) {
        self.writes
            .get_or_create(&vec![("kind", kind.into()), ("result", result.into())])
            .inc();
        self.write_time.observe(time.as_secs_f64());
    }

    pub fn evicted(&self, grounds: Grounds) {
        self.evictions
            .get_or_create(&vec![("reason", format!("{grounds:?}"))])
            .inc();
    }

    pub fn watch_failed(&self, kind: &str) {
        self.watch_failures
            .get_or_create(&vec![("kind", kind.into())])
            .inc();
    }

    pub fn malformed(&self, kind: &str) {
        self.malformed
            .get_or_create(&vec![("kind", kind.into())])
            .inc();
    }

    pub fn stream_opened(&self) -> OpenStream {
        self.streams.inc();
        OpenStream(self.streams.clone())
    }

    pub fn took_sample(&self) {
        self.samples.inc();
    }

    /// Only the leader speaks of the cluster, so that sums over all replicas are right.
    pub fn render(
        &self,
        scraper: Scraper,
        census: impl FnOnce() -> Census,
    ) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("topo");
        let own = registry.sub_registry_with_prefix("operator");
        own.register("leader", "Whether this replica leads", self.leader.clone());
        own.register(
            "writes",
            "Writes to the API server: done, refused, or with the server unavailable",
            self.writes.clone(),
        );
        own.register_with_unit(
            "write_duration",
            "How long writes took",
            Unit::Seconds,
            self.write_time.clone(),
        );
        own.register(
            "watch_failures",
            "Failed lists and watches",
            self.watch_failures.clone(),
        );
        own.register(
            "malformed_objects",
            "Versions of objects that could not be read",
            self.malformed.clone(),
        );
        own.register(
            "streams",
            "Agents that send their samples",
            self.streams.clone(),
        );
        own.register("samples", "Samples taken in", self.samples.clone());
        registry.register(
            "evictions",
            "Pods that this replica has evicted, for a Fault or a DriverUpgrade",
            self.evictions.clone(),
        );
        if self.leader.get() == 1 {
            let census = census();
            if scraper == Scraper::Trusted {
                add_workloads(&mut registry, &census);
                add_troubled_pods(&mut registry, &census);
            }
            add_counts(&mut registry, &census);
        }
        let mut text = String::new();
        encode(&mut text, &registry)?;
        Ok(text)
    }
}

/// The series that tell of tenants.
fn add_workloads(registry: &mut Registry, census: &Census) {
    let [pods, jobs, each_job, verdicts] = [(); 4].map(|()| Family::<Labels, Gauge>::default());
    let of = |alignment: &Alignment| vec![("alignment", alignment.to_string())];
    for alignment in &Alignment::ALL {
        let count = |count: usize| count.try_into().unwrap_or(i64::MAX);
        let is_it = |other: &&Alignment| *other == alignment;
        pods.get_or_create(&of(alignment))
            .set(count(census.pods.iter().filter(is_it).count()));
        let of_jobs = census.jobs.iter().map(|(_, alignment)| alignment);
        jobs.get_or_create(&of(alignment))
            .set(count(of_jobs.filter(is_it).count()));
    }
    for (key, alignment) in &census.jobs {
        let mut labels = vec![
            ("namespace", key.namespace.to_string()),
            ("jobtopology", key.name.to_string()),
        ];
        labels.extend(of(alignment));
        each_job.get_or_create(&labels).set(1);
    }
    for (key, verdict) in &census.verdicts {
        let culprit = verdict.culprits.first().cloned().unwrap_or_default();
        let labels = vec![
            ("namespace", key.namespace.to_string()),
            ("jobtopology", key.name.to_string()),
            ("verdict", verdict.kind.to_string()),
            ("cause", verdict.cause.clone()),
            (
                "rank",
                culprit
                    .rank
                    .map(|rank| rank.to_string())
                    .unwrap_or_default(),
            ),
            ("culprit_pod", culprit.pod.unwrap_or_default()),
            ("culprit_node", culprit.node.unwrap_or_default()),
        ];
        set_if_plain(&verdicts, &labels);
    }
    registry.register(
        "job_verdict",
        "1 for each verdict that holds on a job's collectives",
        verdicts,
    );
    registry.register("pods", "GPU pods that have not ended", pods);
    registry.register("jobs", "Jobs that have not finished", jobs);
    registry.register(
        "job_alignment",
        "1 for the alignment of each job that has not finished",
        each_job,
    );
}

fn add_troubled_pods(registry: &mut Registry, census: &Census) {
    let [findings, blocked] = [(); 2].map(|()| Family::<Labels, Gauge>::default());
    let of = |key: &Key, node: &str| {
        vec![
            ("namespace", key.namespace.to_string()),
            ("pod", key.name.to_string()),
            ("node", node.to_owned()),
        ]
    };
    for pod in &census.troubled_pods {
        for (code, severity) in &pod.findings {
            let mut labels = of(&pod.key, &pod.node);
            let job = pod.job.as_deref().unwrap_or_default().to_owned();
            labels.extend([
                ("jobtopology", job),
                ("code", code.clone()),
                ("severity", severity.to_string()),
            ]);
            set_if_plain(&findings, &labels);
        }
    }
    for (key, node, obstacle) in &census.blocked_evictions {
        let mut labels = of(key, node);
        labels.push(("reason", format!("{obstacle:?}")));
        set_if_plain(&blocked, &labels);
    }
    registry.register(
        "pod_findings",
        "1 for each warning or error of a GPU pod, and for each of its job's that it causes",
        findings,
    );
    registry.register(
        "evictions_blocked",
        "1 for each pod that Topo has grounds to evict, and does not",
        blocked,
    );
}

/// For values from a stored object, which others may have written.
fn set_if_plain(family: &Family<Labels, Gauge>, labels: &Labels) {
    if labels
        .iter()
        .all(|(_, value)| !value.contains(['"', '\\', '\n']))
    {
        family.get_or_create(labels).set(1);
    }
}

fn add_counts(registry: &mut Registry, census: &Census) {
    registry.register(
        "remediation_breaker_open",
        "Whether evictions for faults are stopped until a person closes the breaker",
        ConstGauge::new(u64::from(census.is_breaker_open)),
    );
    let (stale, queued) = (census.stale_nodes as u64, census.queued as u64);
    registry.register(
        "stale_nodes",
        "NodeTopologies whose agent is not ready",
        ConstGauge::new(stale),
    );
    registry.register(
        "operator_queued_objects",
        "Objects that wait to be looked at or written",
        ConstGauge::new(queued),
    );
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Obstacle, TroubledPod};

    #[test]
    fn generated_page_of_metrics_is_current() {
        let metrics = Metrics::default();
        metrics.set_leader(true);
        metrics.wrote("PodTopology", "done", Duration::ZERO);
        metrics.watch_failed("Pod");
        metrics.malformed("Pod");
        let verdict = json!({"kind": "Hung", "cause": "RankAbsent", "since": "", "message": ""});
        let job = Key::new("ml", "train");
        let census = || Census {
            pods: Vec::new(),
            jobs: vec![(job.clone(), Alignment::Aligned)],
            verdicts: vec![(job.clone(), serde_json::from_value(verdict).unwrap())],
            troubled_pods: vec![TroubledPod {
                key: job.clone(),
                node: "n".into(),
                job: None,
                findings: [("NicSlow".into(), topo_topology::Severity::Warning)].into(),
            }],
            blocked_evictions: vec![(job.clone(), "n".into(), Obstacle::Limit)],
            ..Census::default()
        };
        let table = topo_reference::metrics(&metrics.render(Scraper::Trusted, census).unwrap());
        topo_reference::check_page("operator-metrics", "The operator's metrics", &table);
    }

    #[test]
    fn a_scraper_without_the_token_learns_nothing_of_pods_and_jobs() {
        let metrics = Metrics::default();
        metrics.set_leader(true);
        let census = || Census {
            pods: vec![Alignment::Aligned],
            jobs: vec![(Key::new("ml", "train"), Alignment::Aligned)],
            blocked_evictions: vec![(Key::new("ml", "train"), "n".into(), Obstacle::Limit)],
            ..Census::default()
        };
        let text = metrics.render(Scraper::Anonymous, census).unwrap();
        let is_other = |line: &&str| {
            line.starts_with("topo_")
                && !line.starts_with("topo_operator_")
                && !line.starts_with("topo_evictions_total")
        };
        assert_eq!(
            Vec::from_iter(text.lines().filter(is_other)),
            ["topo_remediation_breaker_open 0", "topo_stale_nodes 0"]
        );
    }
}
