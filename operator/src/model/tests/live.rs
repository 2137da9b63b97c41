//! What the API answers, given the model and some samples.

use serde_json::json;
use topo_api::{Column, Order, Page, Scope};
use topo_topology::alignment::restates;
use topo_topology::samples::{GpuSample, Sample};
use topo_topology::{Code, Severity, join};

use super::objects::{RAIL_0, RAIL_1};
use super::server::{Kind, NAMESPACE, Server};
use crate::live::{self, AllowedNamespaces, QueryContext, Refusal, Samples};

struct Watched {
    server: Server,
    samples: Samples,
    now: i64,
}

impl Watched {
    /// The job `train` has the first GPU of three nodes, and a fourth node is free.
    fn new() -> Self {
        Self::of(|server| server.train(&[RAIL_0; 3]))
    }

    fn of(start_pods: impl FnOnce(&mut Server)) -> Self {
        let mut server = Server::with_nodes(4);
        start_pods(&mut server);
        for rank in 0..4 {
            server.edit(Kind::Pod, &format!("train-{rank}"), |pod| {
                pod["status"]["startTime"] = json!("1970-01-01T00:00:01Z")
            });
        }
        server.wait(9);
        Self {
            server,
            samples: Samples::default(),
            now: 10,
        }
    }

    /// For this long, the first nodes' GPUs are this busy, and the other nodes silent.
    fn work(&mut self, seconds: i64, percents: &[u8]) {
        for _ in 0..seconds / 5 {
            self.now += 5;
            for (node, &percent) in percents.iter().enumerate() {
                let (name, report) = self.server.model.report(&format!("n{node}")).unwrap();
                let gpus = report.topology.machine.gpus.iter();
                let gpus = gpus.map(|gpu| GpuSample {
                    utilization_percent: Some(percent),
                    ..GpuSample::new(gpu.address)
                });
                self.samples.put(
                    &name.into(),
                    Sample {
                        gpus: gpus.collect(),
                        ports: Vec::new(),
                    },
                    self.now,
                );
            }
        }
    }

    fn context<'a>(&'a self, allowed: &'a AllowedNamespaces) -> QueryContext<'a> {
        QueryContext::new(&self.server.model, &self.samples, allowed, self.now)
    }

    /// The state of each node's first GPU, and then the problems.
    fn overview(&self, scope: &Scope) -> String {
        let overview = self
            .context(&AllowedNamespaces::All)
            .overview(scope)
            .unwrap();
        let states = overview
            .nodes
            .iter()
            .map(|node| format!("{:?}", node.gpus[0].status.state));
        let problems = overview
            .problems
            .iter()
            .filter(|problem| problem.finding.code != "NicShared")
            .map(|problem| {
                format!(
                    "{}@{}",
                    problem.finding.code,
                    problem.place.node.as_deref().unwrap_or("job")
                )
            });
        join(states.chain(problems), " ")
    }
}

fn job() -> Scope {
    Scope {
        namespace: Some(NAMESPACE.into()),
        job: Some("job-train".into()),
        ..Scope::default()
    }
}

#[test]
fn the_picture_follows_the_samples_and_does_not_outlive_them() {
    let (mut watched, all) = (Watched::new(), Scope::default());
    assert_eq!(watched.overview(&all), "NoData NoData NoData Free");
    watched.work(60, &[90, 90, 90, 0]);
    assert_eq!(watched.overview(&all), "High High High Free");
    watched.work(10, &[90, 10, 90, 0]);
    assert_eq!(watched.overview(&job()), "High Low High");
    watched.work(50, &[90, 10, 90, 0]);
    assert_eq!(watched.overview(&job()), "High Low High GpuLagging@n1");
    watched.work(130, &[0, 0]);
    assert_eq!(
        watched.overview(&job()),
        "Low Low NoData GpuIdle@n0 GpuIdle@n1"
    );
    watched.server.agent("agent-n0", "n0", false);
    watched.server.wait(120);
    assert!(watched.overview(&job()).starts_with("NoData Low NoData "));
    assert!(watched.overview(&job()).contains("NodeStale@n0"));
}

