//! Conditions and evictions for faults and driver upgrades.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use topo_topology::join;

use super::objects::{RAIL_0, items, metadata, text};
use super::server::{Kind, NAMESPACE, Server};
use crate::settings::{Remediation, Settings};

const STATE: &str = "state";

/// The pod `train-N` holds the first pair of the node `nN`. The limit is three evictions, and the breaker's four nodes.
fn cluster(nodes: usize, evict_for_faults: bool) -> Server {
    let mut server = Server::with_nodes(nodes);
    let remediation = Remediation {
        evict_for_faults,
        evict_for_upgrades: true,
        max_evictions_per_node: 1,
        max_evictions: 3,
        breaker_nodes: 4,
        remediation_state: STATE.into(),
    };
    server.model.settings = Arc::new(Settings {
        remediation,
        ..Settings::clone(&server.model.settings)
    });
    server.put(Kind::State, STATE, json!({}));
    server.restart();
    server.train(&vec![RAIL_0; nodes]);
    (0..nodes).for_each(|node| server.give_pairs(node));
    server.wait(10);
    server
}

impl Server {
    fn give_pairs(&mut self, node: usize) {
        self.edit(Kind::NodeReport, &format!("n{node}"), |report| {
            let pair = report["status"]["pairs"][0].clone();
            for held in report["status"]["allocations"].as_array_mut().unwrap() {
                (held["pairs"], held["nics"]) = (json!([pair["id"]]), pair["nics"].clone());
                held["resource"] = topo_formats::DEFAULT_RESOURCE.into();
            }
        });
    }

    /// Of the node's first pair. None mends it, and an empty remedy makes it a passing one.
    fn fault(&mut self, node: usize, remedy: Option<&str>) {
        let since = self.timestamp();
        self.edit(Kind::NodeReport, &format!("n{node}"), |report| {
            let (pair, lasting) = (
                &mut report["status"]["pairs"][0],
                remedy.filter(|it| !it.is_empty()),
            );
            (pair["healthy"], pair["remedy"]) = (json!(remedy.is_none()), json!(lasting));
            (pair["cause"], pair["reason"]) =
                (json!(remedy.and(Some("GpuLost"))), json!("it is lost"));
            let fault =
                json!({"cause": "GpuLost", "reason": "", "since": since, "remedy": lasting});
            report["status"]["deviceHealth"] =
                json!([{"device": pair["gpu"], "remedy": lasting, "history": [fault]}]);
        });
    }

    pub fn evicted(&self) -> Vec<String> {
        let mut pods = self.names(Kind::Pod);
        pods.retain(|pod| !self.get(Kind::Pod, pod)["metadata"]["deletionTimestamp"].is_null());
        pods
    }

    fn condition(&self, pod: &str) -> String {
        let condition = &self.get(Kind::Pod, pod)["status"]["conditions"][0];
        format!(
            "{} {}",
            text(&condition["status"]),
            text(&condition["reason"])
        )
    }

    fn blocked(&self) -> String {
        let blocked = self.model.census().blocked_evictions.into_iter();
        join(
            blocked.map(|(pod, _, obstacle)| format!("{} {obstacle:?}", pod.name)),
            ", ",
        )
    }

    fn told(&self, reason: &str) -> usize {
        self.events.iter().filter(|it| it.reason == reason).count()
    }

    fn close_breaker(&mut self) {
        self.edit(Kind::State, STATE, |state| {
            state["data"]["breaker"] = json!(" Closed\n")
        });
    }

    fn upgrade(&mut self, node: usize, state: &str) {
        let label = format!("nvidia.com/gpu-driver-upgrade-state={state}");
        self.put(
            Kind::Node,
            &format!("n{node}"),
            json!({"metadata": metadata("", "", &label)}),
        );
    }
}

const NOBODY: [&str; 0] = [];

#[test]
fn by_default_a_pod_with_a_faulty_pair_gets_a_condition_and_no_more() {
    let mut server = cluster(2, false);
    server.create("vendors", "", "");
    server.run("vendors", 0, RAIL_0);
    server.fault(0, Some("Reboot"));
    server.wait(1);
    assert_eq!(
        ["train-0", "train-1", "vendors"].map(|pod| server.condition(pod)),
        ["True GpuLost", "- -", "- -"]
    );
    server.assert_at_rest();
    assert_eq!(server.evicted(), NOBODY);
    server.fault(0, None);
    server.wait(1);
    assert_eq!(server.condition("train-0"), "False FaultOver");
    server.assert_at_rest();
}

