//! Pods from the gate to their pairs.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};
use topo_crds::PLACEMENT;

use super::objects::{items, metadata, text};
use super::server::{Kind, NAMESPACE, Server};
use crate::model::Admission;
use crate::records::PodFields;
use crate::settings::PlacementMode::{Off, Prefer, Require};

const FREE: &str = "........";
const TRAIN: &str = "train-0 train-1";

#[test]
fn a_job_gets_common_rails_at_once_and_its_reservations_end_when_it_has_them() {
    let mut server = Server::with_pairs(Prefer, &["x.......", FREE, "..x....."]);
    server.submit_job("train", 2, 0..2, 2);
    server.wait(0);
    assert_eq!(server.plans(TRAIN), "n0:1,3 n2:1,3");
    assert_eq!(
        [server.reserved("n0"), server.reserved("n2")],
        ["train-0", "train-1"]
    );
    server.wait(1);
    assert_eq!(server.placement("job-train"), "Planned -");

    server.follow_plans();
    server.wait(1);
    assert_eq!(server.placement("job-train"), "Kept -");
    assert_eq!(server.members("job-train", "plannedNode"), "n0 n2");
    assert_eq!(server.reserved("n0") + &server.reserved("n2"), "");
    server.assert_at_rest();

    server.remove("train-0");
    server.submit_job("train", 3, [0, 2], 2);
    server.wait(0);
    assert_eq!(server.plans("train-0 train-2"), "n0:1,3 n1:1,3");
}

#[test]
fn single_pods_are_packed_within_what_their_specs_allow() {
    let mut server = Server::with_pairs(Prefer, &[FREE; 3]);
    for name in ["a", "b", "c"] {
        server.submit(name, "", "", 1, Value::Null);
    }
    server.wait(0);
    assert_eq!(server.plans("a b c"), "n0:0 n0:1 n0:2");

    let hog = json!({"nodeName": "n0", "containers": [{"resources": {"requests": {"cpu": "50"}}}]});
    server.put(
        Kind::Pod,
        "hog",
        json!({"metadata": metadata("hog", "", ""), "spec": hog}),
    );
    server.edit(Kind::Node, "n1", |node| {
        node["spec"]["taints"] = json!([{"key": "k", "effect": "NoSchedule"}])
    });
    server.submit("d", "", "", 1, Value::Null);
    let spread = json!([{"topologyKey": "kubernetes.io/hostname"}]);
    server.submit("e", "", "", 1, json!({"topologySpreadConstraints": spread}));
    server.submit("f", "", "", 8, Value::Null);
    server.submit("g", "", "", 0, Value::Null);
    server.wait(0);
    assert_eq!(
        server.plans("d e f g"),
        "n2:0 unplanned unplanned unplanned"
    );
}

#[test]
fn a_declared_size_is_planned_with_the_first_pod_and_outlives_the_leader() {
    let mut server = Server::with_pairs(Prefer, &["xxxx....", "xxxx....", "..xx...."]);
    server.submit_job("train", 3, [0], 4);
    server.wait(0);
    assert_eq!(
        (server.plans("train-0"), server.reserved("n2")),
        ("n0:4-7".into(), "-".into())
    );
    server.follow_plans();
    server.restart();
    server.submit("single", "", "", 1, Value::Null);
    server.wait(0);
    server.submit_job("train", 3, [2], 4);
    server.wait(0);
    assert_eq!(server.plans("single train-2"), "n2:0 n2:4-7");
    server.wait(121);
    assert_eq!(server.reserved("n1"), "");
}

#[test]
fn pods_that_exist_come_before_those_that_are_only_declared() {
    let mut server = Server::with_pairs(Require, &[FREE; 3]);
    server.submit_job("boast", 3, [0], 8);
    server.wait(1);
    server.submit_job("train", 2, 0..2, 4);
    server.wait(4);
    assert_eq!(server.plans(TRAIN), "gated gated");
    server.wait(2);
    assert_eq!(server.plans(TRAIN), "n1:0-3! n2:0-3!");
}

