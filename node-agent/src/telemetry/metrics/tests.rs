use serde_json::json;
use topo_crds::Condition;
use topo_sim::{Description, Options};
use topo_topology::health::{Nvml, RasCounts, Vitals};
use topo_topology::samples::{Count, GpuSample, PortSample, Throttle, Totals, Traffic};
use topo_topology::{Allocation, Code, Policy, Severity, Topology, read};

use super::*;

/// Its first GPU is held, and gives everything that either vendor's can.
#[test]
fn generated_page_of_metrics_is_current() {
    let root = tempfile::tempdir().unwrap();
    let description = Description::named("mi300x").unwrap();
    description
        .render(root.path(), &Options::default())
        .unwrap();
    let mut machine = read::host(root.path(), &read::Known::default()).unwrap();
    machine
        .findings
        .push(Severity::Info.finding(Code::SmtOn, "node", ""));
    let mut topology = Topology::of(machine, &Policy::default());
    let (gpu, nic) = (topology.pairs[0].gpu, topology.pairs[0].nics[0].clone());
    let findings = &mut topology.machine.findings;
    findings.extend([
        Severity::Warning.finding(Code::NicSlow, &nic, ""),
        Severity::Info.finding(Code::PairWithheld, gpu, ""),
    ]);
    let fault = json!({"cause": "GpuLost", "reason": "", "since": "2026-01-01T00:00:00Z", "remedy": "Reboot"});
    let health = json!([{"device": gpu, "remedy": "Reboot", "history": [fault]}]);
    let held = Allocation {
        gpus: vec![gpu],
        ..Allocation::default()
    };
    let status = NodeTopologyStatus {
        conditions: vec![Condition::new("Ready", true, "", "")],
        device_health: serde_json::from_value(health).unwrap(),
        ..NodeTopologyStatus::new(topology, None, vec![held])
    };
    let vitals = Vitals {
        ras: [("umc".into(), RasCounts::default())].into(),
        nvml: Some(Nvml::Well),
        xids: [(79, 1)].into(),
        ..Vitals::default()
    };
    let signals = HealthSignals {
        gpus: [(gpu, vitals)].into(),
        ..HealthSignals::default()
    };
    let sample = GpuSample {
        utilization_percent: Some(1),
        memory_used_bytes: Some(1),
        power_watts: Some(1),
        temperature_celsius: Some(1),
        throttle: Some(Throttle::None),
        pcie: Some(Traffic::default()),
        pcie_bytes_per_second: Some(1),
        ..GpuSample::new(gpu)
    };
    let port = PortSample {
        nic,
        port: 1,
        traffic: None,
        errors_per_second: None,
        retransmits_per_second: None,
        congestion_per_second: None,
        waits_per_second: None,
    };
    use Count::*;
    let totals = Totals::from(
        [Sent, Received, Errors, Retransmits, Congestion, Waits].map(|count| (count, 1)),
    );
    let measurement = Measurement {
        gpus: vec![(sample, totals.clone())],
        ports: vec![(port, totals)],
        reports: Vec::new(),
    };
    let render = |scraper| {
        render(
            Some(&status),
            Some(&signals),
            Some((&measurement, true)),
            scraper,
        )
        .unwrap()
    };
    let (text, public) = (render(Scraper::Trusted), render(Scraper::Anonymous));
    assert!(
        public.contains("topo_pair_healthy")
            && !public.contains("pod=")
            && !public.contains("utilization")
    );
    topo_reference::check_page(
        "agent-metrics",
        "The agent's metrics",
        &topo_reference::metrics(&text),
    );
}
