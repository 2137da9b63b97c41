//! The node's state as Prometheus metrics. No label holds free text.

#[cfg(test)]
mod tests;
mod usage;

use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use topo_common::Scraper;
use topo_crds::{ConditionStatus, MODEL_LABEL, NodeTopologyStatus, node_labels};
use topo_topology::Code;
use topo_topology::health::HealthSignals;

use crate::telemetry::Measurement;

type Labels = Vec<(&'static str, String)>;

macro_rules! labels {
    ($($name:ident = $value:expr),*) => { &vec![$((stringify!($name), $value.to_string())),*] };
}

use labels;

/// A pod that stands by has no status, and so no series. With a measurement comes whether the
/// operator takes them.
pub fn render(
    status: Option<&NodeTopologyStatus>,
    signals: Option<&HealthSignals>,
    measurement: Option<(&Measurement, bool)>,
    scraper: Scraper,
) -> Result<String, std::fmt::Error> {
    let mut registry = Registry::with_prefix("topo");
    if let Some(status) = status {
        add_pairs(&mut registry, status);
        add_health(&mut registry, status);
        add_errors(&mut registry, signals.unwrap_or(&HealthSignals::default()));
    }
    // These name tenants' pods, and tell what they do.
    if let Some(status) = status.filter(|_| scraper == Scraper::Trusted) {
        add_allocations(&mut registry, status);
        if let Some((measurement, is_connected)) = measurement {
            usage::add(&mut registry, status, measurement, is_connected);
        }
    }
    let mut text = String::new();
    encode(&mut text, &registry)?;
    Ok(text)
}

fn add_pairs(registry: &mut Registry, status: &NodeTopologyStatus) {
    let pairs = gauges(
        registry,
        "pair_healthy",
        "Whether new pods may have the pair",
    );
    for pair in &status.topology.pairs {
        let reason = pair.cause.as_deref().unwrap_or_default();
        let labels = labels!(pair = pair.id, gpu = pair.gpu, reason = reason);
        pairs.get_or_create(labels).set(pair.healthy.into());
    }
    let degraded = gauges(
        registry,
        "pair_degraded",
        "1 for each pair that is offered, but slow or unsteady",
    );
    for (pair, finding) in status.topology.degradations() {
        if let Some(finding) = finding {
            degraded
                .get_or_create(labels!(
                    pair = pair.id,
                    gpu = pair.gpu,
                    reason = finding.code
                ))
                .set(1);
        }
    }
    let withheld = gauges(
        registry,
        "pair_withheld",
        "1 for each pair that an admin has withheld, faulty or not",
    );
    let orders = status
        .topology
        .machine
        .findings
        .iter()
        .filter(|it| Code::PairWithheld.matches(it));
    for pair in &status.topology.pairs {
        if orders
            .clone()
            .any(|it| it.subject == pair.id || pair.has(&it.subject))
        {
            withheld
                .get_or_create(labels!(pair = pair.id, gpu = pair.gpu))
                .set(1);
        }
    }
    let free = gauges(registry, "pairs_free", "How many pairs a new pod can get");
    if let Some(model) = node_labels(&status.topology).remove(MODEL_LABEL).flatten() {
        free.get_or_create(labels!(model = model))
            .set(status.summary.free.into());
    }
}

fn add_health(registry: &mut Registry, status: &NodeTopologyStatus) {
    let remedies = gauges(
        registry,
        "remedy_required",
        "1 for each GPU or NIC that has a lasting fault",
    );
    for own in &status.device_health {
        if let Some((remedy, fault)) = own.remedy.zip(own.lasting_fault()) {
            remedies
                .get_or_create(labels!(
                    device = own.device,
                    remedy = remedy,
                    reason = fault.cause
                ))
                .set(1);
        }
    }
    let conditions = gauges(
        registry,
        "node_condition",
        "Whether the NodeTopology's condition holds",
    );
    for condition in &status.conditions {
        let labels = labels!(condition = condition.kind, reason = condition.reason);
        conditions
            .get_or_create(labels)
            .set((condition.status == ConditionStatus::True).into());
    }
    let findings = gauges(
        registry,
        "node_findings",
        "How many findings of a kind the node has",
    );
    for finding in &status.topology.machine.findings {
        findings
            .get_or_create(labels!(code = finding.code, severity = finding.severity))
            .inc();
    }
}

fn add_errors(registry: &mut Registry, signals: &HealthSignals) {
    let xids = counters(
        registry,
        "gpu_xid_errors",
        "An NVIDIA GPU's Xids since the agent started, ignored ones included",
    );
    let ecc = counters(
        registry,
        "gpu_double_bit_errors",
        "An NVIDIA GPU's double-bit ECC errors since the agent started",
    );
    let ras = counters(
        registry,
        "gpu_ras_errors",
        "An AMD GPU's correctable, uncorrectable and deferred RAS errors since its driver was loaded",
    );
    for (gpu, vitals) in &signals.gpus {
        for (xid, &count) in &vitals.xids {
            xids.get_or_create(labels!(gpu = gpu, xid = xid))
                .inc_by(count);
        }
        if vitals.nvml.is_some() {
            ecc.get_or_create(labels!(gpu = gpu))
                .inc_by(vitals.double_bit_errors);
        }
        for (block, counts) in &vitals.ras {
            let kinds = [
                ("uncorrectable", counts.uncorrectable),
                ("correctable", counts.correctable),
            ];
            for (kind, count) in kinds
                .into_iter()
                .chain(counts.deferred.map(|count| ("deferred", count)))
            {
                ras.get_or_create(labels!(gpu = gpu, block = block, kind = kind))
                    .inc_by(count);
            }
        }
    }
}

fn add_allocations(registry: &mut Registry, status: &NodeTopologyStatus) {
    let allocated = gauges(
        registry,
        "gpu_allocated",
        "1 for each GPU that a container has, from Topo or another plugin",
    );
    for held in &status.allocations {
        for &gpu in &held.gpus {
            let uuid = status
                .topology
                .machine
                .gpu(gpu)
                .and_then(|gpu| gpu.uuid.as_deref());
            let pairs = held.pairs.iter().filter_map(|id| status.topology.pair(id));
            let mut ids =
                Vec::from_iter(pairs.filter(|pair| pair.gpu == gpu).map(|pair| &*pair.id));
            if ids.is_empty() {
                ids.push("");
            }
            for id in ids {
                let labels = labels!(
                    namespace = held.namespace,
                    pod = held.pod,
                    container = held.container,
                    resource = held.resource,
                    gpu = gpu,
                    uuid = uuid.unwrap_or_default(),
                    pair = id
                );
                allocated.get_or_create(labels).set(1);
            }
        }
    }
}

fn gauges(registry: &mut Registry, name: &str, help: &str) -> Family<Labels, Gauge> {
    let family = Family::default();
    registry.register(name, help, family.clone());
    family
}

fn counters(registry: &mut Registry, name: &str, help: &str) -> Family<Labels, Counter> {
    let family = Family::default();
    registry.register(name, help, family.clone());
    family
}