#[test]
fn without_common_rails_a_job_goes_after_the_timeout_unless_it_requires_them() {
    const OBSTACLE: &str =
        "2 nodes can take 2 pairs, but at most 1 of them have the same rails free";
    let cluster = ["..xxxxxx", "xx..xxxx"];
    let mut server = Server::with_pairs(Prefer, &cluster);
    server.submit_job("train", 2, 0..2, 2);
    server.wait(4);
    assert_eq!(server.plans(TRAIN), "gated gated");
    server.wait(1);
    assert_eq!(server.plans(TRAIN), "n0:0-1 unplanned");
    server.follow_plans();
    server.bind("train-1", "n1", &[2, 3]);
    server.wait(1);
    assert!(
        server
            .placement("job-train")
            .starts_with(&format!("Unplanned train-1 has no plan. {OBSTACLE}"))
    );
    let fix = |server: &Server| {
        let mut findings = items(&server.get(Kind::JobView, "job-train")["status"]["findings"]);
        text(&findings.find(|it| it["code"] == "RailsDiffer").unwrap()["fix"])
    };
    assert!(
        fix(&server).contains("`kubectl topo plan --pairs 2 --nodes 2`"),
        "{}",
        fix(&server)
    );
    ["x-1-0", "x-1-1"]
        .into_iter()
        .for_each(|pod| server.remove(pod));
    server.wait(1);
    assert!(
        fix(&server).starts_with("All its nodes could give it rails 0-1."),
        "{}",
        fix(&server)
    );

    let mut server = Server::with_pairs(Require, &cluster);
    server.submit_job("train", 2, 0..2, 2);
    server.wait(600);
    assert!(
        server
            .placement("job-train")
            .starts_with(&format!("Waiting {OBSTACLE}"))
    );
    assert_eq!(server.reserved("n0") + &server.reserved("n1"), "");
    server.assert_at_rest();
    ["x-0-2", "x-0-3"]
        .into_iter()
        .for_each(|pod| server.remove(pod));
    server.wait(1);
    assert_eq!(server.plans(TRAIN), "n0:2-3! n1:2-3!");
}

#[test]
fn of_jobs_that_wait_the_higher_priority_goes_first() {
    let mut server = Server::with_pairs(Require, &["xxxxxxxx", "xxxxxxx."]);
    for (job, priority) in [("a", 0), ("b", 9), ("c", 0)] {
        for pod in 0..2 {
            server.submit(
                &format!("{job}{pod}"),
                "",
                &format!("topo.io/job={job}"),
                1,
                json!({"priority": priority}),
            );
        }
        server.wait(9);
    }
    server.remove("x-0-7");
    server.wait(1);
    assert_eq!(server.plans("a0 b0 c0"), "gated n0:7! gated");
}

#[test]
fn halves_of_a_labelled_job_are_nested_and_each_group_of_a_set_is_a_job() {
    let mut server = Server::with_pairs(Prefer, &["xxxxxx..", FREE]);
    server.submit(
        "prefill",
        "apps/v1 ReplicaSet p",
        "topo.io/job=llm",
        4,
        Value::Null,
    );
    server.wait(2);
    server.submit(
        "decode",
        "apps/v1 ReplicaSet d",
        "topo.io/job=llm",
        2,
        Value::Null,
    );
    server.wait(1);
    assert_eq!(server.plans("prefill decode"), "n1:4-7 n0:6-7");

    let mut server = Server::with_pairs(Prefer, &["xxxxxx..", "xxxxxx..", "..xxxxxx", "..xxxxxx"]);
    for (group, index) in [(0, 0), (1, 0), (0, 1), (1, 1)] {
        let marks = format!("@^/size=2 ^/name=s ^/group-index={group} ^/worker-index={index}")
            .replace('^', "leaderworkerset.sigs.k8s.io");
        server.submit(&format!("s{group}{index}"), "", &marks, 2, Value::Null);
        server.wait(0);
    }
    assert_eq!(
        server.plans("s00 s01 s10 s11"),
        "n2:0-1 n3:0-1 n0:6-7 n1:6-7"
    );
}

#[test]
fn topos_gate_goes_last_and_keeps_to_the_nodes_that_kueue_has_chosen() {
    let mut server = Server::with_pairs(Prefer, &["x.......", "x.......", "xxxx....", FREE]);
    server.submit_job("train", 2, 0..2, 2);
    let gates = json!([{"name": PLACEMENT}, {"name": "kueue.x-k8s.io/topology"}]);
    for pod in TRAIN.split(' ') {
        server.edit(Kind::Pod, pod, |pod| {
            pod["spec"]["schedulingGates"] = gates.clone()
        });
    }
    server.relist(Kind::Pod);
    server.wait(60);
    assert_eq!(server.plans(TRAIN), "gated gated");
    for (pod, node) in [("train-0", "n3"), ("train-1", "n2")] {
        server.edit(Kind::Pod, pod, |pod| {
            pod["spec"]["schedulingGates"] = json!([gates[0]]);
            pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node});
        });
        server.wait(1);
    }
    assert_eq!(server.plans(TRAIN), "n3:4-5 n2:4-5");
}