#[test]
fn a_lasting_fault_evicts_its_pod_once_the_jobs_view_has_it() {
    let mut server = cluster(2, true);
    server.fault(0, Some(""));
    server.wait(900);
    assert_eq!(server.evicted(), NOBODY);
    server.fault(0, Some("Reboot"));
    server.wait(4);
    while server.evicted().is_empty() {
        server.now += std::time::Duration::from_millis(10);
        server.answer();
        Kind::all()
            .into_iter()
            .for_each(|kind| while server.deliver(kind).is_some() {});
        server.work();
    }
    let view = server.get(Kind::JobView, "job-train").clone();
    assert_eq!(view["status"]["evictions"][0]["pod"], "train-0");
    assert!(
        view["metadata"]["ownerReferences"].is_null(),
        "it is retained"
    );
    assert!(server.seconds() < 920);

    server.restart();
    server.wait(60);
    assert_eq!(
        (server.evicted(), server.told("Evicting")),
        (vec!["train-0".to_owned()], 1)
    );
    ["train-0", "train-1"]
        .into_iter()
        .for_each(|pod| server.remove(pod));
    server.wait(900);
    assert_eq!(
        server.get(Kind::JobView, "job-train")["status"]["evictions"],
        view["status"]["evictions"]
    );

    server.create("again", "batch/v1 Job train", "");
    server.edit(Kind::Pod, "again", |pod| {
        pod["metadata"]["ownerReferences"][0]["uid"] = json!("new")
    });
    server.wait(60);
    let evictions =
        |name: &String| items(&server.get(Kind::JobView, name)["status"]["evictions"]).count();
    assert_eq!(
        Vec::from_iter(server.names(Kind::JobView).iter().map(evictions)),
        [0, 1]
    );
}

#[test]
fn what_keeps_a_pod_is_told_once_and_its_end_lets_the_pod_go() {
    type Change = fn(&mut Server, bool);
    fn set(server: &mut Server, path: [&str; 2], value: Option<Value>) {
        server.edit(Kind::Pod, "train-0", |pod| {
            pod["metadata"][path[0]][path[1]] = value.unwrap_or(json!("evict"))
        });
    }
    let cases: [(&str, Change); 6] = [
        ("Declined", |server, on| {
            set(
                server,
                ["annotations", "topo.io/remediation"],
                on.then(|| json!("Report")),
            )
        }),
        ("Declined", |server, on| {
            let label = if on { "topo.io/remediation=report" } else { "" };
            server.put(
                Kind::Namespace,
                NAMESPACE,
                json!({"metadata": metadata("", "", label)}),
            );
        }),
        ("NoController", |server, on| {
            _ = server.edit(Kind::Pod, "train-0", |pod| {
                pod["metadata"]["ownerReferences"][0]["controller"] = json!(!on)
            })
        }),
        ("DisruptionBudget", |server, on| {
            server.disruption_budget = if on { 0 } else { usize::MAX }
        }),
        ("Breaker", |server, on| {
            _ = server.put(
                Kind::State,
                STATE,
                json!({"data": {"breaker": if on { "pause" } else { "closed" }}}),
            )
        }),
        ("Breaker", |server, on| {
            _ = server.put(Kind::State, STATE, if on { Value::Null } else { json!({}) })
        }),
    ];
    for (obstacle, change) in cases {
        let mut server = cluster(2, true);
        change(&mut server, true);
        server.fault(0, Some("Reboot"));
        server.wait(900);
        assert_eq!(
            (server.blocked(), server.told("EvictionBlocked")),
            (format!("train-0 {obstacle}"), 1)
        );
        assert!(
            server.evicted().is_empty()
                && server.get(Kind::State, STATE)["data"]["evictions"].is_null()
        );
        change(&mut server, false);
        server.wait(10);
        assert_eq!(
            (server.evicted(), server.blocked()),
            (vec!["train-0".to_owned()], String::new()),
            "{obstacle}"
        );
    }
}

#[test]
fn nothing_is_evicted_on_a_report_that_may_be_out_of_date() {
    let doubts: [fn(&mut Server); 4] = [
        |server| server.agent("agent-n0", "n0", false),
        |server| {
            _ = server.put(Kind::Node, "n0", json!({"metadata": {}, "spec": {"taints": [{"key": "node.kubernetes.io/unreachable"}]}}))
        },
        |server| {
            _ = server.edit(Kind::NodeReport, "n0", |it| {
                it["status"]["gpus"] = json!("unreadable")
            })
        },
        |server| {
            _ = server.edit(Kind::NodeReport, "n0", |it| {
                it["status"]["allocations"][0]["podUid"] = Value::Null
            })
        },
    ];
    for doubt in doubts {
        let mut server = cluster(2, true);
        server.fault(0, Some("Reboot"));
        server.wait(4);
        doubt(&mut server);
        server.wait(900);
        assert_eq!(server.evicted(), NOBODY);
    }
}

#[test]
fn the_breaker_stays_open_until_a_person_closes_it_and_then_the_limits_hold() {
    let mut server = cluster(6, true);
    for node in 0..6 {
        server.fault(node, Some("Reboot"));
        server.wait(1);
    }
    server.wait(10);
    (0..6).for_each(|node| server.fault(node, None));
    server.restart();
    server.wait(7200);
    (0..6).for_each(|node| server.fault(node, Some("Reboot")));
    server.wait(60);
    assert_eq!((server.evicted().len(), server.told("BreakerOpen")), (0, 1));

    server.close_breaker();
    server.wait(10);
    server.restart();
    server.wait(3000);
    assert_eq!(
        (
            server.evicted().len(),
            server.blocked().matches("Limit").count()
        ),
        (3, 3)
    );
    server.wait(700);
    assert_eq!((server.evicted().len(), server.told("BreakerOpen")), (6, 1));
}