#[test]
fn a_job_lists_its_odd_member_first_with_five_minutes_of_history() {
    let mut watched = Watched::new();
    watched.work(600, &[90, 90, 10]);
    let members = |page| {
        watched
            .context(&AllowedNamespaces::All)
            .job(NAMESPACE, "job-train", &page, None)
            .unwrap()
            .members
    };
    let pods = |page| join(members(page).iter().map(|member| &member.pod), " ");
    assert_eq!(pods(Page::default()), "train-2 train-0 train-1");
    assert_eq!(
        pods(Page {
            offset: Some(1),
            limit: Some(1),
            worst_first: Some(false)
        }),
        "train-1"
    );
    assert_eq!(
        pods(Page {
            offset: Some(usize::MAX),
            ..Page::default()
        }),
        ""
    );
    let history = members(Page::default())
        .remove(0)
        .gpus
        .remove(0)
        .history
        .unwrap();
    assert_eq!(
        history.seconds_ago,
        Vec::from_iter((0..60).rev().map(|step| step * 5))
    );
    assert_eq!(history.utilization_percent, [Some(10); 60]);

    let rails = watched
        .context(&AllowedNamespaces::All)
        .overview(&job())
        .unwrap()
        .rails;
    assert_eq!(
        json!(rails),
        json!([{"job": {"namespace": "ml", "name": "job-train"}, "rail": 0, "gpus": [[0, 0], [1, 0], [2, 0]]}])
    );
}

#[test]
fn a_neighbour_on_the_same_node_learns_nothing_of_another_namespace() {
    let mut watched = Watched::new();
    watched.server.edit(Kind::NodeReport, "n1", |report| {
        let status = &mut report["status"];
        let gpu = status["gpus"][3]["address"].clone();
        let own = json!({"namespace": "web", "pod": "own", "container": "main", "resource": "nvidia.com/gpu", "gpus": [gpu]});
        status["allocations"].as_array_mut().unwrap().push(own);
        status["findings"] = json!([{"severity": "error", "code": "GpuHeldElsewhere", "subject": gpu, "message": "ml/train-1"}]);
        status["pairs"][3]["reason"] = json!("ml/train-1");
    });
    watched.server.wait(1);
    watched.work(60, &[90, 17, 90, 0]);
    let everything = |allowed| {
        let (context, all) = (watched.context(allowed), Scope::default());
        let on_node = Scope {
            node: Some("n1".into()),
            ..all.clone()
        };
        let overviews = [&all, &on_node].map(|scope| context.overview(scope).unwrap());
        let lists = [live::Kind::Job, live::Kind::Node, live::Kind::Pod].map(|kind| {
            context
                .list(kind, "", &Order::default(), &Page::default())
                .unwrap()
        });
        json!([
            overviews,
            context.gpus(&all, &Page::default()).unwrap(),
            context.node("n1", &Scope::default()).unwrap(),
            context.search("").unwrap(),
            lists
        ])
    };
    let neighbour = AllowedNamespaces::Only(["web".into()].into());
    for secret in ["train", "\"ml\"", "n0", "GpuLagging"] {
        assert!(
            everything(&AllowedNamespaces::All)
                .to_string()
                .contains(secret),
            "{secret}"
        );
        assert!(
            !everything(&neighbour).to_string().contains(secret),
            "{secret}"
        );
    }
    let hidden = &everything(&neighbour)[2]["gpus"][0];
    assert_eq!(
        (&hidden["state"], hidden.get("sample")),
        (&json!("hidden"), None)
    );

    let context = watched.context(&neighbour);
    assert!(matches!(
        context.overview(&job()),
        Err(Refusal::Forbidden(_))
    ));
    assert!(matches!(
        context.job(NAMESPACE, "absent", &Page::default(), None),
        Err(Refusal::Forbidden(_))
    ));
    assert!(matches!(
        context.node("n0", &Scope::default()),
        Err(Refusal::NotFound(_))
    ));
}

#[test]
fn a_search_takes_words_in_any_case_and_order() {
    let watched = Watched::new();
    let search = |query: &str| watched.context(&AllowedNamespaces::All).search(query);
    let pod = json!({"jobs": [], "nodes": [], "pods": [{"namespace": "ml", "name": "train-2"}], "more": 0});
    for query in [
        "ml/train-2",
        " -2  TRAIN ",
        "Pod/train-2",
        "pods/ml/train-2",
    ] {
        assert_eq!(json!(search(query).unwrap()), pod);
    }
    assert_eq!(search("N3").unwrap().nodes, ["n3"]);
    assert!(matches!(search(&"a".repeat(600)), Err(Refusal::Invalid(_))));
}