#[test]
fn a_pod_that_cannot_have_its_required_rails_is_replaced_but_not_for_ever() {
    let mut server = Server::with_pairs(Require, &[FREE; 3]);
    server.submit_job("train", 2, 0..2, 2);
    server.wait(0);
    server.bind("train-0", "n0", &[0, 1]);
    server.edit(Kind::Pod, "train-1", |pod| {
        pod["status"]["conditions"] = json!([{"reason": "Unschedulable"}])
    });
    server.wait(9);
    assert_eq!(server.plans(TRAIN), "n0:0-1! n1:0-1!");
    server.wait(2);
    for expected in ["gone", "gone", "n2:0-1!"] {
        assert_eq!(server.plans("train-1"), "gone");
        server.submit_job("train", 2, [1], 2);
        server.wait(0);
        assert_eq!(server.plans("train-1"), "n2:0-1!");
        server.bind("train-1", "n2", &[6, 7]);
        server.wait(1);
        assert_eq!(server.plans("train-1"), expected);
    }
    assert!(
        server
            .placement("job-train")
            .starts_with("NotKept train-1 got rails 6-7 on n2")
    );
}

#[test]
fn a_pod_that_is_not_scheduled_keeps_nobody_off_for_long_and_an_annotation_takes_nothing() {
    let mut server = Server::with_pairs(Prefer, &["xxxxxxx."]);
    server.submit("a", "", "", 1, Value::Null);
    server.wait(29);
    server.submit(
        "b",
        "",
        r#"@topo.io/plan={"node":"n0","rails":[7]}"#,
        1,
        Value::Null,
    );
    server.wait(2);
    server.submit("c", "", "", 1, Value::Null);
    server.wait(0);
    assert_eq!(
        (server.plans("a b c"), server.reserved("n0")),
        ("n0:7 unplanned n0:7".into(), "c".into())
    );
}

#[test]
fn a_pod_goes_even_if_its_reservation_cannot_be_stored() {
    let mut server = Server::with_pairs(Prefer, &[FREE]);
    server.refuses_reservations = true;
    server.submit("a", "", "", 1, Value::Null);
    server.wait(6);
    assert_eq!(server.plans("a"), "n0:0");
}

#[test]
fn a_pod_that_requires_its_jobs_rails_waits_until_they_are_known() {
    let mut server = Server::with_pairs(Require, &["xxxxxxxx", "xxxxxxxx"]);
    for name in ["prefill", "decode"] {
        server.submit(name, "", "topo.io/job=llm", 1, Value::Null);
        server.wait(60);
    }
    ["x-0-6", "x-1-0", "x-1-6"]
        .into_iter()
        .for_each(|pod| server.remove(pod));
    server.wait(60);
    assert_eq!(
        server.placement("label-llm"),
        "Waiting The rails of prefill are not known yet."
    );
    server.bind("prefill", "n0", &[6]);
    server.wait(1);
    assert_eq!(server.plans("decode"), "n1:6!");
}

#[test]
fn what_a_pod_prefers_most_comes_before_packing() {
    let mut server = Server::with_pairs(Prefer, &["x.......", FREE, FREE]);
    let term = |weight, node| json!({"weight": weight, "preference": {"matchFields": [{"operator": "In", "values": [node]}]}});
    let terms = json!({"preferredDuringSchedulingIgnoredDuringExecution": [term(50, "n1"), term(100, "n2")]});
    server.submit("a", "", "", 1, json!({"affinity": {"nodeAffinity": terms}}));
    server.wait(0);
    assert_eq!(server.plans("a"), "n2:0");
}

#[test]
fn a_job_whose_pods_all_differ_is_refused_a_plan() {
    let mut server = Server::with_pairs(Require, &[FREE; 2]);
    for pod in 0..300 {
        server.submit(
            &format!("p{pod}"),
            "",
            "topo.io/job=odd",
            1,
            json!({"tolerations": [{"key": pod.to_string()}]}),
        );
    }
    server.wait(2);
    assert_eq!(
        server.placement("label-odd"),
        "Waiting The job's pods have too many different scheduling constraints."
    );
}

#[test]
fn with_placement_off_every_gate_is_lifted() {
    let mut server = Server::with_pairs(Off, &[FREE]);
    server.submit("a", "", "@topo.io/placement=require", 1, Value::Null);
    server.submit(
        "b",
        "",
        "",
        1,
        json!({"schedulingGates": [{"name": "other"}, {"name": PLACEMENT}]}),
    );
    server.wait(0);
    assert_eq!(server.plans("a b"), "unplanned unplanned");
}

