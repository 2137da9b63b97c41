//! Any order of changes ends in the same objects.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::objects::{FAR, NO_NIC, RAIL_0, RAIL_1, text};
use super::server::{Kind, Server};
use crate::workload::OwnerKind::ReplicaSet;

const NODES: usize = 3;

fn change(server: &mut Server, random: &mut Rng) {
    let (node, at) = (random.usize(..NODES), random.usize(..6));
    let name = &format!("p{at}");
    let pod = server.get(Kind::Pod, name);
    let membership = [RAIL_0, RAIL_0, RAIL_1, FAR, NO_NIC][random.usize(..5)];
    let owner = ["batch/v1 Job x", "apps/v1 ReplicaSet x-1", ""][at % 3];
    let home = text(&pod["spec"]["nodeName"])[1..].parse().unwrap_or(node);
    let has_ended = pod["status"]["phase"] == "Failed";
    match random.u8(..12) {
        0..6 if pod.is_null() => {
            let index = format!("batch.kubernetes.io/job-completion-index={at}");
            server.create(name, owner, &index);
        }
        0..4 if !has_ended => server.run(name, home, membership),
        4 if !has_ended => server.end(name, "Failed"),
        0..6 => server.remove(name),
        6 => {
            let job = json!(["", "a", "b"][node]);
            server.edit(Kind::Pod, name, |pod| {
                pod["metadata"]["labels"]["topo.io/job"] = job
            });
        }
        7 => server.agent(
            &format!("agent-n{node}"),
            &format!("n{node}"),
            random.bool(),
        ),
        8 => server.rack(node, random.usize(..2)),
        9 => server.link(ReplicaSet, "x-1", ["", "apps/v1 Deployment x"][at % 2]),
        10 => server.delete(Kind::PodView, name),
        _ => server.delete(Kind::JobView, ["job-x", "label-a", "deployment-x"][node]),
    }
}

fn stir(server: &mut Server, random: &mut Rng) {
    let kinds = Kind::all();
    for _ in 0..1000 {
        let kind = kinds[random.usize(..kinds.len())];
        match random.u8(..100) {
            0..6 => change(server, random),
            6..70 => drop(server.deliver(kind)),
            70..85 => server.work(),
            85..92 => server.answer(),
            92..98 => server.now += Duration::from_millis(random.u64(..3000)),
            98 if random.u8(..8) == 0 => server.restart(),
            _ => server.relist(kind),
        }
    }
    server.wait(900);
}

fn has_view(server: &Server, pod: &str) -> bool {
    let owner = &server.get(Kind::PodView, pod)["metadata"]["ownerReferences"][0];
    owner["uid"] == server.get(Kind::Pod, pod)["metadata"]["uid"]
}

fn remove_ended(server: &mut Server, which: fn(&Server, &str) -> bool) {
    for pod in server.names(Kind::Pod) {
        if server.get(Kind::Pod, &pod)["status"]["phase"] == "Failed" && which(server, &pod) {
            server.remove(&pod);
        }
    }
    server.wait(900);
}

/// What has ended keeps a view that depends on its past.
fn live_views(server: &Server) -> Vec<(&(Kind, String), &Value)> {
    let is_live = |((kind, name), object): &(&(Kind, String), &Value)| match kind {
        Kind::JobView => object["status"]["phase"] != "Finished",
        Kind::PodView => has_view(server, name),
        kind => *kind == Kind::NodeReport,
    };
    server.objects.iter().filter(is_live).collect()
}

#[test]
fn any_interleaving_ends_as_a_fresh_start_does_and_leaves_nothing_behind() {
    for seed in 0..40 {
        println!("seed {seed}");
        let random = &mut Rng::with_seed(seed);
        let mut server = Server::with_nodes(NODES);
        stir(&mut server, random);
        // Only from its view can a new model tell what an ended pod had.
        remove_ended(&mut server, |server, pod| !has_view(server, pod));
        server.assert_at_rest();
        stir(&mut server, random);
        remove_ended(&mut server, |_, _| true);

        let mut fresh = Server::new();
        fresh.objects = server.objects.clone();
        fresh
            .objects
            .retain(|(kind, _), _| ![Kind::PodView, Kind::JobView].contains(kind));
        fresh.restart();
        fresh.wait(900);
        let (old, new) = (live_views(&server), live_views(&fresh));
        for (old, new) in old.iter().zip(&new) {
            assert!(old == new, "{}\n{}", old.1, new.1);
        }
        assert_eq!(old.len(), new.len());

        let mut all = Vec::from_iter(server.objects.keys().cloned());
        random.shuffle(&mut all);
        for (kind, name) in all {
            server.delete(kind, &name);
            server.deliver(kind);
        }
        server.wait(900);
        let model = &server.model;
        let counts = [
            model.pods.len() + model.owners.len() + model.departures.len() + model.queue.len(),
            model.pods_by_node.keys().count() + model.pods_by_owner.keys().count(),
            model.pods_by_job.keys().count() + model.lost_owners.len() + model.overtaken.len(),
            model.pod_views.keys().count() + model.job_views.keys().count(),
        ];
        assert_eq!(counts, [0; 4]);
        assert!(model.nodes.is_empty() && model.domains.is_empty() && model.placer.is_empty());
    }
}