#[test]
fn a_quiet_group_of_a_leader_worker_set_does_not_lag() {
    let mut watched = Watched::of(|server| {
        for node in 0..4 {
            let (name, prefix) = (format!("train-{node}"), "leaderworkerset.sigs.k8s.io");
            let marks = format!(
                "{prefix}/name=serve {prefix}/group-index={} {prefix}/worker-index={}",
                node / 2,
                node % 2
            );
            server.create(&name, "", &marks);
            server.run(&name, node, RAIL_0);
        }
    });
    watched.work(60, &[90, 10, 10, 10]);
    assert_eq!(
        watched.overview(&Scope::default()),
        "High Low Low Low GpuLagging@n1"
    );
    let rails = watched
        .context(&AllowedNamespaces::All)
        .overview(&Scope::default())
        .unwrap()
        .rails;
    assert_eq!(
        Vec::from_iter(rails.into_iter().map(|rail| rail.gpus)),
        [[[0, 0], [1, 0]], [[2, 0], [3, 0]]]
    );
}

#[test]
fn a_jobs_finding_shows_at_the_member_that_causes_it_and_after_its_end() {
    let mut watched = Watched::of(|server| server.train(&[RAIL_0, RAIL_0, RAIL_1]));
    let pod = |name: &str| Scope {
        job: None,
        pod: Some(name.into()),
        ..job()
    };
    assert_eq!(watched.overview(&pod("train-0")), "NoData");
    assert_eq!(watched.overview(&pod("train-2")), "Free RailsDiffer@n2");
    // These nodes share their NICs, which is no warning.
    let nodes = watched
        .context(&AllowedNamespaces::All)
        .overview(&Scope::default())
        .unwrap()
        .nodes;
    let warned = nodes
        .iter()
        .map(|node| node.gpus.iter().filter(|gpu| gpu.warned).count());
    assert_eq!(Vec::from_iter(warned), [0, 0, 1, 0]);

    (0..3).for_each(|rank| watched.server.end(&format!("train-{rank}"), "Succeeded"));
    watched.server.wait(60);
    assert_eq!(watched.overview(&job()), "RailsDiffer@n2");
    assert!(!watched.overview(&Scope::default()).contains("RailsDiffer"));
}

#[test]
fn a_neighbour_sees_no_use_of_gpus_that_another_namespace_may_hold() {
    let mut watched = Watched::new();
    watched.server.edit(Kind::NodeReport, "n1", |report| {
        let status = &mut report["status"];
        status["allocations"][0]["gpus"] = json!([]);
        let own = json!({"namespace": "web", "pod": "own", "container": "main", "resource": "nvidia.com/gpu", "gpus": [status["gpus"][3]["address"]]});
        status["allocations"].as_array_mut().unwrap().push(own);
    });
    watched.server.wait(1);
    watched.work(10, &[90, 90]);
    let neighbour = AllowedNamespaces::Only(["web".into()].into());
    let gpus = watched
        .context(&neighbour)
        .node("n1", &Scope::default())
        .unwrap()
        .gpus;
    assert_eq!(
        Vec::from_iter(gpus.iter().map(|gpu| gpu.sample.is_some())),
        [false, false, false, true]
    );
}

#[test]
fn only_as_many_gpus_are_offered_as_new_pods_can_get() {
    let mut watched = Watched::new();
    for (mode, free, cordoned, not_offered) in [
        ("Allocating", 4, false, 0),
        ("Allocating", 1, false, 3),
        ("Observing", 0, false, 0),
        ("Observing", 0, true, 4),
    ] {
        watched.server.edit(Kind::NodeReport, "n3", |report| {
            let status = &mut report["status"];
            status["mode"] = json!(mode);
            status["cordoned"] = json!(cordoned);
            status["summary"]["free"] = json!(free);
        });
        watched.server.wait(1);
        let context = watched.context(&AllowedNamespaces::All);
        let overview = context.overview(&Scope::default()).unwrap();
        let counts = [
            overview.nodes[3]
                .gpus
                .iter()
                .filter(|gpu| gpu.status.not_offered)
                .count(),
            context
                .node("n3", &Scope::default())
                .unwrap()
                .gpus
                .iter()
                .filter(|gpu| gpu.status.not_offered)
                .count(),
        ];
        assert_eq!(counts, [not_offered; 2], "{mode} {free} {cordoned}");
    }
}