#[test]
fn only_a_pod_that_a_plan_can_serve_gets_the_gate() {
    let mut server = Server::with_pairs(Prefer, &[FREE; 3]);
    server.edit(Kind::NodeReport, "n1", |node| {
        node["status"]["mode"] = "Observing".into()
    });
    server.edit(Kind::NodeReport, "n2", |node| {
        node["status"]["allocationApi"] = "dra".into()
    });
    let any = json!({"deviceClassName": "amd.gpu-nic-pair.topo.io", "count": 2});
    let particular =
        json!({"deviceClassName": "gpu-nic-pair.topo.io", "count": 2, "selectors": [{}]});
    let nvidia = json!({"deviceClassName": "nvidia.gpu-nic-pair.topo.io", "count": 2});
    for (name, request) in [("any", any), ("particular", particular), ("nvidia", nvidia)] {
        let spec =
            json!({"spec": {"devices": {"requests": [{"name": "pairs", "exactly": request}]}}});
        server.put(Kind::Template, name, json!({"spec": spec}));
    }
    server.wait(1);
    let on = |node| json!({"nodeSelector": {"kubernetes.io/hostname": node}});
    let claiming = |template| json!({"resourceClaims": [{"name": "c", "resourceClaimTemplateName": template}]});
    for (marks, pairs, spec, expected) in [
        ("", 1, on("n0"), Admission::Gate),
        ("@topo.io/placement=Off", 1, on("n0"), Admission::Pass),
        ("", 0, on("n0"), Admission::Pass),
        ("", 1, on("n1"), Admission::Pass),
        ("", 1, on("n2"), Admission::Pass),
        ("", 1, json!({"nodeName": "n0"}), Admission::Pass),
        ("", 0, claiming("any"), Admission::Gate),
        ("", 0, claiming("particular"), Admission::Pass),
        ("", 0, claiming("nvidia"), Admission::Pass),
        ("", 0, claiming("unknown"), Admission::Undecided),
    ] {
        server.submit("new", "", marks, pairs, spec.clone());
        let mut pod = server.get(Kind::Pod, "new").clone();
        pod["spec"]["schedulingGates"] = json!([]);
        let pod = serde_json::from_value::<PodFields>(pod)
            .unwrap()
            .scheduling();
        assert_eq!(
            server.model.admit(NAMESPACE, &pod, server.now),
            expected,
            "{marks} {pairs} {spec}"
        );
    }
}

#[test]
fn in_any_interleaving_no_pair_is_promised_twice_and_no_job_gets_differing_rails() {
    for seed in 0..20 {
        let random = &mut Rng::with_seed(seed);
        let mut server = Server::with_pairs(Require, &[FREE; 4]);
        let jobs = Vec::from_iter(
            (0..8).map(|job| (format!("j{job}"), random.u32(2..4), 1 << random.u8(..3))),
        );
        let mut due = Vec::from_iter(
            jobs.iter()
                .flat_map(|job| (0..job.1).map(move |index| (job, index))),
        );
        random.shuffle(&mut due);
        for _ in 0..600 {
            match random.u8(..40) {
                0..3 => due
                    .pop()
                    .into_iter()
                    .for_each(|((job, size, pairs), index)| {
                        server.submit_job(job, *size, [index], *pairs)
                    }),
                3 if random.u8(..4) == 0 => server.restart(),
                4 => server.follow_plans(),
                5..15 => server.work(),
                15..20 => server.answer(),
                _ => drop(server.deliver(random.choice(Kind::all()).unwrap())),
            }
        }
        server.wait(6);
        let mut promised = BTreeSet::new();
        for (job, size, _) in &jobs {
            let plans = Vec::from_iter(
                (0..*size).filter_map(|index| server.plan(&format!("{job}-{index}"))),
            );
            let pairs = plans
                .iter()
                .flat_map(|plan| plan.rails.iter().map(|rail| (plan.node.clone(), *rail)));
            assert!(
                pairs.into_iter().all(|pair| promised.insert(pair)),
                "seed {seed}: {plans:?}"
            );
        }
        assert!(promised.len() >= 16, "seed {seed}: {promised:?}");
        server.follow_plans();
        server.wait(1);
        for job in server.names(Kind::JobView) {
            assert!(
                !server.verdict(Kind::JobView, &job).contains("RailsDiffer"),
                "seed {seed}: {job}"
            );
        }
    }
}

#[test]
fn no_plan_has_a_pair_on_which_a_deleted_pod_still_runs() {
    let mut server = Server::with_pairs(Prefer, &[FREE]);
    let pair = server.get(Kind::NodeReport, "n0")["status"]["pairs"][0]["id"].clone();
    server.edit(Kind::NodeReport, "n0", |node| {
        node["status"]["leftoverPairs"] = json!([pair])
    });
    server.submit("a", "", "", 1, Value::Null);
    server.wait(0);
    assert_eq!(server.plans("a"), "n0:1");
}