#[test]
fn a_clock_that_is_far_ahead_does_not_keep_the_breaker_from_opening_again() {
    let mut server = cluster(8, true);
    (0..5).for_each(|node| server.fault(node, Some("Reboot")));
    server.edit(Kind::NodeReport, "n4", |it| {
        it["status"]["deviceHealth"][0]["history"][0]["since"] = json!("2100-01-01T00:00:00Z")
    });
    server.wait(10);
    server.close_breaker();
    server.wait(600);
    (4..8).for_each(|node| server.fault(node, Some("Reboot")));
    server.wait(10);
    assert_eq!(server.told("BreakerOpen"), 2);
}

#[test]
fn pods_that_a_budget_keeps_use_up_no_limit_and_are_not_listed_as_evicted() {
    let mut server = cluster(3, true);
    server.disruption_budget = 1;
    (0..3).for_each(|node| server.fault(node, Some("Reboot")));
    server.wait(60);
    let permits = text(&server.get(Kind::State, STATE)["data"]["evictions"])
        .matches("podUid")
        .count();
    let listed = items(&server.get(Kind::JobView, "job-train")["status"]["evictions"]);
    assert_eq!(
        Vec::from_iter(listed.map(|it| text(&it["pod"]))),
        server.evicted()
    );
    assert_eq!((permits, server.evicted().len()), (1, 1));
}

#[test]
fn a_pod_whose_jobs_view_cannot_be_stored_is_told_so() {
    let mut server = cluster(2, true);
    server.refuses_job_views = true;
    server.fault(0, Some("Reboot"));
    server.wait(60);
    assert_eq!(
        (&*server.blocked(), server.told("EvictionBlocked")),
        ("train-0 JobNotSaved", 1)
    );
    server.refuses_job_views = false;
    server.wait(600);
    assert_eq!(server.evicted(), ["train-0"]);
}

#[test]
fn a_node_has_a_limit_of_its_own() {
    let mut server = cluster(1, true);
    server.create("second", "batch/v1 Job other", "");
    server.run("second", 0, RAIL_0);
    server.give_pairs(0);
    server.fault(0, Some("GpuReset"));
    server.wait(60);
    assert_eq!(
        (
            server.evicted().len(),
            server.blocked().matches("Limit").count()
        ),
        (1, 1)
    );
}

#[test]
fn however_often_the_leader_dies_no_more_than_the_limit_is_evicted_and_none_twice() {
    for seed in 0..25 {
        let (random, mut server) = (&mut Rng::with_seed(seed), cluster(8, true));
        (0..8).for_each(|node| server.fault(node, Some("Reboot")));
        for _ in 0..3000 {
            match random.u16(..400) {
                0 => server.restart(),
                1..4 => server.close_breaker(),
                4..30 => server.now += std::time::Duration::from_secs(1),
                30..90 => server.answer(),
                90..200 => server.work(),
                _ => {
                    _ = server
                        .deliver(random.choice(Kind::all()).unwrap())
                        .map(
                            |()| while random.u8(..8) > 0 && server.deliver(Kind::Pod).is_some() {},
                        )
                }
            }
        }
        server.wait(10);
        server.close_breaker();
        server.wait(60);
        assert_eq!(
            (server.evicted().len(), server.told("Evicting")),
            (3, 3),
            "seed {seed}"
        );
    }
}

#[test]
fn an_upgrade_evicts_past_the_breaker_and_a_tenants_wish_where_the_vendor_would_its_own() {
    let mut server = cluster(4, false);
    server.put(Kind::State, STATE, json!({"data": {"breaker": "open"}}));
    server.put(
        Kind::Namespace,
        NAMESPACE,
        json!({"metadata": metadata("", "", "topo.io/remediation=report")}),
    );
    server.create("bare", "", "");
    server.run("bare", 0, RAIL_0);
    server.give_pairs(0);
    server.edit(Kind::NodeReport, "n1", |it| {
        it["status"]["allocations"][0]["resource"] = json!("nvidia.com/gpu")
    });
    [0, 1, 3]
        .into_iter()
        .for_each(|node| server.upgrade(node, "wait-for-jobs-required"));
    server.wait(900);
    assert_eq!(server.evicted(), NOBODY);
    [0, 1]
        .into_iter()
        .for_each(|node| server.upgrade(node, "pod-deletion-required"));
    (0..3).for_each(|node| server.upgrade(node, "pod-restart-required"));
    server.wait(1);
    assert_eq!(
        (server.evicted(), &*server.blocked()),
        (vec!["train-0".to_owned()], "bare NoController")
    );

    server.put(
        Kind::Node,
        "n0",
        json!({"metadata": {}, "spec": {"taints": [{"key": "amd-gpu-driver-upgrade"}]}}),
    );
    server.wait(1);
    assert_eq!(server.evicted(), ["bare", "train-0"]);
}