#[test]
fn a_list_is_filtered_by_any_column_and_sorted_with_unknown_values_last() {
    let mut watched = Watched::of(|server| server.train(&[RAIL_0, RAIL_0, RAIL_1]));
    watched.work(60, &[70, 90]);
    let list = |kind, query, sort, descending| {
        let order = Order {
            sort,
            descending: Some(descending),
        };
        let rows = watched
            .context(&AllowedNamespaces::All)
            .list(kind, query, &order, &Page::default())
            .unwrap()
            .rows;
        join(
            rows.iter()
                .map(|row| format!("{}:{}", row.name, row.idle_percent.map_or(-1, i32::from))),
            " ",
        )
    };
    let (pods, idle) = (live::Kind::Pod, Some(Column::IdlePercent));
    assert_eq!(
        list(pods, "", None, false),
        "train-2:-1 train-0:30 train-1:10"
    );
    assert_eq!(
        list(pods, "", idle, false),
        "train-1:10 train-0:30 train-2:-1"
    );
    assert_eq!(
        list(pods, "", idle, true),
        "train-0:30 train-1:10 train-2:-1"
    );
    assert_eq!(list(pods, "railsdiffer N2", None, false), "train-2:-1");
    assert_eq!(
        list(live::Kind::Job, "Misaligned", None, false),
        "job-train:20"
    );
    assert_eq!(
        list(live::Kind::Node, "", idle, true),
        "n0:30 n1:10 n2:-1 n3:-1"
    );
}

#[test]
fn a_fault_of_a_nic_is_one_row_with_its_pod_and_its_device() {
    let mut watched = Watched::new();
    watched.server.edit(Kind::NodeReport, "n1", |report| {
        let nic = report["status"]["pairs"][0]["nics"][0].clone();
        report["status"]["findings"] = json!([{"severity": "error", "code": "NicDown", "subject": nic, "message": "It is down."}]);
    });
    watched.server.wait(2);
    for scope in [
        Scope::default(),
        job(),
        Scope {
            node: Some("n1".into()),
            ..Scope::default()
        },
    ] {
        let problems = watched
            .context(&AllowedNamespaces::All)
            .overview(&scope)
            .unwrap()
            .problems;
        let rows = problems.iter().map(|it| {
            json!([
                it.finding.code,
                it.place.pod,
                it.place.node,
                it.device.is_some()
            ])
        });
        assert_eq!(
            Vec::from_iter(rows),
            [json!(["NicDown", "train-1", "n1", true])],
            "{scope:?}"
        );
    }
}

#[test]
fn a_neighbour_learns_that_a_gpu_is_withheld_and_not_why() {
    let mut watched = Watched::new();
    watched.server.edit(Kind::NodeReport, "n1", |report| {
        let status = &mut report["status"];
        (status["pairs"][3]["healthy"], status["pairs"][3]["cause"]) = (json!(false), json!("PairWithheld"));
        status["findings"] = json!([{"severity": "info", "code": "PairWithheld", "subject": status["pairs"][3]["gpu"], "message": "For web/llama."}]);
    });
    watched.server.wait(1);
    for (allowed, tells_why) in [
        (AllowedNamespaces::All, true),
        (AllowedNamespaces::Only([NAMESPACE.into()].into()), false),
    ] {
        let node = watched
            .context(&allowed)
            .node("n1", &Scope::default())
            .unwrap();
        assert_eq!(
            (node.gpus[3].status.name(), node.problems.len()),
            ("out of service", 1)
        );
        assert_eq!(json!(node).to_string().contains("llama"), tells_why);
    }
}

#[test]
fn a_member_that_is_worse_off_is_named_beside_a_warning_that_all_have() {
    let shared = Severity::Warning.finding(Code::AcsRedirect, "0000:01:00.0", "");
    let worse = |what| {
        Severity::Warning.finding(
            Code::WorseThanPeers,
            "a",
            format!("a (on n) has {what}, unlike 3 other members."),
        )
    };
    assert!(!restates(
        &worse("a path of SYS to its NIC"),
        std::slice::from_ref(&shared)
    ));
    assert!(restates(&worse("AcsRedirect"), &[shared]));
}
